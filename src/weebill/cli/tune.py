"""weebill tune"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weebill.cli import options, output
from weebill.execution.executor import Arrays, Ports
from weebill.execution.feeds import given_or_noise
from weebill.support.errors import Error
from weebill.support.files import note_inputs, plan_outputs
from weebill.support.formatting import shape_text, size_text

SHOWN_LAYERS = 10
NAME_LETTERS = 40


@dataclass
class DeviceFlags(options.ExecutorFlags):
    on: Annotated[str | None, Option(metavar="ssh://USER@HOST", help="Tune for a board, not this machine.")] = None


def tune(
    model: options.ModelPath,
    path: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The tuned .wb file.")],
    files: Annotated[list[str] | None, Argument(metavar="INPUT", help="As for `run`; else noise.")] = None,
    threads: Annotated[
        int | None, Option(min=1, metavar="N", help="As many as will run it; by default one for each big core.")
    ] = None,
    time_shape: Annotated[
        list[str] | None,
        Option(metavar="NAME=SIZES", help="The shape to time for an input whose sizes stay free. Repeatable."),
    ] = None,
    rounds: Annotated[int, Option(metavar="N", help="Of each comparison; more find smaller gains.")] = 12,
    target: Annotated[
        str | None, Option(metavar="NAME", help="Whose choices to start from; by default the device's.")
    ] = None,
    network: options.Network = None,
    *,
    where: Annotated[DeviceFlags, "on", "runner", "affinity"],
    image: options.ImageFlags,
    compiling: options.Compiling,
    as_json: options.Json = False,
) -> None:
    """Time the ways to compute each layer on the real device, and write a .wb file with the winners.

    The result is never slower than what `compile` gives, and integer results keep their bytes.

    \b
    Examples:
      weebill tune yolov8n.onnx -o yolov8n.wb --on ssh://pi@raspberrypi --threads 4
      weebill tune ocr.onnx -o ocr.wb --shape x=1,3,48,w --time-shape x=1,3,48,320
    """
    from weebill.analysis.tuning.driver import tuned

    if path.suffix.lower() != ".wb":
        raise Error(f"the output must be a .wb file, not {path}")
    note_inputs(model)
    plan_outputs(path)
    image.check_used(files, "give one after the model")
    keywords = compiling.keywords(target=target, network=network)
    options.refuse_for_compiled(model, {name: value for name, value in keywords.items() if name != "network"})
    shapes = keywords.get("shapes", {}) | options.parse_shapes(time_shape)

    def feed_for(ports: Ports) -> Arrays:
        try:
            return given_or_noise(ports, files, shapes, image)
        except Error as error:
            if files or "--shape" not in str(error):
                raise
            raise Error(f"{error}\nTo keep them free in the file, write --time-shape for --shape") from error

    with output.progress_bar(interval=0) as progress:
        result = tuned(model, keywords, feed_for, where, threads, rounds, progress)
    result.save(path)
    report, file_bytes = result.report, len(bytes(result))
    if as_json:
        output.as_json({"file": str(path), "file_bytes": file_bytes, **asdict(report)})
        return
    rows = [
        (f"{x.before_ms:.3f}", f"{x.after_ms:.3f}", x.before, x.after, next(iter(x.sources), "")[-NAME_LETTERS:])
        for x in report.layers[:SHOWN_LAYERS]
    ]
    if rows:
        output.table([">ms before", ">ms after", "before", "after", "source node"], rows)
        output.line()
    setting = f"{threads} thread{'s' * (threads > 1)}" if threads else "a thread for each big core"
    output.line(f"{model.name}, {setting}, {report.instruction_set}", "bold")
    facts = [("input", f"{name} {shape_text(shape)}") for name, shape in report.inputs.items()]
    facts.append(("before", f"{report.before_ms:.3f} ms, {size_text(report.before_bytes)}"))
    gain = f"{report.before_ms / report.after_ms:.3f} times as fast, with {len(report.layers)} of its layers changed"
    after = f"{report.after_ms:.3f} ms, {size_text(file_bytes)}: {gain}"
    has_won = report.after_ms < report.before_ms
    facts.append(("after", after if has_won else "the same file, as no other choice was clearly faster"))
    if report.fusion:
        facts.append(("row fusion", report.fusion))
    if report.refused:
        facts.append(("left out", f"{report.refused} faster choices, which changed the results or took more memory"))
    output.facts(*facts)
    output.changed_files()

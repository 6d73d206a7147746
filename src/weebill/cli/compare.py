"""weebill compare"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from weebill.cli import options, output
from weebill.execution.choice import executor_for
from weebill.execution.feeds import load_feed
from weebill.support.files import note_inputs, plan_outputs
from weebill.support.formatting import names_text

DIFFERS, FAILS = 1, 2  # the exit codes of diff and cmp


def compare(
    first: Annotated[Path, Argument(metavar="A", help="The reference: a .onnx, .tflite, .param, .wbt or .wb file.")],
    second: Annotated[Path | None, Argument(metavar="B", help="The model to judge.")] = None,
    files: Annotated[
        list[str] | None, Option("--input", metavar="FILE", help="As for `run`; else noise. Repeatable.")
    ] = None,
    against: Annotated[
        str | None, Option(metavar="runtime|numpy|plain", help="What runs the reference. For one model: its runtime.")
    ] = None,
    tolerance: Annotated[
        float | None, Option(metavar="FRACTION", help="The error that a layer may add, beyond its rounding.")
    ] = None,
    dump: Annotated[Path | None, Option(metavar="DIR", help="Save both sides' layers as .npy files.")] = None,
    layer: Annotated[
        list[str] | None, Option(metavar="NAME", help="Show this layer's channels, and dump only it. Repeatable.")
    ] = None,
    hardware: Annotated[
        str | None, Option(metavar="NAME|FILE", help="Judge a simulated NPU, as in `npu`. --on npu means edge.")
    ] = None,
    html: options.Html = None,
    network: options.Network = None,
    *,
    compiling: options.Comparing,
    image: options.ImageFlags,
    where: options.ExecutorFlags,
    as_json: options.Json = False,
) -> None:
    """Compare two models layer by layer, or one with another runtime, and name the first node at fault.

    It exits with 0 if they agree, with 1 if they differ, and with 2 after an error.

    \b
    Examples:
      weebill compare yolov8n.onnx int8.onnx --input photo.jpg --preprocess yolo
      weebill compare model.tflite --input x.npy
      weebill compare model.onnx --on qemu --dump layers --layer conv5
    """
    from weebill.analysis.comparison.driver import Comparer
    from weebill.analysis.comparison.report import details, details_table, layers_table, verdict

    note_inputs(first, second)
    plan_outputs(html)
    keywords = compiling.keywords(network=network)
    hardware = hardware or ("edge" if where.on == "npu" else None)
    is_this_processor = not (where.on or hardware) and where.backend == "cpu"
    image.check_used(files, "give one with --input")
    with output.working(f"Reading {first.name}") as show:
        subject = None if is_this_processor else executor_for(where, hardware=hardware, progress=output.working)
        comparer = Comparer(first, second, against, keywords, subject, fixes_sizes=where.is_firmware)
        feed = load_feed(comparer.ports, files, keywords.get("shapes", {}), image).arrays if files else None
        report = comparer.run(feed, tolerance, show)
    chosen = [report.layer(name) for name in layer or []]
    if dump:
        report.dump(dump, layer or [])
    if html:
        report.save_html(html)
    if as_json:
        output.as_json(report)
    else:
        output.line(f"{report.subject} against {report.reference}", "bold")
        for table in (layers_table(report), details_table("Chosen layers", chosen), *details(report)):
            output.titled_table(table)
        output.line()
        if report.unmatched:
            output.line(f"Not on both sides: {names_text(report.unmatched)}")
        if not files:
            output.line("The input was noise. A real one, with --input, tells more.")
        output.changed_files()
        for index, text in enumerate(verdict(report)):
            output.line(f"  {text}" if index else text, "" if index else "bold")
    if report.first_difference is not None:
        raise Exit(DIFFERS)

"""weebill bench"""

import math
from typing import Annotated

from typer import Argument, Option

from weebill import binding
from weebill.analysis.probe import Step, shape_text
from weebill.analysis.samples import sample_feed
from weebill.analysis.timing import measure, profile
from weebill.cli import elsewhere, options, output
from weebill.cli.feed import load_feed
from weebill.cli.groups import takes_groups
from weebill.cli.images import ImageOptions
from weebill.errors import Error


@takes_groups
def bench(
    model: options.ModelPath,
    files: Annotated[list[str] | None, Argument(metavar="INPUT", help="As for `run`; else noise.")] = None,
    layers: Annotated[bool, Option("--layers", help="Also time each operation.")] = False,
    threads: options.Threads = 1,
    seconds: Annotated[float, Option(min=0, metavar="S", help="How long to measure.")] = 1.0,
    repeat: Annotated[int | None, Option(min=1, metavar="N", help="Measure this many runs instead.")] = None,
    warmup: Annotated[int, Option(min=0, metavar="N", help="Runs before the measured ones.")] = 3,
    *,
    place: elsewhere.Place,
    network: options.Network = None,
    compiling: options.Compiling,
    as_json: options.Json = False,
) -> None:
    """Time a model: the median and the spread, after a warm-up.

    \b
    Examples:
      weebill bench yolov8n.onnx --threads 2
      weebill bench ocr.wb --shape x=1,3,48,320 --layers
    """
    if not math.isfinite(seconds):
        raise Error(f"--seconds must be a finite number, not {seconds}")
    keywords = compiling.keywords()
    session, shapes = place.open_session(model, keywords, threads, network), keywords.get("shapes", {})
    feed = load_feed(session, files, shapes, ImageOptions()).arrays if files else sample_feed(session, shapes)
    # No spinner here: its thread would take time from the model's.
    if isinstance(session, elsewhere.RemoteSession):
        timing, steps, instruction_set, arena_bytes = session.measure(feed, seconds, repeat, warmup, layers)
    else:
        timing = measure(lambda: session.run(feed), seconds, repeat, warmup)
        steps = profile(session, feed, timing.runs) if layers else None
        instruction_set, arena_bytes = binding.instruction_set(), session.arena_bytes or 0
    sizes = {name: array.shape for name, array in feed.items()}
    if as_json:
        setting = {"threads": threads, "instruction_set": instruction_set, "inputs": sizes, "warmup": warmup}
        output.as_json(setting | vars(timing) | {"arena_bytes": arena_bytes, "layers": steps})
        return
    if steps:
        _print_layers(steps)
    output.line(f"{model.name}, {threads} thread{'' if threads == 1 else 's'}, {instruction_set}", "bold")
    output.facts(
        *(("input", f"{name} {shape_text(size)}") for name, size in sizes.items()),
        ("median", f"{timing.median_ms:.3f} ms, of {timing.runs} runs after {warmup} to warm up"),
        ("spread", f"{timing.p10_ms:.3f} to {timing.p90_ms:.3f} ms (10th to 90th percentile)"),
        ("fastest", f"{timing.min_ms:.3f} ms"),
        ("RAM", f"{output.size_text(arena_bytes)} of arena"),
        *[("note", "these are the emulator's times, not a chip's")] * (place.on == "qemu"),
    )


def _print_layers(steps: list[Step]) -> None:
    total = sum(step.seconds for step in steps)
    rows: list[tuple[object, ...]] = [
        (
            index,
            step.operation,
            step.kernel,
            f"{1e3 * step.seconds:.3f}",
            f"{step.seconds / total:.1%}" if total else "",
            f"{step.multiply_adds / step.seconds / 1e9:.1f}" if step.multiply_adds and step.seconds else "",
            output.names_text(step.sources),
        )
        for index, step in enumerate(steps)
    ]
    rows.append(("", "in all", "", f"{1e3 * total:.3f}", "", "", ""))
    output.table([">#", "operation", "kernel", ">ms", ">share", ">GMAC/s", "source nodes"], rows)
    output.line()

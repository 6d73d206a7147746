"""weebill bench"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from weebill.analysis.benchmark import Protocol, bench_session
from weebill.analysis.probe import shape_text
from weebill.analysis.samples import sample_feed
from weebill.cli import elsewhere, microcontroller, options, output
from weebill.cli.feed import load_feed
from weebill.cli.groups import takes_groups
from weebill.cli.images import ImageOptions
from weebill.support.errors import Error
from weebill.support.files import note_inputs, plan_outputs


@takes_groups
def bench(
    model: options.ModelPath,
    files: Annotated[list[str] | None, Argument(metavar="INPUT", help="As for `run`; else noise.")] = None,
    layers: Annotated[bool, Option("--layers", help="Also time each operation, against the roofline.")] = False,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Write one run for Perfetto, by thread.")] = None,
    html: options.Html = None,
    threads: options.Threads = 1,
    seconds: Annotated[float, Option(min=0, metavar="S", help="How long to measure.")] = 1.0,
    repeat: Annotated[int | None, Option(min=1, metavar="N", help="Measure this many runs instead.")] = None,
    warmup: Annotated[int, Option(min=0, metavar="N", help="Runs before the measured ones.")] = 3,
    *,
    image: ImageOptions,
    place: elsewhere.Place,
    network: options.Network = None,
    compiling: options.Compiling,
    as_json: options.Json = False,
) -> None:
    """Time a model: the median and the spread, after a warm-up.

    \b
    Examples:
      weebill bench yolov8n.onnx --threads 2 --trace run.json --html report.html
      weebill bench ocr.wb --shape x=1,3,48,320 --layers
      weebill bench keywords.tflite --on qemu --target cortex-m4 --layers
    """
    from weebill.analysis import display

    protocol = Protocol(threads or 1, seconds, repeat, warmup, layers or bool(trace or html))
    if trace and place.on:
        raise Error("--trace needs a run on this machine, so it cannot go with --on")
    note_inputs(model)
    plan_outputs(trace, html)
    image.check_used(files, "give one after the model")
    keywords = compiling.keywords()
    session, shapes = place.open_session(model, keywords, threads, network), keywords.get("shapes", {})
    feed = load_feed(session, files, shapes, image).arrays if files else sample_feed(session, shapes)
    if isinstance(session, microcontroller.Exported):
        if html:
            raise Error("--html draws times, and an emulated Cortex-M gives only instructions: use --layers")
        session.print_instructions(model.name, feed, layers, as_json)
        return
    if isinstance(session, elsewhere.RemoteSession):
        report = session.bench(model.name, feed, protocol)
    else:
        with output.working(f"Timing {model.name}", still=True):
            report = bench_session(session, model.name, feed, protocol, place.affinity)
    if trace:
        report.save_trace(trace)
    if html:
        report.save_html(html)
    if as_json:
        output.as_json(report)
        return
    if layers:
        table = display.layers_table(report.layers or [])
        output.table(table.headers, table.rows)
        output.line()
    if on_cpu := display.cpu_steps_table(report):
        output.titled_table(on_cpu)
        output.line()
    output.line(f"{model.name}, {display.setting_text(report)}", "bold")
    output.facts(
        *(("input", f"{name} {shape_text(size)}") for name, size in report.inputs.items()),
        ("median", f"{report.median_ms:.3f} ms, of {report.runs} runs after {warmup} to warm up"),
        ("spread", f"{report.p10_ms:.3f} to {report.p90_ms:.3f} ms (10th to 90th percentile)"),
        ("fastest", f"{report.min_ms:.3f} ms"),
        ("RAM", f"{output.size_text(report.arena_bytes)} of arena"),
        *([("roofline", display.roofline_text(report.roofline))] if report.roofline else []),
        *[("note", "these are the emulator's times, not a chip's")] * (place.on == "qemu"),
    )
    if report.advice:
        output.line(f"Note: {report.advice}")
    output.changed_files()

"""weebill bench"""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from weebill.cli import options, output
from weebill.execution.feeds import given_or_noise
from weebill.execution.profiles import InstructionCounts, RuntimeProfile, TimingOptions
from weebill.support.errors import Error
from weebill.support.files import note_inputs, plan_outputs
from weebill.support.formatting import names_text, shape_text, size_text


def bench(
    model: options.ModelPath,
    files: Annotated[list[str] | None, Argument(metavar="INPUT", help="As for `run`; else noise.")] = None,
    layers: Annotated[bool, Option("--layers", help="Also time each operation, and list the slowest first.")] = False,
    in_order: Annotated[bool, Option("--in-order", help="As --layers, but list them in the order of the run.")] = False,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Write one run for Perfetto, by thread.")] = None,
    html: options.Html = None,
    threads: options.Threads = 1,
    seconds: Annotated[float, Option(min=0, metavar="S", help="How long to measure.")] = 1.0,
    repeat: Annotated[int | None, Option(min=1, metavar="N", help="Measure this many runs instead.")] = None,
    warmup: Annotated[int, Option(min=0, metavar="N", help="Runs before the measured ones.")] = 3,
    *,
    image: options.ImageFlags,
    where: options.ExecutorFlags,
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
    from weebill.analysis import benchmark, step_charts

    layers = layers or in_order
    timing = TimingOptions(threads or 1, seconds, repeat, warmup, layers or bool(trace or html))
    if trace and where.on:
        raise Error("--trace needs a run on this machine, so it cannot go with --on")
    if html and where.is_firmware:
        raise Error("--html draws times, and an emulated microcontroller gives only instructions: use --layers")
    note_inputs(model)
    plan_outputs(trace, html)
    image.check_used(files, "give one after the model")
    keywords = compiling.keywords()
    executor = options.open_executor(where, model, keywords, threads, network)
    feed = given_or_noise(executor.ports, files, options.shapes_to_feed(executor, keywords), image)
    working = partial(output.working, f"Timing {model.name}", still=True)
    with nullcontext() if where.on else working():  # the others show their own progress
        profile = executor.profile(feed, timing)
    if isinstance(profile, InstructionCounts):
        _print_instructions(model.name, profile, layers, in_order, as_json)
        return
    assert isinstance(profile, RuntimeProfile)
    with working():
        report = benchmark.benchmark_of(model.name, profile, feed, timing, where.affinity)
    if trace:
        report.save_trace(trace)
    if html:
        report.save_html(html)
    if as_json:
        output.as_json(report)
        return
    if layers:
        table = benchmark.layers_table(report.layers or [], in_order)
        output.table(table.headers, table.rows)
        output.titled_table(benchmark.totals_table(report.by_operation or []))
        output.line()
    if on_cpu := step_charts.cpu_steps_table(report.on_cpu):
        output.titled_table(on_cpu)
        output.line()
    output.line(f"{model.name}, {benchmark.setting_text(report)}", "bold")
    facts = [
        *(("input", f"{name} {shape_text(size)}") for name, size in report.inputs.items()),
        ("median", f"{report.median_ms:.3f} ms, of {report.runs} runs after {warmup} to warm up"),
        ("spread", f"{report.p10_ms:.3f} to {report.p90_ms:.3f} ms (10th to 90th percentile)"),
        ("fastest", f"{report.min_ms:.3f} ms"),
        ("RAM", f"{size_text(report.arena_bytes)} of arena"),
    ]
    if report.roofline:
        facts.append(("roofline", benchmark.roofline_text(report.roofline)))
    if where.on == "qemu":
        facts.append(("note", "these are the emulator's times, not a chip's"))
    output.facts(*facts)
    if report.advice:
        output.line(f"Note: {report.advice}")
    output.changed_files()


def _print_instructions(title: str, counts: InstructionCounts, by_layer: bool, in_order: bool, as_json: bool) -> None:
    from weebill.analysis.benchmark import by_kind, costliest_first

    layers, costs = counts.layers, [layer.instructions or 0 for layer in counts.layers]
    totals: list[dict[str, Any]] = [
        {"operation": kind, "count": len(own), "instructions": sum(costs[index] for index in own)}
        for kind, own in by_kind([layer.operation for layer in layers], costs).items()
    ]
    if as_json:
        output.as_json(vars(counts) | {"slowest": costliest_first(costs), "by_operation": totals})
        return

    def cells(instructions: int) -> tuple[str, str]:
        return f"{instructions:,}", f"{instructions / max(counts.instructions, 1):.1%}"

    if by_layer:
        listed = layers if in_order else [layers[index] for index in costliest_first(costs)]
        rows = [(x.index, x.operation, x.kernel, *cells(x.instructions or 0), names_text(x.sources, 1)) for x in listed]
        output.table([">#", "operation", "kernel", ">instructions", ">share", "source nodes"], rows)
        sums = [(total["operation"], total["count"], *cells(total["instructions"])) for total in totals]
        output.table(["operation", ">count", ">instructions", ">share"], sums, "Instructions by kind of operation")
        output.line()
    output.line(f"{title}, on an emulated {counts.target}", "bold")
    output.facts(
        ("instructions", f"{counts.instructions:,}, which are not a chip's cycles"),
        ("RAM", f"{counts.arena_bytes:,} bytes of arena, and {counts.stack_bytes:,} of stack"),
    )

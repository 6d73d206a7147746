"""weebill inspect"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from weebill.cli import options, output
from weebill.support.errors import Error
from weebill.support.files import note_inputs, plan_outputs
from weebill.targets import RUNTIME_TARGETS, has_npu


def inspect(
    model: options.ModelPath,
    html: options.Html = None,
    threads: options.Threads = 1,
    network: options.Network = None,
    backend: options.Backend = "cpu",
    target: options.Target = None,
    layout: Annotated[bool, Option("--layout", help="Instead, show how `export` would store each weight.")] = False,
    kernels: options.Kernels = None,
    *,
    compiling: options.Compiling,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, operations, RAM and file size.

    For a quantized model, it lists each place that falls back to float. That list, the operators and the layouts need
    the source model: a .wb file does not keep them.

    \b
    Examples:
      weebill inspect yolov8n.onnx --html report.html
      weebill inspect ocr.wb --shape x=1,3,48,320
      weebill inspect keywords.tflite --layout --target cortex-m4
    """
    from weebill.analysis import inspection, step_charts

    note_inputs(model)
    plan_outputs(html)
    keywords = compiling.keywords(target=None if layout else target)
    if (kernels and not layout) or (layout and html):
        raise Error("--kernels needs --layout, and --html cannot go with it")
    if layout:
        _print_layout(model, keywords, target or "cortex-m4", network, kernels, as_json)
        return
    options.refuse_for_compiled(model, keywords)
    with output.working(f"Inspecting {model.name}"):
        report = inspection.inspect(model, threads=threads or 1, network=network, backend=backend, **keywords)
    if html:
        report.save_html(html)
    if as_json:
        output.as_json(report)
        return
    output.line(model.name, "bold")
    output.table([""] * 4, inspection.ports_table(report).rows)
    if report.operators:
        output.facts(*report.operators.items(), title="Operators, as read")
    output.titled_table(inspection.operations_table(report))
    output.titled_table(step_charts.cpu_steps_table(report.on_cpu))
    if report.quantized:
        output.heading(f"Places that fall back to float: {len(report.float_fallbacks or []) or 'none'}")
    for number, place in enumerate(report.float_fallbacks or [], 1):
        output.line(f"  {number}. {', '.join(place.operators)}")
        for source in place.sources:
            output.line(f"       {source}")
    output.titled_table(inspection.peak_table(report))
    output.titled_table(inspection.costs_table(report))
    if report.advice:
        output.line(f"Note: {report.advice}")
    output.changed_files()


def _print_layout(
    path: Path, keywords: dict[str, Any], target: str, network: str | None, kernels: str | None, as_json: bool
) -> None:
    """Of the constants that `export` would write."""
    from weebill.backends.firmware.export import ExportOptions
    from weebill.backends.firmware.report import constant_rows
    from weebill.execution.ethos import EthosExecutor
    from weebill.execution.firmware import FirmwareExecutor

    if target in ("host", *RUNTIME_TARGETS):
        raise Error(f"--layout shows the weights of an export, so --target must be a microcontroller, not {target!r}")
    options.refuse_for_compiled(path, keywords, plans_memory=True)
    chosen = ExportOptions(target, kernels=kernels or "weebill")
    with output.working(f"Exporting {path.name}"):
        executor = EthosExecutor if has_npu(target) else FirmwareExecutor
        constants = constant_rows(executor(chosen, path, network=network, **keywords).firmware())
    if as_json:
        output.as_json({"target": target, "constants": constants})
        return
    rows = []
    for row in constants:
        values = " ".join(f"{value:.10g}" for value in row.first_values)
        rows.append((row.name, row.dtype, f"{row.bytes:,}", row.alignment, values, row.order))
    output.line(f"{path.name}, as exported for {target}", "bold")
    output.table(["constant", "type", ">bytes", ">alignment", "first values", "order"], rows)

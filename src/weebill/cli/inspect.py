"""weebill inspect"""

from typing import TYPE_CHECKING

from weebill.analysis.probe import shape_text
from weebill.cli import models, options, output
from weebill.cli.groups import takes_groups

if TYPE_CHECKING:
    from weebill.analysis.inspection import Inspection, Tensor


@takes_groups
def inspect(
    model: options.ModelPath,
    threads: options.Threads = 1,
    network: options.Network = None,
    target: options.Target = None,
    *,
    compiling: options.Compiling,
    as_json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, operations, RAM and file size.

    For a quantized model, it lists each place that falls back to float. That list, the operators and the layouts need
    the source model: a .wb file does not keep them.

    \b
    Examples:
      weebill inspect yolov8n.onnx
      weebill inspect ocr.wb --shape x=1,3,48,320
    """
    from weebill.analysis.inspection import inspect_compiled, inspect_source

    keywords = compiling.keywords(target)
    if models.is_compiled(model, keywords, network):
        report = inspect_compiled(model, keywords.get("shapes", {}), threads or 1, network)
    else:
        with output.working(f"Compiling {model.name}"):
            report = inspect_source(model, keywords, threads or 1)
    if as_json:
        output.as_json(report)
        return
    output.line(model.name, "bold")
    rows = [*(_port("input", x) for x in report.inputs), *(_port("output", y) for y in report.outputs)]
    output.table([""] * 4, rows)
    if report.operators:
        output.heading("Operators, as read")
        output.table(["", ""], report.operators.items())
    _print_operations(report)
    if report.quantized:
        _print_fallbacks(report)
    _print_costs(report)


def _port(role: str, tensor: "Tensor") -> tuple[str, ...]:
    quantization = f"scale {tensor.scale:g}, zero point {tensor.zero_point}" if tensor.scale else ""
    return role, tensor.name, f"{tensor.dtype} {shape_text(tensor.shape)}", quantization


def _print_operations(report: "Inspection") -> None:
    output.heading(f"Operations, with this processor's kernels ({report.instruction_set})")
    rows = [
        (index, row.operation, row.kernel, row.layout or "", _count(row.multiply_adds), output.names_text(row.sources))
        for index, row in enumerate(report.operations)
    ]
    output.table([">#", "operation", "kernel", "weights", ">multiply-adds", "source nodes"], rows)


def _print_fallbacks(report: "Inspection") -> None:
    output.heading(f"Places that fall back to float: {len(report.float_fallbacks or []) or 'none'}")
    for number, place in enumerate(report.float_fallbacks or [], 1):
        output.line(f"  {number}. {', '.join(place.operators)}")
        for source in place.sources:
            output.line(f"       {source}")


def _print_costs(report: "Inspection") -> None:
    output.heading("Costs")
    facts = [("file", output.size_text(report.file_bytes))]
    if report.arena_bytes is None:
        facts.append(("RAM", "it and the kernels depend on the free sizes: give them with --shape"))
    else:
        facts.append(("RAM", f"{output.size_text(report.arena_bytes)} of arena, beside the inputs and the mapped file"))
        facts.append(("multiply-adds", f"{sum(row.multiply_adds for row in report.operations):,}"))
    output.facts(*facts)


def _count(number: int) -> str:
    return f"{number:,}" if number else ""

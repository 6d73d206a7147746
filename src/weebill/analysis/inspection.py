"""What a model is made of, and what it costs."""

import os
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from weebill import compiler
from weebill.analysis import step_charts
from weebill.analysis.fallbacks import FloatFallback, find_fallbacks, is_quantized, operator_name
from weebill.analysis.mismatch import packing_advice
from weebill.analysis.structure import Allocation, Structure, read_structure
from weebill.backends.cpu import writer
from weebill.backends.cpu.packing import pack
from weebill.backends.cpu.winograd import Tiling
from weebill.execution.executor import Shapes
from weebill.execution.local import LocalExecutor
from weebill.execution.profiles import CpuStep, StepWork
from weebill.execution.reference import read_graph
from weebill.formats import DEFAULT_NETWORK
from weebill.formats.importer import ReadOptions
from weebill.native import binding
from weebill.native.model import Model, is_compiled, title_of
from weebill.program import operations
from weebill.program.options import CompileOptions
from weebill.program.weight_formats import ENCODINGS, FORMATS
from weebill.session import Port
from weebill.support import pages
from weebill.support.files import job, remembers_inputs
from weebill.support.formatting import count_text, names_text, shape_text, size_text

LARGEST_BUFFERS = 6


@dataclass
class InspectedTensor:
    name: str
    dtype: str
    shape: list[int | str | None]  # a free size is its name or formula, or None where the file keeps no names
    scale: float | None
    zero_point: int


@dataclass
class InspectedOperation(StepWork):
    layout: str | None = None  # of its packed weights


@dataclass
class Peak:
    """The step at which most bytes of the arena are in use, and the largest of its buffers."""

    step: int
    bytes: int
    buffers: list[Allocation]


@dataclass
class Inspection:
    """A field is None where a .wb file, or a model with free sizes, cannot tell."""

    model: str
    inputs: list[InspectedTensor]
    outputs: list[InspectedTensor]
    operations: list[InspectedOperation]
    instruction_set: str
    file_bytes: int
    arena_bytes: int | None
    operators: dict[str, int] | None = None
    quantized: bool | None = None
    float_fallbacks: list[FloatFallback] | None = None
    peak: Peak | None = None
    device: str | None = None  # the Vulkan device's name
    on_cpu: list[CpuStep] = field(default_factory=list)
    advice: str | None = None  # if the file is packed for another processor than this one
    _structure: Structure | None = field(default=None, repr=False)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        with job(self):
            _page(self).save(path)


@remembers_inputs
def inspect(
    model: Any, *, threads: int = 1, network: str | None = None, backend: str = "cpu", **keywords: Any
) -> Inspection:
    """What a model is made of, and its RAM with that many threads. `keywords` are those of `compile`."""
    open_executor = partial(LocalExecutor, threads=threads, network=network, backend=backend)
    if not is_compiled(model):
        return _from_source(model, keywords | {"network": network}, open_executor)
    return _from_runtime(title_of(model), open_executor(model, **keywords), keywords.get("shapes") or {})


def _from_source(model: Any, keywords: dict[str, Any], open_executor: Callable[[Model], LocalExecutor]) -> Inspection:
    reading = {name: value for name, value in keywords.items() if value is not None}
    defaults = {"target": "host", "optimize": "speed", "precision": "fp32", "max_size": None}
    options = CompileOptions.parse(*(reading.pop(name, default) for name, default in defaults.items()))
    samples = reading.pop("samples", ())
    graph = read_graph(model, ReadOptions(**reading))
    latest = deque([graph], maxlen=1)
    program = pack(compiler.build(graph, options, lambda _, result: latest.append(result), samples))
    contents = writer.write({reading.get("network", DEFAULT_NETWORK): program})
    report = _from_runtime(title_of(model), open_executor(Model(contents)), {})
    for tensor, port in zip(report.inputs + report.outputs, program.inputs + program.outputs, strict=True):
        tensor.shape = [size if isinstance(size, int) else str(size) for size in port.view.shape]
    for row, operation in zip(report.operations, program.operations, strict=True):
        row.layout = _layout(operation)
    report.operators = dict(Counter(map(operator_name, graph.walk())).most_common())
    report.quantized = is_quantized(graph)
    report.float_fallbacks = find_fallbacks(latest[0]) if report.quantized else []
    return report


def _from_runtime(title: str, executor: LocalExecutor, given: Shapes) -> Inspection:
    contents, shapes = executor.contents, executor.resize(given)
    report = Inspection(
        model=title,
        inputs=_tensors(executor.inputs),
        outputs=_tensors(executor.outputs),
        operations=[InspectedOperation(s.operation, s.kernel, s.sources, s.multiply_adds) for s in executor.steps()],
        instruction_set=binding.instruction_set(),
        file_bytes=len(contents),
        arena_bytes=executor.arena_bytes,
        device=executor.device.name if executor.device else None,
        on_cpu=executor.cpu_steps(),
    )
    if not executor.device:
        report.advice = packing_advice(contents, executor.network, report.instruction_set)
    if shapes is not None:
        report._structure = read_structure(contents, executor.network, shapes)
        report.peak = _peak(report._structure)
    return report


def _peak(structure: Structure) -> Peak | None:
    alive = structure.alive_bytes()
    if not any(alive):
        return None
    step = alive.index(max(alive))
    buffers = [buffer for buffer in structure.buffers if buffer.first <= step <= buffer.last]
    return Peak(step, alive[step], sorted(buffers, key=lambda buffer: -buffer.bytes)[:LARGEST_BUFFERS])


def _tensors(ports: dict[str, Port]) -> list[InspectedTensor]:
    return [InspectedTensor(name, x.dtype.name, list(x.shape), x.scale, x.zero_point) for name, x in ports.items()]


def _layout(operation: operations.Operation) -> str | None:
    match operation:
        case operations.Conv():
            return FORMATS[operation.layout].description
        case operations.BlockDense() | operations.BlockGather():
            return _block_layout(operation.weights)
        case operations.Winograd():
            return f"{operation.weights.dtype} {Tiling.of(operation).name}"
        case operations.Depthwise():
            return f"{operation.weights.dtype} [H][W][C]"
    return None


def _block_layout(weights: operations.BlockWeights) -> str:
    name = ENCODINGS[weights.encoding].name
    if not weights.scales:
        return name
    zeros = f", {weights.zeros.dtype} zero points" if weights.zeros else ""
    return f"{name} of {weights.block}, {weights.scales.dtype} scales{zeros}"


def ports_table(report: Inspection) -> pages.PageTable:
    def row(role: str, tensor: InspectedTensor) -> tuple[str, ...]:
        quantization = f"scale {tensor.scale:g}, zero point {tensor.zero_point}" if tensor.scale else ""
        return role, tensor.name, f"{tensor.dtype} {shape_text(tensor.shape)}", quantization

    rows = [*(row("input", x) for x in report.inputs), *(row("output", y) for y in report.outputs)]
    return pages.PageTable("Inputs and outputs", [""] * 4, rows)


def operations_table(report: Inspection) -> pages.PageTable:
    rows = [
        (index, row.operation, row.kernel, row.layout or "", count_text(row.multiply_adds), names_text(row.sources))
        for index, row in enumerate(report.operations)
    ]
    title = f"Operations, with this processor's kernels ({report.instruction_set})"
    title = f"Operations, on {report.device}" if report.device else title
    return pages.PageTable(title, [">#", "operation", "kernel", "weights", ">multiply-adds", "source nodes"], rows)


def peak_table(report: Inspection) -> pages.PageTable | None:
    if report.peak is None:
        return None
    step = report.peak.step
    title = f"The arena is fullest at step {step}, {names_text(report.operations[step].sources)}"
    rows = [(size_text(b.bytes), f"{b.first} to {b.last}", b.source) for b in report.peak.buffers]
    return pages.PageTable(title, [">buffer", "steps", "written by"], rows)


def costs_table(report: Inspection) -> pages.PageTable:
    rows = [("file", size_text(report.file_bytes))]
    if report.arena_bytes is None:
        rows.append(("RAM", "it and the kernels depend on the free sizes: give them with --shape"))
    else:
        rows.append(("RAM", f"{size_text(report.arena_bytes)} of arena, beside the inputs and the file"))
        rows.append(("multiply-adds", f"{sum(row.multiply_adds for row in report.operations):,}"))
    return pages.PageTable("Costs", ["", ""], rows)


def _page(report: Inspection) -> pages.Page:
    figures = {"operations": str(len(report.operations)), "file": size_text(report.file_bytes)}
    sections: list[pages.Section | None] = [pages.Figures(figures), ports_table(report)]
    if structure := report._structure:
        steps = report.operations
        figures["arena"] = size_text(report.arena_bytes or 0)
        figures["multiply-adds"] = count_text(sum(row.multiply_adds for row in steps)) or "0"
        work = step_charts.bars("Work by layer", steps, [row.multiply_adds / 1e6 for row in steps], "MMAC")
        sections += [step_charts.arena(structure, steps), peak_table(report), work, step_charts.graph(structure, steps)]
    if report.float_fallbacks:
        rows = [(", ".join(place.operators), ", ".join(place.sources)) for place in report.float_fallbacks]
        sections.append(pages.PageTable("Places that fall back to float", ["operators", "source nodes"], rows))
    sections += [step_charts.cpu_steps_table(report.on_cpu), operations_table(report)]
    alarm = f"Note: {report.advice}" if report.advice else ""
    if not structure:
        alarm = "The graph and the arena depend on the free sizes: give them with --shape."
    return pages.Page(report.model, "What it is made of, and what it costs", [*filter(None, sections)], alarm)

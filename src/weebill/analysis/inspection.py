"""What a model is made of, and what it costs."""

from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import Any

from weebill import compiler
from weebill.analysis.fallbacks import find_fallbacks, is_quantized, operator_name
from weebill.analysis.inspection_report import InspectedOperation, InspectedTensor, Inspection, Peak
from weebill.analysis.mismatch import packing_advice
from weebill.analysis.structure import Structure, read_structure
from weebill.backends.cpu import writer
from weebill.backends.cpu.packing import pack
from weebill.execution.local import LocalExecutor
from weebill.execution.ports import Shapes
from weebill.execution.reference import read_graph
from weebill.formats import DEFAULT_NETWORK
from weebill.formats.importer import ReadOptions
from weebill.native import binding
from weebill.native.model import Model, is_compiled, title_of
from weebill.program import operations
from weebill.program.options import CompileOptions
from weebill.program.weight_formats import FORMATS
from weebill.session import Port
from weebill.support.files import remembers_inputs

LARGEST_BUFFERS = 6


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
    defaults = {"target": "host", "optimize": "speed", "precision": "fp32"}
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
        inputs=[_tensor(name, port) for name, port in executor.inputs.items()],
        outputs=[_tensor(name, port) for name, port in executor.outputs.items()],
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


def _tensor(name: str, port: Port) -> InspectedTensor:
    return InspectedTensor(name, port.dtype.name, list(port.shape), port.scale, port.zero_point)


def _layout(operation: operations.Operation) -> str | None:
    match operation:
        case operations.Conv():
            return FORMATS[operation.layout].description
        case operations.Winograd():
            return f"{operation.weights.dtype} F({operation.tile},3)"
        case operations.Depthwise():
            return f"{operation.weights.dtype} [H][W][C]"
    return None

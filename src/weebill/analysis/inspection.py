"""What a model is made of, and what it costs."""

import os
from collections import Counter, deque
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weebill import binding, compiler
from weebill.analysis.fallbacks import Fallback, find_fallbacks, is_quantized, operator_name
from weebill.analysis.probe import Probe, Shapes
from weebill.formats.importer import ReadOptions
from weebill.graph import Shape
from weebill.model import Model
from weebill.program import operations, writer
from weebill.program.operations import Layout
from weebill.session import Port

_LAYOUTS = {
    Layout.FLOAT32: "float32 [N/16][K][16]",
    Layout.FLOAT16: "float16 [N/16][K][16]",
    Layout.INT16: "int16 [N/16][K/2][16][2]",
    Layout.INT8: "int8 [N/16][K/4][16][4]",
    Layout.SMALL_INT8: "small int8 [N/16][K/4][16][4]",
}


@dataclass
class Tensor:
    name: str
    dtype: str
    shape: list[int | str | None]  # a free size is its name or formula, or None where the file keeps no names
    scale: float | None
    zero_point: int


@dataclass
class Operation:
    operation: str
    kernel: str
    sources: list[str]
    multiply_adds: int
    layout: str | None = None  # of its packed weights


@dataclass
class Inspection:
    """A field is None where a .wb file, or a model with free sizes, cannot tell."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    operations: list[Operation]
    instruction_set: str
    file_bytes: int
    arena_bytes: int | None
    operators: dict[str, int] | None = None
    quantized: bool | None = None
    float_fallbacks: list[Fallback] | None = None


def inspect_compiled(path: Path, shapes: Shapes, threads: int, network: str | None) -> Inspection:
    session = Probe(path, threads, network=network)
    session.resize(shapes)
    return _from_runtime(session, os.path.getsize(path))


def inspect_source(path: Path, keywords: dict[str, Any], threads: int) -> Inspection:
    reading = dict(keywords)
    defaults = {"target": "host", "optimize": "speed", "precision": "fp32"}
    tuning = compiler.choose_tuning(*(reading.pop(name, default) for name, default in defaults.items()))
    samples = reading.pop("samples", ())
    graph = compiler.read(path, ReadOptions(**reading))
    compiler.refuse_unknown(graph, path.name)
    latest = deque([graph], maxlen=1)
    program = compiler.build(graph, tuning, lambda _, result: latest.append(result), samples)
    contents = writer.write({"main": program})
    report = _from_runtime(Probe(Model(contents), threads), len(contents))
    for tensor, port in zip(report.inputs + report.outputs, program.inputs + program.outputs, strict=True):
        tensor.shape = _named_sizes(port.view.shape)
    for row, operation in zip(report.operations, program.operations, strict=True):
        row.layout = _layout(operation)
    report.operators = dict(Counter(map(operator_name, graph.walk())).most_common())
    report.quantized = is_quantized(graph)
    report.float_fallbacks = find_fallbacks(latest[0]) if report.quantized else []
    return report


def _from_runtime(session: Probe, file_bytes: int) -> Inspection:
    return Inspection(
        inputs=[_tensor(name, port) for name, port in session.inputs.items()],
        outputs=[_tensor(name, port) for name, port in session.outputs.items()],
        operations=[Operation(s.operation, s.kernel, s.sources, s.multiply_adds) for s in session.steps()],
        instruction_set=binding.instruction_set(),
        file_bytes=file_bytes,
        arena_bytes=session.arena_bytes,
    )


def _tensor(name: str, port: Port) -> Tensor:
    return Tensor(name, port.dtype.name, list(port.shape), port.scale, port.zero_point)


def _named_sizes(shape: Shape) -> list[int | str | None]:
    return [size if isinstance(size, int) else str(size) for size in shape]


def _layout(operation: operations.Operation) -> str | None:
    match operation:
        case operations.Conv():
            return _LAYOUTS.get(Layout(operation.layout), Layout(operation.layout).name.lower())
        case operations.Winograd():
            return f"{operation.weights.dtype} F({operation.tile},3)"
        case operations.Depthwise():
            return f"{operation.weights.dtype} [H][W][C]"
    return None

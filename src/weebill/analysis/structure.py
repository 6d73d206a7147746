"""What a .wb file's steps read and write, and where that lies in the arena."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from weebill.backends.cpu import reader
from weebill.backends.cpu.winograd import Tiling
from weebill.ir.graph import dims
from weebill.program import operations
from weebill.program.tables import Place
from weebill.program.views import Buffer, View

_ANCHOR = np.zeros(1, np.uint64)
_OVERLAP_WORK = 1000  # past this, NumPy takes two views to overlap


@dataclass
class Traffic:
    """Of one step."""

    bytes: int  # of the tensors and the weights that it reads and writes, each once
    inputs: list[int]  # the steps whose results it reads
    result: str  # the type and the shape that it writes
    arithmetic: str  # the type that it multiplies
    executed: float  # the share of a convolution's multiply-adds that its algorithm has to do


@dataclass
class Allocation:
    """A buffer of the arena, from the first step that uses it to the last."""

    offset: int
    bytes: int
    first: int
    last: int
    source: str  # the node that first writes it


@dataclass
class Structure:
    steps: list[Traffic]
    buffers: list[Allocation]

    def alive_bytes(self) -> list[int]:
        """At each step."""
        changes = [0] * (len(self.steps) + 1)
        for buffer in self.buffers:
            changes[buffer.first] += buffer.bytes
            changes[buffer.last + 1] -= buffer.bytes
        return list(itertools.accumulate(changes[:-1]))


def read_structure(model: bytes, network: str | None, shapes: reader.InputShapes) -> Structure:
    """For inputs of these shapes, which the runtime has accepted."""
    program = reader.read_packed(model, network, shapes)
    steps: list[Traffic] = []
    allocations: dict[Buffer, Allocation] = {}
    writes: defaultdict[Buffer, list[tuple[int, View]]] = defaultdict(list)
    for index, op in enumerate(program.operations):
        uses = list(dict.fromkeys(op.tensors()))
        for buffer in (view.buffer for view, _ in uses if view.buffer.place == Place.ARENA):
            source = op.origin.source.partition("\n")[0]
            new = Allocation(dims.as_int(buffer.offset), dims.as_int(buffer.size), index, index, source)
            allocations.setdefault(buffer, new).last = index
        operands = [view for view, written in uses if not written]
        inputs = {step for view in operands for step, other in writes[view.buffer] if _overlap(view, other)}
        results = [view for view, written in uses if written]
        for view in results:
            writes[view.buffer].append((index, view))
        sizes = [_bytes(view) for view, _ in uses]
        if isinstance(op, operations.Gather):
            sizes[0] = min(sizes[0], sizes[-1])  # it reads only the rows that it takes
        if isinstance(op, operations.BlockGather):
            sizes = [size * dims.as_int(op.output.shape[0]) // op.weights.rows for size in sizes[:-2]] + sizes[-2:]
        result = ", ".join(f"{view.dtype} {list(view.shape)}" for view in results)
        steps.append(Traffic(sum(sizes), sorted(inputs), result, *_arithmetic(op)))
    for port in program.outputs:
        if port.view.buffer in allocations:
            allocations[port.view.buffer].last = len(steps) - 1
    return Structure(steps, list(allocations.values()))


def _arithmetic(op: operations.Operation) -> tuple[str, float]:
    if isinstance(op, operations.Depthwise):
        return "int8" if op.input.dtype.itemsize == 1 else op.input.dtype.name, 1
    if isinstance(op, operations.Attention):
        return op.keys.dtype.name, 1
    if isinstance(op, operations.BlockDense):
        return "int8" if op.quantizes_input else "float32", 1
    if isinstance(op, operations.Winograd):
        return op.weights.dtype.name, Tiling.of(op).share_of_products
    return op.weights.dtype.name if isinstance(op, operations.Conv | operations.DynamicDense) else "", 1


def _bytes(view: View) -> int:
    sizes = (size for size, stride in zip(view.shape, view.strides, strict=True) if stride or not size)
    return dims.as_int(dims.product(sizes)) * view.dtype.itemsize


def _overlap(first: View, second: View) -> bool:
    return bool(np.may_share_memory(_imagined(first), _imagined(second), max_work=_OVERLAP_WORK))  # type: ignore[arg-type]


def _imagined(view: View) -> np.ndarray:
    """An array with the view's addresses. Nothing may read it."""
    size = view.dtype.itemsize
    strides = [size * dims.as_int(step) for step in (view.offset, *view.strides)]
    shape = [2, *(max(0, dims.as_int(length)) for length in view.shape)]
    return as_strided(_ANCHOR.view(f"u{size}"), shape, strides, writeable=False)[1, ...]

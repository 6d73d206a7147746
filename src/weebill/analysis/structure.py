"""What a .wb file's steps read and write, and where that lies in the arena."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided

from weebill.backends.cpu.reader import records
from weebill.program import operations, tables
from weebill.program.fields import Record, Type
from weebill.program.operations import Layout
from weebill.program.tables import Formula, Place

_FORMULAS: dict[int, Callable[[int, int], int]] = {
    Formula.COUNT: lambda capacity, _: capacity,
    Formula.ADD: operator.add,
    Formula.SUBTRACT: operator.sub,
    Formula.MULTIPLY: operator.mul,
    Formula.FLOOR_DIVIDE: lambda a, b: a // (b or 1),
    Formula.MIN: min,
    Formula.MAX: max,
}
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


def read_structure(model: bytes, network: str | None, shapes: Sequence[Sequence[int]]) -> Structure:
    """For inputs of these shapes, which the runtime has accepted."""
    reader, is_wanted = _Reader(shapes), False
    for index, record in enumerate(records(model)):
        if isinstance(record, tables.Model):
            is_wanted = record.name == network or (network is None and index == 0)
        elif is_wanted:
            reader.add(record)
    return Structure(reader.steps, list(reader.allocations.values()))


class _Reader:
    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        self.steps: list[Traffic] = []
        self.allocations: dict[int, Allocation] = {}
        self._shapes = shapes
        self._dims: list[int] = []
        self._buffers: list[tables.Buffer] = []
        self._tensors: list[tables.Tensor] = []
        self._writes: defaultdict[int, list[tuple[int, tables.Tensor]]] = defaultdict(list)

    def add(self, record: Record) -> None:
        match record:
            case tables.Dim():
                a, b = self._value(record.a), self._value(record.b)
                is_input = record.formula == Formula.INPUT
                self._dims.append(self._shapes[a][b] if is_input else _FORMULAS[record.formula](a, b))
            case tables.Buffer():
                self._buffers.append(record)
            case tables.Tensor():
                record.offset = self._value(record.offset)
                record.shape, record.strides = ([*map(self._value, dims)] for dims in (record.shape, record.strides))
                self._tensors.append(record)
            case tables.Port() if record.is_output:
                if allocation := self.allocations.get(self._tensors[record.tensor].buffer):
                    allocation.last = len(self.steps) - 1
            case operations.Operation():
                self._add_step(record)

    def _value(self, dim: int) -> int:
        return self._dims[dim // 2] if dim & 1 else dim // 2

    def _add_step(self, record: operations.Operation) -> None:
        uses = [(self._tensors[word - 1], written) for word, written in dict.fromkeys(record.tensors())]
        index, inputs = len(self.steps), set[int]()
        for tensor, written in uses:
            buffer = self._buffers[tensor.buffer]
            if buffer.place == Place.ARENA:
                place = self._value(buffer.offset), self._value(buffer.bytes)
                new = Allocation(*place, index, index, record.origin.source.partition("\n")[0])
                self.allocations.setdefault(tensor.buffer, new).last = index
            if not written:
                inputs.update(step for step, other in self._writes[tensor.buffer] if _overlap(tensor, other))
        results = [tensor for tensor, written in uses if written]
        for tensor in results:
            self._writes[tensor.buffer].append((index, tensor))
        sizes = [_bytes(tensor) for tensor, _ in uses]
        if isinstance(record, operations.Gather):
            sizes[0] = min(sizes[0], sizes[-1])  # it reads only the rows that it takes
        result = ", ".join(f"{_dtype(tensor)} {tensor.shape}" for tensor in results)
        self.steps.append(Traffic(sum(sizes), sorted(inputs), result, *self._arithmetic(record)))

    def _arithmetic(self, record: operations.Operation) -> tuple[str, float]:
        if not isinstance(record, operations.Convolution):
            return "", 1
        dtype = _dtype(self._tensors[vars(record)["input"] - 1])
        name = "int8" if dtype.itemsize == 1 else dtype.name
        if isinstance(record, operations.Winograd):
            return name if dtype.kind == "f" else "int16", (record.tile + 2) ** 2 / (3 * record.tile) ** 2
        return "int16" if isinstance(record, operations.Conv) and record.layout == Layout.INT16 else name, 1


def _dtype(tensor: tables.Tensor) -> np.dtype:
    return np.dtype(Type(tensor.type).name.lower())


def _bytes(tensor: tables.Tensor) -> int:
    sizes = (size for size, stride in zip(tensor.shape, tensor.strides, strict=True) if stride or not size)
    return math.prod(sizes) * _dtype(tensor).itemsize


def _overlap(first: tables.Tensor, second: tables.Tensor) -> bool:
    return bool(np.may_share_memory(_imagined(first), _imagined(second), max_work=_OVERLAP_WORK))  # type: ignore[arg-type]


def _imagined(tensor: tables.Tensor) -> np.ndarray:
    """An array with the view's addresses. Nothing may read it."""
    size = _dtype(tensor).itemsize
    strides = [size * step for step in (tensor.offset, *tensor.strides)]
    shape = [2, *(max(0, length) for length in tensor.shape)]
    return as_strided(_ANCHOR.view(f"u{size}"), shape, strides, writeable=False)[1, ...]

"""Reads a .wb file that the runtime has accepted back into Programs."""

import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

import numpy as np

from weebill.backends.cpu.packing import unpack
from weebill.ir.graph import Dim, Quantization, dims
from weebill.passes.axes import TYPICAL_SIZE
from weebill.program import tables
from weebill.program.fields import Group, Kind, Record, Type
from weebill.program.operations import Operation
from weebill.program.program import Port, Program
from weebill.program.tables import Formula, Place
from weebill.program.views import Buffer, View

_LISTS = (Kind.TEXT, Kind.WORDS, Kind.DIMS, Kind.TENSORS, Kind.GROUP)
_FORMULAS: dict[int, Callable[[int, int], int]] = {
    Formula.COUNT: lambda capacity, _: capacity,
    Formula.KEPT: lambda *_: 0,
    Formula.GROWING_COUNT: lambda *_: TYPICAL_SIZE,
    Formula.ADD: operator.add,
    Formula.SUBTRACT: operator.sub,
    Formula.MULTIPLY: operator.mul,
    Formula.FLOOR_DIVIDE: lambda a, b: a // (b or 1),
    Formula.MIN: min,
    Formula.MAX: max,
}

Read = TypeVar("Read", bound=Group)
InputShapes = Sequence[Sequence[int]]


def read(contents: bytes, network: str | None = None) -> Program:
    """The network with this name, or the first, with logical weights."""
    return unpack(read_packed(contents, network))


def read_packed(contents: bytes, network: str | None = None, shapes: InputShapes | None = None) -> Program:
    """The network as the runtime runs it. Its weights are views of `contents`.

    With the inputs' shapes, each size is a number, as for a first run. A growing count is a typical one.
    Without, one that is not fixed becomes a symbol with no formula.
    """
    (weights_at,) = struct.unpack_from("<24xQ", contents)
    reader = _NetworkReader(np.frombuffer(contents, np.uint8)[weights_at:], shapes)
    is_wanted = False
    for record in records(contents):
        if isinstance(record, tables.Model):
            if is_wanted:
                break
            is_wanted = not network or record.name == network
        elif is_wanted:
            reader.add(record)
    reader.program.saves_memory = reader.program.metadata.get("optimize") == "memory"
    return reader.program


def networks(contents: bytes) -> list[str]:
    return [record.name for record in records(contents) if isinstance(record, tables.Model)]


def checksum(contents: bytes) -> int:
    return int(struct.unpack_from("<12xI", contents)[0])


class _NetworkReader:
    def __init__(self, weights: np.ndarray, shapes: InputShapes | None) -> None:
        self.program = Program(fused_layers=[])
        self._weights, self._shapes = weights, shapes
        self._dims: list[Dim] = []
        self._buffers: list[Buffer] = []
        self._views: list[View] = []

    def add(self, record: Record) -> None:
        self._resolve_dims(record)
        match record:
            case tables.Dim():
                self._dims.append(self._evaluate(record))
            case tables.Buffer():
                has_data = record.place in (Place.WEIGHTS, Place.STATE) and record.rows == 0
                data = self._weights[record.offset : record.offset + record.bytes] if has_data else None
                self._buffers.append(Buffer(Place(record.place), record.bytes, data, record.offset, record.rows))
            case tables.Tensor():
                buffer, dtype = self._buffers[record.buffer], np.dtype(Type(record.type).name.lower())
                self._views.append(View(buffer, dtype, record.shape, record.strides, record.offset))
            case tables.Port():
                quantization = Quantization(record.scale, record.zero) if record.scale else None
                ports = self.program.outputs if record.is_output else self.program.inputs
                ports.append(Port(record.name, self._views[record.tensor], quantization, bool(record.is_squeezed)))
            case tables.KeptSize():
                self.program.kept_sizes.append(record)
            case tables.Note():
                self.program.metadata[record.key] = record.value
            case tables.FusedLayer():
                record.replace_tensors(lambda word: self._views[word - 1])
                self.program.fused_layers = [*(self.program.fused_layers or ()), record]
            case Operation():
                record.replace_tensors(lambda word: self._views[word - 1])
                self.program.operations.append(record)

    def _evaluate(self, dim: tables.Dim) -> Dim:
        if self._shapes is None:
            return dims.symbol(f"size{len(self._dims)}")
        return self._shapes[dim.a][dim.b] if dim.formula == Formula.INPUT else _FORMULAS[dim.formula](dim.a, dim.b)

    def _resolve_dims(self, group: Group) -> None:
        for name, spec in group.specs().items():
            stored = getattr(group, name)
            if spec.kind == Kind.GROUP:
                self._resolve_dims(stored)
            elif spec.kind == Kind.DIMS:
                setattr(group, name, tuple(map(self._dim, stored)))
            elif spec.kind in (Kind.DIM, Kind.SIZE):
                setattr(group, name, self._dim(stored))

    def _dim(self, word: int) -> Dim:
        return self._dims[word // 2] if word % 2 else word // 2


def records(model: bytes) -> Iterator[Record]:
    """Their dims and tensors are the words that the file stores, and an absent tensor is None."""
    (table_bytes,) = struct.unpack_from("<16xQ", model)
    words = iter(struct.unpack_from(f"<{table_bytes // 4}i", model, tables.HEADER_BYTES))
    for head in words:
        record, body = Record.by_code.get(head >> 24 & 0xFF), list(islice(words, head & 0xFFFFFF))
        if record:
            yield _decode(record, body)


def _decode(group: type[Read], body: list[int]) -> Read:
    words, values = iter(body), dict[str, object]()
    for name, spec in group.specs().items():
        first = next(words, 0)
        items = list(islice(words, first)) if spec.kind in _LISTS else []
        if spec.group:
            values[name] = _decode(spec.group, items)
        elif spec.kind == Kind.TEXT:
            values[name] = struct.pack(f"<{len(items)}i", *items).partition(b"\0")[0].decode(errors="replace")
        elif spec.kind == Kind.REAL:
            (values[name],) = struct.unpack("<f", struct.pack("<i", first))
        elif spec.kind == Kind.TENSOR:
            values[name] = first or None
        else:
            values[name] = tuple(items) if spec.kind in _LISTS else first
    return group(**values)

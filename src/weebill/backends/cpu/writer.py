"""Writes programs as a .wb file."""

import hashlib
import struct
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from weebill.backends.cpu.packing import pack
from weebill.formats.size_hints import at_hints
from weebill.ir.graph import Dim, Quantization, dims
from weebill.program import tables
from weebill.program.arena import ArenaPlan, plan_arena
from weebill.program.arena_check import check_arena
from weebill.program.fields import Group, Kind, Record, Spec, Type
from weebill.program.lifetimes import lifetimes, mark_needs, relayouts
from weebill.program.memory.fusing import fuse
from weebill.program.operations import SetCount
from weebill.program.program import Port, Program
from weebill.program.size_rules import explain
from weebill.program.tables import ALIGNMENT, Formula, Place
from weebill.program.views import Buffer, View
from weebill.support.errors import Error, UnsupportedError

_MAX_LITERAL = 2**30
_MAX_VALUE = 2**60
_MAX_RECORD_WORDS = 2**24 - 1
_FORMULAS = {"div": Formula.FLOOR_DIVIDE, "min": Formula.MIN, "max": Formula.MAX}


def write(programs: Mapping[str, Program]) -> bytes:
    """The file that holds each program as a network of that name. Logical weights are packed by the cost model."""
    weights, words = _Weights(), []
    for name, program in programs.items():
        words += _NetworkWriter(fuse(pack(program)), weights).write(name)
    table_bytes = np.array(words, np.int64).astype("<u4").tobytes()
    weights_offset = _aligned(tables.HEADER_BYTES + len(table_bytes))
    sizes = struct.pack("<QQQ24x", len(table_bytes), weights_offset, weights.size)
    padding = bytes(weights_offset - tables.HEADER_BYTES - len(table_bytes))
    checked, checksum = [sizes, table_bytes, padding, *weights.chunks], 0
    for chunk in checked:
        checksum = zlib.crc32(chunk, checksum)
    return b"".join([tables.MAGIC, struct.pack("<II", tables.VERSION, checksum), *checked])


def _aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def _stored_size(buffer: Buffer) -> Dim:
    """A growing count is 0 until it is set, and a size that follows from it may then be negative."""
    return dims.maximum(buffer.size, 0) if dims.counts([buffer.size]) else buffer.size


class _Weights:
    """In the order of first use, so that a run reads the file from front to back. Equal arrays are stored once."""

    def __init__(self) -> None:
        self.chunks: list[bytes | memoryview] = []
        self.size = 0
        self._offsets: dict[Buffer, int] = {}
        self._by_digest: dict[bytes, int] = {}
        self._by_place: dict[tuple[int, Dim], Buffer] = {}

    def add(self, buffer: Buffer) -> int:
        """Gives its offset."""
        assert buffer.data is not None
        if buffer not in self._offsets:
            stored = buffer.data.reshape(-1).view(np.uint8).data  # no copy: weights are most of the compiler's memory
            digest = hashlib.sha256(stored).digest()
            if digest not in self._by_digest:
                offset = self._by_digest[digest] = _aligned(self.size, ALIGNMENT if len(stored) >= ALIGNMENT else 8)
                self.chunks += [bytes(offset - self.size), stored]
                self.size = offset + len(stored)
            self._offsets[buffer] = self._by_digest[digest]
        return self._offsets[buffer]

    def first_like(self, buffer: Buffer) -> Buffer:
        """Buffers with the same bytes share their records too."""
        return self._by_place.setdefault((self.add(buffer), buffer.size), buffer)


class _Ref(int):
    """A dim as the file stores it."""


class _NetworkWriter:
    """Each record is written when it is first needed, which puts it after those that it refers to."""

    def __init__(self, program: Program, weights: _Weights) -> None:
        self.program, self.weights = program, weights
        self.words: list[int] = []
        self._dims: dict[Dim, _Ref] = {}
        self._formulas: dict[tuple[int, int, int], _Ref] = {}
        self._counts: dict[str, _Ref] = {}
        self._dim_records = 0
        self._kept: dict[str, _Ref] = {}
        self._buffers: dict[Buffer, int] = {}
        self._tensors: dict[View, int] = {}
        self._offsets: dict[Buffer, int] = {}

    def write(self, name: str) -> list[int]:
        program = self.program
        mark_needs(program)
        plan = plan_arena(lifetimes(program), program.saves_memory, relayouts(program))
        check_arena(program, plan)
        self._record(tables.Model(name=name, takes_empty=True))
        self._kept = {str(kept.size): self._new_dim(Formula.KEPT, _Ref(0), _Ref(0)) for kept in program.kept_sizes}
        for operation in program.operations:
            if isinstance(operation, SetCount):  # the runtime knows the order of the counts by that of their records
                self._dim(operation.count)
        self._place(plan)
        for port in program.inputs:
            self._port(port, is_output=False)
        for operation in program.operations:
            self._record(operation)
        for layer in program.fused_layers or ():
            self._record(layer)
        for port in program.outputs:
            self._port(port, is_output=True)
        for record in (*program.kept_sizes, *program.state_checks):
            self._record(record)
        rules = [
            rule
            for rule in program.conditions
            if all(map(self._is_defined, dims.symbols(rule.left) | dims.symbols(rule.right)))
        ]
        for rule, message in zip(rules, explain(rules, program), strict=True):
            self._record(tables.Check(left=rule.left, right=rule.right, equal=rule.equal, message=message))
        for key, value in program.metadata.items():
            self._record(tables.Note(key=key, value=value))
        return self.words

    def _place(self, plan: ArenaPlan) -> None:
        self._offsets = {port.view.buffer: index for index, port in enumerate(self.program.inputs)}
        if dims.is_static(buffer.size for buffer in plan.below):
            self._offsets |= plan.offsets()
            return
        ends: dict[Buffer, _Ref] = {}
        for buffer, below in plan.below.items():
            offset = self._dim(0)
            for other in below:
                offset = self._formula(Formula.MAX, offset, ends[other]) if offset else ends[other]
            self._offsets[buffer] = offset
            size = dims.ceil_divide(_stored_size(buffer), ALIGNMENT) * ALIGNMENT
            ends[buffer] = self._formula(Formula.ADD, offset, self._dim(size))

    def _port(self, port: Port, is_output: bool) -> None:
        q = port.quantization or Quantization(0.0, 0)
        tensor = self._tensor(port.view)
        record = tables.Port(is_output=is_output, name=port.name, tensor=tensor, scale=q.scale, zero=q.zero)
        record.is_squeezed = port.is_squeezed
        if not is_output and (hints := tuple(map(at_hints, port.view.shape))) != port.view.shape:
            record.hints = [size if isinstance(size, int) else 0 for size in hints]
        self._record(record)

    def _record(self, record: Record) -> None:
        words = self._fields(record)
        if len(words) > _MAX_RECORD_WORDS:
            raise Error(f"a name or a piece of metadata is over the limit of {4 * _MAX_RECORD_WORDS} bytes")
        self.words += [record.code << 24 | len(words), *words]

    def _fields(self, group: Group) -> list[int]:
        specs = group.specs()
        for name, spec in reversed(list(specs.items())):
            if not spec.is_tuned or getattr(group, name):
                break
            del specs[name]
        return [word for name, spec in specs.items() for word in self._field(name, spec, getattr(group, name))]

    def _field(self, name: str, spec: Spec, value: Any) -> list[int]:
        match spec.kind:
            case Kind.INTEGER:
                if spec.low != -(2**31) and not spec.low <= value <= spec.high:
                    raise UnsupportedError(f"a {name} of {value} is outside the limits of {spec.low} and {spec.high}")
                return [int(value)]
            case Kind.REAL:
                return [int(np.float32(value).view(np.int32))]
            case Kind.DIM | Kind.SIZE:
                return [self._dim(value)]
            case Kind.TENSOR:
                if value is not None and not spec.high >> Type[value.dtype.name.upper()] & 1:
                    raise UnsupportedError(f"its {name} cannot be {value.dtype} in the runtime")
                return [0 if value is None else 1 + self._tensor(value)]
            case Kind.TEXT:
                text = value.replace("\0", "\ufffd").encode(errors="replace")
                items = np.frombuffer(text.ljust(_aligned(len(text) + 1, 4), b"\0"), "<i4").tolist()
            case Kind.DIMS:
                items = [self._dim(dim) for dim in value]
            case Kind.TENSORS:
                items = [1 + self._tensor(view) for view in value]
            case Kind.GROUP:
                items = self._fields(value)
            case Kind.WORDS:
                items = list(value)
        return [len(items), *items]

    def _tensor(self, view: View) -> int:
        if view.buffer.place == Place.WEIGHTS:
            view = replace(view, buffer=self.weights.first_like(view.buffer))
        if view not in self._tensors:
            buffer, kind = self._buffer(view.buffer), Type[view.dtype.name.upper()]
            self._record(
                tables.Tensor(buffer=buffer, type=kind, offset=view.offset, shape=view.shape, strides=view.strides)
            )
            self._tensors[view] = len(self._tensors)
        return self._tensors[view]

    def _buffer(self, buffer: Buffer) -> int:
        if buffer not in self._buffers:
            if buffer.rows != 0:
                record = tables.Buffer(place=buffer.place, bytes=buffer.size, rows=buffer.rows, origin=buffer.origin)
            else:
                offset = self._offsets[buffer] if buffer.data is None else self.weights.add(buffer)
                record = tables.Buffer(place=buffer.place, offset=offset, bytes=_stored_size(buffer))
            self._record(record)
            self._buffers[buffer] = len(self._buffers)
        return self._buffers[buffer]

    def _dim(self, dim: Dim) -> _Ref:
        if isinstance(dim, _Ref):
            return dim
        if not isinstance(dim, dims.Expr):
            return self._number(int(dim))
        if dim not in self._dims:
            total = _Ref(0)
            for monomial, coefficient in dim.terms:
                factors = [self._atom(atom) for atom in monomial]
                factors += [self._dim(abs(coefficient))] if abs(coefficient) != 1 or not factors else []
                term = reduce(partial(self._formula, Formula.MULTIPLY), factors)
                formula = Formula.ADD if coefficient > 0 else Formula.SUBTRACT
                total = self._formula(formula, total, term) if total or coefficient < 0 else term
            self._dims[dim] = total
        return self._dims[dim]

    def _number(self, number: int) -> _Ref:
        if abs(number) < _MAX_LITERAL:
            return _Ref(2 * number)
        # Models write "to the end" as a huge number, which any other huge number serves as well.
        high, low = divmod(max(-_MAX_VALUE, min(number, _MAX_VALUE)), _MAX_LITERAL // 2)
        scaled = self._formula(Formula.MULTIPLY, self._number(high), self._number(_MAX_LITERAL // 2))
        return self._formula(Formula.ADD, scaled, self._number(low))

    def _atom(self, atom: dims.Atom) -> _Ref:
        if atom.text in self._kept:
            return self._kept[atom.text]
        if atom.text in self.program.capacities:
            return self._dim(self.program.capacities[atom.text])
        if atom.kind == "symbol":
            if not (where := self._input_axis(atom)):
                raise Error(f"no input gives the size {atom.text}")
            return self._formula(Formula.INPUT, *map(self._number, where))
        if atom.kind != "count":
            return self._formula(_FORMULAS[atom.kind], *map(self._dim, atom.arguments))
        if atom.text not in self._counts:
            formula, capacity = (Formula.GROWING_COUNT, 0) if atom.grows else (Formula.COUNT, atom.arguments[0])
            self._counts[atom.text] = self._new_dim(formula, self._dim(capacity), _Ref(0))
        return self._counts[atom.text]

    def _input_axis(self, atom: dims.Atom) -> tuple[int, int] | None:
        size = dims.symbol(atom.text)
        shapes = (port.view.shape for port in self.program.inputs)
        return next(((index, shape.index(size)) for index, shape in enumerate(shapes) if size in shape), None)

    def _is_defined(self, atom: dims.Atom) -> bool:
        """A condition may be left over from a part of the graph that is gone."""
        if atom.kind == "count":
            return atom.text in self._counts
        return atom.text in self._kept or self._input_axis(atom) is not None

    def _formula(self, formula: Formula, a: _Ref, b: _Ref) -> _Ref:
        if (formula, a, b) not in self._formulas:
            self._formulas[formula, a, b] = self._new_dim(formula, a, b)
        return self._formulas[formula, a, b]

    def _new_dim(self, formula: Formula, a: _Ref, b: _Ref) -> _Ref:
        self._record(tables.Dim(formula=formula, a=a, b=b))
        self._dim_records += 1
        return _Ref(2 * self._dim_records - 1)

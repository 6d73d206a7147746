"""Reads the programs of a .wb file back, for the export. The runtime must have accepted the file."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from weebill.graph import Quantization, dims
from weebill.program import operations, tables
from weebill.program.fields import Group, Kind, Record, Spec, Type
from weebill.program.program import Port, Program
from weebill.program.tables import Place
from weebill.program.views import Buffer, View


def read(contents: bytes, name: str | None = None) -> Program:
    """The network of this name, or the first. A size that is not fixed becomes a symbol with no formula."""
    table_bytes, weights_at = struct.unpack_from("<16xQQ", contents)
    words = iter(np.frombuffer(contents, "<i4", table_bytes // 4, tables.HEADER_BYTES).tolist())
    weights = np.frombuffer(contents, np.uint8)[weights_at:]
    networks: dict[str, _Network] = {}
    network = _Network(weights)
    for head in words:
        kind, body = Record.by_code.get(head >> 24 & 255), list(islice(words, head & 0xFFFFFF))
        record = network.group(kind, iter(body)) if kind else None
        if isinstance(record, tables.Model):
            network = networks[record.name] = _Network(weights)
        elif record:
            network.add(record)
    return networks[name or next(iter(networks))].program


class _Network:
    def __init__(self, weights: np.ndarray) -> None:
        self.program, self._weights = Program(), weights
        self._buffers: list[Buffer] = []
        self._views: list[View] = []

    def add(self, record: Group) -> None:
        match record:
            case tables.Buffer():
                has_data = record.place in (Place.WEIGHTS, Place.STATE)
                data = self._weights[record.offset : record.offset + record.bytes] if has_data else None
                self._buffers.append(Buffer(Place(record.place), record.bytes, data))
            case tables.Tensor():
                dtype = np.dtype(Type(record.type).name.lower())
                self._views.append(
                    View(self._buffers[record.buffer], dtype, record.shape, record.strides, record.offset)
                )
            case tables.Port():
                quantization = Quantization(record.scale, record.zero) if record.scale else None
                ports = self.program.outputs if record.is_output else self.program.inputs
                ports.append(Port(record.name, self._views[record.tensor], quantization))
            case tables.Note():
                self.program.metadata[record.key] = record.value
            case operations.Operation():
                self.program.operations.append(record)

    def group(self, kind: type[Group], words: Iterator[int]) -> Group:
        return kind(**{name: self._field(spec, words) for name, spec in kind.specs().items()})

    def _field(self, spec: Spec, words: Iterator[int]) -> Any:
        word = next(words, 0)
        match spec.kind:
            case Kind.INTEGER:
                return word
            case Kind.REAL:
                return float(np.int32(word).view(np.float32))
            case Kind.DIM | Kind.SIZE:
                return _dim(word)
            case Kind.TENSOR:
                return self._views[word - 1] if word else None
        items = list(islice(words, word))
        if spec.group:
            return self.group(spec.group, iter(items))
        if spec.kind == Kind.TEXT:
            return np.array(items, "<i4").tobytes().partition(b"\0")[0].decode(errors="replace")
        if spec.kind == Kind.TENSORS:
            return tuple(self._views[item - 1] for item in items)
        return tuple(map(_dim, items) if spec.kind == Kind.DIMS else items)


def _dim(word: int) -> dims.Dim:
    return dims.symbol(f"size{word // 2}") if word % 2 else word // 2

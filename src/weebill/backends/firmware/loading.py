"""The Program in a .wb file that the runtime has accepted."""

import struct

import numpy as np

from weebill.ir.graph import Dim, Quantization, dims
from weebill.program import tables
from weebill.program.fields import Group, Kind, Type
from weebill.program.operations import Operation
from weebill.program.program import Port, Program
from weebill.program.reader import records
from weebill.program.tables import Place
from weebill.program.views import Buffer, View


def read(contents: bytes, network: str | None = None) -> Program:
    """Of the network with this name, or the first. A size that is not fixed becomes a symbol with no formula."""
    (weights_at,) = struct.unpack_from("<24xQ", contents)
    weights = np.frombuffer(contents, np.uint8)[weights_at:]
    programs: dict[str, Program] = {}
    program, buffers, views = Program(), list[Buffer](), dict[int, View]()
    for record in records(contents):
        _resolve_dims(record)
        match record:
            case tables.Model():
                program, buffers, views = programs.setdefault(record.name, Program()), [], {}
            case tables.Buffer():
                has_data = record.place in (Place.WEIGHTS, Place.STATE)
                data = weights[record.offset : record.offset + record.bytes] if has_data else None
                buffers.append(Buffer(Place(record.place), record.bytes, data))
            case tables.Tensor():
                dtype = np.dtype(Type(record.type).name.lower())
                views[len(views) + 1] = View(buffers[record.buffer], dtype, record.shape, record.strides, record.offset)
            case tables.Port():
                quantization = Quantization(record.scale, record.zero) if record.scale else None
                ports = program.outputs if record.is_output else program.inputs
                ports.append(Port(record.name, views[record.tensor + 1], quantization))
            case Operation():
                record.replace_tensors(views.get)
                program.operations.append(record)
    return programs[network or next(iter(programs))]


def _resolve_dims(group: Group) -> None:
    for name, spec in group.specs().items():
        stored = getattr(group, name)
        if spec.kind == Kind.GROUP:
            _resolve_dims(stored)
        elif spec.kind in (Kind.DIM, Kind.SIZE, Kind.DIMS):
            setattr(group, name, tuple(map(_dim, stored)) if spec.kind == Kind.DIMS else _dim(stored))


def _dim(word: int) -> Dim:
    return dims.symbol(f"size{word // 2}") if word % 2 else word // 2

"""Finds which parts of the runtime a .wb file uses."""

import struct
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from weebill.kernelgen.config import Needs
from weebill.program import operations, tables
from weebill.program.fields import Group, Kind, Record, Type
from weebill.program.operations import Layout, Opcode

_LISTS = (Kind.TEXT, Kind.WORDS, Kind.DIMS, Kind.TENSORS, Kind.GROUP)
_INSTRUCTION_WORDS = 4
_RUNTIMES_OWN_OPCODES = {Opcode.FILL, Opcode.COPY, Opcode.ROUND}


def needs_of(model: bytes) -> Needs:
    """The runtime must have accepted the file."""
    checksum, table_bytes = struct.unpack_from("<12xIQ", model)
    needs = Needs(checksum, opcodes=set(_RUNTIMES_OWN_OPCODES))
    words = iter(struct.unpack_from(f"<{table_bytes // 4}I", model, tables.HEADER_BYTES))
    types: list[Type] = []
    for head in words:
        record, body = Record.by_code.get(head >> 24), list(islice(words, head & 0xFFFFFF))
        if record is tables.Model:
            types = []
        elif record is tables.Tensor:
            types.append(Type(_decode(record, body, needs)["type"]))
            needs.types.add(types[-1])
        elif record and issubclass(record, operations.Operation):
            _add_operation(needs, record, _decode(record, body, needs), types)
    return needs


def _add_operation(needs: Needs, record: type[Record], values: dict[str, Any], types: Sequence[Type]) -> None:
    needs.operations.add(record.code)
    if issubclass(record, operations.Convolution):
        needs.convolved_types.add(types[values["input"] - 1])
    if record is operations.Conv:
        needs.layouts.add(values["layout"])
    if record is operations.Winograd:
        needs.layouts.add(Layout[types[values["weights"] - 1].name])


def _decode(group: type[Group], body: list[int], needs: Needs) -> dict[str, Any]:
    """Also adds its opcodes and its rounding rules to `needs`."""
    words: Iterator[int] = iter(body)
    values: dict[str, Any] = {}
    for name, spec in group.specs().items():
        values[name] = list(islice(words, next(words, 0))) if spec.kind in _LISTS else next(words, 0)
        if spec.group:
            _decode(spec.group, values[name], needs)
    if group is operations.Formulas:
        needs.opcodes.update(values["code"][::_INSTRUCTION_WORDS])
    if group is operations.Requantization:
        needs.roundings.add(values["rounding"])
    return values

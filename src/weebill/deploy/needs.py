"""Finds which parts of the runtime a .wb file uses."""

import struct
from collections.abc import Sequence

from weebill.backends.cpu.kernelgen.config import RuntimeParts
from weebill.backends.cpu.reader import records
from weebill.ir.functions import Opcode
from weebill.program import operations, tables
from weebill.program.fields import Group, Type
from weebill.program.operations import Layout

_INSTRUCTION_WORDS = 4
_RUNTIMES_OWN_OPCODES = {Opcode.FILL, Opcode.COPY, Opcode.ROUND}


def needs_of(model: bytes) -> RuntimeParts:
    """The runtime must have accepted the file."""
    (checksum,) = struct.unpack_from("<12xI", model)
    needs = RuntimeParts(checksum, opcodes=set(_RUNTIMES_OWN_OPCODES))
    types: list[Type] = []
    for record in records(model):
        if isinstance(record, tables.Model):
            types = []
        elif isinstance(record, tables.Tensor):
            types.append(Type(record.type))
            needs.types.add(types[-1])
        elif isinstance(record, operations.Operation):
            _add_operation(needs, record, types)
            _add_groups(needs, record)
    return needs


def _add_operation(needs: RuntimeParts, record: operations.Operation, types: Sequence[Type]) -> None:
    words = vars(record)
    needs.operations.add(record.code)
    if isinstance(record, operations.Convolution):
        needs.convolved_types.add(types[words["input"] - 1])
    if isinstance(record, operations.Conv):
        needs.layouts.add(record.layout)
    if isinstance(record, operations.Winograd):
        needs.layouts.add(Layout[types[words["weights"] - 1].name])


def _add_groups(needs: RuntimeParts, group: Group) -> None:
    """Their opcodes and their rounding rules."""
    if isinstance(group, operations.ElementwiseProgram):
        needs.opcodes.update(group.code[::_INSTRUCTION_WORDS])
    if isinstance(group, operations.Requantization):
        needs.roundings.add(group.rounding)
    for inner in vars(group).values():
        if isinstance(inner, Group):
            _add_groups(needs, inner)

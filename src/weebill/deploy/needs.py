"""Finds which parts of the runtime a .wb file uses."""

from weebill.backends.cpu import reader
from weebill.backends.cpu.choices import Choice
from weebill.backends.cpu.kernelgen.config import RuntimeParts
from weebill.ir.functions import Opcode
from weebill.program import operations
from weebill.program.fields import Group, Type
from weebill.program.views import View

_INSTRUCTION_WORDS = 4
_RUNTIMES_OWN_OPCODES = {Opcode.FILL, Opcode.COPY, Opcode.ROUND}


def needs_of(model: bytes) -> RuntimeParts:
    """The runtime must have accepted the file."""
    needs = RuntimeParts(reader.checksum(model), opcodes=set(_RUNTIMES_OWN_OPCODES))
    for network in reader.networks(model):
        program = reader.read_packed(model, network)
        needs.types.update(_type(port.view) for port in program.inputs + program.outputs)
        for op in program.operations:
            needs.operations.add(op.code)
            needs.types.update(_type(view) for view, _ in op.tensors())
            if isinstance(op, operations.Convolution):
                needs.convolved_types.add(_type(op.input))
            if isinstance(op, operations.Conv | operations.Winograd):
                needs.layouts.add(Choice.of(op).layout)
            _add_groups(needs, op)
    return needs


def _type(view: View) -> Type:
    return Type[view.dtype.name.upper()]


def _add_groups(needs: RuntimeParts, group: Group) -> None:
    """Their opcodes and their rounding rules."""
    if isinstance(group, operations.ElementwiseProgram):
        needs.opcodes.update(group.code[::_INSTRUCTION_WORDS])
    if isinstance(group, operations.Requantization):
        needs.roundings.add(group.rounding)
    for inner in vars(group).values():
        if isinstance(inner, Group):
            _add_groups(needs, inner)

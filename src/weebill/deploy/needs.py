"""Finds which parts of the runtime a .wb file uses."""

from weebill.backends.cpu import reader
from weebill.backends.cpu.choices import Choice
from weebill.backends.cpu.kernelgen.config import KINDS_WITH_VALUES, LARGEST_VALUE, RuntimeParts
from weebill.backends.cpu.winograd_matrices import ALGORITHMS
from weebill.ir.functions import Opcode
from weebill.ir.graph import Dim
from weebill.program import operations
from weebill.program.fields import Group, Kind, Type
from weebill.program.views import View
from weebill.program.weight_formats import PANEL, Layout
from weebill.targets import RuntimeTarget

_INSTRUCTION_WORDS = 4
_RUNTIMES_OWN_OPCODES = {Opcode.FILL, Opcode.COPY, Opcode.ROUND}


def needs_of(model: bytes, target: RuntimeTarget) -> RuntimeParts:
    """The runtime must have accepted the file."""
    needs = RuntimeParts(reader.checksum(model), target.cores, opcodes=set(_RUNTIMES_OWN_OPCODES))
    for network in reader.networks(model):
        program = reader.read_packed(model, network)
        needs.types.update(_type(port.view) for port in program.inputs + program.outputs)
        for op in program.operations:
            needs.operations.add(op.code)
            needs.types.update(_type(view) for view, _ in op.tensors())
            if isinstance(op, operations.Conv | operations.Winograd):
                _add_matrix_kernels(needs, op)
            if isinstance(op, operations.BlockDense):
                needs.wide_layouts.add(Layout.FLOAT32)
            if isinstance(op, operations.DynamicDense):
                _add_widths(needs, op.layout, op.output.shape[2])
            if isinstance(op, operations.Attention):
                needs.wide_layouts.add(Layout.FLOAT32)
        for record in (*program.operations, *program.kept_sizes, *(program.fused_layers or ())):
            _add_fields(needs, record)
    return needs


def _type(view: View) -> Type:
    return Type[view.dtype.name.upper()]


def _number(value: int | View | tuple[int, ...]) -> int:
    if isinstance(value, View):
        return _type(value)
    return min(len(value) if isinstance(value, tuple) else abs(value), LARGEST_VALUE)


def _add_matrix_kernels(needs: RuntimeParts, op: operations.Conv | operations.Winograd) -> None:
    choice, groups = Choice.of(op), op.groups if isinstance(op, operations.Conv) else 1
    _add_widths(needs, choice.layout, op.output.shape[2] // groups)
    if choice.tiling:
        needs.algorithms.update(map(ALGORITHMS.index, (choice.tiling.down, choice.tiling.across)))


def _add_widths(needs: RuntimeParts, layout: int, channels: Dim) -> None:
    if not isinstance(channels, int) or channels > PANEL // 2:
        needs.wide_layouts.add(layout)
    if not isinstance(channels, int) or (channels - 1) % PANEL < PANEL // 2:
        needs.narrow_layouts.add(layout)


def _add_fields(needs: RuntimeParts, group: Group) -> None:
    if isinstance(group, operations.ElementwiseProgram):
        needs.opcodes.update(group.code[::_INSTRUCTION_WORDS])
    for name, spec in group.specs().items():
        value = getattr(group, name)
        if spec.kind == Kind.GROUP:
            _add_fields(needs, value)
        elif spec.kind in KINDS_WITH_VALUES and value is not None:
            for kind in type(group).__mro__:  # a Conv's input is also a Convolution's
                needs.values.setdefault((kind, name), set()).add(_number(value))

"""Lets an elementwise operation write over an operand that nothing needs afterwards."""

from dataclasses import replace

from weebill.ir.graph import dims
from weebill.program.operations import Elementwise, Lookup, Operation, QuantizedArithmetic
from weebill.program.program import Program
from weebill.program.tables import Place
from weebill.program.views import Buffer, View

# The byte kernels end any other row by repeating its last group, which in place would apply them twice.
BYTE_GROUP = 16


def overwrite_operands(program: Program) -> None:
    """The result's buffer becomes the operand's, in the whole program."""
    groups = program.top_level()
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for index, group in enumerate(groups):
        for view, _ in (touch for op in group for touch in op.tensors()):
            first.setdefault(view.buffer, index)
            last[view.buffer] = index
    last.update({port.view.buffer: len(groups) for port in program.outputs})

    merged: dict[Buffer, Buffer] = {}
    for index, (op, *_) in enumerate(groups):
        if (result := _result_of(op)) and first[result.buffer] == index:
            operands = [view for view, written in op.tensors() if not written]
            spent = (x for x in operands if last[x.buffer] == index and _lies_like(result, x, operands))
            if operand := next(spent, None):
                merged[result.buffer] = merged.get(operand.buffer, operand.buffer)

    def moved(view: View) -> View:
        return replace(view, buffer=merged[view.buffer]) if view.buffer in merged else view

    for op in program.operations:
        op.replace_tensors(moved)
    for port in program.outputs:
        port.view = moved(port.view)


def _result_of(op: Operation) -> View | None:
    """If the operation reads each element only before it writes that element."""
    if isinstance(op, Lookup | QuantizedArithmetic):
        return op.output if op.output.shape[-1] % BYTE_GROUP == 0 else None
    return op.output if isinstance(op, Elementwise) else None


def _lies_like(result: View, operand: View, operands: list[View]) -> bool:
    """Each fills a buffer of the arena, element for element, and nothing reads the operand's in another way."""
    size = result.buffer.size
    fills = isinstance(size, int) and size == operand.buffer.size == dims.product(result.shape) * result.dtype.itemsize
    in_arena = result.buffer.place == operand.buffer.place == Place.ARENA
    alike = replace(result, buffer=operand.buffer, dtype=operand.dtype) == operand
    read_once = all(other == operand for other in operands if other.buffer is operand.buffer)
    return fills and in_arena and alike and read_once and result.dtype.itemsize == operand.dtype.itemsize

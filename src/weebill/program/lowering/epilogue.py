"""Turns the nodes that follow a convolution or a matrix product into its epilogue."""

from collections import Counter

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Dim, Node, Shape, Value
from weebill.ir.ops.dtypes import QUANTIZED
from weebill.program.fields import Type
from weebill.program.lowering import requantization
from weebill.program.lowering.context import Lowering
from weebill.program.lowering.elementwise_program import Assembler
from weebill.program.operations import ElementwiseProgram, Epilogue, Requantization
from weebill.program.views import View
from weebill.program.weight_formats import PANEL
from weebill.support.errors import UnsupportedError


def _for_channels(lowering: Lowering, rule: ops.Requantization, channels: Dim) -> Requantization:
    """The kernels read a scale for each channel. If their number is free, the one scale is spread while running."""
    if isinstance(channels, int):
        return requantization.stored(rule, channels)
    stored = requantization.stored(rule, np.size(rule.scale))
    if stored.scales and np.size(rule.scale) == 1:
        column = stored.scales.sliced(1, 0, 1)
        stored.scales = lowering.copied(column.broadcast((column.shape[0], channels + PANEL - 1)))
    return stored


def build_epilogue(
    lowering: Lowering, node: Node, rule: ops.Requantization | None, shape: tuple[Dim, Dim, Dim], takes_residual: bool
) -> tuple[Epilogue, View, View]:
    """The epilogue, less its bias; the chain's result; and that as [batch, pixels, channels], which is `shape`."""
    followers = lowering.fusion.followers(node)
    result, output = lowering.result([node, *followers][-1].output, *shape)
    epilogue = Epilogue()
    if rule:
        if rule.dtype not in QUANTIZED:
            raise UnsupportedError(f"its output cannot be {rule.dtype} in the runtime (supported: int8, uint8, int16)")
        epilogue.requantization = _for_channels(lowering, rule, shape[2])
        epilogue.requantized_type = Type[rule.dtype.name.upper()]
        for follower in followers:
            assert isinstance(follower.op, ops.Table)
            epilogue.table = View.of(follower.op.entries)
        return epilogue, result, output

    total = node.output
    uses = Counter(value for follower in followers for value in follower.inputs)
    while followers and total.dtype.kind == "f" and uses[total] == 1 and total in followers[0].inputs:
        op, others = followers[0].op, [value for value in followers[0].inputs if value is not total]
        function, number = op.function if isinstance(op, ops.Map) else None, others[0].scalar if others else None
        if function == "add" and takes_residual and total is node.output and others[0].shape == total.shape:
            epilogue.residual = _operand(lowering, others[0], result.shape, shape, unit_stride=True)
        elif function == "max" and number is not None and number <= epilogue.high:
            epilogue.low = max(epilogue.low, number)
        elif function == "min" and number is not None and number >= epilogue.low:
            epilogue.high = min(epilogue.high, number)
        else:
            break
        total = followers.pop(0).output
    epilogue.program = following_program(lowering, followers, total, shape)
    return epilogue, result, output


def following_program(lowering: Lowering, followers: list[Node], total: Value, shape: Shape) -> ElementwiseProgram:
    """The nodes that follow `total`, which is slot 0. Their other operands take this shape."""
    if not followers:
        return ElementwiseProgram()
    assembler = Assembler(followers, total)
    operands = tuple(_operand(lowering, value, total.shape, shape) for value in assembler.operands[1:])
    return ElementwiseProgram(integer=assembler.integer, code=assembler.code(), operands=operands)


def _operand(lowering: Lowering, value: Value, whole: Shape, shape: Shape, unit_stride: bool = False) -> View:
    return lowering.shaped(lowering.view(value).broadcast(whole), *shape, unit_stride=unit_stride)

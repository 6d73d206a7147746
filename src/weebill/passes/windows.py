"""Convolutions and pools whose window is one element, or the whole input."""

from dataclasses import replace

from weebill.ir.graph import Node, Value
from weebill.ir.ops import AveragePool, Conv, MaxPool, Pool
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import op_of
from weebill.passes.rewrite import Rewriter, Rules


def _pointwise_as_dense(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    """The dense form takes its leading axes in any order."""
    op, (x, weights, bias) = op_of(node, Conv), inputs
    if weights.rank == 2 or op.is_padded or {*weights.shape[1:-1], *op.strides} != {1}:
        return None
    matrix = b.reshape(weights, (weights.shape[0], weights.shape[-1]))
    return b.add(replace(op, strides=(), dilations=(), pads=()), x, matrix, bias)


def _trivial_pool(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    op, (x,) = op_of(node, Pool), inputs
    if op.is_padded or (isinstance(op, AveragePool) and (op.requantization or op.input_zero)):
        return None
    if {*op.kernel, *op.strides} == {1}:
        return x
    axes = range(x.rank - 1 - len(op.kernel), x.rank - 1)
    if op.kernel != tuple(x.shape[axis] for axis in axes):
        return None
    if isinstance(op, MaxPool):
        return b.reduce("max", x, axes)
    return b.reduce("mean", x, axes) if x.dtype == FLOAT32 else None


RULES: Rules = [(Conv, _pointwise_as_dense), (Pool, _trivial_pool)]

"""Convolutions and pools whose window is one element, or the whole input."""

from dataclasses import replace

from weebill.ir.graph import Node, Value
from weebill.ir.ops import AveragePool, Conv, MaxPool, Pool
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.rewrite import Rewriter, Rule


def _pointwise_as_dense(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """The dense form takes its leading axes in any order."""
    if weights.rank == 2 or op.is_padded or {*weights.shape[1:-1], *op.strides} != {1}:
        return None
    matrix = b.reshape(weights, (weights.shape[0], weights.shape[-1]))
    return b.add(replace(op, strides=(), dilations=(), pads=()), x, matrix, bias)


def _trivial_pool(b: Rewriter, node: Node, op: Pool, x: Value) -> Value | None:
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


RULES: list[Rule] = [_pointwise_as_dense, _trivial_pool]

"""Arithmetic, averages and linear resizing between a Dequantize and a Quantize run in integers."""

from dataclasses import replace

import numpy as np

from weebill.graph import Graph, Node, Value, dims
from weebill.ops import AveragePool, Quantize, QuantizedArithmetic, Reduce, Resize
from weebill.ops.dtypes import FLOAT32, limits
from weebill.passes.integer.linear import MAX_SUM
from weebill.passes.integer.match import Target, codes_behind, target_of
from weebill.passes.match import made_by, mapped, op_of
from weebill.passes.rewrite import Rewriter, rewrite


def fuse_quantized_operators(graph: Graph) -> Graph:
    return rewrite(graph, [(Quantize, _before_quantize), (Reduce, _mean)])


def _before_quantize(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    target = target_of(node, inputs)
    if not target or not b.sole(target.clamp.x):
        return None
    absorbed = [*target.clamp.nodes, node]
    return _arithmetic(b, target, absorbed) or _average_pool(b, target, absorbed) or _resize(b, target, absorbed)


def _arithmetic(b: Rewriter, target: Target, absorbed: list[Node]) -> Value | None:
    if not (found := mapped(target.clamp.x, "add", "sub", "mul")):
        return None
    left, right = map(codes_behind, found.inputs)
    if not left or not right:
        return None
    function, zeros = found.op.function, (left.zero, right.zero)
    if function == "mul":
        op = QuantizedArithmetic(function, zeros, target.requantization(left.scale * right.scale / target.scale))
    else:
        scales = float(left.scale / target.scale), float(right.scale / target.scale)
        op = QuantizedArithmetic(function, zeros, target.requantization(np.float32(1)), scales)
    fits = function != "mul" or left.reach * right.reach <= MAX_SUM
    return b.redo(found.node, op, left.x, right.x, absorbing=absorbed) if fits else None


def _average_pool(b: Rewriter, target: Target, absorbed: list[Node]) -> Value | None:
    pool = made_by(target.clamp.x, AveragePool)
    x = codes_behind(pool.x) if pool else None
    if not pool or not x or dims.as_int(dims.product(pool.op.kernel)) * x.reach > MAX_SUM:
        return None
    op = replace(pool.op, input_zero=x.zero, requantization=target.requantization(x.scale / target.scale))
    return b.redo(pool.node, op, x.x, absorbing=absorbed)


def _resize(b: Rewriter, target: Target, absorbed: list[Node]) -> Value | None:
    resize = made_by(target.clamp.x, Resize)
    x = codes_behind(resize.x) if resize else None
    if not resize or not x or (x.scale, x.zero, x.x.dtype) != (target.scale, target.zero, target.dtype):
        return None
    return b.clip(b.redo(resize.node, resize.op, x.x, absorbing=absorbed), target.low, target.high)


def _mean(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    """An integer sum, which leaves only a small tensor for the floats."""
    op, x = op_of(node, Reduce), codes_behind(inputs[0])
    count = dims.product(inputs[0].shape[axis] for axis in op.axes)
    if op.function != "mean" or not x or not isinstance(count, int):
        return None
    low, high = limits(x.x.dtype)
    if not 0 < count * (high - low) <= MAX_SUM:
        return None
    centred = b.map("sub", b.reduce("sum", x.x, op.axes), count * x.zero)
    return b.map("mul", b.cast(centred, FLOAT32), float(x.scale) / count)

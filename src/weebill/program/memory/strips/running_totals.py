"""Sums and averages over all the rows, as a running total that each strip adds to."""

import math

from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, limits
from weebill.program.memory.strips.operators import is_fixed, sizes


def summed_axes(node: Node) -> tuple[int, ...]:
    """Empty unless the node can keep a running total."""
    if (
        not isinstance(op := node.op, ops.Reduce | ops.AveragePool)
        or not is_fixed(node)
        or node.output.dtype == "float16"
    ):
        return ()
    if isinstance(op, ops.Reduce):
        return op.axes if op.function in ("sum", "mean") else ()
    x = node.inputs[0]
    axes = tuple(range(x.rank - 1 - len(op.kernel), x.rank - 1))
    is_global = op.kernel == x.shape[axes[0] : -1] and all(pads == (0, 0) for pads in op.pads)
    fits_int32 = x.dtype == FLOAT32 or math.prod(op.kernel) << 8 * x.dtype.itemsize < 1 << 30
    return axes if is_global and fits_int32 else ()


def add_strip(b: Builder, node: Node, total: Value | None, strip: Value) -> Value:
    part = b.add(ops.Reduce("sum", summed_axes(node)), strip)
    # Additions that fused with each other would keep every part until the last.
    return part if total is None else b.add(ops.Concat(0), b.map("add", total, part))


def finish(b: Builder, node: Node, total: Value) -> Value:
    """The node's result, rounded as its operator rounds it."""
    op, count = node.op, math.prod(sizes(node.inputs[0])[axis] for axis in summed_axes(node))
    if isinstance(op, ops.Reduce) and op.function == "sum":
        return total
    if total.dtype == FLOAT32:
        return b.map("div", total, count)
    assert isinstance(op, ops.AveragePool)
    total = b.map("sub", total, count * op.input_zero)
    if rule := op.requantization:
        mean = b.map("div", b.cast(total, FLOAT32), count)
        steps = b.map("round", b.map("mul", mean, rule.scale))
        return b.cast(b.clip(b.map("add", steps, rule.zero), rule.low, rule.high), rule.dtype)
    away_from_zero = b.map("add", total, b.map("mul", b.map("sign", total), count // 2))
    return b.cast(b.clip(b.map("div", away_from_zero, count), *limits(node.output.dtype)), node.output.dtype)

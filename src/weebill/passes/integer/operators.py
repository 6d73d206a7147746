"""QDQ fusion: arithmetic, averages, softmax and linear resizing between a Dequantize and a Quantize run in integers."""

from dataclasses import replace

import numpy as np

from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import AveragePool, Quantize, QuantizedArithmetic, QuantizedSoftmax, Reduce, Resize, Softmax
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT32, limits
from weebill.ir.ops.quantized_softmax import Q31_ONE
from weebill.passes.integer.linear import MAX_SUM
from weebill.passes.integer.match import QuantizedResult, codes_behind, target_of
from weebill.passes.match import made_by, mapped
from weebill.passes.rewrite import Rewriter, rewrite

MAX_SOFTMAX_ROW = 4095  # its sum of exponentials has 12 bits before the point


def fuse_quantized_operators(graph: Graph) -> Graph:
    return rewrite(graph, [_before_quantize, _mean])


def _before_quantize(b: Rewriter, node: Node, op: Quantize, *inputs: Value) -> Value | None:
    target = target_of(node, inputs)
    if not target or not b.sole(target.clamp.x):
        return None
    absorbed = [*target.clamp.nodes, node]
    for fuse in (_arithmetic, _average_pool, _resize, _softmax):
        if result := fuse(b, target, absorbed):
            return result
    return None


def _arithmetic(b: Rewriter, target: QuantizedResult, absorbed: list[Node]) -> Value | None:
    if not (found := mapped(target.clamp.x, "add", "sub", "mul")):
        return None
    left, right = map(codes_behind, found.inputs)
    if not left or not right:
        return None
    function, zeros = found.op.function, (left.zero, right.zero)
    units = [float(left.scale) * float(right.scale)] if function == "mul" else [left.scale, right.scale]
    if (scales := target.steps_for(np.array(units))) is None:
        return None
    if function == "mul":
        op = QuantizedArithmetic(function, zeros, target.requantization(scales[0]))
    else:
        op = QuantizedArithmetic(function, zeros, target.requantization(np.float32(1)), tuple(scales.tolist()))
    fits = function != "mul" or left.reach * right.reach <= MAX_SUM
    return b.redo(found.node, op, left.x, right.x, absorbing=absorbed) if fits else None


def _average_pool(b: Rewriter, target: QuantizedResult, absorbed: list[Node]) -> Value | None:
    pool = made_by(target.clamp.x, AveragePool)
    x = codes_behind(pool.x) if pool else None
    if not pool or not x or dims.as_int(dims.product(pool.op.kernel)) * x.reach > MAX_SUM:
        return None
    if (scale := target.steps_for(x.scale)) is None:
        return None
    op = replace(pool.op, input_zero=x.zero, requantization=target.requantization(scale))
    return b.redo(pool.node, op, x.x, absorbing=absorbed)


def _resize(b: Rewriter, target: QuantizedResult, absorbed: list[Node]) -> Value | None:
    resize = made_by(target.clamp.x, Resize)
    x = codes_behind(resize.x) if resize else None
    if not resize or not x or (x.scale, x.zero, x.x.dtype) != (target.scale, target.zero, target.dtype):
        return None
    return b.clip(b.redo(resize.node, resize.op, x.x, absorbing=absorbed), target.low, target.high)


def _softmax(b: Rewriter, target: QuantizedResult, absorbed: list[Node]) -> Value | None:
    softmax = made_by(target.clamp.x, Softmax)
    x = codes_behind(softmax.x) if softmax else None
    if not softmax or not x or x.x.dtype not in BYTES or target.dtype not in BYTES:
        return None
    full_range = (target.scale, target.zero) == (1 / 256, limits(target.dtype)[0])
    size, *inner = x.x.shape[softmax.op.axis :]
    if not full_range or dims.product(inner) != 1 or dims.bounds(size)[1] > MAX_SOFTMAX_ROW:
        return None
    powers = softmax_powers(x.scale)
    y = b.redo(softmax.node, QuantizedSoftmax(softmax.op.axis, powers, target.dtype), x.x, absorbing=absorbed)
    return b.clip(y, target.low, target.high)


def softmax_powers(scale: np.float32) -> np.ndarray:
    return np.rint(np.exp(-np.arange(256) * float(scale)) * Q31_ONE).astype(INT32)


def _mean(b: Rewriter, node: Node, op: Reduce, real: Value) -> Value | None:
    """An integer sum, which leaves only a small tensor for the floats."""
    x = codes_behind(real)
    count = dims.product(real.shape[axis] for axis in op.axes)
    if op.function != "mean" or not x or not isinstance(count, int):
        return None
    low, high = limits(x.x.dtype)
    if not 0 < count * (high - low) <= MAX_SUM:
        return None
    centred = b.map("sub", b.reduce("sum", x.x, op.axes), count * x.zero)
    return b.map("mul", b.cast(centred, FLOAT32), float(x.scale) / count)

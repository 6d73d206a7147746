"""Dynamic quantization: layers of bytes whose scale and zero point are found while running.

The zero point comes off a convolution's sums in floats, where the subtraction joins the scale and the activation in the
epilogue. It is exact below 2^24. For the runtime, a dense layer and all that arithmetic then become one operator.
"""

from typing import NamedTuple

import numpy as np

from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import Cast, Conv, Dequantize, DynamicDense, Map, Reshape, Slice
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT16, INT32, holds_all, narrowed
from weebill.ir.ops.dynamic_dense import byte_offsets
from weebill.passes.fold_weights import bias_after_dense
from weebill.passes.integer.linear import MAX_SUM
from weebill.passes.integer.match import constant_codes
from weebill.passes.match import Match, made_by, mapped, per_channel
from weebill.passes.rewrite import Rewriter, everywhere, rewrite


def subtract_zero_points_in_floats(graph: Graph) -> Graph:
    return rewrite(graph, [_in_floats, _slice_codes, _between_qdq])


@everywhere
def fuse_dynamic_dense(graph: Graph) -> Graph:
    return rewrite(graph, [_scaled_sums, bias_after_dense])


def _in_floats(b: Rewriter, node: Node, op: Cast, x: Value) -> Value | None:
    centred = mapped(x, "sub")
    if not centred or (x.dtype, op.dtype) != (INT32, FLOAT32) or not b.sole(x):
        return None
    sums, excess = centred.inputs
    product = mapped(_unshaped(excess), "mul")
    if not product or not made_by(sums, Conv):
        return None
    zero, weight_sums = made_by(_unshaped(product.x), Cast), product.inputs[1]
    if not zero or zero.x.dtype not in BYTES or weight_sums.data is None:
        return None
    zeros = b.reshape(b.cast(zero.x, FLOAT32), product.x.shape)
    real = b.redo(product.node, product.op, zeros, b.constant(weight_sums.data, FLOAT32))
    return b.redo(centred.node, centred.op, b.cast(sums, FLOAT32), b.reshape(real, excess.shape), absorbing=[node])


def _is_plain_dense(op: Conv) -> bool:
    return not op.strides and op.groups == 1 and not op.input_zero and not op.requantization


def _slice_codes(b: Rewriter, node: Node, op: Slice, x: Value) -> Value | None:
    """So that a layer of which only one position is needed still meets its Dequantize."""
    real = made_by(x, Dequantize)
    if not real or real.inputs[1].data is not None or real.x.shape != x.shape:
        return None
    parts = (b.redo(node, op, y) if y.rank and y.shape[op.axis] == x.shape[op.axis] else y for y in real.inputs)
    return b.redo(real.node, real.op, *parts)


def _between_qdq(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """A dense layer in QDQ form, whose input has a computed scale for each row or for all."""
    real = made_by(_unshaped(x), Dequantize) if _is_plain_dense(op) else None
    if not real or real.x.dtype not in BYTES or real.inputs[1].data is not None or real.x.shape[-1:] != x.shape[-1:]:
        return None
    scale, zero = (_by_row(b, y, x) for y in real.inputs[1:])
    given = constant_codes(weights)
    if not scale or not zero or not given or not given.codes.size or (given.scales != given.scales[:, :1]).any():
        return None
    if not holds_all(INT16, given.codes) or np.abs(given.codes).sum(1).max() * 255 > MAX_SUM:
        return None
    codes = narrowed(given.codes)
    sums = b.redo(node, op, b.reshape(real.x, x.shape), b.constant(codes), b.constant(np.zeros(len(codes), INT32)))
    excess = b.map("mul", b.cast(zero, FLOAT32), codes.sum(1, INT32))
    centred = b.map("sub", b.cast(sums, FLOAT32), excess)
    return b.map("add", b.map("mul", centred, b.map("mul", scale, given.scales[:, 0].copy())), bias)


def _unshaped(x: Value) -> Value:
    return reshape.x if (reshape := made_by(x, Reshape)) else x


class _OuterProduct(NamedTuple):
    """A computed number for each row, or one for all, times a constant for each output."""

    rows: Value
    outputs: np.ndarray


def _outer_product(b: Rewriter, value: Value, outputs: int) -> _OuterProduct | None:
    inner = _unshaped(value)
    product = mapped(inner, "mul") if inner.shape[-1:] in (value.shape[-1:], ()) else None
    for x, other in (product.inputs, product.inputs[::-1]) if product else ():
        vector = None if other.data is None else per_channel(other.data, outputs)
        if vector is not None and x.data is None and (rows := _by_row(b, x, value)):
            return _OuterProduct(rows, vector)
    rows = _by_row(b, value, value) if value.data is None else None
    return _OuterProduct(rows, np.ones(outputs, FLOAT32)) if rows else None


def _by_row(b: Rewriter, x: Value, like: Value) -> Value | None:
    """`x` as a scalar, or with the rows of `like`."""
    if dims.product(x.shape) == 1:
        return b.reshape(_unshaped(x), ())
    has_rows = x.shape[-1] == 1 and dims.product(x.shape) == dims.product(like.shape[:-1])
    return b.reshape(x, (*like.shape[:-1], 1)) if has_rows else None


def _dense_sums(b: Rewriter, x: Value) -> Match[Conv] | None:
    """The dense layer of bytes, with no bias and no zero point, whose sums `x` holds as floats."""
    cast = made_by(x, Cast)
    layer = made_by(cast.x, Conv) if cast and b.sole(x) and b.sole(cast.x) else None
    if not layer or layer.x.dtype not in BYTES or not _is_plain_dense(layer.op):
        return None
    weights, bias = layer.inputs[1].data, layer.inputs[2].data
    if weights is None or bias is None or not weights.size or bias.any() or weights.shape[1] * 255**2 > MAX_SUM:
        return None
    return layer if byte_offsets(weights) is not None else None


def _zero_point(b: Rewriter, excess: Value, layer: Match[Conv]) -> Value | None:
    """If `excess` is a zero point times the sums of the layer's weights."""
    weights = layer.inputs[1].data
    assert weights is not None
    product = _outer_product(b, excess, len(weights))
    if not product or not np.array_equal(product.outputs, weights.sum(1, INT32).astype(FLOAT32)):
        return None
    cast = made_by(_unshaped(product.rows), Cast)
    return b.reshape(cast.x, product.rows.shape) if cast and cast.x.dtype == layer.x.dtype else None


def _scaled_sums(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    if op.function != "mul" or node.output.dtype != FLOAT32:
        return None
    for sums, factor in (inputs, inputs[::-1]):
        centred = mapped(sums, "sub") if b.sole(sums) else None
        layer = _dense_sums(b, centred.x if centred else sums)
        if not layer or layer.node.output.shape != node.output.shape:
            continue
        x, weights, _ = layer.inputs
        scales = _outer_product(b, factor, dims.as_int(weights.shape[0]))
        zero = _zero_point(b, centred.inputs[1], layer) if centred else b.constant(0, x.dtype)
        if scales and zero:
            vectors = b.constant(scales.outputs), b.constant(np.zeros_like(scales.outputs))
            absorbed = [centred.node, node] if centred else [node]
            return b.redo(layer.node, DynamicDense(), x, scales.rows, zero, weights, *vectors, absorbing=absorbed)
    return None

"""QDQ fusion: convolutions and matrix products of dequantized values run in integers.

`accumulate_in_integers` leaves an int32 sum, a Cast and a scale. `requantize` folds those into a Quantize that follows.
"""

from dataclasses import replace

import numpy as np

from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import Cast, Conv, Convolution, MatMul, Quantize
from weebill.ir.ops.dtypes import FLOAT32, INT16, INT32, INT64, holds_all, narrowed, reach
from weebill.passes.integer.match import Codes, ConstantCodes, codes_behind, constant_codes, target_of
from weebill.passes.match import MAX_DEPTH, Affine, affine_behind, made_by, per_channel
from weebill.passes.rewrite import Rewriter, rewrite

MAX_SUM = 2**31 - 1


def accumulate_in_integers(graph: Graph) -> Graph:
    return rewrite(graph, [_convolution, _matmul])


def requantize(graph: Graph) -> Graph:
    return rewrite(graph, [_requantize])


def _convolution(b: Rewriter, node: Node, op: Convolution, x: Value, weights: Value, bias: Value) -> Value | None:
    codes = codes_behind(x)
    weight_codes = constant_codes(weights) if codes else None
    return _integer_convolution(b, node, op, codes, weight_codes, bias) if codes and weight_codes else None


def _matmul(b: Rewriter, node: Node, op: MatMul, *inputs: Value) -> Value | None:
    left, right = map(codes_behind, inputs)
    if left and dims.product(inputs[1].shape[:-2]) == 1 and (matrix := constant_codes(inputs[1])):
        weights = ConstantCodes(*(array.reshape(array.shape[-2:]).T for array in matrix))
        return _integer_convolution(b, node, Conv(), left, weights, b.constant(np.zeros(len(weights.codes), FLOAT32)))
    if not left or not right or dims.bounds(inputs[0].shape[-1])[1] * left.reach * right.reach > MAX_SUM:
        return None
    total = b.add(MatMul((left.zero, right.zero)), left.x, right.x)
    return b.map("mul", b.cast(total, FLOAT32), float(left.scale * right.scale))


def _integer_convolution(
    b: Rewriter, node: Node, op: Convolution, x: Codes, weights: ConstantCodes, bias: Value
) -> Value | None:
    if not weights.codes.size or not holds_all(INT16, weights.codes):
        return None
    codes = narrowed(weights.codes)
    scales = weights.scales.reshape(len(codes), -1)
    unit, room = x.scale * scales[:, 0], _room(codes, x.reach)
    if (scales != scales[:, :1]).any() or (room < 0).any():
        return None
    whole_bias = np.zeros(len(codes), INT32)
    if given := constant_codes(bias):
        fits = np.allclose(given.scales, unit, rtol=1e-6, atol=0) and (np.abs(given.codes) <= room).all()
        whole_bias = given.codes.astype(INT32) if fits else whole_bias
        bias = b.constant(np.zeros(len(codes)) if fits else given.real, FLOAT32)
    total = b.redo(node, replace(op, input_zero=x.zero), x.x, b.constant(codes), b.constant(whole_bias))
    return b.map("add", b.map("mul", b.cast(total, FLOAT32), unit), bias)


def _room(weights: np.ndarray, input_reach: int) -> np.ndarray:
    """For each output channel, the largest bias with which no input can overflow the sum."""
    return MAX_SUM - np.abs(weights.astype(INT32)).reshape(len(weights), -1).sum(1, INT64) * input_reach


def _requantize(b: Rewriter, node: Node, op: Quantize, *inputs: Value) -> Value | None:
    if not (target := target_of(node, inputs)) or not b.sole(inputs[0]):
        return None
    line, steps = _scaled(b, target.clamp.x)
    cast = made_by(line.x, Cast)
    linear = cast.x.producer if cast and cast.x.dtype == INT32 and b.sole(line.x) and b.sole(cast.x) else None
    if not linear or not isinstance(linear.op, Convolution | MatMul) or linear.op.requantization:
        return None
    unit, offset = (per_channel(constant, line.x.shape[-1]) for constant in (line.factor, line.offset))
    absorbed = [*steps, *target.clamp.nodes, node]
    if isinstance(linear.op, MatMul):
        scale = target.steps_for(line.factor.reshape(-1))
        if scale is None or scale.size != 1 or line.offset.any():
            return None
        product = replace(linear.op, requantization=target.requantization(scale[0]))
        return b.redo(linear, product, *linear.inputs, absorbing=absorbed)
    if unit is None or offset is None or (scale := target.steps_for(unit)) is None:
        return None
    x, weights, bias = linear.inputs
    if offset.any():
        exact_bias = offset / unit
        # Rounding a bias to the sum's units must be too small to see in the output's.
        rounding_shows = (np.abs(exact_bias - np.rint(exact_bias)) * scale > 0.1).any()
        if weights.data is None or bias.data is None or rounding_shows:
            return None
        whole_bias = bias.data + np.rint(exact_bias)
        room = _room(weights.data, reach(x.dtype, linear.op.input_zero))
        if (huge := np.abs(whole_bias) > room).any():
            # A channel that training killed has tiny weights, so its bias is huge in their units. Its result is fixed.
            rule = target.requantization(scale)
            lowest, highest = (rule.apply(whole_bias + sign * (MAX_SUM - room)) for sign in (-1, 1))
            if (huge & (lowest != highest)).any():
                return None
            weights = b.constant(weights.data * ~huge.reshape(-1, *[1] * (weights.rank - 1)))
            whole_bias, scale = np.where(huge, lowest.astype(INT64) - rule.zero, whole_bias), np.where(huge, 1, scale)
        bias = b.constant(whole_bias, bias.dtype)
    conv = replace(linear.op, requantization=target.requantization(scale[0] if (scale == scale[0]).all() else scale))
    return b.redo(linear, conv, x, weights, bias, absorbing=absorbed)


def _scaled(b: Rewriter, value: Value) -> tuple[Affine, list[Node]]:
    """The value in terms of the one before a chain of arithmetic with constants, and the chain's nodes."""
    line, nodes = Affine(value, np.array(1.0), np.array(0.0)), list[Node]()
    while len(nodes) < MAX_DEPTH and b.sole(line.x) and line.x.producer and (step := affine_behind(line.x)):
        nodes.append(line.x.producer)
        factor, offset = line.factor * step.factor, line.offset + line.factor * step.offset
        line = Affine(step.x, np.asarray(factor), np.asarray(offset))
    return line, nodes

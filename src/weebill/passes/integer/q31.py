"""Gives TFLite's integer rounding to layers that round by a float scale, as ONNX's do. A code may move by a step."""

import functools
from dataclasses import replace

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT8, INT16, INT32
from weebill.ir.ops.requantization import fixed_point
from weebill.ir.ops.window import on_every_axis
from weebill.passes.integer.match import codes_behind, target_of
from weebill.passes.integer.operators import softmax_powers
from weebill.passes.match import affine_behind, made_by
from weebill.passes.rewrite import Rewriter, Rule, rewrite

_Q10_COORDINATES = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")


def round_as_tflite(graph: Graph) -> tuple[Graph, list[str]]:
    """Of an optimized graph. Also gives the names of the nodes that it has changed."""
    changed: dict[str, None] = {}

    def noting(rule: Rule) -> Rule:
        @functools.wraps(rule)
        def noted(b: Rewriter, node: Node, *others: object) -> object:
            if (result := rule(b, node, *others)) is not None:
                changed[node.name] = None
            return result

        return noted  # type: ignore[return-value]

    rules: list[Rule] = [_product, _arithmetic, _average, _resize, _softmax, _rescaling]
    return rewrite(graph, list(map(noting, rules))), list(changed)


def _product(b: Rewriter, node: Node, op: ops.Conv | ops.MatMul, *inputs: Value) -> Value | None:
    if not (rule := op.requantization) or rule.rounding != "float":
        return None
    rounding = "wide" if inputs[0].dtype == INT16 else "double"
    # The smallest scales are those of dead channels, and a 64-bit shift could not express them.
    scale = np.maximum(rule.scale, 2.0**-31)
    return b.redo(node, replace(op, requantization=replace(rule, rounding=rounding, scale=scale)), *inputs)


def _arithmetic(b: Rewriter, node: Node, op: ops.QuantizedArithmetic, *inputs: Value) -> Value | None:
    """As TFLite does it: the terms are shifted left, and scaled to twice the coarser one's step."""
    if op.requantization.rounding != "float":
        return None
    rule = replace(op.requantization, rounding="double")
    if op.function == "mul":
        return b.redo(node, replace(op, requantization=rule), *inputs)
    left_shift = 15 if any(x.dtype == INT16 for x in inputs) else 20
    step = 2 * max(op.scales)
    rule = replace(rule, scale=rule.scale * step / 2**left_shift)
    scales = op.scales[0] / step, op.scales[1] / step
    return b.redo(node, replace(op, requantization=rule, scales=scales, left_shift=left_shift), *inputs)


def _average(b: Rewriter, node: Node, op: ops.AveragePool, x: Value) -> Value | None:
    """Its input has its own format, so the mean of the codes will do. Padding that counts is the zero point."""
    if not (rule := op.requantization) or (rule.scale, rule.zero, rule.dtype) != (1, op.input_zero, x.dtype):
        return None
    counted = np.minimum(np.array(op.counted_pads or 0), np.array(op.pads))
    if counted.any():
        x = b.add(ops.Pad(on_every_axis(map(tuple, counted.tolist()), x.rank)), x, b.constant(rule.zero, x.dtype))
    rest = tuple(map(tuple, (np.array(op.pads) - counted).tolist()))
    plain = replace(op, pads=rest, counted_pads=(), input_zero=0, requantization=None)
    return b.clip(b.redo(node, plain, x), rule.low, rule.high)


def _resize(b: Rewriter, node: Node, op: ops.Resize, x: Value) -> Value | None:
    if op.mode != "linear" or x.dtype == FLOAT32 or op.coordinates not in _Q10_COORDINATES or 1 in op.sizes:
        return None
    ratios = np.array(op.sizes) / np.array(x.shape[1:3])
    if not all(scale == 0 or np.isclose(scale, ratio) for scale, ratio in zip(op.scales, ratios, strict=True)):
        return None
    coordinates = op.coordinates.removeprefix("pytorch_")  # it differs only for a size of 1
    return b.redo(node, ops.Resize(op.sizes, "linear_q10", coordinates), x)


def _softmax(b: Rewriter, node: Node, op: ops.Quantize, *inputs: Value) -> Value | None:
    """The passes have fused only those on the last axis, into a tensor of probabilities."""
    softmax = made_by(inputs[0], ops.Softmax)
    x = codes_behind(softmax.x) if softmax else None
    if not softmax or not x or x.x.dtype not in BYTES:
        return None
    codes = b.redo(softmax.node, ops.QuantizedSoftmax(softmax.op.axis, softmax_powers(x.scale), INT8), x.x)
    real = b.add(ops.Dequantize(), codes, b.constant(1 / 256, FLOAT32), b.constant(-128, INT8))
    return _rescaling(b, node, op, real, *inputs[1:])


def _rescaling(b: Rewriter, node: Node, op: ops.Quantize, *inputs: Value) -> Value | None:
    """A Quantize of integers times a number, such as ends a mean or leads from int16 to int8."""
    if not (target := target_of(node, inputs)):
        return None
    line = affine_behind(target.clamp.x)
    cast = made_by(line.x, ops.Cast) if line and line.factor.size == 1 and not line.offset.any() else None
    if line and cast and cast.x.dtype == INT32:
        steps, scale = cast.x, line.factor.item()
    elif codes := codes_behind(target.clamp.x):
        steps, scale = b.map("sub", b.cast(codes.x, INT32), codes.zero), float(codes.scale)
    else:
        return None
    multiplier, shift = map(int, fixed_point(scale / float(target.scale)))
    scaled = b.map("add", b.map("multiply_q31", steps, multiplier, shift), target.zero)
    return b.cast(b.clip(scaled, target.low, target.high), target.dtype)

"""Integer operators are written in QDQ form. ONNX has one rounding rule, so TFLite's can come out a step off."""

from dataclasses import replace
from typing import Any

import numpy as np

from weebill.formats.onnx.writer.emitter import Emitter, writes
from weebill.formats.onnx.writer.windows import gathered_resize
from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT32, QUANTIZED, limits

_Q10_COORDINATES = ("half_pixel", "align_corners")


def _scale(x: Value) -> float:
    """Only ratios matter to the result, but the true scales mean more to a reader."""
    return x.quantization.scale if x.quantization else 1.0


def _zero(x: Value) -> int:
    return x.quantization.zero if x.quantization else 0


def _real(b: Builder, x: Value, scale: Any, zero: int = 0) -> Value:
    return b.elementwise(ops.Dequantize(), x, b.constant(scale, FLOAT32), b.constant(zero, x.dtype))


def _codes(b: Builder, x: Value, scale: float, zero: int, dtype: np.dtype) -> Value:
    return b.add(ops.Quantize(), x, b.constant(scale, FLOAT32), b.constant(zero, dtype))


def _requantized(b: Builder, x: Value, scale: float, rule: ops.Requantization | None) -> Value:
    if rule is None:
        return b.cast(b.map("round", x), INT32)
    lowest, highest = limits(rule.dtype)
    low = (rule.low - rule.zero) * scale if rule.low > lowest else -np.inf
    high = (rule.high - rule.zero) * scale if rule.high < highest else np.inf
    return _codes(b, b.clip(x, low, high), scale, rule.zero, rule.dtype)


def _product_scales(node: Node, rule: ops.Requantization | None) -> tuple[float, np.ndarray, float]:
    """Of the first input, the second, and the result."""
    if rule is None:
        return 1.0, np.array(1.0), 1.0
    first, result = _scale(node.inputs[0]), _scale(node.output)
    second = np.squeeze(rule.scale) * result / first
    return first, np.copysign(np.maximum(np.abs(second), np.finfo(FLOAT32).tiny), second), result


@writes(ops.Conv, ops.ConvTranspose, integers=True)
def _convolution(e: Emitter, node: Node, op: ops.Convolution) -> Value:
    b, (x, weights, bias) = e.b, node.inputs
    scale, scales, result = _product_scales(node, op.requantization)
    y = b.add(
        replace(op, input_zero=0, requantization=None),
        _real(b, x, scale, op.input_zero),
        _real(b, weights, scales.reshape(-1, *[1] * (weights.rank - 1))),
        _real(b, bias, np.float32(scale) * scales.astype(FLOAT32)),
    )
    return _requantized(b, y, result, op.requantization)


@writes(ops.MatMul, integers=True)
def _matmul(e: Emitter, node: Node, op: ops.MatMul) -> Value:
    *scales, result = _product_scales(node, op.requantization)
    inputs = [_real(e.b, *parts) for parts in zip(node.inputs, scales, op.zeros, strict=True)]
    return _requantized(e.b, e.b.add(ops.MatMul(), *inputs), result, op.requantization)


@writes(ops.DynamicDense)
def _dynamic_dense(e: Emitter, node: Node, op: ops.DynamicDense) -> Value:
    b, (x, scale, zero, weights, weight_scales, bias) = e.b, node.inputs
    parts = weights, b.with_new_axis(weight_scales, -1), b.constant(0, weights.dtype)
    return b.add(ops.Conv(), b.add(ops.Dequantize(), x, scale, zero), b.add(ops.Dequantize(), *parts), bias)


@writes(ops.QuantizedArithmetic)
def _arithmetic(e: Emitter, node: Node, op: ops.QuantizedArithmetic) -> Value:
    rule = op.requantization
    *scales, result = _product_scales(node, rule)
    if op.function != "mul":
        shift = op.left_shift if rule.rounding == "double" else 0
        scales = [np.squeeze(rule.scale) * result * scale * 2**shift for scale in op.scales]
    inputs = [_real(e.b, *parts) for parts in zip(node.inputs, scales, op.zeros, strict=True)]
    return _requantized(e.b, e.b.map(op.function, *inputs), result, rule)


@writes(ops.QuantizedSoftmax)
def _softmax(e: Emitter, node: Node, op: ops.QuantizedSoftmax) -> Value:
    """The input's scale is in the ratio of the powers."""
    x, dtype, powers = node.inputs[0], node.output.dtype, np.maximum(op.powers, 0.5)
    steps = max(np.count_nonzero(powers > powers[0] / 1000) - 1, 1)
    scale = max(np.log(powers[0] / powers[steps]) / steps, np.finfo(FLOAT32).tiny)
    y = e.b.add(ops.Softmax(op.axis), _real(e.b, x, scale, _zero(x)))
    return _codes(e.b, y, 1 / 256**dtype.itemsize, int(limits(dtype)[0]), dtype)


@writes(ops.AveragePool, ops.MaxPool, ops.Resize, integers=True)
def _window(e: Emitter, node: Node, op: ops.AveragePool | ops.MaxPool | ops.Resize) -> Value:
    b, x = e.b, node.inputs[0]
    if isinstance(op, ops.AveragePool) and (rule := op.requantization):
        result = _scale(node.output)
        real = _real(b, x, np.squeeze(rule.scale) * result, op.input_zero)
        return _requantized(b, b.add(replace(op, input_zero=0, requantization=None), real), result, rule)
    if isinstance(op, ops.Resize) and op.mode == "linear_q10":
        op = ops.Resize(op.sizes, "linear", op.coordinates if op.coordinates in _Q10_COORDINATES else "asymmetric")
    if isinstance(op, ops.Resize) and x.dtype not in QUANTIZED:
        return gathered_resize(b, op, x)
    zero = _zero(x)
    if isinstance(op, ops.AveragePool) and (op.counted_pads or op.input_zero):
        return _codes(b, b.add(replace(op, input_zero=0), _real(b, x, 1, op.input_zero)), 1, 0, x.dtype)
    return _codes(b, b.add(op, _real(b, x, _scale(x), zero)), _scale(x), zero, x.dtype)

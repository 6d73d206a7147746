"""Weights, a bias and an activation around a convolution: in floats, in integers, or with 8-bit weights only."""

from dataclasses import replace

import numpy as np

from weebill.formats.block_matrix import MIN_WEIGHTS, BlockMatrix
from weebill.formats.layers import convolve_with_computed_zero
from weebill.formats.terms import Term
from weebill.formats.tflite.operation import OperatorCall
from weebill.formats.tflite.quantization import (
    activated,
    dequantized,
    encoded,
    fused_range,
    narrowed,
    real,
    real_matrix,
    requantization,
)
from weebill.formats.tflite.tensors import PACKED_BITS, TfliteTensor
from weebill.ir.graph import Value
from weebill.ir.ops import Conv, MatMul, Pad, Quantize, Requantization
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT16, INT32, INT64
from weebill.ir.ops.linear import Convolution, extreme_sums
from weebill.support.errors import Error, UnsupportedError

INT32_BIAS = 2  # the schema's number for the type


def centred_weights(b: Builder, weights: Value, tensor: TfliteTensor) -> Value:
    """Without their zero point: int8 if they fit, else int16."""
    if weights.dtype.kind == "i" and not tensor.zeros.any():
        return weights
    shifted = Term(b, weights).cast(INT16) - tensor.broadcast(tensor.zeros)
    data = shifted.value.data
    return (shifted.cast(INT8) if data is not None and np.array_equal(data, data.astype(INT8)) else shifted).value


def channel_scales(tensor: TfliteTensor, output_axis: int) -> np.ndarray:
    """The weights' one scale, or one for each output channel."""
    if tensor.block:
        raise UnsupportedError(f"tensor {tensor.name!r} has a scale for each block, but needs one for each channel")
    if tensor.scales.size > 1 and tensor.channel_axis != output_axis:
        raise Error(
            f"tensor {tensor.name!r} has scales for axis {tensor.channel_axis}, but needs them for {output_axis}"
        )
    return tensor.scales if tensor.scales.size > 1 else np.asarray(tensor.scale32)


def only_zero(tensor: TfliteTensor) -> int:
    if (zeros := tensor.broadcast(tensor.zeros)).ndim:
        raise UnsupportedError(f"tensor {tensor.name!r} has more than one zero point")
    return int(zeros)


def multipliers(source: TfliteTensor, weights: TfliteTensor, output_scale: float, output_axis: int = 0) -> np.ndarray:
    return np.asarray(channel_scales(weights, output_axis).astype(np.float64) * source.scale / output_scale)


def check_accumulator(x: Value, zero: int, weights: Value, bias: Value) -> None:
    if weights.data is None or bias.data is None or bias.dtype == INT64:
        return
    ends = extreme_sums(weights.data, bias.data, x.dtype, zero)[::-1]  # the highest first
    if (outside := np.argwhere(ends != ends.astype(INT32))).size:
        end, channel = outside[0]
        raise Error(f"the accumulator of channel {channel} could reach {ends[end, channel]}, which overflows int32")


def layer(
    op: OperatorCall, geometry: Convolution, x: Value, source: TfliteTensor, bias_index: int, order: tuple[int, ...]
) -> Term:
    """Applies the weights in input 1, whose axes in `order` are [outputs, *kernel, inputs]."""
    b, tensor = op.b, op.tensor(1)
    if source.is_quantized and not tensor.block:
        return _integer(op, geometry, x, source, bias_index, order)
    x = dequantized(b, x, source).value if source.is_quantized else x
    b.check.require(x.dtype == FLOAT32, f"its input is {x.dtype}, and has no scale")
    outputs = op[1].shape[order[0]]
    bias = dequantized(b, op[bias_index], op.tensor(bias_index)).value if op.has(bias_index) else None
    bias = b.expand(b.constant(0, FLOAT32), [outputs]) if bias is None else b.reshape(bias, [outputs])
    if op[1].rank == 2 and tensor.block and not source.is_quantized and (matrix := _large_matrix(tensor)):
        return activated(op, Term(b, matrix.dense(b, x, bias, quantizes_input=True)))
    has_plain_bytes = tensor.dtype == INT8 and op[1].data is not None and not tensor.zeros.any() and not tensor.block
    if has_plain_bytes and isinstance(geometry, Conv):
        return activated(op, _dynamic_range(op, geometry, x, order) + bias)
    weights = real_matrix(op, 1) if op[1].rank == 2 else real(op, 1).value
    y = activated(op, Term(b, b.add(geometry, x, b.transpose(weights, order), bias)))
    return encoded(y, op.output) if source.is_quantized else y


def _integer(
    op: OperatorCall, geometry: Convolution, x: Value, source: TfliteTensor, bias_index: int, order: tuple[int, ...]
) -> Term:
    b, tensor, target = op.b, op.tensor(1), op.output
    if not tensor.is_quantized or not target.is_quantized:
        raise UnsupportedError(f"{source.kind} input with {tensor.kind} weights and {target.kind} output")
    weights = b.transpose(centred_weights(b, op[1], tensor), order)
    bias = op[bias_index] if op.has(bias_index) else None
    narrow = bias.dtype == INT32 if bias else op.options["QuantizedBiasType"] == INT32_BIAS
    dtype = INT64 if x.dtype == INT16 and not narrow else INT32
    b.check.require(bias is None or bias.dtype.kind == "i", "an integer input needs an integer bias")
    bias = b.cast(b.reshape(bias, [-1]), dtype) if bias else b.expand(b.constant(0, dtype), weights.shape[:1])
    scale = multipliers(source, tensor, target.scale, order[0])
    finish = requantization(scale, target, fused_range(op), "wide" if dtype == INT64 else "double")
    is_ungrouped = isinstance(geometry, Conv) and geometry.groups == 1
    is_pointwise = is_ungrouped and {*geometry.strides, *weights.shape[1:-1]} <= {1}
    if is_pointwise and (weights.data is None or bias.data is None) and (dtype == INT32 or not op.has(bias_index)):
        return _computed_weights(op, x, source, bias, finish)
    y = b.add(replace(geometry, input_zero=source.zero, requantization=finish), x, weights, bias)
    check_accumulator(x, source.zero, weights, bias)
    return Term(b, y)


def _computed_weights(op: OperatorCall, x: Value, source: TfliteTensor, bias: Value, finish: Requantization) -> Term:
    """Converters write attention's products as dense layers."""
    b, outputs = op.b, op[1].shape[0]
    operands = b.reshape(x, (-1, x.shape[-1])), b.transpose(b.reshape(op[1], (outputs, x.shape[-1])), (1, 0))
    zeros, shape = (source.zero, only_zero(op.tensor(1))), (*x.shape[:-1], outputs)
    if not op.has(2) or (bias.data is not None and not bias.data.any()):
        return Term(b, b.add(MatMul(zeros, finish), *operands)).reshape(shape)
    total = Term(b, b.add(MatMul(zeros), *operands)) + bias
    return narrowed(total.rescaled(finish.scale, reach=2**31), op.output, fused_range(op)).reshape(shape)


def _without_zero_padding(geometry: Conv, x: Value) -> tuple[Conv, Value]:
    """A Pad of zeros does not change a range that holds 0, so the convolution can pad the bytes instead."""
    node = x.producer
    if not node or not isinstance(node.op, Pad) or node.inputs[1].scalar != 0 or x.rank != len(geometry.pads) + 2:
        return geometry, x
    batch, *added, channels = node.op.pads
    if batch != (0, 0) or channels != (0, 0):
        return geometry, x
    pads = tuple((own[0] + more[0], own[1] + more[1]) for own, more in zip(geometry.pads, added, strict=True))
    return replace(geometry, pads=pads), node.inputs[0]


def _large_matrix(weights: TfliteTensor) -> BlockMatrix | None:
    blocked = weights.blocked
    return blocked.matrix() if blocked and blocked.codes.size >= MIN_WEIGHTS else None


def _dynamic_range(op: OperatorCall, geometry: Conv, source: Value, order: tuple[int, ...]) -> Term:
    """Quantizes each item of the batch by its own range as it comes, and multiplies in integers."""
    b, weights = op.b, op.b.transpose(op[1], order)
    assert op[1].data is not None
    geometry, source = _without_zero_padding(geometry, source)
    x, weight_scales = Term(b, source), channel_scales(op.tensor(1), order[0])
    axes = range(x.value.rank - weights.rank + 1, x.value.rank)
    no_bias, tiny = b.expand(b.constant(0, INT32), weights.shape[:1]), float(np.finfo(FLOAT32).tiny)
    is_dense = weights.rank == 2
    asymmetric = op.options["AsymmetricQuantizeInputs"] if is_dense else weight_scales.ndim or geometry.groups > 1
    least = x.reduce("min", axes)
    low, high = least.map("min", 0), x.reduce("max", axes).map("max", 0)
    if asymmetric:
        scale = ((high - low) / 255).map("max", tiny)
        zero = (-128 - least / scale).map("max", -128).map("round").cast(INT8)
    else:
        scale, zero = (high.map("max", -low) / 127).map("max", tiny), Term(b, b.constant(0, INT8))
    # TFLite multiplies by the inverse too, and a division is slow on Arm.
    steps = x * (1 / scale)
    codes = Term(b, b.elementwise(Quantize("away"), steps.value, b.constant(1, FLOAT32), zero.value))
    if is_dense and op.tensor(1).kind in PACKED_BITS and (matrix := _large_matrix(op.tensor(1))):
        # The kernels for blocks round by the symmetric rule themselves. The other's steps are multiplied as floats.
        rounded = ((codes.cast(FLOAT32) - zero.cast(FLOAT32)) * scale).value if asymmetric else source
        return Term(b, matrix.dense(b, rounded, quantizes_input=not asymmetric))
    check_accumulator(zero.value, -128 if asymmetric else 0, weights, no_bias)
    if asymmetric:
        total = convolve_with_computed_zero(geometry, codes, zero, op[1].data.transpose(order))
    else:
        total = Term(b, b.add(geometry, codes.value, weights, no_bias))
    return total.cast(FLOAT32) * (scale * weight_scales)

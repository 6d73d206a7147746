"""Quantized operators. Most become Dequantize, a float operator and Quantize, which a later pass fuses."""

import dataclasses

import numpy as np
from onnx import TensorProto

from weebill.formats.block_matrix import Blocked
from weebill.formats.layers import convolve_with_computed_zero
from weebill.formats.onnx import convolution, linear, pooling, reduction
from weebill.formats.onnx.casts import cast
from weebill.formats.onnx.constants import known
from weebill.formats.onnx.files import sub_byte_limits, type_name, working_type
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, along, positions
from weebill.ir.graph import Quantization, Value, dims
from weebill.ir.ops import Conv, Dequantize, MatMul, Quantize
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT8, INT16, INT32, UINT8, narrowed
from weebill.support.errors import Error, UnsupportedError


def _spread(b: Builder, parameter: Value, x: Value, axis: int, block: int) -> Value:
    """A scale or zero point, shaped to broadcast against `x`."""
    if dims.product(parameter.shape) == 1:
        return b.reshape(parameter, ())
    axis = b.axis(axis, x.rank) if x.rank > 1 else 0
    size, given = x.shape[axis] if x.rank else 1, parameter.shape
    if block:
        b.check.require(parameter.rank == x.rank, f"{parameter.name!r} must have the input's rank, as it is by block")
        blocks = dims.ceil_divide(size, block)
        b.check.same(given[axis], blocks, f"the length of {parameter.name!r} and the count of blocks")
        return Term(b, parameter).take(axis, positions(b, size) / block).value
    if parameter.rank == x.rank > 1:
        fits = b.check.common_shape(given, x.shape) == x.shape
        b.check.require(fits, f"{parameter.name!r} is larger than its tensor")
        return parameter
    what = f"the length of {parameter.name!r} and the size of axis {axis}"
    return b.reshape(parameter, along(axis, b.check.same(dims.product(given), size, what), x.rank))


def _parameters(b: Builder, x: Value, scale: Value, zero: Value, axis: int, block: int) -> tuple[Value, Value]:
    # A weight's channel of zeros has a scale of 0, and some quantizers give a channel the sign of its largest weight.
    is_signed = x.data is not None and x.dtype != FLOAT32 and scale.scalar is None
    if scale.data is not None and (bad := scale.data[~(np.isfinite(scale.data) & ((scale.data > 0) | is_signed))]).size:
        raise Error(f"scale {scale.name!r} holds {bad[0]}; expected positive, finite numbers")
    return _spread(b, scale, x, axis, block), _spread(b, zero, x, axis, block)


def _describe(codes: Value, scale: Value, zero: Value) -> Value:
    if codes.quantization is None and scale.scalar is not None and zero.scalar is not None:
        codes.quantization = Quantization(scale.scalar, zero.scalar)
    return codes


def quantize(b: Builder, x: Value, scale: Value, zero: Value, axis: int = 1, block: int = 0) -> Value:
    scale, zero = _parameters(b, x, scale, zero, axis, block)
    return _describe(b.elementwise(Quantize(), b.cast(x, FLOAT32), b.cast(scale, FLOAT32), zero), scale, zero)


def dequantize(b: Builder, x: Value, scale: Value, zero: Value | None, axis: int = 1, block: int = 0) -> Value:
    zero = zero or b.constant(0, x.dtype)
    if block and (weights := _in_blocks(b, x, scale, zero, axis, block)):
        return weights.dequantized(b)
    scale, zero = _parameters(b, x, scale, zero, axis, block)
    if x.dtype == FLOAT32:  # weights that were stored as 8-bit floats
        return ((Term(b, x) - zero) * scale).value
    return b.elementwise(Dequantize(), _describe(x, scale, zero), scale, zero)


def _in_blocks(b: Builder, x: Value, scale: Value, zero: Value, axis: int, block: int) -> Blocked | None:
    """A constant matrix. Quantizers give a block the sign of its largest weight, so its scale may be negative, or 0."""
    if x.data is None or scale.data is None or zero.data is None or x.rank != 2 or not x.dtype == zero.dtype in BYTES:
        return None
    blocks = (1, block) if b.axis(axis, 2) else (block, 1)
    grid = tuple(map(dims.ceil_divide, x.shape, blocks))
    is_sound = block > 0 and x.data.size and scale.shape == grid and zero.shape in (grid, ())
    return Blocked(x.data, scale.data, zero.data, blocks) if is_sound and np.isfinite(scale.data).all() else None


@converts("QuantizeLinear", "com.microsoft.QuantizeLinear")
def _quantize_linear(b: Builder, n: OnnxNode) -> Value:
    zero, code = n.optional(2), n.get("output_dtype", 0)
    code = code or (zero and n.source_types[2])
    zero = zero or b.constant(0, working_type(code) if code else UINT8)
    if zero.dtype == FLOAT32:
        raise UnsupportedError(f"quantizing to {type_name(code).lower() if code else 'floats'} (supported: integers)")
    x, scale, axis, block = n[0], n[1], n.get("axis", 1), n.get("block_size", 0)
    if (precision := n.get("precision", 0)) not in (0, TensorProto.FLOAT):
        operands = (cast(b, n, value, precision) for value in (x, _spread(b, scale, x, axis, block)))
        x, scale = b.map("round", cast(b, n, b.map("div", *operands), precision)), b.constant(1, FLOAT32)
    y = quantize(b, x, scale, zero, axis, block)
    narrow = code and sub_byte_limits(code)
    return b.clip(y, *narrow) if narrow else y


@converts("DequantizeLinear", "com.microsoft.DequantizeLinear")
def _dequantize_linear(b: Builder, n: OnnxNode) -> Value:
    return dequantize(b, n[0], n[1], n.optional(2), n.get("axis", 1), n.get("block_size", 0))


@converts("DynamicQuantizeLinear")
def _dynamic_quantize_linear(b: Builder, n: OnnxNode) -> list[Value]:
    return quantize_by_range(b, n[0])


def quantize_by_range(b: Builder, real: Value) -> list[Value]:
    """The bytes, the scale and the zero point that span the tensor's own values."""
    x, axes = Term(b, real), range(real.rank)
    least = x.reduce("min", axes, keep=False)
    low, high = least.map("min", 0), x.reduce("max", axes, keep=False).map("max", 0)
    scale = ((high - low) / 255).where(high > low, 1)
    zero = (-least / scale).clip(0, 255).map("round").cast(UINT8)  # not `low`, which would then be a step of its own
    return [b.elementwise(Quantize(), real, scale.value, zero.value), scale.value, zero.value]


def _centred(b: Builder, x: Value, zero: Value | None, axis: int) -> Value:
    """`x - zero`: as int8 if it is constant and fits, else as int16."""
    offset = _spread(b, zero, x, axis, 0) if zero else b.constant(0, x.dtype)
    if x.data is not None and offset.data is not None:  # weights are large, so they do not go by way of floats
        is_centred = x.dtype == INT8 and not offset.data.any()
        return x if is_centred else b.constant(narrowed(np.subtract(x.data, offset.data, dtype=INT16)))
    centred = b.cast(b.map("sub", b.cast(x, FLOAT32), b.cast(offset, FLOAT32)), INT16)  # exact, and vectorized
    data = known(centred)
    return b.constant(data, INT8) if data is not None and np.array_equal(data, data.astype(INT8)) else centred


def _operand(b: Builder, x: Value, zero: Value | None, axis: int) -> tuple[Value, int]:
    """An input of an integer product, and the zero point that is left for the operator to take off."""
    if zero is None or zero.scalar is not None:
        return x, zero.scalar if zero else 0
    return _centred(b, x, zero, axis), 0


def _computed_zero(b: Builder, zero: Value | None) -> Term | None:
    """One zero point for a whole tensor that is found while running, as DynamicQuantizeLinear does."""
    is_computed = zero is not None and zero.scalar is None and dims.product(zero.shape) == 1
    return Term(b, b.reshape(zero, ())) if zero and is_computed else None


@converts("ConvInteger")
def _conv_integer(b: Builder, n: OnnxNode) -> Value:
    op = convolution.conv_op(b, n, n[0], n[1])
    weights = b.move_axis(_centred(b, n[1], n.optional(3), 0), 1, -1)
    if (computed := _computed_zero(b, n.optional(2))) and (data := known(weights)) is not None:
        sums = convolve_with_computed_zero(op, Term(b, b.move_axis(n[0], 1, -1)), computed, data)
        return b.move_axis(sums.value, -1, 1)
    x, zero = _operand(b, n[0], n.optional(2), 1)
    return convolution.convolve(b, dataclasses.replace(op, input_zero=zero), x, weights)


@converts("MatMulInteger")
def _matmul_integer(b: Builder, n: OnnxNode) -> Value:
    data = known(_centred(b, n[1], n.optional(3), -1)) if n[1].rank == 2 else None
    if data is not None and (computed := _computed_zero(b, n.optional(2))):
        return convolve_with_computed_zero(Conv(), Term(b, n[0]), computed, data.T).value
    left, left_zero = _operand(b, n[0], n.optional(2), -2)
    if data is not None:
        return b.add(Conv(input_zero=left_zero), left, b.constant(data.T), b.constant(np.zeros(data.shape[1], INT32)))
    right, right_zero = _operand(b, n[1], n.optional(3), -1)
    return linear.product(b, left, right, MatMul((left_zero, right_zero)))


@converts("com.microsoft.MatMulIntegerToFloat")
def _matmul_integer_to_float(b: Builder, n: OnnxNode) -> Value:
    total = _matmul_integer(b, _with(n, n[0], n[1], n.optional(4), n.optional(5)))
    y = Term(b, total).cast(FLOAT32) * (Term(b, _spread(b, n[2], n[0], -2, 0)) * _spread(b, n[3], n[1], -1, 0))
    return (y + n[6] if n.optional(6) else y).value


@converts("com.microsoft.DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(b: Builder, n: OnnxNode) -> Value:
    codes, scale, zero = quantize_by_range(b, n[0])
    return _matmul_integer_to_float(b, _with(n, codes, n[1], scale, n[2], zero, n.optional(3), n.optional(4)))


def _real(b: Builder, n: OnnxNode, index: int, axis: int = 1) -> Value:
    """The input at `index`, by the scale and zero point that follow it."""
    return dequantize(b, n[index], n[index + 1], n.optional(index + 2), axis)


def _coded(b: Builder, n: OnnxNode, y: Value, index: int, like: int = 0) -> Value:
    """The result, by the scale at `index` and the zero point that follows it."""
    return quantize(b, y, n[index], n.optional(index + 1) or b.constant(0, n[like].dtype))


def _real_bias(b: Builder, n: OnnxNode, index: int, factor: float = 1) -> Value | None:
    """An int32 bias, whose scale is the product of the input's and the weights'."""
    if (bias := n.optional(index)) is None:
        return None
    scale = linear.scaled(b, b.map("mul", n[1], n[4]), factor)
    return dequantize(b, b.expand(bias, b.check.broadcast(bias.shape, scale.shape)), scale, None, -1)


def _with(n: OnnxNode, *inputs: Value | None) -> OnnxNode:
    return dataclasses.replace(n, inputs=list(inputs))


@converts("QLinearConv")
def _qlinear_conv(b: Builder, n: OnnxNode) -> Value:
    return _coded(b, n, convolution.conv(b, _with(n, _real(b, n, 0), _real(b, n, 3, 0), _real_bias(b, n, 8))), 6)


@converts("QLinearMatMul")
def _qlinear_matmul(b: Builder, n: OnnxNode) -> Value:
    return quantize(b, linear.matmul(b, _real(b, n, 0, -2), _real(b, n, 3, -1)), n[6], n[7], -2)


@converts("com.microsoft.QGemm")
def _qgemm(b: Builder, n: OnnxNode) -> Value:
    weights = _real(b, n, 3, 0 if n.get("transB", 0) else 1)
    y = linear.gemm(b, _with(n, _real(b, n, 0), weights, _real_bias(b, n, 6, n.get("alpha", 1))))
    return _coded(b, n, y, 7) if n.optional(7) else y


@converts("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _qlinear_arithmetic(b: Builder, n: OnnxNode) -> Value:
    return _coded(b, n, b.map(n.kind.removeprefix("QLinear").lower(), _real(b, n, 0), _real(b, n, 3)), 6)


@converts("com.microsoft.QLinearSigmoid")
def _qlinear_sigmoid(b: Builder, n: OnnxNode) -> Value:
    return _coded(b, n, b.map("sigmoid", _real(b, n, 0)), 3)


@converts("com.microsoft.QLinearLeakyRelu")
def _qlinear_leaky_relu(b: Builder, n: OnnxNode) -> Value:
    return _coded(b, n, b.map("prelu", _real(b, n, 0), n.get("alpha", 0.01)), 3)


@converts("com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool")
def _qlinear_average_pool(b: Builder, n: OnnxNode) -> Value:
    pool = pooling.global_pool if "Global" in n.kind else pooling.average_pool
    channels = -1 if n.get("channels_last", 0) else 1
    y = pool(b, _with(n, b.move_axis(_real(b, n, 0), channels, 1)))
    return _coded(b, n, b.move_axis(y, 1, channels), 3)


@converts("com.microsoft.QLinearSoftmax")
def _qlinear_softmax(b: Builder, n: OnnxNode) -> Value:
    call = OnnxNode("Softmax", n.get("opset"), [_real(b, n, 0)], {"axis": n.get("axis", -1)}, 1, [None])
    return _coded(b, n, reduction.softmax(b, call), 3)


@converts("com.microsoft.QLinearConcat")
def _qlinear_concat(b: Builder, n: OnnxNode) -> Value:
    parts = [_real(b, n, index) for index in range(2, len(n.inputs), 3)]
    return _coded(b, n, b.concat(parts, n.get("axis")), 0, like=2)


@converts("com.microsoft.QLinearWhere")
def _qlinear_where(b: Builder, n: OnnxNode) -> Value:
    return _coded(b, n, b.map("where", n[0], _real(b, n, 1), _real(b, n, 4)), 7, like=1)

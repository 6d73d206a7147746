"""Convolutions and matrix products."""

import struct
from collections.abc import Sequence

from tflite import Padding

from weebill.formats.terms import Term
from weebill.formats.tflite.layers import layer, multipliers, only_zero
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import encoded, real_matrix, requantization
from weebill.ir.graph import Dim, Shape, Value, dims
from weebill.ir.ops import Conv, ConvTranspose, MatMul
from weebill.ir.ops.dtypes import INT16
from weebill.ir.ops.window import Pads, same_pads
from weebill.support.errors import UnsupportedError

_SAME_IN_C = 1  # TfLitePadding, which counts differently from the schema


def window_pads(same: bool, sizes: Shape, kernel: Shape, strides: Sequence[int], dilations: Sequence[int]) -> Pads:
    axes = zip(sizes, map(dims.as_int, kernel), strides, dilations, strict=True)
    return tuple(same_pads(*axis) if same and axis[2] > 0 else (0, 0) for axis in axes)


def _sliding(op: OperatorCall, kernel: Shape, groups: Dim) -> Conv:
    axes = "DHW"[-len(kernel) :]
    op.b.check.require(op[0].rank == len(kernel) + 2, f"its input must have rank {len(kernel) + 2}")
    strides = tuple(op.options[f"Stride{axis}"] for axis in axes)
    dilations = tuple(op.options[f"Dilation{axis}Factor"] for axis in axes)
    pads = window_pads(op.options["Padding"] == Padding.SAME, op[0].shape[1:-1], kernel, strides, dilations)
    return Conv(strides, dilations, pads, dims.as_int(groups))


@converts("CONV_2D")
def convolution(op: OperatorCall) -> Term:
    _, height, width, depth = op[1].shape
    channels = op[0].shape[-1]
    groups = channels // depth if isinstance(channels, int) else 1
    return layer(op, _sliding(op, (height, width), dims.maximum(groups, 1)), op[0], op.tensor(0), 2, (0, 1, 2, 3))


@converts("DEPTHWISE_CONV_2D")
def depthwise(op: OperatorCall) -> Term:
    _, height, width, _ = op[1].shape
    channels = op[0].shape[-1]
    groups = channels if isinstance(channels, int) else op.tensor(0).shape[-1]
    return layer(op, _sliding(op, (height, width), groups), op[0], op.tensor(0), 2, (3, 1, 2, 0))


@converts("CONV_3D")
def convolution_3d(op: OperatorCall) -> Term:
    return layer(op, _sliding(op, op[1].shape[:3], 1), op[0], op.tensor(0), 2, (4, 0, 1, 2, 3))


def _spreading(x: Value, kernel: Shape, strides: tuple[int, ...], same: bool, sizes: Sequence[Dim]) -> ConvTranspose:
    """The transposed convolution whose output has these sizes."""
    dilations = (1,) * len(kernel)
    befores = [before for before, _ in window_pads(same, tuple(sizes), kernel, strides, dilations)]
    axes = zip(x.shape[1:-1], kernel, strides, befores, sizes, strict=True)
    pads = tuple((before, (n - 1) * stride + taps - before - size) for n, taps, stride, before, size in axes)
    return ConvTranspose(strides, dilations, pads)


@converts("TRANSPOSE_CONV")
def transposed_convolution(op: OperatorCall) -> Term:
    # As in tflite-micro, a shape that comes only at run time gives way to the one in the file.
    shape = op.sizes(0) if op.is_known(0) or not dims.is_static(op[2].shape[1:]) else op.output.shape
    strides, same = (op.options["StrideH"], op.options["StrideW"]), op.options["Padding"] == Padding.SAME
    geometry = _spreading(op[2], op[1].shape[1:3], strides, same, shape[1:3])
    return layer(op, geometry, op[2], op.tensor(2), 3, (0, 1, 2, 3))


@converts("Convolution2DTransposeBias")
def mediapipe_transposed_convolution(op: OperatorCall) -> Term:
    op.b.check.require(len(op.custom_options) >= 12, "its options must hold the padding and two strides")
    padding, across, down = struct.unpack_from("<3i", op.custom_options)
    kernel, strides, same = op[1].shape[1:3], (down, across), padding == _SAME_IN_C
    axes = zip(op[0].shape[1:3], kernel, strides, strict=True)
    sizes = [n * stride if same else (n - 1) * stride + taps for n, taps, stride in axes]
    return layer(op, _spreading(op[0], kernel, strides, same, sizes), op[0], op.tensor(0), 2, (0, 1, 2, 3))


@converts("FULLY_CONNECTED")
def fully_connected(op: OperatorCall) -> Term:
    if op.options["WeightsFormat"]:
        raise UnsupportedError("shuffled weights")
    _, depth = op[1].shape
    x = op[0] if op.options["KeepNumDims"] else op.b.reshape(op[0], (-1, depth))
    return layer(op, Conv(), x, op.tensor(0), 2, (0, 1))


@converts("BATCH_MATMUL")
def batch_matmul(op: OperatorCall) -> Value | Term:
    b, quantized = op.b, op.tensor(0).is_quantized and not (op.tensor(0).block or op.tensor(1).block)
    operands = []
    for index, adjoint in enumerate(("AdjX", "AdjY")):
        x = b.with_rank(op[index] if quantized else real_matrix(op, index), max(op[0].rank, op[1].rank))
        operands.append(b.move_axis(x, -1, -2) if op.options[adjoint] else x)
    if not quantized:
        return encoded(Term(b, b.add(MatMul(), *operands)), op.output)
    zeros = op.tensor(0).zero, only_zero(op.tensor(1))
    if not op.output.is_quantized:
        return b.add(MatMul(zeros), *operands)
    columns = op[1].rank - (2 if op.options["AdjY"] else 1)
    scale = multipliers(op.tensor(0), op.tensor(1), op.output.scale, columns)
    wide = op[0].dtype == INT16
    if not wide:
        reach = 255 * 255 * dims.bounds(operands[0].shape[-1])[0]
        b.check.require(reach < 2**31, f"its accumulator could reach {reach}, which overflows int32")
    return b.add(MatMul(zeros, requantization(scale, op.output, rounding="wide" if wide else "double")), *operands)

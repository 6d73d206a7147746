"""Conv and ConvTranspose, made channels-last."""

from collections.abc import Sequence

import numpy as np

from weebill.formats.layers import window_places
from weebill.formats.movement import outputs_first, pad_or_crop
from weebill.formats.onnx.constants import as_weights, is_constant
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.onnx.windows import auto_pad, explicit_window, read_window
from weebill.formats.terms import Term
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Conv, Convolution, ConvTranspose, MatMul
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, FLOAT64, INT32
from weebill.ir.ops.movement import with_size


def conv_op(b: Builder, n: OnnxNode, x: Value, weights: Value) -> Conv:
    window = read_window(b, n, x.shape[2:], _kernel(b, n, weights))
    return Conv(window.strides, window.dilations, window.pads, n.get("group", 1))


@converts("Conv")
def conv(b: Builder, n: OnnxNode) -> Value:
    return convolve(b, conv_op(b, n, n[0], n[1]), n[0], b.move_axis(n[1], 1, -1), n.optional(2))


@converts("ConvTranspose")
def _conv_transpose(b: Builder, n: OnnxNode) -> Value:
    x, groups, kernel = n[0], n.get("group"), _kernel(b, n, n[1])
    window = explicit_window(b, n, x.rank - 2)
    extras = n.get("output_padding", [0] * len(kernel))
    targets: Sequence[Dim] = n.get("output_shape", [])[-len(kernel) :]
    if not targets and auto_pad(n).startswith("SAME"):
        targets = [size * stride for size, stride in zip(x.shape[2:], window.strides, strict=True)]
    pads = []
    for axis, (before, after) in enumerate(window.pads):
        if targets:
            full = (x.shape[2 + axis] - 1) * window.strides[axis] + (kernel[axis] - 1) * window.dilations[axis] + 1
            total = full + extras[axis] - targets[axis]
            cropped = dims.maximum(total, 0)
            before = cropped // 2 if auto_pad(n) == "SAME_UPPER" else cropped - cropped // 2
            after = total - before
        pads.append((before, after - extras[axis]))
    op = ConvTranspose(window.strides, window.dilations, tuple(pads), groups)
    return convolve(b, op, x, outputs_first(b, n[1], groups), n.optional(2))


def _kernel(b: Builder, n: OnnxNode, weights: Value) -> list[int]:
    kernel = [dims.as_int(size) for size in weights.shape[2:]]
    stated = n.get("kernel_shape", kernel)
    b.check.require(stated == kernel, f"kernel_shape is {stated}, but the weights' is {kernel}")
    return kernel


def convolve(b: Builder, op: Convolution, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """`x` and the result are channels-first, and the weights channels-last."""
    return b.move_axis(_channels_last(b, op, b.move_axis(x, 1, -1), weights, bias), -1, 1)


def _channels_last(b: Builder, op: Convolution, x: Value, weights: Value, bias: Value | None) -> Value:
    if bias and not is_constant(bias):
        return b.map("add", _channels_last(b, op, x, weights, None), bias)
    if x.dtype == FLOAT64 or (x.dtype == FLOAT32 and not is_constant(weights)):
        if isinstance(op, ConvTranspose):
            op, x, weights = _untransposed(b, op, x, weights)
        y = _with_computed_weights(b, op, x, weights)
        return b.map("add", y, bias) if bias else y
    zeros = np.zeros(dims.as_int(weights.shape[0]), FLOAT32 if x.dtype == FLOAT32 else INT32)
    return b.add(op, x, as_weights(b, weights), as_weights(b, bias or b.constant(zeros)))


def _untransposed(b: Builder, op: ConvTranspose, x: Value, weights: Value) -> tuple[Conv, Value, Value]:
    """The same sums as an ordinary convolution: zeros between the pixels, and a mirrored kernel."""
    pads = []
    for axis, (stride, dilation, (before, after)) in enumerate(zip(op.strides, op.dilations, op.pads, strict=True), 1):
        pixels = b.reshape(x, with_size(x.shape, axis, x.shape[axis], 1))
        spaced = pad_or_crop(b, pixels, [*[(0, 0)] * (axis + 1), (0, stride - 1)])
        x, weights = b.reshape(spaced, with_size(x.shape, axis, x.shape[axis] * stride)), b.flip(weights, axis)
        margin = (weights.shape[axis] - 1) * dilation
        pads.append((margin - before, margin - after - (stride - 1)))
    return Conv((1,) * len(pads), op.dilations, tuple(pads), op.groups), x, weights


def _with_computed_weights(b: Builder, op: Convolution, x: Value, weights: Value) -> Value:
    """Gathers the windows, and multiplies by group: for float64, and for weights that a model makes as it runs."""
    outputs, *kernel, depth = weights.shape
    b.check.same(x.shape[-1], depth * op.groups, "the channels of the input and of the weights")
    batch, spatial, counts = x.shape[0], len(kernel), list[Dim]()
    windows = Term(b, pad_or_crop(b, x, [(0, 0), *op.pads]))
    for axis in reversed(range(spatial)):
        places = window_places(b, windows.value.shape[1 + axis], kernel[axis], op.strides[axis], op.dilations[axis])
        counts.insert(0, places.value.shape[0])
        windows = windows.take(1 + axis, places)
    pixel_axes, tap_axes = range(1, 2 * spatial, 2), range(2, 2 * spatial + 1, 2)
    by_pixel = b.transpose(windows.value, (0, *pixel_axes, *tap_axes, 2 * spatial + 1))
    pixels, taps = batch * dims.product(counts), dims.product(kernel)
    rows = b.move_axis(b.reshape(by_pixel, (pixels, taps, op.groups, depth)), 2, 0)
    columns = b.move_axis(b.reshape(weights, (op.groups, outputs // op.groups, taps * depth)), 1, 2)
    y = b.add(MatMul(), b.reshape(rows, (op.groups, pixels, taps * depth)), columns)
    return b.reshape(b.move_axis(y, 0, 1), (batch, *counts, outputs))

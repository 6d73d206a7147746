"""Convolutions and transposed convolutions, over one to three axes, and the layers that share their window."""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from weebill.formats.importer import DeclaredShape
from weebill.formats.movement import flatten, outputs_first, pad
from weebill.formats.ncnn.activations import FUSED, fused
from weebill.formats.ncnn.layer import NcnnLayer, operator, quotient
from weebill.formats.ncnn.quantization import Int8Scales, quantize
from weebill.formats.ncnn.tensors import at_rank, channels_first, channels_last, per_channel, stack
from weebill.ir.graph import Dim, Shape, Value, dims
from weebill.ir.ops import Conv, ConvTranspose
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT32
from weebill.ir.ops.window import Pads, same_pads
from weebill.support.errors import Error

SAME_UPPER, SAME_LOWER = -233, -234
KEEPS_INT8 = 100  # added to int8_scale_term when the result stays int8

WINDOW: dict[str, Any] = {
    "kernel_w": (1, 0),
    "kernel_h": (11, "kernel_w"),
    "dilation_w": (2, 1),
    "dilation_h": (12, "dilation_w"),
    "stride_w": (3, 1),
    "stride_h": (13, "stride_w"),
    "pad_left": (4, 0),
    "pad_right": (15, "pad_left"),
    "pad_top": (14, "pad_left"),
    "pad_bottom": (16, "pad_top"),
}
WEIGHTED: dict[str, Any] = {"num_output": (0, 0), "bias_term": (5, 0), "weight_data_size": (6, 0), **WINDOW, **FUSED}
DEPTH = {
    "kernel_d": (21, "kernel_w"),
    "dilation_d": (22, "dilation_w"),
    "stride_d": (23, "stride_w"),
    "pad_front": (24, "pad_left"),
    "pad_behind": (17, "pad_front"),
}
OUTPUT_PADS = {"output_pad_w": (18, 0), "output_pad_h": (19, "output_pad_w")}
OUTPUT_SIZES: dict[str, Any] = {"output_w": (20, 0), "output_h": (21, "output_w")}
OUTPUT_3D = {
    "output_pad_d": (20, "output_pad_w"),
    "output_w": (25, 0),
    "output_h": (26, "output_w"),
    "output_d": (27, "output_w"),
}


def weight_shape(p: Any, rank: int) -> tuple[int, ...]:
    """[outputs, inputs / groups, *kernel]"""
    kernel = [getattr(p, f"kernel_{axis}") for axis in "dhw"[-rank:]]
    return p.num_output, quotient(p.weight_data_size, p.num_output * math.prod(kernel), "weight_data_size"), *kernel


def calibration(layer: NcnnLayer, groups: int | None = None) -> Int8Scales | None:
    """A grouped layer has a scale for each group, or under scheme 2 one for all."""
    term, outputs = getattr(layer.p, "int8_scale_term", 0), layer.p.num_output
    if not term:
        return None
    count = outputs if groups is None else 1 if term % KEEPS_INT8 == 2 else groups
    weights = layer.weights.raw(count).repeat(outputs // count)
    x = layer.weights.raw(1).reshape(())
    stays = term > KEEPS_INT8 and layer.kind != "InnerProduct"
    return Int8Scales(weights, x, layer.weights.raw(1).reshape(()) if stays else None)


def weighted_sum(
    b: Builder,
    layer: NcnnLayer,
    multiply: Callable[[Value, Value, Value], Value],
    operands: tuple[Value, Value, Value],
    scales: Int8Scales | None,
) -> Value:
    """`multiply(x, weights, bias)` in floats or integers, and then the activation. Channels are last."""
    x, weights, bias = operands
    if scales is None:
        if INT8 in (x.dtype, weights.dtype):
            raise Error("its input or its weights are int8, but it has no int8_scale_term")
        return fused(b, layer, multiply(x, weights, bias))
    x = quantize(b, x, b.constant(scales.input))
    weights = quantize(b, weights, per_channel(b, scales.weights, weights.rank))
    total = multiply(x, weights, b.constant(np.zeros(len(scales.weights), INT32)))
    y = fused(b, layer, b.map("add", b.map("mul", b.cast(total, FLOAT32), scales.descale()), bias))
    return y if scales.output is None else quantize(b, y, b.constant(scales.output))


def stored_bias(b: Builder, layer: NcnnLayer) -> Value:
    count = layer.p.num_output
    return b.constant(layer.weights.raw(count) if layer.p.bias_term else np.zeros(count, FLOAT32))


def _groups(p: Any) -> int:
    return getattr(p, "group", 1)


def _weights(b: Builder, layer: NcnnLayer, rank: int, transposed: bool = False) -> tuple[Value, Value]:
    """Channels-last weights and the bias, from the file or from further inputs."""
    p = layer.p
    if not getattr(p, "dynamic_weight", 0):
        weights = b.constant(layer.weights.tagged(*weight_shape(p, rank)))
        return b.move_axis(weights, 1, -1), stored_bias(b, layer)
    weights = at_rank(b, layer.input(1), rank + 2)
    weights = b.reshape(weights, [dims.as_int(size) for size in weights.shape])
    weights = outputs_first(b, weights, _groups(p)) if transposed else b.move_axis(weights, 1, -1)
    bias = flatten(b, layer.input(2)) if p.bias_term else b.expand(b.constant(0, FLOAT32), weights.shape[:1])
    return weights, bias


def automatic_pads(sizes: Shape, kernel: Any, strides: Any, dilations: Any, upper: bool) -> Pads:
    """SAME padding. Along the depth, an odd element goes to the end in both modes."""
    extra_after = (True, upper, upper)[-len(sizes) :]
    return tuple(itertools.starmap(same_pads, zip(sizes, kernel, strides, dilations, extra_after, strict=True)))


def _padding(layer: NcnnLayer, sizes: Shape, kernel: Any) -> Pads:
    rank = len(sizes)
    marks = set(itertools.chain(*layer.pads(rank)))
    if marks in ({SAME_UPPER}, {SAME_LOWER}):
        return automatic_pads(sizes, kernel, *_window(layer, rank), upper=SAME_UPPER in marks)
    return layer.pads(rank) if max(marks) > 0 else ((0, 0),) * rank


def _window(layer: NcnnLayer, rank: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    strides, dilations = layer.per_axis("stride", rank), layer.per_axis("dilation", rank)
    if min(*strides, *dilations) <= 0:
        raise Error("expected positive strides and dilations")
    return strides, dilations


def convolution(b: Builder, layer: NcnnLayer, rank: int) -> Value:
    weights, bias = _weights(b, layer, rank)
    scales = calibration(layer, getattr(layer.p, "group", None))
    if layer.kind == "Convolution" and layer.x.rank == 1 and weights.shape[1:] == (1, 1, *layer.x.shape):
        matrix = b.reshape(weights, (weights.shape[0], -1))
        return weighted_sum(b, layer, functools.partial(b.add, Conv()), (layer.x, matrix, bias), scales)
    x = channels_last(b, at_rank(b, layer.x, rank + 1))
    strides, dilations = _window(layer, rank)
    pads = _padding(layer, x.shape[:-1], weights.shape[1:-1])

    def multiply(x: Value, weights: Value, bias: Value) -> Value:
        op = Conv(strides, dilations, pads, _groups(layer.p))
        if layer.p.pad_value:
            x, op = pad(b, x, pads, layer.p.pad_value), replace(op, pads=((0, 0),) * rank)
        return b.add(op, x, weights, bias)

    return channels_first(b, weighted_sum(b, layer, multiply, (x, weights, bias), scales))


def deconvolution(b: Builder, layer: NcnnLayer, rank: int) -> Value:
    weights, bias = _weights(b, layer, rank, transposed=True)
    x = channels_last(b, at_rank(b, layer.x, rank + 1))
    strides, dilations = _window(layer, rank)
    extra, wanted = layer.per_axis("output_pad", rank), layer.per_axis("output", rank)
    marks = set(itertools.chain(*layer.pads(rank)))
    cuts: Pads = layer.pads(rank) if max(marks) > 0 else ((0, 0),) * rank
    if max(marks) <= 0 and min(wanted) > 0:
        b.check.require(marks & {SAME_UPPER, SAME_LOWER}, "with an output size, expected pads of -233 or -234")
        axes = zip(x.shape[:-1], weights.shape[1:-1], strides, dilations, extra, wanted, strict=True)
        cuts = tuple(_halves((n - 1) * s + (k - 1) * d + 1 + e - size, marks) for n, k, s, d, e, size in axes)
    pads = tuple((before, after - more) for (before, after), more in zip(cuts, extra, strict=True))
    y = b.add(ConvTranspose(strides, dilations, pads, _groups(layer.p)), x, weights, bias)
    return channels_first(b, fused(b, layer, y))


def _halves(total: Dim, marks: set[int]) -> tuple[Dim, Dim]:
    half = total // 2
    return (half, total - half) if SAME_UPPER in marks else (total - half, half)


def _expected(p: Any, rank: int) -> DeclaredShape:
    channels = None if getattr(p, "dynamic_weight", 0) else weight_shape(p, rank)[1] * _groups(p)
    return [channels, *["depth", "height", "width"][-rank:]]


def _register(kind: str, convert: Callable[[Builder, NcnnLayer, int], Value], rank: int, **parameters: Any) -> None:
    """The plain layer and its grouped twin."""
    suffix = "" if rank == 2 else f"{rank}D"
    twins: dict[str, Any] = {kind: {}, f"{kind}DepthWise": {"group": (7, 1)}}
    for name, group in twins.items():
        register = operator(name + suffix, expects=lambda p: _expected(p, rank), **WEIGHTED, **parameters, **group)
        register(lambda b, layer: convert(b, layer, rank))


_register("Convolution", convolution, 1, pad_value=(18, 0.0), dynamic_weight=(19, 0))
_register("Convolution", convolution, 2, pad_value=(18, 0.0), dynamic_weight=(19, 0), int8_scale_term=(8, 0))
_register("Convolution", convolution, 3, pad_value=(18, 0.0), **DEPTH)
_register("Deconvolution", deconvolution, 1, dynamic_weight=(28, 0), **OUTPUT_PADS, **OUTPUT_SIZES)
_register("Deconvolution", deconvolution, 2, dynamic_weight=(28, 0), **OUTPUT_PADS, **OUTPUT_SIZES)
_register("Deconvolution", deconvolution, 3, **DEPTH, **OUTPUT_PADS, **OUTPUT_3D)


@operator("Unfold", pad_value=(18, 0.0), **WINDOW)
def unfold(b: Builder, layer: NcnnLayer) -> Value:
    x, kernel = at_rank(b, layer.x, 3), layer.per_axis("kernel", 2)
    strides, dilations = _window(layer, 2)
    x = pad(b, x, [(0, 0), *_padding(layer, x.shape[1:], kernel)], layer.p.pad_value)
    height, width = Conv(strides, dilations, ((0, 0),) * 2).positions(b.check, channels_last(b, x), kernel)
    rows = [b.slice(x, 1, tap * dilations[0], height, strides[0]) for tap in range(kernel[0])]
    taps = [b.slice(row, 2, tap * dilations[1], width, strides[1]) for row in rows for tap in range(kernel[1])]
    return b.reshape(stack(b, taps, 1), (x.shape[0] * len(taps), height * width))


@operator("Fold", **WINDOW, **OUTPUT_SIZES)
def fold(b: Builder, layer: NcnnLayer) -> Value:
    """A transposed convolution whose kernel puts each row at its own tap. The channels are its batch."""
    kernel, (strides, dilations) = layer.per_axis("kernel", 2), _window(layer, 2)
    taps, counts, pads = math.prod(kernel), [], []
    for size, k, stride, dilation, (before, after) in zip(
        layer.per_axis("output", 2), kernel, strides, dilations, layer.pads(2), strict=True
    ):
        steps, unreached = divmod(size + before + after - (k - 1) * dilation - 1, stride)
        counts.append(steps + 1)
        pads.append((before, after - unreached))
    x = b.move_axis(b.reshape(layer.x, (-1, taps, *counts)), 1, -1)
    weights = b.constant(np.eye(taps, dtype=FLOAT32).reshape(1, *kernel, taps))
    y = b.add(ConvTranspose(strides, dilations, tuple(pads)), x, weights, b.constant([0], FLOAT32))
    return b.reshape(y, y.shape[:3])

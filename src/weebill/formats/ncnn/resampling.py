"""Layers that read an image between its pixels."""

import math
from collections.abc import Sequence

import numpy as np

from weebill.formats.layers import resized
from weebill.formats.ncnn import expressions
from weebill.formats.ncnn.activations import fused
from weebill.formats.ncnn.convolution import WEIGHTED, stored_bias, weight_shape
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.tensors import at_rank, channels_first, channels_last, take_clamped
from weebill.formats.sampling import Tap, from_grid, interpolate, resample, taps_at
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Conv, Resize
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT64

EXACT_FACTOR = 32  # up to here, multiplying by a whole factor's reciprocal picks the pixel that dividing does


@operator(
    "Interp",
    keeps_channels=True,
    resize_type=(0, 0),
    height_scale=(1, 1.0),
    width_scale=(2, 1.0),
    output_height=(3, 0),
    output_width=(4, 0),
    dynamic_target_size=(5, 0),
    align_corner=(6, 0),
    size_expr=(9, ""),
)
def interp(b: Builder, layer: NcnnLayer) -> Value:
    """A vector is taken for the channels of one pixel, and of a matrix only the width changes."""
    p, x = layer.p, layer.x
    image = b.reshape(x, (*x.shape, 1, 1) if x.rank == 1 else (x.shape[0], 1, x.shape[1]) if x.rank == 2 else x.shape)
    channels, *sources = at_rank(b, image, 3).shape
    sizes = _target_sizes(b, layer, sources)
    if x.rank == 1:
        return b.expand(image, (channels, *sizes))
    sizes[0] = 1 if x.rank == 2 else sizes[0]
    b.check.require(p.resize_type != 0 or sizes == sources, "expected a resize_type of 1, 2 or 3")
    mode = layer.choice("resize_type", ("nearest", "nearest", "linear", "cubic"))
    # Positions follow the given scale, even where the size was rounded down. A scale of 0 stands for output / input.
    given = ((p.height_scale, p.output_height or x.rank == 2), (p.width_scale, p.output_width))
    scales = [0.0 if sized or p.size_expr or p.dynamic_target_size else scale for scale, sized in given]
    for size, source, scale in zip(sizes, sources, scales, strict=True):
        if 1 < scale < 2 and mode != "cubic" and size != source:  # ncnn only copies an axis that does not grow
            b.check.at_least(size, source + 1, "the resized size")
    y = b.with_rank(channels_last(b, image), 4)
    if mode == "cubic":
        for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 1):
            y = y if size == y.shape[axis] and scale in (0, 1) else _cubic(b, y, axis, size, scale, p.align_corner)
    elif sizes == sources:
        return x
    elif mode == "nearest":
        y = _nearest(b, y, sizes, scales)
    else:
        down, across = (0.0 if m == n else scale for m, n, scale in zip(sources, sizes, scales, strict=True))
        coordinates = "align_corners" if p.align_corner else "half_pixel"
        y = b.add(Resize((sizes[0], sizes[1]), "linear", coordinates, (down, across)), y)
    y = channels_first(b, b.reshape(y, y.shape[1:]))
    return b.reshape(y, (channels, sizes[1])) if x.rank == 2 else y


def _target_sizes(b: Builder, layer: NcnnLayer, sources: list[Dim]) -> list[Dim]:
    p = layer.p
    if p.size_expr:
        sizes = expressions.evaluate(p.size_expr, layer.inputs)
        b.check.require(len(sizes) in (1, 2), "expected a width, or a width and a height, in size_expr")
        return [sizes[1] if len(sizes) == 2 else expressions.size_of(layer.x, "h"), sizes[0]]
    if p.dynamic_target_size:
        return [expressions.size_of(layer.input(1), axis) for axis in "hw"]
    if p.output_height and p.output_width:
        return [p.output_height, p.output_width]
    return [resized(sources[0], p.height_scale), resized(sources[1], p.width_scale)]


def _scaled(index: Term, source: Dim, size: Dim, scale: float) -> Term:
    """Positions in the output, times ncnn's step through the input."""
    return index * (index.like(1 if scale else source) / (scale or size))


def _nearest(b: Builder, x: Value, sizes: list[Dim], scales: list[float]) -> Value:
    """ncnn multiplies by a step where Resize divides by a scale. Where that shows, the pixels are gathered."""
    for axis, (size, scale) in enumerate(zip(sizes, scales, strict=True), 1):
        if scale and (scale == int(scale) <= EXACT_FACTOR or math.frexp(scale)[0] == 0.5):
            continue
        source = x.shape[axis]
        ratio = None if scale else dims.exact_quotient(size, source)
        if isinstance(ratio, int) and ratio <= EXACT_FACTOR:
            continue
        x = take_clamped(b, x, axis, _scaled(positions(b, size, dtype=FLOAT32), source, size, scale).value)
        scales[axis - 1] = 1.0
    if x.shape[1:3] == tuple(sizes):
        return x
    return b.add(Resize((sizes[0], sizes[1]), "nearest_floor", "asymmetric", (scales[0], scales[1])), x)


def _cubic(b: Builder, x: Value, axis: int, size: Dim, scale: float, align_corners: bool) -> Value:
    index, source = positions(b, size, dtype=FLOAT32), x.shape[axis]
    if align_corners:
        at = index * (source - 1) / dims.maximum(size - 1, 1)
    else:
        at = _scaled(index + 0.5, source, size, scale) - 0.5
    return resample(Term(b, x), axis, at, "cubic").value


def _sampled(b: Builder, x: Value, taps: Sequence[list[Tap]]) -> Value:
    """The weighted sum of a channels-last image over the taps of each axis. What lies outside is 0."""
    inside = [[tap.zero_outside(size) for tap in axis] for axis, size in zip(taps, x.shape[:-1], strict=True)]
    return interpolate(Term(b, b.with_rank(x, x.rank + 1)), Term(b, b.constant(0, INT64)), inside).value


def _confined(at: Term, size: Dim, border: str, align_corners: bool) -> Term:
    """ncnn reflects only once."""
    if border == "zeros":
        return at
    if border == "reflect":
        margin, span = (0, size - 1) if align_corners else (0.5, size)
        at = at.like(span) - abs(abs(at + margin) - span) - margin
        if align_corners:
            return at
    return at.clip(0, size - 1)


@operator("GridSample", sample_type=(0, 1), padding_mode=(1, 1), align_corner=(2, 0), permute_fusion=(3, 0))
def grid_sample(b: Builder, layer: NcnnLayer) -> Value:
    p, x, grid = layer.p, channels_last(b, layer.x), layer.input(1)
    b.check.require(p.sample_type and p.padding_mode, "expected a sample_type and a padding_mode of 1, 2 or 3")
    b.check.require(x.rank == grid.rank >= 3, "expected an image and a grid of one rank, 3 or 4")
    mode = layer.choice("sample_type", ("", "linear", "nearest", "cubic"))
    border, corners = layer.choice("padding_mode", ("", "zeros", "border", "reflect")), bool(p.align_corner)
    taps = []
    for axis, size in enumerate(x.shape[:-1]):
        at = from_grid(Term(b, grid).select(0 if p.permute_fusion else -1, x.rank - 2 - axis), size, corners)
        if mode == "cubic":
            taps.append([Tap(_confined(tap.at, size, border, corners), tap.weight) for tap in taps_at(at, mode)])
        else:
            at = _confined(at, size, border, corners)
            taps.append(taps_at((at + 0.5).map("floor") if mode == "nearest" else at, mode))  # a tie rounds up
    return channels_first(b, _sampled(b, x, taps))


@operator("DeformableConv2D", **WEIGHTED)
def deformable_convolution(b: Builder, layer: NcnnLayer) -> Value:
    """Every tap's pixels are sampled, and a dense layer mixes them."""
    weights, bias = layer.weights.tagged(*weight_shape(layer.p, 2)), stored_bias(b, layer)
    x, offsets = channels_last(b, at_rank(b, layer.x, 3)), channels_last(b, at_rank(b, layer.input(1), 3))
    kernel, strides, dilations = (layer.per_axis(name, 2) for name in ("kernel", "stride", "dilation"))
    sizes, count = Conv(strides, dilations, layer.pads(2)).positions(b.check, x, kernel), math.prod(kernel)
    offsets = b.reshape(offsets, (*sizes, count, 2))
    taps = []
    for axis, within in enumerate(np.indices(kernel).reshape(2, count)):
        starts = positions(b, sizes[axis], axis, 3, FLOAT32) * strides[axis] - layer.pads(2)[axis][0]
        taps.append(taps_at(starts + within * dilations[axis] + b.select(offsets, 3, axis), "linear"))
    columns = _sampled(b, x, taps)
    if len(layer.inputs) > 2:
        columns = b.map("mul", columns, b.reshape(channels_last(b, layer.input(2)), (*sizes, count, 1)))
    matrix = b.constant(np.moveaxis(weights, 1, -1).reshape(len(weights), -1))
    y = b.add(Conv(), b.reshape(columns, (*sizes, matrix.shape[1])), matrix, bias)
    return channels_first(b, fused(b, layer, y))

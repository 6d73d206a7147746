"""Operators that read an image at computed places, as weighted gathers of its pixels."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from weebill.formats.data_sizes import as_size
from weebill.formats.movement import pad_or_crop, scatter
from weebill.formats.onnx.convolution import conv_op
from weebill.formats.onnx.linear import product
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.onnx.windows import explicit_window
from weebill.formats.sampling import Tap, from_grid, interpolate, taps_at, weighted_pixels
from weebill.formats.terms import Term, along, float_type, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Window, subgraphs
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT64

MAX_ROI_SAMPLES = 1024  # along one axis of one output cell


def _reflected(at: Term, size: Dim, corners: bool) -> Term:
    """Mirrored at the centres of the edge pixels, or else at their outer sides."""
    low, span = (0, dims.maximum(size - 1, 1)) if corners else (-0.5, size)
    return (at.like(span) + low) - abs((at - low) % (2 * span) - span)


@converts("AffineGrid")
def _affine_grid(b: Builder, n: OnnxNode) -> Value:
    """ONNX's own definition squeezes a batch of 1 away."""
    sizes = [as_size(b, size) for size in n.elements(b, "size", 1)[2:]]
    columns = Term(b, n[0]).reshape((n[0].shape[0], *[1] * len(sizes), len(sizes), len(sizes) + 1))
    grid = columns.select(-1, len(sizes))
    for axis, size in enumerate(sizes):
        index = positions(b, size, 1 + axis, len(sizes) + 2, n[0].dtype)
        at = index * 2 / dims.maximum(size - 1, 1) if n.get("align_corners") else (index * 2 + 1) / size
        grid += columns.select(-1, len(sizes) - 1 - axis) * (at - 1)
    return grid.value


@converts("GridSample")
def _grid_sample(b: Builder, n: OnnxNode) -> Value:
    x, grid, corners = n[0], Term(b, n[1]).cast(float_type(n[0], n[1])), n.get("align_corners")
    mode = n.choice("mode", ("linear", "nearest", "cubic", "bilinear", "bicubic")).removeprefix("bi")
    padding = n.choice("padding_mode", ("zeros", "border", "reflection"))
    b.check.require(n[1].rank == x.rank, "the grid must have the input's rank")
    b.check.same(n[1].shape[-1], x.rank - 2, "the counts of coordinates and of spatial axes")
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        at = from_grid(grid.select(-1, x.rank - 3 - axis), size, corners)
        if padding == "reflection" and mode != "cubic":
            at = _reflected(at, size, corners)
        found = taps_at(at, mode)
        if padding == "reflection" and mode == "cubic":
            found = [Tap(_reflected(tap.at, size, corners), tap.weight) for tap in found]
        taps.append([tap.zero_outside(size) for tap in found] if padding == "zeros" else found)
    batch = positions(b, b.check.same(x.shape[0], n[1].shape[0]), 0, x.rank - 1)
    y = interpolate(Term(b, b.move_axis(x, 1, -1)).cast(grid.value.dtype), batch, taps)
    return b.move_axis(y.cast(x.dtype).value, -1, 1)


@converts("RoiAlign")
def _roi_align(b: Builder, n: OnnxNode) -> Value:
    """A loop over the samples in a cell, since a region's size may decide how many there are."""
    image, regions = b.move_axis(n[0], 1, -1), n[1].shape[0]
    cells, takes_max = (n.get("output_height"), n.get("output_width")), n.choice("mode", ("avg", "max")) == "max"
    modes = ("half_pixel", "output_half_pixel")
    centred = n.choice("coordinate_transformation_mode", modes, modes[1]) == "half_pixel"
    boxes = (Term(b, n[1]) * n.get("spatial_scale") - 0.5 * centred).reshape((regions, 1, 1, 2, 2))
    starts, extents = boxes.select(3, 0), boxes.select(3, 1) - boxes.select(3, 0)
    steps = (extents if centred else extents.map("max", 1)) / np.array(cells[::-1])
    counts = steps * 0 + n.get("sampling_ratio") if n.get("sampling_ratio") > 0 else steps.map("ceil").map("max", 0)
    most = counts.reduce("max", [0, 1, 2], keep=False).clip(1, MAX_ROI_SAMPLES).cast(INT64)
    batch = b.reshape(b.cast(n[2], INT64), (regions, 1, 1))

    def body(inner: Builder, trip: Value, carried: list[Value]) -> list[Value]:
        number, width = Term(inner, trip), Term(inner, most.value).select(0, 0)
        taps, used = [], []
        for axis, sample in enumerate((number / width, number % width)):
            start, step, count = (Term(inner, part.value).select(-1, 1 - axis) for part in (starts, steps, counts))
            cell, size = positions(inner, cells[axis], axis + 1, 3, image.dtype), image.shape[axis + 1]
            at = start + cell * step + (sample.cast(image.dtype) + 0.5) * step / count.map("max", 1)
            near = (at >= -1) & (at <= size)
            taps.append([Tap(t.at, t.weight.where(near, 0)) for t in taps_at(at.clip(0, size - 1), "linear")])
            used.append(sample.cast(image.dtype) < count)
        total, parts = Term(inner, carried[0]), weighted_pixels(Term(inner, image), Term(inner, batch), taps)
        updated = functools.reduce(lambda a, part: a.map("max" if takes_max else "add", part), parts, total)
        return [inner.constant(True), updated.where((used[0] & used[1]).reshape((regions, 1, 1, 1)), total).value]

    initial = b.expand(b.constant(-np.inf if takes_max else 0, image.dtype), (regions, *cells, image.shape[3]))
    trips = most.reduce("prod", [0], keep=False).value
    total = Term(b, subgraphs.loop(b, trips, b.constant(True), [initial], body, 0)[0])
    samples = counts.reduce("prod", [3])
    return b.move_axis((total if takes_max else total / samples).where(samples > 0, 0).value, -1, 1)


def _window_positions(b: Builder, window: Window, kernel: Sequence[int], counts: Sequence[Dim], axis: int) -> Term:
    """[taps, *counts]: where along one axis of the padded input each tap of each window lies."""
    rank = len(kernel) + 1
    offsets = np.indices(kernel)[axis].reshape(-1, *[1] * len(kernel)) * window.dilations[axis]
    return positions(b, counts[axis], axis + 1, rank) * window.strides[axis] + offsets


@converts("DeformConv")
def _deform_conv(b: Builder, n: OnnxNode) -> Value:
    x, weights, parts = n[0], n[1], n.get("offset_group", 1)
    op, kernel = conv_op(b, n, x, weights), [dims.as_int(size) for size in weights.shape[2:]]
    (batch, channels, *sizes), counts, area = x.shape, n[2].shape[2:], math.prod(kernel)
    image = b.move_axis(b.reshape(x, (batch * parts, channels // parts, *sizes)), 1, -1)
    offsets = Term(b, n[2]).reshape((batch * parts, area, len(kernel), *counts))
    taps = []
    for axis, size in enumerate(sizes):
        regular = _window_positions(b, op, kernel, counts, axis) - op.pads[axis][0]
        at = offsets.select(2, axis) + regular.cast(x.dtype)
        taps.append([tap.zero_outside(size) for tap in taps_at(at, "linear")])
    seen = interpolate(Term(b, image), positions(b, batch * parts, 0, x.rank), taps)
    if mask := n.optional(4):
        seen *= b.reshape(mask, (*seen.value.shape[:-1], 1))
    columns = b.reshape(b.move_axis(seen.value, -1, 1), (batch, op.groups, -1, dims.product(counts)))
    y = product(b, b.reshape(weights, (op.groups, weights.shape[0] // op.groups, -1)), columns)
    y = b.reshape(y, (batch, weights.shape[0], *counts))
    return b.map("add", y, b.reshape(n[3], along(1, y.shape[1], y.rank))) if n.optional(3) else y


@converts("Col2Im")
def _col2im(b: Builder, n: OnnxNode) -> Value:
    sizes, kernel = n.any_sizes(b, "image_shape", 1), n.ints("block_shape", 2)
    window, area = explicit_window(b, n, len(kernel)), math.prod(kernel)
    padded = [size + before + after for size, (before, after) in zip(sizes, window.pads, strict=True)]
    counts = window.positions(b.check, Value("", FLOAT32, (*sizes, 1)), tuple(kernel))
    rows = Term(b, b.constant(0, INT64))
    for axis, size in enumerate(padded):
        rows = rows * size + _window_positions(b, window, kernel, counts, axis)
    batch, channels = n[0].shape[0], n[0].shape[1] // area
    updates = b.transpose(b.reshape(n[0], (batch * channels, area * dims.product(counts))), (1, 0))
    canvas = b.expand(b.constant(0, n[0].dtype), (*padded, batch * channels))
    image = scatter(b, canvas, len(padded), rows.value, updates, "add")
    image = pad_or_crop(b, image, [(-before, -after) for before, after in window.pads])
    return b.reshape(b.move_axis(image, -1, 0), (batch, channels, *sizes))

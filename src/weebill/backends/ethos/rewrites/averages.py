"""Averages, means and changes of format that the NPU's own operators would round otherwise."""

import itertools
from dataclasses import replace

import numpy as np

from weebill.backends.ethos import scales
from weebill.backends.ethos.rewrites.windows import is_image
from weebill.backends.ethos.shapes import around, as_image, own_pads, sizes, used_pads
from weebill.formats.movement import pad_or_crop
from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.dtypes import INT8, INT16, INT32, UINT8, limits
from weebill.ir.ops.window import on_every_axis
from weebill.passes.rewrite import Rewriter, Rule

NO_PADS = (0, 0), (0, 0)
SLIDING = ops.Conv((1, 1), (1, 1), NO_PADS)
_MAX_PIECES = 25  # of a padded average


def summed_image(found: scales.Rescaling) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
    """The shape of an image, and its axes, that give the same sums."""
    shape, first, last = found.x.shape, min(found.axes), max(found.axes)
    if found.x.rank == 4 and shape[0] == 1 and found.axes == (1, 2):
        return tuple(sizes(shape)), (1, 2)
    image = around(shape, first, last)
    return (image, (2,)) if image[2] == found.terms else None


def filtered(b: Rewriter, x: Value, taps: np.ndarray, op: ops.Conv, bias: int = 0) -> Value:
    """Each channel by the same taps."""
    channels = dims.as_int(x.shape[-1])
    weights, biases = np.tile(taps.astype(INT8)[None, :, :, None], (channels, 1, 1, 1)), np.full(channels, bias, INT32)
    return b.add(replace(op, groups=channels), x, b.constant(weights), b.constant(biases))


def scaling(scale: float, dtype: np.dtype) -> ops.Requantization:
    low, high = limits(dtype)
    return ops.Requantization("double", np.array(scale), 0, int(low), int(high), dtype)


def _padded_average(b: Rewriter, node: Node, op: ops.AveragePool, x: Value) -> Value | None:
    """The NPU's own divisor at the border is not TFLite's, so each size of window gets a pooling with no padding."""
    if not is_image(node, op) or op.requantization or op.input_zero or own_pads(node, op) == list(NO_PADS):
        return None
    pads = np.maximum(used_pads(node, op), 0)
    counted = np.minimum(pads, np.array(op.counted_pads or 0))
    x = pad_or_crop(b, x, on_every_axis(map(tuple, counted.tolist()), 4))
    geometry = (
        sizes(x.shape[1:3]),
        sizes(node.output.shape[1:3]),
        op.kernel,
        op.strides,
        (pads - counted)[:, 0].tolist(),
    )
    rows, columns = map(_window_runs, *geometry)
    if op.dilations != (1, 1) or len(rows) * len(columns) > _MAX_PIECES or min(run[2] for run in rows + columns) < 1:
        return None

    def piece(*runs: tuple[int, int, int]) -> Value:
        part = x
        for axis, (start, length, _) in enumerate(runs, 1):
            part = b.slice(part, axis, start, length)
        return b.add(ops.AveragePool(op.strides, (1, 1), NO_PADS, tuple(taps for *_, taps in runs)), part)

    return b.concat([b.concat([piece(row, column) for column in columns], 2) for row in rows], 1)


def _window_runs(size: int, count: int, taps: int, stride: int, before: int) -> list[tuple[int, int, int]]:
    """The start, the length and the taps of the whole windows together, and of each that the border cuts."""
    windows = [(max(start, 0), min(start + taps, size)) for start in range(-before, count * stride - before, stride)]
    groups = itertools.groupby(enumerate(windows), lambda item: item[1][1] - item[1][0] == taps or ~item[0])
    runs = ([window for _, window in group] for _, group in groups)
    return [(run[0][0], run[-1][1] - run[0][0], run[0][1] - run[0][0]) for run in runs]


def _unsigned_average(b: Rewriter, node: Node, op: ops.AveragePool, x: Value) -> Value | None:
    """Its halves round up, and those of the NPU's int8 away from zero. With taps of 4, two roundings equal one."""
    if x.dtype != UINT8 or not is_image(node, op) or op.requantization or op.input_zero:
        return None
    if own_pads(node, op) != list(NO_PADS):
        return None
    taps = np.full(op.kernel, 4)
    return filtered(b, x, taps, ops.Conv(op.strides, op.dilations, NO_PADS, 1, 0, scaling(1 / taps.sum(), UINT8)))


def _rescale(b: Rewriter, node: Node, op: ops.Cast, _: Value) -> Value | None:
    """A change of format, or a mean whose multiplier no MEAN has, is a depthwise convolution or a product with 1."""
    found = scales.rescaling_behind(node.output)
    if not found or found.multiplier < 1 << 30 or (found.axes and scales.of_mean(node.output, found)):
        return None
    rule = ops.Requantization("double", np.array(found.scale), found.zero, found.low, found.high, op.dtype)
    x = b.new(found.x)
    if x.dtype == INT16:
        if found.axes or found.offset:
            return None
        y = b.add(ops.QuantizedArithmetic("mul", (0, 0), rule), x, b.constant(1, INT16))
    elif layout := summed_image(found) if found.axes else (as_image(x.shape), ()):
        image, axes = layout
        taps = np.ones([image[axis] if axis in axes else 1 for axis in (1, 2)])
        y = filtered(b, b.reshape(x, image), taps, replace(SLIDING, requantization=rule), found.offset)
    else:
        return None
    y.quantization = node.output.quantization
    return b.reshape(y, node.output.shape)


RULES: list[Rule] = [_padded_average, _unsigned_average, _rescale]

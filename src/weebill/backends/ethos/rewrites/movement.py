"""Resizes, repeats, gathers and strided slices, from the moves that the NPU has."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weebill.backends.ethos import scales
from weebill.backends.ethos.rewrites.averages import SLIDING, filtered, scaling
from weebill.backends.ethos.shapes import around, sizes
from weebill.ir import ops
from weebill.ir.graph import Dim, Node, Quantization, Value, dims
from weebill.ir.ops.dtypes import BYTES, INT8, INT32
from weebill.ir.ops.movement import with_size
from weebill.passes.rewrite import Rewriter, Rule

RESIZE_FACTORS = 2, 4, 8
_COPIES = 8  # in one concatenation
_MAX_SELECTED_FROM = 256  # channels: the multiplications grow with their square


def _enlarged(b: Rewriter, x: Value, factors: list[int]) -> Value:
    batch, height, width, channels = sizes(x.shape)
    down, across = factors
    if down == across and down in RESIZE_FACTORS and height * width > 1:
        tall = b.reshape(x, (1, batch * height, width, channels))
        y = b.add(ops.Resize((batch * height * down, width * across), "nearest_floor", "asymmetric"), tall)
        return b.reshape(y, (batch, height * down, width * across, channels))
    wide = b.reshape(_repeated(b, x, 3, across), (batch, height, width * across, channels))
    return b.reshape(_repeated(b, wide, 2, down), (batch, height * down, width * across, channels))


def is_plain_enlargement(op: ops.Resize, x: Value) -> bool:
    is_plain = (op.mode, op.coordinates, op.scales, x.shape[0]) == ("nearest_floor", "asymmetric", (0, 0), 1)
    return is_plain and any(op.sizes == (x.shape[1] * factor, x.shape[2] * factor) for factor in RESIZE_FACTORS)


def _nearest(b: Rewriter, node: Node, op: ops.Resize, x: Value) -> Value | None:
    """By any whole factors. That includes an interpolation of a single pixel."""
    factors = []
    for axis, (source, size) in enumerate(zip(sizes(x.shape[1:3]), sizes(op.sizes), strict=True), 1):
        taken, _, parts = op.samples(axis, source)
        if size % source or (op.mode.startswith("linear") and parts.any()):
            return None
        factors.append(size // source)
        if not np.array_equal(taken, np.arange(size) // factors[-1]):
            return None
    if factors == [1, 1] or (is_plain_enlargement(op, x) and x.shape[1:3] != (1, 1)):
        return None
    return _enlarged(b, x, factors)


def _bilinear(b: Rewriter, node: Node, op: ops.Resize, x: Value) -> Value | None:
    """Repeated pixels under a box filter. Vela's own form rounds otherwise than TFLite."""
    if op.mode != "linear_q10" or x.dtype not in BYTES:
        return None
    down, across = (_box_filter(op, axis, dims.as_int(x.shape[axis])) for axis in (1, 2))
    if not down or not across:
        return None
    axes = [(1, down, down.reach(op.sizes[0])), (2, across, across.reach(op.sizes[1]))]
    for axis, box, reach in axes:
        size = dims.as_int(x.shape[axis])
        last = [b.slice(x, axis, size - 1, 1)] if box.start + reach > size * box.factor else []
        x = b.concat([*([b.slice(x, axis, 0, 1)] if box.start else []), x, *last], axis)
    x = _enlarged(b, x, [down.factor, across.factor])
    for axis, box, reach in axes:
        x = b.slice(x, axis, box.start % box.factor, reach)
    weights = 2 * np.outer(down.taps, across.taps)  # an even sum passes the first of the two roundings unchanged
    return filtered(b, x, weights, replace(SLIDING, requantization=scaling(1 / weights.sum(), x.dtype)))


class _BoxFilter(NamedTuple):
    factor: int  # how often each pixel is repeated
    taps: list[int]
    start: int  # of the first window

    def reach(self, outputs: Dim) -> int:
        return dims.as_int(outputs) + len(self.taps) - 1


def _box_filter(op: ops.Resize, axis: int, source: int) -> _BoxFilter | None:
    low, _, parts = op.samples(axis, source)
    for factor in (1, *RESIZE_FACTORS):
        steps = np.arange(len(low)) * 1024 // factor
        choices = [(steps, [1] * factor, 0), (steps + 512 // factor - 512, [1, *[2] * (factor - 1), 1], -(factor // 2))]
        for positions, taps, start in choices[:factor]:
            if len(low) <= source * factor and np.array_equal(low * 1024 + parts, positions.clip(0, source - 1 << 10)):
                return _BoxFilter(factor, taps, start)
    return None


def _repeated(b: Rewriter, x: Value, axis: int, count: int) -> Value:
    if count <= _COPIES:
        return b.concat([x] * count, axis)
    return b.concat([_repeated(b, x, axis, count // _COPIES)] * _COPIES + [x] * (count % _COPIES), axis)


def _selected(b: Rewriter, x: Value, channels: np.ndarray) -> Value | None:
    count = dims.as_int(x.shape[-1])
    if x.dtype not in BYTES or count > _MAX_SELECTED_FROM:
        return None
    weights, bias = np.eye(count, dtype=INT8)[channels], np.zeros(len(channels), INT32)
    y = b.add(ops.Conv(requantization=scaling(1.0, x.dtype)), x, b.constant(weights), b.constant(bias))
    y.quantization = Quantization(scales.source_scale(x), 0)
    return y


def _repeat(b: Rewriter, node: Node, op: ops.Expand, x: Value) -> Value | None:
    """The passes give a depthwise layer with a channel multiplier an input whose channels repeat."""
    if x.rank > 1 and x.shape[:-1] == op.shape[:-1]:
        channels = np.arange(dims.as_int(x.shape[-2])).repeat(dims.as_int(op.shape[-1]))
        if y := _selected(b, b.reshape(x, x.shape[:-1]), channels):
            return b.reshape(y, op.shape)
    for axis, (size, full) in reversed(list(enumerate(zip(sizes(x.shape), sizes(op.shape), strict=True)))):
        x = _repeated(b, x, axis, full // size)
    return x


def _gather_channels(b: Rewriter, node: Node, op: ops.Gather, x: Value, indices: Value) -> Value | None:
    size, listed = dims.as_int(x.shape[op.axis]), indices.data
    if op.axis != x.rank - 1 or listed is None or listed.ndim != 1 or listed.min() < -size or listed.max() >= size:
        return None
    return _selected(b, x, listed)


def _softmax(b: Rewriter, node: Node, op: ops.QuantizedSoftmax, x: Value) -> Value | None:
    if op.axis == x.rank - 1:
        return None
    return b.move_axis(b.add(replace(op, axis=x.rank - 1), b.move_axis(x, op.axis, -1)), -1, op.axis)


def _strided_slice(b: Rewriter, node: Node, op: ops.Slice, x: Value) -> Value | None:
    """The first of each group of `step`. Vela 5.2 pads wrongly where it folds a STRIDED_SLICE into a convolution."""
    if op.step < 2 or op.count == 1:
        return None
    _, before, size, after = around(x.shape, op.axis, op.axis)
    start, count = sizes((op.start, op.count))
    whole = min(count, (size - start) // op.step)
    groups = b.reshape(b.slice(x, op.axis, start, whole * op.step), (1, before, whole, op.step * after))
    firsts = b.reshape(b.slice(groups, 3, 0, after), with_size(x.shape, op.axis, whole))
    last = [b.slice(x, op.axis, start + whole * op.step, 1)] if whole < count else []
    return b.concat([firsts, *last], op.axis)


RULES: list[Rule] = [_strided_slice, _nearest, _bilinear, _repeat, _gather_channels, _softmax]

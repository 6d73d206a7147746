"""Operators that rearrange elements by a fixed pattern."""

import itertools
from collections.abc import Sequence

from weebill.formats.counters import is_successor
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Pad
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64
from weebill.ir.ops.movement import with_size


@converts("Transpose")
def _transpose(b: Builder, n: OnnxNode) -> Value:
    return b.transpose(n[0], n.get("perm", range(n[0].rank)[::-1]))


@converts("Concat")
def _concat(b: Builder, n: OnnxNode) -> Value:
    filled = [x for x in n.all if 0 not in x.shape]
    return b.concat(filled or n.all, n.get("axis"))


@converts("Split")
def _split(b: Builder, n: OnnxNode) -> list[Value]:
    x, axis = n[0], b.axis(n.get("axis"), n[0].rank)
    sizes = n.sizes("split", 1, ())
    if not sizes:
        count = n.get("num_outputs", n.outputs)
        b.check.require(count == n.outputs, f"num_outputs is {count}, but it has {n.outputs} outputs")
        part = dims.ceil_divide(x.shape[axis], count)
        sizes = [part] * (count - 1) + [x.shape[axis] - part * (count - 1) if n.opset >= 18 else part]
    *starts, total = itertools.accumulate(sizes, initial=0)
    b.check.same(total, x.shape[axis], "the sum of the parts and the axis")
    return [b.slice(x, axis, start, size) for start, size in zip(starts, sizes, strict=True)]


@converts("Slice")
def _slice(b: Builder, n: OnnxNode) -> Value:
    x = n[0]
    count = dims.as_int(n[1].shape[0]) if n.optional(1) else len(n.get("starts"))
    axes = [b.axis(axis, x.rank) for axis in n.ints("axes", 3, range(count))]
    steps = n.ints("steps", 4, [1] * count)
    b.check.require(0 not in steps, "a step must not be 0")
    if not n.decided(1, 2):
        for index, (axis, step) in enumerate(zip(axes, steps, strict=True)):
            start, end = (Term(b, n[bound]).select(0, index).cast(INT64) for bound in (1, 2))
            x = _slice_by_data(b, x, axis, start, end, step)
        return x
    for axis, first, last, step in zip(axes, n.sizes("starts", 1), n.sizes("ends", 2), steps, strict=True):
        size, backward = x.shape[axis], step < 0
        span = _span(first, last, size, backward)
        first, length = _clamped(first, size, 0, size - backward), dims.maximum(dims.ceil_divide(span, abs(step)), 0)
        x = b.slice(x, axis, first if length != 0 else 0, length, step if length not in (0, 1) else 1)
    return x


def _span(first: Dim, last: Dim, size: Dim, backward: bool) -> Dim:
    """From end to end of a slice, and 0 or less if it is empty.

    It names `size` as seldom as it can: a formula that names it twice doubles in length with each further slice.
    """
    if not backward:
        start, stop = _position(first, size, 0, size), _position(last, size, 0, size)
        return dims.minimum(stop, size) - dims.maximum(start, 0)
    stop = dims.maximum(_position(last, size, -1, size - 1), -1)
    return (size - 1 if first == -1 else dims.minimum(_clamped(first, size, 0, size - 1), size - 1)) - stop


def _position(index: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    if isinstance(index, int) and abs(index) >= dims.MAX_SIZE // 4:  # how exporters write "to the end"
        return high if index > 0 else low
    is_negative = dims.minimum(dims.maximum(-index, 0), 1)
    return index + is_negative * size


def _clamped(index: Dim, size: Dim, low: Dim, high: Dim) -> Dim:
    return dims.maximum(dims.minimum(_position(index, size, low, high), high), low)


def _slice_by_data(b: Builder, x: Value, axis: int, start: Term, end: Term, step: int) -> Value:
    size, backward = x.shape[axis], step < 0
    if step == 1 and is_successor(end.value, start.value):
        # x[i : i + 1], as loops have it, keeps a fixed shape. Where it would be empty, the run fails.
        return Term(b, x).take(axis, start.where(~start.map("equal", -1), size).reshape([1])).value
    start = (start + size).where(start < 0, start).clip(0, size - backward)
    end = (end + size).where(end < 0, end).clip(-backward, size - backward)
    length = ((start - end if backward else end - start) + (abs(step) - 1)) / abs(step)
    indices = positions(b, dims.ceil_divide(size, abs(step))) * step + start
    return Term(b, x).take(axis, Term(b, b.trim(indices.value, 0, length.map("max", 0).value))).value


@converts("Tile")
def _tile(b: Builder, n: OnnxNode) -> Value:
    x, repeats = n[0], n.sizes("repeats", 1)
    b.check.require(len(repeats) == x.rank, f"repeats must have {x.rank} elements")
    for axis, (size, times) in enumerate(zip(x.shape, repeats, strict=True)):
        if times != 1:
            outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis:])
            copies = b.expand(b.reshape(x, (outer, 1, inner)), (outer, times, inner))
            x = b.reshape(copies, with_size(x.shape, axis, size * times))
    return x


@converts("Pad")
def _pad(b: Builder, n: OnnxNode) -> Value:
    x, mode = n[0], n.choice("mode", ("constant", "reflect", "edge", "wrap"))
    axes, amounts = n.ints("axes", 3, range(x.rank)), n.sizes("pads", 1)
    b.check.require(len(amounts) == 2 * len(axes), f"pads must have {2 * len(axes)} elements")
    pads: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        pads[b.axis(axis, x.rank)] = before, after
    if mode == "constant":
        given = n.optional(2)
        fill = b.reshape(given, ()) if given and 0 not in given.shape else b.constant(n.get("value", 0), x.dtype)
        return pad(b, x, pads, fill)
    x = pad(b, x, [(dims.minimum(before, 0), dims.minimum(after, 0)) for before, after in pads])
    for axis, (before, after) in enumerate(pads):
        x = _extend(b, x, axis, dims.maximum(before, 0), dims.maximum(after, 0), mode)
    return x


def pad(b: Builder, x: Value, pads: Sequence[tuple[Dim, Dim]], fill: Value | None = None) -> Value:
    """Pad the first axes with a scalar, 0 by default. A negative amount crops."""
    pads = [*pads, *[(0, 0)] * (x.rank - len(pads))]
    grown = tuple((dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in pads)
    shape = [size + before + after for size, (before, after) in zip(x.shape, pads, strict=True)]
    if any(pair != (0, 0) for pair in grown):
        x = b.add(Pad(grown), x, fill or b.constant(0, x.dtype))
    for axis, (before, _) in enumerate(pads):
        x = b.slice(x, axis, dims.maximum(-before, 0), shape[axis])
    return x


def _extend(b: Builder, x: Value, axis: int, before: Dim, after: Dim, mode: str) -> Value:
    size = x.shape[axis]
    if before == after == 0:
        return x
    if mode == "edge" or size == 1:
        ends = ((0, before), (size - 1, after))
        head, tail = (b.expand(b.slice(x, axis, at, 1), with_size(x.shape, axis, count)) for at, count in ends)
    elif dims.bounds(dims.maximum(before, after) - size)[0] >= 0:  # it goes round more than once
        offsets = positions(b, size + before + after) - before
        indices = offsets % size if mode == "wrap" else abs((offsets + (size - 1)) % (2 * size - 2) - (size - 1))
        return Term(b, x).take(axis, indices).value
    elif mode == "wrap":
        head, tail = b.slice(x, axis, size - before, before), b.slice(x, axis, 0, after)
    else:
        head, tail = b.slice(x, axis, before, before, -1), b.slice(x, axis, size - 2, after, -1)
    return b.concat([part for part in (head, x, tail) if part.shape[axis] != 0], axis)


@converts("DepthToSpace")
def _depth_to_space(b: Builder, n: OnnxNode) -> Value:
    """Between two transposes, so that in a channels-last network it is a single move."""
    (batch, channels, height, width), block = n[0].shape, n.get("blocksize")
    depth, x = channels // block**2, b.move_axis(n[0], 1, -1)
    if n.choice("mode", ("DCR", "CRD"), "DCR") == "DCR":
        x = b.transpose(b.reshape(x, (batch, height, width, block, block, depth)), (0, 1, 3, 2, 4, 5))
    else:
        x = b.transpose(b.reshape(x, (batch, height, width, depth, block, block)), (0, 1, 4, 2, 5, 3))
    return b.move_axis(b.reshape(x, (batch, height * block, width * block, depth)), -1, 1)


@converts("SpaceToDepth")
def _space_to_depth(b: Builder, n: OnnxNode) -> Value:
    (batch, channels, height, width), block = n[0].shape, n.get("blocksize")
    x = b.reshape(b.move_axis(n[0], 1, -1), (batch, height // block, block, width // block, block, channels))
    x = b.transpose(x, (0, 1, 3, 2, 4, 5) if n.choice("mode", ("DCR", "CRD"), "DCR") == "DCR" else (0, 1, 3, 5, 2, 4))
    return b.move_axis(b.reshape(x, (*x.shape[:3], channels * block**2)), -1, 1)

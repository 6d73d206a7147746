"""Operators that rearrange elements by a fixed pattern."""

from __future__ import annotations

from weebill.formats.data_sizes import as_signed_size, as_size
from weebill.formats.movement import depth_to_space, extend, is_successor, pad_or_crop, space_to_depth, split, tile
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64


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
    sizes = n.any_sizes(b, "split", 1, ())
    if not sizes:
        count = n.get("num_outputs", n.outputs)
        b.check.require(count == n.outputs, f"num_outputs is {count}, but it has {n.outputs} outputs")
        part = dims.ceil_divide(x.shape[axis], count)
        sizes = [part] * (count - 1) + [x.shape[axis] - part * (count - 1) if n.opset >= 18 else part]
    return split(b, x, axis, sizes)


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
    return tile(b, n[0], n.any_sizes(b, "repeats", 1))


@converts("Pad")
def _pad(b: Builder, n: OnnxNode) -> Value:
    x, mode = n[0], n.choice("mode", ("constant", "reflect", "edge", "wrap"))
    axes, amounts = n.ints("axes", 3, range(x.rank)), n.elements(b, "pads", 1)
    b.check.require(len(amounts) == 2 * len(axes), f"pads must have {2 * len(axes)} elements")
    given = n.optional(2) if mode == "constant" else None
    fill = b.reshape(given, ()) if given and 0 not in given.shape else b.constant(n.get("value", 0), x.dtype)
    pads: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for axis, before, after in zip(axes, amounts[: len(axes)], amounts[len(axes) :], strict=True):
        axis = b.axis(axis, x.rank)
        if isinstance(before, Term) or isinstance(after, Term):
            x = _pad_by_data(b, x, axis, before, after, mode, fill)
        else:
            pads[axis] = before, after
    return _padded(b, x, pads, mode, fill)


def _pad_by_data(
    b: Builder, x: Value, axis: int, before: Dim | Term, after: Dim | Term, mode: str, fill: Value
) -> Value:
    """The axis gets a size of its own, because a product of several sums of amounts would be too long a formula."""
    size = as_size(b, Term(b, b.size(x.shape[axis])) + before + after)
    pads: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    pads[axis] = as_signed_size(b, before), as_signed_size(b, after)
    return b.slice(_padded(b, x, pads, mode, fill), axis, 0, size)


def _padded(b: Builder, x: Value, pads: list[tuple[Dim, Dim]], mode: str, fill: Value) -> Value:
    if mode == "constant":
        return pad_or_crop(b, x, pads, fill)
    x = pad_or_crop(b, x, [(dims.minimum(before, 0), dims.minimum(after, 0)) for before, after in pads])
    for axis, (before, after) in enumerate(pads):
        x = _extend(b, x, axis, dims.maximum(before, 0), dims.maximum(after, 0), mode)
    return x


def _extend(b: Builder, x: Value, axis: int, before: Dim, after: Dim, mode: str) -> Value:
    size = x.shape[axis]
    if before == after == 0 or mode == "edge" or size == 1:
        return extend(b, x, axis, before, after, "edge")
    if dims.bounds(dims.maximum(before, after) - size)[0] < 0:
        return extend(b, x, axis, before, after, mode)
    offsets = positions(b, size + before + after) - before  # it goes round more than once
    indices = offsets % size if mode == "wrap" else abs((offsets + (size - 1)) % (2 * size - 2) - (size - 1))
    return Term(b, x).take(axis, indices).value


@converts("DepthToSpace", "SpaceToDepth")
def _shuffle_pixels(b: Builder, n: OnnxNode) -> Value:
    """Between two transposes, so that in a channels-last network it is a single move."""
    b.check.require(n[0].rank == 4, "its input must have rank 4")
    move = depth_to_space if n.kind == "DepthToSpace" else space_to_depth
    by_channel = n.choice("mode", ("DCR", "CRD"), "DCR") == "CRD"
    return b.move_axis(move(b, b.move_axis(n[0], 1, -1), n.get("blocksize"), by_channel), -1, 1)

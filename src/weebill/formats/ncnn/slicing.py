"""Layers that cut tensors, join them or pad them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from weebill.formats.movement import extend, flatten, pad
from weebill.formats.ncnn import expressions
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.param import UNSET, ArrayParameter
from weebill.formats.ncnn.tensors import at_rank, per_channel
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.support.errors import UnsupportedError

OFFSETS: dict[str, Any] = {
    "woffset": (0, 0),
    "hoffset": (1, 0),
    "doffset": (13, 0),
    "coffset": (2, 0),
    "starts": (9, ArrayParameter.INTEGERS),
    "axes": (11, ArrayParameter.INTEGERS),
}
BORDERS = ("constant", "edge", "reflect")


def _by_axis(layer: NcnnLayer, pattern: str) -> list[int]:
    """The parameters for the input's axes, such as hoffset and woffset for "{}offset"."""
    return [getattr(layer.p, pattern.format(axis)) for axis in expressions.LETTERS[layer.x.rank]]


def _axis(b: Builder, x: Value, axis: Dim) -> int:
    return 0 if x.rank == 1 else b.axis(dims.as_int(axis), x.rank)


def _start(start: Dim, size: Dim) -> Dim:
    return 0 if start == UNSET else size + start if dims.bounds(start)[1] < 0 else start


def _end(end: Dim, size: Dim) -> Dim:
    """0 counts from the end too."""
    if end in (UNSET, dims.MAX_SIZE):
        return size
    return size + end if dims.bounds(end)[1] <= 0 else dims.minimum(end, size)


@operator("Concat", axis=(0, 0))
def concat(b: Builder, layer: NcnnLayer) -> Value:
    return b.concat(layer.inputs, _axis(b, layer.x, layer.p.axis))


@operator("Slice", slices=(0, ArrayParameter.INTEGERS), axis=(1, 0), indices=(2, ArrayParameter.INTEGERS))
def slice_layer(b: Builder, layer: NcnnLayer) -> list[Value]:
    p, x, count = layer.p, layer.x, layer.output_count
    axis = _axis(b, x, p.axis)
    size = x.shape[axis]
    enough = len(p.indices) >= count - 1 if p.indices else len(p.slices) >= count
    b.check.require(enough, f"expected slices or indices for {count} outputs")
    start: Dim = 0
    parts = []
    for index in range(count):
        if p.indices:
            length = (size if index == count - 1 else _start(p.indices[index], size)) - start
        else:
            length = (size - start) // (count - index) if p.slices[index] == UNSET else p.slices[index]
        parts.append(b.slice(x, axis, start, length))
        start += length
    return parts


@operator(
    "Crop",
    **OFFSETS,
    outw=(3, 0),
    outh=(4, 0),
    outd=(14, 0),
    outc=(5, 0),
    woffset2=(6, 0),
    hoffset2=(7, 0),
    doffset2=(15, 0),
    coffset2=(8, 0),
    ends=(10, ArrayParameter.INTEGERS),
    starts_expr=(19, ""),
    ends_expr=(20, ""),
    axes_expr=(21, ""),
)
def crop(b: Builder, layer: NcnnLayer) -> Value:
    y = layer.x
    for axis, start, length in _crop_ranges(b, layer):
        b.check.at_least(length, 1, "the cropped size")
        y = b.slice(y, axis, start, length)
    return y


def _crop_ranges(b: Builder, layer: NcnnLayer) -> Iterator[tuple[int, Dim, Dim]]:
    p, x = layer.p, layer.x
    starts, ends, axes = p.starts, p.ends, p.axes
    if p.starts_expr and p.ends_expr:
        starts, ends, axes = (
            expressions.evaluate(text, layer.inputs) for text in (p.starts_expr, p.ends_expr, p.axes_expr)
        )
    if starts and ends:
        for given, start, end in zip(axes or range(x.rank), starts, ends, strict=False):
            axis = _axis(b, x, given)
            start = _start(start, x.shape[axis])
            yield axis, start, _end(end, x.shape[axis]) - start
    elif len(layer.inputs) > 1:
        if p.woffset == UNSET:
            raise UnsupportedError("a region that comes from the data of another input")
        like, offsets = layer.inputs[1], _by_axis(layer, "{}offset")
        for axis, letter in enumerate(expressions.LETTERS[x.rank]):
            keeps_channels = letter == "c" and like.rank != x.rank
            yield axis, offsets[axis], x.shape[0] if keeps_channels else expressions.size_of(like, letter)
    else:
        limits = zip(*(_by_axis(layer, pattern) for pattern in ("{}offset", "{}offset2", "out{}")), strict=True)
        for axis, (start, after, most) in enumerate(limits):
            left = x.shape[axis] - start - after
            yield axis, start, left if most == UNSET else dims.minimum(most, left)


@operator("CopyTo", **OFFSETS)
def copy_to(b: Builder, layer: NcnnLayer) -> Value:
    x, p = layer.x, layer.p
    patch = b.with_rank(layer.input(1), x.rank)
    if patch.shape == x.shape:
        return patch
    starts: list[Dim] = [0] * x.rank if p.starts else [*_by_axis(layer, "{}offset")]
    for given, start in zip(p.axes or range(x.rank), p.starts, strict=False):
        starts[_axis(b, x, given)] = _start(start, x.shape[_axis(b, x, given)])
    return _pasted(b, x, patch, starts, 0)


def _pasted(b: Builder, x: Value, patch: Value, starts: Sequence[Dim], axis: int) -> Value:
    if axis == x.rank:
        return patch
    start, end = starts[axis], starts[axis] + patch.shape[axis]
    middle = _pasted(b, b.slice(x, axis, start, patch.shape[axis]), patch, starts, axis + 1)
    parts = [b.slice(x, axis, 0, start), middle, b.slice(x, axis, end, x.shape[axis] - end)]
    return b.concat([part for part in parts if part.shape[axis] != 0], axis)


def bordered(b: Builder, x: Value, pads: Sequence[tuple[int, int]], border: str, fill: float = 0.0) -> Value:
    if border == "constant":
        return pad(b, x, pads, fill)
    for axis, (before, after) in enumerate(pads):
        x = extend(b, x, axis, before, after, border)
    return x


@operator(
    "Padding",
    keeps_channels=True,
    top=(0, 0),
    bottom=(1, 0),
    left=(2, 0),
    right=(3, 0),
    type=(4, 0),
    value=(5, 0.0),
    per_channel_pad_data_size=(6, 0),
    front=(7, 0),
    behind=(8, 0),
)
def padding(b: Builder, layer: NcnnLayer) -> Value:
    p = layer.p
    fills = layer.weights.raw(p.per_channel_pad_data_size) if p.per_channel_pad_data_size else None
    x, border = layer.x, layer.choice("type", BORDERS)
    pads = [(0, 0), (p.front, p.behind), (p.top, p.bottom), (p.left, p.right)][-x.rank :]
    y = bordered(b, x, pads, border, p.value)
    if fills is None or border != "constant" or x.rank < 3:
        return y
    inside = pad(b, b.expand(b.constant(np.True_), x.shape), pads, False)
    return b.map("where", inside, y, per_channel(b, fills[: dims.as_int(y.shape[0])], x.rank))


@operator("Diag", diagonal=(0, 0))
def diag(b: Builder, layer: NcnnLayer) -> Value:
    """A vector becomes a matrix's diagonal, and a matrix gives its diagonal."""
    x, above, below = layer.x, max(layer.p.diagonal, 0), max(-layer.p.diagonal, 0)
    if x.rank == 1:
        index = positions(b, x.shape[0])
        matrix = Term(b, x).where(index.reshape((-1, 1)).map("equal", index), 0)
        return pad(b, matrix.value, [(below, above), (above, below)])
    height, width = at_rank(b, x, 2).shape
    index = positions(b, dims.minimum(height - below, width - above))
    return (index * (width + 1) + (below * width + above)).look_up(flatten(b, x)).value

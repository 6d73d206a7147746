"""Buffers, and the strided views of them that operations work on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from weebill.ir.graph import Dim, Shape, dims
from weebill.ir.ops.movement import inverse, permute, with_size
from weebill.passes import axes
from weebill.program.tables import Place

SMALL_PLANE, SHORT_AXIS, LONG_AXIS = 128, 4, 16


def at_capacity(dim: Dim) -> Dim:
    """The largest that a size can be, whatever the counts that have a capacity."""
    return _bound(dim, upper=True)


def _bound(dim: Dim, upper: bool) -> Dim:
    """A size may fall as a length grows: the rest of an axis does."""
    if not dims.has_capacities([dim]):
        return dim
    terms = dims.terms_of(dim)
    return sum(c * dims.product(_atom_bound(atom, upper == (c > 0)) for atom in atoms) for atoms, c in terms)


def _atom_bound(atom: dims.Atom, upper: bool) -> Dim:
    if atom.kind == "symbol":
        return dims.symbol(atom.text)
    if atom.grows:
        return dims.growing_count(atom.text)
    if atom.kind == "count":
        return at_capacity(atom.arguments[0]) if upper else 0
    a, b = atom.arguments
    if atom.kind == "div":
        return _bound(a, upper) // dims.maximum(_bound(b, not upper), 1)
    return (dims.minimum if atom.kind == "min" else dims.maximum)(_bound(a, upper), _bound(b, upper))


@lru_cache(maxsize=4096)
def typical(dim: Dim, size: int = axes.TYPICAL_SIZE) -> int:
    """A number to choose by, where only the speed or the memory depends on the choice."""
    return axes.typical(at_capacity(dim), size)


@dataclass(eq=False)
class Buffer:
    place: Place
    size: Dim  # in bytes
    data: np.ndarray | None = None  # of weights, or a state's first contents
    offset: Dim = 0  # in its place, if it was read from a file
    rows: Dim = 0  # of a state that grows or slides: see `tables.Buffer`
    origin: Dim = 0


@dataclass(frozen=True)
class View:
    """The offset and the strides count elements. An axis of size 1 has stride 0."""

    buffer: Buffer
    dtype: np.dtype
    shape: Shape
    strides: Shape
    offset: Dim = 0

    def __post_init__(self) -> None:
        strides = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)

    @staticmethod
    def new(dtype: np.dtype, shape: Sequence[Dim], place: Place = Place.ARENA) -> View:
        size = dims.product(map(at_capacity, shape)) * dtype.itemsize
        return View(Buffer(place, size), dtype, tuple(shape), _dense_strides(shape))

    @staticmethod
    def of(data: np.ndarray, place: Place = Place.WEIGHTS) -> View:
        view = View.new(data.dtype, data.shape, place)
        view.buffer.data = np.ascontiguousarray(data)
        return view

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_dense(self) -> bool:
        return self == replace(self, strides=_dense_strides(self.shape))

    @property
    def has_unit_stride(self) -> bool:
        """On the last axis."""
        return not self.shape or self.shape[-1] == 1 or self.strides[-1] == 1

    @property
    def memory_order(self) -> tuple[int, ...]:
        """The axes from the outermost to the innermost. Those that do not move keep their places."""
        moving = [axis for axis, stride in enumerate(self.strides) if stride != 0]
        ranked = iter(sorted(moving, key=lambda axis: -abs(typical(self.strides[axis]))))
        return tuple(next(ranked) if axis in moving else axis for axis in range(self.rank))

    def array(self) -> np.ndarray:
        """The elements of a constant, without a copy."""
        assert self.buffer.data is not None
        size, memory = self.dtype.itemsize, self.buffer.data.reshape(-1).view(np.uint8)
        shape, strides = list(map(dims.as_int, self.shape)), [size * dims.as_int(stride) for stride in self.strides]
        return np.ndarray(shape, self.dtype, memory, size * dims.as_int(self.offset), strides)

    def transposed(self, order: tuple[int, ...]) -> Self:
        return replace(self, shape=permute(self.shape, order), strides=permute(self.strides, order))

    def sliced(self, axis: int, start: Dim, count: Dim, step: int = 1) -> Self:
        stride = self.strides[axis]
        shape, strides = with_size(self.shape, axis, count), with_size(self.strides, axis, stride * step)
        return replace(self, shape=shape, strides=strides, offset=self.offset + start * stride)

    def broadcast(self, shape: Shape) -> Self:
        """Also gives a view the other spelling of sizes that the graph's conditions make equal."""
        return replace(self, shape=shape, strides=(0,) * (len(shape) - self.rank) + self.strides)

    def reshaped(self, shape: Sequence[Dim]) -> Self | None:
        """None if that takes a copy."""
        if self.is_dense or 0 in shape:
            return replace(self, shape=tuple(shape), strides=_dense_strides(shape))
        runs = _runs(self.shape, self.strides)
        strides: list[Dim] = []
        left: Dim = 1
        stride: Dim = 0
        for size in reversed(shape):
            if size != 1 and left == 1:
                if not runs:
                    return None
                left, stride = runs.pop()
            if (rest := dims.exact_quotient(left, size)) is None:
                return None
            strides.insert(0, stride)
            left, stride = rest, stride * size
        return None if runs or left != 1 else replace(self, shape=tuple(shape), strides=tuple(strides))

    def as_shape(self, *shape: Dim) -> Self:
        """A reshape that is known to need no copy."""
        view = self.reshaped(shape)
        assert view is not None
        return view


def new_in_order(dtype: np.dtype, shape: Shape, order: tuple[int, ...]) -> View:
    return View.new(dtype, permute(shape, order)).transposed(inverse(order))


def simplified(output: View, *inputs: View) -> list[View]:
    """The same elementwise pairing on as few axes as possible, but two or more, in the output's memory order."""
    views = [view.broadcast(output.shape).transposed(output.memory_order) for view in (output, *inputs)]
    shape: list[Dim] = []
    last = -1
    for axis, size in enumerate(views[0].shape):
        if size == 1:
            continue
        merges = shape and all(view.strides[last] == view.strides[axis] * size for view in views)
        shape.append(shape.pop() * size if merges else size)
        last = axis
    return [view.as_shape(*[1] * (2 - len(shape)), *shape) for view in views]


def with_large_planes(views: list[View]) -> list[View]:
    """The runtime takes the last two axes a call at a time. Where they are small, as in a channel shuffle, a very
    short one of them goes to the outside instead. Where that would not do, the nearest long axis comes in."""
    sizes = list(map(typical, views[0].shape))
    axes = range(len(sizes))
    if len(sizes) < 3 or sizes[-1] * sizes[-2] >= SMALL_PLANE:
        return views
    short = min(axes[-2:], key=sizes.__getitem__)
    long = max((axis for axis in axes[:-2] if sizes[axis] >= LONG_AXIS), default=None)
    if sizes[-3] >= SMALL_PLANE and sizes[short] <= SHORT_AXIS:
        order = (short, *(axis for axis in axes if axis != short))
    elif long is not None and sizes[-2] <= SHORT_AXIS:
        order = (*(axis for axis in axes[:-1] if axis != long), long, axes[-1])
    else:
        return views
    return [view.transposed(order) for view in views]


def _dense_strides(shape: Sequence[Dim]) -> Shape:
    return tuple(dims.product(shape[axis + 1 :]) for axis in range(len(shape)))


def _runs(shape: Shape, strides: Shape) -> list[tuple[Dim, Dim]]:
    """The size and the stride of each run of axes that could be one axis."""
    runs: list[tuple[Dim, Dim]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size != 1:
            runs.append((runs.pop()[0] * size if runs and runs[-1][1] == stride * size else size, stride))
    return runs

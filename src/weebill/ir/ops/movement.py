"""Operators that move or make elements without arithmetic. Most become views and cost nothing."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from weebill.ir.graph import Conditions, Dim, Op, Shape, TensorType, Value, dims
from weebill.ir.ops.dtypes import INT64
from weebill.ir.ops.window import Pads


def permute(items: Any, order: tuple[int, ...]) -> Any:
    return tuple(items[axis] for axis in order)


def inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def with_size(shape: Shape, axis: int, *sizes: Dim) -> Shape:
    """The shape with `sizes` in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


class AlongAxis(Op):
    """The base of operators that work along one axis and keep the rank."""

    axis: int

    def check_axis(self, check: Conditions, x: Value) -> None:
        check.require(0 <= self.axis < x.rank, f"axis {self.axis} is out of range for rank {x.rank}")

    def reordered(self, order: tuple[int, ...]) -> Self | None:
        return replace(self, axis=order.index(self.axis))


class Reshape(Op):
    shape: Shape
    moves_only = True

    def infer(self, check: Conditions, x: Value) -> TensorType:
        for size in self.shape:
            check.at_least(size, 0, "a size")
        check.same(dims.product(x.shape), dims.product(self.shape), "the counts of elements before and after")
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(np.array(self.shape, np.int64))


class Squeeze(Op):
    """Gives its input as it is. Where that is a graph's output, each run leaves out the axes that are 1."""

    squeezes = True
    folds_on_import = False

    def infer(self, check: Conditions, x: Value) -> TensorType:
        return x.type

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x


class Transpose(Op):
    order: tuple[int, ...]
    moves_only = True

    def infer(self, check: Conditions, x: Value) -> TensorType:
        check.require(sorted(self.order) == list(range(x.rank)), f"{list(self.order)} is no order of {x.rank} axes")
        return TensorType(x.dtype, permute(x.shape, self.order))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.order)


class Slice(AlongAxis):
    """The `count` elements at `start`, `start + step` and so on. The step may be negative."""

    start: Dim
    count: Dim
    step: int = 1
    moves_only = True

    def infer(self, check: Conditions, x: Value) -> TensorType:
        self.check_axis(check, x)
        check.at_least(self.count, 0, "a slice's length")
        if dims.bounds_unless_empty(self.count)[0] > 0:
            filled = dims.minimum(self.count, 1)
            first, last = (self.start, self.start + (self.count - 1) * self.step)[:: 1 if self.step > 0 else -1]
            check.at_least(first * filled, 0, "a slice's start")
            check.at_least(x.shape[self.axis], (last + 1) * filled, "the sliced axis")
        return TensorType(x.dtype, with_size(x.shape, self.axis, self.count))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.take(dims.as_int(self.start) + self.step * np.arange(dims.as_int(self.count)), self.axis)


class Concat(AlongAxis):
    moves_only = True

    def infer(self, check: Conditions, *inputs: Value) -> TensorType:
        first = inputs[0]
        self.check_axis(check, first)
        shape = list(first.shape)
        for x in inputs[1:]:
            check.require((x.dtype, x.rank) == (first.dtype, first.rank), "inputs must have one type and rank")
            for axis, size in enumerate(x.shape):
                shape[axis] = shape[axis] + size if axis == self.axis else check.same(shape[axis], size)
        return TensorType(first.dtype, tuple(shape))

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        return np.concatenate(inputs, self.axis)


class Expand(Op):
    """Repeats the axes of size 1, and the free ones that come to be 1. The rank stays."""

    shape: Shape
    moves_only = True

    def infer(self, check: Conditions, x: Value) -> TensorType:
        check.require(x.rank == len(self.shape), "the rank must stay")
        for size, target in zip(x.shape, self.shape, strict=True):
            if check.may_stretch(size, target):
                check.same_or_one(size, target)
            elif size != 1:
                check.same(size, target)
            check.at_least(target, 0, "a size")
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, np.array(self.shape, np.int64))

    def reordered(self, order: tuple[int, ...]) -> Self:
        return replace(self, shape=permute(self.shape, order))


class Pad(Op):
    """(x, a scalar to fill with). `pads` holds (before, after) for each axis, never negative."""

    pads: Pads
    moves_only = True

    def infer(self, check: Conditions, x: Value, fill: Value) -> TensorType:
        check.require(len(self.pads) == x.rank, "pads needs a pair for each axis")
        check.require(fill.type == (x.dtype, ()), "the fill must be a scalar of the input's type")
        for before, after in self.pads:
            check.at_least(dims.minimum(before, after), 0, "padding")
        return TensorType(x.dtype, tuple(n + a + b for n, (a, b) in zip(x.shape, self.pads, strict=True)))

    def evaluate(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        return np.pad(x, np.array(self.pads), constant_values=fill)

    def reordered(self, order: tuple[int, ...]) -> Self:
        return replace(self, pads=permute(self.pads, order))


class Dims(Op):
    """Sizes as an int64 vector."""

    sizes: Shape

    def infer(self, check: Conditions, *inputs: Value) -> TensorType:
        return TensorType(INT64, (len(self.sizes),))

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        return np.array(self.sizes, object)


class Iota(Op):
    """0, 1, ... `count - 1` in int64."""

    count: Dim

    def infer(self, check: Conditions, *inputs: Value) -> TensorType:
        check.at_least(self.count, 0, "the count")
        return TensorType(INT64, (self.count,))

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        return np.arange(dims.as_int(self.count))

"""Reads a tensor between its elements, as weighted gathers: for resizing, grid sampling and deformable convolution."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from weebill.formats.terms import Term
from weebill.ir.graph import Dim, dims
from weebill.ir.ops.dtypes import INT64

CUBIC_A = -0.75  # the usual coefficient of the cubic kernel


class Tap(NamedTuple):
    """Along one axis: the whole positions to read, as floats, and their weights."""

    at: Term
    weight: Term

    def zero_outside(self, size: Dim) -> "Tap":
        return Tap(self.at, self.weight.where((self.at >= 0) & (self.at <= size - 1), 0))


def taps_at(at: Term, mode: str) -> list[Tap]:
    """`mode` is nearest, linear or cubic."""
    if mode == "nearest":
        return [Tap(at.map("round"), at.like(1))]
    low = at.map("floor")
    part = at - low
    if mode == "linear":
        return [Tap(low, 1 - part), Tap(low + 1, part)]
    return [Tap(low + offset, _cubic_weight(abs(part - offset), CUBIC_A)) for offset in (-1, 0, 1, 2)]


def from_grid(coordinate: Term, size: Dim, aligns_corners: bool) -> Term:
    """A position in pixels, from one between -1 and 1."""
    unit = coordinate + 1
    return unit / 2 * (size - 1) if aligns_corners else (unit * size - 1) / 2


def weighted_pixels(image: Term, batch: Term, taps: Sequence[list[Tap]]) -> Iterator[Term]:
    """For each combination of taps, the pixels of [batch, *sizes, channels] times the weights. Taps are clamped."""
    *sizes, channels = image.value.shape
    pixels = image.reshape((dims.product(sizes), channels))
    by_axis = [
        # Clamped as floats so that they fit, and as integers because a NaN gets past the first.
        [(tap.at.clip(0, size).cast(INT64).clip(0, size - 1), tap.weight) for tap in axis]
        for axis, size in zip(taps, sizes[1:], strict=True)
    ]
    for corner in itertools.product(*by_axis):
        rows = batch
        for (index, _), size in zip(corner, sizes[1:], strict=True):
            rows = rows * size + index
        weight = functools.reduce(operator.mul, (weight for _, weight in corner))
        yield pixels.take(0, rows) * weight.reshape((*weight.value.shape, 1))


def interpolate(image: Term, batch: Term, taps: Sequence[list[Tap]]) -> Term:
    return functools.reduce(operator.add, weighted_pixels(image, batch, taps))


def resample(
    x: Term, axis: int, at: Term, mode: str, a: float = CUBIC_A, squeeze: float = 1.0, excludes_outside: bool = False
) -> Term:
    """Reads one axis at a vector of positions, in linear or cubic mode. A `squeeze` below 1 widens the kernel."""
    source, (size,) = x.value.shape[axis], at.value.shape
    reach = math.ceil((1 if mode == "linear" else 2) / squeeze)
    x.b.budget.spend(2 * reach)
    column = at.reshape((size, 1))
    taps = column.map("floor") + np.arange(1 - reach, reach + 1)
    distance = abs(taps - column) * squeeze
    weights = (1 - distance).map("max", 0) if mode == "linear" else _cubic_weight(distance, a)
    if excludes_outside:
        weights = Tap(taps, weights).zero_outside(source).weight
    weights = (weights / weights.reduce("sum", [1])).reshape((size, 2 * reach, *[1] * (x.value.rank - axis - 1)))
    return (x.take(axis, taps.clip(0, source - 1).cast(INT64)) * weights).reduce("sum", [axis + 1], keep=False)


def _cubic_weight(distance: Term, a: float) -> Term:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return near.where(distance <= 1, far.where(distance < 2, 0))

"""The real FFT in int16 and int32, with the roundings of KISS FFT, which tflite-micro's sound features rest on.

Each stage divides by its radix, so the result is the transform over its length. Sums wrap.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from weebill.ir.ops.dtypes import INT32, INT64

MAX_LENGTH = 1 << 14


class Arrays:
    """What the transform needs besides arithmetic. A reader overrides it to build the same steps as graph nodes."""

    def shape(self, x: Any) -> Any:
        return x.shape

    def cast(self, x: Any, dtype: np.dtype) -> Any:
        return x.astype(dtype)

    def slice(self, x: Any, axis: int, start: int, count: int, step: int = 1) -> Any:
        return x.take(start + step * np.arange(count), axis)

    def concat(self, parts: Sequence[Any], axis: int) -> Any:
        return np.concatenate(parts, axis)


class Complex(NamedTuple):
    re: Any
    im: Any

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.re + other.re, self.im + other.im)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.re - other.re, self.im - other.im)

    @property
    def times_i(self) -> "Complex":
        return Complex(-self.im, self.re)


def radices(points: int) -> list[int] | None:
    """Of the stages of a complex transform, in the order in which they run. None if a factor is above 5."""
    found = []
    for radix in (4, 2, 3, 5):
        while points % radix == 0:
            found.append(radix)
            points //= radix
    return found[::-1] if points == 1 else None


def rotations(angles: Any, dtype: np.dtype) -> Complex:
    top = np.iinfo(dtype).max
    return Complex(*(np.floor(0.5 + top * wave(angles)).astype(INT64) for wave in (np.cos, np.sin)))


def stage_angles(points: int, radix: int, span: int, leg: int) -> np.ndarray:
    """Of one leg of the `span` butterflies that join transforms of `span` points."""
    return -2 * np.pi * (leg * (points // (radix * span)) * np.arange(span)) / points


def split_angles(points: int) -> np.ndarray:
    """For bins 1 to `points // 2`, where the transform of the even and odd samples is split into that of all."""
    return -np.pi * (np.arange(1, points // 2 + 1) / points + 0.5)


class FixedPointFft:
    """Of rows of `length` real numbers. A spectrum is `length + 2` numbers, real and imaginary in turn."""

    def __init__(self, length: int, dtype: np.dtype, arrays: Arrays) -> None:
        self.points, self.dtype, self.arrays = length // 2, dtype, arrays
        self.bits = 8 * dtype.itemsize - 1

    def forward(self, x: Any) -> Any:
        z = self._transformed(self._pairs(x, self.points), 1)
        first = self._divided(self._part(z, 1, 0, 1), 2)
        even, odd = self._even_and_odd(z, 1)
        zero = first.re - first.re

        def halved(number: Any) -> Any:
            return self.arrays.cast(self.arrays.cast(number, INT32), INT64) >> 1

        low = Complex(halved(even.re + odd.re), halved(even.im + odd.im))
        high = Complex(halved(even.re - odd.re), halved(odd.im - even.im))
        ends = Complex(first.re + first.im, zero), Complex(first.re - first.im, zero)
        return self._interleaved(self._joined([ends[0], *self._mirrored(low, high), ends[1]], 1))

    def inverse(self, spectrum: Any) -> Any:
        z = self._pairs(spectrum, self.points + 1)
        start, end = (self._part(z, 1, index, 1).re for index in (0, self.points))
        first = self._divided(self._wrapped(Complex(start + end, start - end)), 2)
        even, odd = self._even_and_odd(z, -1)
        high = Complex(even.re - odd.re, odd.im - even.im)
        return self._interleaved(self._transformed(self._joined([first, *self._mirrored(even.plus(odd), high)], 1), -1))

    def _even_and_odd(self, z: Complex, sign: int) -> tuple[Complex, Complex]:
        count = self.points // 2
        low, high = self._part(z, 1, 1, count), self._part(z, 1, self.points - 1, count, -1)
        low, high = self._divided(low, 2), self._divided(self._wrapped(Complex(high.re, -high.im)), 2)
        odd = self._product(low.minus(high), rotations(sign * split_angles(self.points), self.dtype))
        return low.plus(high), self._wrapped(odd)

    def _mirrored(self, low: Complex, high: Complex) -> list[Complex]:
        """Bins 1 to `points - 1`. The one in the middle, which is in both, is taken from `high`."""
        count = self.points // 2
        return [self._part(low, 1, 0, (self.points - 1) // 2), self._part(high, 1, count - 1, count, -1)]

    def _transformed(self, z: Complex, sign: int) -> Complex:
        """Stockham's order, on [rows, transforms, points of each], so that no stage permutes anything."""
        rows, span = self.arrays.shape(z.re)[0], 1
        z = Complex(*(part.reshape((rows, self.points, 1)) for part in z))
        for radix in radices(self.points) or []:
            count = self.points // (radix * span)
            legs = [self._divided(self._part(z, 1, leg * count, count), radix) for leg in range(radix)]
            for leg in range(1, radix):
                angles = sign * stage_angles(self.points, radix, span, leg)
                legs[leg] = self._product(legs[leg], rotations(angles, self.dtype))
            turns = [
                rotations(sign * -2 * np.pi * (n * self.points // radix) / self.points, self.dtype) for n in (1, 2)
            ]
            z, span = self._joined(self._butterflies(legs, sign, *turns), 2), span * radix
        return Complex(*(part.reshape((rows, self.points)) for part in z))

    def _butterflies(self, legs: list[Complex], sign: int, turn: Complex, two_turns: Complex) -> list[Complex]:
        match legs:
            case [a, b]:
                return [a.plus(b), a.minus(b)]
            case [a, b, c]:
                total, difference = b.plus(c), b.minus(c)
                middle = a.minus(Complex(total.re >> 1, total.im >> 1))
                side = self._scaled(difference, turn.im).times_i
                return [a.plus(total), middle.plus(side), middle.minus(side)]
            case [a, b, c, d]:
                even, odd, side = a.plus(c), b.plus(d), (d.minus(b) if sign > 0 else b.minus(d)).times_i
                return [even.plus(odd), a.minus(c).plus(side), even.minus(odd), a.minus(c).minus(side)]
        a, b, c, d, e = legs
        outer, inner, outer_gap, inner_gap = b.plus(e), c.plus(d), b.minus(e), c.minus(d)
        near = a.plus(self._scaled(outer, turn.re)).plus(self._scaled(inner, two_turns.re))
        far = a.plus(self._scaled(outer, two_turns.re)).plus(self._scaled(inner, turn.re))
        near_side = self._scaled(outer_gap, turn.im).plus(self._scaled(inner_gap, two_turns.im)).times_i
        far_side = self._scaled(outer_gap, two_turns.im).minus(self._scaled(inner_gap, turn.im)).times_i
        first = a.plus(outer).plus(inner)
        return [first, near.plus(near_side), far.plus(far_side), far.minus(far_side), near.minus(near_side)]

    def _rounded(self, product: Any) -> Any:
        return (product + (1 << (self.bits - 1))) >> self.bits

    def _scaled(self, z: Complex, factor: int) -> Complex:
        return Complex(*(self._rounded(part * int(factor)) for part in z))

    def _divided(self, z: Complex, radix: int) -> Complex:
        return self._scaled(z, ((1 << self.bits) - 1) // radix)

    def _product(self, z: Complex, w: Complex) -> Complex:
        return Complex(self._rounded(z.re * w.re - z.im * w.im), self._rounded(z.re * w.im + z.im * w.re))

    def _wrapped(self, z: Complex) -> Complex:
        return Complex(*(self.arrays.cast(self.arrays.cast(part, self.dtype), INT64) for part in z))

    def _part(self, z: Complex, axis: int, start: int, count: int, step: int = 1) -> Complex:
        """In int64, as all the arithmetic is."""
        return Complex(*(self.arrays.cast(self.arrays.slice(part, axis, start, count, step), INT64) for part in z))

    def _joined(self, pieces: list[Complex], axis: int) -> Complex:
        """In the transform's own type."""
        narrow = ([self.arrays.cast(part, self.dtype) for part in parts] for parts in zip(*pieces, strict=True))
        return Complex(*(self.arrays.concat(parts, axis) for parts in narrow))

    def _pairs(self, x: Any, count: int) -> Complex:
        return Complex(*(self.arrays.slice(x, 1, start, count, 2) for start in (0, 1)))

    def _interleaved(self, z: Complex) -> Any:
        rows, count = self.arrays.shape(z.re)
        return self.arrays.concat([part.reshape((rows, count, 1)) for part in z], 2).reshape((rows, 2 * count))

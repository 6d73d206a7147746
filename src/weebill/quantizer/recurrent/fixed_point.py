"""Fixed-point arithmetic on graph values. Every number knows its largest size, so nothing can overflow."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT16, INT32, INT64

# The largest codes of a narrow and of a wide tensor. Two wide ones almost add up in int32.
NARROW, WIDE = 2**15 - 1, 2**30
_ALIGNED = 2**40  # far beyond any result, and far within int64
_TINY = 2.0**-60


def exponent_for(reach: float, limit: int) -> int:
    """The finest with which codes up to `limit` reach that far."""
    return math.ceil(math.log2(max(reach, _TINY) / limit))


def _holding(bound: int) -> np.dtype:
    assert bound < 2**63
    return INT32 if bound < 2**31 else INT64


@dataclass(frozen=True, eq=False)
class Fixed:
    """The real numbers `codes * 2**exponent`. No input can make a code larger in size than `bound`."""

    codes: Term
    exponent: int
    bound: int

    @staticmethod
    def constant(b: Builder, data: np.ndarray | float, limit: int = NARROW, exponent: int | None = None) -> Fixed:
        """Without an exponent it is as exact as `limit` allows, in the smallest codes that are."""
        real = np.asarray(data, np.float64)
        chosen = exponent_for(np.abs(real).max(initial=0), limit) if exponent is None else exponent
        codes = np.rint(real * 2.0**-chosen).clip(-limit, limit).astype(INT64)
        while exponent is None and codes.any() and not (codes & 1).any():
            codes, chosen = codes >> 1, chosen + 1
        bound = int(np.abs(codes).max(initial=0))
        return Fixed(Term(b, b.constant(codes, _holding(bound))), chosen, bound)

    @property
    def reach(self) -> float:
        return float(self.bound * 2.0**self.exponent)

    def with_room(self, bound: int) -> Term:
        """The codes, in a type that also holds results of that size."""
        return self.codes.cast(_holding(max(bound, self.bound)))

    def at(self, exponent: int, limit: int = _ALIGNED) -> Fixed:
        """Rounded half up, and saturated."""
        if (shift := exponent - self.exponent) < 0:
            shift = min(-shift, limit.bit_length())
            x = self.clipped(((limit - 1) >> shift) + 1)
            return Fixed(x.with_room(x.bound << shift) << shift, exponent, x.bound << shift).clipped(limit)
        shift = min(shift, self.bound.bit_length() + 1)
        half = 1 << shift >> 1
        codes = (self.with_room(self.bound + half) + half) >> shift if shift else self.codes
        return Fixed(codes, exponent, (self.bound + half) >> shift).clipped(limit)

    def clipped(self, limit: int) -> Fixed:
        if self.bound <= limit or (limit == NARROW and self.codes.value.dtype == INT16):
            return self
        return Fixed(self.with_room(0).clip(-limit, limit), self.exponent, limit)

    def fitted(self, limit: int, reach: float = math.inf) -> Fixed:
        """In codes up to `limit`. What lies beyond `reach` may saturate."""
        if self.clipped(limit) is self:
            return self
        return self.at(max(self.exponent, exponent_for(min(reach, self.reach), limit)), limit)

    def aligned(self, other: Fixed, finest: int) -> tuple[Fixed, Fixed]:
        exponent = max(min(self.exponent, other.exponent), finest)
        return self.at(exponent), other.at(exponent)

    def combined(self, function: str, other: Fixed, finest: int) -> Fixed:
        """Add, sub, min or max, with an exponent of at least `finest`."""
        left, right = self.aligned(other, finest)
        bound = left.bound + right.bound if function in ("add", "sub") else max(left.bound, right.bound)
        return Fixed(left.with_room(bound).map(function, right.with_room(bound)), left.exponent, bound)

    def mapped(self, function: str, *numbers: int) -> Fixed:
        """By a function that commutes with scaling, and makes nothing larger."""
        return Fixed(self.with_room(0).map(function, *numbers), self.exponent, self.bound)

    def __mul__(self, other: Fixed) -> Fixed:
        """Exactly. Both must fit 32 bits."""
        bound = self.bound * other.bound
        room = max(bound, self.bound, other.bound)
        return Fixed(self.with_room(room) * other.with_room(room), self.exponent + other.exponent, bound)

    def __truediv__(self, other: Fixed) -> Fixed:
        """By a reciprocal in 64 bits, which a divisor that is broadcast needs only once. Dividing by 0 gives 0."""
        dividend, bits = self.fitted(2**16), 45
        reciprocal = Fixed((1 << bits) / other.codes.cast(INT64), -bits - other.exponent, 1 << bits)
        return dividend * reciprocal

    def summed(self, axes: tuple[int, ...], count: int) -> Fixed:
        bound = self.bound * count
        is_narrow = self.codes.value.dtype == INT16 and _holding(bound) == INT32
        return Fixed((self.codes if is_narrow else self.with_room(bound)).reduce("sum", axes), self.exponent, bound)

    def stored(self, dtype: np.dtype) -> Value:
        return self.codes.cast(dtype).value

"""Python's operators on graph values, so that a decomposition reads as its formula.

On constants they give constants, so one formula can both fill a table and run on the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from weebill.ir.graph import Dim, Expr, Value
from weebill.ir.ops import Gather, Iota
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64
from weebill.ir.ops.requantization import MAX_SCALE, fixed_point, saturation_bound

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "shift_left": 0, "shift_right": 0}


def _operator(function: str, swapped: bool = False) -> Callable[[Term, Any], Term]:
    def apply(self: Term, other: Any) -> Term:
        return self.like(other).map(function, self) if swapped else self.map(function, other)

    return apply


@dataclass(frozen=True, eq=False)
class Term:
    """The other operand may be a Term, a Value, a number, an array or a free dimension."""

    b: Builder
    value: Value

    __array_ufunc__ = None  # makes `array * term` come here

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)  # integers round toward zero
    __mod__ = _operator("mod")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__ = _operator("and"), _operator("or")

    def __neg__(self) -> Term:
        return self.map("neg")

    def __abs__(self) -> Term:
        return self.map("abs")

    def __invert__(self) -> Term:
        return self.map("xor", True if self.value.dtype == BOOL else ~self.value.dtype.type(0))

    def like(self, other: Any) -> Term:
        """An operand as a Term. What has no element type takes this one's."""
        if isinstance(other, Term | Value):
            return Term(self.b, other.value if isinstance(other, Term) else other)
        if isinstance(other, Expr):
            return Term(self.b, self.b.size(other)).cast(self.value.dtype)
        return Term(self.b, self.b.constant(other, self.value.dtype))

    def map(self, function: str, *others: Any) -> Term:
        """Numbers and arrays take the type of the last operand that has one."""
        if len(others) == 1 and isinstance(others[0], int | float) and others[0] == _NEUTRAL.get(function):
            return self
        operands = (self.like(x).value if isinstance(x, Term | Expr) else x for x in others)
        return Term(self.b, self.b.map(function, self.value, *operands))

    def choose(self, then: Any, otherwise: Any) -> Term:
        """By this condition. One of the two must be a Term or a Value."""
        return self.map("where", then, otherwise)

    def where(self, condition: Term, otherwise: Any) -> Term:
        """This where the condition holds."""
        return self.like(condition).choose(self, self.like(otherwise))

    def clip(self, low: Any, high: Any) -> Term:
        if isinstance(low, Term | Value | Expr) or isinstance(high, Term | Value | Expr):
            return self.map("max", low).map("min", high)
        return Term(self.b, self.b.clip(self.value, low, high))

    def cast(self, dtype: Any) -> Term:
        return Term(self.b, self.b.cast(self.value, dtype))

    def as_float(self) -> Term:
        return self.cast(float_type(self.value))

    def reshape(self, shape: Sequence[Dim]) -> Term:
        return Term(self.b, self.b.reshape(self.value, shape))

    def reduce(self, function: str, axes: Sequence[int] = (-1,), keep: bool = True) -> Term:
        return Term(self.b, self.b.reduce(function, self.value, axes, keep))

    def slice(self, axis: int, start: Dim, count: Dim) -> Term:
        return Term(self.b, self.b.slice(self.value, axis, start, count))

    def select(self, axis: int, index: Dim) -> Term:
        return Term(self.b, self.b.select(self.value, axis, index))

    def take(self, axis: int, indices: Term) -> Term:
        return Term(self.b, self.b.add(Gather(axis), self.value, indices.value))

    def look_up(self, table: Value | np.ndarray) -> Term:
        """The table's rows at these indices."""
        return Term(self.b, table if isinstance(table, Value) else self.b.constant(table)).take(0, self)

    def rescaled(self, scale: Any, reach: float = 2**16) -> Term:
        """int32 of at most `reach` in size times a real number, by TFLite's double rounding.

        A result beyond the range of any code stays so, with room for a zero point, but need not be exact.
        """
        if np.all(scale == 1):
            return self
        multiplier, shift = fixed_point(np.minimum(scale, MAX_SCALE))
        bound = saturation_bound(np.where(shift < 0, 0, shift + 1))
        x = self.map("max", -bound).map("min", bound) if np.any((shift >= 0) & (reach > bound)) else self
        return x.times_q31(multiplier, shift)

    def times_q31(self, multiplier: Any, left_shift: Any = 0) -> Term:
        return self.map("multiply_q31", multiplier, left_shift)

    def rounding_shift(self, bits: int) -> Term:
        """`x / 2**bits`, rounded half away from zero."""
        return (self + (self >> 31) + (1 << (bits - 1))) >> bits

    def highest_bit(self) -> Term:
        """`floor(log2(x))` of positive integers, as int32."""
        reached = self.reshape((*self.value.shape, 1)) > 2 ** np.arange(1, 31) - 1
        return reached.cast(INT32).reduce("sum", keep=False)


def float_type(*values: Value) -> np.dtype:
    """The type to compute a real function of these values in."""
    return FLOAT64 if any(x.dtype == FLOAT64 for x in values) else FLOAT32


def along(axis: int, size: Dim, rank: int) -> list[Dim]:
    """The shape of a vector that broadcasts along one axis."""
    return [size if index == axis % rank else 1 for index in range(rank)]


def positions(b: Builder, size: Dim, axis: int = 0, rank: int = 1, dtype: Any = INT64) -> Term:
    """0, 1, ... `size - 1` along one axis."""
    return Term(b, b.add(Iota(size))).cast(dtype).reshape(along(axis, size, rank))

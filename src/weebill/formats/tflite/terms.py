"""Arithmetic on graph values, written as formulas. On constants it gives constants, so one formula can both
fill a table and run on the device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from weebill.errors import Error
from weebill.graph import Dim, Value
from weebill.ops import Gather
from weebill.ops.builder import Builder
from weebill.ops.requantization import fixed_point

Operand: TypeAlias = "Term | Value | np.ndarray | np.number | float"

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "shift_left": 0, "shift_right": 0}


def checked_scale(scale: Any, limit: float = 2.0**30) -> np.ndarray:
    """A real multiplier, in float64."""
    scale = np.asarray(scale, np.float64)
    if not np.all(np.abs(scale) < limit):
        raise Error(f"its scales give the multiplier {scale.max():g}; the limit is {limit:g}")
    return scale


@dataclass(frozen=True)
class Term:
    b: Builder
    value: Value

    def map(self, function: str, *others: Operand) -> Term:
        if len(others) == 1 and isinstance(others[0], int | float) and others[0] == _NEUTRAL.get(function):
            return self
        return self._like(self.b.map(function, self.value, *map(_plain, others)))

    def __add__(self, other: Operand) -> Term:
        return self.map("add", other)

    def __sub__(self, other: Operand) -> Term:
        return self.map("sub", other)

    def __rsub__(self, other: Operand) -> Term:
        return self._like(self.b.map("sub", _plain(other), self.value))

    def __mul__(self, other: Operand) -> Term:
        return self.map("mul", other)

    def __truediv__(self, other: Operand) -> Term:
        """Integers round toward zero."""
        return self.map("div", other)

    def __rtruediv__(self, other: Operand) -> Term:
        return self._like(self.b.map("div", _plain(other), self.value))

    def __lshift__(self, other: Operand) -> Term:
        return self.map("shift_left", other)

    def __rshift__(self, other: Operand) -> Term:
        return self.map("shift_right", other)

    def __lt__(self, other: Operand) -> Term:
        return self.map("less", other)

    def __neg__(self) -> Term:
        return self.map("neg")

    def choose(self, then: Operand, otherwise: Operand) -> Term:
        """By this condition. One of the two must be a Term or a Value."""
        return self.map("where", then, otherwise)

    def cast(self, dtype: np.dtype) -> Term:
        return self._like(self.b.cast(self.value, dtype))

    def clip(self, low: float, high: float) -> Term:
        return self._like(self.b.clip(self.value, low, high))

    def reshape(self, *shape: Dim) -> Term:
        return self._like(self.b.reshape(self.value, shape))

    def slice(self, axis: int, start: Dim, count: Dim) -> Term:
        return self._like(self.b.slice(self.value, axis, start, count))

    def reduce(self, function: str, axes: Sequence[int] = (-1,)) -> Term:
        return self._like(self.b.reduce(function, self.value, axes))

    def look_up(self, table: Value | np.ndarray) -> Term:
        """The table's rows at these indices."""
        rows = table if isinstance(table, Value) else self.b.constant(table)
        return self._like(self.b.add(Gather(0), rows, self.value))

    def rescaled(self, scale: Any) -> Term:
        """int32 times a real number, by TFLite's double rounding."""
        return self if scale == 1 else self.times_q31(*fixed_point(checked_scale(scale)))

    def times_q31(self, multiplier: Operand, left_shift: Operand = 0) -> Term:
        return self.map("multiply_q31", multiplier, left_shift)

    def rounding_shift(self, bits: int) -> Term:
        """`x / 2**bits`, rounded half away from zero."""
        return (self + (self >> 31) + (1 << (bits - 1))) >> bits

    def highest_bit(self) -> Term:
        """`floor(log2(x))` of positive integers, as int32."""
        below = (2 ** np.arange(1, 31) - 1).astype(self.value.dtype)
        reached = self._like(self.b.constant(below)) < self.reshape(*self.value.shape, 1)
        return reached.cast(np.dtype(np.int32)).reduce("sum").reshape(*self.value.shape)

    def _like(self, value: Value) -> Term:
        return Term(self.b, value)


def _plain(operand: Operand) -> Any:
    return operand.value if isinstance(operand, Term) else operand

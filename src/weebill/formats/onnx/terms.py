"""Python's operators on graph values, so that a decomposition reads as its formula."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from weebill.graph import Dim, Expr, Value
from weebill.ops import Gather, Iota
from weebill.ops.builder import Builder
from weebill.ops.dtypes import BOOL, INT64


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
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __mod__ = _operator("mod")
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
            return other if isinstance(other, Term) else Term(self.b, other)
        if isinstance(other, Expr):
            return Term(self.b, self.b.sizes([other])).reshape(()).cast(self.value.dtype)
        return Term(self.b, self.b.constant(other, self.value.dtype))

    def map(self, function: str, *others: Any) -> Term:
        return Term(self.b, self.b.map(function, self.value, *(self.like(other).value for other in others)))

    def where(self, condition: Term, otherwise: Any) -> Term:
        """This where the condition holds."""
        return condition.map("where", self, self.like(otherwise))

    def clip(self, low: Any, high: Any) -> Term:
        return self.map("max", low).map("min", high)

    def cast(self, dtype: Any) -> Term:
        return Term(self.b, self.b.cast(self.value, dtype))

    def reshape(self, shape: Sequence[Dim]) -> Term:
        return Term(self.b, self.b.reshape(self.value, shape))

    def reduce(self, function: str, axes: Sequence[int], keep: bool = True) -> Term:
        return Term(self.b, self.b.reduce(function, self.value, axes, keep))

    def select(self, axis: int, index: Dim) -> Term:
        return Term(self.b, self.b.select(self.value, axis, index))

    def take(self, axis: int, indices: Term) -> Term:
        return Term(self.b, self.b.add(Gather(axis), self.value, indices.value))


def along(axis: int, size: Dim, rank: int) -> list[Dim]:
    """The shape of a vector that broadcasts along one axis."""
    return [size if index == axis % rank else 1 for index in range(rank)]


def positions(b: Builder, size: Dim, axis: int = 0, rank: int = 1, dtype: Any = INT64) -> Term:
    """0, 1, ... `size - 1` along one axis."""
    return Term(b, b.add(Iota(size))).cast(dtype).reshape(along(axis, size, rank))

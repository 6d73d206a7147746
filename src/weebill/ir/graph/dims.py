"""Symbolic dimensions: polynomials over named sizes, floor divisions, minima and maxima.

Every result is in a normal form, so `==` proves two sizes equal. `!=` proves nothing: see `Conditions`.
A result with no symbol left is a plain number.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeAlias

from weebill.support import limits
from weebill.support.errors import LimitError, UnsupportedError

MAX_SIZE = limits.MAX_ELEMENTS

Dim: TypeAlias = "int | Expr"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"


@dataclass(frozen=True, order=True)
class Atom:
    """A factor that is no polynomial. Its text is its identity."""

    text: str
    kind: str = field(compare=False)  # symbol, count, div, min or max
    arguments: tuple[Dim, ...] = field(compare=False)
    bounds: tuple[float, float] = field(compare=False)
    grows: bool = field(compare=False, default=False)  # a count that has no capacity

    @cached_property
    def depth(self) -> int:
        inner = (atom for argument in self.arguments for monomial, _ in terms_of(argument) for atom in monomial)
        return 1 + max((atom.depth for atom in inner), default=0)


@dataclass(frozen=True, repr=False)
class Expr:
    """A sum of monomials, the largest first. A coefficient is a Fraction only on the way to a `floor`."""

    terms: tuple[tuple[Monomial, Any], ...]

    def __add__(self, other: Any) -> Dim:
        return _polynomial([*self.terms, *terms_of(other)])

    def __mul__(self, other: Any) -> Dim:
        return _polynomial((tuple(sorted(m + n)), c * d) for m, c in self.terms for n, d in terms_of(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Any) -> Dim:
        return self + other * -1

    def __rsub__(self, other: Any) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __repr__(self) -> str:
        parts = ["*".join([str(c)] * (c != 1 or not m) + [atom.text for atom in m]) for m, c in self.terms]
        return " + ".join(parts).replace("+ -", "- ")

    @cached_property
    def bounds(self) -> tuple[float, float]:
        low = high = 0.0
        for monomial, coefficient in self.terms:
            ends = [coefficient]
            for atom in monomial:
                ends = [end * bound for end in (min(ends), max(ends)) for bound in atom.bounds]
            low, high = low + min(ends), high + max(ends)
        return low, high

    @cached_property
    def symbols(self) -> frozenset[Atom]:
        found: set[Atom] = set()
        for atom in {atom for monomial, _ in self.terms for atom in monomial}:
            found.update(*([{atom}] if atom.kind in ("symbol", "count") else map(symbols, atom.arguments)))
        return frozenset(found)


def symbol(name: str) -> Expr:
    """A size that the inputs give. It may be 0."""
    return _expr(Atom(name, "symbol", (), (0, MAX_SIZE)))


def count(name: str, capacity: Dim) -> Expr:
    """A size that the data decides while the model runs, from 0 to `capacity`."""
    return _expr(Atom(name, "count", (capacity,), (0, bounds(capacity)[1])))


def growing_count(name: str) -> Expr:
    """A size that the data decides while the model runs. Memory is found for it only then."""
    return _expr(Atom(name, "count", (), (0, MAX_SIZE), grows=True))


def any_integer(name: str) -> Expr:
    return _expr(Atom(name, "symbol", (), (-(2.0**63), 2.0**63)))


def terms_of(dim: Any) -> tuple[tuple[Monomial, Any], ...]:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), dim if isinstance(dim, Fraction) else int(dim)),) if dim else ()


def bounds(dim: Dim) -> tuple[float, float]:
    """Limits that the value never passes."""
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


def bounds_unless_empty(dim: Dim) -> tuple[float, float]:
    """The limits where no input has a size of 0."""
    return bounds(substitute(dim, {atom.text: symbol(atom.text) + 1 for atom in symbols(dim) if atom.kind == "symbol"}))


def minimum(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


def differs(a: Dim, b: Dim) -> Dim:
    """1 or 0."""
    return minimum(maximum(a - b, b - a), 1)


def ceil_divide(a: Dim, b: Dim) -> Dim:
    return (a + b - 1) // b


def floor(dim: Any) -> Dim:
    """Round down a dimension that was multiplied by a Fraction."""
    denominator = math.lcm(*(Fraction(c).denominator for _, c in terms_of(dim)))
    whole = dim * denominator
    return (whole if isinstance(whole, Expr) else int(whole)) // denominator


def fraction(number: float) -> Fraction:
    """The simple ratio that a float32 scale such as 0.7 stands for."""
    return Fraction(float(number)).limit_denominator(1 << 16)


def product(shape: Iterable[Dim]) -> Dim:
    return math.prod(shape)


def is_static(shape: Iterable[Dim]) -> bool:
    return not any(isinstance(dim, Expr) for dim in shape)


def as_int(dim: Dim) -> int:
    """A dimension that must be known by now."""
    if counts([dim]):
        raise UnsupportedError("it needs a fixed size where the data decides one: freeze the inputs that decide it")
    if isinstance(dim, Expr):
        raise UnsupportedError(f"it needs a fixed size where there is {dim}: pin the input's shape")
    return int(dim)


def symbols(dim: Dim) -> set[Atom]:
    """The symbols and counts that a dimension depends on."""
    return set(dim.symbols) if isinstance(dim, Expr) else set()


def counts(sizes: Iterable[Dim]) -> set[Atom]:
    """The lengths that the data decides, among all that these sizes depend on."""
    return {atom for size in sizes if isinstance(size, Expr) for atom in size.symbols if atom.kind == "count"}


def has_capacities(sizes: Iterable[Dim]) -> bool:
    """Whether they depend on a count that does not grow."""
    return not all(atom.grows for atom in counts(sizes))


def substitute(dim: Dim, values: Mapping[str, Dim]) -> Dim:
    """Replace the symbols and counts that `values` names."""
    if not isinstance(dim, Expr):
        return dim
    terms = (c * product(_substitute_atom(atom, values) for atom in monomial) for monomial, c in dim.terms)
    return sum(terms)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if polynomial long division leaves no remainder."""
    quotient: Dim = 0
    if b == 0:
        return None
    divisor, divisor_coefficient = terms_of(b)[0]
    while a != 0:
        monomial, coefficient = terms_of(a)[0]
        left = list(monomial)
        for atom in divisor:
            if atom not in left:
                return None
            left.remove(atom)
        if coefficient % divisor_coefficient:
            return None
        term = _polynomial([(tuple(left), coefficient // divisor_coefficient)])
        quotient, a = quotient + term, a - term * b
    return quotient


def _substitute_atom(atom: Atom, values: Mapping[str, Dim]) -> Dim:
    if atom.kind in ("symbol", "count"):
        return values.get(atom.text, _expr(atom))
    a, b = (substitute(argument, values) for argument in atom.arguments)
    return a // b if atom.kind == "div" else _extreme(atom.kind, a, b)


def _check_limit(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitError(f"the formula of a size is over the limit of {limit} {what}: pin the input's shape")


def _expr(atom: Atom) -> Expr:
    _check_limit(len(atom.text), limits.MAX_SIZE_TEXT, "characters")
    _check_limit(atom.depth, limits.MAX_SIZE_NESTING, "levels")
    return Expr((((atom,), 1),))


def _polynomial(terms: Iterable[tuple[Monomial, Any]]) -> Dim:
    sums: dict[Monomial, Any] = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums.get(monomial, 0) + coefficient
    kept = [(m, int(c) if c == int(c) else c) for m, c in sums.items() if c]
    if not any(monomial for monomial, _ in kept):
        return kept[0][1] if kept else 0
    kept.sort(key=lambda term: (-len(term[0]), term[0]))
    _check_limit(len(kept), limits.MAX_SIZE_TERMS, "terms")
    _check_limit(len(kept[0][0]), limits.MAX_SIZE_FACTORS, "factors")
    _check_limit(max((c.numerator * c.denominator).bit_length() for _, c in kept), limits.MAX_SIZE_BITS, "bits")
    return Expr(tuple(kept))


def _unnested(kind: str, a: Dim, limit: Dim) -> tuple[Dim, Dim]:
    """max(max(x, 0) - 1, 0) is max(x - 1, 0), so that a chain of slices does not nest."""
    if isinstance(a, Expr) and isinstance(limit, int):
        (atom, *others), coefficient = a.terms[0]
        if (atom.kind, others, coefficient) == (kind, [], 1) and isinstance(offset := a - _expr(atom), int):
            for inner, old_limit in (atom.arguments, atom.arguments[::-1]):
                if isinstance(old_limit, int):
                    return inner + offset, (min if kind == "min" else max)(old_limit + offset, limit)
    return a, limit


def _extreme(kind: str, a: Dim, b: Dim) -> Dim:
    a, b = _unnested(kind, *((a, b) if isinstance(a, Expr) else (b, a)))
    low, high = bounds(a - b)
    if high <= 0 or low >= 0:
        return a if (high <= 0) == (kind == "min") else b
    a, b = sorted((a, b), key=str)
    pick = min if kind == "min" else max
    ends = pick(bounds(a)[0], bounds(b)[0]), pick(bounds(a)[1], bounds(b)[1])
    return _expr(Atom(f"{kind}({a}, {b})", kind, (a, b), ends))


def _floor_divide(a: Dim, b: Dim) -> Dim:
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    if isinstance(b, Expr):
        reach = max(map(abs, bounds(a)))
        never_negative = bounds(a)[0] >= 0 and bounds(b)[0] >= 0
        return _expr(Atom(f"(({a})//({b}))", "div", (a, b), (0 if never_negative else -reach, reach)))
    if b < 0:
        return -a // -b
    whole = _polynomial((m, c // b) for m, c in terms_of(a) if not m or c % b == 0)
    rest = a - whole * b
    if not isinstance(rest, Expr):
        return whole
    common = math.gcd(b, *(c for m, c in rest.terms if m))
    if common > 1:
        return whole + _polynomial((m, c // common) for m, c in rest.terms) // (b // common)
    for monomial, coefficient in rest.terms:
        if coefficient == 1 and len(monomial) == 1 and monomial[0].kind == "div":
            inner, divisor = monomial[0].arguments
            if isinstance(divisor, int):
                return whole + (inner + (rest - _expr(monomial[0])) * divisor) // (divisor * b)
    low, high = (int(bound // b) for bound in rest.bounds)
    return whole + (low if low == high else _expr(Atom(f"(({rest})//{b})", "div", (rest, b), (low, high))))

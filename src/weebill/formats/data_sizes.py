"""Sizes that come from a tensor's values."""

from __future__ import annotations

import dataclasses
import functools
import operator

import numpy as np

from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Expr, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64
from weebill.ir.ops.shape_arithmetic import MAX_ELEMENTS, is_small, symbolic_result
from weebill.support.errors import UnsupportedError

MAX_TRACED_DEPTH = 16
_UNKNOWN = "?"  # starts the name of a symbol that stands for one element of the data


class _Tracer:
    """Does shape arithmetic with a symbol for each element of the data, so that the elements beside it stay known."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._traced: dict[Value, Value] = {}

    def trace(self, x: Value, depth: int = 0) -> Value:
        if x.data is not None or x.symbolic is not None or not is_small(x):
            return x
        if x not in self._traced:
            elements = self._computed(x, depth)
            elements = self._unknown(x) if elements is None else elements
            decided = [self._b.decided_sizes.get(element, element) for element in elements.flat]
            self._traced[x] = dataclasses.replace(x, symbolic=np.array(decided, object).reshape(elements.shape))
        return self._traced[x]

    def _computed(self, x: Value, depth: int) -> np.ndarray | None:
        node = x.producer
        if node is None or len(node.outputs) > 1 or depth == MAX_TRACED_DEPTH:
            return None
        # The symbols stand for whole numbers, so floats may only be moved.
        if not node.op.moves_only and any(value.dtype.kind == "f" for value in (x, *node.inputs)):
            return None
        return symbolic_result(node.op, [self.trace(value, depth + 1) for value in node.inputs], x)

    def _unknown(self, x: Value) -> np.ndarray:
        number = self._b.traced_values.setdefault(x, len(self._b.traced_values))
        shape = list(map(dims.as_int, x.shape))
        return np.array([dims.any_integer(f"{_UNKNOWN}{number}{at}") for at in np.ndindex(*shape)]).reshape(shape)


def _formulas(b: Builder, vector: Value) -> list[Dim]:
    traced = _Tracer(b).trace(vector)
    known = traced.symbolic if traced.data is None else traced.data
    if known is None:
        raise UnsupportedError(f"sizes from {vector.name!r}, which must have a fixed length of at most {MAX_ELEMENTS}")
    return [
        size if isinstance(size, Expr) else size.item() if isinstance(size, np.generic) else size for size in known.flat
    ]


def _is_known(formula: Dim) -> bool:
    return not any(atom.text.startswith(_UNKNOWN) for atom in dims.symbols(formula))


def elements(b: Builder, vector: Value) -> list[Dim | Term]:
    """Each element as a number or a formula of sizes, or else as a scalar that the data decides."""
    flat = Term(b, vector).reshape([dims.product(vector.shape)])
    formulas = enumerate(_formulas(b, vector))
    return [formula if _is_known(formula) else flat.select(0, index) for index, formula in formulas]


def as_size(b: Builder, element: Dim | Term) -> Dim:
    """A run fails if the data makes it negative. Elements that are computed alike give the same size."""
    if not isinstance(element, Term):
        return dims.floor(element)
    scalar = element.cast(INT64).reshape([]).value
    (formula,) = _formulas(b, scalar)
    if not _is_known(formula):
        b.decided_sizes[formula] = b.growing_size(scalar)
    return b.decided_sizes.get(formula, formula)


def sizes_in(b: Builder, vector: Value) -> list[Dim]:
    return [as_size(b, element) for element in elements(b, vector)]


def as_signed_size(b: Builder, amount: Dim | Term) -> Dim:
    """It may be negative, so the data gives it as the difference of two sizes."""
    if not isinstance(amount, Term):
        return amount
    return as_size(b, amount.map("max", 0)) - as_size(b, (-amount).map("max", 0))


def new_shape(b: Builder, x: Value, sizes: list[Dim | Term]) -> list[Dim]:
    """For a reshape of `x`. One size may be -1, and the data may decide which."""
    if -1 in sizes or not any(isinstance(size, Term) for size in sizes):
        return [as_size(b, size) for size in sizes]
    given = [size.cast(INT64) if isinstance(size, Term) else Term(b, b.size(size)) for size in sizes]
    # The size that is -1 only changes the sign of the product.
    rest = given[0].like(dims.product(x.shape)) / abs(functools.reduce(operator.mul, given)).map("max", 1)
    pairs = zip(sizes, given, strict=True)
    return [
        as_size(b, rest.where(term.map("equal", -1), term) if isinstance(size, Term) else size) for size, term in pairs
    ]


def range_by_data(start: Term, limit: Term, step: Term) -> Term:
    """`start`, `start + step` and so on, short of `limit`. A step of 0 makes a run fail."""
    b, dtype = start.b, start.value.dtype
    start, limit, step = (term.reshape([]) for term in (start, limit, step))
    if dtype.kind == "f":
        # The limits keep the cast in range. A NaN passes them, and is then told from every count.
        quotient = ((limit - start) / step).map("ceil")
        count = quotient.clip(0, 2.0**62).cast(INT64).where(quotient.map("equal", quotient), -1)
    else:
        span, stride = limit.cast(INT64) - start.cast(INT64), step.cast(INT64)
        if step.value.scalar != 1:
            span = (span * stride.map("sign") + abs(stride) - 1) / abs(stride).map("max", 1)
        count = span.map("max", 0)
    if step.value.scalar is None:
        count = count.where(~step.map("equal", 0), -1)
    return positions(b, as_size(b, count), dtype=dtype) * step + start

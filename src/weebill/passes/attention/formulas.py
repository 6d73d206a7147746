"""A mask as an elementwise formula of small tensors, which can be taken apart without ever being computed whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from weebill.ir.functions import FUNCTIONS
from weebill.ir.graph import Dim, Value
from weebill.ir.ops import Cast
from weebill.ir.ops.dtypes import BOOL, INT64
from weebill.passes.attention.factors import Axis, Factor, Labelled, arranged
from weebill.passes.rewrite import Rewriter


@dataclass(frozen=True)
class Number:
    value: Any  # an int64 may be a free size
    dtype: np.dtype


@dataclass(frozen=True)
class Call:
    function: str  # that of a Map, or "cast"
    operands: tuple[Formula, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Position:
    """The index along one axis, as int64. `indices` holds them."""

    indices: Labelled


@dataclass(frozen=True)
class Before:
    """Whether the key's index is less than `bound`, which is the same for all keys."""

    key: Position
    bound: Formula


Formula = Labelled | Number | Call | Position | Before

TRUE, FALSE = Number(True, BOOL), Number(False, BOOL)


def index(size: Dim) -> Number:
    return Number(size, INT64)


def dtype_of(formula: Formula) -> np.dtype:
    if isinstance(formula, Position | Before):
        return INT64 if isinstance(formula, Position) else BOOL
    return formula.value.dtype if isinstance(formula, Labelled) else formula.dtype


def call(function: str, *operands: Formula) -> Formula:
    dtype = BOOL if FUNCTIONS[function].gives_bool else dtype_of(operands[-1])
    return _simplified(Call(function, operands, dtype))


def cast(x: Formula, dtype: np.dtype) -> Formula:
    return x if dtype_of(x) == dtype else _simplified(Call("cast", (x,), dtype))


def negated(x: Formula) -> Formula:
    return call("xor", x, TRUE)


def parts(formula: Formula) -> Iterator[Formula]:
    """Itself and all that it is made of."""
    yield formula
    if isinstance(formula, Call | Before):
        for operand in formula.operands if isinstance(formula, Call) else (formula.key, formula.bound):
            yield from parts(operand)


def factors_of(formula: Formula) -> set[Factor]:
    tensors = (part.indices if isinstance(part, Position) else part for part in parts(formula))
    return {factor for x in tensors if isinstance(x, Labelled) for factor in x.factors}


def substituted(formula: Formula, replace: Callable[[Formula], Formula | None]) -> Formula:
    if (replacement := replace(formula)) is not None:
        return replacement
    if not isinstance(formula, Call):
        return formula
    operands = tuple(substituted(operand, replace) for operand in formula.operands)
    return _simplified(Call(formula.function, operands, formula.dtype))


def built(b: Rewriter, formula: Formula, groups: Sequence[Axis]) -> Value:
    """A scalar, or a tensor with an axis for each group."""
    match formula:
        case Number(value, dtype):
            return b.constant(value, dtype) if _is_fixed(formula) else b.size(value)
        case Position(indices):
            return arranged(b, indices, groups)
        case Before(key, bound):
            return b.map("less", built(b, key, groups), built(b, bound, groups))
        case Call(function, operands, dtype):
            inputs = [built(b, operand, groups) for operand in operands]
            return b.cast(inputs[0], dtype) if function == "cast" else b.map(function, *inputs)
    return arranged(b, formula, groups)


def _is_fixed(formula: Formula) -> bool:
    return isinstance(formula, Number) and isinstance(formula.value, int | float)


def _simplified(formula: Call) -> Formula:
    function, operands, dtype = formula.function, formula.operands, formula.dtype
    numbers = [x for x in operands if isinstance(x, Number)]
    if all(map(_is_fixed, operands)):
        evaluate = Cast(dtype).evaluate if function == "cast" else FUNCTIONS[function].evaluate
        with np.errstate(all="ignore"):
            result = evaluate(*(np.array(x.value, x.dtype) for x in numbers))
            return Number(np.asarray(result).astype(dtype).item(), dtype)
    if function == "where":
        condition, then, otherwise = operands
        if condition in (TRUE, FALSE) or then == otherwise:
            return then if condition == TRUE else otherwise
        if dtype == BOOL and (then, otherwise) == (TRUE, FALSE):
            return condition
    elif len(operands) == 2 and len(numbers) == 1:
        return _with_number(formula, numbers[0])
    return formula


def _with_number(formula: Call, number: Number) -> Formula:
    function, (first, second) = formula.function, formula.operands
    other = second if first is number else first
    if formula.dtype == BOOL and function in ("and", "or"):
        return other if number.value == (function == "and") else number
    if (function, number.value) in (("add", 0), ("mul", 1)) or (
        function == "sub" and second == Number(0, number.dtype)
    ):
        return other
    if isinstance(other, Call) and other.function == "where" and all(map(_is_fixed, other.operands[1:])):
        condition, *choices = other.operands
        pairs = ((number, x) if first is number else (x, number) for x in choices)
        return call("where", condition, *(call(function, *pair) for pair in pairs))
    is_finite = formula.dtype.kind != "f" or (isinstance(other, Call) and _casts_whole_numbers(other))
    return number if (function, number.value) == ("mul", 0) and is_finite else formula


def _casts_whole_numbers(formula: Call) -> bool:
    return formula.function == "cast" and dtype_of(formula.operands[0]).kind != "f"

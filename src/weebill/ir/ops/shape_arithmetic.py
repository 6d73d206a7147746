"""Follows free dimensions through the small tensors in which models compute their shapes."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from weebill.ir.graph import Expr, Op, Value, dims
from weebill.ir.ops.elementwise import Cast, Map
from weebill.ir.ops.indexing import Gather
from weebill.ir.ops.movement import Dims
from weebill.ir.ops.reduction import Reduce
from weebill.support.errors import LimitError

MAX_ELEMENTS = 64


class _UndecidedError(Exception):
    pass


def symbolic_result(op: Op, inputs: Sequence[Value], result: Value) -> np.ndarray | None:
    """The result's elements as numbers and dimensions, if they follow from those of the inputs."""
    if isinstance(op, Dims):
        return op.evaluate()
    if all(x.symbolic is None for x in inputs) or not all(map(is_small, [*inputs, result])):
        return None
    try:
        return np.asarray(_evaluate(op, [_elements(x) for x in inputs], result.dtype), object)
    except (_UndecidedError, ZeroDivisionError, LimitError):
        return None


def is_small(x: Value) -> bool:
    return dims.is_static(x.shape) and dims.bounds(dims.product(x.shape))[1] <= MAX_ELEMENTS


def _elements(x: Value) -> np.ndarray:
    if x.symbolic is not None:
        return x.symbolic
    if x.data is None or not np.isfinite(x.data).all():
        raise _UndecidedError
    return _each(lambda number: _ratio(number, x.dtype) if x.dtype.kind == "f" else int(number), x.data)


def _ratio(number: float, dtype: np.dtype) -> Fraction:
    ratio = dims.fraction(number)
    if dtype.type(ratio) != dtype.type(number):
        raise _UndecidedError
    return ratio


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _evaluate(op: Op, inputs: list[np.ndarray], dtype: np.dtype) -> Any:
    if isinstance(op, Gather) and not dims.is_static(inputs[1].flat):
        raise _UndecidedError
    if op.moves_only and not op.free_dims:
        return op.evaluate(*inputs)
    if isinstance(op, Reduce) and op.function in ("sum", "prod"):
        return getattr(np, op.function)(inputs[0], op.axes, keepdims=True)
    if isinstance(op, Cast) and dtype.itemsize >= 4:
        return inputs[0] if dtype.kind == "f" else _each(_truncate, inputs[0])
    if isinstance(op, Cast) and dtype.kind == "b":
        return _each(lambda x: 1 - _equal(x, 0), inputs[0])
    if isinstance(op, Map) and op.function in _LOGIC and dtype.kind == "b":
        return _each(_LOGIC[op.function], *inputs)
    if isinstance(op, Map) and op.function == "div":
        return _each(_real_quotient if dtype.kind == "f" else _whole_quotient, *inputs)
    if isinstance(op, Map) and op.function in _FUNCTIONS:
        return _each(_FUNCTIONS[op.function], *inputs)
    raise _UndecidedError


def _toward_zero(x: Any, round_down: Callable[[Any], Any]) -> Any:
    """A function that is known for positive numbers, made odd."""
    low, high = dims.bounds(x)
    if low >= 0 or high <= 0:
        return round_down(x) if low >= 0 else -round_down(-x)
    return dims.maximum(round_down(x), 0) - dims.maximum(round_down(-x), 0)


def _truncate(x: Any) -> Any:
    return x if dims.floor(x) == x else _toward_zero(x, dims.floor)


def _whole_quotient(a: Any, b: Any) -> Any:
    if (exact := dims.exact_quotient(a, b)) is not None:
        return exact
    low, high = dims.bounds(b)
    if low < 0 < high:
        raise _UndecidedError
    return _toward_zero(a, lambda x: x // b) if low >= 0 else -_toward_zero(a, lambda x: x // -b)


def _real_quotient(a: Any, b: Any) -> Any:
    quotient = dims.exact_quotient(a, b) if isinstance(b, Expr) else a * (1 / Fraction(b))
    if quotient is None:
        raise _UndecidedError
    return quotient


def _at_least(a: Any, b: Any) -> Any:
    """1 or 0."""
    return dims.minimum(dims.maximum(dims.floor(a - b) + 1, 0), 1)


def _equal(a: Any, b: Any) -> Any:
    return _at_least(a, b) * _at_least(b, a)


def _whole(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def on_whole_numbers(a: Any, b: Any) -> Any:
        if dims.floor(a) != a or dims.floor(b) != b:
            raise _UndecidedError
        return function(dims.floor(a), dims.floor(b))

    return on_whole_numbers


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "neg": lambda a: -a,
    "abs": lambda a: a * (2 * _at_least(a, 0) - 1),
    "sign": lambda a: _at_least(a, 0) - _at_least(0, a),
    "floor": dims.floor,
    "ceil": lambda a: -dims.floor(-a),
    "mod": _whole(lambda a, b: a % b),
    "fmod": _whole(lambda a, b: a - b * _whole_quotient(a, b)),
    "min": _whole(dims.minimum),
    "max": _whole(dims.maximum),
    "equal": _equal,
    "less": lambda a, b: 1 - _at_least(a, b),
    "less_equal": lambda a, b: _at_least(b, a),
    "where": lambda condition, a, b: b + condition * (a - b),
}

_LOGIC: dict[str, Callable[..., Any]] = {
    "and": lambda a, b: a * b,
    "or": dims.maximum,
    "xor": lambda a, b: a + b - 2 * a * b,
}

"""Follows free dimensions through the small tensors in which models compute their shapes."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from weebill.graph import Expr, Op, Value, dims
from weebill.ops.elementwise import Cast, Map
from weebill.ops.indexing import Gather
from weebill.ops.movement import Dims
from weebill.ops.reduction import Reduce

MAX_ELEMENTS = 64


class _UndecidedError(Exception):
    pass


def symbolic_result(op: Op, inputs: Sequence[Value], result: Value) -> np.ndarray | None:
    """The result's elements as numbers and dimensions, if they follow from those of the inputs."""
    if isinstance(op, Dims):
        return op.evaluate()
    small = all(dims.is_static(x.shape) and dims.bounds(dims.product(x.shape))[1] <= MAX_ELEMENTS for x in inputs)
    if not small or not dims.is_static(result.shape) or all(x.symbolic is None for x in inputs):
        return None
    try:
        return np.asarray(_evaluate(op, [_elements(x) for x in inputs], result.dtype), object)
    except (_UndecidedError, ZeroDivisionError):
        return None


def _elements(x: Value) -> np.ndarray:
    if x.symbolic is not None:
        return x.symbolic
    if x.data is None or not np.isfinite(x.data).all():
        raise _UndecidedError
    return _each(_ratio if x.dtype.kind == "f" else int, x.data)


def _ratio(number: float) -> Fraction:
    ratio = dims.fraction(number)
    if np.float32(ratio) != np.float32(number):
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
    if isinstance(op, Map) and op.function == "div":
        return _each(_real_quotient if dtype.kind == "f" else _whole_quotient, *inputs)
    if isinstance(op, Map) and op.function in _FUNCTIONS:
        return _each(_FUNCTIONS[op.function], *inputs)
    raise _UndecidedError


def _sign(x: Any) -> int:
    """1 if never negative, -1 if never positive."""
    low, high = dims.bounds(x)
    if low < 0 < high:
        raise _UndecidedError
    return 1 if low >= 0 else -1


def _truncate(x: Any) -> Any:
    return x if dims.floor(x) == x else _sign(x) * dims.floor(x * _sign(x))


def _whole_quotient(a: Any, b: Any) -> Any:
    exact = dims.exact_quotient(a, b)
    return exact if exact is not None else (a * _sign(a)) // (b * _sign(b)) * _sign(a) * _sign(b)


def _real_quotient(a: Any, b: Any) -> Any:
    quotient = dims.exact_quotient(a, b) if isinstance(b, Expr) else a * (1 / Fraction(b))
    if quotient is None:
        raise _UndecidedError
    return quotient


def _comparison(always: Callable[[float, float], bool], never: Callable[[float, float], bool]) -> Callable[..., int]:
    def compare(a: Any, b: Any) -> int:
        limits = dims.bounds(a - b)
        if not always(*limits) and not never(*limits):
            raise _UndecidedError
        return int(always(*limits))

    return compare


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
    "abs": lambda a: a * _sign(a),
    "floor": dims.floor,
    "ceil": lambda a: -dims.floor(-a),
    "mod": _whole(lambda a, b: a % b),
    "min": _whole(dims.minimum),
    "max": _whole(dims.maximum),
    "equal": _comparison(lambda low, high: low == high == 0, lambda low, high: low > 0 or high < 0),
    "less": _comparison(lambda low, high: high < 0, lambda low, high: low >= 0),
    "less_equal": _comparison(lambda low, high: high <= 0, lambda low, high: low > 0),
    "where": lambda condition, a, b: a if condition else b,
}

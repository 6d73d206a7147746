"""ncnn's expressions for sizes: lists in prefix notation such as `-1,*(0h,2),//(1w,4)`, where 1w is input 1's width."""

import math
import operator
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from weebill.ir.graph import Dim, Expr, Value, dims
from weebill.support.errors import Error, UnsupportedError

MAX_LENGTH = 255  # ncnn's limit too
LETTERS = {1: "w", 2: "hw", 3: "chw", 4: "cdhw"}  # the names of the axes, by rank


def size_of(x: Value, axis: str) -> Dim:
    """By ncnn's letter. An axis that the blob lacks has size 1."""
    letters = LETTERS[x.rank]
    return x.shape[letters.index(axis)] if axis in letters else 1


def evaluate(text: str, blobs: Sequence[Value]) -> list[Dim]:
    if len(text) > MAX_LENGTH:
        raise Error(f"an expression has {len(text)} characters; the limit is {MAX_LENGTH}")
    stack: list[Any] = []
    for token in reversed(re.findall(r"[^(),\s]+", text)):
        if re.fullmatch(r"[0-9][whdcn]", token) and int(token[0]) < len(blobs):
            stack.append(size_of(blobs[int(token[0])], token[1]))
        elif re.fullmatch(r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]{1,2})?", token):
            stack.append(Fraction(token))
        elif token in _FUNCTIONS and len(stack) >= _FUNCTIONS[token][0]:
            arity, function = _FUNCTIONS[token]
            stack.append(function(*(stack.pop() for _ in range(arity))))
            if max(map(abs, dims.bounds(stack[-1]))) > 1e100:
                raise Error(f"the expression {text!r} overflows")
        else:
            expected = "a number, a size of one of the layer's inputs, or a function with its arguments"
            raise Error(f"in the expression {text!r}, expected {expected}, but found {token!r}")
    return [_truncated(value) for value in reversed(stack)]


def _truncated(value: Any) -> Dim:
    return -dims.floor(-value) if dims.bounds(value)[1] <= 0 else dims.floor(value)


def _divided(a: Any, b: Any) -> Any:
    result = dims.exact_quotient(a, b) if isinstance(b, Expr) else a * (1 / Fraction(b))
    if result is None:
        raise UnsupportedError(f"a division by the free size {b}: pin the input's shape")
    return result


def _floor_divided(a: Any, b: Any) -> Dim:
    return dims.floor(a) // b if isinstance(b, Expr) else _truncated(_divided(a, b))


def _fixed(function: Callable[..., Any], kind: Callable[[Any], Any] = float) -> Callable[..., Fraction]:
    """A function that needs sizes that are known now."""

    def apply(*arguments: Any) -> Fraction:
        return Fraction(function(*(kind(dims.as_int(x) if isinstance(x, Expr) else x) for x in arguments)))

    return apply


def _extreme(fixed: Callable[..., Any], free: Callable[[Dim, Dim], Dim]) -> Callable[[Any, Any], Any]:
    return lambda a, b: fixed(a, b) if dims.is_static([a, b]) else free(dims.floor(a), dims.floor(b))


_MATH = ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "erf", "exp", "log", "log10", "sin", "sinh")
_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "+": (2, operator.add),
    "-": (2, operator.sub),
    "*": (2, operator.mul),
    "/": (2, _divided),
    "//": (2, _floor_divided),
    "max": (2, _extreme(max, dims.maximum)),
    "min": (2, _extreme(min, dims.minimum)),
    "remainder": (2, lambda a, b: a - dims.floor(_divided(a, b)) * b),
    "fmod": (2, lambda a, b: a - _floor_divided(a, b) * b),
    "neg": (1, operator.neg),
    "abs": (1, lambda a: _extreme(max, dims.maximum)(a, -a)),
    "square": (1, lambda a: a * a),
    "trunc": (1, _truncated),
    "floor": (1, dims.floor),
    "ceil": (1, lambda a: -dims.floor(-a)),
    "round": (1, lambda a: dims.floor(a + Fraction(1, 2))),
    "reciprocal": (1, lambda a: _divided(1, a)),
    "sign": (1, _fixed(lambda a: (a > 0) - (a < 0))),
    "rsqrt": (1, _fixed(lambda a: a**-0.5)),
    **{name: (1, _fixed(getattr(math, name))) for name in (*_MATH, "sqrt", "tan", "tanh")},
    **{name: (2, _fixed(getattr(math, name))) for name in ("atan2", "pow")},
    "logaddexp": (2, _fixed(lambda a, b: math.log(math.exp(a) + math.exp(b)))),
    "and": (2, _fixed(operator.and_, int)),
    "or": (2, _fixed(operator.or_, int)),
    "xor": (2, _fixed(operator.xor, int)),
    "lshift": (2, _fixed(lambda a, b: a << b % 32, int)),
    "rshift": (2, _fixed(lambda a, b: a >> b % 32, int)),
}

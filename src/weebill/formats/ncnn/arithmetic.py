"""Elementwise arithmetic and reductions."""

import functools
import math
from collections.abc import Callable

from weebill.formats.ncnn.activations import named, power
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.param import ArrayParameter
from weebill.formats.ncnn.tensors import affine, square
from weebill.formats.size_hints import at_hints
from weebill.ir.graph import Value, dims
from weebill.ir.ops import CumulativeSum, Softmax
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import Error

Unary = Callable[[Builder, Value], Value]


def _same(b: Builder, x: Value) -> Value:
    return x


def _expm1(b: Builder, x: Value) -> Value:
    """By a form that keeps its precision near zero."""
    return b.map("mul", b.map("tanh", affine(b, x, 0.5)), affine(b, b.map("exp", x), 1, 1))


def _log1p(b: Builder, x: Value) -> Value:
    series = b.map("mul", x, affine(b, x, -0.5, 1))
    return b.map("where", b.map("less", b.map("abs", x), 4e-3), series, b.map("log", affine(b, x, 1, 1)))


_UNARY_FORMULAS: dict[str, Unary] = {
    "square": square,
    "rsqrt": lambda b, x: b.map("div", 1, b.map("sqrt", x)),
    "reciprocal": lambda b, x: b.map("div", 1, x),
    "log10": lambda b, x: affine(b, b.map("log", x), 1 / math.log(10)),
    "trunc": lambda b, x: b.map("mul", b.map("sign", x), b.map("floor", b.map("abs", x))),
    "expm1": _expm1,
    "log1p": _log1p,
}
_BINARY_FORMULAS: dict[str, Callable[[Builder, Value, Value], Value]] = {
    "pow": lambda b, x, y: power(b, x, y.scalar) if y.rank == 0 else b.map("pow", x, y),
    "logaddexp": lambda b, x, y: b.map(
        "add", b.map("max", x, y), b.map("softplus", b.map("neg", b.map("abs", b.map("sub", x, y))))
    ),
    "floor_divide": lambda b, x, y: b.map("floor", b.map("div", x, y)),
    "remainder": lambda b, x, y: b.map("sub", x, b.map("mul", y, b.map("round", b.map("div", x, y)))),
}

# By op_type.
UNARY = (
    *("abs", "neg", "floor", "ceil", "square", "sqrt", "rsqrt", "exp", "log", "sin"),
    *("cos", "tan", "asin", "acos", "atan", "reciprocal", "tanh", "log10", "round", "trunc"),
    *("sign", "expm1", "sinh", "asinh", "cosh", "acosh", "atanh", "log1p"),
)
BINARY = (
    *("add", "sub", "mul", "div", "max", "min", "pow", "reversed sub", "reversed div", "reversed pow"),
    *("atan2", "reversed atan2", "fmod", "reversed fmod", "logaddexp"),
    *("floor_divide", "reversed floor_divide", "remainder", "reversed remainder"),
)

# By operation: what is done before, the reduction, and what is done after.
REDUCTIONS: list[tuple[Unary, str, Unary]] = [
    (_same, "sum", _same),
    (named("abs"), "sum", _same),
    (square, "sum", _same),
    (_same, "mean", _same),
    (_same, "max", _same),
    (_same, "min", _same),
    (_same, "prod", _same),
    (named("abs"), "sum", _same),
    (square, "sum", named("sqrt")),
    (_same, "sum", named("log")),
    (named("exp"), "sum", named("log")),
]


@operator("UnaryOp", keeps_channels=True, op_type=(0, 0))
def unary(b: Builder, layer: NcnnLayer) -> Value:
    function = layer.choice("op_type", UNARY)
    return _UNARY_FORMULAS.get(function, named(function))(b, layer.x)


@operator("BinaryOp", keeps_channels=True, op_type=(0, 0), with_scalar=(1, 0), b=(2, 0.0))
def binary(b: Builder, layer: NcnnLayer) -> Value:
    reverse, _, function = layer.choice("op_type", BINARY).rpartition(" ")
    if layer.p.with_scalar:
        x, y = layer.x, b.constant(layer.p.b, FLOAT32)
    else:
        x, y = _aligned(b, layer.x, layer.input(1)), _aligned(b, layer.input(1), layer.x)
    if reverse:
        x, y = y, x
    return _BINARY_FORMULAS[function](b, x, y) if function in _BINARY_FORMULAS else b.map(function, x, y)


def _aligned(b: Builder, x: Value, other: Value) -> Value:
    """Unlike NumPy, ncnn lines shapes up at their first axes. Only a vector that does not fit there goes last."""
    if x.rank == 1 and at_hints(x.shape[0]) != at_hints(other.shape[0]):
        size, first, last = x.shape[0], other.shape[0], other.shape[-1]
        if size in (1, last) or dims.is_static([size, first]):
            return b.with_rank(x, other.rank)
    return b.reshape(x, x.shape + (1,) * (other.rank - x.rank))


@operator("Eltwise", keeps_channels=True, op_type=(0, 0), coeffs=(1, ArrayParameter.REALS))
def eltwise(b: Builder, layer: NcnnLayer) -> Value:
    function = layer.choice("op_type", ("mul", "add", "max"))
    terms = [layer.x, *(b.reshape(x, layer.x.shape) if x.rank != layer.x.rank else x for x in layer.inputs[1:])]
    if function == "add" and layer.p.coeffs:
        b.check.require(len(layer.p.coeffs) >= len(terms), "expected a coefficient for each input")
        terms = [affine(b, x, coefficient) for x, coefficient in zip(terms, layer.p.coeffs, strict=False)]
    return functools.reduce(functools.partial(b.map, function), terms)


@operator(
    "Reduction",
    operation=(0, 0),
    reduce_all=(1, 1),
    coeff=(2, 1.0),
    axes=(3, ArrayParameter.INTEGERS),
    keepdims=(4, 0),
    fixbug0=(5, 0),
)
def reduction(b: Builder, layer: NcnnLayer) -> Value:
    p, x = layer.p, layer.x
    _refuse_old_axes(layer, bool(p.axes))
    before, function, after = layer.choice("operation", REDUCTIONS)
    axes = range(x.rank) if p.reduce_all or x.rank == 1 else p.axes
    y = b.reduce(function, before(b, x), axes, keep=bool(p.keepdims))
    return affine(b, after(b, b.with_rank(y, 1)), p.coeff)


@operator("Softmax", keeps_channels=True, axis=(0, 0), fixbug0=(1, 0))
def softmax(b: Builder, layer: NcnnLayer) -> Value:
    _refuse_old_axes(layer, layer.p.axis != 0)
    return b.add(Softmax(_axis(b, layer)), layer.x)


@operator("CumulativeSum", keeps_channels=True, axis=(0, 0))
def cumulative_sum(b: Builder, layer: NcnnLayer) -> Value:
    return b.add(CumulativeSum(_axis(b, layer)), layer.x)


def _axis(b: Builder, layer: NcnnLayer) -> int:
    return 0 if layer.x.rank == 1 else b.axis(layer.p.axis, layer.x.rank)


def _refuse_old_axes(layer: NcnnLayer, has_axes: bool) -> None:
    if has_axes and not layer.p.fixbug0:
        raise Error("an old converter, which counted axes differently, wrote it; ncnn refuses it too: convert it again")

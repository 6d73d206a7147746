"""Elementwise arithmetic and reductions."""

import functools
import math
from collections.abc import Callable

from weebill.formats.ncnn.activations import named, power
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.param import ArrayParameter
from weebill.formats.size_hints import at_hints
from weebill.formats.terms import Term
from weebill.ir.graph import Value, dims
from weebill.ir.ops import CumulativeSum, Softmax
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import Error

_UNARY_FORMULAS: dict[str, Callable[[Term], Term]] = {
    "": lambda x: x,
    "square": lambda x: x * x,
    "rsqrt": lambda x: 1 / x.map("sqrt"),
    "reciprocal": lambda x: 1 / x,
    "log10": lambda x: x.map("log") * (1 / math.log(10)),
    "trunc": lambda x: x.map("sign") * abs(x).map("floor"),
    # These two keep their precision near zero.
    "expm1": lambda x: (x * 0.5).map("tanh") * (x.map("exp") + 1),
    "log1p": lambda x: (x * (x * -0.5 + 1)).where(abs(x) < 4e-3, (x + 1).map("log")),
}
_BINARY_FORMULAS: dict[str, Callable[[Term, Term], Term]] = {
    "pow": lambda x, y: power(x, y.value.scalar) if y.value.rank == 0 else x.map("pow", y),
    "logaddexp": lambda x, y: x.map("max", y) + (-abs(x - y)).map("softplus"),
    "floor_divide": lambda x, y: (x / y).map("floor"),
    "remainder": lambda x, y: x - y * (x / y).map("round"),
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
REDUCTIONS = [
    ("", "sum", ""),
    ("abs", "sum", ""),
    ("square", "sum", ""),
    ("", "mean", ""),
    ("", "max", ""),
    ("", "min", ""),
    ("", "prod", ""),
    ("abs", "sum", ""),
    ("square", "sum", "sqrt"),
    ("", "sum", "log"),
    ("exp", "sum", "log"),
]


def _apply(function: str, x: Term) -> Term:
    return _UNARY_FORMULAS.get(function, named(function))(x)


@operator("UnaryOp", keeps_channels=True, op_type=(0, 0))
def unary(b: Builder, layer: NcnnLayer) -> Value:
    return _apply(layer.choice("op_type", UNARY), Term(b, layer.x)).value


@operator("BinaryOp", keeps_channels=True, op_type=(0, 0), with_scalar=(1, 0), b=(2, 0.0))
def binary(b: Builder, layer: NcnnLayer) -> Value:
    reverse, _, function = layer.choice("op_type", BINARY).rpartition(" ")
    if layer.p.with_scalar:
        x, y = layer.x, b.constant(layer.p.b, FLOAT32)
    else:
        x, y = _aligned(b, layer.x, layer.input(1)), _aligned(b, layer.input(1), layer.x)
    if reverse:
        x, y = y, x
    formula = _BINARY_FORMULAS.get(function)
    return formula(Term(b, x), Term(b, y)).value if formula else b.map(function, x, y)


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
        terms = [(Term(b, x) * weight).value for x, weight in zip(terms, layer.p.coeffs, strict=False)]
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
    y = _apply(before, Term(b, x)).reduce(function, axes, keep=bool(p.keepdims))
    return (_apply(after, y.reshape(y.value.shape or [1])) * p.coeff).value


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

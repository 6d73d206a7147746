"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable

import numpy as np

from weebill.formats.onnx.phase import as_phase
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, float_type
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BOOL
from weebill.support.errors import UnsupportedError

_SAME_NAME = "Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Div Equal Exp Floor Less Log Mul Neg Or Round"
_SAME_NAME += " Sigmoid Sign Sin Sinh Softplus Sqrt Sub Tan Tanh Xor"
_FUNCTIONS = {kind: kind.lower() for kind in _SAME_NAME.split()} | {
    "BitwiseAnd": "and",
    "BitwiseOr": "or",
    "BitwiseXor": "xor",
    "HardSwish": "hard_swish",
    "LessOrEqual": "less_equal",
}


def _expm1(x: Term) -> Term:
    """Near 0, exp(x) - 1 would lose the digits of x."""
    return (x.map("exp") - 1).where(abs(x) > 0.5, (x * 0.5).map("tanh") * (x.map("exp") + 1))


def _log1p(x: Term) -> Term:
    return (x + 1).map("log").where(abs(x) > 0.5, (x / (x + 2)).map("atanh") * 2)


def _elu(x: Term, alpha: float, exponent: Term) -> Term:
    return x.where(x > 0, (exponent.map("exp") - 1) * alpha)


def _gelu(x: Term, n: OnnxNode) -> Term:
    if n.choice("approximate", ("none", "tanh"), "none") == "none":
        return x.map("gelu")
    # 0.5 * (1 + tanh(u)) is sigmoid(2u).
    factor = 2 * math.sqrt(2 / math.pi)
    return x * ((x * x * (0.044715 * factor) + factor) * x).map("sigmoid")


def _shrink(x: Term, n: OnnxNode) -> Term:
    real, bias, limit = x.as_float(), n.get("bias"), n.get("lambd")
    return (real - real.map("sign") * bias).where(abs(real) > limit, 0).cast(x.value.dtype)


def _is_inf(x: Term, n: OnnxNode) -> Term:
    above = x.map("equal", np.inf if n.get("detect_positive") else np.nan)
    return above | x.map("equal", -np.inf if n.get("detect_negative") else np.nan)


def _power(x: Term, n: OnnxNode) -> Term:
    exponent = n[1]
    if exponent.scalar == 2 and exponent.rank <= x.value.rank:
        return x * x
    dtype = float_type(x.value, exponent) if exponent.dtype.kind == "f" else x.value.dtype
    return x.cast(dtype).map("pow", x.like(exponent).cast(dtype)).cast(x.value.dtype)


def _clip(x: Term, n: OnnxNode) -> Term:
    if any(bound and bound.scalar is None for bound in n.inputs[1:]):
        x = x.map("max", n[1]) if n.optional(1) else x
        return x.map("min", n[2]) if n.optional(2) else x
    return x.like(x.b.clip(x.value, n.number("min", 1, -np.inf), n.number("max", 2, np.inf)))


def _fold(function: str, x: Term, n: OnnxNode) -> Term:
    return functools.reduce(lambda total, other: total.map(function, other), n.all[1:], x)


FORMULAS: dict[str, Callable[[Term, OnnxNode], Term]] = {
    "BitShift": lambda x, n: x.map(f"shift_{n.choice('direction', ('LEFT', 'RIGHT')).lower()}", n[1]),
    "BitwiseNot": lambda x, n: ~x,
    "Celu": lambda x, n: _elu(x, n.get("alpha"), x / n.get("alpha")),
    "Clip": _clip,
    "Elu": lambda x, n: _elu(x, n.get("alpha"), x),
    "Erf": lambda x, n: x.as_float().map("erf").cast(x.value.dtype),
    "Expm1": lambda x, n: _expm1(x),
    "Gelu": _gelu,
    "Greater": lambda x, n: x > n[1],
    "GreaterOrEqual": lambda x, n: x >= n[1],
    "HardSigmoid": lambda x, n: (x * n.get("alpha") + n.get("beta")).clip(0, 1),
    "IsInf": _is_inf,
    "IsNaN": lambda x, n: ~x.map("equal", x),
    "LeakyRelu": lambda x, n: x.map("prelu", n.get("alpha")),
    "Log1p": lambda x, n: _log1p(x),
    "Max": functools.partial(_fold, "max"),
    "Mean": lambda x, n: _fold("add", x, n) / len(n.inputs),
    "Min": functools.partial(_fold, "min"),
    "Mish": lambda x, n: x * x.map("softplus").map("tanh"),
    "Mod": lambda x, n: x.map("fmod" if n.get("fmod") else "mod", n[1]),
    "Not": lambda x, n: ~x,
    "Pow": _power,
    "PRelu": lambda x, n: x.map("prelu", n[1]) if x.value.dtype.kind == "f" else (x * n[1]).where(x < 0, x),
    "Reciprocal": lambda x, n: 1 / x,
    "Relu": lambda x, n: x.map("max", 0),
    "Selu": lambda x, n: _elu(x, n.get("alpha"), x) * n.get("gamma"),
    "Shrink": _shrink,
    "Softsign": lambda x, n: x / (abs(x) + 1),
    "Sum": functools.partial(_fold, "add"),
    "Swish": lambda x, n: x.map("silu") if n.get("alpha") == 1 else x * (x * n.get("alpha")).map("sigmoid"),
    "ThresholdedRelu": lambda x, n: x.where(x > n.get("alpha"), 0),
}


ELEMENTWISE = {*_FUNCTIONS, *FORMULAS, "Cast", "CastLike", "Dropout", "Identity", "Where"}


@converts(*_FUNCTIONS)
def _function(b: Builder, n: OnnxNode) -> Value:
    return b.map(_FUNCTIONS[n.kind], *n.all)


@converts("Where")
def _where(b: Builder, n: OnnxNode) -> Value:
    return as_phase(b, *n.all) or b.map("where", *n.all)


@converts(*FORMULAS)
def _formula(b: Builder, n: OnnxNode) -> Value:
    return FORMULAS[n.kind](Term(b, n[0]), n).value


@converts("Identity")
def _identity(b: Builder, n: OnnxNode) -> Value:
    return n[0]


@converts("Dropout")
def _dropout(b: Builder, n: OnnxNode) -> list[Value]:
    if n.number("training_mode", 2, False) and n.number("ratio", 1, 0.5):
        raise UnsupportedError("training mode, which is random")
    if n.outputs == 1:
        return [n[0]]
    return [n[0], b.expand(b.constant(1, BOOL if n.opset >= 10 else n[0].dtype), n[0].shape)]

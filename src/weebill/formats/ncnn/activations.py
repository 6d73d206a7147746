"""Activations, alone and fused into other layers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.param import ArrayParameter
from weebill.formats.ncnn.tensors import chunks, per_channel
from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import Error

FUSED: dict[str, Any] = {"activation_type": (9, 0), "activation_params": (10, ArrayParameter.REALS)}
LARGEST = 3.4028e38  # files write FLT_MAX with a few digits


def relu(x: Term, slope: float = 0.0) -> Term:
    return x.map("prelu", slope) if slope else x.map("max", 0)


def clip(x: Term, low: float, high: float) -> Term:
    return x.clip(low if low > -LARGEST else -math.inf, high if high < LARGEST else math.inf)


def mish(x: Term) -> Term:
    return x * x.map("softplus").map("tanh")


def hard_swish(x: Term, alpha: float, beta: float) -> Term:
    if abs(alpha - 1 / 6) < 1e-6 and beta == 0.5:
        return x.map("hard_swish")
    return x * (x * alpha + beta).clip(0, 1)


def elu(x: Term, alpha: float, stretch: float = 1.0) -> Term:
    below = (x.map("min", 0) * (1 / stretch)).map("exp")
    return relu(x) + (below * alpha + -alpha)


def gelu(x: Term, by_tanh: int) -> Term:
    if not by_tanh:
        return x.map("gelu")
    inner = x * (x * x * (0.79788452 * 0.044715) + 0.79788452)
    return x * (inner.map("tanh") * 0.5 + 0.5)


def shrink(x: Term, bias: float, lambd: float) -> Term:
    upper = (x - bias).where(x > lambd, 0)
    return (x + bias).where(x < -lambd, upper)


def exp(x: Term, base: float, scale: float, shift: float) -> Term:
    exponent = x * scale + shift
    return exponent.map("exp") if base == -1 else x.like(base).map("pow", exponent)


def log(x: Term, base: float, scale: float, shift: float) -> Term:
    return (x * scale + shift).map("log") * (1 if base == -1 else 1 / np.log(base))


def power(x: Term, exponent: float, scale: float = 1, shift: float = 0) -> Term:
    x = x * scale + shift
    if exponent == 1:
        return x
    return x * x if exponent == 2 else x.map("pow", exponent)


def named(function: str) -> Callable[[Term], Term]:
    return lambda x: x.map(function)


# By activation_type: each function, and how many of activation_params it takes.
_FUSED: list[tuple[Callable[..., Term], int]] = [
    (lambda x: x, 0),
    (relu, 0),
    (relu, 1),
    (clip, 2),
    (named("sigmoid"), 0),
    (mish, 0),
    (hard_swish, 2),
]


def fused(b: Builder, layer: NcnnLayer, x: Value) -> Value:
    function, count = layer.choice("activation_type", _FUSED)
    arguments = layer.p.activation_params
    if len(arguments) < count:
        raise Error(f"expected {count} activation_params for its activation, but it has {len(arguments)}")
    return function(Term(b, x), *arguments[:count]).value


def _activation(kind: str, function: Callable[..., Term], **parameters: Any) -> None:
    """The function takes the parameters in the order of their declaration."""
    register = operator(kind, keeps_channels=True, **parameters)
    register(lambda b, layer: function(Term(b, layer.x), *vars(layer.p).values()).value)


_activation("AbsVal", named("abs"))
_activation("BNLL", named("softplus"))
_activation("CELU", lambda x, alpha: elu(x, alpha, alpha), alpha=(0, 1.0))
_activation("Clip", clip, min=(0, -math.inf), max=(1, math.inf))
_activation("Dropout", lambda x, scale: x * scale, scale=(0, 1.0))
_activation("ELU", elu, alpha=(0, 0.1))
_activation("Erf", named("erf"))
_activation("Exp", exp, base=(0, -1.0), scale=(1, 1.0), shift=(2, 0.0))
_activation("GELU", gelu, fast_gelu=(0, 0))
_activation("HardSigmoid", lambda x, alpha, beta: (x * alpha + beta).clip(0, 1), alpha=(0, 0.2), beta=(1, 0.5))
_activation("HardSwish", hard_swish, alpha=(0, 0.2), beta=(1, 0.5))
_activation("Log", log, base=(0, -1.0), scale=(1, 1.0), shift=(2, 0.0))
_activation("Mish", mish)
_activation("Power", power, power=(0, 1.0), scale=(1, 1.0), shift=(2, 0.0))
_activation("ReLU", relu, slope=(0, 0.0))
_activation("SELU", lambda x, alpha, scale: elu(x, alpha) * scale, alpha=(0, 1.67326324), scale=(1, 1.050700987))
_activation("Shrink", shrink, bias=(0, 0.0), lambd=(1, 0.5))
_activation("Sigmoid", named("sigmoid"))
_activation("Softplus", named("softplus"))
_activation("Swish", named("silu"))
_activation("TanH", named("tanh"))
_activation("Threshold", lambda x, level: (x > level).cast(FLOAT32), threshold=(0, 0.0))


@operator("PReLU", keeps_channels=True, num_slope=(0, 0))
def prelu(b: Builder, layer: NcnnLayer) -> Value:
    slopes = layer.weights.raw(layer.p.num_slope)
    return b.map("prelu", layer.x, per_channel(b, slopes, layer.x.rank))


@operator("GLU", axis=(0, 0))
def glu(b: Builder, layer: NcnnLayer) -> Value:
    values, gates = chunks(b, layer.x, layer.p.axis, 2)
    return b.map("mul", values, b.map("sigmoid", gates))

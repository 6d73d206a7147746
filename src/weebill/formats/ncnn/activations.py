"""Activations, alone and fused into other layers."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.param import ArrayParameter
from weebill.formats.ncnn.tensors import affine, per_channel, split, square
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import Error

FUSED: dict[str, Any] = {"activation_type": (9, 0), "activation_params": (10, ArrayParameter.REALS)}
LARGEST = 3.4028e38  # files write FLT_MAX with a few digits


def relu(b: Builder, x: Value, slope: float = 0.0) -> Value:
    return b.map("prelu", x, slope) if slope else b.map("max", x, 0)


def clip(b: Builder, x: Value, low: float, high: float) -> Value:
    return b.clip(x, low if low > -LARGEST else -math.inf, high if high < LARGEST else math.inf)


def mish(b: Builder, x: Value) -> Value:
    return b.map("mul", x, b.map("tanh", b.map("softplus", x)))


def hard_sigmoid(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    return b.clip(affine(b, x, alpha, beta), 0, 1)


def hard_swish(b: Builder, x: Value, alpha: float, beta: float) -> Value:
    if abs(alpha - 1 / 6) < 1e-6 and beta == 0.5:
        return b.map("hard_swish", x)
    return b.map("mul", x, hard_sigmoid(b, x, alpha, beta))


def elu(b: Builder, x: Value, alpha: float, stretch: float = 1.0) -> Value:
    below = b.map("exp", affine(b, b.map("min", x, 0), 1 / stretch))
    return b.map("add", relu(b, x), affine(b, below, alpha, -alpha))


def fast_gelu(b: Builder, x: Value) -> Value:
    inner = b.map("mul", x, affine(b, square(b, x), 0.79788452 * 0.044715, 0.79788452))
    return b.map("mul", x, affine(b, b.map("tanh", inner), 0.5, 0.5))


def shrink(b: Builder, x: Value, bias: float, lambd: float) -> Value:
    upper = b.map("where", b.map("less", lambd, x), b.map("sub", x, bias), b.constant(0, FLOAT32))
    return b.map("where", b.map("less", x, -lambd), b.map("add", x, bias), upper)


def exp(b: Builder, x: Value, base: float, scale: float, shift: float) -> Value:
    exponent = affine(b, x, scale, shift)
    return b.map("exp", exponent) if base == -1 else b.map("pow", base, exponent)


def log(b: Builder, x: Value, base: float, scale: float, shift: float) -> Value:
    return affine(b, b.map("log", affine(b, x, scale, shift)), 1 if base == -1 else 1 / np.log(base))


def power(b: Builder, x: Value, exponent: float) -> Value:
    return x if exponent == 1 else square(b, x) if exponent == 2 else b.map("pow", x, exponent)


def named(function: str) -> Callable[[Builder, Value], Value]:
    return lambda b, x: b.map(function, x)


# By activation_type: each function, and how many of activation_params it takes.
_FUSED: list[tuple[Callable[..., Value], int]] = [
    (lambda b, x: x, 0),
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
    return function(b, x, *arguments[:count])


def _activation(kind: str, function: Callable[..., Value], **parameters: Any) -> None:
    """The function takes the parameters in the order of their declaration."""
    register = operator(kind, keeps_channels=True, **parameters)
    register(lambda b, layer: function(b, layer.x, *vars(layer.p).values()))


_activation("AbsVal", named("abs"))
_activation("BNLL", named("softplus"))
_activation("CELU", lambda b, x, alpha: elu(b, x, alpha, alpha), alpha=(0, 1.0))
_activation("Clip", clip, min=(0, -math.inf), max=(1, math.inf))
_activation("Dropout", affine, scale=(0, 1.0))
_activation("ELU", elu, alpha=(0, 0.1))
_activation("Erf", named("erf"))
_activation("Exp", exp, base=(0, -1.0), scale=(1, 1.0), shift=(2, 0.0))
_activation("GELU", lambda b, x, fast: fast_gelu(b, x) if fast else b.map("gelu", x), fast_gelu=(0, 0))
_activation("HardSigmoid", hard_sigmoid, alpha=(0, 0.2), beta=(1, 0.5))
_activation("HardSwish", hard_swish, alpha=(0, 0.2), beta=(1, 0.5))
_activation("Log", log, base=(0, -1.0), scale=(1, 1.0), shift=(2, 0.0))
_activation("Mish", mish)
_activation("ReLU", relu, slope=(0, 0.0))
_activation("Shrink", shrink, bias=(0, 0.0), lambd=(1, 0.5))
_activation("Sigmoid", named("sigmoid"))
_activation("Softplus", named("softplus"))
_activation("Swish", named("silu"))
_activation("TanH", named("tanh"))
_activation("Threshold", lambda b, x, level: b.cast(b.map("less", level, x), FLOAT32), threshold=(0, 0.0))


@operator("Power", keeps_channels=True, power=(0, 1.0), scale=(1, 1.0), shift=(2, 0.0))
def power_layer(b: Builder, layer: NcnnLayer) -> Value:
    return power(b, affine(b, layer.x, layer.p.scale, layer.p.shift), layer.p.power)


@operator("SELU", keeps_channels=True, alpha=(0, 1.67326324), scale=(1, 1.050700987))
def selu(b: Builder, layer: NcnnLayer) -> Value:
    return affine(b, elu(b, layer.x, layer.p.alpha), layer.p.scale)


@operator("PReLU", keeps_channels=True, num_slope=(0, 0))
def prelu(b: Builder, layer: NcnnLayer) -> Value:
    slopes = layer.weights.raw(layer.p.num_slope)
    return b.map("prelu", layer.x, per_channel(b, slopes, layer.x.rank))


@operator("GLU", axis=(0, 0))
def glu(b: Builder, layer: NcnnLayer) -> Value:
    values, gates = split(b, layer.x, layer.p.axis, 2)
    return b.map("mul", values, b.map("sigmoid", gates))

"""The operators that onnxruntime's optimizers make of several standard ones. They are taken apart again."""

import dataclasses

from weebill.formats.layers import root_mean_square
from weebill.formats.onnx import convolution, linear
from weebill.formats.onnx.elementwise import FORMULAS
from weebill.formats.onnx.registry import CONVERTERS, OnnxNode, converts
from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder

# Each activation that may be fused, with the names of its parameters.
_ACTIVATIONS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


def _plus(x: Term, addend: Value | None) -> Term:
    return x + addend if addend else x


def _activated(n: OnnxNode, x: Term, given: list[float]) -> Value:
    if "activation" not in n.attributes:
        return x.value
    kind = n.choice("activation", _ACTIVATIONS)
    parameters = dict(zip(_ACTIVATIONS[kind], given, strict=False))
    y = CONVERTERS[kind](x.b, OnnxNode(kind, n.opset, [x.value], parameters, 1, [None]))
    assert isinstance(y, Value)
    return y


@converts("com.microsoft.FusedConv")
def _fused_conv(b: Builder, n: OnnxNode) -> Value:
    return _activated(n, _plus(Term(b, convolution.conv(b, n)), n.optional(3)), n.get("activation_params", []))


@converts("com.microsoft.FusedGemm")
def _fused_gemm(b: Builder, n: OnnxNode) -> Value:
    names = [f"activation_{name}" for name in ("alpha", "beta", "gamma")]
    return _activated(n, Term(b, linear.gemm(b, n)), [n.get(name) for name in names if name in n.attributes])


@converts("com.microsoft.FusedMatMul")
def _fused_matmul(b: Builder, n: OnnxNode) -> Value:
    def operand(x: Value, letter: str) -> Value:
        x = b.move_axis(x, 0, -2) if n.get(f"transBatch{letter}", 0) else x
        return b.move_axis(x, -1, -2) if n.get(f"trans{letter}", 0) and x.rank > 1 else x

    return linear.scaled(b, linear.matmul(b, operand(n[0], "A"), operand(n[1], "B")), n.get("alpha", 1))


@converts("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def _gelu(b: Builder, n: OnnxNode) -> Value:
    call = dataclasses.replace(n, attributes={"approximate": "tanh" if n.kind == "FastGelu" else "none"})
    return FORMULAS["Gelu"](_plus(Term(b, n[0]), n.optional(1)), call).value


@converts("com.microsoft.QuickGelu")
def _quick_gelu(b: Builder, n: OnnxNode) -> Value:
    return FORMULAS["Swish"](Term(b, n[0]), dataclasses.replace(n, attributes={"alpha": n.get("alpha", 1.702)})).value


@converts("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_normalization(b: Builder, n: OnnxNode) -> list[Value]:
    """The outputs are the result, the mean, the inverse deviation, and the sum that was normalized."""
    simplified, epsilon = "Simplified" in n.kind, n.get("epsilon", 1e-12)
    total = _plus(Term(b, n[0]), n.optional(3 if simplified else 4)) + n[1]
    mean = total.reduce("mean", [-1])
    centred = total if simplified else total - mean
    inverse = 1 / root_mean_square(centred, [-1], epsilon)
    y = _plus(centred * inverse * n[2], None if simplified else n.optional(3))
    return [y.value, (mean * 0 if simplified else mean).value, inverse.value, total.value]

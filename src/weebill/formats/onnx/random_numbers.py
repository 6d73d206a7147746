"""The random operators."""

import numpy as np

from weebill.formats.onnx.files import working_type
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.random_numbers import multinomial, normal, uniform
from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder


def _seed(n: OnnxNode) -> int | None:
    """The bits of the attribute, which is a float."""
    return None if (seed := n.get("seed", None)) is None else int(np.float32(seed).view(np.uint32))


def _result_type(n: OnnxNode) -> np.dtype:
    return working_type(n.get("dtype")) if "dtype" in n.attributes else n[0].dtype


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def _random(b: Builder, n: OnnxNode) -> Value:
    shape, dtype = n[0].shape if n.kind.endswith("Like") else n.get("shape"), _result_type(n)
    b.check.require(dtype.kind == "f", f"its result must be a float, not {dtype}")
    if n.kind.startswith("RandomNormal"):
        return (normal(b, shape, _seed(n)).cast(dtype) * n.get("scale") + n.get("mean")).value
    return (uniform(b, shape, _seed(n)).cast(dtype) * (n.get("high") - n.get("low")) + n.get("low")).value


@converts("Bernoulli")
def _bernoulli(b: Builder, n: OnnxNode) -> Value:
    return (uniform(b, n[0].shape, _seed(n)).cast(n[0].dtype) < Term(b, n[0])).cast(_result_type(n)).value


@converts("Multinomial")
def _multinomial(b: Builder, n: OnnxNode) -> Value:
    return multinomial(b, n[0], n.get("sample_size"), _seed(n)).cast(_result_type(n)).value

"""ncnn's int8 scheme: symmetric, from -127 to 127, with scales that multiply on the way in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weebill.formats.ncnn.activations import fused
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.param import ArrayParameter
from weebill.formats.ncnn.tensors import per_channel
from weebill.ir.graph import Value
from weebill.ir.ops import Quantize
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT16, FLOAT32, INT8
from weebill.support.errors import UnsupportedError

LIMIT = 127


class Int8Scales(NamedTuple):
    """The scales of a layer that was quantized ahead of time."""

    weights: np.ndarray  # one for each output channel
    input: np.ndarray
    output: np.ndarray | None  # if the result stays int8

    def descale(self) -> np.ndarray:
        return np.where(self.weights == 0, np.float32(0), 1 / (self.input * self.weights))


def quantize(b: Builder, x: Value, scale: Value) -> Value:
    """A blob that is int8 already stays as it is."""
    if x.dtype == INT8:
        return x
    steps = b.map("max", b.map("mul", x, scale), -LIMIT)
    return b.elementwise(Quantize(ties="away"), steps, b.constant(1, FLOAT32), b.constant(0, INT8))


def dynamic_scale(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """The scale that takes the largest magnitude along the axes to the limit."""
    return b.map("div", LIMIT, b.map("max", b.reduce("max", b.map("abs", x), axes), 1e-30))


def rounded(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """The floats that are left after dynamic quantization."""
    scale = dynamic_scale(b, x, axes)
    return b.map("div", b.map("round", b.map("mul", x, scale)), scale)


def _vector(b: Builder, layer: NcnnLayer, values: np.ndarray) -> Value:
    """A vector has no channels, and takes only the first value."""
    return per_channel(b, values[:1] if layer.x.rank == 1 else values, layer.x.rank)


def _dequantized(b: Builder, layer: NcnnLayer, scale: np.ndarray) -> Value:
    bias = layer.weights.raw(layer.p.bias_data_size) if layer.p.bias_data_size else None
    y = b.map("mul", b.cast(layer.x, FLOAT32), _vector(b, layer, scale))
    return y if bias is None else b.map("add", y, _vector(b, layer, bias))


@operator("Quantize", keeps_channels=True, scale_data_size=(0, 1))
def quantize_layer(b: Builder, layer: NcnnLayer) -> Value:
    return quantize(b, layer.x, _vector(b, layer, layer.weights.raw(layer.p.scale_data_size)))


@operator("Dequantize", keeps_channels=True, scale_data_size=(0, 1), bias_data_size=(1, 0))
def dequantize(b: Builder, layer: NcnnLayer) -> Value:
    return _dequantized(b, layer, layer.weights.raw(layer.p.scale_data_size))


@operator(
    "Requantize",
    keeps_channels=True,
    scale_in_data_size=(0, 1),
    scale_out_data_size=(1, 1),
    bias_data_size=(2, 0),
    activation_type=(3, 0),
    activation_params=(4, ArrayParameter.REALS),
)
def requantize(b: Builder, layer: NcnnLayer) -> Value:
    scale_in, scale_out = layer.weights.raw(layer.p.scale_in_data_size), layer.weights.raw(layer.p.scale_out_data_size)
    return quantize(b, fused(b, layer, _dequantized(b, layer, scale_in)), _vector(b, layer, scale_out))


@operator("Cast", keeps_channels=True, type_from=(0, 0), type_to=(1, 0))
def cast(b: Builder, layer: NcnnLayer) -> Value:
    """Half floats are rounded, but stay float32."""
    if layer.p.type_from == layer.p.type_to:
        return layer.x
    target = layer.choice("type_to", ("auto", "float32", "float16", "int8", "bfloat16"))
    if target not in ("float32", "float16"):
        raise UnsupportedError(f"a cast to {target} (supported: float32, float16)")
    return b.cast(b.cast(layer.x, FLOAT16) if target == "float16" else layer.x, FLOAT32)

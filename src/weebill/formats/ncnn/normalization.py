"""Normalizations, and scales and biases by channel."""

from collections.abc import Iterable

import numpy as np

from weebill.formats.layers import local_response, moments, root_mean_square, standardized
from weebill.formats.ncnn.layer import NcnnLayer, operator, quotient
from weebill.formats.ncnn.param import UNSET
from weebill.formats.ncnn.tensors import at_rank, channels_first, channels_last, per_channel
from weebill.formats.size_hints import at_hints
from weebill.formats.terms import Term
from weebill.ir.graph import Value, dims
from weebill.ir.ops.builder import Builder


def _scaled(b: Builder, x: Value, scale: np.ndarray | Value | None, bias: np.ndarray | None = None) -> Value:
    x = x if scale is None else b.map("mul", x, per_channel(b, scale, x.rank))
    return x if bias is None else b.map("add", x, per_channel(b, bias, x.rank))


@operator("BatchNorm", keeps_channels=True, channels=(0, 0), eps=(1, 0.0))
def batch_norm(b: Builder, layer: NcnnLayer) -> Value:
    slope, mean, variance, bias = layer.weights.raw(4, layer.p.channels)
    deviation = np.sqrt(variance + layer.p.eps)
    deviation[deviation == 0] = 1e-4
    return _scaled(b, layer.x, slope / deviation, bias - slope * mean / deviation)


@operator("Bias", keeps_channels=True, bias_data_size=(0, 0))
def bias_layer(b: Builder, layer: NcnnLayer) -> Value:
    bias = layer.weights.raw(layer.p.bias_data_size)
    return _scaled(b, layer.x, None, bias if layer.x.rank >= 3 else bias[:1])


@operator("Scale", keeps_channels=True, scale_data_size=(0, 0), bias_term=(1, 0))
def scale_layer(b: Builder, layer: NcnnLayer) -> Value:
    size = layer.p.scale_data_size
    if size == UNSET:
        return _scaled(b, layer.x, layer.input(1))
    scale = layer.weights.raw(size)
    return _scaled(b, layer.x, scale, layer.weights.raw(size) if layer.p.bias_term else None)


@operator("InstanceNorm", keeps_channels=True, channels=(0, 0), eps=(1, 0.001), affine=(2, 1))
def instance_norm(b: Builder, layer: NcnnLayer) -> Value:
    gamma, beta = layer.weights.raw(2, layer.p.channels) if layer.p.affine else (None, None)
    x = b.with_rank(layer.x, 3)
    y = standardized(Term(b, x), range(1, x.rank), layer.p.eps)
    return b.reshape(_scaled(b, y.value, gamma, beta), layer.x.shape)


@operator("GroupNorm", keeps_channels=True, group=(0, 1), channels=(1, 0), eps=(2, 0.001), affine=(3, 1))
def group_norm(b: Builder, layer: NcnnLayer) -> Value:
    p = layer.p
    gamma, beta = layer.weights.raw(2, p.channels) if p.affine else (None, None)
    x = channels_last(b, layer.x)
    grouped = b.reshape(x, (dims.product(x.shape[:-1]), p.group, quotient(p.channels, p.group, "channels")))
    y = standardized(Term(b, grouped), [0, 2], p.eps).reshape(x.shape)
    return _scaled(b, channels_first(b, y.value), gamma, beta)


@operator("LayerNorm", "RMSNorm", keeps_channels=True, affine_size=(0, 0), eps=(1, 0.001), affine=(2, 1))
def layer_norm(b: Builder, layer: NcnnLayer) -> Value:
    p, x, centres = layer.p, layer.x, layer.kind == "LayerNorm"
    factors: Iterable[np.ndarray] = layer.weights.raw(1 + centres, p.affine_size) if p.affine else []
    # It takes as many of the last axes as hold affine_size elements, but never the channels.
    most = max(x.rank - 1, 1)
    products = [dims.product(x.shape[-n:]) for n in range(1, most + 1)]
    count = next((n for n, size in enumerate(products, 1) if at_hints(size) == p.affine_size), most)
    if at_hints(products[count - 1]) == p.affine_size:
        b.check.same(products[count - 1], p.affine_size, "the normalized size and affine_size")
    elif count > 1 and p.affine_size and (not p.affine or dims.is_static(x.shape[-count:-1])):
        dims.as_int(products[count - 2])  # a free size would decide which axes are meant
    y, axes = Term(b, x), range(-count, 0)
    y = standardized(y, axes, p.eps) if centres else y / root_mean_square(y, axes, p.eps)
    for function, factor in zip(("mul", "add"), factors, strict=False):
        y = y.map(function, y.like(factor).reshape(x.shape[-count:] if count > 1 else [-1]))
    return y.value


@operator("MVN", keeps_channels=True, normalize_variance=(0, 0), across_channels=(1, 0), eps=(2, 0.0001))
def mean_variance_norm(b: Builder, layer: NcnnLayer) -> Value:
    x = b.with_rank(layer.x, 3)
    axes = range(0 if layer.p.across_channels else 1, x.rank)
    _, centred, variance = moments(Term(b, x), axes)
    return (centred / (variance.map("sqrt") + layer.p.eps) if layer.p.normalize_variance else centred).value


@operator(
    "Normalize",
    keeps_channels=True,
    across_spatial=(0, 0),
    channel_shared=(1, 0),
    eps=(2, 0.0001),
    scale_data_size=(3, 0),
    across_channel=(4, 1),
    eps_mode=(9, 0),
)
def normalize(b: Builder, layer: NcnnLayer) -> Value:
    p = layer.p
    scale = layer.weights.raw(p.scale_data_size)
    x = b.with_rank(layer.x, 3)
    axes = [axis for axis in range(x.rank) if (p.across_spatial if axis else p.across_channel)]
    if not axes:
        return layer.x
    total = b.reduce("sum", b.map("mul", x, x), axes)
    style = layer.choice("eps_mode", ("caffe", "pytorch", "tensorflow"))
    if style == "pytorch":
        length = b.map("max", b.map("sqrt", total), p.eps)
    else:
        length = b.map("sqrt", b.map("add" if style == "caffe" else "max", total, p.eps))
    scale = scale[:1] if p.channel_shared or layer.x.rank < 3 else scale
    return b.reshape(_scaled(b, b.map("div", x, length), scale), layer.x.shape)


@operator(
    "LRN", keeps_channels=True, region_type=(0, 0), local_size=(1, 5), alpha=(2, 1.0), beta=(3, 0.75), bias=(4, 1.0)
)
def local_response_norm(b: Builder, layer: NcnnLayer) -> Value:
    p, x = layer.p, channels_last(b, at_rank(b, layer.x, 3))
    reach = p.local_size // 2, (p.local_size - 1) // 2
    within_channel = layer.choice("region_type", (False, True))
    y = local_response(Term(b, x), reach, p.alpha, p.beta, p.bias, within_channel)
    return b.reshape(channels_first(b, y.value), layer.x.shape)

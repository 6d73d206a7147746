"""Attention and rotary position embedding."""

from typing import Any

import numpy as np

from weebill.formats.attention import for_each_head
from weebill.formats.ncnn.layer import NcnnLayer, operator, quotient
from weebill.formats.ncnn.linear import Matrix, is_int8, matmul, transposed
from weebill.formats.ncnn.quantization import rounded
from weebill.formats.ncnn.tensors import at_rank, chunks, stack
from weebill.formats.terms import Term
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Softmax
from weebill.ir.ops.builder import Builder
from weebill.support.errors import UnsupportedError


def _attend(b: Builder, query: Value, key: Value, value: Value, mask: Value | None, int8: bool) -> Value:
    """On [heads, length, size], with the query scaled already."""
    if int8:
        query, key, value = rounded(b, query, [2]), rounded(b, key, [1, 2]), rounded(b, value, [1, 2])
    scores = matmul(b, query, transposed(b, key))
    shares = b.add(Softmax(2), scores if mask is None else b.map("add", scores, at_rank(b, mask, 3)))
    return matmul(b, rounded(b, shares, [2]) if int8 else shares, value)


def _refuse_cache(layer: NcnnLayer) -> None:
    if layer.p.kv_cache:
        raise UnsupportedError("a key-value cache")


def _query_size(p: Any) -> int:
    return quotient(p.weight_data_size, p.embed_dim, "weight_data_size")


def _projections(layer: NcnnLayer) -> tuple[list[Matrix], list[np.ndarray]]:
    """The weights and the biases for the query, the key, the value and the output."""
    p, weights = layer.p, layer.weights
    int8 = is_int8(layer)
    shapes = [*((p.embed_dim, size) for size in (_query_size(p), p.kdim, p.vdim)), (_query_size(p), p.embed_dim)]
    arrays, biases = [], []
    for shape in shapes:
        arrays.append(weights.tagged(*shape))
        biases.append(weights.raw(shape[0]))
    scales = [*weights.raw(3, p.embed_dim), weights.raw(1)] if int8 else [None] * 4
    return list(map(Matrix, arrays, scales)), biases


@operator(
    "MultiHeadAttention",
    expects=lambda p: ["length", _query_size(p)],
    embed_dim=(0, 0),
    num_heads=(1, 1),
    weight_data_size=(2, 0),
    kdim=(3, "embed_dim"),
    vdim=(4, "embed_dim"),
    attn_mask=(5, 0),
    scale=(6, float("nan")),
    kv_cache=(7, 0),
    quantize_term=(18, 0),
)
def multi_head_attention(b: Builder, layer: NcnnLayer) -> Value:
    """With fewer than three sequences, the last one stands for the missing ones."""
    p = layer.p
    matrices, biases = _projections(layer)
    _refuse_cache(layer)
    size = quotient(p.embed_dim, p.num_heads, "embed_dim")
    count = max(len(layer.inputs) - bool(p.attn_mask), 1)
    heads = []
    for index in range(3):
        x = layer.input(min(index, count - 1))
        y = matrices[index].apply(b, b.reshape(x, b.with_rank(x, 2).shape[-2:]), biases[index], shared=(0, 1))
        heads.append(b.transpose(b.reshape(y, (y.shape[0], p.num_heads, size)), (1, 0, 2)))
    query = Term(b, heads[0]) * (size**-0.5 if np.isnan(p.scale) else p.scale)
    mask = layer.input(count) if p.attn_mask else None
    y = _attend(b, query.value, heads[1], heads[2], mask, int8=matrices[0].scales is not None)
    return matrices[3].apply(b, b.reshape(b.transpose(y, (1, 0, 2)), (y.shape[1], p.embed_dim)), biases[3])


@operator("SDPA", attn_mask=(5, 0), scale=(6, 0.0), kv_cache=(7, 0), int8_scale_term=(18, 0))
def scaled_dot_product_attention(b: Builder, layer: NcnnLayer) -> Value:
    _refuse_cache(layer)
    query, key, value = (at_rank(b, layer.input(index), 3) for index in range(3))
    key, value = (for_each_head(b, x, query.shape[0]) for x in (key, value))
    scale = layer.p.scale or Term(b, query).like(query.shape[2]).map("pow", -0.5).value
    mask = layer.input(3) if layer.p.attn_mask else None
    int8 = bool(layer.p.int8_scale_term)
    return _attend(b, b.map("mul", query, scale), key, value, mask, int8)


@operator("RotaryEmbed", interleaved=(0, 0))
def rotary_embed(b: Builder, layer: NcnnLayer) -> Value:
    x = at_rank(b, layer.x, 3)
    length, half = x.shape[1], x.shape[2] // 2
    cos, sin = (Term(b, at_rank(b, layer.input(index), 3)).slice(1, 0, length) for index in (1, 2))
    # Tables of the full width have angles of their own for the second half.
    second = half if not layer.p.interleaved and dims.as_int(cos.value.shape[2]) == dims.as_int(x.shape[2]) else 0
    real, imaginary = [b.slice(x, 2, start, half, 2) for start in (0, 1)] if layer.p.interleaved else chunks(b, x, 2, 2)
    turned_real = Term(b, real) * cos.slice(2, 0, half) - Term(b, imaginary) * sin.slice(2, 0, half)
    turned_imaginary = Term(b, real) * sin.slice(2, second, half) + Term(b, imaginary) * cos.slice(2, second, half)
    return b.reshape(
        stack(b, [turned_real.value, turned_imaginary.value], 3 if layer.p.interleaved else 2), layer.x.shape
    )

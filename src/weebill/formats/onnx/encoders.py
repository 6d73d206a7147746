"""The attention and embedding operators that onnxruntime's optimizer makes of a BERT-like encoder."""

import math

from weebill.formats.layers import standardized
from weebill.formats.movement import split
from weebill.formats.onnx import linear
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Softmax
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT32
from weebill.support.errors import UnsupportedError


@converts("com.microsoft.EmbedLayerNormalization")
def _embed_layer_normalization(b: Builder, n: OnnxNode) -> list[Value]:
    """The outputs are the result, the length of each sequence, and the sum that was normalized."""
    batch, length = n[0].shape
    places = Term(b, n[8]) if n.optional(8) else positions(b, length)
    total = Term(b, n[2]).take(0, Term(b, n[0])) + Term(b, n[3]).take(0, places)
    if n.optional(1):
        total += Term(b, n[4]).take(0, Term(b, n[1]))
    y = standardized(total, [-1], n.get("epsilon", 1e-12)) * n[5] + n[6]
    lengths = b.reduce("sum", n[7], [1], keep=False) if n.optional(7) else b.expand(b.constant(0, INT32), [batch])
    return [y.value, b.cast(lengths, INT32), total.value]


@converts("com.microsoft.Attention")
def _attention(b: Builder, n: OnnxNode) -> Value:
    if n.optional(4) or n.get("do_rotary", 0):
        raise UnsupportedError("a key-value cache or rotary positions")
    projected = linear.dense(b, n[0], b.transpose(n[1], (1, 0)), n.optional(2))
    widths = n.get("qkv_hidden_sizes", [n[1].shape[1] // 3] * 3)
    parts = split(b, projected, -1, widths)
    queries, keys, values = (b.reshape(x, (*x.shape[:2], n.get("num_heads"), -1)) for x in parts)
    scores = Term(b, linear.product(b, b.move_axis(queries, 1, 2), b.move_axis(keys, 1, 3)))
    scores *= n.get("scale", 0) or 1 / math.sqrt(dims.as_int(queries.shape[-1]))
    scores = scores + n[5] if n.optional(5) else scores
    length, penalty = n[0].shape[1], n.get("mask_filter_value", -10000.0)
    if n.optional(3):
        scores += scores.like(0).where(_visible(b, n[3], n[0]), penalty)
    if n.get("unidirectional", 0):
        scores = scores.where(positions(b, length, 1, 2) <= positions(b, length, 0, 2), -math.inf)
    y = b.move_axis(linear.product(b, b.add(Softmax(3), scores.value), b.move_axis(values, 1, 2)), 2, 1)
    return b.reshape(y, (*y.shape[:2], widths[2]))


def _visible(b: Builder, mask: Value, x: Value) -> Term:
    """Which keys each query sees, by a length for each sequence or a flag for each key or pair."""
    batch, length, _ = x.shape
    if mask.rank == 1:
        return positions(b, length, 3, 4, mask.dtype) < b.reshape(mask, (batch, 1, 1, 1))
    if mask.rank > 3:
        raise UnsupportedError(f"a mask of rank {mask.rank} (supported: up to 3)")
    return Term(b, mask).reshape((batch, 1, length if mask.rank == 3 else 1, length)) > 0

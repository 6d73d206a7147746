"""ONNX's Attention, and onnxruntime's Attention and MultiHeadAttention. A cache is a Concat of the past and the new."""

import dataclasses
import math
from collections.abc import Sequence

from weebill.formats.attention import (
    keys_and_rows,
    merge_heads,
    scaled_scores,
    soft_capped,
    split_heads,
    weighted_values,
)
from weebill.formats.movement import pad, split
from weebill.formats.onnx import linear
from weebill.formats.onnx.reduction import softmax_along
from weebill.formats.onnx.registry import CONVERTERS, OnnxNode, converts
from weebill.formats.terms import Term
from weebill.ir.graph import Dim, Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BOOL, INT64
from weebill.support.errors import UnsupportedError


def appended(b: Builder, pasts: Sequence[Value | None], news: Sequence[Value]) -> list[Value]:
    b.check.require(all(pasts) or not any(pasts), "the past keys and values must be given together")
    return [b.concat([past, new], -2) if past else new for past, new in zip(pasts, news, strict=True)]


def for_each_item(b: Builder, numbers: Value) -> Term:
    """One for each item of the batch, so that they broadcast against the scores."""
    return Term(b, numbers).cast(INT64).reshape((-1, 1, 1, 1))


@converts("Attention")
def _attention(b: Builder, n: OnnxNode) -> list[Value]:
    """The outputs are the result, all keys, all values, and the scores at one of four stages."""
    queries, *news = (n[index] for index in range(3))
    b.check.require({x.rank for x in (queries, *news)} in ({3}, {4}), "Q, K and V must all have rank 3, or all rank 4")
    if queries.rank == 3:
        queries = split_heads(b, queries, n.get("q_num_heads"))
        news = [split_heads(b, x, n.get("kv_num_heads")) for x in news]
    keys, values = appended(b, [n.optional(4), n.optional(5)], news)
    raw = scaled_scores(b, queries, keys, n.get("scale", None))
    scores = capped = soft_capped(raw, n.get("softcap", 0))
    if mask := n.optional(3):
        scores = _masked(scores, mask)
    key, row = keys_and_rows(scores)
    counts = for_each_item(b, n[6]) if n.optional(6) else None
    row += counts - queries.shape[2] if counts and not n.optional(4) else keys.shape[2] - news[0].shape[2]
    left, right = n.get("left_window_size", -1), 0 if n.get("is_causal", 0) else n.get("right_window_size", -1)
    for visible in (right >= 0 and key <= row + right, left >= 0 and key >= row - left, counts and key < counts):
        scores = scores.where(visible, -math.inf) if visible else scores
    weights = softmax_along(scores, 3)
    if mask or counts or left >= 0:  # a row may see no key
        weights = weights.where(weights.map("equal", weights), 0)
    y = weighted_values(weights, values)
    stages, mode = (raw, capped, scores, weights), n.get("qk_matmul_output_mode", 0)
    b.check.require(0 <= mode < len(stages), f"qk_matmul_output_mode must be from 0 to 3, but is {mode}")
    return [merge_heads(b, y) if n[0].rank == 3 else y, keys, values, stages[mode].value]


def _masked(scores: Term, mask: Value) -> Term:
    """The keys past the end of a short mask are hidden."""
    b, is_bool = scores.b, mask.dtype == BOOL
    mask = b.with_rank(mask if is_bool else b.cast(mask, scores.value.dtype), 4)
    missing = scores.value.shape[3] - mask.shape[3]
    mask = pad(b, mask, [(0, 0)] * 3 + [(0, missing)], False if is_bool else -math.inf)
    return scores.where(Term(b, mask), -math.inf) if is_bool else scores + mask


@converts("com.microsoft.Attention")
def _projected_attention(b: Builder, n: OnnxNode) -> list[Value]:
    return _self_attention(b, n, linear.dense(b, n[0], b.transpose(n[1], (1, 0)), n.optional(2)))


@converts("com.microsoft.QAttention")
def _quantized_attention(b: Builder, n: OnnxNode) -> list[Value]:
    """Only its projection is in integers."""

    def call(*indices: int) -> OnnxNode:
        inputs = [n.optional(index) for index in indices]
        return dataclasses.replace(n, inputs=inputs, source_types=[None] * len(inputs))

    projected = CONVERTERS["com.microsoft.MatMulIntegerToFloat"](b, call(0, 1, 3, 4, 6, 7, 2))
    assert isinstance(projected, Value)
    return _self_attention(b, call(0, 1, 2, 5, 8), projected)


def _self_attention(b: Builder, n: OnnxNode, projected: Value) -> list[Value]:
    """The cache holds the keys and the values in one tensor."""
    if n.get("do_rotary", 0) or n.get("past_present_share_buffer", 0):
        raise UnsupportedError("rotary positions, or a cache whose past and present share a buffer")
    parts = split(b, projected, -1, n.get("qkv_hidden_sizes", [n[1].shape[1] // 3] * 3))
    queries, keys, values = (split_heads(b, x, n.get("num_heads")) for x in parts)
    present = []
    if n.optional(4) or n.outputs > 1:
        present = appended(b, [n.optional(4)], [b.concat([b.with_new_axis(x, 0) for x in (keys, values)], 0)])
        keys, values = (b.select(present[0], 0, index) for index in range(2))
    return [_attend(b, n, queries, keys, values, n.optional(3), keys.shape[2] - queries.shape[2]), *present]


@converts("com.microsoft.MultiHeadAttention")
def _multi_head_attention(b: Builder, n: OnnxNode) -> list[Value]:
    """Keys and values of rank 4 are a cache that is complete, and have had their bias."""
    if n.optional(8) or n.optional(9):
        raise UnsupportedError("a cache whose past and present share a buffer")
    given = [x for index in range(3) if (x := n.optional(index))]
    if n[len(given) - 1].rank == 5:  # [batch, length, heads, 2 or 3, depth]
        packed = given.pop()
        b.check.same(packed.shape[3], 3 - len(given), "the number of packed tensors and that of the missing ones")
        given += [b.reshape(b.slice(packed, 3, i, 1), (*packed.shape[:2], -1)) for i in range(3 - len(given))]
    b.check.require(len(given) == 3, "it needs a key and a value, unless they are packed")
    if bias := n.optional(3):
        width = given[0].shape[-1]
        biases = split(b, bias, 0, [width, width, bias.shape[0] - 2 * width])
        given = [b.map("add", x, own) if x.rank == 3 else x for x, own in zip(given, biases, strict=True)]
    queries = split_heads(b, given[0], n.get("num_heads"))
    news = [x if x.rank == 4 else split_heads(b, x, n.get("num_heads")) for x in given[1:]]
    keys, values = appended(b, [n.optional(6), n.optional(7)], news)
    return [_attend(b, n, queries, keys, values, n.optional(4), keys.shape[2] - news[0].shape[2]), keys, values]


def _attend(
    b: Builder, n: OnnxNode, queries: Value, keys: Value, values: Value, mask: Value | None, past: Dim
) -> Value:
    scores = scaled_scores(b, queries, keys, n.get("scale", 0) or None)
    scores = scores + n[5] if n.optional(5) else scores
    if mask:
        scores += scores.like(0).where(_visible(scores, mask), n.get("mask_filter_value", -10000.0))
    if n.get("unidirectional", 0):
        key, row = keys_and_rows(scores)
        scores = scores.where(key <= row + past, -math.inf)
    return merge_heads(b, weighted_values(softmax_along(scores, 3), values))


def _visible(scores: Term, mask: Value) -> Term:
    """By a flag for each key or pair, or by each sequence's end, which its start may follow."""
    b, (batch, _, rows, keys) = scores.b, scores.value.shape
    if mask.rank > 3:
        raise UnsupportedError(f"a mask of rank {mask.rank} (supported: up to 3)")
    if mask.rank != 1:
        return Term(b, mask).reshape((batch, 1, rows if mask.rank == 3 else 1, keys)) > 0
    key, _ = keys_and_rows(scores)
    if mask.shape[0] != 2 * batch:
        return key < for_each_item(b, b.reshape(mask, [batch]))
    ends, starts = (for_each_item(b, part) for part in split(b, mask, 0, [batch, batch]))
    return (key < ends) & (key >= starts)

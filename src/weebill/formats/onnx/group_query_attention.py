"""onnxruntime's GroupQueryAttention, whose cache either grows with each run or is a buffer of a fixed size."""

import math

import numpy as np

from weebill.formats.attention import (
    keys_and_rows,
    merge_heads,
    scaled_scores,
    soft_capped,
    split_heads,
    weighted_values,
    with_rotary_positions,
)
from weebill.formats.movement import pad_or_crop, scatter, split
from weebill.formats.onnx.attention import appended, for_each_item
from weebill.formats.onnx.reduction import softmax_along
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64
from weebill.support.errors import UnsupportedError


@converts("com.microsoft.GroupQueryAttention")
def _group_query_attention(b: Builder, n: OnnxNode) -> list[Value]:
    if n.get("sliding_window_cache", 0) or n.get("qk_output", 0):
        raise UnsupportedError("a cache of only the window, or the scores as an output")
    if n.optional(12) or n.optional(13) or {n.get("k_quant_type", "NONE"), n.get("v_quant_type", "NONE")} != {"NONE"}:
        raise UnsupportedError("a quantized cache")
    if n.optional(14) or n.optional(15) or n.optional(16):
        raise UnsupportedError("q_norm_weight, k_norm_weight or query_seqlens")
    queries, *news = _heads(b, n)
    length, pasts, counts = queries.shape[2], [n.optional(3), n.optional(4)], for_each_item(b, n[5]) + 1
    held = pasts[0].shape[-2] if pasts[0] else 0
    total = n.sizes("total_sequence_length", 6)[0] if n.decided(6) else None
    grows = not isinstance(held, int) or held == 0 or (isinstance(total, int) and total > held)
    if grows and total is not None:
        b.check.same(total, held + length, "total_sequence_length and the length of the cache after this run")
    counts = _without_holes(counts, held, length) if grows and held != 0 else counts
    row = positions(b, length, 2, 4) + (held if grows else (counts - length).map("max", 0))
    if n.get("do_rotary", 0):
        places = Term(b, n[9]) if n.optional(9) else row.where(row < counts, 1).reshape((-1, length))
        cosines, sines = (places.look_up(n[index]).value for index in (7, 8))
        interleaved = bool(n.get("rotary_interleaved", 0))
        queries, news[0] = (with_rotary_positions(b, x, cosines, sines, interleaved) for x in (queries, news[0]))
    keys, values = appended(b, pasts, news) if grows else (_written(n[3 + i], news[i], row) for i in range(2))
    scores = soft_capped(scaled_scores(b, queries, keys, n.get("scale", 0) or None), n.get("softcap", 0))
    if bias := n.optional(10):
        scores += bias if grows else pad_or_crop(b, bias, [(0, 0)] * 3 + [(0, held - bias.shape[-1])])
    key, _ = keys_and_rows(scores)
    visible = (key < counts) & (key <= row) if n.get("causal", 1) else key < counts
    if (window := n.get("local_window_size", -1)) > 0:
        visible &= key > row.map("min", counts - 1) - window
    weights = _weights(n, scores.where(visible, -math.inf))
    return [merge_heads(b, weighted_values(weights, values)), keys, values]


def _heads(b: Builder, n: OnnxNode) -> list[Value]:
    heads = [n.get("num_heads"), *[n.get("kv_num_heads")] * 2]
    if n.optional(1):
        return [split_heads(b, n[index], count) for index, count in enumerate(heads)]
    return split(b, split_heads(b, n[0], sum(heads)), 1, heads)


def _without_holes(counts: Term, held: Dim, length: Dim) -> Term:
    """Checks that only the first run has padding. A cache that grows would keep it, between the tokens."""
    b, node = counts.b, counts.b.source
    has_holes = ~counts.map("equal", held + length) & (counts.like(held) > 0)
    # An index out of range is the one error that data can cause, and its message names the node.
    b.source = f"{node} (seqlens_k + 1 must be the past length plus the new one, so a batch cannot hold padding)"
    zeros = has_holes.cast(INT64).look_up(np.zeros(1, INT64))
    b.source = node
    return counts + zeros


def _written(cache: Value, new: Value, row: Term) -> Value:
    b, (batch, groups, capacity, _) = row.b, cache.shape
    checked = positions(b, capacity).take(0, row)
    return scatter(
        b, cache, 3, ((positions(b, batch, 0, 4) * groups + positions(b, groups, 1, 4)) * capacity + checked).value, new
    )


def _weights(n: OnnxNode, scores: Term) -> Term:
    """A sink is one more score for each row, whose weight is dropped. That of a smooth softmax is 0."""
    if not n.optional(11) and n.get("smooth_softmax", 0) != 1:
        return softmax_along(scores, 3)
    b, (*rows, keys) = scores.b, scores.value.shape
    sinks = b.expand(scores.like(n.optional(11) or 0).reshape((1, -1, 1, 1)).value, (*rows, 1))
    return softmax_along(Term(b, b.concat([scores.value, sinks], 3)), 3).slice(3, 0, keys)

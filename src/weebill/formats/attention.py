"""Attention and rotary positions, for the formats that have them as operators. The runtime's passes fuse the parts."""

from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value
from weebill.ir.ops import MatMul
from weebill.ir.ops.builder import Builder


def split_heads(b: Builder, x: Value, heads: Dim) -> Value:
    """[batch, length, heads * depth] to [batch, heads, length, depth]."""
    b.check.require(x.rank == 3, f"the heads must lie side by side in a tensor of rank 3, but it has rank {x.rank}")
    b.check.at_least(heads, 1, "the number of heads")
    return b.move_axis(b.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def merge_heads(b: Builder, x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return b.reshape(b.move_axis(x, 1, 2), (batch, length, heads * depth))


def for_each_head(b: Builder, x: Value, heads: Dim) -> Value:
    """Repeats each group of keys or values, [..., groups, length, depth], for the query heads that share it."""
    *batch, groups, length, depth = x.shape
    if groups == heads:
        return x
    b.check.at_least(groups, 1, "the number of key heads")
    b.check.same(heads % groups, 0, "the query heads left over from whole groups, and none")
    repeated = b.expand(b.with_new_axis(x, -3), (*batch, groups, heads // groups, length, depth))
    return b.reshape(repeated, (*batch, heads, length, depth))


def scaled_scores(b: Builder, queries: Value, keys: Value, scale: float | None) -> Term:
    """The scale is one over the root of the depth, unless it is given."""
    turned = b.move_axis(for_each_head(b, keys, queries.shape[-3]), -1, -2)
    scores = Term(b, b.add(MatMul(), queries, turned))
    return scores * (scores.like(queries.shape[-1]).map("pow", -0.5) if scale is None else scale)


def soft_capped(scores: Term, cap: float) -> Term:
    return (scores * (1 / cap)).map("tanh") * cap if cap > 0 else scores


def weighted_values(weights: Term, values: Value) -> Value:
    return weights.b.add(MatMul(), weights.value, for_each_head(weights.b, values, weights.value.shape[-3]))


def keys_and_rows(scores: Term) -> tuple[Term, Term]:
    """The index of each score's key and of its row."""
    *_, rows, keys = shape = scores.value.shape
    return positions(scores.b, keys, -1, len(shape)), positions(scores.b, rows, -2, len(shape))


def rotated(b: Builder, x: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """`x * cosines + partner * sines`, where the last axis of x is split into [2, half], or [half, 2] if interleaved.

    The sines carry their signs. The partner is a reversed view, so this is one step and copies nothing.
    """
    half = x.shape[-1] // 2
    pairs = b.reshape(x, (*x.shape[:-1], *((half, 2) if interleaved else (2, half))))
    partners = b.flip(pairs, -1 if interleaved else -2)
    return b.reshape(b.map("add", b.map("mul", pairs, cosines), b.map("mul", partners, sines)), x.shape)


def with_rotary_positions(b: Builder, x: Value, cosines: Value, sines: Value, interleaved: bool) -> Value:
    """Of [batch, heads, length, depth], by tables [batch, length, pairs]. The depth past those pairs stays as it is."""
    b.check.require(cosines.rank == sines.rank == 3, "the cosines and sines must have one row for each position")
    width, depth = 2 * cosines.shape[-1], x.shape[-1]
    b.check.at_least(depth, width, "a head's size")
    cosines, sines = (
        b.with_new_axis(b.with_new_axis(table, 2), -1 if interleaved else -2) for table in (cosines, sines)
    )
    signed = b.map("mul", sines, b.constant([-1, 1] if interleaved else [[-1], [1]], sines.dtype))
    x = b.move_axis(x, 1, 2)  # as a projection leaves it
    parts = [rotated(b, b.slice(x, -1, 0, width), cosines, signed, interleaved)]
    return b.move_axis(b.concat(parts if width == depth else [*parts, b.slice(x, -1, width, depth - width)], -1), 2, 1)

"""Builds the Attention operator, with its axes grouped so that its operands are views."""

import itertools
from typing import NamedTuple

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Attention, MatMul, Softmax
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.attention import indexing
from weebill.passes.attention.factors import Axis, Factor, Labelled, arranged, can_arrange, finest, size_of, takes_copy
from weebill.passes.attention.formulas import Formula, built, factors_of
from weebill.passes.attention.matching import MAX_STEPS, Found, match_attention
from weebill.passes.attention.ranges import Ranged, as_ranges
from weebill.passes.attention.scores import ZERO, read_scores
from weebill.passes.attention.tracing import Tracer
from weebill.passes.axes import typical
from weebill.passes.match import mapped
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.passes.simplify import simplify

FEW_KEYS, MANY_ROWS = 16, 64  # a tile's lanes would idle, where a softmax by itself gives each row a lane
MAX_DEPTH = 1024  # a tile of deeper keys falls out of the cache


class Grouping(NamedTuple):
    """The factors of each of the operator's axes. `groups` are the first of `heads`."""

    batch: Axis
    heads: Axis
    groups: Axis
    rows: Axis


def fuse_attention(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Softmax) for node in graph.nodes):
        return graph
    direct = rewrite(graph, indexing.RULES)
    return rewrite(graph if direct is graph else simplify(direct), [_attention])


def _attention(b: Rewriter, node: Node, op: MatMul, *inputs: Value) -> Value | None:
    if node.output.dtype != FLOAT32:
        return None
    found = match_attention(node, 0, b.readers) or match_attention(node, 1, b.readers)
    if not found or _is_slower(found):
        return None
    tracer = Tracer(b, found.along)
    scores = read_scores(found.before, tracer)
    if not scores or not all(scores.apply_to_weights(step, tracer) for step in found.after):
        return None
    (queries, query_scale), (keys, key_scale) = _unscaled(found.queries), _unscaled(found.keys)
    values, _ = _unscaled(found.values, takes_scale=False)
    ranged = as_ranges(scores.bias, tracer.key, finest(found.rows))
    masks: list[Formula] = list(ranged) if ranged else [] if scores.bias == ZERO else [scores.bias]
    along = finest(found.along)
    (on_queries, on_keys), (on_result, on_values) = _by_side(scores.multipliers, along), _by_side(scores.gates, along)
    of_keys = {*keys.factors, *values.factors}.union(*map(factors_of, on_keys + on_values))
    grouping = _grouping(found, [queries, keys, values], of_keys, masks, ranged)
    matrices = itertools.combinations((found.rows, along, found.depth, found.width), 2)
    if not grouping or not all(can_arrange(found.batch, *matrix) for matrix in matrices):
        return None
    batch, heads, groups, rows = grouping

    def operand(x: Labelled, multipliers: list[Formula], *axes: Axis) -> Value:
        y = arranged(b, x, axes)
        for multiplier in multipliers:
            y = b.map("mul", y, built(b, multiplier, axes))
        pairs = zip(y.shape, axes, strict=True)
        return b.expand(y, [size_of(axis) if size == 1 else size for size, axis in pairs])

    q = operand(queries, on_queries, batch, heads, rows, found.depth)
    k = operand(keys, on_keys, batch, groups, along, found.depth)
    v = operand(values, on_values, batch, groups, along, found.width)
    axes = [(batch, rows) if index in (1, 2) else (batch, heads, rows, along) for index in range(len(masks))]
    masking = [b.with_rank(built(b, mask, own), len(own)) for mask, own in zip(masks, axes, strict=True)]
    attention = Attention(scores.scale * query_scale * key_scale, scores.softcap, found.zeroes_nan or scores.zeroes_nan)
    y = b.redo(node, attention, q, k, v, *masking, absorbing=found.nodes)
    result = batch, heads, rows, found.width
    y = operand(Labelled(y, result), on_result, *result)
    return b.reshape(arranged(b, Labelled(y, result), found.result), node.output.shape)


def _is_slower(found: Found) -> bool:
    """Than the separate products. With a fixed number of keys, their memory is linear in the length too."""
    keys, rows, depth = (size_of(axis) for axis in (found.along, found.rows, found.depth))
    return isinstance(keys, int) and ((keys <= FEW_KEYS and typical(rows) >= MANY_ROWS) or typical(depth) > MAX_DEPTH)


def _by_side(multipliers: list[Formula], along: Axis) -> tuple[list[Formula], list[Formula]]:
    """Those that are the same for each key, and the others."""
    of_keys = [x for x in multipliers if not factors_of(x).isdisjoint(along)]
    return [x for x in multipliers if x not in of_keys], of_keys


def _unscaled(x: Labelled, takes_scale: bool = True) -> tuple[Labelled, float]:
    """What lies behind the views and the scalar factors of an operand, and the product of those factors."""
    scale = 1.0
    for _ in range(MAX_STEPS):
        if (step := _times_number(x.value)) and (takes_scale or step[1] == 1):
            x, scale = x.operand(step[0]), scale * step[1]
        elif source := x.before_view():
            x = source
        else:
            break
    return x, scale


def _times_number(value: Value) -> tuple[Value, float] | None:
    """The number may fill a whole constant, since TFLite's converter broadcasts by multiplying by ones."""
    product = mapped(value, "mul")
    for x, other in (product.inputs, product.inputs[::-1]) if product else ():
        if other.data is not None and other.data.size and x.rank:
            number = float(other.data.flat[0])
            return (x, number) if 1e-8 < number < 1e8 and (other.data == number).all() else None
    return None


def _grouping(
    found: Found, operands: list[Labelled], of_keys: set[Factor], masks: list[Formula], ranged: Ranged | None
) -> Grouping | None:
    """The one that copies the least. Some exporters put a group's heads among the rows."""
    leading, every = finest(found.batch), finest((*found.batch, *found.rows))
    of_ranges = factors_of(ranged.first) | factors_of(ranged.end) if ranged else set()
    choices = []
    for head, row in itertools.combinations_with_replacement(range(len(every) + 1), 2):
        heads, rows = every[head:row], every[row:]
        if (
            len(leading) <= row < max(len(every), len(leading) + 1)
            and of_keys.isdisjoint(rows)
            and of_ranges.isdisjoint(heads)
        ):
            shared = max((index + 1 for index, factor in enumerate(heads) if factor in of_keys), default=0)
            choices.append(Grouping(every[:head], heads, heads[:shared], rows))
    outermost = finest(operands[0].axes[0])
    usual = outermost if set(outermost) <= set(leading) else ()

    def cost(choice: Grouping) -> tuple[int, bool, int]:
        batch, heads, groups, rows = choice
        tensors = [(operands[0].factors, (batch, heads, rows)), *((x.factors, (batch, groups)) for x in operands[1:])]
        order = (*every, *finest(found.along))
        tensors += [(tuple(f for f in order if f in factors_of(mask)), (batch, heads, rows)) for mask in masks]
        copied = sum(typical(size_of(factors)) for factors, axes in tensors if takes_copy(factors, axes))
        return copied, batch != usual, -len(rows)

    return min(choices, key=cost, default=None)

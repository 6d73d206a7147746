"""A Pad before a convolution or a pool becomes that operator's own padding."""

from dataclasses import replace

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import AveragePool, Conv, MaxPool, Pad, Transpose
from weebill.ir.ops.dtypes import limits
from weebill.ir.ops.movement import permute
from weebill.ir.ops.window import Pads
from weebill.passes.match import always_sees_input, clamp_behind, made_by
from weebill.passes.rewrite import MAX_ROUNDS, Rewriter, rewrite


def fold_padding(graph: Graph) -> Graph:
    return rewrite(graph, [_fold], MAX_ROUNDS)


def _fold(b: Rewriter, node: Node, op: Conv | AveragePool | MaxPool, x: Value, *weights: Value) -> Value | None:
    transpose = made_by(x, Transpose)
    pad = made_by(transpose.x if transpose else x, Pad)
    if not pad or (fill := pad.inputs[1].scalar) is None:
        return None
    order = transpose.op.order if transpose else tuple(range(x.rank))
    pads, first = permute(pad.op.pads, order), x.rank - 1 - len(op.pads)
    if any(pair != (0, 0) for pair in (*pads[:first], pads[-1])):
        return None
    added = pads[first:-1]
    wider = replace(op, pads=_sum(op.pads, added))
    holds = _never_wins(fill, pad.x, wider) if isinstance(wider, MaxPool) else fill == wider.input_zero
    if isinstance(wider, AveragePool):
        wider = replace(wider, counted_pads=_sum(wider.counted_pads, added) if wider.counted_pads else added)
    return b.redo(node, wider, b.transpose(pad.x, order), *weights, absorbing=[pad.node]) if holds else None


def _sum(one: Pads, other: Pads) -> Pads:
    return tuple((a + c, b + d) for (a, b), (c, d) in zip(one, other, strict=True))


def _never_wins(fill: float, x: Value, pool: MaxPool) -> bool:
    """Whether every window holds something at least as large as the fill, as it does for zeros after a ReLU."""
    if fill == limits(x.dtype)[0]:
        return True
    requantization = getattr(x.producer.op, "requantization", None) if x.producer else None
    return always_sees_input(pool) and fill <= (requantization.low if requantization else clamp_behind(x).low)

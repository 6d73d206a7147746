"""Exporters write `mask[..., :n] = x` as a Scatter, and `mask[batch, key]` as a Gather, of each element in order."""

from weebill.ir.graph import Dim, Node, Value
from weebill.ir.ops import Gather, Reshape, Scatter
from weebill.passes.attention.factors import Labelled, new_axis
from weebill.passes.attention.lines import Line, as_line
from weebill.passes.attention.tracing import Tracer
from weebill.passes.match import made_by
from weebill.passes.rewrite import Rewriter, Rule


def _counts_up_to(b: Rewriter, indices: Value, count: Dim) -> bool:
    """Whether its elements are 0, 1, ... `count - 1`."""
    reshape = made_by(indices, Reshape)
    indices = reshape.x if reshape else indices
    tracer, axes = Tracer(b), tuple(map(new_axis, indices.shape))
    in_order = Line({})
    stride: Dim = 1
    for axis in filter(None, reversed(axes)):
        in_order, stride = in_order.plus(Line({tracer.position(axis): stride})), stride * axis[0].size
    return stride == count and as_line(tracer.trace(Labelled(indices, axes))) == in_order


def _scatter_everywhere(b: Rewriter, node: Node, op: Scatter, x: Value, indices: Value, updates: Value) -> Value | None:
    is_whole = op.combine == "replace" and updates.shape == x.shape
    return updates if is_whole and _counts_up_to(b, node.inputs[1], x.shape[0]) else None


def _gather_everything(b: Rewriter, node: Node, op: Gather, x: Value, indices: Value) -> Value | None:
    if x.data is not None or not _counts_up_to(b, node.inputs[1], x.shape[op.axis]):
        return None
    return b.reshape(x, node.output.shape)


RULES: list[Rule] = [_scatter_everywhere, _gather_everything]

"""Chains of Reshape and Transpose become as short as they can be."""

from collections.abc import Sequence

from weebill.ir.graph import Node, Value
from weebill.ir.ops import Conv, Expand, Map, Pad, Reshape, Transpose
from weebill.ir.ops.movement import permute
from weebill.passes.axes import common_factors, keeps_element_order, long_axes, reshape_groups
from weebill.passes.match import made_by
from weebill.passes.rewrite import Rewriter, Rule
from weebill.support.limits import MAX_RANK


def transposed(b: Rewriter, x: Value, order: Sequence[int]) -> Value:
    """A Transpose, or a Reshape if that does the same."""
    if keeps_element_order(x.shape, order):
        return b.reshape(x, permute(x.shape, tuple(order)))
    return b.transpose(x, order)


def _same_shape(b: Rewriter, node: Node, op: Reshape | Pad, x: Value, *fill: Value) -> Value | None:
    return x if x.shape == node.output.shape else None


def _idle_expansion(b: Rewriter, node: Node, op: Expand, x: Value) -> Value | None:
    """A later node may rule out that a free size stretches, as the product after an attention's mask does."""
    return x if all(map(b.check.are_same, x.shape, node.output.shape)) else None


def _expansion_that_broadcasts(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    """A gate that is expanded to the size of its map would have as much say in the layout as the map."""
    expansions = [made_by(x, Expand) for x in inputs]
    # An operator stretches only a fixed 1 by itself.
    pairs = zip(expansions, inputs, strict=True)
    operands = [expand.x if expand and _stretches_only_ones(expand.x, x) else x for expand, x in pairs]
    keeps_shape = any(x.shape == node.output.shape for x in operands)
    return b.redo(node, op, *operands) if keeps_shape and tuple(operands) != inputs else None


def _stretches_only_ones(x: Value, expanded: Value) -> bool:
    return all(size in (1, full) for size, full in zip(x.shape, expanded.shape, strict=True))


def _reshape_twice(b: Rewriter, node: Node, op: Reshape, x: Value) -> Value | None:
    first = made_by(x, Reshape)
    return b.reshape(first.x, node.output.shape) if first else None


def _transpose(b: Rewriter, node: Node, op: Transpose, x: Value) -> Value | None:
    if first := made_by(x, Transpose):
        return transposed(b, first.x, permute(first.op.order, op.order))
    return transposed(b, x, op.order) if keeps_element_order(x.shape, op.order) else None


def _transposes_around_reshape(b: Rewriter, node: Node, op: Transpose, x: Value) -> Value | None:
    """If the second Transpose keeps each of the Reshape's groups together, the first can do its work."""
    reshape = made_by(x, Reshape)
    first = made_by(reshape.x, Transpose) if reshape else None
    if not reshape or not first or not b.sole(x) or not b.sole(reshape.x):
        return None
    wanted = [axis for axis in op.order if x.shape[axis] != 1]
    groups = reshape_groups(reshape.x.shape, x.shape)
    groups.sort(key=lambda group: [wanted.index(axis) for axis in group.after])
    if [axis for group in groups for axis in group.after] != wanted:
        return None
    units = [axis for axis in range(reshape.x.rank) if axis not in long_axes(reshape.x.shape)]
    order = (*units, *(axis for group in groups for axis in group.before))
    return b.reshape(transposed(b, first.x, permute(first.op.order, order)), node.output.shape)


def _transposes_as_one(b: Rewriter, node: Node, op: Transpose, x: Value) -> Value | None:
    """With the axes cut wherever either side of the Reshape cuts them, one Transpose does the work of both.

    That keeps the channels together through MobileViT's patches, which merge them with the height on the way.
    """
    reshape = made_by(x, Reshape)
    first = made_by(reshape.x, Transpose) if reshape else None
    if not reshape or not first or not b.sole(x) or not b.sole(reshape.x):
        return None
    if not any(len(group.before) > 1 for group in reshape_groups(reshape.x.shape, x.shape)):
        return None
    factors = common_factors(reshape.x.shape, x.shape)
    if not factors or len(factors) > MAX_RANK:
        return None
    source = sorted(factors, key=lambda factor: first.op.order[factor.before])
    target = sorted(factors, key=lambda factor: op.order.index(factor.after))
    cut = b.reshape(first.x, [factor.size for factor in source])
    return b.reshape(transposed(b, cut, list(map(source.index, target))), node.output.shape)


def _dense_layer_on_merged_rows(b: Rewriter, node: Node, op: Reshape, y: Value) -> Value | None:
    """PyTorch merges transposed axes for a Gemm, which takes a copy. Kept apart, they can stay as they lie."""
    dense = made_by(y, Conv)
    merge = made_by(dense.x, Reshape) if dense and dense.inputs[1].rank == y.rank == 2 else None
    if not dense or not merge or not made_by(merge.x, Transpose) or not b.sole(y) or not b.sole(dense.x):
        return None
    *rows, channels = node.output.shape
    if len(rows) < 2 or channels != y.shape[-1] or merge.x.shape[: len(rows)] != tuple(rows):
        return None
    return b.redo(dense.node, dense.op, b.reshape(merge.x, (*rows, dense.x.shape[-1])), *dense.inputs[1:])


RULES: list[Rule] = [
    _same_shape,
    _idle_expansion,
    _expansion_that_broadcasts,
    _reshape_twice,
    _transpose,
    _transposes_around_reshape,
    _transposes_as_one,
    _dense_layer_on_merged_rows,
]

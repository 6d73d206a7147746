"""BatchNorm folding, and that of a convolution's other linear neighbours: input scaling and a channel shuffle."""

import numpy as np

from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import BlockDense, Conv, Convolution, DynamicDense, Map, Reshape, Transpose
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.axes import long_axes, reshape_groups
from weebill.passes.match import affine, affine_behind, made_by, per_channel, with_constant
from weebill.passes.rewrite import MAX_ROUNDS, Rewriter, rewrite
from weebill.passes.tied_weights import is_tied


def fold_into_weights(graph: Graph) -> Graph:
    """What lies between two convolutions goes into the first if it can."""
    return rewrite(graph, [_after, bias_after_dense, _before, _shuffle_before], MAX_ROUNDS)


def _after(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    step = affine(op, inputs)
    conv = made_by(step.x, Convolution) if step and b.sole(step.x) else None
    if not step or not conv:
        return None
    x, weights, bias = conv.inputs
    factor, offset = (per_channel(constant, weights.shape[0]) for constant in (step.factor, step.offset))
    if factor is None or offset is None or weights.data is None or bias.data is None:
        return None
    if (factor != 1).any():
        if is_tied(b, weights):
            return None
        weights = b.constant(weights.data * factor.astype(FLOAT32).reshape(-1, *[1] * (weights.rank - 1)))
    return b.redo(conv.node, conv.op, x, weights, b.constant(bias.data * factor + offset, FLOAT32), absorbing=[node])


def bias_after_dense(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    """For the layers whose weights stay small, and so can take no factor."""
    added = with_constant(op, inputs) if op.function == "add" else None
    layer = added[1].producer if added and b.sole(added[1]) else None
    if not added or not layer or not isinstance(layer.op, BlockDense | DynamicDense):
        return None
    if (own := layer.inputs[-1].data) is None or own.any() or (bias := per_channel(added[2], len(own))) is None:
        return None
    return b.redo(layer, layer.op, *layer.inputs[:-1], b.constant(bias), absorbing=[node])


def _before(b: Rewriter, node: Node, op: Convolution, x: Value, weights: Value, bias: Value) -> Value | None:
    """It looks through a Transpose, since a model normalizes its input before it turns channels-last."""
    transpose = made_by(x, Transpose)
    source, order = (transpose.x, transpose.op.order) if transpose else (x, tuple(range(x.rank)))
    step = affine_behind(source) if b.sole(x) and b.sole(source) else None
    if not step or not source.producer or weights.data is None or bias.data is None or not weights.data.size:
        return None
    if is_tied(b, weights):
        return None
    factor, offset = (per_channel(c.transpose(order) if c.ndim else c, x.shape[-1]) for c in (step.factor, step.offset))
    # Padding would miss the offset, and so would the gaps in a transposed convolution.
    if factor is None or offset is None or (offset.any() and (op.is_padded or not isinstance(op, Conv))):
        return None
    by_group = weights.data.reshape(op.groups, len(weights.data) // op.groups, -1, weights.data.shape[-1])
    factor, offset = (vector.reshape(op.groups, 1, 1, -1) for vector in (factor, offset))
    scaled = b.constant((by_group * factor).reshape(weights.data.shape), FLOAT32)
    shifted = b.constant(bias.data + (by_group * offset).sum((2, 3)).reshape(-1), FLOAT32)
    return b.redo(node, op, b.transpose(step.x, order), scaled, shifted, absorbing=[source.producer])


def _shuffle_before(b: Rewriter, node: Node, op: Convolution, x: Value, weights: Value, bias: Value) -> Value | None:
    """A Transpose of just the axes that then merge into the channels: a flattened map, or a channel shuffle."""
    reshape = made_by(x, Reshape)
    transpose = made_by(reshape.x, Transpose) if reshape else None
    if not reshape or not transpose or op.groups != 1 or weights.data is None or is_tied(b, weights):
        return None
    groups = reshape_groups(reshape.x.shape, x.shape)
    if not groups or groups[-1].after != [x.rank - 1]:
        return None
    source = transpose.x
    merged = [transpose.op.order[axis] for axis in groups[-1].before]
    leading = [transpose.op.order[axis] for group in groups[:-1] for axis in group.before]
    sizes = [source.shape[axis] for axis in merged]
    if leading + sorted(merged) != long_axes(source.shape) or not dims.is_static(sizes):
        return None
    columns = np.arange(weights.data.shape[-1]).reshape(np.array(sizes)).transpose(np.argsort(merged)).reshape(-1)
    permuted = b.constant(weights.data.take(columns, -1))
    return b.redo(node, op, b.reshape(source, x.shape), permuted, bias, absorbing=[transpose.node])

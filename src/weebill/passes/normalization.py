"""Recognizes layer, RMS and group normalizations by their reductions and arithmetic, and gives each a faster form."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import Map, Reduce, Reshape, Standardize
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import affine, affine_behind, made_by, mapped, per_channel, with_constant
from weebill.passes.rewrite import Rewriter, rewrite

MAX_ROW = 8192  # its squares make one running sum


class Standardized(NamedTuple):
    """A value is `(x - mean) / sqrt(variance + epsilon)` over `axes`, by way of `nodes`."""

    x: Value
    axes: tuple[int, ...]
    epsilon: float
    nodes: list[Node]
    is_rms: bool = False
    scale: Value | float = 1
    bias: Value | None = None


class Spread(NamedTuple):
    """A value is `epsilon` plus the mean square of `x - mean`, or of x if there is no mean."""

    x: Value
    mean: Value | None
    axes: tuple[int, ...]
    epsilon: float
    nodes: list[Node]


class Mean(NamedTuple):
    x: Value
    axes: tuple[int, ...]
    nodes: list[Node]


def fuse_layer_normalization(graph: Graph) -> Graph:
    """The runtime has an operation for it."""
    return rewrite(rewrite(graph, [_layer]), [_scale_or_bias])


def normalize_groups_by_channel(graph: Graph) -> Graph:
    """Exporters merge each group's channels with the pixels, which only a channels-first layout can do for nothing."""
    return rewrite(graph, [_groups])


def _groups(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    found = _standardized(op, inputs)
    grouping = made_by(found.x, Reshape) if found and not found.is_rms else None
    if not found or not grouping or found.x.rank < 3 or found.axes != tuple(range(2, found.x.rank)):
        return None
    x, (batch, groups, *_) = grouping.x, found.x.shape
    if x.rank < 3 or x.shape[0] != batch or not dims.is_static([groups, x.shape[1]]) or 0 in x.shape:
        return None
    if x.shape[1] % groups != 0:
        return None

    def group_mean(value: Value) -> Value:
        by_channel = b.reduce("mean", value, range(2, x.rank))
        by_group = b.reshape(by_channel, (batch, groups, x.shape[1] // groups))
        return b.reshape(b.expand(b.reduce("mean", by_group, [2]), by_group.shape), by_channel.shape)

    mean = group_mean(x)
    # With the other sign this is no duplicate of the difference below, so that neither is stored.
    difference = b.map("sub", mean, x)
    variance = group_mean(b.map("mul", difference, difference))
    inverse = b.map("div", 1, b.map("sqrt", b.map("add", variance, found.epsilon)))
    y = b.redo(node, Map("mul"), b.map("sub", x, mean), inverse, absorbing=found.nodes)
    return b.reshape(y, node.output.shape)


def _layer(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    found = _standardized(op, inputs) or _with_distributed_scale(op, inputs)
    if not found or found.axes != (found.x.rank - 1,):
        return None
    length = found.x.shape[-1]
    if not isinstance(length, int) or not 0 < length <= MAX_ROW:
        return None
    y = b.redo(node, Standardize(found.axes[0], found.epsilon, found.is_rms), found.x, absorbing=found.nodes)
    return y if found.bias is None else b.map("add", b.map("mul", y, found.scale), found.bias)


def _scale_or_bias(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    step = affine(op, inputs)
    norm = made_by(step.x, Standardize) if step and b.sole(step.x) else None
    if not step or not norm or norm.op.axis != step.x.rank - 1:
        return None
    factor, offset = (per_channel(constant, step.x.shape[-1]) for constant in (step.factor, step.offset))
    vectors = [vector.data for vector in norm.inputs[1:] if vector.data is not None]
    if factor is None or offset is None or len(vectors) < len(norm.inputs) - 1:
        return None
    scale = factor * (vectors[0] if vectors else 1)
    bias = offset + (factor * vectors[1] if len(vectors) == 2 else 0)
    constants = [b.constant(vector, FLOAT32) for vector in ([scale, bias] if bias.any() else [scale])]
    return b.redo(norm.node, norm.op, norm.x, *constants, absorbing=[node])


def _standardized(op: Map, inputs: Sequence[Value]) -> Standardized | None:
    if inputs[0].dtype != FLOAT32:
        return None
    if op.function == "div" and (root := mapped(_unreshaped(inputs[1]), "sqrt")):
        return _over_deviation(inputs[0], inputs[1], [root.node])
    for centred, inverse in (inputs, inputs[::-1]) if op.function == "mul" else ():
        if (nodes := _inverse_root(inverse)) and (found := _over_deviation(centred, inverse, nodes)):
            return found
    return None


def _with_distributed_scale(op: Map, inputs: Sequence[Value]) -> Standardized | None:
    """TensorFlow's `x * factor + (bias - mean * factor)`, where `factor` is the scale over the deviation."""
    for first, second in (inputs, inputs[::-1]) if op.function == "add" and inputs[0].dtype == FLOAT32 else ():
        product, shift = mapped(first, "mul"), mapped(second, "sub")
        other = mapped(shift.inputs[1], "mul") if shift else None
        if not product or not shift or not other or shift.x.data is None:
            continue
        for x, factor in (product.inputs, product.inputs[::-1]):
            scaled = mapped(factor, "mul")
            inverse, *scale = sorted(scaled.inputs if scaled else [factor], key=lambda value: value.data is not None)
            nodes = _inverse_root(inverse)
            spread = _spread(nodes[0].inputs[0]) if nodes else None
            if not spread or not _keeps_axes(inverse, x, spread.axes):
                continue
            if spread.x is not x or spread.mean is None or {*other.inputs} != {spread.mean, factor}:
                continue
            if all(value.data is not None for value in scale) and product.node.output.shape == x.shape:
                steps = [*spread.nodes, *nodes, product.node, other.node, shift.node]
                return Standardized(x, spread.axes, spread.epsilon, steps, False, scale[0] if scale else 1, shift.x)
    return None


def _keeps_axes(reduced: Value, x: Value, axes: tuple[int, ...]) -> bool:
    return reduced.shape == tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _unreshaped(value: Value) -> Value:
    """A mean may lose its axis of size 1, and get it back some steps later."""
    reshape = made_by(value, Reshape)
    return reshape.x if reshape else value


def _inverse_root(value: Value) -> list[Node]:
    """The nodes that give `1 / sqrt(x)`. The first reads x."""
    value = _unreshaped(value)
    if (power := mapped(value, "pow")) and power.inputs[1].scalar == -0.5:
        return [power.node]
    quotient = mapped(value, "div")
    root = mapped(_unreshaped(quotient.inputs[1]), "sqrt") if quotient and quotient.x.scalar == 1 else None
    return [root.node, quotient.node] if quotient and root else []


def _over_deviation(centred: Value, factor: Value, nodes: list[Node]) -> Standardized | None:
    """`nodes` make the factor, and the first of them reads the variance."""
    spread = _spread(nodes[0].inputs[0])
    if not spread or not _keeps_axes(factor, spread.x, spread.axes):
        return None
    difference = mapped(centred, "sub")
    if difference and difference.inputs == [spread.x, spread.mean]:
        return Standardized(spread.x, spread.axes, spread.epsilon, [*spread.nodes, *nodes])
    is_rms = centred is spread.x and spread.mean is None
    return Standardized(centred, spread.axes, spread.epsilon, [*spread.nodes, *nodes], True) if is_rms else None


def _spread(value: Value) -> Spread | None:
    total = mapped(_unreshaped(value), "add")
    added = with_constant(total.op, total.inputs) if total else None
    variance = _mean(added[1]) if added and added[2].size == 1 else None
    square = mapped(variance.x, "mul") if variance else None
    if not total or not added or not variance or not square or square.x is not square.inputs[1]:
        return None
    epsilon, nodes = added[2].item(), [square.node, *variance.nodes, total.node]
    difference = mapped(square.x, "sub")
    mean = _mean(difference.inputs[1]) if difference else None
    if (
        difference
        and mean
        and (mean.x, mean.axes) == (difference.x, variance.axes)
        and _keeps_axes(difference.inputs[1], mean.x, mean.axes)
    ):
        return Spread(mean.x, difference.inputs[1], mean.axes, epsilon, [*mean.nodes, difference.node, *nodes])
    return Spread(square.x, None, variance.axes, epsilon, nodes)


def _mean(value: Value) -> Mean | None:
    """Also a sum times one over the count."""
    value = _unreshaped(value)
    if (found := made_by(value, Reduce)) and found.op.function == "mean":
        return Mean(found.x, found.op.axes, [found.node])
    step = affine_behind(value)
    total = made_by(_unreshaped(step.x), Reduce) if step and step.factor.size == 1 and not step.offset.any() else None
    if not step or not total or total.op.function != "sum" or not value.producer:
        return None
    count = dims.product(total.x.shape[axis] for axis in total.op.axes)
    is_mean = isinstance(count, int) and math.isclose(step.factor.item() * count, 1, rel_tol=1e-6)
    return Mean(total.x, total.op.axes, [total.node, value.producer]) if is_mean else None

"""Convolutions that have no kernel of their own, or would waste one, become ones that suit a kernel."""

from dataclasses import replace

from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import Conv, Pad
from weebill.ir.ops.dtypes import FLOAT32
from weebill.ir.ops.window import on_every_axis
from weebill.passes.axes import typical, typical_count
from weebill.passes.rewrite import MAX_ROUNDS, Rewriter, rewrite
from weebill.passes.transposed import as_plain_convolutions

COPY_COST = 48  # padding an element and adding its bias, in multiplications


def decompose_convolutions(graph: Graph) -> Graph:
    graph = rewrite(graph, [as_plain_convolutions])
    graph = rewrite(graph, [over_volumes], rounds=MAX_ROUNDS)
    return rewrite(graph, [_computed_groups, _channel_multiplier, _padded_pointwise])


def over_volumes(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """The outermost of three or more spatial axes joins the batch, and its taps join each group's channels."""
    if len(op.strides) <= 2:
        return None
    axis, taps = x.rank - 1 - len(op.strides), dims.as_int(weights.shape[1])
    if op.pads[0] != (0, 0):
        pads = tuple(op.pads[0] if index == axis else (0, 0) for index in range(x.rank))
        x = b.add(Pad(pads), x, b.constant(op.input_zero, x.dtype))
    seen = [b.slice(x, axis, tap * op.dilations[0], node.output.shape[axis], op.strides[0]) for tap in range(taps)]
    joined = b.concat([b.reshape(part, (*part.shape[:-1], op.groups, weights.shape[-1])) for part in seen], -1)
    new_weights = b.concat([b.select(weights, 1, tap) for tap in range(taps)], -1)
    flat = replace(op, strides=op.strides[1:], dilations=op.dilations[1:], pads=op.pads[1:])
    return b.redo(node, flat, b.reshape(joined, (*joined.shape[:-2], x.shape[-1] * taps)), new_weights, bias)


def _computed_groups(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Weights that the model computes are packed while it runs, a group at a time."""
    if op.groups == 1 or x.dtype != FLOAT32 or (weights.data is not None and bias.data is not None):
        return None

    def part(value: Value, axis: int, group: int) -> Value:
        size = value.shape[axis] // op.groups
        return b.slice(value, axis, group * size, size)

    single = replace(op, groups=1)
    results = [b.add(single, part(x, -1, g), part(weights, 0, g), part(bias, 0, g)) for g in range(op.groups)]
    return b.concat(results, -1)


def _channel_multiplier(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Repeating each input channel gives a plain depthwise convolution."""
    outputs = weights.shape[0]
    if weights.shape[-1] != 1 or op.groups in (1, outputs):
        return None
    repeated = b.expand(b.reshape(x, (*x.shape, 1)), (*x.shape, outputs // op.groups))
    return b.add(replace(op, groups=dims.as_int(outputs)), b.reshape(repeated, (*x.shape[:-1], outputs)), weights, bias)


def _padded_pointwise(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """The border of a padded 1x1 convolution, such as SqueezeNet's last, is just the bias."""
    if x.dtype != FLOAT32 or {*weights.shape[1:-1], *op.strides} != {1}:
        return None
    inside, everywhere = typical_count(x.shape[:-1]), typical_count(node.output.shape[:-1])
    if (everywhere - inside) * typical(weights.shape[-1]) <= everywhere * COPY_COST:
        return None
    zero = b.constant(0, FLOAT32)
    y = b.redo(node, replace(op, pads=((0, 0),) * len(op.pads)), x, weights, b.expand(zero, bias.shape))
    return b.map("add", b.add(Pad(on_every_axis(op.pads, x.rank)), y, zero), bias)

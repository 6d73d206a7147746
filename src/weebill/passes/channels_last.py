"""Gives a model's inputs and outputs their channels last, so that no Transpose stands between them and its layers."""

from dataclasses import replace

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Reshape, Resize, Transpose, Window
from weebill.ir.ops.movement import inverse, permute
from weebill.passes import views
from weebill.passes.axes import axis_before_reshape
from weebill.passes.layout import sink_transposes
from weebill.passes.rewrite import MAX_ROUNDS, Rewriter, rewrite


def with_channels_last(graph: Graph) -> Graph:
    """An end changes if its first or second axis is the channels of a convolution or a pool."""
    b, axes = Rewriter(graph), _channel_axes(graph)

    def order_for(x: Value) -> tuple[int, ...] | None:
        axis = axes.get(x, x.rank)
        return (*range(axis), *range(axis + 1, x.rank), axis) if x.rank >= 3 and axis <= 1 else None

    def moved(x: Value, order: tuple[int, ...], name: str) -> Value:
        b.source = name
        return b.redo(Node(Transpose(order), [], [], name), Transpose(order), x)

    inputs, new = list(graph.inputs), dict[Value, Value]()
    for index, x in enumerate(graph.inputs):
        if order := order_for(x):
            inputs[index] = Value(x.name, x.dtype, permute(x.shape, order), quantization=x.quantization)
            new[x] = moved(inputs[index], inverse(order), x.name)
    for node in graph.nodes:
        new.update(zip(node.outputs, b.keep(node, [new.get(x, x) for x in node.inputs]), strict=True))
    outputs = {
        name: moved(new.get(y, y), order, name) if (order := order_for(y)) else new.get(y, y)
        for name, y in graph.outputs.items()
    }
    states = [replace(state, next=new.get(state.next, state.next)) for state in graph.states]
    wrapped = replace(graph, inputs=inputs, nodes=b.graph.nodes, outputs=outputs, states=states)
    return rewrite(sink_transposes(wrapped), views.RULES, MAX_ROUNDS)


def _channel_axes(graph: Graph) -> dict[Value, int]:
    """They are followed from each window, both ways, as far as they stay an axis."""
    windows = [
        node for node in graph.nodes if isinstance(node.op, Resize) or (isinstance(node.op, Window) and node.op.strides)
    ]
    axes = {x: x.rank - 1 for node in windows for x in (node.inputs[0], node.output)}
    edges = [(node, x, node.output) for node in graph.nodes if node.outputs for x in node.inputs if x.data is None]
    for node, known, other in (*edges, *((node, y, x) for node, x, y in reversed(edges))):
        if known in axes and other not in axes and (axis := _followed(node, known, axes[known], other)) is not None:
            axes[other] = axis
    return axes


def _followed(node: Node, known: Value, axis: int, other: Value) -> int | None:
    if isinstance(node.op, Transpose):
        return node.op.order.index(axis) if other is node.output else node.op.order[axis]
    if not isinstance(node.op, Reshape):
        return axis if other.rank == known.rank else None
    if known.shape[axis] != 1:
        return axis_before_reshape(other.shape, known.shape, axis)
    places = other.rank - 1, other.rank - 3, 1  # one channel fits any axis of size 1
    return next((place for place in places if other.rank >= 3 and other.shape[place] == 1), None)

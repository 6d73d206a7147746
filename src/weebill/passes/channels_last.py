"""Gives a model's inputs and outputs their channels last, so that no Transpose stands between them and its layers."""

from collections.abc import Mapping
from dataclasses import replace

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Reshape, Resize, Transpose, Window
from weebill.ir.ops.movement import inverse, permute
from weebill.passes import views
from weebill.passes.axes import axis_before_reshape
from weebill.passes.layout import sink_transposes
from weebill.passes.rewrite import MAX_ROUNDS, Rewriter, rewrite

Orders = Mapping[str, tuple[int, ...]]  # by an input's or an output's name


def channels_last_orders(graph: Graph) -> tuple[Orders, Orders]:
    """Of the inputs, and of the outputs, whose first or second axis is the channels of a convolution or a pool."""
    axes = _channel_axes(graph)
    axes |= {
        y: 1
        for y in graph.outputs.values()
        for x in graph.inputs
        if y not in axes and axes.get(x) == 1 and _is_picture_of(y, x)
    }

    def orders(ends: Mapping[str, Value]) -> Orders:
        found = ((name, x.rank, axes[x]) for name, x in ends.items() if x.rank >= 3 and axes.get(x) in (0, 1))
        return {name: (*range(axis), *range(axis + 1, rank), axis) for name, rank, axis in found}

    return orders({x.name: x for x in graph.inputs}), orders(graph.outputs)


def _is_picture_of(y: Value, x: Value) -> bool:
    """As after a pixel shuffle, which leaves no trace of the channels."""
    return x.rank == y.rank == 4 and y.shape[1] in (1, 3) and y.shape[2] * x.shape[3] == y.shape[3] * x.shape[2]


def with_ends_transposed(graph: Graph, of_inputs: Orders, of_outputs: Orders) -> Graph:
    if not of_inputs and not of_outputs:
        return graph
    b = Rewriter(graph)

    def moved(x: Value, order: tuple[int, ...], name: str) -> Value:
        return b.redo(Node(Transpose(order), [], [], name), Transpose(order), x)

    inputs, new = list(graph.inputs), dict[Value, Value]()
    for index, x in enumerate(graph.inputs):
        if order := of_inputs.get(x.name):
            inputs[index] = Value(x.name, x.dtype, permute(x.shape, order), quantization=x.quantization)
            new[x] = moved(inputs[index], inverse(order), x.name)
    for node in graph.nodes:
        b.keep_mapped(node, new)
    outputs = {
        name: moved(new.get(y, y), order, name) if (order := of_outputs.get(name)) else new.get(y, y)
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

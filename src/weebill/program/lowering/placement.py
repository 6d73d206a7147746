"""Finds where each value would best be computed, so that concatenation and padding need no copy."""

from collections.abc import Iterator, Mapping

from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Node, Value, dims
from weebill.ir.ops.movement import inverse
from weebill.program.views import View


def find_homes(graph: Graph, given: Mapping[Value, View]) -> dict[Value, View]:
    """A home is only an offer. A rule that cannot use it computes elsewhere, and the copy happens after all."""
    homes = {value: View.new(value.dtype, value.shape) for value in graph.outputs.values()} | dict(given)
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Concat | ops.Pad) and node.output not in homes:
            homes[node.output] = View.new(node.output.dtype, node.output.shape)
        if node.outputs and node.output in homes:
            for value, view in offers(node, homes[node.output]):
                if view is not None and _suits(view, value):
                    homes.setdefault(value, view)
    return homes


def _suits(home: View, value: Value) -> bool:
    """A length that the data decides may not be known yet when the value is computed, unless the value has it too."""
    is_placed = dims.counts((home.buffer.size, home.offset, *home.shape, *home.strides)) <= dims.counts(value.shape)
    return is_placed and home.has_unit_stride and value.producer is not None and not stands_alone(value.producer)


def stands_alone(node: Node) -> bool:
    """A Concat of one part asks for a buffer of its own, which lives no longer than its value."""
    return isinstance(node.op, ops.Concat) and len(node.inputs) == 1


def concat_parts(node: Node, axis: int, whole: View) -> Iterator[tuple[Value, View]]:
    """Each input with its place. Neighbouring slices that make up a whole tensor again count as that tensor."""
    start: Dim = 0
    index = 0
    while index < len(node.inputs):
        value, count = _rejoined(node.inputs, index, axis)
        yield value, whole.sliced(axis, start, value.shape[axis])
        start, index = start + value.shape[axis], index + count


def interior(op: ops.Pad, x: Value, whole: View) -> View:
    for axis, (before, _) in enumerate(op.pads):
        whole = whole.sliced(axis, before, x.shape[axis])
    return whole


def _rejoined(inputs: list[Value], first: int, axis: int) -> tuple[Value, int]:
    covered: Dim = 0
    parent = None
    for index in range(first, len(inputs)):
        node = inputs[index].producer
        if not node or not isinstance(op := node.op, ops.Slice) or (op.axis, op.start, op.step) != (axis, covered, 1):
            break
        if parent not in (None, node.inputs[0]):
            break
        parent, covered = node.inputs[0], covered + op.count
        if covered == parent.shape[axis]:
            return parent, index + 1 - first
    return inputs[first], 1


def offers(node: Node, home: View) -> Iterator[tuple[Value, View | None]]:
    match node.op:
        case ops.Concat(axis=axis):
            yield from ((x, view.broadcast(x.shape)) for x, view in concat_parts(node, axis, home))
        case ops.Pad() as op:
            yield node.inputs[0], interior(op, node.inputs[0], home)
        case ops.Reshape():
            yield node.inputs[0], home.reshaped(node.inputs[0].shape)
        case ops.Transpose(order=order):
            yield node.inputs[0], home.transposed(inverse(order))

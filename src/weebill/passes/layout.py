"""Layout propagation (NCHW to NHWC): sinks Transposes, so that those around neighbouring convolutions cancel.

Each old value is held as a new one whose axes are in another order. Operators that can work in that order do, and a
Transpose is built only when an operator insists on one.
"""

from typing import NamedTuple

from weebill.ir.graph import Graph, Node, Op, Shape, Value
from weebill.ir.ops import BlockDense, Conv, Gather, Reshape, Softmax, Transpose
from weebill.ir.ops.movement import permute
from weebill.passes.axes import keeps_element_order, reshape_groups, typical, typical_count
from weebill.passes.rewrite import Rewriter
from weebill.passes.views import transposed

Order = tuple[int, ...]


class Held(NamedTuple):
    """`value` is the old value, transposed by `order`."""

    value: Value
    order: Order


def sink_transposes(graph: Graph) -> Graph:
    if not any(isinstance(node.op, Transpose) for node in graph.nodes):
        return graph
    sinker = _Sinker(graph)
    for node in graph.nodes:
        sinker.visit(node)
    return sinker.b.result(sinker.plain)


def _natural(x: Value) -> Order:
    return tuple(range(x.rank))


class _Sinker:
    def __init__(self, graph: Graph) -> None:
        self.b = Rewriter(graph)
        self._held: dict[Value, Held] = {}
        self._built: dict[tuple[Value, Order], Value] = {}
        self._fixed: set[Value] = set()  # computed from constants alone, and so transposed offline in the end

    def visit(self, node: Node) -> None:
        self.b.source, op = node.name, node.op
        if node.inputs and all(map(self._is_fixed, node.inputs)):
            self._fixed.update(node.outputs)
        if isinstance(op, Transpose):
            value, order = self._get(node.inputs[0])
            self._held[node.output] = Held(value, tuple(op.order.index(axis) for axis in order))
        elif all(self._get(x).order == _natural(x) for x in node.inputs):
            self._keep(node)
        elif isinstance(op, Reshape):
            self._reshape(node)
        elif isinstance(op, Gather):
            self._gather(node, op.axis)
        elif isinstance(op, Conv | BlockDense) and node.inputs[1].rank == 2:
            self._dense(node)
        else:
            self._reorder(node)

    def plain(self, old: Value) -> Value:
        """The old value with its axes as they were."""
        value = self._arranged(old, _natural(old))
        if value is not self._get(old).value and old.producer and value.producer:
            value.name, value.producer.name = old.name, old.producer.name
        return value

    def _get(self, old: Value) -> Held:
        return self._held.get(old) or Held(old, _natural(old))

    def _is_fixed(self, old: Value) -> bool:
        return old.data is not None or old in self._fixed

    def _move(self, old: Value, order: Order) -> tuple[Value, Order]:
        """The held value, and the Transpose of it that gives `old` transposed by `order`."""
        held = self._get(old)
        return held.value, tuple(held.order.index(axis) for axis in order)

    def _arranged(self, old: Value, order: Order) -> Value:
        move = self._move(old, order if old.rank else ())
        if move not in self._built:
            self._built[move] = value = transposed(self.b, *move)
            if value.producer:
                value.quantization = value.quantization or old.quantization
        return self._built[move]

    def _cost(self, old: Value, order: Order) -> int:
        value, move = self._move(old, order)
        return 0 if (value, move) in self._built or keeps_element_order(value.shape, move) else typical_count(old.shape)

    def _keep(self, node: Node) -> None:
        results = self.b.keep(node, [self.plain(x) for x in node.inputs])
        self._held.update({old: Held(y, _natural(y)) for old, y in zip(node.outputs, results, strict=True)})

    def _build(self, node: Node, op: Op, inputs: list[Value], order: Order) -> None:
        for old, value in zip(node.outputs, self.b.redo_many(node, op, *inputs), strict=True):
            value.quantization = old.quantization
            if order == _natural(old):
                value.name = old.name
            self._held[old] = Held(value, order)

    def _reorder(self, node: Node) -> None:
        """Takes the order of one of the inputs: the one that leaves the fewest elements to transpose."""
        natural = _natural(node.output)
        if any(x.rank not in (0, len(natural)) for x in [*node.inputs, *node.outputs]):
            return self._keep(node)
        varying = [x for x in node.inputs if x.rank and not self._is_fixed(x)]
        varying.sort(key=lambda x: (-typical_count(x.shape), self._get(x).order == natural))
        orders = dict.fromkeys(self._get(x).order for x in varying)
        order = min(orders, key=lambda order: sum(self._cost(x, order) for x in varying), default=natural)
        # A softmax along rows is worth its Transpose.
        loses_rows = isinstance(node.op, Softmax) and node.op.axis == natural[-1] != order[-1]
        op = None if order == natural or loses_rows else node.op.reordered(order)
        if op is None:
            return self._keep(node)
        return self._build(node, op, [self._arranged(x, order) for x in node.inputs], order)

    def _dense(self, node: Node) -> None:
        x, *constants = node.inputs
        order = (*(axis for axis in self._get(x).order if axis != x.rank - 1), x.rank - 1)
        self._build(node, node.op, [self._arranged(x, order), *map(self.plain, constants)], order)

    def _gather(self, node: Node, axis: int) -> None:
        (value, order), indices = self._get(node.inputs[0]), node.inputs[1]
        result: list[int] = []
        for old in order:
            result += range(axis, axis + indices.rank) if old == axis else [old + (indices.rank - 1) * (old > axis)]
        self._build(node, Gather(order.index(axis)), [value, self.plain(indices)], tuple(result))

    def _reshape(self, node: Node) -> None:
        """Axes that merge must be adjacent. If they are not, each joins the largest axis of its group."""
        (x,), shape = node.inputs, node.output.shape
        held = self._get(x)
        groups = reshape_groups(x.shape, shape)

        def place(axes: list[int]) -> int:
            return max(((typical(x.shape[axis]), held.order.index(axis)) for axis in axes), default=(0, 0))[1]

        groups.sort(key=lambda group: place(group.before))
        before = _with_unit_axes([axis for group in groups for axis in group.before], x.shape)
        after = _with_unit_axes([axis for group in groups for axis in group.after], shape)
        is_in_order = keeps_element_order(held.value.shape, self._move(x, before)[1])
        value = held.value if is_in_order else self._arranged(x, before)
        self._build(node, Reshape(permute(shape, after)), [value], after)


def _with_unit_axes(order: list[int], shape: Shape) -> Order:
    """Puts each axis of size 1 beside a neighbour, where a convolution is likely to want it."""
    first, last = min(order, default=0), max(order, default=-1)
    order = [*range(first), *order]
    for axis in range(last - 1, first, -1):
        if shape[axis] == 1:
            order.insert(order.index(axis + 1), axis)
    for axis in range(last + 1, len(shape)):
        order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(order)

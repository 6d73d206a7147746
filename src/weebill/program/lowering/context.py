"""What the rules of lowering work with: the view of each value, and the list of operations so far."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

from weebill.ir.graph import Dim, Graph, Node, Op, Value
from weebill.program.lowering.fusion import Fusion
from weebill.program.lowering.placement import find_homes
from weebill.program.operations import Copy, Operation
from weebill.program.options import CompileOptions
from weebill.program.views import View, simplified, with_large_planes
from weebill.support.errors import Error, UnsupportedError

Made = TypeVar("Made")
Rule = Callable[["Lowering", Node, Any], View | Sequence[View]]

_rules: dict[type[Op], Rule] = {}


def lowers(*ops: type[Op]) -> Callable[[Rule], Rule]:
    """Registers `rule(lowering, node, node.op)`, which emits operations and gives the view of each output."""

    def register(rule: Rule) -> Rule:
        _rules.update(dict.fromkeys(ops, rule))
        return rule

    return register


def copy_operation(target: View, source: View) -> Copy | None:
    """None if there is nothing to move."""
    if source.broadcast(target.shape) == target or 0 in target.shape:
        return None
    target, source = simplified(target, source)
    # The runtime transposes the last two axes fast.
    if source.strides[-1] != 1 and 1 in source.strides[:-2]:
        axis, last = source.strides.index(1), source.rank - 1
        order = (*(other for other in range(last) if other != axis), axis, last)
        target, source = target.transposed(order), source.transposed(order)
    target, source = with_large_planes([target, source])
    return Copy(input=source, output=target)


class Lowering:
    """Lowers one graph or subgraph. The caller puts the inputs in `views`, and finds the results there."""

    def __init__(
        self, graph: Graph, options: CompileOptions, operations: list[Operation], homes: Mapping[Value, View] = {}
    ) -> None:
        self.graph, self.options, self.operations = graph, options, operations
        self.views: dict[Value, View] = {}
        self.homes = find_homes(graph, homes)
        self.fusion = Fusion(graph)
        self.sources: list[str] = []  # the source nodes that the next operations are for
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[..., Made], *arguments: Any) -> Made:
        """`make(*arguments)`, or what it gave before for this key: the strips of a layer share its weights."""
        if (make, key) not in self._made:
            self._made[make, key] = make(*arguments)
        return self._made[make, key]

    def run(self) -> None:
        for node in self.graph.nodes:
            if node in self.fusion.absorbed:
                continue
            nodes = self.fusion.nodes_ending_at(node)
            self.sources = list(dict.fromkeys(name for part in nodes for name in (part.name, *part.absorbed)))
            first = nodes[0]
            try:
                if type(first.op) not in _rules:
                    raise UnsupportedError("the runtime has no operation for it")
                results = _rules[type(first.op)](self, first, first.op)
            except Error as error:
                raise type(error)(f"node {first.name!r} ({type(first.op).__name__}): {error}") from error
            for value, view in zip(node.outputs, [results] if isinstance(results, View) else results, strict=True):
                self.views[value] = view.broadcast(value.shape)

    def emit(self, operation: Operation) -> None:
        operation.origin.source = "\n".join(self.sources)
        self.operations.append(operation)

    def view(self, value: Value) -> View:
        if value not in self.views:
            assert value.data is not None
            self.views[value] = View.of(value.data)
        return self.views[value]

    def shaped(self, view: View, *shape: Dim, unit_stride: bool = False) -> View:
        """The same elements in this shape: a view if there is one, else a dense copy."""
        result = view.reshaped(shape)
        if result is None or (unit_stride and not result.has_unit_stride):
            return self.copied(view).as_shape(*shape)
        return result

    def result(self, value: Value, *shape: Dim) -> tuple[View, View]:
        """Where to compute a value: in its own shape, and in `shape` with a unit stride on the last axis."""
        home = self.homes.get(value)
        if home is None or (shaped := home.reshaped(shape)) is None or not shaped.has_unit_stride:
            home = View.new(value.dtype, value.shape)
        return home, home.as_shape(*shape)

    def copied(self, view: View) -> View:
        target = View.new(view.dtype, view.shape)
        self.copy(target, view)
        return target

    def copy(self, target: View, source: View) -> None:
        """The source is broadcast. It costs nothing if it is there already."""
        if operation := copy_operation(target, source):
            self.emit(operation)

    def assign(self, targets: Sequence[View], sources: Sequence[View]) -> None:
        """All at once: a source may lie in any of the targets."""
        overwritten = {target.buffer for target in targets}
        pairs = [(t, s) for t, s in zip(targets, sources, strict=True) if s.broadcast(t.shape) != t]
        for target, source in [(t, self.copied(s) if s.buffer in overwritten else s) for t, s in pairs]:
            self.copy(target, source)

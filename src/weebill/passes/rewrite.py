"""Rebuilds a graph node by node, so that a pass states only what it changes."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Sequence

from weebill.ir.graph import Graph, Node, Op, Value
from weebill.ir.graph.evaluate import apply
from weebill.ir.ops.builder import Builder

MAX_ROUNDS = 8  # a fixed limit keeps the time linear in the size of the graph
KEPT_NAMES = 64  # at each end of the list of nodes that one has absorbed, for the same reason


class Rewriter(Builder):
    """Builds the new graph. It knows the old one's `readers`, and which new value stands for each old one."""

    def __init__(self, old: Graph) -> None:
        super().__init__()
        self.old = old
        self.check.undecided = {(rule.left - rule.right, rule.equal): rule for rule in old.conditions}
        self.readers = old.readers()
        self._new: dict[Value, Value] = {}
        self._uses = {value: len(readers) for value, readers in self.readers.items()}
        self._names = {value.name for value in self.readers}

    def new(self, old: Value) -> Value:
        return self._new.get(old, old)

    def sole(self, value: Value) -> bool:
        """Whether a new value is read only once. It may err, so it decides what pays, never what is correct."""
        return self._uses.get(value, 1) <= 1

    def stretched(self, inputs: Sequence[Value], axes: int | None = None) -> Sequence[Value]:
        """Free sizes that meet in the old graph are equal."""
        return inputs

    def keep(self, node: Node, inputs: Sequence[Value]) -> list[Value]:
        """A copy of an old node, on new inputs."""
        if any(x.shape != old.shape for x, old in zip(inputs, node.inputs, strict=True)):
            return self.redo_many(node, node.op, *inputs)
        outputs = [Value(y.name, y.dtype, y.shape, None, None, y.quantization, y.symbolic) for y in node.outputs]
        self.graph.nodes.append(Node(node.op, list(inputs), outputs, node.name, node.absorbed))
        return outputs

    def keep_mapped(self, node: Node, new: dict[Value, Value]) -> None:
        """As `keep`, on the values that stand for its inputs in `new`, to which it adds its outputs."""
        new.update(zip(node.outputs, self.keep(node, [new.get(x, x) for x in node.inputs]), strict=True))

    def redo(self, node: Node, op: Op, *inputs: Value, absorbing: Iterable[Node] = ()) -> Value:
        """The result of a node that takes the place and the name of `node`, and does the work of `absorbing` too."""
        (result,) = self.redo_many(node, op, *inputs, absorbing=absorbing)
        return result

    def redo_many(self, node: Node, op: Op, *inputs: Value, absorbing: Iterable[Node] = ()) -> list[Value]:
        current, self.source = self.source, node.name
        results = self.add_many(op, *inputs)
        self.source = current
        if built := results[0].producer:
            _absorb(built, [node, *absorbing])
        if op.moves_only and all(x.quantization == inputs[0].quantization for x in inputs):
            results[0].quantization = inputs[0].quantization
        return results

    def folded(self, op: Op, *inputs: Value) -> Value:
        """Like `add`, but constants give a constant, however large."""
        result, arrays = self.add(op, *inputs), [x.data for x in inputs if x.data is not None]
        if result.data is not None or len(arrays) < len(inputs):
            return result
        return self.constant(apply(op, arrays, [result.dtype])[0])

    def replace(self, node: Node, results: Sequence[Value], fresh: Collection[Node]) -> None:
        """Let `results` stand for an old node's outputs. Those that the `fresh` nodes made take their names."""
        for old, value in zip(node.outputs, results, strict=True):
            uses = len(self.readers[old])
            if value.producer is not None and value.producer in fresh:
                value.name, value.quantization = old.name, old.quantization or value.quantization
                if value.producer.name == node.name and value.producer.absorbed is not node.absorbed:
                    _absorb(value.producer, [node])
            else:
                uses += self._uses.get(value, 1) - sum(self.new(x) is value for x in node.inputs)
            self._new[old], self._uses[value] = value, uses

    def result(self, new: Callable[[Value], Value]) -> Graph:
        """The finished graph. The old one's conditions imply any that the new nodes need."""
        outputs = {name: new(value) for name, value in self.old.outputs.items()}
        states = [dataclasses.replace(state, next=new(state.next)) for state in self.old.states]
        graph = dataclasses.replace(self.old, nodes=self.graph.nodes, outputs=outputs, states=states)
        graph.remove_dead_nodes()
        return graph

    def _fresh_name(self) -> str:
        while (name := super()._fresh_name()) in self._names:
            pass
        return name


Rule = Callable[..., Value | Sequence[Value] | None]


def rewrite(graph: Graph, rules: Sequence[Rule], rounds: int = 1) -> Graph:
    """`rule(builder, node, op, *inputs)` builds a node's replacement, or gives None to leave it to the next rule.

    The annotation of `op` chooses the nodes that a rule sees, as in `functools.singledispatch`.
    `node` belongs to the old graph, and `inputs` to the new one: follow their producers to match a pattern, and
    what is no longer read goes away. If no rule applies, the result is `graph` itself.
    """
    for _ in range(rounds):
        before, graph = graph, _rewrite_once(graph, rules)
        if graph is before:
            break
    return graph


def rewrite_subgraphs(graph: Graph, step: Callable[[Graph], Graph]) -> Graph:
    """Applies a pass to the branches of each If and the body of each Loop."""

    def visit(b: Rewriter, node: Node, op: Op, *inputs: Value) -> Sequence[Value]:
        inner = {name: step(value) for name, value in op.attributes.items() if isinstance(value, Graph)}
        return b.redo_many(node, dataclasses.replace(op, **inner), *inputs) if inner else b.keep(node, inputs)

    return rewrite(graph, [visit])


def everywhere(step: Callable[[Graph], Graph]) -> Callable[[Graph], Graph]:
    """The pass, for subgraphs too."""

    @functools.wraps(step)
    def nested(graph: Graph) -> Graph:
        return step(rewrite_subgraphs(graph, nested) if any(node.op.subgraphs for node in graph.nodes) else graph)

    return nested


def _rewrite_once(graph: Graph, rules: Sequence[Rule]) -> Graph:
    kinds = {type(node.op) for node in graph.nodes}
    by_class = {kind: [rule for rule in rules if issubclass(kind, rule.__annotations__["op"])] for kind in kinds}
    if not any(by_class.values()):
        return graph
    b, changed = Rewriter(graph), False
    for node in graph.nodes:
        b.source = node.name
        inputs, built = [b.new(x) for x in node.inputs], len(b.graph.nodes)
        for rule in by_class[type(node.op)]:
            if (results := rule(b, node, node.op, *inputs)) is not None:
                changed = True
                break
        else:
            results = b.keep(node, inputs)
        b.replace(node, [results] if isinstance(results, Value) else results, set(b.graph.nodes[built:]))
    return b.result(b.new) if changed else graph


def _absorb(node: Node, sources: Iterable[Node]) -> None:
    names = [name for source in sources for name in (source.name, *source.absorbed)]
    absorbed = list(dict.fromkeys([node.name, *node.absorbed, *names]))[1:]
    del absorbed[KEPT_NAMES:-KEPT_NAMES]
    node.absorbed = tuple(absorbed)

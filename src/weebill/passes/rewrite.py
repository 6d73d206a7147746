"""Rebuilds a graph node by node, so that a pass states only what it changes."""

import dataclasses
from collections.abc import Callable, Sequence

from weebill.graph import Graph, Node, State, Value
from weebill.ops.builder import Builder

Rule = Callable[[Builder, Node, list[Value]], Value | Sequence[Value] | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """A new graph. `rule(builder, node, inputs)` builds a node's replacement, or gives None to keep the node.

    `node` belongs to the old graph, and `inputs` to the new one: follow their producers to match a pattern, and
    what is no longer read goes away. Subgraphs are left alone; the pipeline visits them.
    """
    b = Builder()
    new: dict[Value, Value] = {x: x for x in [*graph.inputs, *(state.current for state in graph.states)]}
    for node in graph.nodes:
        b.source = node.name
        inputs, built = [new.get(x, x) for x in node.inputs], len(b.graph.nodes)
        results = rule(b, node, inputs)
        if results is None:
            results = b.add_many(node.op, *inputs)
        fresh = b.graph.nodes[built:]
        for old, value in zip(node.outputs, [results] if isinstance(results, Value) else results, strict=True):
            new[old] = value
            if value.producer in fresh:
                value.name, value.quantization = old.name, old.quantization or value.quantization
                value.producer.absorbed = tuple(dict.fromkeys((*value.producer.absorbed, *node.absorbed)))
    result = dataclasses.replace(
        graph,
        nodes=b.graph.nodes,
        outputs={name: new.get(value, value) for name, value in graph.outputs.items()},
        states=[State(state.current, new.get(state.next, state.next), state.initial) for state in graph.states],
    )
    result.remove_dead_nodes()
    return result


def inherit(value: Value, first: Node, *others: Node) -> Value:
    """Name the new node behind `value` after `first`, and record that it does the work of the others too."""
    if node := value.producer:
        names = [name for source in (first, *others) for name in (source.name, *source.absorbed)]
        node.name, *absorbed = dict.fromkeys([*names, node.name, *node.absorbed])
        node.absorbed = tuple(absorbed)
    return value

"""Builds If and Loop from Python functions, whose bodies may use any value of the graph around them."""

from collections.abc import Callable, Sequence

from weebill.ir.graph import Dim, Graph, Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.control import If, Loop
from weebill.ir.ops.dtypes import INT64

Branch = Callable[[Builder], Sequence[Value]]
Body = Callable[[Builder, Value, list[Value]], Sequence[Value]]


def branch(b: Builder, condition: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """A condition that is known now costs nothing: only its branch is built, in place."""
    if condition.scalar is not None:
        return list((then if condition.scalar else otherwise)(b))
    graphs = [_trace(b, Builder(b), side) for side in (then, otherwise)]
    arguments = _capture(graphs)
    return b.add_many(If(*graphs), b.reshape(condition, ()), *arguments)


def loop(b: Builder, trips: Value, go: Value, initial: Sequence[Value], body: Body, capacity: Dim) -> list[Value]:
    """`body(builder, trip, carried)` gives (go, *carried, *scanned). The results are those of `Loop`."""
    inner = Builder(b)
    trip = inner.input("trip", INT64, ())
    carried = [inner.input(f"carried{index}", x.dtype, x.shape) for index, x in enumerate(initial)]
    graph = _trace(b, inner, lambda builder: body(builder, trip, carried))
    arguments = _capture([graph])
    return b.add_many(Loop(graph, len(initial), capacity), trips, go, *initial, *arguments)


def scan(b: Builder, length: Dim, initial: Sequence[Value], step: Body) -> list[Value]:
    """Exactly `length` trips. `step` gives (*carried, *scanned), and the results are (*carried, *stacked)."""
    trips, go = b.size(length), b.constant(True)
    return loop(b, trips, go, initial, lambda inner, trip, carried: [go, *step(inner, trip, carried)], length)[:-1]


def _trace(b: Builder, inner: Builder, build: Branch) -> Graph:
    source = b.source
    inner.graph.outputs = {f"result{index}": value for index, value in enumerate(build(inner))}
    inner.graph.remove_dead_nodes()
    b.source = source
    return inner.graph


def _capture(graphs: list[Graph]) -> list[Value]:
    """Give every graph an input for each outer value that any of them uses, and return those values."""
    outer: dict[Value, None] = {}
    for graph in graphs:
        own = {*graph.inputs, *(value for node in graph.nodes for value in node.outputs)}
        used = [*(value for node in graph.nodes for value in node.inputs), *graph.results]
        outer.update(dict.fromkeys(value for value in used if value not in own and value.data is None))
    for graph in graphs:
        inner = {x: Value(x.name, x.dtype, x.shape, quantization=x.quantization) for x in outer}
        graph.inputs += inner.values()
        graph.outputs = {name: inner.get(value, value) for name, value in graph.outputs.items()}
        for node in graph.nodes:
            node.inputs = [inner.get(value, value) for value in node.inputs]
    return list(outer)

"""Builds If and Loop from Python functions, whose bodies may use any value of the graph around them."""

from collections.abc import Callable, Sequence
from functools import partial

from weebill.ir.graph import Dim, Graph, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.control import If, Loop
from weebill.ir.ops.dtypes import INT64
from weebill.ir.ops.movement import Pad
from weebill.ir.ops.selection import Repeat, Trim
from weebill.support.errors import UnsupportedError

Branch = Callable[[Builder], Sequence[Value]]
Body = Callable[[Builder, Value, list[Value]], Sequence[Value]]
_Side = tuple[Builder, Sequence[Value]]  # a subgraph that is built but not yet closed, and its results


def branch(b: Builder, condition: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """A condition that is known now costs nothing: only its branch is built, in place."""
    if condition.scalar is not None:
        return list((then if condition.scalar else otherwise)(b))
    streams = b.streams.copy()
    sides = [_trace(b, Builder(b), side) for side in (then, otherwise)]
    if any(has_inner_size(*side) for side in sides):
        shapes = _measured(b, condition, sides)
        b.streams.clear()  # both times, a branch must draw the same random numbers
        b.streams.update(streams)
        sides = [_trace(b, Builder(b), partial(_with_shapes, side, shapes)) for side in (then, otherwise)]
    return _if(b, condition, sides)


def _if(b: Builder, condition: Value, sides: Sequence[_Side]) -> list[Value]:
    graphs = [_closed(*side) for side in sides]
    arguments = _capture(graphs)
    return b.add_many(If(*graphs), b.reshape(condition, ()), *arguments)


def _measured(b: Builder, condition: Value, sides: Sequence[_Side]) -> list[list[Dim]]:
    """The results' shapes, from an If that computes only their sizes, because they need memory before a branch runs."""
    first, second = (results for _, results in sides)
    if [y.rank for y in first] != [y.rank for y in second]:
        raise UnsupportedError("branches that give different ranks: freeze the inputs that decide it")
    shapes = [list(zip(x.shape, y.shape, strict=True)) for x, y in zip(first, second, strict=True)]
    uneven = list(dict.fromkeys(pair for shape in shapes for pair in shape if pair[0] != pair[1]))
    measuring = [(inner, [inner.size(pair[index]) for pair in uneven]) for index, (inner, _) in enumerate(sides)]
    sizes = dict(zip(uneven, map(b.growing_size, _if(b, condition, measuring)), strict=True))
    return [[sizes.get(pair, pair[0]) for pair in shape] for shape in shapes]


def _with_shapes(build: Branch, shapes: list[list[Dim]], b: Builder) -> list[Value]:
    """Where the branch is taken, it changes only how the sizes are written. The other must be valid all the same."""
    results = []
    for y, shape in zip(build(b), shapes, strict=True):
        if y.shape != tuple(shape):
            pads = tuple((0, dims.maximum(new - old, 0)) for old, new in zip(y.shape, shape, strict=True))
            y = b.add(Pad(pads), y, b.constant(0, y.dtype))
        for axis, size in enumerate(shape):
            y = b.slice(y, axis, 0, size)
        results.append(y)
    return results


def inner_counts(b: Builder) -> dict[str, Dim]:
    """The capacity of each size that the data decides inside a subgraph. Outside, it has no meaning."""
    capacities: dict[str, Dim] = {}
    for node in b.graph.nodes:
        if isinstance(node.op, Trim):
            capacities[node.op.length] = dims.substitute(node.inputs[0].shape[node.op.axis], capacities)
    return capacities


def has_inner_size(b: Builder, results: Sequence[Value]) -> bool:
    """Whether they have a size that the data decides inside a subgraph, and that has no capacity."""
    inner = {node.op.length for node in b.graph.nodes if isinstance(node.op, Repeat)}
    capacities = inner_counts(b)
    sizes = (dims.substitute(size, capacities) for y in results for size in y.shape)
    return any(atom.text in inner for atom in dims.counts(sizes))


def loop(b: Builder, trips: Value, go: Value, initial: Sequence[Value], body: Body, capacity: Dim) -> list[Value]:
    """`body(builder, trip, carried)` gives (go, *carried, *scanned). The results are those of `Loop`."""
    inner = Builder(b)
    trip = inner.input("trip", INT64, ())
    carried = [inner.input(f"carried{index}", x.dtype, x.shape) for index, x in enumerate(initial)]
    side = _trace(b, inner, lambda builder: body(builder, trip, carried))
    if has_inner_size(*side):
        raise UnsupportedError("shapes that the data changes from trip to trip")
    graph = _closed(*side)
    arguments = _capture([graph])
    return b.add_many(Loop(graph, len(initial), capacity), trips, go, *initial, *arguments)


def scan(b: Builder, length: Dim, initial: Sequence[Value], step: Body) -> list[Value]:
    """Exactly `length` trips. `step` gives (*carried, *scanned), and the results are (*carried, *stacked)."""
    trips, go = b.size(length), b.constant(True)
    return loop(b, trips, go, initial, lambda inner, trip, carried: [go, *step(inner, trip, carried)], length)[:-1]


def _trace(b: Builder, inner: Builder, build: Branch) -> _Side:
    source = b.source
    results = build(inner)
    b.source = source
    return inner, results


def _closed(inner: Builder, results: Sequence[Value]) -> Graph:
    inner.graph.outputs = {f"result{index}": value for index, value in enumerate(results)}
    inner.graph.remove_dead_nodes()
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

"""Finds how many trips a loop makes, which calibration and the cost model both need."""

import itertools
from collections.abc import Iterator

import numpy as np

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops import Loop
from weebill.ir.ops.dtypes import INT64
from weebill.passes import pipeline
from weebill.passes.rewrite import Rewriter, everywhere, rewrite, rewrite_subgraphs

MAX_TRIPS = 1 << 16


def trips_of(node: Node) -> int:
    """The most that a Loop makes, or 0 for any other node, and where that is not known."""
    if not isinstance(op := node.op, Loop):
        return 0
    has_stacks = len(op.body.results) > 1 + op.carried
    trips = op.capacity if has_stacks else node.inputs[0].scalar
    return trips if isinstance(trips, int) and 0 < trips <= MAX_TRIPS else 0


def graphs_within(graph: Graph) -> Iterator[Graph]:
    """It, and the bodies of the loops that can be calibrated."""
    yield graph
    for node in filter(trips_of, graph.nodes):
        yield from graphs_within(node.op.subgraphs[0])


def with_tidy_loops(graph: Graph) -> Graph:
    """Their matrices become layers, and a loop that ends by a counter, as Keras writes one, gets its trips."""
    if not any(isinstance(node.op, Loop) for node in graph.nodes):
        return graph
    return everywhere(lambda own: rewrite(own, [_counted]))(rewrite_subgraphs(graph, everywhere(pipeline.tidy)))


def _counted(b: Rewriter, node: Node, op: Loop, trips: Value, go: Value, *rest: Value) -> list[Value] | None:
    if trips_of(node) or trips.scalar is None or not go.scalar:
        return None
    counter = _counter(op)
    arrays = {x: given.data for x, given in zip(op.body.inputs, (trips, *rest), strict=True)}
    if any(arrays[x] is None for x in counter.inputs):
        return None
    evaluator, carried = Evaluator(counter), dict(zip(map(str, itertools.count(1)), op.body.inputs[1:], strict=False))
    for trip in range(min(trips.scalar, MAX_TRIPS)):
        arrays[op.body.inputs[0]] = np.array(trip)
        goes_on, *results = evaluator.call([np.asarray(arrays[x]) for x in counter.inputs])
        if not goes_on:
            return b.redo_many(node, op, b.constant(trip + 1, INT64), go, *rest)
        arrays.update(zip((carried[name] for name in list(counter.outputs)[1:]), results, strict=True))
    return None


def _counter(op: Loop) -> Graph:
    """The part of the body that decides whether it goes on. Its outputs are named by their places in the body's."""
    body, needed = op.body, {0}
    while True:
        part = Graph([], list(body.nodes), {str(index): body.results[index] for index in sorted(needed)})
        part.remove_dead_nodes()
        readers = part.readers()
        part.inputs = [x for x in body.inputs if x in readers]
        carried = {index for index in range(1, 1 + op.carried) if body.inputs[index] in readers}
        if carried <= needed:
            return part
        needed |= carried

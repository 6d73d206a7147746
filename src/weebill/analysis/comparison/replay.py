"""Runs one layer of the reference, by its NumPy meaning, on the inputs that either side gave it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.graph.evaluate import Evaluator, first_states
from weebill.support.errors import Error


@dataclass
class Piece:
    """What computes a value from the nearest ones that both sides have."""

    nodes: set[Node]
    inputs: list[Value]
    output: Value


def cut_piece(output: Value, known: Collection[Value]) -> Piece:
    nodes: set[Node] = set()
    inputs: dict[Value, None] = {}
    waiting = [output]
    while waiting:
        value = waiting.pop()
        if value is not output and value in known:
            inputs[value] = None
        elif value.producer and value.producer not in nodes:
            nodes.add(value.producer)
            waiting += value.producer.inputs
    return Piece(nodes, list(inputs), output)


class Replayer:
    def __init__(self, graph: Graph, feed: Mapping[str, np.ndarray]) -> None:
        self._order = {node: index for index, node in enumerate(graph.nodes)}
        self._sources = {x: feed[x.name] for x in graph.inputs}
        self._sources |= zip((state.current for state in graph.states), first_states(graph, feed), strict=True)

    def in_order(self, piece: Piece) -> list[Node]:
        return sorted(piece.nodes, key=self._order.__getitem__)

    def run(
        self, piece: Piece, arrays: Mapping[Value, np.ndarray], nodes: list[Node] | None = None
    ) -> np.ndarray | None:
        """None if NumPy cannot: for a custom operator, or on wrong inputs, such as an index out of range."""
        given = {**self._sources, **arrays}  # the model's inputs also tell the free sizes
        graph = Graph(list(given), nodes or self.in_order(piece), {"": piece.output})
        try:
            return Evaluator(graph).call(list(given.values()))[0]
        except (Error, LookupError, TypeError, ValueError, NotImplementedError):
            return None

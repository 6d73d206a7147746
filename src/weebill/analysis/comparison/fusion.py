"""Finds a fault that shows only when nodes are fused, and so hides when every tensor is asked for."""

from collections.abc import Callable
from dataclasses import replace

from weebill.analysis.comparison.pairing import Pair
from weebill.analysis.comparison.replay import cut_piece
from weebill.ir.graph import Graph, Value


def ending_at(graph: Graph, pairs: list[Pair]) -> Graph:
    return replace(graph, outputs={pair.b.tensor: pair.b.value for pair in pairs if pair.b.value})


def bisect(bad: Pair, pairs: list[Pair], is_wrong_alone: Callable[[Pair], bool]) -> Pair:
    """A layer that is wrong when it is the only output, though those before it are right. As `git bisect` does it."""
    suspects = [pair for pair in pairs if pair.b.value and pair.b.value.producer]
    while True:
        earlier = _ancestors(bad)
        suspects = [pair for pair in suspects if pair is not bad and pair.b.value in earlier]
        if not suspects:
            return bad
        middle = suspects[len(suspects) // 2]
        if is_wrong_alone(middle):
            bad = middle
        else:
            cleared = _ancestors(middle)
            suspects = [pair for pair in suspects if pair.b.value not in cleared]


def _ancestors(pair: Pair) -> set[Value]:
    """With the value itself."""
    assert pair.b.value
    return {value for node in cut_piece(pair.b.value, ()).nodes for value in node.outputs}

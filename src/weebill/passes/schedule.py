"""Puts each elementwise node straight after its last input, where it can join that node's epilogue."""

from dataclasses import replace

from weebill.graph import Graph, Node
from weebill.ops.elementwise import Elementwise


def follow_producers(graph: Graph) -> Graph:
    runs: list[list[Node]] = []  # a node that stays where it is, then those that moved up to it
    run_of: dict[Node, int] = {}
    for node in graph.nodes:
        ready = max((run_of[x.producer] for x in node.inputs if x.producer), default=None)
        if ready is None or not isinstance(node.op, Elementwise) or _grows(node):
            ready = len(runs)
            runs.append([])
        runs[ready].append(node)
        run_of[node] = ready
    return replace(graph, nodes=[node for run in runs for node in run])


def _grows(node: Node) -> bool:
    """Computing a result that is larger than its inputs early would only take memory."""
    y = node.output
    return not any(x.shape == y.shape and x.dtype.itemsize >= y.dtype.itemsize for x in node.inputs)

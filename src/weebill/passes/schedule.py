"""Orders the nodes so that each elementwise one comes straight after the node whose epilogue it can join."""

from dataclasses import dataclass, replace

from weebill.ir.graph import Graph, Node
from weebill.ir.ops import Conv, Elementwise


@dataclass(eq=False)
class _Run:
    """A node, then the elementwise nodes that moved up to it."""

    nodes: list[Node]
    time: int
    read: bool = False  # by a node of another run


def follow_producers(graph: Graph) -> Graph:
    run_of: dict[Node, _Run] = {}
    for time, node in enumerate(graph.nodes):
        sources = sorted((run_of[x.producer] for x in node.inputs if x.producer), key=lambda run: run.time)
        if sources and isinstance(node.op, Elementwise) and not _grows(node):
            run = sources[-1]
            waiting = [run_of[x.producer] for x in node.inputs if x.producer and x.shape == node.output.shape]
            waiting = [source for source in waiting if isinstance(source.nodes[0].op, Conv) and not source.read]
            if waiting and not isinstance(run.nodes[0].op, Conv):
                # A convolution waits for its residual.
                run = waiting[0]
                run.time = time
            run.nodes.append(node)
        else:
            run = _Run([node], time)
        run_of[node] = run
        for source in sources:
            source.read |= source is not run
    runs = sorted(set(run_of.values()), key=lambda run: run.time)
    return replace(graph, nodes=[node for run in runs for node in run.nodes])


def _grows(node: Node) -> bool:
    """Computing a result that is larger than its inputs early would only take memory."""
    y = node.output
    return not any(x.shape == y.shape and x.dtype.itemsize >= y.dtype.itemsize for x in node.inputs)

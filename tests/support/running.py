"""The one way in which importer tests run a graph."""

from weebill.graph.evaluate import Evaluator
from weebill.graph.verify import verify


def run(graph, feed):
    """The graph's outputs, by name."""
    return run_in_turn(graph, [feed])[0]


def run_in_turn(graph, feeds):
    """The outputs of several runs in a row, which share the graph's state."""
    verify(graph)
    evaluator = Evaluator(graph)
    return [evaluator.run(feed) for feed in feeds]

"""The one way in which importer tests run a graph."""

from weebill.graph.evaluate import Evaluator
from weebill.graph.verify import verify


def run(graph, feed):
    """The graph's outputs, by name."""
    verify(graph)
    return Evaluator(graph).run(feed)

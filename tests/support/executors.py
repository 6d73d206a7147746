"""A made-up way to run a model, for `compare`."""

from weebill.execution.reference import GraphExecutor


def chip(run, is_exact=True):
    """An executor whose outputs are `run(graph, feed)`."""

    class Chip(GraphExecutor):
        name = "a chip"

        def run(self, feed):
            return run(self.graph, feed)

    Chip.is_exact = is_exact
    return Chip

"""The one way in which importer tests run a graph: compiled, in the runtime, and checked against its NumPy meaning."""

import numpy as np

import weebill
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.graph.verify import verify


def run(graph, feed):
    """The graph's outputs, by name."""
    return run_in_turn(graph, [feed])[0]


def run_in_turn(graph, feeds):
    """The outputs of several runs in a row, which share the graph's state."""
    verify(graph)
    session, evaluator = weebill.Session(weebill.compile(graph), threads=1), Evaluator(graph)
    runs = [session.run({name: feed[name] for name in session.inputs}) for feed in feeds]
    # A float that differs in its last bit can be quantized to the next step.
    rounds = any(isinstance(node.op, ops.Quantize) for node in graph.walk())
    for feed, outputs in zip(feeds, runs, strict=True):
        for got, meant in zip(outputs.values(), evaluator.run(feed).values(), strict=True):
            _assert_agree(got, meant, rounds)
    return runs


def _assert_agree(got, meant, rounds):
    """Loosely, for floats: each test has its own, closer comparison with a reference."""
    assert (got.dtype, got.shape) == (meant.dtype, meant.shape)
    if got.dtype.kind == "f":
        largest = float(np.abs(meant[np.isfinite(meant)]).max(initial=1))
        share = 2e-2 if rounds or got.dtype == np.float16 else 1e-3
        np.testing.assert_allclose(got, meant, 0, share * largest)
    else:
        assert np.abs(got.astype(np.int64) - meant).max(initial=0) <= rounds

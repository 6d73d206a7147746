"""The ways of running a model that can be compared."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from weebill import compiler
from weebill.analysis.probe import Probe, plain_kernels
from weebill.ir.graph import Graph
from weebill.ir.graph.evaluate import Evaluator

TUNING = ("target", "optimize", "precision", "samples")

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Side:
    """`run(graph, feed)` gives the graph's outputs by name, from a fresh state.

    The graph is the model as it was read, with the tensors that are wanted as further outputs, by their source names.
    A side may leave those out.
    """

    name: str
    run: Callable[[Graph, Arrays], Arrays]
    is_exact: bool = True  # its integers are those of weebill's kernels, to the last bit
    # The same for a .wb file. None if the side needs the source.
    open: Callable[[Any], Probe] | None = None


def tuning_of(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {name: keywords[name] for name in TUNING if name in keywords}


def compiled(keywords: Mapping[str, Any], plain: bool = False) -> Side:
    def open_session(model: Any) -> Probe:
        with plain_kernels() if plain else nullcontext():
            return Probe(model, 1)

    return of_sessions("plain kernels" if plain else "weebill", open_session, keywords)


def of_sessions(name: str, open_session: Callable[[Any], Probe], keywords: Mapping[str, Any]) -> Side:
    """A side that runs what `weebill.compile` makes with these keywords."""
    return Side(
        name, lambda graph, feed: open_session(compiler.compile(graph, **keywords)).run(feed), open=open_session
    )


NUMPY = Side("NumPy", lambda graph, feed: Evaluator(graph).run(feed), is_exact=False)

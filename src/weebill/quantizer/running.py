"""Runs a graph, and any tensors inside it, on the compiled runtime."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from weebill import compiler
from weebill.ir.graph import Graph, Value
from weebill.quantizer.data import Feed
from weebill.quantizer.sequences import FirstStep
from weebill.session import Session

Outputs = list[np.ndarray]
Decode = Callable[[Outputs], Outputs]


class Runner:
    """It gives the arrays of `values`, or else of the graph's outputs, as `decode` makes them."""

    def __init__(self, graph: Graph, values: Sequence[Value] | None = None, decode: Decode = list) -> None:
        self._decode = decode
        if values is not None:
            graph = dataclasses.replace(graph, outputs={f"tensor{index}": x for index, x in enumerate(values)})
        self.model = compiler.compile(graph)
        self._session = Session(self.model)

    def __call__(self, feeds: Iterable[Feed]) -> Iterator[Outputs]:
        """A model's state starts afresh, and carries over from each feed to the next in its sequence."""
        self._session.reset()
        for feed in feeds:
            if isinstance(feed, FirstStep):
                self._session.reset()
            yield self._decode(list(self._session.run(feed).values()))

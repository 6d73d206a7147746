"""Runs a source model's graph, by the NumPy meaning of each operator."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from weebill import compiler
from weebill.execution.executor import Executor, Ports
from weebill.formats.importer import ReadOptions
from weebill.formats.size_hints import at_hints
from weebill.formats.unknown import refuse_unknown
from weebill.ir.graph import Graph, Shape, Value
from weebill.ir.graph.evaluate import Draw, Evaluator
from weebill.native.model import is_compiled, title_of
from weebill.session import Port
from weebill.support.errors import Error

# The keywords of `weebill.compile` that act after the graph is read.
LOWERING_KEYWORDS = ("target", "optimize", "precision", "samples", "max_size")


class GraphExecutor(Executor):
    """The base of those that work from the graph as it was read, and so cannot take a .wb file."""

    def __init__(self, model: Any, **keywords: Any) -> None:
        if is_compiled(model):
            raise Error(f"{self.name} needs the source model, and {title_of(model)} is compiled")
        self.options = ReadOptions(**{name: keywords[name] for name in keywords if name not in LOWERING_KEYWORDS})
        self.graph = read_graph(model, self.options)
        self.ports = graph_ports(self.graph)


class NumpyExecutor(GraphExecutor):
    name, is_exact = "NumPy", False

    def __init__(self, model: Any, **keywords: Any) -> None:
        super().__init__(model, **keywords)
        self._evaluator = Evaluator(self.graph)

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        return self._evaluator.run(self.ports.checked(feed))

    def reset(self) -> None:
        self._evaluator.state = []

    def set_seed(self, seed: int) -> None:
        self._evaluator.draw = Draw(seed)


def read_graph(model: Any, options: ReadOptions) -> Graph:
    """One that can run."""
    graph = compiler.read(model, options)
    refuse_unknown(graph, title_of(model))
    return graph


def graph_ports(graph: Graph) -> Ports:
    """As a session of the compiled graph would have them."""
    return Ports(
        inputs={x.name: _port(x, tuple(map(at_hints, x.shape))) for x in graph.inputs},
        accepted={x.name: _port(x, x.shape) for x in graph.inputs},
        outputs={name: _port(y, y.shape) for name, y in graph.outputs.items()},
        metadata=graph.metadata,
    )


def _port(value: Value, shape: Shape) -> Port:
    sizes = tuple(size if isinstance(size, int) else None for size in shape)
    if value.quantization is None:
        return Port(value.dtype, sizes, None, 0)
    return Port(value.dtype, sizes, float(np.float32(value.quantization.scale)), value.quantization.zero)

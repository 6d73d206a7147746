"""Runs a graph by the NumPy meaning of its operators: slow, and the reference for everything else."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from weebill.ir.graph import dims
from weebill.ir.graph.dims import Shape
from weebill.ir.graph.nodes import Graph, Node, Op, Value

Observer = Callable[[Node, list[np.ndarray]], None]

# A subgraph's attributes may use the sizes of the graphs around it.
_outer_sizes: ContextVar[Mapping[str, int] | None] = ContextVar("outer_sizes", default=None)


@dataclass
class Draw:
    """What makes random numbers differ from those that were drawn before."""

    seed: int = 0
    run: int = 0
    trips: int = 0  # of all loops in this run


_draw: ContextVar[Draw | None] = ContextVar("draw", default=None)


def current_draw() -> Draw:
    return _draw.get() or Draw()


def apply(op: Op, inputs: Sequence[np.ndarray], dtypes: Sequence[np.dtype]) -> list[np.ndarray]:
    """One operator's results, in the element types that its shape rule gave."""
    with np.errstate(all="ignore"):
        results = op.evaluate(*inputs)
        results = results if isinstance(results, list) else [results]
        return [np.asarray(y).astype(dtype, copy=False) for y, dtype in zip(results, dtypes, strict=True)]


def current_shape(shape: Shape) -> list[int]:
    """With the sizes of the run that is under way, for an operator that has no array to take them from."""
    return [dims.as_int(dims.substitute(size, _outer_sizes.get() or {})) for size in shape]


def first_states(graph: Graph, feed: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """What the states hold before a first run on this feed."""
    given = (zip(x.shape, np.shape(feed[x.name]), strict=True) for x in graph.inputs if graph.states)
    sizes = {str(size): number for shape in given for size, number in shape}
    sizes |= {str(state.current.shape[state.axis]): 0 for state in graph.states if state.axis is not None}

    def first(x: Value, initial: np.ndarray) -> np.ndarray:
        shape = [dims.as_int(dims.substitute(size, sizes)) for size in x.shape]
        return initial if dims.is_static(x.shape) else np.zeros(shape, x.dtype)

    return [first(state.current, state.initial) for state in graph.states]


class Evaluator:
    """Keeps the graph's state from one run to the next."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.draw = Draw()
        self.state: list[np.ndarray] = []

    def run(self, feed: Mapping[str, np.ndarray], observe: Observer | None = None) -> dict[str, np.ndarray]:
        """`observe` sees each node's results."""
        results = self.call([feed[value.name] for value in self.graph.inputs], observe)
        outputs = zip(self.graph.outputs.items(), results, strict=True)
        return {name: array.squeeze() if y.is_squeezed else array for (name, y), array in outputs}

    def call(self, inputs: Sequence[np.ndarray], observe: Observer | None = None) -> list[np.ndarray]:
        graph = self.graph
        if graph.states and not self.state:
            self.state = first_states(graph, {x.name: array for x, array in zip(graph.inputs, inputs, strict=True)})
        arrays: dict[Value, np.ndarray] = {}
        sizes = dict(_outer_sizes.get() or {})
        uses_left = Counter([*(value for node in graph.nodes for value in node.inputs), *graph.results])

        def define(values: Sequence[Value], results: Sequence[np.ndarray]) -> None:
            for value, array in zip(values, results, strict=True):
                arrays[value] = array = np.asarray(array, value.dtype)
                for dim, size in zip(value.shape, array.shape, strict=True):
                    if isinstance(dim, dims.Expr) and str(dim) in {atom.text for atom in dims.symbols(dim)}:
                        sizes[str(dim)] = size

        def take(value: Value) -> np.ndarray:
            if value.data is not None:
                return value.data
            uses_left[value] -= 1
            return arrays[value] if uses_left[value] else arrays.pop(value)

        scope, draw_scope = _outer_sizes.set(sizes), _draw.set(_draw.get() or self.draw)
        try:
            define([*graph.inputs, *(state.current for state in graph.states)], [*inputs, *self.state])
            for node in graph.nodes:
                op = node.op.with_dims(lambda dim: dims.substitute(dim, sizes)) if sizes else node.op
                results = apply(op, [take(value) for value in node.inputs], [value.dtype for value in node.outputs])
                define(node.outputs, results)
                if observe:
                    observe(node, results)
        finally:
            _outer_sizes.reset(scope)
            _draw.reset(draw_scope)
        self.draw = Draw(self.draw.seed, self.draw.run + 1)
        results = [take(value) for value in graph.results]
        self.state = results[len(graph.outputs) :]
        return results[: len(graph.outputs)]

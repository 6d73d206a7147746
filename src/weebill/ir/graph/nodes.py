"""The graph: values, the nodes that compute them, and the base of every operator."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from weebill.ir.graph.conditions import Condition, Conditions
from weebill.ir.graph.dims import Atom, Dim, Expr, Shape, counts, symbols


class TensorType(NamedTuple):
    dtype: np.dtype
    shape: Shape


@dataclass(frozen=True)
class Quantization:
    """What an integer tensor stands for: `scale * (q - zero)`. It describes; operators carry their own numbers."""

    scale: float
    zero: int


@dataclass(eq=False, repr=False)
class Value:
    """A tensor: a graph's input, a constant (`data`) or a node's result (`producer`)."""

    name: str
    dtype: np.dtype
    shape: Shape
    data: np.ndarray | None = None
    producer: Node | None = None
    quantization: Quantization | None = None
    symbolic: np.ndarray | None = None  # the elements as Dim objects, where shape arithmetic knows them

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype, self.shape)

    @property
    def scalar(self) -> Any:
        """The number in a constant of one element, else None."""
        return self.data.item() if self.data is not None and self.data.size == 1 else None

    @property
    def is_squeezed(self) -> bool:
        """Whether, as an output, it leaves out the axes that are 1 in each run."""
        return self.producer is not None and self.producer.op.squeezes

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"


@dataclass_transform(frozen_default=True, eq_default=False)
@dataclass(frozen=True, eq=False)
class Op:
    """An operator. Each subclass becomes a frozen dataclass, whose fields are its attributes. Axes are never negative.

    A subclass names the inputs of `infer` and `evaluate`, which the `**_` here makes type checkers allow.
    """

    registry: ClassVar[dict[str, type[Op]]] = {}
    folds_on_import: ClassVar[bool] = True
    moves_only: ClassVar[bool] = False  # each output element is a copy of an input element
    squeezes: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        Op.registry[cls.__name__] = dataclass(frozen=True, eq=False)(cls)

    def infer(self, check: Conditions, *inputs: Any, **_: Any) -> TensorType | list[TensorType]:
        """The shape rule: it checks the inputs and gives the type of each output."""
        raise NotImplementedError

    def evaluate(self, *inputs: Any, **_: Any) -> Any:
        """The meaning, in NumPy: an array, or a list with one for each output."""
        raise NotImplementedError

    def reordered(self, order: tuple[int, ...]) -> Self | None:
        """The layout rule: the operator that does the same when every input and output has been transposed by
        `order`, or None if there is none."""
        return None

    @property
    def attributes(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}

    @property
    def subgraphs(self) -> list[Graph]:
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @property
    def free_dims(self) -> list[Dim]:
        """The symbolic dimensions in the attributes."""

        def visit(value: Any) -> list[Dim]:
            if isinstance(value, tuple):
                return [dim for item in value for dim in visit(item)]
            return [value] if isinstance(value, Expr) else []

        return visit(tuple(self.attributes.values()))

    def with_dims(self, replace: Callable[[Dim], Dim]) -> Self:
        """A copy with each symbolic dimension in the attributes replaced."""

        def visit(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(visit, value))
            return replace(value) if isinstance(value, Expr) else value

        return dataclasses.replace(self, **{name: visit(value) for name, value in self.attributes.items()})


@dataclass(eq=False, repr=False)
class Node:
    op: Op
    inputs: list[Value]
    outputs: list[Value]
    name: str  # as in the user's file; the nodes of one decomposed operator share it
    absorbed: tuple[str, ...] = ()  # the other source nodes that were fused into it

    def __post_init__(self) -> None:
        for value in self.outputs:
            value.producer = self

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def __repr__(self) -> str:
        return f"{self.outputs} = {type(self.op).__name__}({', '.join(value.name for value in self.inputs)})"


@dataclass(eq=False)
class State:
    """A tensor that outlives a run: `current` holds `initial` at first, then the previous run's `next`.

    One with free sizes starts as zeros, and its `initial` has no elements. The inputs give those sizes, but for that
    of `axis`, which is a symbol: it starts at 0, and each run makes it that of `next`, up to `limit`.
    """

    current: Value
    next: Value
    initial: np.ndarray
    axis: int | None = None
    limit: int = 0


@dataclass(eq=False)
class Graph:
    """Nodes in an order in which they can run. A subgraph reads only its own inputs and constants."""

    inputs: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: dict[str, Value] = field(default_factory=dict)
    states: list[State] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def results(self) -> list[Value]:
        """What must be computed: the outputs and the next states."""
        return [*self.outputs.values(), *(state.next for state in self.states)]

    def readers(self) -> defaultdict[Value, list[Node | None]]:
        """The nodes that read each value, once for each use. None stands for a use as a result."""
        readers: defaultdict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for value in node.inputs:
                readers[value].append(node)
        for value in self.results:
            readers[value].append(None)
        return readers

    def walk(self) -> Iterator[Node]:
        """Every node, those of subgraphs too."""
        for node in self.nodes:
            yield node
            for subgraph in node.op.subgraphs:
                yield from subgraph.walk()

    def remove_dead_nodes(self) -> None:
        """Dead code elimination. A node stays for its results, or for a size that it finds and an attribute uses."""
        needed, kept = set(self.results), []
        found = {
            node: own - _counts(node.inputs) - counts(node.op.free_dims)
            for node in self.nodes
            if (own := _counts(node.outputs))
        }
        sizes: set[Atom] = set()
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or not sizes.isdisjoint(found.get(node, ())):
                needed.update(node.inputs)
                kept.append(node)
                for user in Graph(nodes=[node]).walk() if found else ():
                    sizes.update(*map(symbols, user.op.free_dims))
        self.nodes = kept[::-1]


def _counts(values: list[Value]) -> set[Atom]:
    return counts(size for value in values for size in value.shape)

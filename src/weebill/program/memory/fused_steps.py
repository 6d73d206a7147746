"""A graph as the runtime will run it: steps that each store a result, and the memory that is in use between them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.program.lowering.fusion import Fusion
from weebill.program.views import typical

VIEWS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Expand)


def size_of(value: Value) -> int:
    """In bytes."""
    return max(typical(dims.product(value.shape)), 0) * value.dtype.itemsize


def uses_counts(node: Node) -> bool:
    """Whether it may depend on a length that the data decides, which no input of its own need show."""
    sizes = [*node.op.free_dims, *(size for value in (*node.inputs, *node.outputs) for size in value.shape)]
    return bool(node.op.subgraphs or dims.counts(sizes))


@dataclass(eq=False)
class FusedStep:
    """A node, or a chain that fuses into one operation. `inputs` are the other steps' results that it reads."""

    nodes: list[Node]
    inputs: list[Value]

    @property
    def outputs(self) -> list[Value]:
        return self.nodes[-1].outputs

    @property
    def operands(self) -> list[Value]:
        """What its nodes read from outside the chain, views and constants included."""
        return [x for node in self.nodes for x in node.inputs if x.producer not in self.nodes]


@dataclass(frozen=True)
class Schedule:
    """`views` are the nodes that take no memory and no step of their own."""

    graph: Graph
    steps: list[FusedStep]
    views: set[Node]

    @staticmethod
    def of(graph: Graph) -> Schedule:
        fusion, copied = Fusion(graph), {_last_move(value) for value in graph.outputs.values()}
        views = {node for node in graph.nodes if isinstance(node.op, VIEWS) and not uses_counts(node)} - copied
        schedule = Schedule(graph, [], views)
        for node in graph.nodes:
            if node not in views and node not in fusion.absorbed:
                step = FusedStep(fusion.nodes_ending_at(node), [])
                step.inputs = [x for x in dict.fromkeys(map(schedule.stored, step.operands)) if x.producer]
                schedule.steps.append(step)
        return schedule

    def stored(self, value: Value) -> Value:
        """The value whose memory holds this one."""
        while value.producer and value.producer in self.views:
            value = value.producer.inputs[0]
        return value

    @cached_property
    def written_at(self) -> dict[Value, int]:
        return {y: index for index, step in enumerate(self.steps) for y in step.outputs}

    @cached_property
    def read_at(self) -> defaultdict[Value, list[int]]:
        """The steps that read each stored value, in order. A result is read after the last step."""
        readers = defaultdict(list)
        for index, step in enumerate(self.steps):
            for x in step.inputs:
                readers[x].append(index)
        for value in self.graph.results:
            readers[self.stored(value)].append(len(self.steps))
        return readers

    def last_use(self, value: Value) -> int:
        return (self.read_at[value] or [self.written_at[value]])[-1]

    @cached_property
    def held(self) -> np.ndarray:
        """The bytes in use before each step, and after the last."""
        held = np.zeros(len(self.steps) + 1)
        for value, index in self.written_at.items():
            held[index + 1 : self.last_use(value) + 1] += size_of(value)
        return held

    def profile(self) -> np.ndarray:
        """The bytes in use during each step, if no Concat has to copy."""
        added = [sum(map(size_of, step.outputs)) - sum(map(size_of, self.parts(step))) for step in self.steps]
        return self.held[:-1] + np.array(added)

    def parts(self, step: FusedStep) -> list[Value]:
        """The stored values that can be computed straight into the result of a Concat."""
        node = step.nodes[0]
        if not isinstance(node.op, ops.Concat):
            return []
        parts = (self.stored(x) for x in node.inputs if size_of(self.stored(x)) == size_of(x))
        return [x for x in dict.fromkeys(parts) if x.producer]


def _last_move(value: Value) -> Node | None:
    """An output must be dense, so a view that gives it is a copy after all. A Reshape keeps it dense."""
    while value.producer and isinstance(value.producer.op, ops.Reshape):
        value = value.producer.inputs[0]
    return value.producer

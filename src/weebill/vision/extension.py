"""Adds nodes to a finished graph."""

import json
from dataclasses import replace
from typing import Any

from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Graph, Quantization, Shape, Value, dims
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.rewrite import Rewriter
from weebill.support.errors import Error


class Extension(Rewriter):
    """A builder whose nodes, which are named `source`, go after those of `old`."""

    def __init__(self, old: Graph, source: str) -> None:
        super().__init__(old)
        self.source = source

    def real(self, y: Value, quantization: Quantization | None) -> Value:
        """The float32 numbers that an output stands for."""
        if not quantization:
            return self.cast(y, FLOAT32)
        scale, zero = self.constant(quantization.scale, FLOAT32), self.constant(quantization.zero, y.dtype)
        return self.add(ops.Dequantize(), y, scale, zero)

    def first(self, x: Value, count: Value) -> Value:
        """The first rows, as many as the data decides."""
        return self.add(ops.Trim(0, f"{self.source}_count{next(self._serial)}"), x, count)

    def where(self, holds: Term) -> Value:
        """The indices of a vector's true elements."""
        return self.first(*self.add_many(ops.NonZero(), holds.value))

    def take(self, x: Value, rows: Value) -> Value:
        return self.add(ops.Gather(0), x, rows)

    def extended(self, **outputs: Value) -> Graph:
        """The whole graph, with these outputs in place of its own."""
        conditions = [*self.old.conditions, *self.check.undecided.values()]
        nodes = self.old.nodes + self.graph.nodes
        graph = replace(self.old, nodes=nodes, outputs=outputs, conditions=conditions)
        graph.remove_dead_nodes()
        return graph


def with_names(graph: Graph, names: list[str]) -> Graph:
    return replace(graph, metadata=graph.metadata | {"classes": json.dumps(names)}) if names else graph


def with_settings(graph: Graph, **settings: float | None) -> Graph:
    """Notes what an evaluation must know of the postprocessing."""
    return replace(graph, metadata=graph.metadata | {"postprocess_options": json.dumps(settings)})


def without_batch(name: str, y: Value, rank: int) -> Shape:
    """An output's last `rank` sizes. Empty if it has more than a batch before those."""
    batch = y.shape[:-rank]
    if len(batch) == 1 and dims.is_static(batch) and batch != (1,):
        raise Error(f"output {name!r} has shape {list(y.shape)}, but postprocess takes one image, with a batch of 1")
    return y.shape[-rank:] if len(batch) <= 1 or dims.product(batch) == 1 else ()


def chosen_output(graph: Graph, name: str | None) -> tuple[str, Value]:
    if "postprocess" in graph.metadata:
        raise Error("the model has its postprocessing already")
    return _chosen(graph.outputs, name, "postprocess", "output")


def chosen_input(graph: Graph, name: str | None) -> Value:
    if "preprocess" in graph.metadata:
        raise Error("the model has its preprocessing already")
    return _chosen({x.name: x for x in graph.inputs}, name, "preprocess", "input")[1]


def _chosen(values: dict[str, Value], name: str | None, step: str, kind: str) -> tuple[Any, Value]:
    if name is None and len(values) == 1:
        (name,) = values
    if name not in values:
        raise Error(f"{step} works on one {kind}: set its option {kind} to one of {list(values)}")
    return name, values[name]

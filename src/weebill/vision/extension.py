"""Adds nodes to a finished graph."""

from dataclasses import replace
from typing import Any

from weebill.ir import ops
from weebill.ir.graph import Graph, Quantization, Value
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.rewrite import Rewriter
from weebill.support.errors import Error

CONVERTS = ops.Cast | ops.Quantize | ops.Dequantize | ops.Table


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

    def take(self, x: Value, rows: Value) -> Value:
        return self.add(ops.Gather(0), x, rows)

    def extended(self, name: str, result: Value) -> Graph:
        """The whole graph, with this one output."""
        conditions = [*self.old.conditions, *self.check.undecided.values()]
        nodes = self.old.nodes + self.graph.nodes
        graph = replace(self.old, nodes=nodes, outputs={name: result}, conditions=conditions)
        graph.remove_dead_nodes()
        return graph


def gives_probabilities(y: Value) -> bool:
    op = y.producer.op if y.producer else None
    return isinstance(op, ops.Softmax | ops.QuantizedSoftmax) or (isinstance(op, ops.Map) and op.function == "sigmoid")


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

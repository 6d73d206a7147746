"""Turns a graph's nodes into TFLite operators, each by the rule for its operator.

A rule may look behind its inputs and do the work of earlier nodes too. What those have emitted is then dead, and goes
at the end. So a node that has no form is only noted, and matters if it is still alive then.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weebill.backends.tflite import tensors
from weebill.backends.tflite.tensors import label_of
from weebill.formats.tflite.file import Operator, Subgraph
from weebill.formats.tflite.tensors import COMPLEX, TfliteTensor
from weebill.ir.graph import Dim, Graph, Node, Op, Quantization, Value, dims
from weebill.ir.graph.evaluate import apply
from weebill.ir.ops import Opaque, Random
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT16, QUANTIZED, holds_all
from weebill.passes.integer.match import constant_codes
from weebill.support.errors import UnsupportedError

# `rule(emitter, node, op, *inputs)` gives a tensor for each output, or a value that it has built with `emitter.b`.
Rule = Callable[..., TfliteTensor | Sequence[TfliteTensor] | Value]

RULES: dict[type[Op], Rule] = {}
REFUSED = "refused"  # the kind of the operator that stands for a node with no form
LIKE_INPUT: Any = object()


def writes(*kinds: type[Op]) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


@dataclass(eq=False, kw_only=True)
class Emitted(Operator):
    node: Node
    inexact: str = ""  # why its results may be a step from the node's
    is_qdq: bool = False  # a QUANTIZE that marks a result for an integer kernel, as ONNX's does

    @property
    def output(self) -> TfliteTensor:
        return self.outputs[0]

    @property
    def given(self) -> list[TfliteTensor]:
        return [x for x in self.inputs if x]


@dataclass
class File:
    """What the graphs of a file share. `finish` gives a subgraph's operators their last form."""

    finish: Callable[[File, list[Emitted], list[TfliteTensor]], list[Emitted]]
    subgraphs: list[Subgraph] = field(default_factory=list)

    def add(self, inputs: list[TfliteTensor], operators: list[Emitted], outputs: list[TfliteTensor]) -> int:
        self.subgraphs.append(
            Subgraph([], inputs, outputs, list(self.finish(self, alive(operators, outputs), outputs)))
        )
        return len(self.subgraphs) - 1


def alive(operators: Sequence[Emitted], outputs: Iterable[TfliteTensor]) -> list[Emitted]:
    needed, kept = set(outputs), []
    for operator in reversed(operators):
        if not operator.outputs or not needed.isdisjoint(operator.outputs):
            needed.update(operator.given)
            kept.append(operator)
    return kept[::-1]


class Emitter:
    """Of one subgraph. `node` is the one that is being written."""

    def __init__(self, file: File, node: Node) -> None:
        self.file, self.node, self.b = file, node, Builder()
        self.inputs: list[TfliteTensor] = []
        self.operators: list[Emitted] = []
        self.held: dict[Value, TfliteTensor] = {}
        self._folded: dict[Value, np.ndarray] = {}

    def declare(self, x: Value) -> TfliteTensor:
        self.held[x] = tensors.tensor(x.name, x.dtype, x.shape, own_label(x))
        self.inputs.append(self.held[x])
        return self.held[x]

    def write(self, node: Node) -> None:
        self.node, self.b.source, start = node, node.name, len(self.operators)
        try:
            self._write(node)
        except UnsupportedError as error:
            del self.operators[start:]
            self.b.graph.nodes = []
            self.refuse(node, str(error))
        made = {y for operator in self.operators[start:] for y in operator.outputs}
        for y in node.outputs:
            if self.held.get(y) in made:
                self.held[y].name = y.name

    def refuse(self, node: Node, reason: str) -> None:
        outputs = [tensors.tensor(y.name, y.dtype, _stand_in_shape(y), own_label(y)) for y in node.outputs]
        self.held.update(zip(node.outputs, outputs, strict=True))
        self.operator(REFUSED, [self.held.get(x) for x in node.inputs], outputs).unsupported = reason

    def _write(self, node: Node) -> None:
        op, kind = node.op, type(node.op)
        if op.free_dims or not all(dims.is_static(x.shape) for x in (*node.inputs, *node.outputs)):
            raise UnsupportedError("a size that the data decides")
        arrays = [array for x in node.inputs if (array := self.data(x)) is not None]
        if len(arrays) == len(node.inputs) and not isinstance(op, Opaque | Random) and not op.subgraphs:
            self._folded.update(zip(node.outputs, apply(op, arrays, [y.dtype for y in node.outputs]), strict=True))
            return
        if not (rule := RULES.get(kind)):
            raise UnsupportedError(getattr(op, "kind", kind.__name__))
        results = rule(self, node, op, *node.inputs)
        if isinstance(results, Value):
            results.quantization = results.quantization or node.output.quantization
            results = self.built(results)
        self.held.update(zip(node.outputs, [results] if isinstance(results, TfliteTensor) else results, strict=True))

    def built(self, x: Value) -> TfliteTensor:
        """Writes the nodes that a rule has added with `b`, and gives the tensor of a value among them."""
        nodes, self.b.graph.nodes = self.b.graph.nodes, []
        for node in nodes:
            self._write(node)
        return self.get(x)

    def data(self, x: Value) -> np.ndarray | None:
        """If it is a constant, or follows from constants, or is empty."""
        if 0 in x.shape and dims.is_static(x.shape):
            return np.zeros(np.array(x.shape), x.dtype)
        return self._folded.get(x) if x.data is None else x.data

    def get(self, x: Value) -> TfliteTensor:
        """With the value's own label, if it has one."""
        if (data := self.data(x)) is not None:
            return self._constant(x, data)
        held, wanted = self.held[x], own_label(x)
        if held.kind == COMPLEX:
            return self.in_pairs(held)
        if held.kind != x.dtype.name:
            raise UnsupportedError(f"it takes a tensor of {held.kind}")
        return self.relabelled(held, wanted) if wanted else held

    def in_pairs(self, x: TfliteTensor) -> TfliteTensor:
        """Complex numbers as the graph holds them."""
        parts = [self.emit(kind, [x], dtype=FLOAT32) for kind in ("REAL", "IMAG")]
        return self.emit("PACK", parts, (*x.shape, 2), Axis=len(x.shape), ValuesCount=2)

    def _constant(self, x: Value, data: np.ndarray) -> TfliteTensor:
        """One in QDQ form keeps its codes."""
        given = constant_codes(x) if x.dtype == FLOAT32 and data.size else None
        if given and 0 < (scale := given.scales.flat[0]) < np.inf and (given.scales == scale).all():
            wide = (given.codes.astype(INT16), 0) if holds_all(INT16, given.codes) else None
            if fitted := tensors.as_bytes(given.codes) or wide:
                codes = tensors.scaled(fitted[0], scale, zero=fitted[1], name=x.name)
                return self.emit("DEQUANTIZE", [codes], dtype=FLOAT32)
        return tensors.constant(data, x.dtype, own_label(x), x.name)

    def operator(
        self, kind: str, inputs: Sequence[TfliteTensor | None], outputs: Sequence[TfliteTensor], **options: Any
    ) -> Emitted:
        """The options have the schema's names."""
        self.operators.append(Emitted(kind, list(inputs), list(outputs), defaultdict(int, options), node=self.node))
        return self.operators[-1]

    def emit(
        self,
        kind: str,
        inputs: Sequence[TfliteTensor],
        shape: Sequence[Dim] | None = None,
        dtype: np.dtype | None = None,
        label: Quantization | None = LIKE_INPUT,
        **options: Any,
    ) -> TfliteTensor:
        """An operator's one result, which is like its first input but for what is given."""
        x = inputs[0]
        dtype = x.dtype if dtype is None else dtype
        label = (label_of(x) if dtype == x.dtype else None) if label is LIKE_INPUT else label
        y = tensors.tensor(f"{self.node.name}/{kind.lower()}", dtype, x.shape if shape is None else shape, label)
        self.operator(kind, inputs, [y], **options)
        return y

    def note_inexact(self, why: str) -> None:
        """Of the last operator."""
        self.operators[-1].inexact = why

    def reshape(self, x: TfliteTensor, shape: Sequence[Dim], label: Quantization | None = None) -> TfliteTensor:
        label = label or label_of(x)
        if (x.shape, label_of(x)) == (tuple(shape), label):
            return x
        if x.data is not None:
            return tensors.constant(x.data.reshape(np.array(shape, int)), x.dtype, label, x.name)
        return self.emit("RESHAPE", [x, tensors.constant(shape)], shape, label=label)

    def relabelled(self, x: TfliteTensor, label: Quantization) -> TfliteTensor:
        """The same codes, standing for other numbers. Only a RESHAPE can say so."""
        if not x.has_scale and x in self.inputs and not any(x in operator.inputs for operator in self.operators):
            x.scales, x.zeros = np.array([label.scale], FLOAT32), np.array([label.zero])
        return self.reshape(x, x.shape, label)

    def codes(self, x: Value, zero: int | None = None) -> TfliteTensor:
        """With a label, which has this zero point."""
        held = self.get(x)
        given = label_of(held) or Quantization(1.0, 0)
        return self.relabelled(held, Quantization(given.scale, given.zero if zero is None else zero))

    def in_type(self, x: TfliteTensor, dtype: np.dtype) -> TfliteTensor:
        """The same numbers in the other type of bytes."""
        if x.dtype == dtype:
            return x
        if INT16 in (x.dtype, dtype):
            raise UnsupportedError("int16 and bytes in one operator")
        label = tensors.in_type(x.quantization, x.dtype, dtype)
        if x.data is not None:
            return tensors.constant((x.data.view(np.uint8) ^ 128).view(dtype), dtype, label, x.name)
        return self.emit("QUANTIZE", [x], dtype=dtype, label=label)

    def cast(self, x: TfliteTensor, dtype: np.dtype, label: Quantization | None = None) -> TfliteTensor:
        if x.data is not None:
            return tensors.constant(x.data.astype(dtype), dtype, label, x.name)
        return x if x.dtype == dtype else self.emit("CAST", [x], dtype=dtype, label=label)

    def write_graph(self, graph: Graph, arguments: Sequence[TfliteTensor | np.ndarray]) -> list[TfliteTensor]:
        """The results of a branch or of a loop's body."""
        for x, argument in zip(graph.inputs, arguments, strict=True):
            if isinstance(argument, np.ndarray):
                self._folded[x] = argument
            else:
                self.held[x] = argument
        for node in graph.nodes:
            self.write(node)
        return [self.result(y) for y in graph.results]

    def result(self, y: Value) -> TfliteTensor:
        if dims.is_static(y.shape) and (y not in self.held or self.held[y].kind == y.dtype.name):
            return self.get(y)
        return self.held[y]

    def own_outputs(self, results: Sequence[TfliteTensor]) -> list[TfliteTensor]:
        """A subgraph's outputs must be computed, and all different."""
        outputs: list[TfliteTensor] = []
        for y in results:
            is_taken = y in outputs or y in self.inputs or y.data is not None
            outputs.append(self.emit("RESHAPE", [y, tensors.constant(y.shape)]) if is_taken else y)
        return outputs


def own_label(x: Value) -> Quantization | None:
    """If TFLite allows it."""
    given = x.quantization if x.dtype in QUANTIZED else None
    if not given or not 0 < np.float32(given.scale) < np.inf or (x.dtype == INT16 and given.zero):
        return None
    return tensors.label(given.scale, given.zero)


def _stand_in_shape(y: Value) -> list[int]:
    """For a tensor that is never written."""
    return [size if isinstance(size, int) else 1 for size in y.shape]

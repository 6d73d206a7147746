"""What the reader knows while it walks a subgraph: the values of its tensors, and of the model's variables."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from weebill.formats.importer import Importer
from weebill.formats.tflite.file import Subgraph
from weebill.formats.tflite.flatbuffer import DAMAGE
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir.graph import Dim, State, Value
from weebill.ir.ops.builder import Builder
from weebill.support.errors import Error

_TAKE_MATRICES = ("FULLY_CONNECTED", "BATCH_MATMUL", "EMBEDDING_LOOKUP", "GATHER")


class AxisSpan(NamedTuple):
    """`source[start:stop]` along an axis. A bound that the data decides is a scalar Value."""

    source: Value
    axis: int
    start: Dim | Value
    stop: Dim | Value


@dataclass
class TfliteModel:
    """What all scopes share. A variable's key is its Tensor, or else its handle."""

    subgraphs: list[Subgraph]
    importer: Importer
    states: dict[Hashable, State] = field(default_factory=dict)
    handles: dict[tuple[bytes, bytes], int] = field(default_factory=dict)
    operators: int = 0  # over all calls

    @cached_property
    def matrices(self) -> set[TfliteTensor]:
        """The tensors that are only multiplied by, or looked up in."""
        reads = [(x, op.kind) for subgraph in self.subgraphs for op in subgraph.operators for x in op.inputs if x]
        return {x for x, _ in reads} - {x for x, kind in reads if kind not in _TAKE_MATRICES}

    def subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self.subgraphs):
            raise Error(f"it calls subgraph {index}, but the file has {len(self.subgraphs)}")
        return self.subgraphs[index]


@dataclass
class TfliteScope:
    """One call of a subgraph. `variables` holds what each variable contains at this point."""

    model: TfliteModel
    b: Builder
    variables: dict[Hashable, Value]
    depth: int = 0
    values: dict[TfliteTensor, Value] = field(default_factory=dict)
    spans: dict[Value, AxisSpan] = field(default_factory=dict)  # what each slice of a run-time length was cut from

    def value(self, tensor: TfliteTensor) -> Value:
        if tensor.is_variable and tensor not in self.values:
            return self.variables[tensor]
        if tensor not in self.values:
            tensor.check()
            try:
                data = tensor.data
            except DAMAGE as error:
                raise Error(f"the data of tensor {tensor.name!r} is damaged") from error
            if data is None:
                raise Error(f"tensor {tensor.name!r} is used, but nothing before it defines it")
            self.bind(tensor, self.b.constant(data))
            self.values[tensor].name = tensor.name
        return self.values[tensor]

    def bind(self, tensor: TfliteTensor, value: Value) -> None:
        self.values[tensor] = value
        if tensor.is_readable and tensor.has_scale and tensor.scales.size == 1 and tensor.scale > 0:
            value.quantization = value.quantization or tensor.quantization

    def add_state(self, key: Hashable, name: str, initial: np.ndarray) -> None:
        state = self.model.states[key] = self.model.importer.builder.state(name, initial)
        self.variables[key] = state.current

    def assign(self, key: Hashable, value: Value) -> None:
        if key in self.model.states:
            held = self.model.states[key].current
            self.b.check.require(value.dtype == held.dtype, f"a variable of {held.dtype} is given {value.dtype}")
            value = self.b.reshape(value, held.shape)
        self.variables[key] = value

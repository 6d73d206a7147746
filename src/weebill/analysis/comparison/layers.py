"""A model as its user knows it: one layer for each tensor that a source node gives."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Quantization, Value
from weebill.ir.ops.dtypes import limits

_QOPERATOR_SUFFIXES = ("_quantized", "_quant")  # what onnxruntime's quantizer adds to tensors and to nodes


@dataclass(eq=False)
class ComparedLayer:
    """The QuantizeLinear and DequantizeLinear after a node are part of its layer, which then holds the codes.

    So asking for every layer leaves the integer kernels in use, and a layer has the same name as in the float model.
    """

    node: str
    tensor: str  # unique in the model
    names: list[str] = field(default_factory=list)  # of all the tensors that stand for it
    value: Value | None = None  # a .wb file has none
    origin: Value | None = None  # the value before it was rounded
    quantization: Quantization | None = None
    roundings: dict[str, Quantization] = field(default_factory=dict)  # by the names of nodes of their own
    fused: list[str] = field(default_factory=list)  # the nodes that a .wb file cannot tell from it
    follower: ComparedLayer | None = None  # the layer of the only node that reads it
    outputs: list[str] = field(default_factory=list)
    is_input: bool = False
    written_by: int | None = None  # the step of a .wb file
    has_free_size: bool = False  # as an output of a .wb file
    array: np.ndarray | None = None

    @property
    def stored(self) -> np.ndarray:
        assert self.array is not None
        return self.array

    @property
    def producer(self) -> Node | None:
        return self.origin.producer if self.origin else None

    @property
    def step(self) -> float:
        """Between the numbers that it can hold; 0 unless it is rounded to 8 or 16 bits."""
        is_codes = self.stored.dtype.kind in "iu" and self.stored.dtype.itemsize <= 2
        return self.quantization.scale if self.quantization else float(is_codes)

    def real(self, array: np.ndarray | None = None) -> np.ndarray:
        return decoded(self.stored if array is None else array, self.quantization)


def decoded(array: np.ndarray, quantization: Quantization | None) -> np.ndarray:
    if quantization and array.dtype.kind in "iu":
        return np.asarray((array.astype(np.float32) - quantization.zero) * np.float32(quantization.scale))
    is_wide_integer = array.dtype.kind in "iu" and array.dtype.itemsize >= 4
    return array.astype(np.float64 if is_wide_integer else np.float32, copy=False)


def encoded(real: np.ndarray, dtype: np.dtype, quantization: Quantization | None) -> np.ndarray:
    if dtype.kind not in "iu":
        return real.astype(dtype, copy=False)
    codes = real / quantization.scale + quantization.zero if quantization else real
    return np.asarray(np.clip(np.rint(np.nan_to_num(codes)), *limits(dtype)), dtype)


def find_layers(graph: Graph) -> list[ComparedLayer]:
    """The inputs, and then the others in the order in which they are computed."""
    readers, visible = graph.readers(), _visible_values(graph)
    layers: dict[Value, ComparedLayer] = {}
    taken: set[str] = set()
    for value, outputs in visible.items():
        holder, node = value, value.producer
        if node and _rounding(node, ops.Dequantize):
            codes = node.inputs[0]
            holder = codes if codes in visible or _rounding(codes.producer, ops.Quantize) else value
        elif len(readers[value]) == 1 and (reader := readers[value][0]) and _rounding(reader, ops.Quantize):
            is_own = node is not None and reader.name == node.name
            holder = reader.output if is_own or reader.output in visible else value
        if holder not in layers:
            name = next(iter(outputs), value.name) if holder is value else holder.name
            while name in taken or (name in graph.outputs and graph.outputs[name] is not holder):
                name += "'"
            taken.add(name)
            source = node.name if node else value.name
            layers[holder] = ComparedLayer(source, name, [], holder, _before_rounding(value), is_input=not node)
        _add_member(layers[holder], value, outputs)
    by_node = {layer.node: layer for layer in layers.values()}
    for holder, layer in layers.items():
        if len(names := {reader and reader.name for reader in readers[holder]}) == 1 and names != {layer.node}:
            layer.follower = by_node.get(names.pop() or "")
    order: dict[Value | None, int] = {value: index for index, node in enumerate(graph.nodes) for value in node.outputs}
    return sorted(layers.values(), key=lambda layer: order.get(layer.origin, -1))


def _visible_values(graph: Graph) -> dict[Value, list[str]]:
    """Those that depend on the inputs and leave their source node, each with its names as an output."""
    readers, outputs = graph.readers(), dict[Value, list[str]]()
    for name, value in graph.outputs.items():
        outputs.setdefault(value, []).append(name)
    visible = {x: outputs.get(x, []) for x in graph.inputs}
    varying = {*graph.inputs, *(state.current for state in graph.states)}
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        for y in node.outputs:
            is_named = not y.name.startswith(f"{node.name}#")
            leaves = is_named or any(reader and reader.name != node.name for reader in readers[y])
            if y in outputs or (leaves and y in varying and y.symbolic is None):
                visible[y] = outputs.get(y, [])
    return visible


def _add_member(layer: ComparedLayer, value: Value, outputs: list[str]) -> None:
    assert layer.value is not None
    layer.names += dict.fromkeys(form for name in (value.name, *outputs) for form in (name, plain_name(name)))
    layer.outputs += outputs
    if layer.value.dtype.kind in "iu":
        rounding = _rounding(value.producer, ops.Quantize) or _rounding(value.producer, ops.Dequantize)
        layer.quantization = rounding or layer.quantization or layer.value.quantization
        if rounding and value.producer and value.producer.name != layer.node:
            layer.roundings[value.producer.name] = rounding


def _rounding(node: Node | None, kind: type) -> Quantization | None:
    """Its numbers, if the node is of that kind and has one scale, which is constant."""
    if node is None or not isinstance(node.op, kind):
        return None
    scale, zero = (x.scalar for x in node.inputs[1:])
    return None if scale is None or zero is None else Quantization(scale, zero)


def _before_rounding(value: Value) -> Value:
    while (node := value.producer) and isinstance(node.op, ops.Quantize | ops.Dequantize | ops.Cast):
        if (earlier := node.inputs[0].producer) is None or earlier.name != node.name:
            break
        value = node.inputs[0]
    return value


def plain_name(name: str) -> str:
    return next((name.removesuffix(end) for end in _QOPERATOR_SUFFIXES if name.endswith(end)), name)

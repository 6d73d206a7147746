"""Cross-layer equalization: narrow channels are stretched to fill their tensor's range, and the layers that read them
shrink their weights to match. The graph computes the same as before."""

from collections.abc import Sequence

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import op_of
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer.data import Feed
from weebill.quantizer.running import Runner
from weebill.quantizer.structure import ModelStructure, is_dense, is_layer, operands, parameters

MAX_STRETCH = 64
# Less than all the way, since a channel may be wider on other data, and the weights must share a range too.
STRENGTH = 0.75
# By how much the noise must fall: to be worth coarser weights, and to be worth a float step where the factors cannot go
# into an earlier layer.
MIN_GAIN, MIN_PAID_GAIN = 3, 8


def equalize(graph: Graph, feeds: Sequence[Feed], skips_dense: bool = False) -> Graph:
    structure = ModelStructure(graph)
    inputs = dict.fromkeys(layer.inputs[0] for layer in structure.layers if not (skips_dense and is_dense(layer)))
    tensors = [x for x in inputs if x.producer and all(reader and is_layer(reader) for reader in structure.readers[x])]
    if not tensors or len(feeds) < 2:
        return graph
    halves = [np.zeros((2, dims.as_int(x.shape[-1]))) for x in tensors]  # each channel's reach, in every other sample
    for index, arrays in enumerate(Runner(graph, tensors)(feeds)):
        for reaches, array in zip(halves, arrays, strict=True):
            reaches[index % 2] = np.maximum(reaches[index % 2], _magnitudes(array))

    stretched: dict[Value, np.ndarray] = {}  # by the tensor that the layers read
    sources: dict[Node, np.ndarray] = {}
    for x, reaches in zip(tensors, halves, strict=True):
        if not all(0 < reach.max() < np.inf for reach in reaches):
            continue
        factors, source = _factors(reaches.max(0)), _linear_source(structure, x)
        gain = max(_gain(layer, factors) for layer in structure.readers[x] if layer) / _overshoot(reaches) ** 2
        if gain >= (MIN_GAIN if source else MIN_PAID_GAIN):
            stretched[x] = factors
            if source:
                sources[source] = factors
    return _apply(structure, stretched, sources)


def _factors(reach: np.ndarray) -> np.ndarray:
    return ((reach.max() / np.maximum(reach, reach.max() / MAX_STRETCH)) ** STRENGTH).astype(FLOAT32)


def _overshoot(halves: np.ndarray) -> float:
    """How far the factors of one half of the samples widen the other's range. A rare feature only looks narrow."""
    return max(1, *((_factors(one) * other).max() / halves.max() for one, other in (halves, halves[::-1])))


def _magnitudes(array: np.ndarray) -> np.ndarray:
    return np.abs(array).reshape(-1, array.shape[-1]).max(0, initial=0)


def _linear_source(structure: ModelStructure, x: Value) -> Node | None:
    """The layer behind `x`, if scaling one of its channels scales that channel of `x` alike and nothing else."""
    while (node := x.producer) and not is_layer(node):
        if not _is_homogeneous(node):
            return None
        (x,) = operands(node)
        if len(structure.readers[x]) > 1:
            return None
    return node


def _is_homogeneous(node: Node) -> bool:
    op = node.op
    if len(operands(node)) != 1:
        return False
    if isinstance(op, ops.Map):
        is_relu = op.function == "max" and any(x.scalar == 0 for x in node.inputs)
        return is_relu or (op.function == "prelu" and node.inputs[0].shape == node.output.shape)
    return isinstance(op, ops.MaxPool | ops.AveragePool | ops.Resize)


def _by_input_channel(layer: Node) -> np.ndarray:
    """The weights as [groups, outputs and taps, inputs of a group]."""
    weights, _ = parameters(layer)
    return weights.reshape(op_of(layer, ops.Convolution).groups, -1, weights.shape[-1])


def _gain(layer: Node, factors: np.ndarray) -> float:
    """By how much the stretch divides the power of the rounding noise that the layer passes on."""
    power = np.square(_by_input_channel(layer), dtype=np.float64).sum(1).reshape(-1)
    return power.sum() / (power / factors**2).sum() if power.any() else 1


def _apply(structure: ModelStructure, stretched: dict[Value, np.ndarray], sources: dict[Node, np.ndarray]) -> Graph:
    multiplied: dict[Value, Value] = {}

    def rescale(b: Rewriter, node: Node, op: ops.Convolution, *inputs: Value) -> Value | None:
        old, x = node.inputs[0], inputs[0]
        if old not in stretched and node not in sources:
            return None
        weights, bias = parameters(node)
        if old in stretched:
            grouped = _by_input_channel(node)
            weights = (grouped / stretched[old].reshape(len(grouped), 1, -1)).reshape(weights.shape)
            if not _linear_source(structure, old):
                x = multiplied[old] = multiplied.get(old) or b.map("mul", x, stretched[old])
        if node in sources:
            weights, bias = (weights.T * sources[node]).T, bias * sources[node]
        return b.redo(node, op, x, b.constant(weights), b.constant(bias))

    return rewrite(structure.graph, [rescale])

"""For a processor with floats: a loop's matrices become int8, and their inputs find a scale at each step.

The gates and the state stay in float, so nothing is calibrated, and no rounding of the state adds up.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Conv, Loop
from weebill.ir.ops.dtypes import INT8
from weebill.passes.axes import typical_count
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer import costs, qdq
from weebill.quantizer.ranges import DYNAMIC, MIN_SCALE
from weebill.quantizer.recurrent.loops import trips_of
from weebill.quantizer.structure import ModelStructure, is_dense
from weebill.quantizer.weights import MAX_PAIR
from weebill.targets import KernelCosts


class LoopMatrices:
    """The dense layers in a graph's loops, with the time that all their steps take in float, and save in int8."""

    def __init__(self, graph: Graph, target: KernelCosts) -> None:
        self.in_floats, self.savings = 0.0, dict[Node, float]()
        for loop in (node for node in graph.nodes if isinstance(node.op, Loop)):
            (body,) = loop.op.subgraphs
            trips, structure = trips_of(loop) or typical_count(loop.outputs[-2].shape[:1]), ModelStructure(body)
            for layer in filter(is_dense, body.nodes):
                floats, dynamic = costs.step_times(layer, structure, target)
                self.in_floats += trips * floats
                self.savings[layer] = trips * (floats - dynamic)

    def candidates(self, is_for_speed: bool) -> list[list[Node]]:
        """All that are worth it, and then ever fewer of the best."""
        layers = [layer for layer, saving in self.savings.items() if saving > 0 or not is_for_speed]
        layers.sort(key=lambda layer: -self.savings[layer])
        return [layers[: len(layers) >> halvings] for halvings in range(len(layers).bit_length())]


def with_byte_matrices(graph: Graph, layers: Collection[Node]) -> Graph:
    def dense(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
        if node not in layers:
            return None
        data = np.asarray(weights.data)
        pairs = np.pad(data, ((0, 0), (0, data.shape[1] % 2))).reshape(len(data), -1, 2).sum(2)
        largest = np.maximum(np.abs(data).max(1), np.abs(pairs).max(1))[:, None]
        scales = np.maximum(largest / (MAX_PAIR - 1), MIN_SCALE)
        codes = qdq.dequantized(b, np.rint(data / scales), scales, INT8)
        return b.redo(node, op, qdq.round_trip(b, x, DYNAMIC), codes, bias)

    def loop(b: Rewriter, node: Node, op: Loop, *inputs: Value) -> list[Value]:
        return b.redo_many(node, replace(op, body=rewrite(op.body, [dense])), *inputs)

    return rewrite(graph, [loop])

"""Values that follow from constants alone, though the builder has not folded them."""

import numpy as np

from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import Dequantize, Map, Opaque, Random, Reshape, Slice, Transpose
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.folding import evaluate_constants
from weebill.support.errors import UnsupportedError

MAX_NODES = 256


def is_constant(x: Value) -> bool:
    return _recipe(x) is not None


def known(x: Value) -> np.ndarray | None:
    """The elements, if they are constant."""
    if x.data is not None or (nodes := _recipe(x)) is None:
        return x.data
    return evaluate_constants(Graph(nodes=nodes, outputs={x.name: x}))[0]


def as_weights(b: Builder, x: Value) -> Value:
    """A constant, or a chain of the few operators through which the passes recognise quantized weights."""
    if (nodes := _recipe(x)) is None:
        raise UnsupportedError("its weights must be constant: freeze them with --constant (constants=)")
    # A chain outside this builder's subgraph would arrive in it as an input.
    if all(_is_weight_step(node) and node in b.graph.nodes for node in nodes):
        return x
    return b.constant(known(x))


def _is_weight_step(node: Node) -> bool:
    op = node.op
    return isinstance(op, Dequantize | Transpose | Reshape | Slice) or (isinstance(op, Map) and op.function == "mul")


def _recipe(x: Value) -> list[Node] | None:
    """The nodes that compute `x` from constants, in order."""
    seen: set[Node] = set()
    ordered: list[Node] = []

    def visit(value: Value) -> bool:
        node = value.producer
        if value.data is not None or node in seen:
            return True
        if node is None or isinstance(node.op, Opaque | Random) or node.op.subgraphs or len(seen) >= MAX_NODES:
            return False
        seen.add(node)
        holds = not node.op.free_dims and dims.is_static(value.shape) and all(map(visit, node.inputs))
        ordered.append(node)
        return holds

    return ordered if visit(x) else None

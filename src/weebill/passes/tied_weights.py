"""Tied weights: an embedding table and a dense layer that hold the same matrix come to read one constant."""

import numpy as np

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Conv, Gather
from weebill.ir.ops.dtypes import FLOAT32, have_same_bits
from weebill.passes.rewrite import Rewriter, everywhere, rewrite

MIN_TIED = 1 << 12  # elements; a smaller matrix is better stored twice


@everywhere
def tie_weights(graph: Graph) -> Graph:
    """Other passes then leave the layer's weights as they are, and the back end stores them once."""
    layers = [node.inputs[1] for node in graph.nodes if isinstance(node.op, Conv) and _is_matrix(node.inputs[1])]
    lookups = dict.fromkeys((node.inputs[0], node.op.axis) for node in graph.nodes if isinstance(node.op, Gather))
    tied: dict[tuple[Value, int], Value] = {}
    for table, axis in (lookup for lookup in lookups if _is_matrix(lookup[0])):
        rows = np.moveaxis(np.asarray(table.data), axis, 0)
        if equal := [x for x in layers if have_same_bits(rows, np.asarray(x.data))]:
            shared = tied.get((equal[0], 0)) or Value(table.name, FLOAT32, rows.shape, np.ascontiguousarray(rows))
            tied |= dict.fromkeys([(table, axis), *((x, 0) for x in equal)], shared)

    def layer(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
        return b.redo(node, op, x, tied[weights, 0], bias) if (weights, 0) in tied else None

    def lookup(b: Rewriter, node: Node, op: Gather, table: Value, indices: Value) -> Value | None:
        if (table, op.axis) not in tied:
            return None
        rows = b.redo(node, Gather(0), tied[table, op.axis], indices)
        return b.move_axis(rows, -1, 0) if op.axis else rows

    return rewrite(graph, [layer, lookup]) if tied else graph


def is_tied(b: Rewriter, weights: Value) -> bool:
    return any(reader and isinstance(reader.op, Gather) for reader in b.readers.get(weights, ()))


def _is_matrix(x: Value) -> bool:
    return x.data is not None and x.rank == 2 and x.dtype == FLOAT32 and x.data.size >= MIN_TIED

"""Embedding tables in int8, with a scale for each row. In a text model they are half of the weights."""

from functools import cache

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops.dtypes import FLOAT32, INT8
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer.qdq import dequantized
from weebill.quantizer.ranges import MIN_SCALE
from weebill.quantizer.weight_only import MIN_SIDE, MIN_TABLE_SHARE


def with_byte_tables(graph: Graph) -> tuple[Graph, list[str]]:
    """Also the names of the lookups that have changed."""
    total = sum(x.data.size for x in graph.readers() if x.data is not None)
    names: list[str] = []

    @cache
    def rounded(b: Rewriter, table: Value) -> Value:
        data = np.asarray(table.data)
        scales = np.maximum(np.abs(data).max(1, keepdims=True) / 127, MIN_SCALE)
        return dequantized(b, np.rint(data / scales), scales, INT8)

    def look_up(b: Rewriter, node: Node, op: ops.Gather, table: Value, indices: Value) -> Value | None:
        data = table.data
        if data is None or data.dtype != FLOAT32 or data.ndim != 2 or op.axis != 0 or not np.isfinite(data).all():
            return None
        if min(data.shape) < MIN_SIDE or data.size < MIN_TABLE_SHARE * total:
            return None
        names.append(node.name)
        return b.redo(node, op, rounded(b, table), indices)

    return rewrite(graph, [look_up]), names

"""Keeps float32 weights in 16 bits where that loses nothing, as in every model that was released in 16 bits."""

from functools import cache

import numpy as np

from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import BlockDense, BlockGather, Conv, Gather
from weebill.ir.ops.blocks import row_chunks
from weebill.ir.ops.dtypes import FLOAT16, FLOAT32, UINT8, UINT16
from weebill.passes.axes import typical
from weebill.passes.rewrite import Rewriter, everywhere, rewrite

MIN_SIDE = 64  # a smaller matrix has much padding, and the convolution's kernels for few outputs are faster
MAX_DEPTH = 32768  # the convolution adds up a deeper product in float64
MIN_TABLE = 1 << 18  # elements; a smaller one saves little, and its rows are copied faster than they are widened


def narrow_exact_weights(graph: Graph, most_rows: int, cache_bytes: int) -> Graph:
    """For dense layers that wait for memory: those of up to `most_rows` rows if each free size is 1, in a model whose
    weights exceed the cache. It must come before any scale is folded into the weights, which would make them inexact.
    A large embedding table is narrowed in any model.
    """
    weights = {node.inputs[1] for node in graph.walk() if isinstance(node.op, Conv)}
    waits = sum(x.data.nbytes for x in weights if x.data is not None) > cache_bytes
    narrowed = cache(_narrowed)

    def narrow(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
        if weights.rank != 2 or weights.dtype != FLOAT32 or weights.data is None or bias.data is None or op.groups > 1:
            return None
        rows, depth = dims.product(x.shape[:-1]), weights.data.shape[1]
        if typical(rows, 1) > most_rows or min(weights.data.shape) < MIN_SIDE or depth > MAX_DEPTH:
            return None
        if not (matrix := narrowed(weights)):
            return None
        return b.redo(node, BlockDense(16, depth, depth), x, *matrix, bias)

    def look_up(b: Rewriter, node: Node, op: Gather, table: Value, indices: Value) -> Value | None:
        if op.axis or table.rank != 2 or table.dtype != FLOAT32 or table.data is None or indices.data is not None:
            return None
        is_tied_to_floats = any(reader and isinstance(reader.op, Conv) for reader in b.readers[table])
        if table.data.size < MIN_TABLE or is_tied_to_floats or not (matrix := narrowed(table)):
            return None
        return b.redo(node, BlockGather(16, *[table.data.shape[1]] * 2), *matrix, indices)

    return everywhere(lambda part: rewrite(rewrite(part, [narrow] if waits else []), [look_up]))(graph)


def _narrowed(weights: Value) -> list[Value] | None:
    """The codes, the scale and the zero point. As bfloat16, which is the cheaper to widen, or as float16."""
    data = np.asarray(weights.data)
    for dtype in (UINT16, FLOAT16):
        codes = np.empty(data.shape, dtype)
        if all(_store_exactly(codes[rows], data[rows]) for rows in [slice(1), *row_chunks(*data.shape)]):
            arrays = codes, np.ones((1, 1), FLOAT32), np.zeros((1, 1), UINT8)
            return [Value(f"{weights.name}/{index}", x.dtype, x.shape, x) for index, x in enumerate(arrays)]
    return None


def _store_exactly(codes: np.ndarray, weights: np.ndarray) -> bool:
    if codes.dtype == UINT16:
        codes[...] = weights.view(np.uint32) >> 16
        return not (weights.view(np.uint32) & 0xFFFF).any()
    with np.errstate(all="ignore"):
        codes[...] = weights
    return np.array_equal(codes, weights)

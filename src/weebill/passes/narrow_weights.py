"""Keeps float32 weights in 16 bits where that loses nothing, as in every model that was released in 16 bits."""

from functools import cache

import numpy as np

from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops import BlockDense, Conv
from weebill.ir.ops.blocks import row_chunks
from weebill.ir.ops.dtypes import FLOAT16, FLOAT32, UINT8, UINT16
from weebill.passes.rewrite import Rewriter, rewrite, rewrite_subgraphs

MIN_SIDE = 64  # a smaller matrix has much padding, and the convolution's kernels for few outputs are faster
MAX_DEPTH = 32768  # the convolution adds up a deeper product in float64


def narrow_exact_weights(graph: Graph, most_rows: int, cache_bytes: int) -> Graph:
    """For dense layers that wait for memory: those of up to `most_rows` rows or of a free number, in a model whose
    weights exceed the cache. It must come before any scale is folded into the weights, which would make them inexact.
    """
    weights = {node.inputs[1] for node in graph.walk() if isinstance(node.op, Conv)}
    if sum(x.data.nbytes for x in weights if x.data is not None) <= cache_bytes:
        return graph
    narrowed = cache(_narrowed)

    def narrow(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
        if weights.rank != 2 or weights.dtype != FLOAT32 or weights.data is None or bias.data is None or op.groups > 1:
            return None
        rows, depth = dims.product(x.shape[:-1]), weights.data.shape[1]
        if dims.bounds(rows)[0] > most_rows or min(weights.data.shape) < MIN_SIDE or depth > MAX_DEPTH:
            return None
        if (codes := narrowed(weights)) is None:
            return None
        unscaled = b.constant([[1]], FLOAT32), b.constant([[0]], UINT8)
        return b.redo(node, BlockDense(16, depth, depth), x, b.constant(codes), *unscaled, bias)

    def everywhere(graph: Graph) -> Graph:
        has_subgraphs = any(node.op.subgraphs for node in graph.nodes)
        return rewrite(rewrite_subgraphs(graph, everywhere) if has_subgraphs else graph, [narrow])

    return everywhere(graph)


def _narrowed(weights: Value) -> np.ndarray | None:
    """As bfloat16, which is the cheaper to widen, or as float16."""
    data = np.asarray(weights.data)
    for dtype in (UINT16, FLOAT16):
        codes = np.empty(data.shape, dtype)
        if all(_store_exactly(codes[rows], data[rows]) for rows in [slice(1), *row_chunks(*data.shape)]):
            return codes
    return None


def _store_exactly(codes: np.ndarray, weights: np.ndarray) -> bool:
    if codes.dtype == UINT16:
        codes[...] = weights.view(np.uint32) >> 16
        return not (weights.view(np.uint32) & 0xFFFF).any()
    with np.errstate(all="ignore"):
        codes[...] = weights
    return np.array_equal(codes, weights)

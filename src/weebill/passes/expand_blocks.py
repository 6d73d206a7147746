"""Block-quantized weights in terms of other operators, for the back ends that have no kernels for them."""

import numpy as np

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import BlockDense, BlockGather, Conv, Gather
from weebill.ir.ops.blocks import unpacked
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.rewrite import Rewriter, everywhere, rewrite


@everywhere
def expand_block_weights(graph: Graph) -> Graph:
    return rewrite(graph, [_in_floats, _in_bytes])


def _in_floats(b: Rewriter, node: Node, op: BlockDense, x: Value, *constants: Value) -> Value:
    """The input is then not rounded either."""
    codes, scales, zeros, _ = (np.asarray(constant.data) for constant in constants)
    return b.redo(node, Conv(), x, b.constant(op.dequantized(codes, scales, zeros)), constants[-1])


def _in_bytes(b: Rewriter, node: Node, op: BlockGather, *inputs: Value) -> Value:
    """A table keeps a byte for each code, and only the rows that are looked up become floats."""
    *constants, indices = inputs
    codes, scales, zeros = (np.asarray(constant.data) for constant in constants)
    block = min(op.block, op.depth)
    codes = np.pad(unpacked(codes, op.bits)[:, : op.depth], [(0, 0), (0, -op.depth % block)])

    def rows(table: np.ndarray) -> Value:
        return b.cast(b.add(Gather(0), b.constant(table), indices), FLOAT32)

    def by_block(numbers: np.ndarray) -> Value | float:
        return float(numbers.item()) if numbers.size == 1 else rows(numbers.astype(FLOAT32)[..., None])

    centred = b.map("sub", rows(codes.reshape(len(codes), -1, block)), by_block(zeros))
    whole = b.reshape(b.map("mul", centred, by_block(scales)), (*indices.shape, codes.shape[1]))
    return b.slice(whole, -1, 0, op.depth)

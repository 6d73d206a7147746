"""Weight-only quantization: a dense layer or a lookup that dequantizes a constant matrix reads its codes instead."""

import itertools
import math

import numpy as np

from weebill.formats.block_matrix import MIN_WEIGHTS, Blocked
from weebill.ir.graph import Graph, Node, Shape, Value, dims
from weebill.ir.ops import BlockDense, Conv, Dequantize, Gather, MatMul, Reshape, Slice, Transpose
from weebill.ir.ops.dtypes import BYTES, FLOAT32
from weebill.ir.ops.movement import permute, with_size
from weebill.passes.axes import reshape_groups
from weebill.passes.integer.boundaries import chooses
from weebill.passes.integer.match import codes_behind
from weebill.passes.match import MAX_DEPTH, affine_behind, made_by
from weebill.passes.rewrite import Rewriter, everywhere, rewrite

SMALL_MODEL = 1 << 17  # weights; as floats they stay in the cache, where a few rows multiply them faster


@everywhere
def keep_weights_in_blocks(graph: Graph) -> Graph:
    stored = [node.inputs[0].data for node in graph.nodes if isinstance(node.op, Dequantize)]
    if not stored:
        return graph
    count = sum(codes.size for codes in stored if codes is not None)

    def product(b: Rewriter, x: Value, weights: Blocked | None, bias: Value | None = None) -> Value | None:
        """With a scale for each output, a quantized input is left to the passes that multiply in integers."""
        rows = dims.product(x.shape[:-1])
        is_faster_in_floats = count < SMALL_MODEL and isinstance(rows, int) and rows > 1
        if not weights or (weights.scales.shape[1] == 1 and (is_faster_in_floats or _is_quantized(x))):
            return None
        return matrix.dense(b, x, bias) if (matrix := weights.matrix()) else None

    def dense(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
        return product(b, x, _large(weights), bias) if weights.rank == 2 and op.groups == 1 else None

    def matmul(b: Rewriter, node: Node, op: MatMul, x: Value, weights: Value) -> Value | None:
        columns = _large(weights) if dims.product(weights.shape[:-2]) == 1 else None
        columns = columns and _reshaped(columns, weights.shape[-2:])
        return product(b, x, columns and _transposed(columns, (1, 0)))

    return _keep_tables(rewrite(graph, [dense, matmul]))


def _keep_tables(graph: Graph) -> Graph:
    layers = (node for node in graph.nodes if isinstance(node.op, BlockDense))
    matrices = {(node.output.shape[-1], node.inputs[0].shape[-1]) for node in layers}

    def look_up(b: Rewriter, table: Blocked | None, axis: int, indices: Value) -> Value | None:
        """Bytes with one scale are gathered as they are, unless they may be tied to a layer's."""
        if not table or table.codes.ndim != 2 or indices.data is not None:
            return None
        table = _transposed(table, (1, 0)) if axis else table
        is_plain = table.scales.size == 1 and table.bits == 8 and table.codes.shape not in matrices
        if is_plain or not (matrix := table.matrix()):
            return None
        rows = matrix.rows(b, indices)
        return b.move_axis(rows, -1, 0) if axis else rows

    def dequantized_first(b: Rewriter, node: Node, op: Gather, table: Value, indices: Value) -> Value | None:
        return look_up(b, _large(table), op.axis, indices)

    def gathered_first(b: Rewriter, node: Node, op: Dequantize, rows: Value, scale: Value, zero: Value) -> Value | None:
        gather = made_by(rows, Gather)
        if not gather or gather.x.data is None or gather.x.data.size < MIN_WEIGHTS:
            return None
        if scale.scalar is None or zero.scalar is None or rows.shape != node.output.shape:
            return None
        table = Blocked.of(gather.x.data, np.array(scale.scalar, FLOAT32), np.array(zero.scalar, zero.dtype))
        return look_up(b, table, gather.op.axis, gather.inputs[1])

    return rewrite(graph, [dequantized_first, gathered_first])


def look_up_codes(graph: Graph) -> Graph:
    """For any other quantized table, on any back end: only the rows that are looked up are dequantized."""
    return rewrite(graph, [_gather_codes])


def _gather_codes(b: Rewriter, node: Node, op: Gather, table: Value, indices: Value) -> Value | None:
    real = made_by(table, Dequantize)
    if not real or indices.data is not None or any(x.data is None for x in real.inputs) or real.x.shape != table.shape:
        return None

    def chosen(x: Value) -> Value:
        if x.rank and x.shape[op.axis] == table.shape[op.axis]:
            return b.redo(node, op, x, indices)
        return b.reshape(x, with_size(x.shape, op.axis, *[1] * indices.rank)) if x.rank else x

    return b.redo(real.node, real.op, *map(chosen, real.inputs))


def _is_quantized(x: Value) -> bool:
    for _ in range(MAX_DEPTH):
        if chooses(node := x.producer):
            x = node.inputs[0]
    real = made_by(x, Dequantize)
    is_dynamic = (
        real and real.x.dtype in BYTES and real.inputs[1].data is None and real.inputs[1].shape[-1:] in ((), (1,))
    )
    return bool(is_dynamic or codes_behind(x))


def _large(value: Value) -> Blocked | None:
    is_large = dims.is_static(value.shape) and dims.as_int(dims.product(value.shape)) >= MIN_WEIGHTS
    return _blocked(value) if is_large else None


def _blocked(value: Value, depth: int = MAX_DEPTH) -> Blocked | None:
    """The integers behind a dequantized constant, which may since have been rearranged or scaled."""
    node = value.producer
    if not node or not depth or node.op.free_dims:
        return None
    op, arrays = node.op, [x.data for x in node.inputs if x.data is not None]
    if isinstance(op, Dequantize):
        return Blocked.of(*arrays) if len(arrays) == 3 and arrays[0].shape == value.shape else None
    if (step := affine_behind(value)) and step.factor.size == 1 and not step.offset.any():
        inner = _blocked(step.x, depth - 1)
        return inner and inner._replace(scales=inner.scales * np.float32(step.factor.item()))
    if not isinstance(op, Transpose | Reshape | Slice) or not (inner := _blocked(node.inputs[0], depth - 1)):
        return None
    if isinstance(op, Transpose):
        return _transposed(inner, op.order)
    return _reshaped(inner, op.shape) if isinstance(op, Reshape) else _sliced(inner, op)


def _transposed(x: Blocked, order: tuple[int, ...]) -> Blocked:
    return Blocked(
        x.codes.transpose(order), x.scales.transpose(order), x.zeros.transpose(order), permute(x.block, order)
    )


def _reshaped(x: Blocked, shape: Shape) -> Blocked | None:
    """Axes may merge, if each block is still one run of elements."""
    sizes, block, grid = list(map(dims.as_int, shape)), [1] * len(shape), [1] * len(shape)
    for group in reshape_groups(x.codes.shape, shape):
        axes = [(x.codes.shape[axis], x.block[axis]) for axis in group.before]
        is_run = all(outer == 1 or inner >= size for (_, outer), (size, inner) in itertools.pairwise(axes))
        is_whole = all(size % part == 0 for size, part in axes[1:])
        if len(group.after) != 1 or not is_run or not is_whole:
            return None
        block[group.after[0]] = math.prod(part for _, part in axes)
        grid[group.after[0]] = math.prod(x.scales.shape[axis] for axis in group.before)
    return Blocked(x.codes.reshape(sizes), x.scales.reshape(grid), x.zeros.reshape(grid), tuple(block))


def _sliced(x: Blocked, op: Slice) -> Blocked | None:
    start, count, block = dims.as_int(op.start), dims.as_int(op.count), x.block[op.axis]
    if op.step != 1 or (start % block and x.scales.shape[op.axis] > 1):
        return None
    blocks = Slice(op.axis, start // block, -(-count // block), 1)
    return Blocked(op.evaluate(x.codes), blocks.evaluate(x.scales), blocks.evaluate(x.zeros), x.block)

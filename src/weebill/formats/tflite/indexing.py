"""Operators that read or write at indices, or that find them."""

from collections.abc import Sequence

import numpy as np

from weebill.formats.movement import scatter
from weebill.formats.terms import Term, positions
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import dequantized
from weebill.formats.tflite.tensors import PACKED_BITS
from weebill.ir.graph import Shape, Value, dims
from weebill.ir.ops import Gather, NonZero, TopK
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT32, INT64


def _indices(op: OperatorCall, index: int) -> Term:
    return op.term(index).cast(INT32) if op[index].dtype.itemsize < 4 else op.term(index)


def _strides(b: Builder, shape: Shape, dtype: np.dtype) -> Value:
    return b.cast(b.sizes([dims.product(shape[axis + 1 :]) for axis in range(len(shape))]), dtype)


def _rows(indices: Term, shape: Shape) -> Term:
    """From coordinates along the last axis to places in the flattened `shape`. One out of range stays so."""
    b, total = indices.b, indices.like(dims.product(shape))
    places = Term(b, b.expand(indices.like(0).value, indices.value.shape[:-1]))
    # An axis at a time, because converters join the coordinates from parts, of which most are constants.
    for axis, size in enumerate(shape):
        coordinate = indices.select(-1, axis)
        inside = (coordinate < size) & (coordinate >= 0)
        places += inside.choose(coordinate * dims.product(shape[axis + 1 :]), total)
    return places


def _gather_in_batches(x: Value, indices: Term, batch_rank: int, axis: int) -> Value:
    b, shape, dtype = indices.b, indices.value.shape, indices.value.dtype
    batch, between, after = x.shape[:batch_rank], x.shape[batch_rank:axis], x.shape[axis + 1 :]
    count = dims.product(batch)
    grouped = b.move_axis(b.reshape(x, (count, dims.product(between), x.shape[axis], dims.product(after))), 1, 2)
    own = indices.reshape([count, -1, 1])
    items = b.expand(positions(b, count, dtype=dtype).reshape([count, 1, 1]).value, own.value.shape)
    rows = _rows(Term(b, b.concat([items, own.value], 2)), grouped.shape[:2])
    picked = rows.look_up(b.reshape(grouped, (-1, *grouped.shape[2:]))).value
    return b.reshape(b.move_axis(picked, 2, 1), (*batch, *between, *shape[batch_rank:], *after))


@converts("GATHER")
def gather(op: OperatorCall) -> Value:
    axis, batch_rank = op.b.axis(op.options["Axis"], op[0].rank), op.options["BatchDims"]
    batch_rank += op[1].rank if batch_rank < 0 else 0
    op.b.check.require(0 <= batch_rank <= min(axis, op[1].rank), "its batch axes must come before its axis")
    if batch_rank:
        return _gather_in_batches(op[0], _indices(op, 1), batch_rank, axis)
    return op.b.add(Gather(axis), op[0], _indices(op, 1).value)


@converts("GATHER_ND")
def gather_nd(op: OperatorCall) -> Term:
    x, depth = op[0], dims.as_int(op[1].shape[-1])
    return _rows(_indices(op, 1), x.shape[:depth]).look_up(op.b.reshape(x, (-1, *x.shape[depth:])))


@converts("EMBEDDING_LOOKUP")
def embedding(op: OperatorCall) -> Term:
    """Only the rows that are looked up are dequantized."""
    table = op.tensor(1)
    # Rows of plain bytes are gathered as they are, as a layer that they may be tied to multiplies them.
    is_packed = op.output.dtype.kind == "f" and (table.block or table.kind in PACKED_BITS)
    if is_packed and (blocked := table.blocked) and (matrix := blocked.matrix()):
        return Term(op.b, matrix.rows(op.b, _indices(op, 0).value)).cast(op.output.dtype)
    rows = op.term(0).look_up(op[1])
    if op.output.dtype.kind != "f" or not table.is_quantized:
        return rows.cast(op.output.dtype)
    if table.scales.size == 1 or (table.channel_axis != 0 and not table.block):
        return dequantized(op.b, rows.value, table).cast(op.output.dtype)
    block = table.block or (1, *table.shape[1:])
    grid = [size // count for size, count in zip(table.shape, block, strict=True)]

    def by_blocks(x: Term, sizes: Sequence[int]) -> Term:
        """Each axis of a row becomes two: that of the blocks, and that within one."""
        return x.reshape([*op[0].shape, *(n for pair in zip(grid[1:], sizes, strict=True) for n in pair)])

    def of_rows(numbers: np.ndarray) -> Term | float:
        if np.all(numbers == numbers.flat[0]):
            return float(numbers.flat[0])
        by_row = numbers.astype(FLOAT32).reshape(grid).repeat(block[0], 0)
        return by_blocks(op.term(0).look_up(by_row), [1] * len(grid[1:]))

    reals = (by_blocks(rows, block[1:]).cast(FLOAT32) - of_rows(table.zeros)) * of_rows(table.scales)
    return reals.reshape(rows.value.shape).cast(op.output.dtype)


def _scattered(indices: Term, updates: Value, shape: Shape, background: Value, combine: str) -> Value:
    b, depth = indices.b, dims.as_int(indices.value.shape[-1])
    blank = b.expand(b.reshape(background, ()), (dims.product(shape[:depth]), dims.product(shape[depth:])))
    return b.reshape(scatter(b, blank, 1, _rows(indices, shape[:depth]).value, updates, combine), shape)


@converts("SCATTER_ND")
def scatter_nd(op: OperatorCall) -> Value:
    return _scattered(op.term(0), op[1], tuple(op.sizes(2)), op.b.constant(0, op[1].dtype), "add")


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(op: OperatorCall) -> Value:
    shape = tuple(op.sizes(1))
    indices = op.term(0).reshape([dims.product(op[0].shape) // len(shape), len(shape)])
    return _scattered(indices, op.b.expand(op[2], indices.value.shape[:1]), shape, op[3], "replace")


@converts("ONE_HOT")
def one_hot(op: OperatorCall) -> Term:
    (depth,), shape = op.sizes(1), op[0].shape
    axis = op.b.axis(op.options["Axis"], len(shape) + 1)
    classes = positions(op.b, depth, dtype=op[0].dtype).reshape([depth, *[1] * (len(shape) - axis)])
    return Term(op.b, op.b.with_new_axis(op[0], axis)).map("equal", classes).choose(op[2], op[3])


@converts("TOPK_V2")
def top_k(op: OperatorCall) -> list[Value]:
    (count,) = op.sizes(1)
    values, indices = op.b.add_many(TopK(op[0].rank - 1, count), op[0])
    return [values, op.b.cast(indices, op.outputs[1].dtype)]


@converts("WHERE")
def where(op: OperatorCall) -> Value:
    b, shape = op.b, op[0].shape
    places, count = b.add_many(NonZero(), b.reshape((~op.term(0).map("equal", 0)).value, [-1]))
    coordinates = (Term(b, places).reshape([-1, 1]) / _strides(b, shape, INT64)).map("mod", b.sizes(shape))
    return b.trim(coordinates.value, 0, count)


@converts("REVERSE_SEQUENCE")
def reverse_sequence(op: OperatorCall) -> Value:
    b, x = op.b, op[0]
    batch, time = (b.axis(op.options[name], x.rank) for name in ("BatchDim", "SeqDim"))
    order = [batch, time, *(axis for axis in range(x.rank) if axis not in (batch, time))]
    steps, lengths = positions(b, x.shape[time], dtype=op[1].dtype), op.term(1).reshape([-1, 1])
    sources = (steps < lengths).choose(lengths - 1 - steps, steps)
    return b.transpose(_gather_in_batches(b.transpose(x, order), sources, 1, 1), np.argsort(order).tolist())

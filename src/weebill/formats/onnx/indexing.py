"""Gathers and scatters. Those with several index axes work on the data flattened to rows."""

from collections.abc import Sequence

from weebill.formats.movement import flatten, scatter
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, along, positions
from weebill.ir.graph import Dim, Shape, Value, dims
from weebill.ir.ops import Gather
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64
from weebill.ir.ops.movement import with_size

_REDUCTIONS = "none", "add", "mul", "min", "max", "mean"


@converts("Gather")
def _gather(b: Builder, n: OnnxNode) -> Value:
    x, indices, axis = n[0], n[1], b.axis(n.get("axis"), n[0].rank)
    if (index := indices.scalar) is None or indices.dtype.kind != "i":
        return b.add(Gather(axis), x, indices)
    chosen = b.slice(x, axis, index + x.shape[axis] if index < 0 else index, 1)
    return b.reshape(chosen, with_size(x.shape, axis, *indices.shape))


def _checked(index: Term, size: Dim) -> Term:
    """Indices counted from the start. Looking them up makes one that is out of range an error."""
    return positions(index.b, size).take(0, index)


def _row_numbers(coordinates: Sequence[Term], sizes: Shape) -> Term:
    rows = coordinates[0]
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        rows = rows * size + coordinate
    return rows


def _element_numbers(b: Builder, x: Value, indices: Value, axis: int) -> Term:
    """Where in the flattened `x` each index points, if its other coordinates are its own."""
    b.check.require(indices.rank == x.rank, "the indices must have the data's rank")
    coordinates = [positions(b, size, other, x.rank) for other, size in enumerate(indices.shape)]
    coordinates[axis] = _checked(Term(b, indices), x.shape[axis])
    for other in set(range(x.rank)) - {axis}:
        b.check.at_least(x.shape[other], indices.shape[other], "a size of the data")
    return _row_numbers(coordinates, x.shape)


@converts("GatherElements")
def _gather_elements(b: Builder, n: OnnxNode) -> Value:
    numbers = _element_numbers(b, n[0], n[1], b.axis(n.get("axis"), n[0].rank))
    return numbers.look_up(flatten(b, n[0])).value


def _tuple_rows(b: Builder, x: Value, indices: Value, shared: int) -> tuple[Term, int]:
    """The row that each tuple of indices names, and how many axes of `x` make the rows."""
    depth = shared + dims.as_int(indices.shape[-1])
    b.check.require(depth <= x.rank, f"the indices have {depth} coordinates, but the data has rank {x.rank}")
    batches = [b.check.same(*pair) for pair in zip(x.shape[:shared], indices.shape, strict=False)]
    coordinates = [positions(b, size, axis, indices.rank - 1) for axis, size in enumerate(batches)]
    for column, size in enumerate(x.shape[shared:depth]):
        coordinates.append(_checked(Term(b, indices).select(-1, column), size))
    if not coordinates:
        return Term(b, b.expand(b.constant(0, INT64), indices.shape[:-1])), 0
    rows = _row_numbers(coordinates, x.shape[:depth])
    return Term(b, b.expand(rows.value, indices.shape[:-1])), depth


@converts("GatherND")
def _gather_nd(b: Builder, n: OnnxNode) -> Value:
    x = n[0]
    rows, depth = _tuple_rows(b, x, n[1], n.get("batch_dims", 0))
    return Term(b, x).reshape((dims.product(x.shape[:depth]), *x.shape[depth:])).take(0, rows).value


def _scatter(b: Builder, n: OnnxNode, depth: int, rows: Term) -> Value:
    x, updates, reduction = n[0], n[2], n.choice("reduction", _REDUCTIONS, "none")
    if reduction != "mean":
        return scatter(b, x, depth, rows.value, updates, "replace" if reduction == "none" else reduction)
    wide = x.dtype if x.dtype.kind == "f" else INT64
    ones, more = (b.expand(b.constant(1, wide), y.shape) for y in (x, updates))
    counts = scatter(b, ones, depth, rows.value, more, "add")
    total = Term(b, scatter(b, b.cast(x, wide), depth, rows.value, b.cast(updates, wide), "add"))
    return ((total if x.dtype.kind == "f" else total - total % counts) / counts).cast(x.dtype).value


@converts("ScatterND")
def _scatter_nd(b: Builder, n: OnnxNode) -> Value:
    rows, depth = _tuple_rows(b, n[0], n[1], 0)
    return _scatter(b, n, depth, rows)


@converts("Scatter", "ScatterElements")
def _scatter_elements(b: Builder, n: OnnxNode) -> Value:
    rows = _element_numbers(b, n[0], n[1], b.axis(n.get("axis"), n[0].rank))
    return _scatter(b, n, n[0].rank, rows)


@converts("TensorScatter")
def _tensor_scatter(b: Builder, n: OnnxNode) -> Value:
    cache, updates, axis = n[0], n[1], b.axis(n.get("axis"), n[0].rank)
    coordinates = [positions(b, size, other, axis + 1) for other, size in enumerate(updates.shape[: axis + 1])]
    if starts := n.optional(2):
        coordinates[axis] += b.reshape(starts, along(0, cache.shape[0], axis + 1))
    if n.choice("mode", ("linear", "circular")) == "circular":
        coordinates[axis] %= cache.shape[axis]
    coordinates[axis] = _checked(coordinates[axis], cache.shape[axis])
    return scatter(b, cache, axis + 1, _row_numbers(coordinates, cache.shape[: axis + 1]).value, updates)


@converts("OneHot")
def _one_hot(b: Builder, n: OnnxNode) -> Value:
    (depth,), rank = n.any_sizes(b, "depth", 1), n[0].rank + 1
    axis, values = b.axis(n.get("axis"), rank), Term(b, n[2])
    indices = Term(b, b.with_new_axis(b.cast(n[0], INT64), axis))
    hot = (indices + depth).where(indices < 0, indices).map("equal", positions(b, depth, axis, rank))
    return values.select(0, 1).where(hot, values.select(0, 0)).value


def reverse_sequences(b: Builder, x: Value, lengths: Value) -> Value:
    """Reverse the first `lengths` steps of each sequence in [time, batch, ...]."""
    steps, batch = x.shape[:2]
    time, ends = positions(b, steps, 0, 2), Term(b, lengths).cast(INT64)
    source = _checked((ends - 1 - time).where(time < ends, time), steps)
    return Term(b, x).reshape((steps * batch, *x.shape[2:])).take(0, source * batch + positions(b, batch)).value


@converts("ReverseSequence")
def _reverse_sequence(b: Builder, n: OnnxNode) -> Value:
    time = n.get("time_axis")
    b.check.require({time, n.get("batch_axis")} == {0, 1}, "time_axis and batch_axis must be 0 and 1, in either order")
    return b.move_axis(reverse_sequences(b, b.move_axis(n[0], time, 0), n[1]), 0, time)

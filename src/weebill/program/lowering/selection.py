"""Lowers the operators that choose or place elements by the data or by chance."""

from dataclasses import replace

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Dim, Node, Shape, dims
from weebill.program import operations
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.operations import Combination
from weebill.program.views import View

MAX_GRID_AXES = 4


def _around(shape: Shape, axis: int) -> tuple[Dim, Dim, Dim]:
    return dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])


@lowers(ops.Trim)
def _trim(lowering: Lowering, node: Node, op: ops.Trim) -> View:
    x, count = map(lowering.view, node.inputs)
    length = node.output.shape[op.axis]
    lowering.emit(operations.SetCount(value=count, count=length))
    return x.sliced(op.axis, 0, length)


@lowers(ops.Repeat)
def _repeat(lowering: Lowering, node: Node, op: ops.Repeat) -> View:
    x, count = map(lowering.view, node.inputs)
    length = node.output.shape[op.axis]
    lowering.emit(operations.SetCount(value=count, count=length, limit=lowering.options.max_size))
    return x.broadcast(node.output.shape)


@lowers(ops.Random)
def _random(lowering: Lowering, node: Node, op: ops.Random) -> View:
    result, output = lowering.result(node.output, op.count)
    lowering.emit(operations.Random(output=output, stream=op.stream, has_seed=op.seed is not None, seed=op.seed or 0))
    return result


def _rows_as_view(matrix: View, rows: np.ndarray) -> View | None:
    """The rows in this order, if they rise and lie on a regular grid."""
    height, width = matrix.shape
    rows = rows.astype(np.int64)
    if not isinstance(height, int) or not rows.size or rows[0] < 0 or rows[-1] >= height or (np.diff(rows) <= 0).any():
        return None
    view = replace(matrix, shape=(width,), strides=matrix.strides[1:], offset=int(rows[0]) * matrix.strides[0])
    while len(rows) > 1:
        step = int(rows[1] - rows[0])
        breaks = np.flatnonzero(np.diff(rows) != step)
        run = int(breaks[0]) + 1 if breaks.size else len(rows)
        if view.rank == MAX_GRID_AXES or len(rows) % run or (np.diff(rows.reshape(-1, run)) != step).any():
            return None
        view = replace(view, shape=(run, *view.shape), strides=(step * matrix.strides[0], *view.strides))
        rows = rows[::run]
    return view


@lowers(ops.Scatter)
def _scatter(lowering: Lowering, node: Node, op: ops.Scatter) -> View:
    x, indices, updates = map(lowering.view, node.inputs)
    is_in_place = x == lowering.homes.get(node.output)
    output, combination = x if is_in_place else lowering.copied(x), Combination[op.combine.upper()]
    rows = node.inputs[1].data
    if is_in_place and rows is None and not lowering.options.is_firmware:  # a bad index must fail before any write
        column = x.sliced(1, 0, dims.minimum(x.shape[1], 1))
        column = replace(column, shape=(1, *column.shape), strides=(0, *column.strides))
        unused = View.new(x.dtype, (1, *indices.shape, column.shape[2]))
        lowering.emit(operations.Gather(input=column, indices=indices, output=unused))
    # Exporters write an assignment to a slice as a Scatter with an index for each element.
    is_assignment = op.combine == "replace" and not lowering.options.is_firmware
    if is_assignment and rows is not None and (target := _rows_as_view(output, rows)):
        lowering.copy(target, lowering.shaped(updates, *target.shape))
    else:
        lowering.emit(operations.Scatter(indices=indices, updates=updates, output=output, combination=combination))
    return output


@lowers(ops.CumulativeSum)
def _cumulative_sum(lowering: Lowering, node: Node, op: ops.CumulativeSum) -> View:
    x = lowering.view(node.inputs[0])
    source = lowering.shaped(x, *_around(x.shape, op.axis))
    result, output = lowering.result(node.output, *source.shape)
    lowering.emit(operations.CumulativeSum(input=source, output=output))
    return result


@lowers(ops.TopK)
def _top_k(lowering: Lowering, node: Node, op: ops.TopK) -> list[View]:
    x = lowering.view(node.inputs[0])
    source = lowering.shaped(x, *_around(x.shape, op.axis))
    results, (values, indices) = zip(
        *(lowering.result(y, *_around(y.shape, op.axis)) for y in node.outputs), strict=True
    )
    lowering.emit(operations.TopK(input=source, values=values, indices=indices, largest=op.largest))
    return list(results)


@lowers(ops.Masks)
def _masks(lowering: Lowering, node: Node, op: ops.Masks) -> View:
    *matrices, grid = map(lowering.view, node.inputs)
    prototypes, weights, boxes = (lowering.shaped(x, *x.shape, unit_stride=True) for x in matrices)
    grid = lowering.shaped(grid, 10, unit_stride=True)
    output, (height, width) = View.new(*node.output.type), op.size
    lowering.emit(
        operations.Masks(
            prototypes=prototypes, weights=weights, boxes=boxes, grid=grid, output=output, height=height, width=width
        )
    )
    return output


@lowers(ops.NonZero)
def _non_zero(lowering: Lowering, node: Node, op: ops.NonZero) -> list[View]:
    output, count = (View.new(*y.type) for y in node.outputs)
    lowering.emit(operations.NonZero(input=lowering.view(node.inputs[0]), output=output, count=count))
    return [output, count]


@lowers(ops.NonMaxSuppression)
def _non_max_suppression(lowering: Lowering, node: Node, op: ops.NonMaxSuppression) -> list[View]:
    boxes, scores = map(lowering.view, node.inputs)
    output, count = (View.new(*y.type) for y in node.outputs)
    lowering.emit(
        operations.NonMaxSuppression(
            boxes=boxes,
            scores=scores,
            output=output,
            count=count,
            limit=dims.minimum(op.limit, boxes.shape[1]),
            max_overlap=op.max_overlap,
            min_score=op.min_score,
            rotated=op.rotated,
        )
    )
    return [output, count]

"""Moves an elementwise node above the nodes that only move data, to join the convolution or the chain before them."""

import itertools

import numpy as np

from weebill.ir.graph import Dim, Graph, Node, Op, Shape, Value, dims
from weebill.ir.ops import BlockDense, Concat, Convolution, Elementwise, MatMul, Reshape, Slice, Transpose
from weebill.ir.ops.dtypes import FLOAT32
from weebill.ir.ops.movement import inverse
from weebill.passes.axes import reshape_groups, typical, typical_count
from weebill.passes.match import MAX_DEPTH, made_by
from weebill.passes.rewrite import Rewriter, rewrite

MAX_REPEATED = 1 << 14  # elements that a constant may grow to, when its axis merges with another
MIN_CHANNELS = 8  # of each part of a Concat, for operands to be cut to match; fewer fill no vector

_FUSES = BlockDense | Convolution | MatMul | Elementwise

# The elementwise node's inputs, with None in place of the one that it follows upwards.
Operands = list[Value | None]


def hoist_elementwise(graph: Graph) -> Graph:
    return rewrite(graph, [_hoist])


def _hoist(b: Rewriter, node: Node, op: Elementwise, *inputs: Value) -> Value | None:
    y = node.output
    # A result that is wider than its input would only be more to move.
    whole = [x for x in inputs if x.shape == y.shape and x.dtype.itemsize >= y.dtype.itemsize]
    candidates = [x for x in whole if x.producer and b.sole(x)]
    if y.symbolic is not None or any(x.producer and isinstance(x.producer.op, _FUSES) for x in candidates):
        return None
    for x in candidates:
        operands: Operands = [None if other is x else other for other in inputs]
        if _reaches(b, x, operands, MAX_DEPTH):
            return _apply_above(b, node, x, operands)
    return None


def _reaches(b: Rewriter, x: Value, operands: Operands, depth: int) -> bool:
    if not x.producer or not b.sole(x):
        return False
    if isinstance(x.producer.op, _FUSES):
        return True
    above = _operands_above(b, x.producer, operands) if depth else None
    if above is None:
        return False
    return all(_reaches(b, part, own, depth - 1) for part, own in zip(x.producer.inputs, above, strict=True))


def _apply_above(b: Rewriter, node: Node, x: Value, operands: Operands) -> Value:
    mover = x.producer
    assert mover is not None
    if isinstance(mover.op, _FUSES):
        result = b.redo(node, node.op, *(operand or x for operand in operands))
        result.quantization = node.output.quantization
        return result
    above = _operands_above(b, mover, operands)
    assert above is not None
    parts = (_apply_above(b, node, part, own) for part, own in zip(mover.inputs, above, strict=True))
    return b.redo(mover, mover.op, *parts)


def _operands_above(b: Rewriter, mover: Node, operands: Operands) -> list[Operands] | None:
    """For each of the mover's inputs."""
    op = mover.op
    if not isinstance(op, Reshape | Transpose | Slice | Concat):
        return None
    if isinstance(op, Slice) and 2 * typical(op.count) <= typical(mover.inputs[0].shape[op.axis]):
        return None
    if isinstance(op, Concat) and _joins_wide_channels(mover, op):
        starts = itertools.accumulate((part.shape[-1] for part in mover.inputs[:-1]), initial=0)
        places = zip(starts, mover.inputs, strict=True)
        return [[_channels_of(b, x, start, part.shape[-1]) for x in operands] for start, part in places]
    above: Operands = []
    for operand in operands:
        moved = _operand_above(b, mover, op, operand) if operand and operand.rank else operand
        if operand and not moved:
            return None
        above.append(moved)
    return [above] * len(mover.inputs)


def _joins_wide_channels(concat: Node, op: Concat) -> bool:
    y = concat.output
    is_wide = all(isinstance(size := part.shape[op.axis], int) and size >= MIN_CHANNELS for part in concat.inputs)
    return y.dtype == FLOAT32 and op.axis == y.rank - 1 and is_wide


def _channels_of(b: Rewriter, operand: Value | None, start: Dim, count: Dim) -> Value | None:
    return b.slice(operand, -1, start, count) if operand and operand.rank and operand.shape[-1] != 1 else operand


def _operand_above(b: Rewriter, mover: Node, op: Op, operand: Value) -> Value | None:
    if isinstance(op, Reshape):
        return _before_reshape(b, operand, mover.inputs[0].shape, mover.output.shape)
    if isinstance(op, Transpose):
        return b.transpose(operand, inverse(op.order)) if operand.data is not None else None
    assert isinstance(op, Slice | Concat)
    return operand if operand.shape[op.axis] == 1 else None


def _before_reshape(b: Rewriter, operand: Value, before: Shape, after: Shape) -> Value | None:
    """What broadcasts against `before` as the operand does against `after`."""
    spread, shape = list(operand.shape), list[Dim]([1] * len(before))
    for group in reshape_groups(before, after):
        if any(operand.shape[axis] != 1 for axis in group.after):
            for axis in group.after:
                spread[axis] = after[axis]
            for axis in group.before:
                shape[axis] = before[axis]
    if 0 in before:
        return None
    if tuple(spread) == operand.shape:
        earlier = made_by(operand, Reshape)
        return b.reshape(earlier.x if earlier else operand, shape)
    if operand.data is None or not dims.is_static([*spread, *shape]) or typical_count(tuple(spread)) > MAX_REPEATED:
        return None
    return b.constant(_without_repeats(np.broadcast_to(operand.data, np.array(spread)).reshape(np.array(shape))))


def _without_repeats(array: np.ndarray) -> np.ndarray:
    """The smallest array that broadcasts to this one."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return array

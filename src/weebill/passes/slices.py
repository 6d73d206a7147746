"""Slices and Concats that undo each other, or that can be fewer."""

import itertools
from dataclasses import replace

import numpy as np

from weebill.ir.graph import Node, Op, Value, dims
from weebill.ir.ops import Concat, Gather, Reshape, Slice, Transpose
from weebill.ir.ops.movement import with_size
from weebill.passes.axes import axis_before_reshape, reshape_groups
from weebill.passes.match import is_unary, made_by, signature
from weebill.passes.rewrite import Rewriter, Rule

MAX_PARTS = 64
MAX_NESTING = 4


def _gather_evenly(b: Rewriter, node: Node, op: Gather, x: Value, indices: Value) -> Value | None:
    if indices.data is None or not indices.data.size:
        return None
    picks, size = indices.data.reshape(-1).astype(np.int64), x.shape[op.axis]
    if picks.min() < -dims.bounds(size)[1] or picks.max() >= dims.bounds(size)[1]:
        return None
    if isinstance(size, int):
        picks = picks % size
    elif picks.min() < 0 or picks.max() >= dims.bounds(size)[0]:
        # Only a Gather checks its indices when the size is known, except at the two ends.
        is_last = picks.tolist() == [-1] and dims.bounds(size)[0] >= 1
        return b.reshape(b.slice(x, op.axis, size - 1, 1), node.output.shape) if is_last else None
    step = int(picks[1] - picks[0]) if len(picks) > 1 else 1
    if step == 0 or (np.diff(picks) != step).any():
        return None
    return b.reshape(b.slice(x, op.axis, int(picks[0]), len(picks), step), node.output.shape)


def _whole_slice(b: Rewriter, node: Node, op: Slice, x: Value) -> Value | None:
    return x if (op.start, op.count) == (0, x.shape[op.axis]) and (op.step == 1 or op.count == 1) else None


def _slice_twice(b: Rewriter, node: Node, op: Slice, x: Value) -> Value | None:
    first = made_by(x, Slice)
    if not first or first.op.axis != op.axis:
        return None
    return b.slice(first.x, op.axis, first.op.start + op.start * first.op.step, op.count, op.step * first.op.step)


def _slice_of_split_axis(b: Rewriter, node: Node, op: Slice, x: Value) -> Value | None:
    """One index of the inner half of a split axis is a strided slice of the whole: ShuffleNet's channel split."""
    reshape = made_by(x, Reshape)
    step = x.shape[op.axis]
    if not reshape or op.count != 1 or not isinstance(step, int):
        return None
    for group in reshape_groups(reshape.x.shape, x.shape):
        if len(group.before) == 1 and group.after[1:] == [op.axis]:
            picked = b.slice(reshape.x, group.before[0], op.start, x.shape[group.after[0]], step)
            return b.reshape(picked, node.output.shape)
    return None


def _slice_of_shuffle(b: Rewriter, node: Node, op: Slice, x: Value) -> Value | None:
    """A shuffle that is only ever cut into pieces is done piece by piece, where it may vanish or fold into weights."""
    reshape = made_by(x, Reshape)
    transpose = made_by(reshape.x, Transpose) if reshape else None
    if not reshape or not transpose or not b.sole(reshape.x):
        return None
    merged = next((group.before for group in reshape_groups(reshape.x.shape, x.shape) if group.after == [op.axis]), [])
    inner = dims.product(reshape.x.shape[axis] for axis in merged[1:])

    def aligned(cut: Op | None) -> bool:
        if not isinstance(cut, Slice) or (cut.axis, cut.step) != (op.axis, 1):
            return False
        return cut.start % inner == cut.count % inner == 0

    readers = [reader.op if reader else None for reader in b.readers[node.inputs[0]][:MAX_PARTS]]
    if len(merged) < 2 or not isinstance(inner, int) or inner == 0 or not all(map(aligned, [op, *readers])):
        return None
    piece = b.slice(transpose.x, transpose.op.order[merged[0]], op.start // inner, op.count // inner)
    return b.reshape(b.redo(transpose.node, transpose.op, piece), node.output.shape)


def _slice_of_concat(b: Rewriter, node: Node, op: Slice, x: Value) -> Value | None:
    # Building a second Concat pays only if the first goes away.
    only_sliced = all(
        reader and isinstance(reader.op, Slice) and _separates(x, reader.op, MAX_NESTING)
        for reader in b.readers[node.inputs[0]][:MAX_PARTS]
    )
    if only_sliced and _separates(x, op, MAX_NESTING):
        return _separated(b, x, op)
    parts = _parts_taken(x, op)
    return parts[0] if len(parts) == 1 else None


def _parts_taken(x: Value, op: Slice) -> list[Value]:
    """The inputs of the Concat behind `x` that are exactly the slice, if any are."""
    concat = made_by(x, Concat)
    if not concat or concat.op.axis != op.axis or op.step != 1 or len(concat.inputs) > MAX_PARTS:
        return []
    edges = [0, *itertools.accumulate(part.shape[op.axis] for part in concat.inputs)]
    if op.start not in edges or op.start + op.count not in edges:
        return []
    return concat.inputs[edges.index(op.start) : edges.index(op.start + op.count)]


def _separates(x: Value, op: Slice, depth: int) -> bool:
    """Whether the slice reaches the boundaries of Concats, perhaps through Reshapes and Concats on other axes."""
    if _parts_taken(x, op):
        return True
    if depth and (reshape := made_by(x, Reshape)):
        axis = axis_before_reshape(reshape.x.shape, x.shape, op.axis)
        return axis is not None and _separates(reshape.x, replace(op, axis=axis), depth - 1)
    concat = made_by(x, Concat)
    if not depth or not concat or concat.op.axis == op.axis or len(concat.inputs) > MAX_PARTS:
        return False
    return all(_separates(part, op, depth - 1) for part in concat.inputs)


def _separated(b: Rewriter, x: Value, op: Slice) -> Value:
    node = x.producer
    assert node is not None
    if parts := _parts_taken(x, op):
        return parts[0] if len(parts) == 1 else b.redo(node, node.op, *parts)
    if isinstance(node.op, Concat):
        return b.redo(node, node.op, *(_separated(b, part, op) for part in node.inputs))
    axis = axis_before_reshape(node.inputs[0].shape, x.shape, op.axis)
    assert axis is not None
    part = _separated(b, node.inputs[0], replace(op, axis=axis))
    return b.redo(node, Reshape(with_size(x.shape, op.axis, op.count)), part)


def _fewer_parts(b: Rewriter, node: Node, op: Concat, *inputs: Value) -> Value | None:
    """Drops empty parts, opens nested Concats, and rejoins neighbours that were split from one tensor."""
    axis = op.axis
    parts: list[Value] = []
    for x in [x for x in inputs if x.shape[axis] != 0] or inputs[:1]:
        inner = made_by(x, Concat)
        if inner and inner.op.axis == axis and b.sole(x) and len(inner.inputs) + len(inputs) <= MAX_PARTS:
            parts += inner.inputs
        elif parts and (joined := _rejoined(b, parts[-1], x, axis)):
            parts[-1] = joined
        else:
            parts.append(x)
    return b.concat(parts, axis) if tuple(parts) != inputs or len(parts) == 1 else None


def _rejoined(b: Rewriter, left: Value, right: Value, axis: int) -> Value | None:
    """Adjacent slices as one, even if both then went through the same elementwise function."""
    one, other = left.producer, right.producer
    if not one or not other or not is_unary(one) or not is_unary(other):
        return _one_slice(b, left, right, axis)
    same = signature((one.op, one.inputs[1:])) == signature((other.op, other.inputs[1:]))
    joined = _one_slice(b, one.inputs[0], other.inputs[0], axis) if same and b.sole(left) and b.sole(right) else None
    return b.redo(one, one.op, joined, *one.inputs[1:], absorbing=[other]) if joined else None


def _one_slice(b: Rewriter, left: Value, right: Value, axis: int) -> Value | None:
    one, other = made_by(left, Slice), made_by(right, Slice)
    if not one or not other or one.x is not other.x or not one.op.axis == other.op.axis == axis:
        return None
    if (one.op.step, other.op.step, other.op.start) != (1, 1, one.op.start + one.op.count):
        return None
    return b.slice(one.x, axis, one.op.start, one.op.count + other.op.count)


RULES: list[Rule] = [
    _gather_evenly,
    _whole_slice,
    _slice_twice,
    _slice_of_split_axis,
    _slice_of_shuffle,
    _slice_of_concat,
    _fewer_parts,
]

"""Operators that rearrange, repeat or describe whole tensors."""

import math

import numpy as np
from tflite import MirrorPadMode

from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.terms import IntegerTerm
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Iota, Pad
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.movement import with_size
from weebill.ir.ops.window import Pads
from weebill.support.errors import UnsupportedError


def counting(b: Builder, count: Dim, dtype: np.dtype) -> IntegerTerm:
    """0, 1, ... `count - 1`."""
    return IntegerTerm(b, b.add(Iota(count))).cast(dtype)


@converts("RESHAPE")
def reshape(op: OperatorCall) -> Value:
    if op.has(1) and op[1].rank == 1:
        return op.b.reshape(op[0], op.sizes(1))
    shape = op.options["NewShape"] or op.output.shape
    return op.b.reshape(op[0], () if shape == [0] else shape)  # [0] is an old way to write a scalar


@converts("SQUEEZE")
def squeeze(op: OperatorCall) -> Value:
    x = op[0]
    axes = [op.b.axis(axis, x.rank) for axis in op.options["SqueezeDims"] or ()]
    axes = axes or [axis for axis, size in enumerate(x.shape) if size == 1]
    # A free size goes too if it is 1 in the file, and the file's output has no room for it.
    if not op.options["SqueezeDims"] and x.rank - len(axes) > len(op.output.shape):
        axes = [axis for axis, size in enumerate(op.tensor(0).shape) if size == 1]
    return op.b.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@converts("EXPAND_DIMS")
def expand_dims(op: OperatorCall) -> Value:
    return op.b.with_new_axis(op[0], op.axis(1, op[0].rank + 1))


@converts("DENSIFY")
def densify(op: OperatorCall) -> Value:
    """Sparse constants are already dense when they are read."""
    return op[0]


@converts("TRANSPOSE")
def transpose(op: OperatorCall) -> Value:
    return op.b.transpose(op[0], [op.b.axis(axis, op[0].rank) for axis in op.integers(1)])


def padded(op: OperatorCall, pads: Pads, fill: Value | None = None) -> Value:
    """The first input, padded with real zeros unless there is a `fill`."""
    if all(pair == (0, 0) for pair in pads) and len(pads) == op[0].rank:
        return op[0]
    fill = fill or op.b.constant(op.output.zero if op.output.is_quantized else 0, op[0].dtype)
    return op.b.add(Pad(pads), op[0], op.b.reshape(fill, ()))


@converts("PAD", "PADV2")
def pad(op: OperatorCall) -> Value:
    return padded(op, op.pairs(1), op[2] if op.has(2) else None)


@converts("MIRROR_PAD")
def mirror_pad(op: OperatorCall) -> Value:
    b, x = op.b, op[0]
    edge = int(op.options["Mode"] == MirrorPadMode.REFLECT)  # which is not repeated
    for axis, (before, after) in enumerate(op.pairs(1)):
        ends = (before - 1 + edge, before), (x.shape[axis] - 1 - edge, after)
        head, tail = ([b.slice(x, axis, start, count, -1)] if count != 0 else [] for start, count in ends)
        x = b.concat([*head, x, *tail], axis)
    return x


@converts("TILE")
def tile(op: OperatorCall) -> Value:
    b, x = op.b, op[0]
    for axis, (size, copies) in enumerate(zip(x.shape, op.sizes(1), strict=True)):
        if copies != 1:
            repeated = b.expand(b.with_new_axis(x, axis), with_size(x.shape, axis, copies, size))
            x = b.reshape(repeated, with_size(x.shape, axis, copies * size))
    return x


@converts("BROADCAST_TO")
def broadcast_to(op: OperatorCall) -> Value:
    return op.b.expand(op[0], op.sizes(1))


@converts("BROADCAST_ARGS")
def broadcast_shapes(op: OperatorCall) -> Value:
    shape = op.b.check.broadcast(tuple(op.sizes(0)), tuple(op.sizes(1)))
    return op.b.cast(op.b.sizes(shape), op.output.dtype)


@converts("FILL")
def fill(op: OperatorCall) -> Value:
    return op.b.expand(op.b.reshape(op[1], ()), op.sizes(0))


@converts("ZEROS_LIKE")
def zeros_like(op: OperatorCall) -> Value:
    return op.b.expand(op.b.constant(0, op[0].dtype), op[0].shape)


@converts("SHAPE")
def shape(op: OperatorCall) -> Value:
    return op.b.cast(op.b.sizes(op[0].shape), op.output.dtype)


@converts("RANK")
def rank(op: OperatorCall) -> Value:
    return op.b.constant(op[0].rank, op.output.dtype)


@converts("RANGE")
def arange(op: OperatorCall) -> IntegerTerm:
    start, limit, step = (op[index].scalar for index in range(3))
    op.b.check.require(step != 0, "its step is 0")
    if op[0].dtype.kind != "f":
        (first,), (last,), (step,) = op.sizes(0), op.sizes(1), op.integers(2)
        count = dims.ceil_divide(last - first if step > 0 else first - last, abs(step))
    elif None in (start, limit, step):
        raise UnsupportedError("a range of floats must be constant")
    else:
        precision = op[0].dtype.type
        count = math.ceil((precision(limit) - precision(start)) / precision(step))
    return counting(op.b, dims.maximum(count, 0), op[0].dtype) * op[2] + op[0]

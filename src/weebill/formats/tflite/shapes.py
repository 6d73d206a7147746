"""Operators that rearrange, repeat or describe whole tensors."""

import math

from tflite import MirrorPadMode

from weebill.formats.data_sizes import elements, new_shape, range_by_data
from weebill.formats.movement import extend, pad, tile
from weebill.formats.terms import Term, positions
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Squeeze
from weebill.ir.ops.window import Pads


@converts("RESHAPE")
def reshape(op: OperatorCall) -> Value:
    if op.has(1) and op[1].rank == 1:
        return op.b.reshape(op[0], new_shape(op.b, op[0], elements(op.b, op[1])))
    shape = op.options["NewShape"] or op.output.shape
    return op.b.reshape(op[0], () if shape == [0] else shape)  # [0] is an old way to write a scalar


@converts("SQUEEZE")
def squeeze(op: OperatorCall) -> Value:
    x = op[0]
    axes = [op.b.axis(axis, x.rank) for axis in op.options["SqueezeDims"] or ()]
    axes = axes or [axis for axis, size in enumerate(x.shape) if size == 1]
    is_read = any(op.output in other.inputs for subgraph in op.scope.model.subgraphs for other in subgraph.operators)
    if not (op.options["SqueezeDims"] or is_read or op.scope.depth or dims.is_static(x.shape)):
        return op.b.add(Squeeze(), op.b.reshape(x, [size for size in x.shape if size != 1]))  # each run has its rank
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
    op.b.check.require(len(pads) == op[0].rank, "pads needs a pair for each axis")
    zero = op.output.zero if op.output.is_quantized else 0
    return pad(op.b, op[0], pads, op.b.reshape(fill, ()) if fill else zero)


@converts("PAD", "PADV2")
def constant_pad(op: OperatorCall) -> Value:
    return padded(op, op.pairs(1), op[2] if op.has(2) else None)


@converts("MIRROR_PAD")
def mirror_pad(op: OperatorCall) -> Value:
    x, mode = op[0], "reflect" if op.options["Mode"] == MirrorPadMode.REFLECT else "symmetric"
    for axis, (before, after) in enumerate(op.pairs(1)):
        x = extend(op.b, x, axis, before, after, mode)
    return x


@converts("TILE")
def repeat(op: OperatorCall) -> Value:
    return tile(op.b, op[0], op.sizes(1))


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
def arange(op: OperatorCall) -> Term:
    start, limit, step = (op[index].scalar for index in range(3))
    op.b.check.require(step != 0, "its step is 0")
    is_float = op[0].dtype.kind == "f"
    if step is None or (None in (start, limit) if is_float else not (op.is_known(0) and op.is_known(1))):
        return range_by_data(*map(op.term, range(3)))
    if not is_float:
        (first,), (last,), (step,) = op.sizes(0), op.sizes(1), op.integers(2)
        count = dims.ceil_divide(last - first if step > 0 else first - last, abs(step))
    else:
        precision = op[0].dtype.type
        count = math.ceil((precision(limit) - precision(start)) / precision(step))
    return positions(op.b, dims.maximum(count, 0), dtype=op[0].dtype) * op[2] + op[0]

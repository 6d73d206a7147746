"""Operators that move, combine or choose elements."""

from typing import Any

import numpy as np

from weebill.formats.layers import root_mean_square, standardized
from weebill.formats.onnx.writer.elementwise import shared_order
from weebill.formats.onnx.writer.emitter import Emitter, Order, element_code, writes
from weebill.formats.terms import Term, along
from weebill.ir import ops
from weebill.ir.graph import Dim, Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT32, FLOAT64, INT32, INT64
from weebill.ir.ops.movement import permute
from weebill.support.errors import UnsupportedError


def _arranged(e: Emitter, node: Node) -> tuple[Any, list[str], Order]:
    """The operator and its inputs, in the order that they are already in."""
    order = shared_order(e, node.inputs, node.output)
    return node.op.reordered(order), [e.get(x, order) for x in node.inputs], order


def padded(e: Emitter, rows: str, capacity: Dim, rank: int) -> tuple[str, str]:
    """A tensor with zeros after its rows up to `capacity`, and the count of rows that it had."""
    count = e.emit("Gather", e.emit("Shape", rows), e.sizes([0]))
    pads = [e.sizes([0] * rank), e.emit("Sub", e.sizes([capacity]), count), e.sizes([0] * (rank - 1))]
    return e.emit("Pad", rows, e.emit("Concat", *pads, axis=0)), e.emit("Reshape", count, e.sizes([]))


@writes(ops.Transpose)
def _transpose(e: Emitter, node: Node, op: ops.Transpose) -> None:
    (x,) = node.inputs
    best = tuple(op.order.index(axis) for axis in e.order(x))
    e.defer(node.output, best, lambda order: e.get(x, permute(op.order, order)))


@writes(ops.Reshape)
def _reshape(e: Emitter, node: Node, op: ops.Reshape) -> None:
    free = [size for size in op.shape if isinstance(size, dims.Expr)]
    shape = [-1 if size in free else size for size in op.shape] if len(free) == 1 and 0 not in op.shape else op.shape
    may_be_empty = any(dims.bounds(size)[0] == 0 for size in shape)
    e.needs(14 if may_be_empty else 0)
    attributes = {"allowzero": 1} if may_be_empty else {}
    e.put(node.output, e.emit("Reshape", e.get(node.inputs[0]), e.sizes(shape), **attributes))


@writes(ops.Squeeze)
def _squeeze(e: Emitter, node: Node, _: ops.Squeeze) -> Value:
    """The model's writer squeezes the outputs."""
    return node.inputs[0]


@writes(ops.Slice)
def _slice(e: Emitter, node: Node, _: ops.Slice) -> None:
    op, (x,), order = _arranged(e, node)
    end = op.start + op.count * op.step
    if op.step < 0:  # only an end that counts from the far side can lie before the first element
        end -= node.inputs[0].shape[order[op.axis]]
    e.put(node.output, e.emit("Slice", x, *(e.sizes([n]) for n in (op.start, end, op.axis, op.step))), order)


@writes(ops.Concat)
def _concat(e: Emitter, node: Node, _: ops.Concat) -> None:
    op, inputs, order = _arranged(e, node)
    e.put(node.output, e.emit("Concat", *inputs, axis=op.axis), order)


@writes(ops.Expand)
def _expand(e: Emitter, node: Node, _: ops.Expand) -> None:
    op, (x,), order = _arranged(e, node)
    e.put(node.output, e.emit("Expand", x, e.sizes(op.shape)), order)


@writes(ops.Pad)
def _pad(e: Emitter, node: Node, op: ops.Pad) -> Value | None:
    if node.output.dtype.kind in "iu" and node.output.dtype.itemsize == 2:  # runtimes lack the kernel
        return e.b.cast(e.b.add(op, *(e.b.cast(x, INT32) for x in node.inputs)), node.output.dtype)
    op, (x, fill), order = _arranged(e, node)
    e.put(node.output, e.emit("Pad", x, e.sizes([pair[side] for side in (0, 1) for pair in op.pads]), fill), order)
    return None


@writes(ops.Dims)
def _dims(e: Emitter, node: Node, op: ops.Dims) -> None:
    e.put(node.output, e.sizes(op.sizes))


@writes(ops.Iota)
def _iota(e: Emitter, node: Node, op: ops.Iota) -> None:
    e.put(node.output, e.emit("Range", *map(e.scalar, (0, op.count, 1))))


@writes(ops.Gather)
def _gather(e: Emitter, node: Node, op: ops.Gather) -> None:
    e.put(node.output, e.emit("Gather", *map(e.get, node.inputs), axis=op.axis))


@writes(ops.Scatter)
def _scatter(e: Emitter, node: Node, op: ops.Scatter) -> None:
    x, indices, updates = map(e.get, node.inputs)
    rows = e.emit("Unsqueeze", e.emit("Cast", indices, to=element_code(INT64)), e.sizes([1]))
    attributes = {} if op.combine == "replace" else {"reduction": op.combine}
    e.needs(18 if attributes else 0)
    e.put(node.output, e.emit("ScatterND", x, rows, updates, **attributes))


@writes(ops.MatMul)
def _matmul(e: Emitter, node: Node, _: ops.MatMul) -> None:
    e.put(node.output, e.emit("MatMul", *map(e.get, node.inputs)))


@writes(ops.Reduce)
def _reduce(e: Emitter, node: Node, op: ops.Reduce) -> Value | None:
    source = node.inputs[0]
    if source.dtype not in (FLOAT32, FLOAT64, INT32, INT64):
        wide = e.b.cast(source, INT32 if source.dtype.itemsize < 4 else INT64)
        return e.b.cast(e.b.add(op, wide), node.output.dtype)
    op, (x,), order = _arranged(e, node)
    kind = f"Reduce{op.function.capitalize()}"
    if op.function.startswith("arg"):
        y = e.emit(f"Arg{op.function[3:].capitalize()}", x, axis=op.axes[0])
    elif (op.function, op.axes, source.rank, source.dtype) == ("mean", (2, 3), 4, FLOAT32):
        y = e.emit("GlobalAveragePool", x)
    elif op.function == "sum" or e.file.opset >= 18:
        y = e.emit(kind, x, e.sizes(op.axes))
    else:
        y = e.emit(kind, x, axes=op.axes)
    e.put(node.output, y, order)
    return None


@writes(ops.Softmax)
def _softmax(e: Emitter, node: Node, _: ops.Softmax) -> None:
    op, (x,), order = _arranged(e, node)
    e.put(node.output, e.emit("Softmax", x, axis=op.axis), order)


@writes(ops.Standardize)
def _standardize(e: Emitter, node: Node, op: ops.Standardize) -> Value:
    x, *vectors = (Term(e.b, value) for value in node.inputs)
    y = x / root_mean_square(x, [op.axis], op.epsilon) if op.is_rms else standardized(x, [op.axis], op.epsilon)
    for function, vector in zip(("mul", "add"), vectors, strict=False):
        y = y.map(function, vector.reshape(along(op.axis, -1, x.value.rank)))
    return y.value


@writes(ops.CumulativeSum)
def _cumulative_sum(e: Emitter, node: Node, _: ops.CumulativeSum) -> None:
    op, (x,), order = _arranged(e, node)
    e.put(node.output, e.emit("CumSum", x, e.scalar(op.axis)), order)


@writes(ops.TopK)
def _top_k(e: Emitter, node: Node, _: ops.TopK) -> None:
    op, (x,), order = _arranged(e, node)
    dtype = node.output.dtype
    is_narrow = dtype not in (FLOAT32, FLOAT64, INT32, INT64)
    x = e.emit("Cast", x, to=element_code(INT64)) if is_narrow else x
    values, indices = e.emit_many("TopK", 2, x, e.sizes([op.count]), axis=op.axis, largest=int(op.largest))
    e.put(node.outputs[0], e.emit("Cast", values, to=element_code(dtype)) if is_narrow else values, order)
    e.put(node.outputs[1], indices, order)


@writes(ops.Trim)
def _trim(e: Emitter, node: Node, op: ops.Trim) -> None:
    x, count = map(e.get, node.inputs)
    e.put(node.output, e.emit("Slice", x, e.sizes([0]), e.emit("Reshape", count, e.sizes([1])), e.sizes([op.axis])))


@writes(ops.Repeat)
def _repeat(e: Emitter, node: Node, op: ops.Repeat) -> None:
    x, count = map(e.get, node.inputs)
    before, after = e.sizes([1] * op.axis), e.sizes([1] * (node.output.rank - op.axis - 1))
    repeats = e.emit("Concat", before, e.emit("Reshape", count, e.sizes([1])), after, axis=0)
    e.put(node.output, e.emit("Expand", x, repeats))


@writes(ops.Random)
def _random(e: Emitter, node: Node, op: ops.Random) -> None:
    """Nodes with one seed give the same numbers in ONNX, so a later stream gets another."""
    seed = {} if op.seed is None else {"seed": float(np.uint32(op.seed).view(np.float32)) + op.stream}
    e.put(node.output, e.emit("RandomUniformLike", e.emit("ConstantOfShape", e.sizes([op.count])), **seed))


def _put_with_count(e: Emitter, node: Node, rows: str) -> None:
    for y, name in zip(node.outputs, padded(e, rows, node.output.shape[0], node.output.rank), strict=True):
        e.put(y, name)


@writes(ops.NonZero)
def _non_zero(e: Emitter, node: Node, _: ops.NonZero) -> None:
    _put_with_count(e, node, e.emit("Squeeze", e.emit("NonZero", e.get(node.inputs[0])), e.sizes([0])))


@writes(ops.NonMaxSuppression)
def _non_max_suppression(e: Emitter, node: Node, op: ops.NonMaxSuppression) -> None:
    if op.rotated:
        raise UnsupportedError("ONNX has no suppression of rotated boxes")
    thresholds = (e.constant([number], FLOAT32) for number in (op.max_overlap, op.min_score))
    _put_with_count(e, node, e.emit("NonMaxSuppression", *map(e.get, node.inputs), e.sizes([op.limit]), *thresholds))

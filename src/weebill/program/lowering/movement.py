"""Lowers the operators that move elements: to views where it can, else to copies."""

from dataclasses import replace

from weebill.ir import ops
from weebill.ir.graph import Node, dims
from weebill.program import operations
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.lowering.placement import concat_parts, interior
from weebill.program.views import View


@lowers(ops.Transpose)
def _transpose(lowering: Lowering, node: Node, op: ops.Transpose) -> View:
    return lowering.view(node.inputs[0]).transposed(op.order)


@lowers(ops.Slice)
def _slice(lowering: Lowering, node: Node, op: ops.Slice) -> View:
    return lowering.view(node.inputs[0]).sliced(op.axis, op.start, op.count, op.step)


@lowers(ops.Expand)
def _expand(lowering: Lowering, node: Node, op: ops.Expand) -> View:
    x = lowering.view(node.inputs[0])
    axes = zip(x.shape, op.shape, x.strides, strict=True)
    strides = tuple(stride if size == full else stride * dims.differs(size, 1) for size, full, stride in axes)
    return replace(x, shape=op.shape, strides=strides)


@lowers(ops.Squeeze)
def _squeeze(lowering: Lowering, node: Node, op: ops.Squeeze) -> View:
    return lowering.view(node.inputs[0])


@lowers(ops.Reshape)
def _reshape(lowering: Lowering, node: Node, op: ops.Reshape) -> View:
    x = lowering.view(node.inputs[0])
    if view := x.reshaped(op.shape):
        return view
    result, target = lowering.result(node.output, *x.shape)
    lowering.copy(target, x)
    return result


@lowers(ops.Concat)
def _concat(lowering: Lowering, node: Node, op: ops.Concat) -> View:
    whole = lowering.homes[node.output]
    for value, target in concat_parts(node, op.axis, whole):
        lowering.copy(target, lowering.view(value))
    return whole


@lowers(ops.Pad)
def _pad(lowering: Lowering, node: Node, op: ops.Pad) -> View:
    x, fill = node.inputs
    rest = whole = lowering.homes[node.output]
    for axis, (before, after) in enumerate(op.pads):
        lowering.copy(rest.sliced(axis, 0, before), lowering.view(fill))
        lowering.copy(rest.sliced(axis, before + x.shape[axis], after), lowering.view(fill))
        rest = rest.sliced(axis, before, x.shape[axis])
    lowering.copy(interior(op, x, whole), lowering.view(x))
    return whole


@lowers(ops.Dims)
def _dims(lowering: Lowering, node: Node, op: ops.Dims) -> View:
    result, _ = lowering.result(node.output, *node.output.shape)
    for index, size in enumerate(op.sizes):
        lowering.emit(operations.Sequence(output=result.sliced(0, index, 1), start=size))
    return result


@lowers(ops.Iota)
def _iota(lowering: Lowering, node: Node, op: ops.Iota) -> View:
    result, _ = lowering.result(node.output, op.count)
    lowering.emit(operations.Sequence(output=result))
    return result


@lowers(ops.Gather)
def _gather(lowering: Lowering, node: Node, op: ops.Gather) -> View:
    x, indices = map(lowering.view, node.inputs)
    outer, inner = dims.product(x.shape[: op.axis]), dims.product(x.shape[op.axis + 1 :])
    count = dims.product(indices.shape)
    source = lowering.shaped(x, outer, x.shape[op.axis], inner, unit_stride=True)
    result, output = lowering.result(node.output, outer, count, inner)
    lowering.emit(operations.Gather(input=source, indices=lowering.shaped(indices, count), output=output))
    return result

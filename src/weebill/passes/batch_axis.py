"""Gives images that have no batch, as ncnn's, one of size 1, and keeps it from each window to the next."""

from dataclasses import replace

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Op, Value
from weebill.passes.match import made_by
from weebill.passes.rewrite import Rewriter, rewrite


def add_batch_axis(graph: Graph) -> Graph:
    windows = [node for node in graph.nodes if isinstance(node.op, ops.Window) and len(node.op.strides) == 2]
    return rewrite(graph, [_with_batch]) if any(node.output.rank == 3 for node in windows) else graph


def _with_batch(b: Rewriter, node: Node, op: Op, *inputs: Value) -> Value | None:
    if len(node.outputs) != 1 or node.output.rank != 3 or not (batched := _batched(op)):
        return None
    data = range(1 if isinstance(op, ops.Window) else len(inputs))
    sources = [view.x if (view := made_by(x, ops.Reshape)) and view.x.shape == (1, *x.shape) else x for x in inputs]
    is_pointwise = isinstance(op, ops.Conv) and not op.strides and 1 not in node.output.shape[:2]
    is_image = is_pointwise or (isinstance(op, ops.Window) and len(op.strides) == 2)
    if not is_image and all(sources[index].rank != 4 for index in data):
        return None
    lifted = [b.with_rank(sources[index], 4) if index in data and x.rank else x for index, x in enumerate(inputs)]
    y = b.redo(node, batched, *lifted)
    y.quantization = node.output.quantization
    return b.reshape(y, node.output.shape)


def _batched(op: Op) -> Op | None:
    if isinstance(op, ops.Slice | ops.Concat | ops.Softmax):
        return replace(op, axis=op.axis + 1)
    if isinstance(op, ops.Reduce):
        return replace(op, axes=tuple(axis + 1 for axis in op.axes))
    if isinstance(op, ops.Pad):
        return replace(op, pads=((0, 0), *op.pads))
    return op if isinstance(op, ops.Elementwise | ops.Window) else None

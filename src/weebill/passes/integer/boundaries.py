"""QDQ propagation: Dequantize moves down, and Quantize up, past the operators that only move or choose elements.

Both moves are exact.
"""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from weebill.ir.graph import Graph, Node, Op, Value
from weebill.ir.ops import Concat, Expand, Gather, MaxPool, Pad, Quantize, Reduce, Reshape, Resize, Slice, Transpose
from weebill.ir.ops.dtypes import FLOAT32, QUANTIZED, limits
from weebill.passes.axes import typical_count
from weebill.passes.integer.match import Codes, codes_behind, constant_codes, one_scale
from weebill.passes.match import MAX_DEPTH
from weebill.passes.rewrite import Rewriter, rewrite

_CHOOSERS = Reshape | Transpose | Slice | Expand | Gather | Pad | Concat | MaxPool | Resize | Reduce


def sink_dequantize(graph: Graph) -> Graph:
    return rewrite(graph, [_sink])


def raise_quantize(graph: Graph) -> Graph:
    return rewrite(graph, [_raise])


def chooses(node: Node | None) -> TypeGuard[Node]:
    """Whether the node commutes with any function that never falls."""
    op: Op | None = node.op if node else None
    if isinstance(op, Resize):
        return op.mode.startswith("nearest")
    if isinstance(op, Reduce):
        return op.function in ("max", "min")
    return isinstance(op, _CHOOSERS)


def _data_count(node: Node) -> int:
    """How many of the inputs hold elements, rather than indices."""
    return 1 if isinstance(node.op, Gather) else len(node.inputs)


def _sink(b: Rewriter, node: Node, op: _CHOOSERS, *inputs: Value) -> Value | None:
    first = codes_behind(inputs[0]) if inputs[0].dtype == FLOAT32 and chooses(node) else None
    if not first:
        return None
    count = _data_count(node)
    codes = [code for x in inputs[:count] if (code := _in_codes_of(b, first, x))]
    if len(codes) < count:
        return None
    moved = b.redo(node, op, *codes, *inputs[count:])
    return b.redo(first.node, first.node.op, moved, *(b.reshape(x, ()) for x in first.node.inputs[1:]))


def _in_codes_of(b: Rewriter, like: Codes, value: Value) -> Value | None:
    """The integers that give exactly this value, with the scale and zero point of `like`."""
    if own := codes_behind(value):
        return own.x if (own.scale, own.zero, own.x.dtype) == (like.scale, like.zero, like.x.dtype) else None
    if value.data is None or not np.isfinite(value.data).all():
        return None
    low, high = limits(like.x.dtype)
    steps = np.clip(np.rint(value.data / np.float64(like.scale)), low - like.zero, high - like.zero)
    exact = (steps.astype(FLOAT32) * like.scale == value.data).all()
    return b.constant(steps + like.zero, like.x.dtype) if exact else None


def _raise(b: Rewriter, node: Node, op: Quantize, *inputs: Value) -> Value | None:
    x = inputs[0]
    if constant := constant_codes(x):
        return b.add(op, b.constant(constant.real), *inputs[1:])
    if codes := _same_codes(x, inputs):
        return codes
    if node.output.dtype not in QUANTIZED or not one_scale(inputs) or not _may_pass(b, x):
        return None
    numbers = [b.reshape(number, ()) for number in inputs[1:]]

    def quantized(value: Value, depth: int) -> Value:
        if (constant := constant_codes(value)) is not None:
            value = b.constant(constant.real)
        if (mover := value.producer) and depth and _may_pass(b, value):
            count = _data_count(mover)
            parts = [quantized(part, depth - 1) for part in mover.inputs[:count]]
            return b.redo(mover, mover.op, *parts, *mover.inputs[count:])
        return _same_codes(value, inputs) or b.redo(node, op, value, *numbers)

    return quantized(x, MAX_DEPTH)


def _same_codes(value: Value, quantize_inputs: Sequence[Value]) -> Value | None:
    """The integers behind a value, if a Quantize with these inputs would give them back."""
    before = codes_behind(value)
    if not before or before.x.dtype != quantize_inputs[2].dtype:
        return None
    return before.x if (before.scale, before.zero) == one_scale(quantize_inputs) else None


def _may_pass(b: Rewriter, value: Value) -> bool:
    """Not if the floats are moved anyway, nor if that means quantizing many more elements."""
    node = value.producer
    if not chooses(node) or not b.sole(value):
        return False
    if isinstance(node.op, Slice | Gather | Reduce):
        return b.sole(node.inputs[0]) and typical_count(node.inputs[0].shape) < 2 * typical_count(value.shape)
    return True

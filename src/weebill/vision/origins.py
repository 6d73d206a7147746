"""Tells what an output's numbers are from the nodes that make them."""

from typing import Any, NamedTuple

from weebill.ir import ops
from weebill.ir.graph import Value, dims
from weebill.passes.match import made_by, mapped
from weebill.vision.anchors import MAX_DEPTH, pieces_of_range

CONVERTS = ops.Cast | ops.Quantize | ops.Dequantize | ops.Table
_LOGISTIC_STEP = 1 / 256  # TFLite fixes the scale of a sigmoid's 8-bit output


class Run(NamedTuple):
    """Neighbouring numbers of an anchor that one node makes."""

    width: int
    is_score: bool
    is_own_layer: bool = False  # they are all the channels of a channels-first tensor, as YOLOv8's classes are


def squashes(x: Value) -> bool:
    """Whether its node gives numbers from 0 to 1."""
    if made_by(x, ops.Table):
        return bool(x.quantization and x.quantization.scale == _LOGISTIC_STEP)
    return bool(made_by(x, ops.Softmax) or made_by(x, ops.QuantizedSoftmax) or mapped(x, "sigmoid"))


def origin(y: Value, also: Any = ()) -> Value:
    """What `y` was before the nodes that only move or convert it, or are of the kinds `also`."""
    while (node := y.producer) and not squashes(y) and (node.op.moves_only or isinstance(node.op, (CONVERTS, also))):
        y = node.inputs[0]
    return y


def runs_of(x: Value, axis: int, start: int, count: int, depth: int = MAX_DEPTH) -> list[Run]:
    """Follows a range of an axis back through the nodes that only move or convert it."""
    if not x.producer or not depth:
        return [Run(count, False)]
    op, inputs = x.producer.op, x.producer.inputs
    if squashes(x):
        return [Run(count, True, axis < x.rank - 1 and x.shape[axis] == count)]
    if isinstance(op, ops.Concat) and op.axis == axis and dims.is_static(part.shape[axis] for part in inputs):
        pieces = pieces_of_range(inputs, axis, start, count)
        return [run for part, first, width in pieces for run in runs_of(part, axis, first, width, depth - 1)]
    if isinstance(op, ops.Transpose):
        return runs_of(inputs[0], op.order[axis], start, count, depth - 1)
    if isinstance(op, ops.Reshape) and (before := _axis_before(x, inputs[0], axis)) is not None:
        return runs_of(inputs[0], before, start, count, depth - 1)
    if isinstance(op, ops.Slice) and (op.axis, op.step) == (axis, 1) and isinstance(op.start, int):
        return runs_of(inputs[0], axis, op.start + start, count, depth - 1)
    if isinstance(op, CONVERTS) or (isinstance(op, ops.Concat | ops.Slice) and op.axis != axis):
        return runs_of(inputs[0], axis, start, count, depth - 1)  # the first level stands for all
    return [Run(count, _holds_only_scores(x))]


def _axis_before(y: Value, x: Value, axis: int) -> int | None:
    """The axis of x that a Reshape has kept whole as this one of y."""
    place = dims.product(y.shape[:axis]), y.shape[axis]
    return next((own for own in range(x.rank) if (dims.product(x.shape[:own]), x.shape[own]) == place), None)


def _holds_only_scores(x: Value) -> bool:
    """A product of scores is one too."""
    waiting, seen = [x], set()
    while waiting:
        if (value := waiting.pop()) in seen or squashes(value):
            continue
        seen.add(value)
        if not (node := value.producer):
            return False
        is_product = isinstance(node.op, ops.Map | ops.QuantizedArithmetic) and node.op.function == "mul"
        if is_product or isinstance(node.op, ops.Concat):
            waiting += node.inputs[:2] if is_product else node.inputs
        elif isinstance(node.op, CONVERTS | ops.Reshape | ops.Transpose | ops.Slice | ops.Expand | ops.Gather):
            waiting.append(node.inputs[0])
        else:
            return False
    return True

"""Outputs that are pictures of the network's input: the masks' prototypes, classes' scores and depth."""

import math

from weebill.ir import ops
from weebill.ir.graph import Shape, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.passes.match import made_by
from weebill.vision.origins import CONVERTS

_KEEPS_LAYOUT = CONVERTS | ops.Elementwise | ops.Softmax | ops.Reshape | ops.Concat | ops.Slice


def is_channels_first(y: Value, canvas: Shape, layout: str | None) -> bool:
    """Of the last three axes. The two that have the canvas's proportions are the picture's."""
    if layout:
        return layout == "chw"
    first, middle, last = (1, *y.shape)[-3:]
    if dims.is_static([first]) != dims.is_static([last]):
        return dims.is_static([first])
    if dims.is_static((first, middle, last, *canvas)) and 0 not in (first, middle, last, *canvas):
        if 1 in (first, last):
            return first == 1
        height, width = map(dims.as_int, canvas)
        ratios = [dims.as_int(a) * width / (dims.as_int(b) * height) for a, b in ((middle, last), (first, middle))]
        if not math.isclose(*(errors := [abs(math.log(ratio)) for ratio in ratios]), abs_tol=1e-9):
            return errors[0] < errors[1]
    # Convolutions are channels-last, so only a Transpose puts the channels first.
    while y.producer and isinstance(y.producer.op, _KEEPS_LAYOUT):
        y = max(y.producer.inputs, key=lambda x: x.data is None)
    transpose = made_by(y, ops.Transpose)
    return transpose.op.order[-3:][0] == y.rank - 1 if transpose else not y.producer


def channels_last(b: Builder, y: Value, channels_first: bool) -> Value:
    """[height, width, channels]"""
    y = b.with_rank(y, max(y.rank, 4))
    y = b.move_axis(y, -3, -1) if channels_first else y
    return b.reshape(y, y.shape[-3:])

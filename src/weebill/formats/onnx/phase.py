"""The phase of a spectrum. ONNX has no atan2, so PyTorch writes it with a quotient, which is NaN for 0 / 0.

A vocoder such as Kokoro works in onnxruntime only because its transform's rounding errors keep each bin off the axes.
Our sums do reach exact zeros, so they need the function that the model was trained with.
"""

import math

from weebill.ir.graph import Value
from weebill.ir.ops import Conv, Fourier, Map
from weebill.ir.ops.builder import Builder


def as_phase(b: Builder, is_left: Value, turned: Value, angle: Value) -> Value | None:
    """For the inputs of a Where: `where(x < 0, where(0 < y, angle + pi, angle - pi), angle)`, of `atan(y / x)`."""
    slope = _operands(angle, "atan")
    parts, halves = _operands(slope[0], "div") if slope else [], _operands(turned, "where")
    if not parts or not halves:
        return None
    (y, x), (is_up, upper, lower) = parts, halves
    has_sides = _operands(is_left, "less", 1, 0) == [x] and _operands(is_up, "less", 0, 0) == [y]
    has_turns = _operands(upper, "add", 1, math.pi) == _operands(lower, "sub", 1, math.pi) == [angle]
    layer = _source(x).producer
    is_spectrum = layer and isinstance(layer.op, Conv | Fourier) and _source(x) is _source(y)
    return b.map("atan2", y, x) if has_sides and has_turns and is_spectrum else None


def _operands(value: Value, function: str, at: int | None = None, number: float = 0) -> list[Value]:
    """Of the Map behind it, or none. The one `at` this place must be the number, and is left out."""
    node = value.producer
    if not node or not isinstance(node.op, Map) or node.op.function != function:
        return []
    if at is not None and not (
        (given := node.inputs[at].scalar) is not None and math.isclose(given, number, rel_tol=1e-6)
    ):
        return []
    return [x for index, x in enumerate(node.inputs) if index != at]


def _source(x: Value) -> Value:
    while x.producer and x.producer.op.moves_only:
        x = x.producer.inputs[0]
    return x

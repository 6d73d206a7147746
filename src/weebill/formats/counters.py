"""Recognizes the `i` and `i + 1` with which a loop's body cuts out a row, so that the row keeps a fixed shape."""

from weebill.ir.graph import Value
from weebill.ir.ops import Cast, Map, Reshape


def is_successor(later: Value, earlier: Value) -> bool:
    """Whether one integer is computed as the other plus 1."""
    node = _origin(later).producer
    if node is None or not isinstance(node.op, Map) or node.op.function != "add":
        return False
    return any(_origin(x) is _origin(earlier) and step.scalar == 1 for x, step in (node.inputs, node.inputs[::-1]))


def _origin(x: Value) -> Value:
    while x.producer and isinstance(x.producer.op, Reshape | Cast) and x.producer.inputs[0].dtype.kind == "i":
        x = x.producer.inputs[0]
    return x

"""Operators that put tensors side by side."""

from weebill.formats.tflite.operation import Operation, converts
from weebill.formats.tflite.quantization import activated, rescaled_to_output
from weebill.formats.tflite.shapes import with_new_axis
from weebill.formats.tflite.terms import Term
from weebill.graph import Value
from weebill.ops import Cast, Map, Reshape, Scatter


def _parts(op: Operation) -> list[Value]:
    return [rescaled_to_output(op, x, op.tensor(index)) for index, x in enumerate(op.inputs)]


def _origin(x: Value) -> Value:
    while x.producer and isinstance(x.producer.op, Reshape | Cast):
        x = x.producer.inputs[0]
    return x


def _follows(later: object, earlier: object) -> bool:
    """Whether one scalar is computed as the other plus 1."""
    if not (isinstance(later, Value) and isinstance(earlier, Value)):
        return False
    node = _origin(later).producer
    if not (node and isinstance(node.op, Map) and node.op.function == "add"):
        return False
    return {x.scalar or _origin(x) for x in node.inputs} == {_origin(earlier), 1}


def _with_row_replaced(op: Operation, parts: list[Value]) -> Value | None:
    """TensorFlow's loops set row i of a list as `x[:i], row, x[i + 1:]`. As a Scatter, that has a fixed size."""
    if len(parts) != 3 or op.options["Axis"] != 0 or parts[1].shape[0] != 1:
        return None
    b, head, tail = op.b, op.scope.spans.get(parts[0]), op.scope.spans.get(parts[2])
    if not head or not tail or head.source is not tail.source or (head.axis, tail.axis) != (0, 0):
        return None
    x, index = head.source, head.stop
    if (head.start, tail.stop) != (0, x.shape[0]) or not isinstance(index, Value) or not _follows(tail.start, index):
        return None
    rows = b.add(Scatter(), b.reshape(x, (x.shape[0], -1)), b.reshape(index, [1]), b.reshape(parts[1], (1, -1)))
    return b.reshape(rows, x.shape)


@converts("CONCATENATION")
def concatenate(op: Operation) -> Term:
    parts = _parts(op)
    return activated(op, Term(op.b, _with_row_replaced(op, parts) or op.b.concat(parts, op.options["Axis"])))


@converts("PACK")
def pack(op: Operation) -> Value:
    axis = op.b.axis(op.options["Axis"], op[0].rank + 1)
    return op.b.concat([with_new_axis(op.b, x, axis) for x in _parts(op)], axis)

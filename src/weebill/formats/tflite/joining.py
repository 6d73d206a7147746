"""Operators that put tensors side by side."""

from weebill.formats.movement import is_successor, scatter
from weebill.formats.terms import Term
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import activated, rescaled_to_output
from weebill.ir.graph import Value


def _parts(op: OperatorCall) -> list[Value]:
    return [rescaled_to_output(op, x, op.tensor(index)) for index, x in enumerate(op.inputs)]


def _with_row_replaced(op: OperatorCall, parts: list[Value]) -> Value | None:
    """TensorFlow's loops set row i of a list as `x[:i], row, x[i + 1:]`. As a Scatter, that has a fixed size."""
    if len(parts) != 3 or op.options["Axis"] != 0 or parts[1].shape[0] != 1:
        return None
    b, head, tail = op.b, op.scope.spans.get(parts[0]), op.scope.spans.get(parts[2])
    if not head or not tail or head.source is not tail.source or (head.axis, tail.axis) != (0, 0):
        return None
    x, index = head.source, head.stop
    if (head.start, tail.stop) != (0, x.shape[0]):
        return None
    if not (isinstance(index, Value) and isinstance(tail.start, Value) and is_successor(tail.start, index)):
        return None
    return scatter(b, x, 1, index, parts[1])


@converts("CONCATENATION")
def concatenate(op: OperatorCall) -> Term:
    parts = _parts(op)
    return activated(op, Term(op.b, _with_row_replaced(op, parts) or op.b.concat(parts, op.options["Axis"])))


@converts("PACK")
def pack(op: OperatorCall) -> Value:
    axis = op.b.axis(op.options["Axis"], op[0].rank + 1)
    return op.b.concat([op.b.with_new_axis(x, axis) for x in _parts(op)], axis)

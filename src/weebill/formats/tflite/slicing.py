"""Operators that take regular parts of a tensor."""

from __future__ import annotations

from weebill.formats.tflite.operation import OperatorCall, converts, known_elements
from weebill.formats.tflite.scope import AxisSpan
from weebill.formats.tflite.shapes import counting
from weebill.formats.tflite.terms import IntegerTerm
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Concat, Gather, Scatter
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT32, INT64
from weebill.support.errors import UnsupportedError


def elements(b: Builder, vector: Value) -> list[Dim | Value]:
    """Each element as a size, or as a scalar if the data decides it. Loops pack their counter among constants."""
    if (known := known_elements(vector)) is not None:
        return [*known]
    if vector.producer and isinstance(vector.producer.op, Concat):
        return [element for part in vector.producer.inputs for element in elements(b, part)]
    return [b.select(vector, 0, index) for index in range(dims.as_int(vector.shape[0]))]


def _from_start(index: Dim, size: Dim) -> Dim:
    low, high = dims.bounds(index)
    # An expression that can be positive, such as `width - 2`, is taken to count from the start.
    return index + size if low < 0 and high <= 0 else index


def _scalar(b: Builder, element: Dim | Value) -> IntegerTerm:
    return IntegerTerm(b, element if isinstance(element, Value) else b.sizes([element])).reshape([]).cast(INT64)


def _first_index(b: Builder, size: Dim, start: Dim | Value | None, step: int) -> IntegerTerm:
    """Where a strided slice begins, from the start of its axis."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    if start is None:
        return _scalar(b, low if step > 0 else high)
    if not isinstance(start, Value):
        return _scalar(b, dims.minimum(dims.maximum(_from_start(start, size), low), high))
    index = _scalar(b, start)
    return (index < 0).choose(index + size, index).map("max", low).map("min", high)


def _trimmed(b: Builder, span: AxisSpan) -> Value:
    """A slice whose length the data decides. Negative bounds count from the end."""
    x, axis = span.source, span.axis
    size = _scalar(b, x.shape[axis])
    bounds = _scalar(b, span.start), _scalar(b, span.stop)
    start, stop = ((bound < 0).choose(bound + size, bound).map("max", 0).map("min", size) for bound in bounds)
    if span.start != 0:
        x = b.add(Gather(axis), x, (counting(b, x.shape[axis], INT64) + start).map("min", size - 1).value)
    return b.trim(x, axis, (stop - start).map("max", 0).value)


@converts("SLICE")
def slice_by_size(op: OperatorCall) -> Value:
    b, x = op.b, op[0]
    for axis, (size, start, count) in enumerate(zip(x.shape, elements(b, op[1]), elements(b, op[2]), strict=True)):
        if isinstance(count, Value):
            stop = (_scalar(b, count) < 0).choose(_scalar(b, size), _scalar(b, start) + _scalar(b, count))
            source, x = x, _trimmed(b, AxisSpan(x, axis, start, stop.value))
            op.scope.spans[x] = AxisSpan(source, axis, start, count if start == 0 else stop.value)
        elif not isinstance(start, Value):
            x = b.slice(x, axis, start, size - start if count == -1 else count)
        elif count == -1:
            span = AxisSpan(x, axis, start, size)
            x = _trimmed(b, span)
            op.scope.spans[x] = span
        elif count != size:
            x = b.add(Gather(axis), x, (counting(b, count, start.dtype) + start).value)
    return x


def _stepped(b: Builder, x: Value, axis: int, start: Dim | None, end: Dim | None, step: int) -> Value:
    """`x[start:end:step]` along an axis, by Python's rules."""
    size = x.shape[axis]
    b.check.require(step != 0, "a stride is 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def resolved(index: Dim | None, default: Dim) -> Dim:
        return default if index is None else dims.minimum(dims.maximum(_from_start(index, size), low), high)

    first, last = (
        (resolved(start, low), resolved(end, high)) if step > 0 else (resolved(start, high), resolved(end, low))
    )
    count = dims.maximum(dims.ceil_divide(last - first if step > 0 else first - last, abs(step)), 0)
    return b.slice(x, axis, first, count, step)


@converts("STRIDED_SLICE")
def strided_slice(op: OperatorCall) -> Value:
    b, x, axis = op.b, op[0], 0
    entries = list(zip(elements(b, op[1]), elements(b, op[2]), op.integers(3), strict=True))

    def flagged(mask: str, position: int) -> bool:
        return bool(op.options[f"{mask}Mask"] >> position & 1)

    shape: list[Dim] = []
    for position, (start, end, step) in enumerate(entries):
        if flagged("Ellipsis", position):
            stop = x.rank - sum(not flagged("NewAxis", later) for later in range(position + 1, len(entries)))
            shape, axis = [*shape, *x.shape[axis:stop]], stop
            continue
        if flagged("NewAxis", position):
            shape.append(1)
            continue
        if not flagged("ShrinkAxis", position):
            first, last = None if flagged("Begin", position) else start, None if flagged("End", position) else end
            if op.options["Offset"] and last is not None:
                total = (_first_index(b, x.shape[axis], first, step) + _scalar(b, last)).value
                (last,) = elements(b, b.reshape(total, [1]))
            if not isinstance(first, Value) and not isinstance(last, Value):
                x = _stepped(b, x, axis, first, last, step)
            elif step == 1:
                x = _trimmed(b, AxisSpan(x, axis, first or 0, x.shape[axis] if last is None else last))
            else:
                raise UnsupportedError("a stride other than 1 between bounds that depend on the data")
            shape.append(x.shape[axis])
        elif flagged("Begin", position):
            x = b.slice(x, axis, 0, 1)
        elif isinstance(start, Value):
            x = b.add(Gather(axis), x, b.reshape(start, [1]))
        else:
            x = b.slice(x, axis, _from_start(start, x.shape[axis]), 1)
        axis += 1
    return b.reshape(x, (*shape, *x.shape[axis:]))


def _split(b: Builder, x: Value, axis: int, sizes: list[Dim]) -> list[Value]:
    b.check.same(sum(sizes), x.shape[axis], "the axis and the sum of its parts")
    return [b.slice(x, axis, sum(sizes[:index]), size) for index, size in enumerate(sizes)]


@converts("SPLIT")
def split_evenly(op: OperatorCall) -> list[Value]:
    x, count = op[1], len(op.outputs)
    axis = op.axis(0, x.rank)
    return _split(op.b, x, axis, [x.shape[axis] // count] * count)


@converts("SPLIT_V")
def split_by_sizes(op: OperatorCall) -> list[Value]:
    x, sizes = op[0], op.sizes(1)
    axis = op.axis(2, x.rank)
    rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    return _split(op.b, x, axis, [rest if size == -1 else size for size in sizes])


@converts("UNPACK")
def unpack(op: OperatorCall) -> list[Value]:
    axis = op.b.axis(op.options["Axis"], op[0].rank)
    op.b.check.same(op[0].shape[axis], len(op.outputs), "the axis and the number of outputs")
    return [op.b.select(op[0], axis, index) for index in range(len(op.outputs))]


@converts("REVERSE_V2")
def reverse(op: OperatorCall) -> Value:
    x = op[0]
    for axis in op.integers(1):
        x = op.b.flip(x, axis)
    return x


@converts("DYNAMIC_UPDATE_SLICE")
def update_slice(op: OperatorCall) -> Value:
    b, x, update = op.b, op[0], op[1]
    partial = [axis for axis, (a, c) in enumerate(zip(x.shape, update.shape, strict=True)) if a != c]
    if not partial:
        return update
    # The axes after the last partial one move as whole rows.
    rows = IntegerTerm(b, b.constant(0, INT32))
    for axis in range(partial[-1] + 1):
        b.check.at_least(x.shape[axis], update.shape[axis], "the updated axis")
        size, room = (b.cast(b.sizes([n]), INT32) for n in (x.shape[axis], x.shape[axis] - update.shape[axis]))
        start = op.term(2).slice(0, axis, 1).cast(INT32).map("max", 0).map("min", room)
        rows = (rows.reshape([-1, 1]) * size + (counting(b, update.shape[axis], INT32) + start)).reshape([-1])
    width = dims.product(x.shape[partial[-1] + 1 :])
    return b.reshape(b.add(Scatter(), b.reshape(x, (-1, width)), rows.value, b.reshape(update, (-1, width))), x.shape)

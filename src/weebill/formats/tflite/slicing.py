"""Operators that take regular parts of a tensor."""

from __future__ import annotations

from weebill.formats import data_sizes
from weebill.formats.movement import scatter, split
from weebill.formats.terms import Term, positions
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.scope import AxisSpan
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Concat, Gather
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT32, INT64
from weebill.support.errors import UnsupportedError


def elements(b: Builder, vector: Value) -> list[Dim | Value]:
    """Each element as a size, or as a scalar if the data decides it. Loops pack their counter among constants."""
    if vector.producer and isinstance(vector.producer.op, Concat):
        return [element for part in vector.producer.inputs for element in elements(b, part)]
    return [element.value if isinstance(element, Term) else element for element in data_sizes.elements(b, vector)]


def _from_start(index: Dim, size: Dim) -> Dim:
    low, high = dims.bounds(index)
    # An expression that can be positive, such as `width - 2`, is taken to count from the start.
    return index + size if low < 0 and high <= 0 else index


def _scalar(b: Builder, element: Dim | Value) -> Term:
    return Term(b, element if isinstance(element, Value) else b.sizes([element])).reshape([]).cast(INT64)


def _clamped(index: Dim | None, size: Dim, step: int, is_end: bool = False) -> Dim:
    """A bound of a strided slice, from the start of its axis. None stands for as far as there is."""
    low, high = (0, size) if step > 0 else (-1, size - 1)
    if index is None:
        return high if (step > 0) == is_end else low
    return dims.minimum(dims.maximum(_from_start(index, size), low), high)


def _first_index(b: Builder, size: Dim, start: Dim | Value | None, step: int) -> Term:
    """Where a strided slice begins, from the start of its axis."""
    if not isinstance(start, Value):
        return _scalar(b, _clamped(start, size, step))
    index, (low, high) = _scalar(b, start), (0, size) if step > 0 else (-1, size - 1)
    return (index < 0).choose(index + size, index).map("max", low).map("min", high)


def _trimmed(b: Builder, span: AxisSpan) -> Value:
    """A slice whose length the data decides. Negative bounds count from the end."""
    x, axis = span.source, span.axis
    size = _scalar(b, x.shape[axis])
    bounds = _scalar(b, span.start), _scalar(b, span.stop)
    start, stop = ((bound < 0).choose(bound + size, bound).map("max", 0).map("min", size) for bound in bounds)
    if span.start != 0:
        x = b.add(Gather(axis), x, (positions(b, x.shape[axis]) + start).map("min", size - 1).value)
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
            x = b.add(Gather(axis), x, (positions(b, count, dtype=start.dtype) + start).value)
    return x


def _stepped(b: Builder, x: Value, axis: int, start: Dim | None, end: Dim | None, step: int) -> Value:
    """`x[start:end:step]` along an axis, by Python's rules."""
    size = x.shape[axis]
    b.check.require(step != 0, "a stride is 0")
    first, last = _clamped(start, size, step), _clamped(end, size, step, is_end=True)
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


@converts("SPLIT")
def split_evenly(op: OperatorCall) -> list[Value]:
    x, count = op[1], len(op.outputs)
    axis = op.axis(0, x.rank)
    return split(op.b, x, axis, [x.shape[axis] // count] * count)


@converts("SPLIT_V")
def split_by_sizes(op: OperatorCall) -> list[Value]:
    x, sizes = op[0], op.known_sizes(1)
    axis = op.axis(2, x.rank)
    rest = x.shape[axis] - sum(size for size in sizes if size != -1)
    return split(op.b, x, axis, [rest if size == -1 else size for size in sizes])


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
    rows = Term(b, b.constant(0, INT32))
    for axis in range(partial[-1] + 1):
        b.check.at_least(x.shape[axis], update.shape[axis], "the updated axis")
        size, room = (b.cast(b.sizes([n]), INT32) for n in (x.shape[axis], x.shape[axis] - update.shape[axis]))
        start = op.term(2).slice(0, axis, 1).cast(INT32).map("max", 0).map("min", room)
        rows = (rows.reshape([-1, 1]) * size + (positions(b, update.shape[axis], dtype=INT32) + start)).reshape([-1])
    return scatter(b, x, partial[-1] + 1, rows.value, update)

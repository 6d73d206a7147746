"""Operators that combine the elements along axes."""

from weebill.formats.tflite.operation import Operation, converts
from weebill.formats.tflite.quantization import encoded, narrowed, real, rescaled_to_output
from weebill.formats.tflite.terms import Term, checked_scale
from weebill.graph import Value, dims
from weebill.ops import CumulativeSum, Pad
from weebill.ops.dtypes import FLOAT32, INT32, INT64, reach
from weebill.ops.requantization import fixed_point

_EXTREMES = {"REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}


def _axes(op: Operation) -> set[int]:
    return {op.b.axis(axis, op[0].rank) for axis in op.integers(1)} if op[0].rank else set()


def _reduced(op: Operation, function: str, x: Value) -> Term:
    return Term(op.b, op.b.reduce(function, x, list(_axes(op)), keep=bool(op.options["KeepDims"])))


@converts(*_EXTREMES)
def extreme(op: Operation) -> Value:
    return rescaled_to_output(op, _reduced(op, _EXTREMES[op.kind], op[0]).value, op.tensor(0))


@converts("REDUCE_PROD")
def product(op: Operation) -> Term:
    return encoded(_reduced(op, "prod", real(op, 0).value), op.output)


@converts("SUM", "MEAN")
def sum_or_mean(op: Operation) -> Term:
    b, x, source, is_mean = op.b, op[0], op.tensor(0), op.kind == "MEAN"
    if x.dtype == FLOAT32:
        return _reduced(op, op.kind.lower(), x)
    size = dims.product(x.shape[axis] for axis in _axes(op))
    total, count = _reduced(op, "sum", x), Term(b, b.size(size))
    if not source.is_quantized:
        return (total / count.cast(total.value.dtype) if is_mean else total).cast(x.dtype)
    largest = dims.bounds(size)[0] * reach(x.dtype, source.zero)
    b.check.require(largest <= 2**31, f"its accumulator could reach {largest}, which overflows int32")
    steps, ratio = total.cast(INT32) - count.cast(INT32) * source.zero, float(source.scale) / float(op.output.scale)
    if not is_mean:
        return narrowed(steps.rescaled(ratio), op.output)
    # TFLite divides the multiplier by the count, after making as much room as the shift allows.
    multiplier, shift = map(int, fixed_point(checked_scale(ratio)))
    room = count.highest_bit().map("min", 31 + shift)
    divided = (Term(b, b.constant(multiplier, INT64)) << room.cast(INT64)) / count
    return narrowed(steps.times_q31(divided.cast(INT32), shift - room), op.output)


@converts("ARG_MAX", "ARG_MIN")
def position_of_extreme(op: Operation) -> Value:
    function = "argmax" if op.kind == "ARG_MAX" else "argmin"
    return op.b.cast(op.b.reduce(function, op[0], [op.axis(1, op[0].rank)], keep=False), op.output.dtype)


@converts("CUMSUM")
def cumulative_sum(op: Operation) -> Term:
    b, x = op.b, real(op, 0).value
    axis = op.axis(1, x.rank)
    size = x.shape[axis]

    def directed(y: Value) -> Value:
        return b.flip(y, axis) if op.options["Reverse"] else y

    x = directed(x)
    if op.options["Exclusive"]:
        pads = tuple((int(other == axis), 0) for other in range(x.rank))
        x = b.slice(b.add(Pad(pads), x, b.constant(0, x.dtype)), axis, 0, size)
    return encoded(Term(b, directed(b.add(CumulativeSum(axis), x))), op.output)

"""Operators that combine the elements along axes."""

from weebill.formats.movement import pad_or_crop
from weebill.formats.terms import Term
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import encoded, narrowed, real, rescaled_to_output
from weebill.ir.graph import Value, dims
from weebill.ir.ops import CumulativeSum
from weebill.ir.ops.dtypes import INT32, INT64, reach
from weebill.ir.ops.requantization import fixed_point

_EXTREMES = {"REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min"}


def _axes(op: OperatorCall) -> set[int]:
    return {op.b.axis(axis, op[0].rank) for axis in op.integers(1)} if op[0].rank else set()


def _reduced(op: OperatorCall, function: str, x: Value) -> Term:
    return Term(op.b, op.b.reduce(function, x, list(_axes(op)), keep=bool(op.options["KeepDims"])))


@converts(*_EXTREMES)
def extreme(op: OperatorCall) -> Value:
    return rescaled_to_output(op, _reduced(op, _EXTREMES[op.kind], op[0]).value, op.tensor(0))


@converts("REDUCE_PROD")
def product(op: OperatorCall) -> Term:
    return encoded(_reduced(op, "prod", real(op, 0).value), op.output)


def _wide_sum(op: OperatorCall) -> Term:
    """In int64. Narrow integers first sum one axis in int32 where they can, which saves widening them all."""
    b, x, axes = op.b, op[0], _axes(op)
    if len(axes) > 1 and x.dtype.itemsize < 4:
        limit, axis = (2**31 - 1) // reach(x.dtype, 0), min(axes, key=lambda axis: dims.bounds(x.shape[axis])[1])
        if dims.bounds(x.shape[axis])[0] <= limit:
            b.check.at_least(limit, x.shape[axis], "the longest axis that it can sum in int32")
            x = b.reduce("sum", x, [axis])
    return _reduced(op, "sum", b.cast(x, INT64))


@converts("SUM", "MEAN")
def sum_or_mean(op: OperatorCall) -> Term:
    b, x, source, is_mean = op.b, op[0], op.tensor(0), op.kind == "MEAN"
    if x.dtype.kind == "f":
        return encoded(_reduced(op, op.kind.lower(), real(op, 0).value), op.output)
    size = dims.product(x.shape[axis] for axis in _axes(op))
    count = Term(b, b.size(size))
    if not source.is_quantized:
        return (_wide_sum(op) / count.map("max", 1) if is_mean else _reduced(op, "sum", x)).cast(x.dtype)
    ratio, span = source.scale / op.output.scale, reach(x.dtype, source.zero)
    fits = dims.bounds(size)[1] * span < 2**31
    if fits:
        steps = _reduced(op, "sum", x).cast(INT32) - count.cast(INT32) * source.zero
    else:
        steps = _wide_sum(op) - count * source.zero
    if fits and not is_mean:
        return narrowed(steps.rescaled(ratio, dims.bounds(size)[1] * span), op.output)
    multiplier, shift = (Term(b, b.constant(number, INT64)) for number in fixed_point(ratio))
    if is_mean:  # TFLite divides the multiplier by the count, after making as much room as the shift allows
        room = count.highest_bit().cast(INT64).map("min", shift + 31)
        multiplier, shift = (multiplier << room) / count.map("max", 1), shift - room
    if not fits or ratio * span >= 2**28:
        steps, shift = _within_int32(steps.cast(INT64), shift)
    return narrowed(steps.times_q31(multiplier.cast(INT32), shift.cast(INT32)), op.output)


def _within_int32(steps: Term, shift: Term) -> tuple[Term, Term]:
    """A sum, and the left shift of its multiplier, with which nothing overflows.

    A sum beyond int32 hands its low bits to the shift, and one whose result would saturate is clipped.
    """
    beyond = abs(steps) >> 31
    dropped = (beyond > 0).choose(beyond.highest_bit().cast(INT64) + 1, 0)
    shift = (shift + dropped).map("min", 20)
    bound = (shift < 0).choose(2**31 - 1, shift.like(2**30) >> shift.map("max", 0))
    return (steps >> dropped).clip(-bound, bound).cast(INT32), shift


@converts("ARG_MAX", "ARG_MIN")
def position_of_extreme(op: OperatorCall) -> Value:
    function = "argmax" if op.kind == "ARG_MAX" else "argmin"
    return op.b.cast(op.b.reduce(function, op[0], [op.axis(1, op[0].rank)], keep=False), op.output.dtype)


@converts("CUMSUM")
def cumulative_sum(op: OperatorCall) -> Term:
    b, x = op.b, real(op, 0).value
    axis = op.axis(1, x.rank)

    def directed(y: Value) -> Value:
        return b.flip(y, axis) if op.options["Reverse"] else y

    x = directed(x)
    if op.options["Exclusive"]:
        x = pad_or_crop(b, x, [*[(0, 0)] * axis, (1, -1)])
    return encoded(Term(b, directed(b.add(CumulativeSum(axis), x))), op.output)

"""Elementwise functions of several inputs."""

import functools

import numpy as np

from weebill.formats.terms import Term
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import activated, centred, encoded, fused_range, narrowed, real, requantization
from weebill.ir.graph import Value
from weebill.ir.ops import QuantizedArithmetic
from weebill.ir.ops.dtypes import BYTES, INT16
from weebill.ir.ops.quantized_softmax import reciprocal
from weebill.ir.ops.requantization import MAX_SCALE, fixed_point

_ON_CODES = {
    "MAXIMUM": "max",
    "MINIMUM": "min",
    "LOGICAL_AND": "and",
    "LOGICAL_OR": "or",
    "BITWISE_XOR": "xor",
    "RIGHT_SHIFT": "shift_right",
}
_ON_REALS = {"POW": "pow", "FLOOR_MOD": "mod", "ATAN2": "atan2"}
_COMPARISONS = {
    "EQUAL": "equal",
    "NOT_EQUAL": "equal",
    "LESS": "less",
    "LESS_EQUAL": "less_equal",
    "GREATER": "less",
    "GREATER_EQUAL": "less_equal",
}


def _in_floats(op: OperatorCall, function: str) -> Term:
    """Or in plain integers."""
    return encoded(activated(op, real(op, 0).map(function, real(op, 1))), op.output)


def _scales(op: OperatorCall) -> list[float]:
    return [tensor.scale for tensor in (op.tensor(0), op.tensor(1), op.output)]


@converts("ADD", "SUB", "MUL")
def add_sub_or_mul(op: OperatorCall) -> Term | Value:
    function = op.kind.lower()
    if not op.output.is_quantized:
        return _in_floats(op, function)
    left, right, result = _scales(op)
    zeros = op.tensor(0).zero, op.tensor(1).zero
    if function == "mul":
        exact = QuantizedArithmetic(function, zeros, requantization(left * right / result, op.output, fused_range(op)))
    else:
        shift, common = 15 if op.output.dtype == INT16 else 20, 2 * max(left, right)
        finish = requantization(common / (result * (1 << shift)), op.output, fused_range(op))
        exact = QuantizedArithmetic(function, zeros, finish, (left / common, right / common), shift)
    return op.b.elementwise(exact, op[0], op[1])


@converts("DIV")
def divide(op: OperatorCall) -> Term:
    if not (op.output.is_quantized and op.output.dtype in BYTES):
        return _in_floats(op, "div")
    left, right, result = _scales(op)
    multiplier, shift = fixed_point(min(left / (right * result), MAX_SCALE))
    # Both operands lie within 255 of zero, so tables give the reciprocal and the room above the dividend.
    inverses, tops = (table.astype(np.int32) for table in reciprocal(np.maximum(np.arange(256), 1)))
    divisor = centred(op, 1)
    dividend, divisor = centred(op, 0) * divisor.map("sign"), divisor.map("abs")
    rooms = [31 - (x if x >= 0 else ~x).bit_length() for x in (*range(256), *range(-256, 0))]
    room = dividend.look_up(np.array(rooms, np.int32))
    quotient = dividend.times_q31(divisor.look_up(inverses), room)
    total_shift = int(shift) - divisor.look_up(tops) - room
    # A small quotient needs a shift of more than 31 bits, which tflite-micro leaves undefined.
    quotient = quotient >> (-31 - total_shift).clip(0, 31)
    return narrowed(quotient.times_q31(multiplier, total_shift.clip(-31, 0)), op.output, fused_range(op))


@converts("FLOOR_DIV")
def floor_divide(op: OperatorCall) -> Term:
    a, b = real(op, 0), real(op, 1)
    return encoded((a / b).map("floor") if a.value.dtype.kind == "f" else (a - a.map("mod", b)) / b, op.output)


@converts(*_ON_CODES)
def on_codes(op: OperatorCall) -> Term:
    return op.term(0).map(_ON_CODES[op.kind], op[1])


@converts(*_ON_REALS)
def on_reals(op: OperatorCall) -> Term:
    return _in_floats(op, _ON_REALS[op.kind])


@converts(*_COMPARISONS)
def compare(op: OperatorCall) -> Term:
    a, b = op.term(0), op.term(1)
    if op.tensor(0).is_quantized and a.value.dtype in BYTES and max(op.tensor(0).scale, op.tensor(1).scale) < 2**13:
        a, b = ((centred(op, index) << 8).rescaled(op.tensor(index).scale) for index in (0, 1))
    elif op.tensor(0).is_quantized and op.tensor(0).quantization != op.tensor(1).quantization:
        a, b = real(op, 0), real(op, 1)
    a, b = (b, a) if op.kind.startswith("GREATER") else (a, b)
    result = a.map(_COMPARISONS[op.kind], b)
    return ~result if op.kind == "NOT_EQUAL" else result


@converts("SELECT", "SELECT_V2")
def select(op: OperatorCall) -> Term:
    condition = op.term(0)
    if op.kind == "SELECT" and op[0].rank == 1:  # it chooses whole rows
        condition = condition.reshape([*op[0].shape, *[1] * (op[1].rank - 1)])
    return condition.choose(op[1], op[2])


@converts("SQUARED_DIFFERENCE")
def squared_difference(op: OperatorCall) -> Term:
    if not op.output.is_quantized:
        difference = op.term(0) - op[1]
        return difference * difference
    left, right, result = _scales(op)
    shift, common = 0 if op.output.dtype == INT16 else 7, 2 * max(left, right)
    a, b = (centred(op, index) << shift for index in (0, 1))
    difference = a.rescaled(left / common) - b.rescaled(right / common)
    return narrowed((difference * difference).rescaled(common * common / (result * 4**shift), reach=2**30), op.output)


@converts("PRELU")
def prelu(op: OperatorCall) -> Term:
    if not op.output.is_quantized:
        return op.term(0).map("prelu", real(op, 1))
    scale, slope_scale, result = _scales(op)
    x = centred(op, 0)
    leak = (x * centred(op, 1)).rescaled(scale * slope_scale / result, reach=2**30 if op[0].dtype == INT16 else 2**16)
    return narrowed((x < 0).choose(leak, x.rescaled(scale / result)), op.output)


@converts("ADD_N")
def add_all(op: OperatorCall) -> Term:
    """tflite-micro takes the inputs' zero point off once too often. This gives the true sum."""
    indices = range(len(op.inputs))
    if not op.output.is_quantized:
        return functools.reduce(Term.__add__, map(op.term, indices))
    # The sum must fit int32.
    shift = min(19, 31 - 8 * op.output.dtype.itemsize - (len(indices) - 1).bit_length())
    scale = max(op.tensor(index).scale for index in indices)
    terms = [(centred(op, index) << shift).rescaled(op.tensor(index).scale / scale) for index in indices]
    total = functools.reduce(Term.__add__, terms)
    return narrowed(total.rescaled(scale / (op.output.scale * 2**shift), reach=2**31), op.output)

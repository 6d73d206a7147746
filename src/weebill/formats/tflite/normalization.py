"""Softmax, and the other operators that scale each element by its neighbours along the last axis."""

import math

import numpy as np

from weebill.formats.layers import local_response, log_softmax
from weebill.formats.terms import Term
from weebill.formats.tflite import curves
from weebill.formats.tflite.fixed_point import inverse_square_root, logarithm, softmax_exponents, softmax_powers
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import activated, centred, encoded, narrowed, real
from weebill.ir.graph import Value, dims
from weebill.ir.ops import QuantizedSoftmax, Softmax
from weebill.ir.ops.dtypes import BYTES, INT16, INT32, limits
from weebill.ir.ops.quantized_softmax import rounding_shift


def _has_output(op: OperatorCall, scale: float, zero: float) -> bool:
    """Whether the output is quantized in the one way that a fixed-point kernel gives."""
    target = op.output
    return target.is_quantized and math.isclose(target.scale, scale, rel_tol=1e-2) and target.zero == zero


def _sum_fits(op: OperatorCall, term: int) -> bool:
    """Whether int32 holds a row's sum, which a fixed-point kernel needs. A row of free length is checked later."""
    length, limit = op[0].shape[-1], (2**31 - 1) // term
    if dims.bounds(length)[0] > limit:
        return False
    op.b.check.at_least(limit, length, "the longest row that it can sum in int32")
    return True


@converts("SOFTMAX")
def softmax(op: OperatorCall) -> Term | Value:
    x, beta, dtype = op[0], op.options["Beta"], op.output.dtype
    if op.tensor(0).is_quantized and beta > 0:
        scale = op.tensor(0).scale * beta
        if x.dtype in BYTES and _has_output(op, 256.0**-dtype.itemsize, limits(dtype)[0]):
            return op.b.add(QuantizedSoftmax(x.rank - 1, softmax_powers(scale), dtype), x)
        if x.dtype == dtype == INT16 and _has_output(op, 2.0**-15, 0) and _sum_fits(op, 32767):
            return _int16_softmax(op.term(0), scale)
    return encoded(Term(op.b, op.b.add(Softmax(x.rank - 1), (real(op, 0) * beta).value)), op.output)


def _int16_softmax(x: Term, scale: float) -> Term:
    """By two interpolated tables: exp from -10 to 0, and `1 / (1 + x)` from 0 to 1."""
    step = 1 / np.float32(65535)
    below = (x.cast(INT32) - x.reduce("max").cast(INT32)).rescaled(scale / (10 / 65535))
    powers = curves.sampled((below + 32767).map("max", -32768), np.exp, 10 / np.float32(65535), 32767, 2 * step)
    total = powers.reduce("sum")
    top = total.highest_bit()
    fraction = ((((total << (30 - top)) >> 13) + 1) >> 1) - (3 << 15)
    inverse = curves.sampled(fraction.map("min", 32767), lambda at: 1 / (1 + at), step, -32768, 2 * step)
    return ((((powers * inverse) >> (top - 1)) + 1) >> 1).clip(0, 32767).cast(INT16)


def _byte_log_softmax(x: Term, scale: float) -> Term:
    """In steps of 1/16."""
    distance = x.reduce("max").cast(INT32) - x.cast(INT32)
    total = distance.look_up(rounding_shift(softmax_powers(scale).astype(np.int64), 12).astype(INT32)).reduce("sum")
    # The output ends at -16, so nothing lower need be told apart, and the difference below fits int32.
    floor, exponents = -16 << 26, softmax_exponents(scale)
    exponents = np.pad(exponents, (0, 256 - len(exponents)), constant_values=floor).clip(floor).astype(INT32)
    return (distance.look_up(exponents) - logarithm(total)).rounding_shift(22)


@converts("LOG_SOFTMAX")
def logarithm_of_softmax(op: OperatorCall) -> Term:
    if op[0].dtype in BYTES and _has_output(op, 1 / 16, limits(op[0].dtype)[1]) and _sum_fits(op, 2**19):
        return narrowed(_byte_log_softmax(op.term(0), op.tensor(0).scale), op.output)
    return encoded(log_softmax(real(op, 0), -1), op.output)


@converts("L2_NORMALIZATION")
def l2_normalize(op: OperatorCall) -> Term:
    if op[0].dtype in BYTES and _has_output(op, 2.0**-7, limits(op[0].dtype)[0] + 128) and _sum_fits(op, 255**2):
        x = centred(op, 0)
        multiplier, shift = inverse_square_root((x * x).reduce("sum"))
        return narrowed(x.times_q31(multiplier, shift + 7), op.output)
    x = real(op, 0)
    return encoded(activated(op, x / (x * x).reduce("sum").map("sqrt").map("max", 1e-6)), op.output)


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalize(op: OperatorCall) -> Term:
    radius, alpha, beta, bias = (op.options[name] for name in ("Radius", "Alpha", "Beta", "Bias"))
    return encoded(local_response(real(op, 0), (radius, radius), (2 * radius + 1) * alpha, beta, bias), op.output)

"""Elementwise functions of one input, and conversions between types."""

import math
from collections.abc import Callable

import numpy as np

from weebill.formats.terms import Term
from weebill.formats.tflite import curves, fixed_point
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import dequantized, encoded, in_steps, narrowed, real, real_matrix, tabulated
from weebill.ir.graph import Value
from weebill.ir.ops.dtypes import BOOL, BYTES, FLOAT32, INT16, INT32, UINT8, every_code, limits, reach
from weebill.ir.ops.requantization import MAX_SCALE
from weebill.support.errors import UnsupportedError

_CLAMPS = {"RELU": (0.0, np.inf), "RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
_FORMULAS: dict[str, Callable[[Term], Term]] = {
    "ELU": lambda x: (x < 0).choose(x.map("exp") - 1, x),
    "SQUARE": lambda x: x * x,
}


def _approximately(op: OperatorCall, formula: Callable[[Term], Term]) -> Term:
    """A function that TFLite defines in floats, and tabulates for quantized inputs."""
    source, target, x = op.tensor(0), op.output, op.term(0)
    if not source.is_quantized:
        return encoded(formula(real(op, 0)), target)

    def function(places: np.ndarray) -> np.ndarray:
        return np.asarray(formula(Term(op.b, op.b.constant(places))).value.data)

    if source.dtype == INT16:
        return narrowed(curves.sampled(x.cast(INT32), function, source.scale32, source.zero, target.scale32), target)
    places = source.scale32 * (every_code(source.dtype).astype(np.float32) - source.zero)
    return _from_steps(op, fixed_point.round_away(np.nan_to_num(function(places) * (1 / target.scale32))))


def _centred_codes(op: OperatorCall) -> np.ndarray:
    return every_code(op[0].dtype).astype(np.int64) - op.tensor(0).zero


def _from_steps(op: OperatorCall, steps: np.ndarray) -> Term:
    target = op.output
    return tabulated(op.term(0), np.clip(steps + target.zero, *limits(target.dtype)).astype(target.dtype))


def _is_byte(op: OperatorCall) -> bool:
    return op.tensor(0).is_quantized and op[0].dtype in BYTES


@converts("CEIL", "COS", "EXP", "FLOOR", "ROUND", "SIGN", "SIN", *_FORMULAS)
def plain(op: OperatorCall) -> Term:
    return _approximately(op, _FORMULAS.get(op.kind, lambda x: x.map(op.kind.lower())))


@converts("LOG")
def logarithm(op: OperatorCall) -> Term:
    """LiteRT's tables hold the lowest output wherever there is no logarithm."""
    if not op.output.is_quantized:
        return real(op, 0).map("log")
    lowest = float(op.output.scale32 * (limits(op.output.dtype)[0] - op.output.zero))
    return _approximately(op, lambda x: x.map("log").where(x > 0, lowest))


@converts("SQRT")
def square_root(op: OperatorCall) -> Term:
    """LiteRT truncates the result, and has no table for int16, which would be coarse near 0."""
    if not op.tensor(0).is_quantized:
        return op.term(0).map("sqrt")

    def formula(x: Term) -> Term:
        root = (x.map("max", 0).cast(FLOAT32) * op.tensor(0).scale).map("sqrt")
        return (root / op.output.scale).map("min", MAX_SCALE).cast(INT32)

    return in_steps(op, formula)


@converts("GELU")
def gelu(op: OperatorCall) -> Term:
    def by_tanh(x: Term) -> Term:
        inner = (x * x * 0.044715 + 1) * x * math.sqrt(2 / math.pi)
        return (inner.map("tanh") + 1) * x * 0.5

    return _approximately(op, by_tanh if op.options["Approximate"] else lambda x: x.map("gelu"))


@converts("LOGISTIC", "TANH")
def squash(op: OperatorCall) -> Term:
    is_tanh, source = op.kind == "TANH", op.tensor(0)
    # The fixed-point kernels give one output scale only.
    usual_scale = 2.0**-15 if source.dtype == INT16 else 2.0**-7 if is_tanh else 2.0**-8
    if not source.is_quantized or not math.isclose(op.output.scale, usual_scale, rel_tol=1e-3):
        return _approximately(op, lambda x: x.map("tanh" if is_tanh else "sigmoid"))
    scale = source.scale
    if _is_byte(op):
        steps = fixed_point.tanh_steps if is_tanh else fixed_point.logistic_steps
        return _from_steps(op, steps(_centred_codes(op), scale))
    op.b.check.require(source.zero == op.output.zero == 0, "int16 tensors must have the zero point 0")
    return (curves.tanh if is_tanh else curves.logistic)(op.term(0).cast(INT32), scale).cast(INT16)


@converts("HARD_SWISH")
def hard_swish(op: OperatorCall) -> Term:
    if not _is_byte(op):
        return _approximately(op, lambda x: x.map("hard_swish"))
    # Only LiteRT has a kernel for uint8, and it divides the scales in float32.
    precision = np.float32 if op[0].dtype == UINT8 else np.float64
    scales = precision(op.tensor(0).scale), precision(op.output.scale)
    return _from_steps(op, fixed_point.hard_swish_steps(_centred_codes(op), *scales))


@converts("RSQRT")
def rsqrt(op: OperatorCall) -> Term:
    if not op.tensor(0).is_quantized:
        return 1 / op.term(0).map("sqrt")
    scale = 1 / (math.sqrt(op.tensor(0).scale) * op.output.scale)

    def formula(x: Term) -> Term:
        root, root_shift = fixed_point.inverse_square_root(x)
        in_q20 = Term(op.b, op.b.constant(1, INT32)).times_q31(root, root_shift + 20)
        return (x < 1).choose(65535, in_q20.rescaled(scale / 2**20, reach=2**20))

    return in_steps(op, formula)


@converts("ABS", "NEG")
def change_sign(op: OperatorCall) -> Term:
    function = op.kind.lower()
    if not op.tensor(0).is_quantized:
        return op.term(0).map(function)
    return in_steps(op, lambda x: x.map(function).rescaled(op.tensor(0).scale / op.output.scale))


@converts(*_CLAMPS)
def clamp(op: OperatorCall) -> Term:
    """tflite-micro's RELU6 is right only if both tensors have one scale. This rescales, as LiteRT does."""
    if not op.tensor(0).is_quantized:
        return op.term(0).clip(*_CLAMPS[op.kind])
    return in_steps(op, lambda x: x.rescaled(op.tensor(0).scale / op.output.scale), _CLAMPS[op.kind])


@converts("LEAKY_RELU")
def leaky_relu(op: OperatorCall) -> Term:
    alpha = op.options["Alpha"]
    if not op.tensor(0).is_quantized:
        return op.term(0).map("prelu", alpha)
    scale, output_scale = op.tensor(0).scale, op.output.scale

    def formula(x: Term) -> Term:
        leak = x.rescaled(scale * abs(alpha) / output_scale)
        return (x < 0).choose(-leak if alpha < 0 else leak, x.rescaled(scale / output_scale))

    return in_steps(op, formula)


@converts("LOGICAL_NOT")
def logical_not(op: OperatorCall) -> Term:
    return op.term(0).map("xor", True)


@converts("QUANTIZE")
def quantize(op: OperatorCall) -> Term:
    if op[0].dtype.kind == "f":
        return encoded(real(op, 0), op.output)
    largest = reach(op[0].dtype, op.tensor(0).zero)
    return in_steps(op, lambda x: x.rescaled(op.tensor(0).scale / op.output.scale, largest))


@converts("DEQUANTIZE")
def dequantize(op: OperatorCall) -> Value | Term:
    if op.tensor(0).is_quantized and op.output in op.scope.model.matrices:
        return real_matrix(op, 0)
    return dequantized(op.b, op[0], op.tensor(0))


@converts("FAKE_QUANT")
def fake_quantize(op: OperatorCall) -> Term:
    first, last = int(op.options["NarrowRange"]), (1 << min(op.options["NumBits"], 16)) - 1
    low, high = np.float32(op.options["Min"]), np.float32(op.options["Max"])
    op.b.check.require(low < high and first < last, "its range is empty")
    scale = (high - low) / np.float32(last - first)
    zero = int(fixed_point.round_away(np.clip(first - low / scale, first, last)))
    low, high = (first - zero) * scale, (last - zero) * scale
    return ((op.term(0).clip(float(low), float(high)) - low) * (1 / scale) + 0.5).map("floor") * scale + low


@converts("CAST")
def cast(op: OperatorCall) -> Term:
    if op.output.dtype == BOOL and op[0].dtype != BOOL:
        return ~op.term(0).map("equal", 0)
    return op.term(0).cast(op.output.dtype)


@converts("BITCAST")
def bitcast(op: OperatorCall) -> Term:
    source, target = op[0].dtype, op.output.dtype
    if source != target and not (source.itemsize == target.itemsize and {source.kind, target.kind} == {"i", "u"}):
        raise UnsupportedError(f"from {source} to {target} (supported: a change of sign)")
    return op.term(0).cast(target)

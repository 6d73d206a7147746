"""Between a tensor's codes and what they stand for, and the activations that operators fuse."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tflite import ActivationFunctionType as Activation

from weebill.formats.block_matrix import MIN_WEIGHTS
from weebill.formats.terms import Term
from weebill.formats.tflite.fixed_point import round_away
from weebill.formats.tflite.operation import OperatorCall
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir.graph import Value
from weebill.ir.ops import Dequantize, Quantize, Requantization, Table
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BYTES, FLOAT16, FLOAT32, INT32, every_code, limits
from weebill.ir.ops.requantization import MAX_SCALE
from weebill.support.errors import UnsupportedError
from weebill.support.limits import MAX_RANK

UNBOUNDED = -np.inf, np.inf
RANGES = {
    Activation.NONE: UNBOUNDED,
    Activation.RELU: (0.0, np.inf),
    Activation.RELU_N1_TO_1: (-1.0, 1.0),
    Activation.RELU6: (0.0, 6.0),
}


def dequantized(b: Builder, x: Value, tensor: TfliteTensor) -> Term:
    """Real numbers. Unquantized integers stay as they are."""
    if not tensor.has_scale:
        return Term(b, b.cast(x, FLOAT32) if x.dtype == FLOAT16 else x)
    scale, zero = tensor.broadcast(tensor.scales).astype(FLOAT32), tensor.broadcast(tensor.zeros).astype(x.dtype)
    if x.data is not None:
        return Term(b, b.constant(Dequantize().evaluate(x.data, scale, zero)))
    return Term(b, b.elementwise(Dequantize(), x, b.constant(scale), b.constant(zero)))


def real(op: OperatorCall, index: int) -> Term:
    tensor, value = op.input(index)
    is_plain = value.dtype.kind != "f" and not tensor.is_quantized
    return op.term(index) if is_plain else dequantized(op.b, value, tensor)


def real_matrix(op: OperatorCall, index: int) -> Value:
    """Like `real`, but a large constant is dequantized by nodes, so that a product or a lookup can keep its codes."""
    tensor, value = op.input(index)
    is_large = value.data is not None and value.data.size >= MIN_WEIGHTS and value.rank <= MAX_RANK // 2
    return blocked.dequantized(op.b) if is_large and (blocked := tensor.blocked) else real(op, index).value


def encoded(y: Term, tensor: TfliteTensor) -> Term:
    """Real numbers in a tensor's own type."""
    if not tensor.has_scale or y.value.dtype != FLOAT32:
        return y.cast(tensor.dtype) if tensor.dtype.kind == y.value.dtype.kind == "f" else y
    b = y.b
    scale, zero = b.constant(tensor.broadcast(tensor.scales)), b.constant(tensor.broadcast(tensor.zeros), tensor.dtype)
    return Term(b, b.elementwise(Quantize("away"), y.value, scale, zero))


def centred(op: OperatorCall, index: int) -> Term:
    """An input's codes less their zero point, in int32."""
    return op.term(index).cast(INT32) - op.tensor(index).zero


def code_range(tensor: TfliteTensor, bounds: tuple[float, float] = UNBOUNDED) -> tuple[int, int]:
    """The codes nearest to two real bounds."""
    steps = round_away(np.array(bounds, np.float32) / tensor.scale32).astype(np.float64)
    low, high = np.clip(steps + tensor.zero, *limits(tensor.dtype))
    return int(low), int(high)


def narrowed(steps: Term, tensor: TfliteTensor, bounds: tuple[float, float] = UNBOUNDED) -> Term:
    """int32 multiples of a tensor's scale, as its codes."""
    return (steps + tensor.zero).clip(*code_range(tensor, bounds)).cast(tensor.dtype)


def fused_range(op: OperatorCall) -> tuple[float, float]:
    activation = op.options["FusedActivationFunction"]
    if activation not in RANGES:
        raise UnsupportedError(f"fused activation {activation} (supported: RELU, RELU6, RELU_N1_TO_1)")
    return RANGES[activation]


def activated(op: OperatorCall, y: Term) -> Term:
    """`y` after the operator's fused activation."""
    if y.value.dtype.kind == "f":
        is_tanh = op.options["FusedActivationFunction"] == Activation.TANH
        return y.map("tanh") if is_tanh else y.clip(*fused_range(op))
    low, high = code_range(op.output, fused_range(op)) if op.output.is_quantized else fused_range(op)
    return per_code(y, lambda codes: codes.clip(low, high))


def requantization(
    scale: Any, tensor: TfliteTensor, bounds: tuple[float, float] = UNBOUNDED, rounding: str = "double"
) -> Requantization:
    low, high = code_range(tensor, bounds)
    return Requantization(rounding, np.asarray(scale, np.float64), tensor.zero, low, high, tensor.dtype)


def tabulated(x: Term, entries: np.ndarray) -> Term:
    codes = every_code(x.value.dtype)
    if entries.dtype == codes.dtype and np.array_equal(entries, codes):
        return x
    return Term(x.b, x.b.add(Table(entries), x.value))


def per_code(x: Term, formula: Callable[[Term], Term]) -> Term:
    """An elementwise formula. From 8 bits to 8 bits it is a table."""
    if x.value.dtype in BYTES:
        entries = formula(Term(x.b, x.b.constant(every_code(x.value.dtype)))).value.data
        if entries is not None and entries.dtype in BYTES:
            return tabulated(x, entries)
    return formula(x)


def in_steps(op: OperatorCall, formula: Callable[[Term], Term], bounds: tuple[float, float] = UNBOUNDED) -> Term:
    """A unary operator whose formula maps int32 steps of the input's scale to steps of the output's."""
    zero = op.tensor(0).zero
    return per_code(op.term(0), lambda codes: narrowed(formula(codes.cast(INT32) - zero), op.output, bounds))


def _inverse(scale: np.float32) -> np.floating:
    """In float32, unless that overflows."""
    return 1 / scale if np.isfinite(1 / scale) else 1 / np.float64(scale)


def rescaled_to_output(op: OperatorCall, x: Value, tensor: TfliteTensor) -> Value:
    """For operators that only move codes: `x`, which is quantized as `tensor` is, in the output's scale."""
    target = op.output
    if not (tensor.is_quantized and target.is_quantized) or tensor.quantization == target.quantization:
        return x
    if x.dtype not in BYTES:
        steps = Term(op.b, x).cast(INT32) - tensor.zero
        return narrowed(steps.rescaled(tensor.scale / target.scale), target).value
    ratio = np.float32(min(tensor.scale * float(_inverse(target.scale32)), MAX_SCALE))
    rescaled = round_away(every_code(x.dtype) * ratio - tensor.zero * ratio)
    return tabulated(Term(op.b, x), np.clip(rescaled + target.zero, *limits(x.dtype)).astype(x.dtype)).value

"""The table of elementwise functions. A row gives the graph its `Map`, the file its opcode, and each back end its code.

The build generates the runtime's C and shaders from it, with only the standard library.
"""

from __future__ import annotations

import contextlib
import enum
import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

with contextlib.suppress(ImportError):  # only `evaluate` needs it
    import numpy as np


@dataclass(frozen=True)
class Function:
    """Its code is an expression for each kind of number, over the operands `a`, `b` and `c`.

    An instruction also holds the two floats `first` and `second`, or one `constant` of 64 bits.
    """

    opcode: int  # it stands in .wb files, so it is never changed or reused
    name: str
    kinds: str = ""  # the NumPy kinds that a Map of it takes, of f, i, u and b. With none, only lowering emits it
    meaning: str | Callable[..., Any] = ""  # a NumPy function, or its name
    float32: str = ""  # C, for firmware, and for the runtime if there is no `vector`. It may call runtime/shared
    _: KW_ONLY
    float64: str = ""  # C, if it is not `float32` with each suffix f dropped
    integer: str = ""  # C, on int64_t
    vector: str = ""  # C, over the functions of runtime/simd/generic/math.h
    strip: str = ""  # in place of `vector`, a call of a kernel with its own loops in runtime/simd/generic
    half: str = ""  # C, over the float16 vectors of runtime/simd/half_neon.c. Without it, float32 is used
    shader: str = ""  # GLSL, on vec4. Without it, the function stays on the CPU
    onnx: str = ""  # the operator that the ONNX writer emits, if it is not the name with a capital
    opset: int = 0  # the first that has that operator, if it is newer than the writer's own
    gives_bool: bool = False
    may_overflow: bool = False  # so an integer result must be wrapped to its type

    @property
    def arity(self) -> int:
        return len(set(re.findall(r"\b[abc]\b", self.float32 or self.integer)))

    def evaluate(self, *inputs: np.ndarray) -> Any:
        function = getattr(np, self.meaning) if isinstance(self.meaning, str) else self.meaning
        return function(*inputs)


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers round toward zero, and a division by zero gives 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), (np.abs(a) == 1) * np.power(a, b & 1))


def multiply_double_rounding(x: np.ndarray, multiplier: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The `double` rounding rule on int32 values. The left shift wraps, as it does on a device."""
    shift = np.asarray(shift, np.int64)
    left, right = np.maximum(shift, 0), np.maximum(-shift, 0)
    shifted = np.asarray(np.asarray(x, np.int64) << left).astype(np.int32).astype(np.int64)
    high = np.minimum((shifted * multiplier + (1 << 30)) >> 31, 2**31 - 1)
    return (high + ((1 << right) >> 1) - ((high < 0) & (right > 0))) >> right


# fmt: off
TABLE = (
    Function(0, "fill", float32="first", float64="constant", integer="constant", vector="first", shader="vec4(first)"),
    Function(1, "copy", float32="a", integer="a", vector="a", shader="a"),
    Function(2, "affine", float32="a * first + second",
             vector="vf_fma(a, first, second)", half="vf_fma(a, first, second)", shader="a * first + second"),
    Function(3, "clamp", float32="wb_float_clamp(a, first, second)", vector="vf_clamp(a, first, second)",
             half="vf_clamp(a, first, second)", shader="clamped(a, first, second)"),
    Function(4, "leaky", float32="a < 0 ? a * first : a",
             vector="vf_if_less(a, zero, vf_mul(a, first), a)", shader="choose(is_negative(a), a * first, a)"),
    Function(5, "wrap", integer="wrapped(a, (int32_t)constant)"),  # to the type that the constant names

    Function(6, "add", "fiu", "add", "a + b", integer="(uint64_t)a + (uint64_t)b", may_overflow=True,
             vector="vf_add(a, b)", half="vf_add(a, b)", shader="a + b"),
    Function(7, "sub", "fiu", "subtract", "a - b", integer="(uint64_t)a - (uint64_t)b", may_overflow=True,
             vector="vf_sub(a, b)", shader="a - b"),
    Function(8, "mul", "fiu", "multiply", "a * b", integer="(uint64_t)a * (uint64_t)b", may_overflow=True,
             vector="vf_mul(a, b)", half="vf_mul(a, b)", shader="a * b"),
    Function(9, "div", "fiu", _divide, "a / b", integer="wb_quotient(a, b)", may_overflow=True,
             vector="vf_div(a, b)", shader="a / b"),
    Function(10, "min", "fiub", "minimum", "wb_float_min(a, b)", float64="isnan(a) || a < b ? a : b",
             integer="a < b ? a : b", vector="vf_if_equal(a, a, vf_min(a, b), a)", shader="smaller(a, b)"),
    Function(11, "max", "fiub", "maximum", "wb_float_max(a, b)", float64="isnan(a) || a > b ? a : b",
             integer="a > b ? a : b", vector="vf_if_equal(a, a, vf_max(a, b), a)", shader="larger(a, b)"),
    Function(12, "prelu", "f", lambda a, b: np.where(a < 0, a * b, a), "a < 0 ? a * b : a", onnx="PRelu",
             vector="vf_if_less(a, zero, vf_mul(a, b), a)", shader="choose(is_negative(a), a * b, a)"),
    Function(13, "equal", "fiub", "equal", "a == b", integer="a == b", gives_bool=True,
             vector="vf_if_equal(a, b, one, zero)", shader="vec4(equal(a, b))"),
    Function(14, "less", "fiub", "less", "a < b", integer="a < b", gives_bool=True,
             vector="vf_if_less(a, b, one, zero)", shader="vec4(lessThan(a, b))"),
    Function(15, "less_equal", "fiub", "less_equal", "a <= b", integer="a <= b", gives_bool=True, onnx="LessOrEqual",
             vector="vf_if_equal(a, b, one, vf_if_less(a, b, one, zero))", shader="vec4(lessThanEqual(a, b))"),
    Function(16, "where", "fiub", "where", "a != 0 ? b : c", integer="a ? b : c",  # a is bool
             vector="vf_if_equal(a, zero, c, b)", shader="choose(equal(a, vec4(0)), c, b)"),
    Function(17, "neg", "fiu", "negative", "-a", integer="0 - (uint64_t)a", may_overflow=True,
             vector="vf_neg(a)", shader="-a"),
    Function(18, "abs", "fiu", "abs", "fabsf(a)", integer="a < 0 ? 0 - (uint64_t)a : (uint64_t)a", may_overflow=True,
             vector="vf_abs(a)", shader="abs(a)"),
    Function(19, "sign", "fiu", "sign", "a < 0 ? -1 : a > 0 ? 1 : a", integer="(a > 0) - (a < 0)",
             vector="vf_if_less(a, zero, vf_splat(-1), vf_if_less(zero, a, one, a))",
             shader="choose(isnan(a), a, sign(a))"),
    Function(20, "sqrt", "f", "sqrt", "sqrtf(a)", vector="vf_sqrt(a)", shader="sqrt(a)"),
    Function(21, "floor", "f", "floor", "floorf(a)", vector="vf_floor(a)", shader="floor(a)"),
    Function(22, "ceil", "f", "ceil", "ceilf(a)", vector="vf_neg(vf_floor(vf_neg(a)))", shader="ceil(a)"),
    Function(23, "round", "f", "rint", "rintf(a)", vector="vf_round(a)", shader="roundEven(a)"),  # ties to even
    Function(24, "round_away", float32="roundf(a)",
             vector="vf_round_away(a)", shader="with_sign(floor(abs(a) + 0.49999997), a)"),

    Function(25, "exp", "f", "exp", "expf(a)", vector="vf_exp(a)", shader="exp(a)"),
    Function(26, "sigmoid", "f", _sigmoid, "1 / (1 + expf(-a))",
             strip="activate(WB_OPCODE_SIGMOID, slots, rows, columns)", shader="sigmoid(a)"),
    Function(27, "tanh", "f", "tanh", "tanhf(a)",
             strip="activate(WB_OPCODE_TANH, slots, rows, columns)", shader="hyperbolic_tangent(a)"),
    Function(28, "erf", "f", _erf, "erff(a)", vector="vf_erf(a)", shader="erf(a)"),
    Function(29, "silu", "f", lambda a: a * _sigmoid(a), "a * (1 / (1 + expf(-a)))",
             strip="activate(WB_OPCODE_SILU, slots, rows, columns)", half="vf_silu(a)", shader="a * sigmoid(a)"),
    Function(30, "gelu", "f", lambda a: 0.5 * a * (1 + _erf(a / math.sqrt(2))),
             "0.5f * a * (1 + erff(a * 0.70710678f))", float64="0.5 * a * (1 + erf(a / sqrt(2)))",
             strip="activate(WB_OPCODE_GELU, slots, rows, columns)", shader="gelu(a)"),
    Function(31, "hard_swish", "f", lambda a: a * np.clip(a / 6 + 0.5, 0, 1),
             "a * wb_float_clamp(a * (1 / 6.0f) + 0.5f, 0, 1)", float64="a * (a < -3 ? 0 : a > 3 ? 1 : a / 6 + 0.5)",
             vector="vf_hard_swish(a)", half="vf_hard_swish(a)", shader="a * clamp(a * (1.0 / 6) + 0.5, 0, 1)",
             onnx="HardSwish", opset=14),
    Function(32, "log", "f", "log", "logf(a)", vector="vf_log(a)", shader="log(a)"),
    Function(33, "softplus", "f", lambda a: np.logaddexp(a, 0), "(a > 0 ? a : 0) + log1pf(expf(-fabsf(a)))",
             vector="vf_softplus(a)", shader="softplus(a)"),

    # Vulkan promises too little accuracy for a shader of these.
    Function(34, "sin", "f", "sin", "sinf(a)", strip="sines(0, slots, rows, columns)"),
    Function(35, "cos", "f", "cos", "cosf(a)", strip="sines(1, slots, rows, columns)"),
    Function(36, "tan", "f", "tan", "tanf(a)"),
    Function(37, "asin", "f", "arcsin", "asinf(a)"),
    Function(38, "acos", "f", "arccos", "acosf(a)"),
    Function(39, "atan", "f", "arctan", "atanf(a)"),
    Function(40, "sinh", "f", "sinh", "sinhf(a)"),
    Function(41, "cosh", "f", "cosh", "coshf(a)"),
    Function(42, "asinh", "f", "arcsinh", "asinhf(a)"),
    Function(43, "acosh", "f", "arccosh", "a < 1 ? NAN : acoshf(a)"),  # musl misses some negative numbers
    Function(44, "atanh", "f", "arctanh", "atanhf(a)"),

    Function(45, "pow", "fiu", _power, "powf(a, b)", integer="wb_power(a, b)", may_overflow=True,
             shader="vec4(power(a.x, b.x), power(a.y, b.y), power(a.z, b.z), power(a.w, b.w))"),
    Function(46, "mod", "fiu", "mod", "wb_float_mod(a, b)", float64="double_mod(a, b)", integer="wb_mod(a, b)"),
    Function(47, "fmod", "fiu", "fmod", "fmodf(a, b)", integer="wb_remainder(a, b)", onnx="Mod"),
    Function(48, "atan2", "f", "arctan2", "atan2f(a, b)"),
    Function(49, "and", "iub", "bitwise_and", integer="a & b"),
    Function(50, "or", "iub", "bitwise_or", integer="a | b"),
    Function(51, "xor", "iub", "bitwise_xor", integer="a ^ b"),
    Function(52, "shift_left", "iu", "left_shift", integer="(uint64_t)b < 64 ? (uint64_t)a << b : 0",
             may_overflow=True),
    Function(53, "shift_right", "iu", "right_shift", integer="a >> ((uint64_t)b < 64 ? b : 63)"),
    Function(54, "multiply_q31", "i", multiply_double_rounding, integer="wb_multiply_q31(a, b, c)", may_overflow=True),

    # The product is rounded, so that it gives the bits of the instructions that it stands for.
    Function(55, "multiply_add", float32="wb_float_clamp(a * b + c, first, second)",
             vector="vf_clamp(vf_add(vf_rounded_mul(a, b), c), first, second)",
             half="vf_clamp(vf_fma(a, b, c), first, second)", shader="clamped(a * b + c, first, second)"),
)
# fmt: on

FUNCTIONS = {function.name: function for function in TABLE if function.kinds}  # those that a Map can name
BY_OPCODE = {function.opcode: function for function in TABLE}
_OPCODES = [(function.name.upper(), function.opcode) for function in TABLE]
Opcode: Any = enum.unique(enum.IntEnum("Opcode", _OPCODES))  # type: ignore[type-var]

"""Elementwise operators between real numbers and their integer codes."""

import numpy as np

from weebill.ir.functions import FUNCTIONS, multiply_double_rounding
from weebill.ir.graph import Conditions, Quantization, TensorType, Value
from weebill.ir.ops.dtypes import FLOAT32, QUANTIZED, limits
from weebill.ir.ops.elementwise import Elementwise
from weebill.ir.ops.requantization import Requantization, fixed_point


class Quantize(Elementwise):
    """(x, scale, zero) -> `round(x / scale) + zero`, saturated to the type of `zero`."""

    ties: str = "even"  # ONNX's; or "away" from zero, TFLite's and ncnn's

    def infer(self, check: Conditions, x: Value, scale: Value, zero: Value) -> TensorType:
        check.require(x.dtype == scale.dtype == FLOAT32 and zero.dtype.kind in "iu", "it quantizes float32 to integers")
        check.require(self.ties in ("even", "away"), 'ties must be "even" or "away"')
        return self.broadcast(check, zero.dtype, x, scale, zero)

    def evaluate(self, x: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
        steps = np.asarray(x / scale, np.float64)
        rounded = np.rint(steps) if self.ties == "even" else np.trunc(steps + np.copysign(0.5, steps))
        return np.clip(rounded + zero, *limits(zero.dtype))


class Dequantize(Elementwise):
    """(x, scale, zero) -> `(x - zero) * scale` in float32."""

    folds_on_import = False  # or quantized weights would turn to floats before a pass sees them

    def infer(self, check: Conditions, x: Value, scale: Value, zero: Value) -> TensorType:
        holds = x.dtype.kind in "iu" and zero.dtype == x.dtype and scale.dtype == FLOAT32
        check.require(holds, "it takes integers, a float32 scale and a zero point of the integers' type")
        return self.broadcast(check, FLOAT32, x, scale, zero)

    def evaluate(self, x: np.ndarray, scale: np.ndarray, zero: np.ndarray) -> np.ndarray:
        return (x.astype(np.float32) - zero.astype(np.float32)) * scale


class QuantizedArithmetic(Elementwise):
    """Add, sub or mul of `a - zeros[0]` and `b - zeros[1]`, then the requantization, which has one scale.

    Add and sub first bring both to one scale. Under `float` rounding, each is multiplied by its float32 scale.
    Under `double` rounding, each is shifted left and multiplied by its scale by that rule, as TFLite does.
    """

    function: str
    zeros: tuple[int, int]
    requantization: Requantization
    scales: tuple[float, float] = (1.0, 1.0)
    left_shift: int = 0

    def infer(self, check: Conditions, a: Value, b: Value) -> TensorType:
        check.require(self.function in ("add", "sub", "mul"), "the function must be add, sub or mul")
        check.require(a.dtype in QUANTIZED and b.dtype in QUANTIZED, "it takes 8-bit or int16 inputs")
        check.require(self.requantization.rounding in ("double", "float"), "the rounding must be double or float")
        return self.broadcast(check, self.requantization.result_dtype(check), a, b)

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        terms = [x.astype(np.int64) - zero for x, zero in zip(inputs, self.zeros, strict=True)]
        if self.function != "mul":
            terms = [self._rescaled(term, scale) for term, scale in zip(terms, self.scales, strict=True)]
        return self.requantization.apply(np.asarray(FUNCTIONS[self.function].evaluate(*terms)))

    def _rescaled(self, term: np.ndarray, scale: float) -> np.ndarray:
        if self.requantization.rounding == "float":
            return term.astype(np.float32) * np.float32(scale)
        return multiply_double_rounding(term << self.left_shift, *fixed_point(scale))


def encoded(data: np.ndarray, dtype: np.dtype, given: Quantization) -> np.ndarray:
    """The codes of real numbers."""
    with np.errstate(over="ignore"):
        return Quantize().evaluate(data, np.array(given.scale, FLOAT32), np.array(given.zero, dtype)).astype(dtype)

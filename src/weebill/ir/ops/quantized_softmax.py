"""TFLite's softmax of 8-bit codes, and the fixed-point arithmetic that it is made of."""

import numpy as np

from weebill.ir.graph import Conditions, TensorType, Value
from weebill.ir.ops.dtypes import BYTES, INT32, QUANTIZED, limits
from weebill.ir.ops.movement import AlongAxis

Q31_ONE = 2**31 - 1


def q31_product(a: np.ndarray | int, b: np.ndarray | int) -> np.ndarray:
    """`a * b / 2**31`, rounded half up."""
    return (np.asarray(a, np.int64) * b + (1 << 30)) >> 31


def rounding_shift(x: np.ndarray, bits: np.ndarray | int) -> np.ndarray:
    """`x / 2**bits`, rounded half away from zero."""
    return np.sign(x) * ((np.abs(x) + ((1 << bits) >> 1)) >> bits)


def two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """`2 / (1 + x)` in Q29, for x from 0 to 1 in Q31: three Newton steps from the line 48/17 - 32/17 * half."""
    half = (x + (1 << 31)) >> 1
    estimate = 1515870810 + q31_product(half, -1010580540)
    for _ in range(3):
        estimate = estimate + 4 * q31_product(estimate, (1 << 29) - q31_product(half, estimate))
    return estimate


def reciprocal(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For positive integers: (`2**top / x` in Q31, top), where `top` is the position of the highest set bit."""
    top = np.frexp(x)[1].astype(np.int64) - 1
    fraction = ((x << np.maximum(31 - top, 0)) >> np.maximum(top - 31, 0)) - (1 << 31)
    return np.minimum(2 * two_over_one_plus(fraction), Q31_ONE), top


class QuantizedSoftmax(AlongAxis):
    """`powers[max - x]` is the element's exponential in Q31; the first is about 1, and none is negative.

    The results span the whole range of `dtype`: its lowest value stands for 0, and one above its highest for 1.
    """

    powers: np.ndarray
    dtype: np.dtype

    def infer(self, check: Conditions, x: Value) -> TensorType:
        self.check_axis(check, x)
        check.require(x.dtype in BYTES and self.dtype in QUANTIZED, "it maps 8-bit inputs to 8 bits or int16")
        check.require((self.powers.dtype, self.powers.shape) == (INT32, (256,)), "powers must be 256 int32 numbers")
        check.require(self.powers[0] >= 1 << 30 and self.powers.min() >= 0, "powers must fall from 1 to 0 in Q31")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        x = x.astype(np.int64)
        powers = self.powers[x.max(self.axis, keepdims=True, initial=-128) - x].astype(np.int64)
        total = rounding_shift(powers, 12).sum(self.axis, keepdims=True)  # in Q19
        inverse, top = reciprocal(total)
        steps = rounding_shift(q31_product(inverse, powers), top + 12 - 8 * self.dtype.itemsize)
        low, high = limits(self.dtype)
        return np.minimum(steps + low, high)

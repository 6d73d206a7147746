"""From an integer accumulator back to a narrow type, by the source format's own rounding rule."""

from dataclasses import dataclass

import numpy as np

from weebill.ir.functions import multiply_double_rounding
from weebill.ir.graph import Conditions, Dim

ROUNDINGS = ("double", "single", "wide", "float")
MAX_SCALE = 2.0**17  # it takes any sum but 0 beyond the range of int16, so a larger one gives the same codes


@dataclass(frozen=True, eq=False)
class Requantization:
    """`clip(round(accumulator * scale) + zero, low, high)`, where `rounding` says how to round:

    double  TFLite's: a Q31 multiplication that rounds half up, then a shift that rounds half away from zero
    single  the same Q31 multiplier, rounded once, half up
    wide    TFLite's for 64-bit accumulators: the multiplier cut to Q15, rounded once, half up
    float   ONNX's: a float32 product, ties to even
    """

    rounding: str
    scale: np.ndarray  # float64: one number, or one for each channel of the last axis
    zero: int
    low: int
    high: int
    dtype: np.dtype

    def __post_init__(self) -> None:
        if self.rounding != "float" and np.any(np.abs(self.scale) > MAX_SCALE):
            object.__setattr__(self, "scale", np.asarray(np.clip(self.scale, -MAX_SCALE, MAX_SCALE)))

    def result_dtype(self, check: Conditions, channels: Dim = 1) -> np.dtype:
        """For a shape rule. It checks the fields, which a text file can set to anything."""
        check.require(np.size(self.scale) in (1, channels), "the requantization needs one scale, or one a channel")
        check.require(np.dtype(self.dtype).kind in "iu", f"it cannot requantize to {self.dtype}")
        return self.dtype

    def apply(self, accumulator: np.ndarray) -> np.ndarray:
        if self.rounding == "float":
            rounded = np.rint(accumulator.astype(np.float32) * np.asarray(self.scale, np.float32))
        elif self.rounding == "double":
            multiplier, shift = fixed_point(self.scale)
            bound = saturation_bound(shift)
            rounded = multiply_double_rounding(np.clip(accumulator, -bound, bound), multiplier, shift)
        else:
            multiplier, right_shift = self.single_step()
            rounded = (accumulator.astype(np.int64) * multiplier + (1 << (right_shift - 1))) >> right_shift
        return np.clip(rounded + self.zero, self.low, self.high).astype(self.dtype)

    def single_step(self) -> tuple[np.ndarray, np.ndarray]:
        """The multiplier and right shift of the `single` and `wide` rules."""
        multiplier, shift = fixed_point(self.scale)
        if self.rounding == "wide":
            excess = np.maximum(shift - 14, 0)  # the shift to the right must be at least 1
            return np.minimum((multiplier + (1 << 15)) >> 16, 0x7FFF) << excess, 15 - shift + excess
        return multiplier, 31 - shift


def fixed_point(scale: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The Q31 multiplier and the left shift with `scale = multiplier * 2**(shift - 31)`, as TFLite picks them."""
    mantissa, shift = np.frexp(np.asarray(scale, np.float64))
    multiplier = (np.sign(mantissa) * np.floor(np.abs(mantissa) * 2.0**31 + 0.5)).astype(np.int64)
    carried = multiplier == 1 << 31
    multiplier, shift = np.where(carried, 1 << 30, multiplier), shift.astype(np.int64) + carried
    vanishes = shift < -31
    return np.where(vanishes, 0, multiplier), np.where(vanishes, 0, shift)


def saturation_bound(shift: np.ndarray | int) -> np.ndarray:
    """The largest sum that can be shifted left in int32. Its result is already far beyond any code."""
    return np.asarray((2**31 - 1) >> np.maximum(shift, 0))

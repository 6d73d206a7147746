"""TFLite's fixed-point transcendental functions, bit for bit. Those on arrays fill tables; those on
terms can also run on the device."""

import math

import numpy as np

from weebill.formats.terms import Term
from weebill.ir.functions import multiply_double_rounding
from weebill.ir.ops.quantized_softmax import Q31_ONE, q31_product, rounding_shift, two_over_one_plus
from weebill.ir.ops.requantization import fixed_point


def round_away(x: np.ndarray | np.floating) -> np.ndarray:
    """C's `round`, which keeps the type."""
    return np.trunc(np.asarray(x, np.float64) + np.copysign(0.5, x)).astype(x.dtype)


def _q31(number: float) -> int:
    return round(number * 2**31)


def exp_of_negative(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """In Q31: a series for the last quarter of x, times a constant for each higher bit."""
    quarter = 1 << (29 - integer_bits)
    rest = (x & (quarter - 1)) - quarter
    offset = (rest << integer_bits) + _q31(1 / 8)
    square = q31_product(offset, offset)
    higher = rounding_shift(q31_product(square, square), 2) + q31_product(square, offset)
    series = offset + rounding_shift(q31_product(higher, _q31(1 / 3)) + square, 1)
    centre = _q31(math.exp(-1 / 8))
    result = centre + q31_product(centre, series)
    for bit in range(integer_bits + 2):
        result = np.where((rest - x) & (quarter << bit), q31_product(result, _q31(math.exp(-(2**bit) / 4))), result)
    return np.where(x == 0, Q31_ONE, result)


def _widened(x: np.ndarray, scale: float, integer_bits: int) -> tuple[np.ndarray, np.ndarray, int]:
    """`x * scale` in fixed point; `|x|`; and the largest `|x|` that is sure to fit."""
    multiplier, shift = fixed_point(min(scale * 2.0 ** (31 - integer_bits), Q31_ONE))
    radius = math.floor((2**integer_bits - 1) * 2.0 ** (31 - integer_bits - int(shift)))
    return multiply_double_rounding(x, multiplier, shift), np.abs(x), radius


def softmax_exponents(scale: float) -> np.ndarray:
    """`-distance * scale` in Q26, for each distance below the maximum that TFLite does not skip."""
    wide, distance, radius = _widened(-np.arange(256), scale, 5)
    return wide[distance <= radius]


def softmax_powers(scale: float) -> np.ndarray:
    powers = exp_of_negative(softmax_exponents(scale), 5)
    return np.pad(powers, (0, 256 - len(powers))).astype(np.int32)


def logistic_steps(x: np.ndarray, scale: float) -> np.ndarray:
    """The logistic function of `x * scale`, in steps of 1/256."""
    wide, distance, radius = _widened(x, scale, 4)
    upper = np.minimum(2 * two_over_one_plus(exp_of_negative(-np.abs(wide), 4)), Q31_ONE)
    exact = np.select([wide > 0, wide < 0], [upper, Q31_ONE - upper], 1 << 30)
    return np.where(distance < radius, rounding_shift(exact, 23), np.where(x > -radius, 256, 0))


def tanh_steps(x: np.ndarray, scale: float) -> np.ndarray:
    """The tanh of `x * scale`, in steps of 1/128."""
    wide, distance, radius = _widened(x, scale, 4)
    upper = np.minimum(4 * (two_over_one_plus(exp_of_negative(-np.abs(wide), 5)) - (1 << 29)), Q31_ONE)
    return np.where(distance < radius, rounding_shift(np.sign(wide) * upper, 24), np.where(x > -radius, 128, -128))


def hard_swish_steps(x: np.ndarray, scale: np.floating, output_scale: np.floating) -> np.ndarray:
    """The hard swish of `x * scale`, in steps of the output's scale. TFLite computes it in 16 bits."""

    def q15(ratio: np.floating) -> tuple[int, int]:
        multiplier, shift = fixed_point(min(float(ratio), 2.0**31))
        return min((int(multiplier) + (1 << 15)) >> 16, 0x7FFF), min(int(shift), 31)

    def saturated(y: np.ndarray) -> np.ndarray:
        return y.clip(-32768, 32767)

    fine, fine_scale = x << 7, scale / 128
    multiplier, shift = q15(fine_scale / np.float32(3 / 32768))
    ramp = (saturated(fine << max(shift - 1, 0)) * multiplier + (1 << 14)) >> 15
    ramp = saturated(2 * ramp) if shift > 0 else rounding_shift(ramp, -shift)
    multiplier, shift = q15(fine_scale / output_scale)
    product = ((ramp + (1 << 15)) >> 1) * ((fine * multiplier + (1 << 14)) >> 15)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return truncated << shift if shift > 0 else rounding_shift(truncated, -shift)


def inverse_square_root(x: Term) -> tuple[Term, Term]:
    """The Q31 multiplier and left shift of `1 / sqrt(x)`, by five Newton steps on x brought to 28 or 29 bits."""
    trivial, x = x < 2, x.map("max", 2)
    pairs = (28 - x.highest_bit()) >> 1
    left = pairs * 2
    halved = (x << left.map("max", 0)) >> (1 - left.map("min", 0))
    quartered = (halved + 1) >> 1
    root = Term(x.b, x.b.constant(1 << 28, np.int32))
    for _ in range(5):
        cube = root.times_q31(root).times_q31(root) << 6
        root = (root.times_q31(3 << 27) - quartered.times_q31(cube)) << 3
    shift = pairs - 11
    multiplier = root.times_q31(_q31(math.sqrt(0.5))) << shift.map("max", 0)
    return trivial.choose(Q31_ONE, multiplier), trivial.choose(0, shift.map("min", 0))


def _one_over_one_plus(x: Term) -> Term:
    """In Q31, for x from 0 to 1, by the steps of `two_over_one_plus`."""
    half = (x >> 1) + (1 << 30)
    estimate = half.times_q31(-_q31(8 / 17)) + _q31(12 / 17)
    for _ in range(3):
        estimate += estimate.times_q31((1 << 29) - half.times_q31(estimate)) << 2
    return _doubled(estimate)


def _doubled(x: Term) -> Term:
    return (x < 1 << 30).choose(x << 1, Q31_ONE)


def logarithm(x: Term) -> Term:
    """From Q19, at least 1, to Q26: a whole number of half octaves, and a rational function of the rest."""
    root, fourth_root = _q31(0.5**0.5), _q31(0.5**0.25)
    top, lower_top = x.highest_bit(), x.times_q31(root).highest_bit()
    lifted = x << (29 - lower_top)
    rest = _doubled((x << (30 - top)).times_q31(root)).map("min", _doubled(lifted))
    octaves = (((top - 19) << 25) + (1 << 23)).map("max", ((lower_top - 18) << 25) - (1 << 23))
    mean, gap = ((rest - fourth_root + 1) >> 1) + fourth_root, (rest - fourth_root) << 1
    square, gain = gap.times_q31(gap), 2**0.25
    above = gap.times_q31(rest) + gap.times_q31(square).times_q31(_q31(11 / 240 * gain))
    series = gap + square.times_q31(_q31(gain / 20)) + _q31(2 / gain - gain)
    below = mean.times_q31(series) + gap.times_q31(_q31(gain / 4))
    return (octaves.times_q31(_q31(math.log(2))) + above.rounding_shift(6).times_q31(_one_over_one_plus(below))) << 1

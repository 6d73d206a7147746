"""Finds the float32 scales from which Vela derives just the multipliers that an operator has.

A TFLite file holds no multipliers, and Vela computes some in float32 where tflite-micro uses float64. So the source's
own scales are only the first guess. Each function follows Vela's formula, and gives None if no guess will do.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from weebill.backends.ethos.shapes import unshaped
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Cast, MaxPool, QuantizedArithmetic, Reduce, Requantization, Resize
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT32, QUANTIZED, limits, reach
from weebill.ir.ops.requantization import fixed_point
from weebill.passes.match import clamp_behind, made_by, mapped

# The quotient of two float32 numbers hits a given Q31 multiplier about once in 200 tries.
_DIVISORS = np.random.default_rng(0).uniform(1, 2, 1 << 13).astype(FLOAT32).astype(np.float64)
_SUM_ROUNDS = 64
_TINY = 2.0**-40  # takes any sum to 0, as a scale of 0 would


class Rescaling(NamedTuple):
    """`clip(multiply_q31(sum(x) + offset, multiplier, shift) + zero, low, high)`: a mean, or a change of format."""

    x: Value
    axes: tuple[int, ...]
    offset: int
    multiplier: int
    shift: int
    zero: int
    low: int
    high: int

    @property
    def terms(self) -> int:
        return dims.as_int(dims.product(self.x.shape[axis] for axis in self.axes))

    @property
    def scale(self) -> float:
        return self.multiplier * 2.0 ** (self.shift - 31)

    @property
    def input_zero(self) -> int | None:
        zero, rest = divmod(-self.offset, self.terms)
        low, high = limits(self.x.dtype)
        return zero if not rest and low <= zero <= high else None


def rescaling_behind(y: Value) -> Rescaling | None:
    """The graph has it as a chain of nodes in int32."""
    if not (cast := made_by(y, Cast)) or cast.x.dtype != INT32 or y.dtype not in QUANTIZED:
        return None
    clamp, (lowest, highest) = clamp_behind(unshaped(cast.x)), limits(y.dtype)
    scaled, zero = _less_constant(clamp.x)
    multiplier, shift = 1 << 30, 1
    if (product := mapped(scaled, "multiply_q31")) and all(x.scalar is not None for x in product.inputs[1:]):
        scaled, multiplier, shift = product.x, product.inputs[1].scalar, product.inputs[2].scalar
    total, offset = _less_constant(scaled)
    summed = made_by(total, Reduce)
    source = summed if summed and summed.op.function == "sum" else made_by(total, Cast)
    if not source or source.x.dtype not in QUANTIZED:
        return None
    if not (lowest <= clamp.low <= clamp.high <= highest and lowest <= zero <= highest and multiplier > 0):
        return None
    axes = summed.op.axes if summed else ()
    return Rescaling(source.x, axes, offset, multiplier, shift, zero, int(clamp.low), int(clamp.high))


def _less_constant(x: Value) -> tuple[Value, int]:
    found = mapped(x := unshaped(x), "add", "sub")
    if not found or (number := found.inputs[1].scalar) is None:
        return x, 0
    return unshaped(found.x), number if found.op.function == "add" else -number


def source_scale(x: Value) -> float:
    """The one that the source model gives it, or else 1."""
    while not x.quantization and (node := x.producer):
        if not node.op.moves_only and not isinstance(node.op, MaxPool | Resize):
            break
        x = node.inputs[0]
    return float(_single(x.quantization.scale)) if x.quantization and x.quantization.scale > 0 else 1.0


def of_convolution(x: Value, y: Value, rule: Requantization) -> tuple[float, np.ndarray, float] | None:
    """Those of the input, the weights and the output."""
    if np.any(rule.scale < 0):
        return None
    wanted = np.maximum(np.ravel(rule.scale), _TINY)

    def guesses() -> Iterator[tuple[float, float]]:
        yield from ((source_scale(x), source_scale(y)), (1.0, 1.0))
        if found := of_quotient(wanted[0]):
            yield 1.0, found[1]

    for before, after in guesses():
        weights = _single(wanted * after / before)
        if weights.all() and _agree(before * weights / after, wanted, rule.rounding == "wide").all():
            return before, weights, after
    return None


def of_quotient(scale: float) -> tuple[float, float] | None:
    dividends = _single(scale * _DIVISORS)
    return _first_hit(dividends, _DIVISORS, _agree(dividends / _DIVISORS, scale))


def of_sum(y: Value, op: QuantizedArithmetic, term_type: np.dtype) -> tuple[float, float, float] | None:
    """Those of the two terms and of the result. Two multipliers must be hit at once, so the search is longer."""
    shift, last = 20 if term_type in BYTES else 15, op.requantization.scale.item()
    if op.left_shift != shift or max(op.scales) != 0.5 or min(*op.scales, last) <= 0:
        return None
    longer = (_single(_DIVISORS + step * 2.0**-20) for step in range(_SUM_ROUNDS))
    for results in itertools.chain([np.array([source_scale(y), 1.0])], longer):
        left, right = (_single(scale * last * 2**shift * results) for scale in op.scales)
        common = 2 * np.maximum(left, right)
        hits = _agree(left / common, op.scales[0]) & _agree(right / common, op.scales[1])
        for at in np.flatnonzero(hits & _agree(common / (results * 2**shift), last)):
            return float(left[at]), float(right[at]), float(results[at])
    return None


def of_product(a: Value, b: Value, op: QuantizedArithmetic) -> float | None:
    """That of one factor, where the other's and the result's are 1. Vela's multiplier has only a float32's digits."""
    rule = op.requantization
    nearest = np.float32(rule.scale.item())
    most = reach(a.dtype, op.zeros[0]) * reach(b.dtype, op.zeros[1])
    for guess in (nearest, *np.nextafter(nearest, np.array([0, np.inf], FLOAT32))):
        other = Requantization("double", np.array(float(guess)), rule.zero, rule.low, rule.high, rule.dtype)
        if guess > 0 and np.array_equal(_thresholds(other, most), _thresholds(rule, most)):
            return float(guess)
    return None


def of_mean(y: Value, found: Rescaling) -> tuple[float, float] | None:
    """Vela, like TFLite, divides the multiplier by the count, after making as much room as the shift allows."""
    if found.input_zero is None or found.x.dtype.itemsize != y.dtype.itemsize:
        return None
    before = np.append(source_scale(found.x), _single(found.scale * found.terms * _DIVISORS))
    after = np.append(source_scale(y), _DIVISORS)
    multiplier, shift = fixed_point(before / after)
    room = np.minimum(found.terms.bit_length() - 1, shift + 31)
    hits = ((multiplier << room) // found.terms == found.multiplier) & (shift - room == found.shift)
    return _first_hit(before, after, hits)


def _thresholds(rule: Requantization, most: int) -> np.ndarray:
    """The least sum that gives each code or more, by bisection. Rules with the same ones give the same bytes."""
    codes = np.arange(rule.low + 1, rule.high + 1)
    low, high = np.full(len(codes), -most), np.full(len(codes), most + 1)
    while (low < high).any():
        middle = (low + high) // 2
        is_enough = (rule.apply(middle) >= codes) | (low == high)
        low, high = np.where(is_enough, low, middle + 1), np.where(is_enough, middle, high)
    return low


def _first_hit(first: np.ndarray, second: np.ndarray, hits: np.ndarray) -> tuple[float, float] | None:
    return (float(first[hits][0]), float(second[hits][0])) if hits.any() else None


def _agree(found: np.ndarray, wanted: np.ndarray | float, in_q15: bool = False) -> np.ndarray:
    (one, its_shift), (other, shift) = fixed_point(found), fixed_point(wanted)
    if in_q15:
        one, other = ((multiplier + (1 << 15)) >> 16 for multiplier in (one, other))
    return (one == other) & (its_shift == shift)


def _single(x: np.ndarray | float) -> np.ndarray:
    return np.asarray(x, FLOAT32).astype(np.float64)

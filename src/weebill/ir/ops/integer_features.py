"""From the energy in each band to sound features, in the arithmetic of tflite-micro. A row is a frame."""

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value
from weebill.ir.ops.dtypes import INT16, INT32, INT64, UINT16, UINT32
from weebill.ir.ops.integer_spectrum import bit_length, columns_of

GAIN_ENTRIES = 125
RATIO_BITS = 12  # of the fraction in PCAN's ratio of signal to noise

_UINT64 = np.dtype(np.uint64)
_WORD = 0xFFFFFFFF
_LN_2 = 45426  # in Q16
_STEPS = np.arange(129) / 128
LOG_CORRECTIONS = np.rint((np.log2(1 + _STEPS) - _STEPS) * 65536).astype(UINT16)  # log2(1 + x) - x, in Q16


class IntegerFeatures(Op):
    """Up to four steps on uint32 [frames, channels], in this order. Its inputs are `x[, shifts][, noise]`.

    - An int64 `x`, read as unsigned, gives its rounded square root, shifted right by the frame's entry of `shifts`.
    - `subtraction` follows each channel's noise from frame to frame, and subtracts it. The last noise is then a second
      output. It holds: the shares of the signal and of the old noise for even channels, the same for odd ones, the
      share of the signal that always remains, the fraction bits of those five, the fraction bits of the noise, and
      whether the noise is held below the signal.
    - `gains` is per-channel energy normalization (PCAN): a parabola for each octave of the noise.
    - `log_scale` multiplies the natural logarithm of the value shifted left by `log_shift`.
    """

    subtraction: tuple[int, ...] = ()
    gains: np.ndarray | None = None
    gain_shift: int = 0
    log_scale: int | None = None
    log_shift: int = 0

    @property
    def takes_noise(self) -> bool:
        return bool(self.subtraction) or self.gains is not None

    def infer(self, check: Conditions, x: Value, *others: Value) -> list[TensorType]:
        noise = TensorType(UINT32, (columns_of(check, x, UINT32, INT64),))
        wanted = [TensorType(INT32, x.shape[:1])] * (x.dtype == INT64) + [noise] * self.takes_noise
        check.require(
            [y.type for y in others] == wanted, "it needs a shift for each frame, or a noise for each channel"
        )
        if rule := self.subtraction:
            holds = len(rule) == 8 and min(rule) >= 0 and max(rule) < 2**31 and max(rule[5:]) < 32
            check.require(holds, "its noise subtraction needs shares that are not negative, and at most 31 bits")
        holds = self.gains is None or (self.gains.dtype, self.gains.shape) == (INT16, (GAIN_ENTRIES,))
        check.require(holds, f"its table of gains must have {GAIN_ENTRIES} int16 entries")
        check.require(0 <= self.gain_shift < 64 and 0 <= self.log_shift < 32, "a shift is out of range")
        check.require(0 <= (self.log_scale or 0) < 2**31, "the scale of its logarithm is out of range")
        return [TensorType(UINT32, x.shape), *[noise] * bool(rule)]

    def evaluate(self, x: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
        y = x.astype(_UINT64)
        if x.dtype == INT64:
            y = _root(y) >> (others[0][:, None] & 31).astype(_UINT64)
        noise = noises = others[-1].astype(_UINT64) if self.takes_noise else y
        if self.subtraction:
            y, noises = _without_noise(y, noise, self.subtraction)
            noise = noises[-1] if len(noises) else noise
        if self.gains is not None:
            ratio = y * _gain(noises.astype(INT64), self.gains).astype(UINT32) >> self.gain_shift & _WORD
            y = np.where(ratio < 2 << RATIO_BITS, ratio * ratio >> 20, (ratio >> 6) - 64)
        if self.log_scale is not None:
            y = _logarithm((y << self.log_shift & _WORD).astype(INT64), self.log_scale)
        return [y.astype(UINT32), *[noise.astype(UINT32)] * bool(self.subtraction)]


def _root(x: np.ndarray) -> np.ndarray:
    """Rounding never takes a root out of 16 bits, or out of 32."""
    root = np.sqrt(x).clip(0, _WORD).astype(_UINT64)
    root -= root * root > x
    root += (x - root * root > root) & (root != 0xFFFF) & (root != _WORD)
    return root


def _without_noise(x: np.ndarray, noise: np.ndarray, rule: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Also gives the noise after each frame."""
    *shares, remaining, share_bits, noise_bits, is_held = rule
    new, old = np.array(shares, _UINT64).reshape(2, 2)[np.arange(x.shape[1]) % 2].T
    signal, noises = x << noise_bits & _WORD, np.empty_like(x)
    for frame, row in enumerate(signal):
        noise = (row * new + noise * old) >> share_bits & _WORD
        noise = noises[frame] = np.minimum(noise, row) if is_held else noise
    return np.maximum((signal - np.minimum(noises, signal)) >> noise_bits, x * remaining >> share_bits & _WORD), noises


def _gain(noise: np.ndarray, table: np.ndarray) -> np.ndarray:
    octave = np.maximum(bit_length(noise), 2)
    start, slope, bend = (table[4 * octave - 6 + index].astype(INT64) for index in range(3))
    part = noise << 11 >> octave & 1023
    rise = (((bend * part >> 5) + slope * 32) * part + (1 << 14)).astype(INT32) >> 15
    return np.where(noise <= 2, table[np.minimum(noise, 2)], start + rise).astype(INT16)


def _logarithm(x: np.ndarray, scale: int) -> np.ndarray:
    whole = np.maximum(bit_length(x) - 1, 0)
    part = x << 16 >> whole & 0xFFFF
    low, high = (LOG_CORRECTIONS[(part >> 9) + index].astype(INT64) for index in (0, 1))
    binary = (whole << 16) + part + low + ((high - low) * (part & 511) >> 16)
    natural = (binary * _LN_2 + (1 << 15)) >> 16
    return ((natural * scale + (1 << 15)) & _WORD) >> 16

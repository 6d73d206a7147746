"""The integer front end of tflite-micro's micro_speech example and of microWakeWord, to the byte.

Its tables are worked out in float32, step by step, because that decides their last bits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from weebill.audio.front_end import Framing, FrontEnd
from weebill.ir import ops
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, FLOAT64, INT8, INT16, INT64, UINT16, UINT32, limits
from weebill.ir.ops.integer_features import GAIN_ENTRIES, RATIO_BITS
from weebill.ir.ops.integer_fft import MAX_LENGTH
from weebill.ir.ops.integer_spectrum import WINDOW_BITS
from weebill.support.errors import Error
from weebill.support.options import number, one_of, switch

UNIT = 1 / 25.6  # of a feature, as the networks are trained
USUAL_CHANNELS = 40
EXAMPLE_FRAMES = 49  # a second of sound in the example's hops of 20 ms

_WEIGHT_BITS = 12
_SHARE_BITS = 14
_MIN_LENGTH = 64  # of the FFT: the one whose division by its length the roots of the weights make up for
_EXAMPLE_FACTOR = 256 / 666  # takes 0 to 26, in trained units, to the codes of int8
_FACTOR_BITS = 32
_ROOT_HALF = np.float32(0.707107)
_LN_2 = np.array([0.69313812256, 9.0580006145e-06], FLOAT32)  # its first bits, and the rest
_LOG_SERIES = np.array([0.1479819864, 0.15313838422, 0.1818357259, 0.22222198546, 2 / 7, 2 / 5, 2 / 3], FLOAT32)


@dataclass(frozen=True)
class MicroSpeech(FrontEnd):
    presets: ClassVar = {"micro_speech": {}}

    window_ms: int = number(30, 1, 1000)
    hop_ms: int | None = number(None, 1, 1000)
    channels: int | None = number(None, 1, 1024)
    low_hz: float = number(125.0, 0, 192000)
    high_hz: float = number(7500.0, 1, 192000)
    smoothing_bits: int = number(10, 0, 16)
    even_smoothing: float = number(0.025, 0, 1)
    odd_smoothing: float = number(0.06, 0, 1)
    min_signal_remaining: float = number(0.05, 0, 1)
    pcan: bool = switch(True)
    pcan_strength: float = number(0.95, 0, 1)
    pcan_offset: float = number(80.0, 0.001, 1e9)
    gain_bits: int = number(21, RATIO_BITS, 31)
    log: bool = switch(True)
    scale_shift: int = number(6, 0, 10)
    scaling: str | None = one_of(None, "example", "input")

    def __post_init__(self) -> None:
        framing = self.framing
        if not _MIN_LENGTH <= self._length <= MAX_LENGTH or not 0 < framing.hop <= framing.window:
            raise Error(
                f"preprocess: a window has {framing.window} samples and a hop {framing.hop}. The window needs from "
                f"{_MIN_LENGTH // 2 + 1} to {MAX_LENGTH}, and no fewer than the hop: change window_ms or hop_ms"
            )
        if not self.low_hz < self.high_hz < self.sample_rate / 2:
            raise Error(
                f"preprocess: high_hz is {self.high_hz:g}, and must lie above low_hz ({self.low_hz:g}) and below "
                f"half of sample_rate ({self.sample_rate / 2:g})"
            )
        if self.pcan and min(self.smoothing_bits, self.gain_bits - RATIO_BITS) < self._lost_bits:
            raise Error(
                f"preprocess: with this window, PCAN needs smoothing_bits of at least {self._lost_bits} and gain_bits "
                f"of at least {self._lost_bits + RATIO_BITS}"
            )

    @property
    def framing(self) -> Framing:
        return Framing(self.window_ms * self.sample_rate // 1000, (self.hop_ms or 10) * self.sample_rate // 1000)

    @property
    def width(self) -> int:
        return self.channels or USUAL_CHANNELS

    def with_width(self, width: int) -> Self | None:
        return None if self.channels else replace(self, channels=width)

    def with_frames(self, frames: int) -> Self:
        return replace(self, hop_ms=20) if frames == EXAMPLE_FRAMES and not self.hop_ms else self

    def initial_state(self) -> list[np.ndarray]:
        return [np.zeros(self.width, UINT32)]

    def features(self, b: Builder, windows: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        sums, shifts = b.add_many(ops.BandEnergies(self._window(), self._length, *self._filters()), windows)
        even, odd, remaining = (
            int(np.float32(share) * (1 << _SHARE_BITS))
            for share in (self.even_smoothing, self.odd_smoothing, self.min_signal_remaining)
        )
        shares = even, (1 << _SHARE_BITS) - even, odd, (1 << _SHARE_BITS) - odd, remaining
        steps = ops.IntegerFeatures((*shares, _SHARE_BITS, int(self.smoothing_bits), 0))
        if self.pcan:
            steps = replace(steps, gains=self._gains(), gain_shift=self.gain_bits - self._lost_bits - RATIO_BITS)
        if self.log:
            steps = replace(steps, log_scale=1 << self.scale_shift, log_shift=self._lost_bits)
        features, noise = b.add_many(steps, sums, shifts, *state)
        return b.cast(features if self.log else b.map("min", features, limits(UINT16)[1]), UINT16), [noise]

    def elements(self, b: Builder, features: Value, x: Value) -> Value:
        if x.dtype.kind == "f" and self.log:  # as codes, so that a quantized network needs no floats
            codes = b.cast(features, INT16), b.constant(UNIT, FLOAT32), b.constant(0, INT16)
            return b.cast(b.add(ops.Dequantize(), *codes), x.dtype)
        if x.dtype.kind == "f":
            return b.cast(b.map("mul", b.cast(features, FLOAT32), UNIT), x.dtype)
        factor, zero = self._factor_and_zero(x)
        multiplier = round(min(factor, 1 << 14) * 2**_FACTOR_BITS)
        scaled = b.map("add", b.map("mul", b.cast(features, INT64), multiplier), (2 * zero + 1) << (_FACTOR_BITS - 1))
        return b.cast(b.clip(b.map("shift_right", scaled, _FACTOR_BITS), *limits(x.dtype)), x.dtype)

    def _factor_and_zero(self, x: Value) -> tuple[float, int]:
        """The example's firmware and ESPHome's share a factor, which is only near their networks' own."""
        own = (UNIT / x.quantization.scale, x.quantization.zero) if x.quantization else None
        is_like_example = x.dtype == INT8 and (not own or (abs(own[0] / _EXAMPLE_FACTOR - 1) < 0.01 and own[1] == -128))
        if self.scaling == "example" and x.dtype != INT8:
            raise Error(f"preprocess: scaling=example gives int8, but input {x.name!r} is {x.dtype}")
        if self.scaling == "example" or (is_like_example and not self.scaling):
            return _EXAMPLE_FACTOR, -128
        if not own and x.dtype.itemsize == 1:
            raise Error(f"input {x.name!r} has no scale of its own, and the features of {self.preset} exceed {x.dtype}")
        return own or (1, 0)

    @property
    def _length(self) -> int:
        return 1 << (self.framing.window - 1).bit_length()

    @property
    def _lost_bits(self) -> int:
        """By which the roots of the bands' energies fall short."""
        return (self._length // _MIN_LENGTH).bit_length() - 1

    def _window(self) -> np.ndarray:
        """Hann's, taken at the middle of each sample."""
        count = self.framing.window
        angles = np.float32(np.pi) * 2 / np.float32(count) * (np.arange(count, dtype=FLOAT32) + 0.5)
        return _fixed(0.5 - 0.5 * _in_float32(np.cos, angles), WINDOW_BITS).astype(INT16)

    def _filters(self) -> tuple[np.ndarray, np.ndarray]:
        """The slopes and weights of triangles that are evenly spaced in mels."""
        low, high, bins = _mels(self.low_hz), _mels(self.high_hz), self._length // 2
        corners = low + (high - low) / np.float32(self.width + 1) * np.arange(self.width + 2, dtype=FLOAT32)
        bin_hz = np.float32(0.5 * self.sample_rate) / np.float32(bins)
        mels, first = _mels(np.arange(bins + 1, dtype=FLOAT32) * bin_hz), int(1.5 + np.float32(self.low_hz) / bin_hz)
        edges = np.array([first, *np.maximum(np.searchsorted(mels, corners[1:], "right"), first)])
        if edges[-1] == first:
            raise Error(f"preprocess: the FFT has a bin every {bin_hz:g} Hz, and none between low_hz and high_hz")
        counts = np.diff(edges)
        starts, ends = corners[:-1].repeat(counts), corners[1:].repeat(counts)
        falling = (ends - mels[first : edges[-1]]) / (ends - starts)
        weights = _fixed(np.stack([falling, 1 - falling], 1), _WEIGHT_BITS)
        return np.stack([edges[:-1], counts], 1).astype(UINT16), weights.astype(UINT16)

    def _gains(self) -> np.ndarray:
        """For noises of 0 and 1, and then a parabola through the ends and the middle of each octave."""

        def gain(noise: np.ndarray) -> np.ndarray:
            level = noise.astype(FLOAT32) / 2 ** (self.smoothing_bits - self._lost_bits) + np.float32(self.pcan_offset)
            power = _in_float32(lambda base: base ** -float(np.float32(self.pcan_strength)), level)
            return _fixed(np.minimum(power * 2.0**self.gain_bits, limits(INT16)[1]), 0)

        octaves = 2.0 ** np.arange(1, 32)
        start, middle, end = (gain(octaves * factor) for factor in (1, 1.5, 2))
        slope = 4 * (middle - start) - (end - start)
        parabolas = np.stack([start, slope, end - start - slope, 0 * start], 1)
        return np.concatenate([gain(np.arange(2)), parabolas], axis=None)[:GAIN_ENTRIES].astype(INT16)


def _in_float32(function: Callable[[np.ndarray], np.ndarray], x: Any) -> Any:
    """Correctly rounded, so that no machine's own library decides a table."""
    return function(np.asarray(x, FLOAT64)).astype(FLOAT32)


def _mels(hz: Any) -> Any:
    return 1127 * _log1p(np.asarray(hz, FLOAT32) / 700)


def _log1p(x: np.ndarray) -> np.ndarray:
    """Of x >= 0, with the roundings of fdlibm's method. Correct rounding would move a weight in many filter banks."""
    total = 1 + x
    lost = np.where(total < 2, x - (total - 1), 1 - (total - x)) / total
    half, exponent = np.frexp(total)
    is_low = half < _ROOT_HALF
    octaves = (exponent - is_low).astype(FLOAT32)
    f = np.where(x < 0.41421387, x, np.where(is_low, 2 * half, half) - 1)
    s, half_square = f / (2 + f), 0.5 * f * f
    tail = s * (half_square + np.polyval(_LOG_SERIES, s * s) * (s * s))
    return octaves * _LN_2[0] - (half_square - (tail + (octaves * _LN_2[1] + lost * (octaves > 0))) - f)


def _fixed(x: np.ndarray, bits: int) -> np.ndarray:
    return np.floor(x * (1 << bits) + 0.5).astype(INT64)

"""What the float front ends share: windows, mel filters, and the step from samples to the energy in each band."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from weebill.formats.movement import pad
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import Error

FULL_SCALE = 32768
MAX_WINDOW = 1 << 14
MAX_MELS = 1024

_WINDOWS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "hann": lambda angle: 0.5 - 0.5 * np.cos(angle),
    "hamming": lambda angle: 0.54 - 0.46 * np.cos(angle),
    "blackman": lambda angle: 0.42 - 0.5 * np.cos(angle) + 0.08 * np.cos(2 * angle),
    "povey": lambda angle: (0.5 - 0.5 * np.cos(angle)) ** 0.85,
    "sine": lambda angle: np.sin(angle / 2),
    "rectangular": np.ones_like,
}
WINDOWS = tuple(_WINDOWS)

# Slaney's scale is linear up to 1 kHz, where it is 15, and then takes 27 steps for each factor of 6.4.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def window_of(name: str, length: int, is_periodic: bool) -> np.ndarray:
    return _WINDOWS[name](2 * np.pi * np.arange(length) / (length if is_periodic else length - 1))


def samples_in(milliseconds: float, sample_rate: int, option: str, least: int = 1) -> int:
    """Rounded down, as Kaldi and TensorFlow's examples do."""
    count = int(round(milliseconds * sample_rate / 1000, 6))
    if not least <= count <= MAX_WINDOW:
        raise Error(f"preprocess: {option} gives {count} samples at {sample_rate} Hz; expected {least} to {MAX_WINDOW}")
    return count


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def check_band(low_hz: float, high_hz: float, sample_rate: int) -> None:
    if not low_hz < high_hz <= sample_rate / 2:
        raise Error(
            f"preprocess: the filters go from {low_hz:g} to {high_hz:g} Hz, but low_hz must be below high_hz, "
            f"and that at most half of the sample_rate, {sample_rate}"
        )


def _to_mel(hz: np.ndarray, scale: str) -> np.ndarray:
    if scale == "htk":
        return 1127 * np.log1p(hz / 700)
    return np.minimum(hz, _KNEE_HZ) * _KNEE_MEL / _KNEE_HZ + np.log(np.maximum(hz / _KNEE_HZ, 1)) / _LOG_STEP


def _to_hz(mel: np.ndarray, scale: str) -> np.ndarray:
    if scale == "htk":
        return 700 * np.expm1(mel / 1127)
    return np.minimum(mel, _KNEE_MEL) * _KNEE_HZ / _KNEE_MEL * np.exp(np.maximum(mel - _KNEE_MEL, 0) * _LOG_STEP)


def mel_filters(
    bins_hz: np.ndarray,
    mels: int,
    band_hz: tuple[float, float],
    scale: str,
    straight_in: Literal["hz", "mel"],
    has_equal_areas: bool = False,
) -> np.ndarray:
    """[mels, bins]: triangles that are evenly spaced in mels, each from one neighbour's peak to the other's."""
    low, high = _to_mel(np.array(band_hz, float), scale)
    corners = np.linspace(low, high, mels + 2)[:, None]
    corners, bins = (_to_hz(corners, scale), bins_hz) if straight_in == "hz" else (corners, _to_mel(bins_hz, scale))
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    triangles = np.minimum((bins - left) / (peak - left), (right - bins) / (right - peak)).clip(0)
    return triangles * 2 / (right - left) if has_equal_areas else triangles


def bins_hz(length: int, sample_rate: int) -> np.ndarray:
    return np.fft.rfftfreq(length, 1 / sample_rate)


def band_energies(b: Builder, frames: Value, window: np.ndarray, length: int, power: int, filters: np.ndarray) -> Term:
    """From [frames, samples] to [frames, bands], in one step, which keeps no spectrum and only the filters' runs."""
    if is_complex := length % 2 == 1:  # a real FFT takes its samples in pairs
        pairs = pad(b, b.with_new_axis(frames, -1), [(0, 0), (0, 0), (0, 1)])
        frames, window = b.reshape(pairs, (frames.shape[0], 2 * len(window))), window.repeat(2)
        filters = np.pad(filters, ((0, 0), (0, length // 2)))
    return Term(
        b, b.add(ops.Fourier(length, is_complex, power, window.astype(FLOAT32), filters.astype(FLOAT32)), frames)
    )

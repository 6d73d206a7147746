"""Range calibration: a grid search for the scale and zero point that lose the least, like MSE calibration."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from weebill.ir.ops.dtypes import FLOAT32, INT8, INT16, UINT8, limits
from weebill.quantizer.statistics import Histogram

MIN_SCALE = 1e-12
HEADROOM = 2  # int16 has bits to spare for data that calibration did not see
_COARSE, _FINE = 0.7 ** np.arange(10), 0.7 ** (np.arange(-3, 4) / 5)  # the factors that are tried on each end

# Above 2, so that clipping costs more: the rare large activations are the ones that stand for objects.
ERROR_POWER = 2.5

Activation = Callable[[np.ndarray], list[np.ndarray]]


class Format(NamedTuple):
    scale: np.float32
    zero: int
    dtype: np.dtype

    @property
    def signed(self) -> "Format":
        return Format(self.scale, self.zero - 128, INT8) if self.dtype == UINT8 else self


PROBABILITIES = Format(np.float32(1 / 256), -128, INT8)  # as the integer softmax gives them
# For scores from 1 in 8,000 to 99.9%. Calibration would clip the rare high logits, which are the objects.
LOGITS = Format(np.float32(1 / 16), 16, INT8)
DYNAMIC = Format(np.float32(np.inf), 0, UINT8)  # to the weights: the bias stays a float, and needs no room in the sums


def constant_format(data: np.ndarray, is_wide: bool) -> Format:
    low, high = float(data.min(initial=0)), float(data.max(initial=0))
    wide = Format(np.float32(max(-low, high, MIN_SCALE) / limits(INT16)[1]), 0, INT16)
    return wide if is_wide else _covering(low, high).signed


def wide_format(histograms: Sequence[Histogram]) -> Format:
    reach = max(max(-histogram.low, histogram.high) for histogram in histograms)
    return Format(np.float32(max(HEADROOM * reach / limits(INT16)[1], MIN_SCALE)), 0, INT16)


def unclipped_format(histograms: Sequence[Histogram]) -> Format:
    """For a decoder's input, where a rare extreme is a large object."""
    return _covering(min(h.low for h in histograms), max(h.high for h in histograms))


def byte_format(histograms: Sequence[Histogram], activation: Activation | None = None) -> Format:
    """The error is measured after `activation`, so no codes are spent where that is flat.

    Only outliers are clipped. To clip most of a channel, though in one sample alone, is an error that no later layer
    averages out.
    """
    inner_low = 0 if activation else min(h.bulk[0] for h in histograms)
    inner_high = 0 if activation else max(h.bulk[1] for h in histograms)
    activation = activation or (lambda x: [x])
    numbers, counts = _pooled(histograms)
    expected = activation(numbers)

    def loss(ends: tuple[float, float]) -> float:
        scale, zero, _ = _covering(*ends)
        kept = np.rint(numbers / scale).clip(-zero, 255 - zero)
        pairs = zip(activation(kept * scale), expected, strict=True)
        return sum(counts @ np.abs(got - wanted, dtype=np.float64) ** ERROR_POWER for got, wanted in pairs)

    lowest, highest = min(h.low for h in histograms), max(h.high for h in histograms)
    ends = lowest, highest
    for factors in (_COARSE, _FINE):
        ends = min(((low, ends[1]) for low in np.unique(np.clip(ends[0] * factors, lowest, inner_low))), key=loss)
        ends = min(((ends[0], high) for high in np.unique(np.clip(ends[1] * factors, inner_high, highest))), key=loss)
    return _covering(*ends)


def _pooled(histograms: Sequence[Histogram]) -> tuple[np.ndarray, np.ndarray]:
    """Numbers that are tiny beside the largest are left out: any range holds them."""
    numbers, counts = (np.concatenate(parts) for parts in zip(*(h.points() for h in histograms), strict=True))
    matters = np.abs(numbers) > np.abs(numbers).max(initial=0) * 2.0**-16
    return numbers[matters], counts[matters]


def _covering(low: float, high: float) -> Format:
    scale = FLOAT32.type(max((high - low) / 255, MIN_SCALE))
    return Format(scale, int(np.clip(np.rint(-low / scale), 0, 255)), UINT8)

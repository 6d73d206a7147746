"""Decides whether an error is a fault, or only rounding."""

from dataclasses import dataclass

import numpy as np

from weebill.analysis.comparison.differences import ConcatPart, LayerDifference, by_channel, finite, relative, rms
from weebill.analysis.comparison.pairing import Pair
from weebill.ir import ops
from weebill.support.formatting import percent

MAX_TOTAL = 0.3
CRUSHED = 0.7  # with this much error, rounding has left nothing of a tensor
CHANNEL_FACTOR = 5  # one channel may be so much worse than a whole tensor
FINE_PROBABILITY = 1 / 120


@dataclass(frozen=True)
class Tolerance:
    """Of errors beyond the rounding of a layer's own result."""

    added: float  # by one layer
    total: float  # of an output
    is_lossy: bool = False  # the sides round differently by design, as float and int8 do
    is_exact: bool = False  # equal integers in must give equal integers out


def judge(pair: Pair, row: LayerDifference, difference: np.ndarray, slack: float, limit: float) -> str | None:
    """Why `difference` is a fault. Each element may be `slack` off for its rounding."""
    signal = finite(pair.expected)
    if not signal.size or not difference.any():
        return None
    if dead := [part for part in row.slices if part.dead and part.error > CRUSHED]:
        return f"{_slice_text(dead[0])}, is dead: it varies in the reference, and is constant here{_step_text(pair)}"
    excess = np.maximum(np.abs(difference) - slack, 0)
    level = rms(signal)
    for part in [None, *row.slices]:
        cut, what = (part.of, f"{_slice_text(part)},") if part else (np.asarray, "it")
        own_level = rms(cut(signal))
        error = float(relative(rms(cut(difference)), own_level))
        # A float slice near zero holds what is left of its neighbours' rounding.
        if relative(rms(cut(excess)), np.maximum(own_level, 1e-6 * level)) > limit:
            return f"{what} is off by {percent(error)}{_hint(row)}"
        if error > CRUSHED and _is_too_coarse(pair, cut(signal)):
            return f"{what} is lost in rounding: it is off by {percent(error)}{_step_text(pair)}"
    if row.channels:
        axis = row.channels.axis
        levels = rms(by_channel(signal, axis), 1)
        errors = relative(rms(by_channel(excess, axis), 1), np.maximum(levels, level))
        if (bad := np.flatnonzero(errors > CHANNEL_FACTOR * limit)).size:
            listed = ", ".join(map(str, bad[:6])) + (", ..." if bad.size > 6 else "")
            return f"{'channels' if bad.size > 1 else 'channel'} {listed} off by up to {percent(errors.max())}"
    return None


def _is_too_coarse(pair: Pair, signal: np.ndarray) -> bool:
    """Probabilities that are all tiny are the input's doing, and no scale would hold them."""
    is_probability = signal.min() >= 0 and signal.max() <= 1 and pair.b.step <= FINE_PROBABILITY
    if is_probability and not (pair.a.producer and isinstance(pair.a.producer.op, ops.Conv | ops.MatMul)):
        return False
    return signal.size > 1 and pair.b.step > 2 * pair.a.step


def _slice_text(part: ConcatPart) -> str:
    return f"its slice {part.start}:{part.stop} of axis {part.axis}, from {part.source}"


def _step_text(pair: Pair) -> str:
    return f", where one step is {pair.b.step:.3g}" if pair.b.quantization else ""


def _hint(row: LayerDifference) -> str:
    return f", and {row.saturation:.0%} of its values saturate" if (row.saturation or 0) >= 0.01 else ""


def is_rescaled(row: LayerDifference) -> bool:
    """Whether each channel is right but for a factor and an offset of its own, as equalizing or folding leaves it."""
    if row.channels is None or row.not_finite:
        return False

    def unexplained(a: np.ndarray, b: np.ndarray) -> float:
        a, b = (x - x.mean(1, keepdims=True) for x in (a, b))
        slopes = (a * b).sum(1) / np.maximum((a * a).sum(1), 1e-30)
        return float(rms(b - slopes[:, None] * a))

    a, b = (by_channel(finite(x), row.channels.axis) for x in (row.expected, row.found))
    return a.shape[1] > 2 and unexplained(a, b) < 0.5 * unexplained(a.reshape(1, -1), b.reshape(1, -1))

"""The numbers of a difference: for a whole tensor, by channel and by slice."""

import itertools
from typing import NamedTuple

import numpy as np

from weebill.analysis.comparison.differences import Channels, ConcatPart, LayerDifference
from weebill.analysis.comparison.pairing import Pair
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import limits

MIN_OBSERVATIONS = 8  # fewer equal values prove nothing
FAINT = 1e-3  # a channel that varies this little beside its neighbours carries nothing


class Part(NamedTuple):
    source: str
    axis: int
    start: int
    stop: int

    def of(self, array: np.ndarray) -> np.ndarray:
        return array[(slice(None),) * self.axis + (slice(self.start, self.stop),)]


def concat_parts(pair: Pair, sizes: dict[str, int]) -> list[Part]:
    """`sizes` has the value of each free size."""
    node = pair.a.origin.producer if pair.a.origin else None
    if node is None or not isinstance(node.op, ops.Concat) or pair.has_free_length:
        return []
    lengths = [dims.substitute(x.shape[node.op.axis], sizes) for x in node.inputs]
    if not dims.is_static(lengths):
        return []
    ends = itertools.pairwise(itertools.accumulate(map(dims.as_int, lengths), initial=0))
    names = []
    for x in node.inputs:
        while x.producer and isinstance(x.producer.op, ops.Quantize | ops.Dequantize | ops.Cast):
            x = x.producer.inputs[0]
        names.append(x.producer.name if x.producer else x.name)
    return [Part(name, node.op.axis, *end) for name, end in zip(names, ends, strict=True) if end[0] < end[1]]


def rms(array: np.ndarray, axis: int | None = None) -> np.ndarray:
    count = array.size if axis is None else array.shape[axis]
    with np.errstate(over="ignore"):
        return np.sqrt(np.square(array).sum(axis, np.float64) / max(1, count))


def relative(error: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Any error in a signal of zeros counts as 100%."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.where(signal > 0, error / signal, error > 0), nan=np.inf, posinf=np.inf)


def by_channel(array: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)


def finite(array: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(array)
    return array if is_finite.all() else np.where(is_finite, array, 0)


def subtract(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Equal infinities do not differ. A NaN differs infinitely, from another one too."""
    with np.errstate(all="ignore"):
        difference = np.asarray(found - expected)
    if np.isfinite(difference).all():
        return difference
    return np.where(found == expected, 0, np.where(np.isnan(difference), np.inf, difference))


def describe(pair: Pair, found: np.ndarray, axis: int | None, parts: list[Part]) -> LayerDifference:
    """All but the layer's own share of the error, and the verdict."""
    signal, difference, saturated = finite(pair.expected), subtract(found, pair.expected), _saturated(pair)

    def numbers(part: Part | None = None) -> tuple[float, float, float | None]:
        cut = part.of if part else np.asarray
        error = float(relative(rms(cut(difference)), rms(cut(signal))))
        share = None if saturated is None else float(cut(saturated).mean())
        return error, float(np.abs(cut(difference)).max(initial=0)), share

    return LayerDifference(
        *numbers(),
        node=pair.a.node,
        tensor=pair.a.names[0],
        covers=[pair.a.node],
        shape=signal.shape,
        added=None,
        inherited=None,
        not_finite=int(np.count_nonzero(~np.isfinite(found))),
        channels=None if axis is None or not signal.size else _channels(signal, found, difference, saturated, axis),
        slices=[
            ConcatPart(*numbers(part), **part._asdict(), dead=_is_dead(part.of(signal), part.of(found)))
            for part in parts
        ],
        fault=None,
        expected=pair.expected,
        found=found,
    )


def _saturated(pair: Pair) -> np.ndarray | None:
    codes, quantization = pair.b.stored, pair.b.quantization
    if not quantization or codes.dtype.kind not in "iu" or not codes.size:
        return None
    low, high = limits(codes.dtype)
    if pair.a.step:
        return pair.arranged(((codes == low) | (codes == high)) & (codes != quantization.zero))
    # An activation's own minimum, such as a SiLU's, is at the end of the range too.
    least, most = ((end - quantization.zero) * quantization.scale for end in (low - 0.5, high + 0.5))
    is_below = pair.arranged(codes == low) & (pair.expected < least)
    is_above = pair.arranged(codes == high) & (pair.expected > most)
    return is_below | is_above


def _channels(
    signal: np.ndarray, found: np.ndarray, difference: np.ndarray, saturated: np.ndarray | None, axis: int
) -> Channels:
    signal, found, difference = (by_channel(array, axis) for array in (signal, found, difference))
    spread = np.ptp(signal, 1)
    is_dead = (found == found[:, :1]).all(1) & (spread > FAINT * np.median(spread))
    return Channels(
        axis=axis,
        error=relative(rms(difference, 1), rms(signal, 1)).tolist(),
        max_error=np.abs(difference).max(1).tolist(),
        saturation=None if saturated is None else by_channel(saturated, axis).mean(1).tolist(),
        dead=np.flatnonzero(is_dead).tolist() if signal.shape[1] >= MIN_OBSERVATIONS else [],
    )


def _is_dead(signal: np.ndarray, found: np.ndarray) -> bool:
    if found.size < MIN_OBSERVATIONS or (found != found.flat[0]).any():
        return False
    return bool(np.ptp(signal) > FAINT * np.abs(signal).max())

"""How far one tensor is from its reference: as a whole, by channel, and by the parts of a Concat."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weebill.analysis.comparison.pairing import Pair
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import limits

MIN_OBSERVATIONS = 8  # fewer equal values prove nothing
FAINT = 1e-3  # a channel that varies this little beside its neighbours carries nothing


@dataclass
class Difference:
    """An error is the root mean square of the difference, over that of the reference's values."""

    error: float
    max_error: float  # the largest difference itself
    saturation: float | None  # the share of the codes that an end of their range has cut off
    snr_db: float = field(init=False)

    def __post_init__(self) -> None:
        self.snr_db = -20 * math.log10(self.error) + 0.0 if self.error else math.inf


@dataclass
class ConcatPart(Difference):
    """One input's part of a Concat."""

    source: str
    axis: int
    start: int
    stop: int
    dead: bool  # it varies in the reference, and is constant here
    added: float | None = None

    def of(self, array: np.ndarray) -> np.ndarray:
        return array[_span(self.axis, self.start, self.stop)]


@dataclass
class Channels:
    """Each list has an element for each channel."""

    axis: int
    error: list[float]
    max_error: list[float]
    saturation: list[float] | None
    dead: list[int]  # the channels that vary in the reference, and are constant here


@dataclass
class LayerDifference(Difference):
    node: str
    tensor: str
    covers: list[str]  # the source nodes since the last tensors that both sides have
    shape: tuple[int, ...]
    added: float | None  # the error that it would have with right inputs; None if that cannot be told
    inherited: float | None  # the error that it would have if it were right itself
    not_finite: int
    channels: Channels | None
    slices: list[ConcatPart]
    fault: str | None  # why it is at fault
    expected: np.ndarray = field(repr=False, compare=False)  # both as real numbers, in the reference's layout
    found: np.ndarray = field(repr=False, compare=False)

    @property
    def worst_added(self) -> float | None:
        """Of the whole or of a slice."""
        return None if self.added is None else max([self.added, *(part.added or 0 for part in self.slices)])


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


def describe(pair: Pair, found: np.ndarray, channel_axis: int, sizes: dict[str, int]) -> LayerDifference:
    """All but the layer's own share of the error, and the verdict. `sizes` has the value of each free size."""
    signal, difference, saturated = finite(pair.expected), subtract(found, pair.expected), _saturated(pair)

    def numbers(span: Any) -> tuple[float, float, float | None]:
        error = float(relative(rms(difference[span]), rms(signal[span])))
        share = None if saturated is None else float(saturated[span].mean())
        return error, float(np.abs(difference[span]).max(initial=0)), share

    slices = []
    for source, along, start, stop in _concat_parts(pair, sizes):
        span = _span(along, start, stop)
        slices.append(ConcatPart(*numbers(span), source, along, start, stop, _is_dead(signal[span], found[span])))
    axis = channel_axis % found.ndim if found.ndim > 2 else found.ndim - 1
    if found.ndim == 3 and slices and slices[0].axis < 2:
        axis = slices[0].axis
    return LayerDifference(
        *numbers(...),
        node=pair.a.node,
        tensor=pair.a.names[0],
        covers=[pair.a.node],
        shape=signal.shape,
        added=None,
        inherited=None,
        not_finite=int(np.count_nonzero(~np.isfinite(found))),
        channels=_channels(signal, found, difference, saturated, axis) if found.ndim and signal.size else None,
        slices=slices,
        fault=None,
        expected=pair.expected,
        found=found,
    )


def _concat_parts(pair: Pair, sizes: dict[str, int]) -> Iterator[tuple[str, int, int, int]]:
    """The source, the axis, the start and the stop of each input, if the layer is a Concat."""
    node = pair.a.producer
    if node is None or not isinstance(node.op, ops.Concat) or pair.has_free_length:
        return
    lengths = [dims.substitute(x.shape[node.op.axis], sizes) for x in node.inputs]
    if not dims.is_static(lengths):
        return
    ends = itertools.pairwise(itertools.accumulate(map(dims.as_int, lengths), initial=0))
    for x, (start, stop) in zip(node.inputs, ends, strict=True):
        while x.producer and isinstance(x.producer.op, ops.Quantize | ops.Dequantize | ops.Cast):
            x = x.producer.inputs[0]
        if start < stop:
            yield x.producer.name if x.producer else x.name, node.op.axis, start, stop


def _span(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (slice(None),) * axis + (slice(start, stop),)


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

"""Measures how far a model's outputs are from the float model's."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Value, dims
from weebill.passes.match import made_by
from weebill.quantizer.running import Outputs
from weebill.support.errors import Error

MIN_OBSERVATIONS = 8  # fewer equal values prove nothing
FAINT = 1e-3  # a channel that varies this little beside its neighbours carries nothing


@dataclass(frozen=True)
class OutputError:
    """An error is the root mean square of the difference, over the standard deviation of the float values."""

    name: str
    parts: dict[range, float]  # by the channels that were concatenated, such as boxes and scores
    channels: np.ndarray  # each channel's difference, over the root mean square of its float values
    dead: list[int]  # the channels that vary in float, and are now constant or not finite

    @property
    def error(self) -> float:
        return max(self.parts.values())


class Comparison:
    """A graph's float outputs on some samples, beside another model's."""

    def __init__(self, graph: Graph, expected: Iterable[Outputs], found: Iterable[Outputs]) -> None:
        self._outputs, self.pairs = graph.outputs, list(zip(expected, found, strict=True))

    @cached_property
    def errors(self) -> list[OutputError]:
        expected, found = (zip(*side, strict=True) for side in zip(*self.pairs, strict=True))
        return [_compare(*y, *arrays) for y, *arrays in zip(self._outputs.items(), expected, found, strict=True)]


def _channels(y: Value) -> tuple[int | None, list[int]]:
    """The axis of an output's channels, and the sizes of the parts that were joined along it."""
    axes = list(range(y.rank))
    while (step := y.producer) and isinstance(step.op, ops.Cast | ops.Transpose):
        if isinstance(step.op, ops.Transpose):
            axes = [axes[index] for index in np.argsort(step.op.order)]
        y = step.inputs[0]
    concat = made_by(y, ops.Concat)
    if concat and (concat.op.axis == y.rank - 1 or concat.op.axis == 1 != y.rank - 2):
        sizes = [x.shape[concat.op.axis] for x in concat.inputs]
        if dims.is_static(sizes):
            return axes[concat.op.axis], [dims.as_int(size) for size in sizes if size]
    if not y.rank or not dims.is_static(y.shape[-1:]) or not y.shape[-1]:
        return None, [1]
    return axes[-1], [dims.as_int(y.shape[-1])]


def _compare(name: str, y: Value, expected: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> OutputError:
    axis, sizes = _channels(y)
    pairs = [_aligned(a, b) for a, b in zip(expected, found, strict=True)]
    wanted, got = (np.concatenate([_rows(x, axis, sum(sizes)) for x in side]) for side in zip(*pairs, strict=True))
    if np.isnan(wanted).any():
        raise Error(f"the float model computes NaN in output {name!r} on the calibration data")
    if not len(wanted):
        return OutputError(name, {range(sum(sizes)): 0.0}, np.zeros(sum(sizes)), [])
    infinite = np.isinf(wanted) & (got == wanted)
    wanted[infinite] = got[infinite] = 0
    with np.errstate(all="ignore"):
        noise = np.nan_to_num(np.square(got - wanted).mean(0, np.float64), nan=np.inf, posinf=np.inf)
        means, variances = wanted.mean(0, np.float64), wanted.var(0, np.float64)
    parts, dead = {}, ~np.isfinite(noise)
    is_constant = (got == got[0]).all(0) & (len(got) >= MIN_OBSERVATIONS) & (y.dtype.kind == "f")
    for start, stop in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
        part = slice(start, stop)
        spread = variances[part].mean() + means[part].var()
        parts[range(start, stop)] = float(_ratio(noise[part].mean(), spread or np.square(means[part]).mean()))
        dead[part] |= is_constant[part] & (variances[part] > FAINT**2 * spread)
    return OutputError(name, parts, _ratio(noise, variances + means**2), np.flatnonzero(dead).tolist())


def _aligned(a: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    """Where the data decides an output's length, what one of the two lacks counts as zeros."""
    if a.shape == b.shape:
        return [a, b]
    shape = np.maximum(a.shape, b.shape)
    return [np.pad(x, [(0, missing) for missing in shape - x.shape]) for x in (a, b)]


def _rows(array: np.ndarray, axis: int | None, channels: int) -> np.ndarray:
    return (array if axis is None else np.moveaxis(array, axis, -1)).reshape(-1, channels).astype(np.float32)


def _ratio(noise: np.ndarray, power: np.ndarray) -> np.ndarray:
    return np.sqrt(noise / np.where(power > 0, power, 1))

"""How far one tensor is from its reference."""

import math
from dataclasses import dataclass, field

import numpy as np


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

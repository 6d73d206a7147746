"""What a comparison found."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from weebill.analysis.arrays import write_arrays
from weebill.support.errors import Error
from weebill.support.files import job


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


@dataclass
class Comparison:
    reference: str
    subject: str
    first_difference: str | None  # the first source node at fault
    reason: str | None
    tolerance: float  # of the error that a layer adds, beyond the rounding of its result
    outputs: list[LayerDifference]  # of the model as it is deployed, with nothing else asked for
    layers: list[LayerDifference]
    unmatched: list[str]  # the reference's tensors that the subject does not have
    near_ties: list[str]  # the nodes at which rounding has tipped a ranking or a threshold, which is no fault

    @property
    def culprit(self) -> LayerDifference | None:
        """The layer that holds the first difference, unless only an output shows it."""
        return next((layer for layer in self.layers if layer.fault and layer.fault == self.reason), None)

    def layer(self, name: str) -> LayerDifference:
        """By the name of its node or of its tensor, or of a node that it covers."""
        if name == self.first_difference and self.culprit:
            return self.culprit
        named = [layer for layer in self.layers if name in (layer.node, layer.tensor)]
        for layer in named or [layer for layer in self.layers if name in layer.covers]:
            return layer
        raise Error(f"no layer that both sides have is named {name!r}")

    def dump(self, folder: str | os.PathLike[str], names: Sequence[str] = ()) -> list[Path]:
        """Writes NUMBER-NODE.expected.npy and NUMBER-NODE.found.npy for these layers, or else for all."""
        chosen = [self.layer(name) for name in names]
        arrays = {}
        for index, layer in enumerate(self.layers):
            if not names or any(layer is other for other in chosen):
                safe_name = re.sub(r"[^\w.-]+", "_", layer.node, flags=re.ASCII).strip("_")[-80:]
                arrays[f"{index:03}-{safe_name}.expected.npy"] = layer.expected
                arrays[f"{index:03}-{safe_name}.found.npy"] = layer.found
        with job(self):
            return write_arrays(Path(folder), arrays)

    def save_html(self, path: str | os.PathLike[str]) -> None:
        from weebill.analysis.comparison.display import page

        with job(self):
            page(self).save(path)

"""Whisper's log-mel spectrogram."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from weebill.audio import spectra
from weebill.audio.front_end import Framing, FrontEnd
from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.support.options import number

WINDOW, HOP, HIGH_HZ = 400, 160, 8000
USUAL_MELS = (80, 128)  # large-v3 and turbo have the second
FLOOR, DECADES = 1e-10, 8  # of energy: the least, and how far below its clip's largest it can be


@dataclass(frozen=True)
class Whisper(FrontEnd):
    presets: ClassVar = {"whisper": {}}
    usual_layout: ClassVar = "ft"
    usual_frames: ClassVar = 3000  # exports leave the length free, but their position embeddings fix it

    mels: int | None = number(None, 1, spectra.MAX_MELS)

    def __post_init__(self) -> None:
        spectra.check_band(0, HIGH_HZ, self.sample_rate)

    @property
    def framing(self) -> Framing:
        """The windows are centred on the hops, and the one on the clip's end is left out."""
        return Framing(WINDOW, HOP, WINDOW // 2, WINDOW // 2 - HOP, "reflect")

    @property
    def width(self) -> int:
        return self.mels or USUAL_MELS[0]

    def with_width(self, width: int) -> Self | None:
        return replace(self, mels=width) if self.mels is None and width in USUAL_MELS else None

    def features(self, b: Builder, windows: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        bins = spectra.bins_hz(WINDOW, self.sample_rate)
        filters = spectra.mel_filters(bins, self.width, (0, HIGH_HZ), "slaney", "hz", has_equal_areas=True)
        window = spectra.window_of("hann", WINDOW, is_periodic=True) / spectra.FULL_SCALE
        energies = spectra.band_energies(b, windows, window, WINDOW, 2, filters)
        return (energies.map("max", FLOOR).map("log") * (1 / np.log(10) / 4) + 1).value, []

    @property
    def needs_whole_clip(self) -> bool:
        return True

    def over_clip(self, b: Builder, features: Value) -> Value:
        x = Term(b, features)
        return x.map("max", x.reduce("max", (0, 1)) - DECADES / 4).value

"""The mel spectrogram of librosa and of torchaudio, in decibels or as a logarithm."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from weebill.audio import spectra
from weebill.audio.front_end import Framing
from weebill.audio.front_ends.mel_bands import MelBands
from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.support.errors import Error
from weebill.support.options import number, one_of, switch

TORCHAUDIO = "log_mel_torchaudio"
LIBROSA_HOP = 512


@dataclass(frozen=True)
class LogMel(MelBands):
    presets: ClassVar = {
        "log_mel": {"sample_rate": 22050},
        TORCHAUDIO: {"n_fft": 400, "mel_scale": "htk", "norm": "none", "pad_mode": "reflect", "top_db": 0},
    }
    usual_layout: ClassVar = None
    usual_mels: ClassVar = 128

    n_fft: int = number(2048, 2, spectra.MAX_WINDOW)
    win_length: int | None = number(None, 2, spectra.MAX_WINDOW)
    hop_length: int | None = number(None, 1, spectra.MAX_WINDOW)
    window: str = one_of("hann", *spectra.WINDOWS)
    center: bool = switch(True)
    pad_mode: Literal["constant", "reflect", "symmetric"] = one_of("constant", "constant", "reflect", "symmetric")
    power: int = number(2, 1, 2)
    low_hz: float = number(0.0, 0, 192000)
    high_hz: float | None = number(None, 0.0, 192000)
    mel_scale: str = one_of("slaney", "slaney", "htk")
    norm: str = one_of("slaney", "slaney", "none")
    full_scale: float = number(1.0, 1e-3, 2**31)
    log: str = one_of("db", "db", "ln", "log10", "none")
    offset: float = number(0.0, 0, 1e30)
    floor: float | None = number(None, 1e-37, 1e30)
    relative_to_max: bool = switch(False)
    top_db: float = number(80.0, 0, 1000)  # 0 for no limit

    def __post_init__(self) -> None:
        spectra.check_band(*self._band_hz, self.sample_rate)
        if self._samples > self.n_fft:
            raise Error(f"preprocess: win_length must be at most n_fft, {self.n_fft}, not {self.win_length}")
        if self.relative_to_max and self.log == "none":
            raise Error("preprocess: relative_to_max needs a log")

    @property
    def _samples(self) -> int:
        return self.win_length or self.n_fft

    @property
    def _band_hz(self) -> tuple[float, float]:
        return self.low_hz, self.sample_rate / 2 if self.high_hz is None else self.high_hz

    @property
    def _limits_range(self) -> bool:
        return self.log == "db" and self.top_db > 0

    @property
    def framing(self) -> Framing:
        hop = self.hop_length or (self._samples // 2 if self.preset == TORCHAUDIO else LIBROSA_HOP)
        margin = self.n_fft // 2 if self.center else 0
        return Framing(self.n_fft, hop, margin, margin, self.pad_mode)

    def features(self, b: Builder, windows: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        bins = spectra.bins_hz(self.n_fft, self.sample_rate)
        if self.preset == TORCHAUDIO:  # its bins reach half of the rate even where n_fft is odd
            bins = np.linspace(0, self.sample_rate // 2, len(bins))
        filters = spectra.mel_filters(bins, self.width, self._band_hz, self.mel_scale, "hz", self.norm == "slaney")
        window = spectra.window_of(self.window, self._samples, is_periodic=True) * self.full_scale / spectra.FULL_SCALE
        # A shorter window lies in the middle of the frame, but the magnitudes do not depend on where it is.
        seen = b.slice(windows, 1, (self.n_fft - self._samples) // 2, self._samples)
        return self._logarithm(spectra.band_energies(b, seen, window, self.n_fft, self.power, filters)).value, []

    def _logarithm(self, energies: Term) -> Term:
        if self.log == "none":
            return energies
        is_amplitude_db = (self.preset, self.log, self.power) == ("log_mel", "db", 1)
        floor = self.floor or (0 if self.offset else 1e-5 if is_amplitude_db else 1e-10)
        factor = {"db": 20 / self.power / np.log(10), "log10": 1 / np.log(10), "ln": 1}[self.log]
        return (energies + self.offset).map("max", floor).map("log") * factor

    @property
    def needs_whole_clip(self) -> bool:
        return self.relative_to_max or self._limits_range

    def over_clip(self, b: Builder, features: Value) -> Value:
        if not self.needs_whole_clip:
            return features
        x = Term(b, features)
        highest = x.reduce("max", (0, 1))
        x = x.map("max", highest - self.top_db) if self._limits_range else x
        return (x - highest if self.relative_to_max else x).value

"""Kaldi's log-mel filter bank, without dither."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from weebill.audio import spectra
from weebill.audio.front_end import Framing
from weebill.audio.front_ends.mel_bands import MelBands
from weebill.formats.terms import Term
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import Error
from weebill.support.options import number, one_of, switch

FLOOR = float(np.finfo(FLOAT32).eps)


@dataclass(frozen=True)
class KaldiFbank(MelBands):
    presets: ClassVar = {"kaldi_fbank": {}}
    usual_mels: ClassVar = 23

    window_ms: float = number(25.0, 0, 1000)
    hop_ms: float = number(10.0, 0, 1000)
    window: str = one_of("povey", *spectra.WINDOWS)
    snip_edges: bool = switch(True)
    remove_dc: bool = switch(True)
    preemphasis: float = number(0.97, 0, 1)
    round_to_power_of_two: bool = switch(True)
    low_hz: float = number(20.0, 0, 192000)
    high_hz: float = number(0.0, -192000, 192000)  # unless it is positive, from half of the sample rate
    power: int = number(2, 1, 2)
    log: bool = switch(True)
    full_scale: float = number(32768.0, 1e-3, 2**31)
    subtract_mean: bool = switch(False)

    def __post_init__(self) -> None:
        spectra.check_band(*self._band_hz, self.sample_rate)
        if self.framing.before < 0 or self.framing.after < 0:
            raise Error("preprocess: without snip_edges, window_ms must be at least hop_ms")

    @property
    def _band_hz(self) -> tuple[float, float]:
        return self.low_hz, self.high_hz if self.high_hz > 0 else self.sample_rate / 2 + self.high_hz

    @property
    def framing(self) -> Framing:
        window = spectra.samples_in(self.window_ms, self.sample_rate, "window_ms", least=2)
        hop = spectra.samples_in(self.hop_ms, self.sample_rate, "hop_ms")
        if self.snip_edges:
            return Framing(window, hop)
        # Each window is centred on the middle of a hop, and the last hop counts if half of it is there.
        before = window // 2 - hop // 2
        return Framing(window, hop, before, window - before - (hop - hop // 2), "symmetric")

    def features(self, b: Builder, windows: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        size = self.framing.window
        length = spectra.power_of_two(size) if self.round_to_power_of_two else size
        filters = spectra.mel_filters(
            spectra.bins_hz(length, self.sample_rate), self.width, self._band_hz, "htk", "mel"
        )
        filters[:, length // 2] = 0  # Kaldi has one bin fewer, also where the length is odd
        window = spectra.window_of(self.window, size, is_periodic=False) * self.full_scale / spectra.FULL_SCALE
        samples = self._conditioned(Term(b, windows))
        energies = spectra.band_energies(
            b, samples, window / (size if self.remove_dc else 1), length, self.power, filters
        )
        return (energies.map("max", FLOOR).map("log") if self.log else energies).value, []

    def _conditioned(self, samples: Term) -> Value:
        """Without the mean they come out times their count, so that a constant leaves exact zeros.

        In the preemphasis, each window's first sample stands for the one before.
        """
        if not self.remove_dc and not self.preemphasis:
            return samples.value
        size = self.framing.window
        factor, total = (size, samples.reduce("sum").cast(FLOAT32)) if self.remove_dc else (1, 0)
        first, later, earlier = (
            samples.slice(1, start, count).cast(FLOAT32) * factor - total
            for start, count in ((0, 1), (1, size - 1), (0, size - 1))
        )
        return samples.b.concat([(first * (1 - self.preemphasis)).value, (later - earlier * self.preemphasis).value], 1)

    @property
    def needs_whole_clip(self) -> bool:
        return self.subtract_mean

    def over_clip(self, b: Builder, features: Value) -> Value:
        return b.map("sub", features, b.reduce("mean", features, [0])) if self.subtract_mean else features

"""TensorFlow's MFCCs: those of tf.signal as MLPerf Tiny calls it, and those of the AudioSpectrogram and Mfcc ops."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from weebill.audio import spectra
from weebill.audio.front_end import Framing, FrontEnd
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import Error
from weebill.support.options import number, switch

AUDIO_OPS = "mfcc_audio_ops"
AUDIO_OPS_FLOOR = 1e-12
OFFSET = 1e-6


@dataclass(frozen=True)
class Mfcc(FrontEnd):
    presets: ClassVar = {"mfcc": {}, AUDIO_OPS: {"normalize": False}}

    coefficients: int | None = number(None, 1, spectra.MAX_MELS)
    mels: int = number(40, 1, spectra.MAX_MELS)
    window_ms: float = number(30.0, 0, 1000)
    hop_ms: float = number(20.0, 0, 1000)
    low_hz: float = number(20.0, 0, 192000)
    high_hz: float = number(4000.0, 0, 192000)
    normalize: bool = switch(True)  # divides the clip by its highest sample

    def __post_init__(self) -> None:
        spectra.check_band(self.low_hz, self.high_hz, self.sample_rate)
        if self.width > self.mels:
            raise Error(f"preprocess: {self.width} coefficients need as many mels, but there are {self.mels}")

    @property
    def _samples(self) -> int:
        return spectra.samples_in(self.window_ms, self.sample_rate, "window_ms", least=2)

    @property
    def framing(self) -> Framing:
        """The highest sample may lie past the last window, so for that each one is seen to the end of its last hop."""
        hop = spectra.samples_in(self.hop_ms, self.sample_rate, "hop_ms")
        rest = -self._samples % hop if self.normalize else 0
        return Framing(self._samples + rest, hop, after=rest)

    @property
    def width(self) -> int:
        return self.coefficients or min(13 if self.preset == AUDIO_OPS else 10, self.mels)

    def with_width(self, width: int) -> Self | None:
        return replace(self, coefficients=width) if self.coefficients is None and width <= self.mels else None

    def features(self, b: Builder, windows: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        """With `normalize`, the bands and the highest sample, from which `over_clip` goes on."""
        size, length = self._samples, spectra.power_of_two(self._samples)
        # tf.signal makes a window of odd length symmetric.
        window = spectra.window_of("hann", size, is_periodic=size % 2 == 0 or self.preset == AUDIO_OPS)
        window = window if self.normalize else window / spectra.FULL_SCALE
        bands = spectra.band_energies(b, b.slice(windows, 1, 0, size), window, length, 1, self._filters(length))
        if not self.normalize:
            return self._cepstrum(bands), []
        return b.concat([bands.value, b.cast(b.reduce("max", windows, [1]), FLOAT32)], 1), []

    @property
    def needs_whole_clip(self) -> bool:
        return self.normalize

    def over_clip(self, b: Builder, features: Value) -> Value:
        if not self.normalize:
            return features
        x = Term(b, features)
        highest = abs(x.slice(1, self.mels, 1).reduce("max", [0]))
        return self._cepstrum(x.slice(1, 0, self.mels) / highest.map("max", 1))  # silence must not give NaN

    def _filters(self, length: int) -> np.ndarray:
        bins = spectra.bins_hz(length, self.sample_rate)
        filters = spectra.mel_filters(bins, self.mels, (self.low_hz, self.high_hz), "htk", "mel")
        if self.preset == AUDIO_OPS:  # it starts at the bin after the one that is nearest to the lowest frequency
            filters[:, : int(1.5 + self.low_hz / bins[1])] = 0
        return filters

    def _cepstrum(self, bands: Term) -> Value:
        logs = (bands.map("max", AUDIO_OPS_FLOOR) if self.preset == AUDIO_OPS else bands + OFFSET).map("log")
        # The DCT-II is the real part of a padded FFT, turned by half a sample. A dense layer's last bits would depend
        # on the count of frames.
        orders, turns = np.arange(self.width), np.zeros((self.width, self.mels + 1), complex)
        turns[orders, orders] = np.sqrt(2 / self.mels) * np.exp(0.5j * np.pi * orders / self.mels)
        return bands.b.add(ops.Fourier(2 * self.mels, filters=turns.view(float).astype(FLOAT32)), logs.value)

"""For networks that take the samples themselves. Each sample is a frame."""

from dataclasses import dataclass
from typing import ClassVar

from weebill.audio.front_end import Framing, FrontEnd
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT16, INT64, QUANTIZED, limits
from weebill.support.options import number, switch

_EPSILON = 1e-7  # as in Hugging Face's Wav2Vec2FeatureExtractor


@dataclass(frozen=True)
class Waveform(FrontEnd):
    presets: ClassVar = {"waveform": {}, "wav2vec2": {"normalize": True}, "silero_vad": {"frames": 576, "context": 64}}
    takes_samples: ClassVar = True

    scale: float = number(1 / 32768, 1e-30, 1e30)
    normalize: bool = switch(False)
    context: int = number(0, 0, 1 << 20)  # the samples that each run hears again, which at first are zeros

    @property
    def framing(self) -> Framing:
        return Framing(1, 1, before=self.context)

    @property
    def width(self) -> int:
        return 1

    def features(self, b: Builder, windows: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        return windows, []

    @property
    def needs_whole_clip(self) -> bool:
        return self.normalize

    def over_clip(self, b: Builder, features: Value) -> Value:
        if not self.normalize:
            return features
        row = b.reshape(self._real(b, features), (1, features.shape[0]))
        return b.reshape(b.add(ops.Standardize(1, _EPSILON), row), features.shape)

    def elements(self, b: Builder, features: Value, x: Value) -> Value:
        if self.normalize:
            return super().elements(b, features, x)
        if x.dtype.kind == "i" and x.dtype.itemsize >= INT16.itemsize and not x.quantization:
            return b.cast(features, x.dtype)
        if x.dtype in QUANTIZED and x.quantization:  # with no floats, so that an integer-only model has none
            factor = min(self.scale / x.quantization.scale, 1 << 15)
            steps = Term(b, features).cast(INT64) * round(factor * 2**32)
            rounded = (steps + ((steps >> 32) & 1) + (2**31 - 1)) >> 32  # ties go to even
            return (rounded + x.quantization.zero).clip(*limits(x.dtype)).cast(x.dtype).value
        return super().elements(b, self._real(b, features), x)

    def _real(self, b: Builder, samples: Value) -> Value:
        return b.map("mul", b.cast(samples, FLOAT32), self.scale)

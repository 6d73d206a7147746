"""For networks that take the samples themselves."""

from dataclasses import dataclass
from typing import ClassVar

from weebill.audio.front_end import Framing, FrontEnd
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32


@dataclass(frozen=True)
class Waveform(FrontEnd):
    presets: ClassVar = {"waveform": {}}

    @property
    def framing(self) -> Framing:
        return Framing(1, 1)

    @property
    def width(self) -> int:
        return 1

    def features(self, b: Builder, windows: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        return b.map("mul", b.cast(windows, FLOAT32), 1 / 32768), []

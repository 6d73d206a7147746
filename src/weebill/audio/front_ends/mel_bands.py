"""What the front ends that give any number of mel bands have in common."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from weebill.audio import spectra
from weebill.audio.front_end import FrontEnd
from weebill.support.options import number


@dataclass(frozen=True)
class MelBands(FrontEnd):
    usual_mels: ClassVar[int]

    mels: int | None = number(None, 1, spectra.MAX_MELS)

    @property
    def width(self) -> int:
        return self.mels or self.usual_mels

    def with_width(self, width: int) -> Self | None:
        return replace(self, mels=width) if self.mels is None and width <= spectra.MAX_MELS else None

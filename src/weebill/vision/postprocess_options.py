"""The options of postprocessing."""

from dataclasses import dataclass
from typing import ClassVar

from weebill.support.errors import Error
from weebill.vision.options import _name, _number, _one_of, _option, _Options


@dataclass(frozen=True)
class Postprocess(_Options):
    presets: ClassVar = {"imagenet": {}, "yolo": {}}
    applies: ClassVar = {"imagenet": ("top", "softmax"), "yolo": ("min_score", "max_overlap", "max_boxes", "task")}

    preset: str = _one_of(None, *presets)
    top: int = _number(5, 1, 1 << 24)
    softmax: bool | None = _option(None, "true or false", lambda value: isinstance(value, bool))
    min_score: float = _number(0.25, 0, 1)
    max_overlap: float = _number(0.7, 0, 1)
    max_boxes: int = _number(300, 1, 1 << 20)
    task: str | None = _one_of(None, "detect")
    output: str | None = _name()

    def __post_init__(self) -> None:
        if self.preset is None:
            raise Error(f"postprocess needs a preset: {' or '.join(self.presets)}")
        for preset, keys in self.applies.items():
            for key in keys:
                if preset != self.preset and getattr(self, key) != getattr(Postprocess, key):
                    raise Error(f"postprocess: {key} is an option of {preset}, not of {self.preset}")

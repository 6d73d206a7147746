"""The options of postprocessing."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any, ClassVar

from weebill.support.errors import Error
from weebill.support.options import OptionSet, is_within, items_of, number, one_of, option, switch, tensor_name

BOX_TASKS = "detect", "segment", "pose", "obb"
YOLO_TASKS = *BOX_TASKS, "classify", "semantic", "depth"
WITHOUT = "leave out --postprocess (postprocess=) to get the network's own output"

_OF_BOXES = "min_score", "max_overlap", "max_boxes", "agnostic", "multi_label", "masks", "keypoints"
_OF_MAPS = "threshold", "logits", "layout"


def _keypoint_shape() -> Any:
    def holds(value: Any) -> bool:
        sizes = items_of(value)
        return len(sizes) == 2 and is_within(sizes[0], Integral, 1, 1 << 16) and is_within(sizes[1], Integral, 2, 3)

    return option(None, "their count and then 2 or 3, as in 17,3", holds)


def _is_blank(value: Any) -> bool:
    return value in ("first", "last") if isinstance(value, str) else is_within(value, Integral, 0, 1 << 24)


@dataclass(frozen=True)
class Postprocess(OptionSet):
    step: ClassVar = "postprocess"
    presets: ClassVar = {"imagenet": {}, "classes": {}, "yolo": {}, "segmentation": {}, "ctc": {}}
    applies: ClassVar = {
        "imagenet": ("top", "softmax"),
        "classes": ("top", "softmax"),
        "yolo": ("task", "top", "softmax", *_OF_BOXES, *_OF_MAPS),
        "segmentation": _OF_MAPS,
        "ctc": ("blank", "softmax"),
    }

    preset: str = one_of(None, *presets)
    top: int = number(5, 1, 1 << 24)
    softmax: bool | None = switch(None)
    min_score: float = number(0.25, 0, 1)
    max_overlap: float = number(0.7, 0, 1)
    max_boxes: int = number(300, 1, 1 << 20)
    task: str | None = one_of(None, *YOLO_TASKS)
    output: str | None = tensor_name()
    agnostic: bool = switch(False)
    multi_label: bool = switch(False)
    masks: str = one_of("map", "map", "each")
    keypoints: tuple[int, int] | None = _keypoint_shape()
    threshold: float = number(0.5, 0, 1)
    logits: bool | None = switch(None)
    layout: str | None = one_of(None, "chw", "hwc")
    blank: int | str = option("first", "first, last or a class's number", _is_blank)

    def __post_init__(self) -> None:
        if self.preset is None:
            raise Error(f"postprocess needs a preset: {', '.join(self.presets)}")
        self._refuse_others(self.applies[self.preset], self.preset)

    def check_for(self, task: str) -> None:
        """Options of boxes suit any YOLO, so that one setting serves all its tasks. The others would mislead."""
        own = {"classify": ("top", "softmax"), "semantic": _OF_MAPS}.get(task, ("layout",))
        if self.preset == "yolo":
            self._refuse_others(("task", *_OF_BOXES, *own), f"the task {task}")

    def _refuse_others(self, keys: tuple[str, ...], user: str) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            is_given = value is not None if each.default is None else value != each.default
            if is_given and each.name not in (*keys, "preset", "output"):
                owners = [preset for preset, own in self.applies.items() if each.name in own]
                owner = next((preset for preset in owners if preset != "yolo"), "yolo")
                raise Error(f"postprocess: {each.name} is an option of {owner}, not of {user}")


def setting(preset: str, **options: Any) -> str:
    """As a user would write these options, for a message."""
    words = ",".join(f"{key}={','.join(map(str, items_of(value))).lower()}" for key, value in options.items())
    return f"--postprocess {preset},{words} (postprocess={ {'preset': preset, **options}!r})"

"""The options of an image's preprocessing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from weebill.support.frames import CHANNELS, LUMA, RANGES, FrameFormat
from weebill.support.options import OptionSet, is_within, items_of, number, one_of, option, tensor_name

Shapes = Mapping[str, Sequence[int | str]]

MAX_CANVAS_SIDE = 1 << 14
MAX_FRAME_SIDE = 1 << 20


def _per_channel() -> Any:
    def holds(value: Any) -> bool:
        return all(is_within(item, Real, -1e30, 1e30) for item in items_of(value))

    return option(None, "a number, or one for each channel", holds)


def _is_size(value: Any) -> bool:
    sides = items_of(value)
    return len(sides) in (1, 2) and all(is_within(side, Integral, 1, MAX_CANVAS_SIDE) for side in sides)


def _is_region(value: Any) -> bool:
    corners = items_of(value)
    if len(corners) != 4 or not all(is_within(corner, Integral, 0, MAX_FRAME_SIDE) for corner in corners):
        return isinstance(value, str) and value == "input"
    return bool(corners[0] < corners[2] and corners[1] < corners[3])


@dataclass(frozen=True)
class Preprocess(OptionSet):
    presets: ClassVar = {"imagenet": {"fit": "crop", "crop": 0.875}, "yolo": {"fit": "letterbox", "filter": "opencv"}}
    normalizations: ClassVar[dict[str | None, tuple[Any, Any]]] = {
        None: (0, 1),
        "imagenet": ((123.675, 116.28, 103.53), (1 / 58.395, 1 / 57.12, 1 / 57.375)),
        "yolo": (0, 1 / 255),
    }

    preset: str | None = one_of(None, *presets)
    frame: str = one_of("rgb", *CHANNELS)
    order: str = one_of("rgb", "rgb", "bgr")
    fit: str = one_of("stretch", "stretch", "crop", "letterbox")
    crop: float = number(1.0, 0.01, 1)
    fill: int = number(114, 0, 255)
    mean: Any = _per_channel()
    scale: Any = _per_channel()
    size: Any = option(None, f"a side, or a height and a width, from 1 to {MAX_CANVAS_SIDE}", _is_size)
    layout: str | None = one_of(None, "chw", "hwc")
    input: str | None = tensor_name()
    filter: str = one_of("pillow", "pillow", "opencv")
    matrix: str = one_of("bt601", *LUMA)
    range: str = one_of("limited", *RANGES)
    region: Any = option(None, "input, or whole pixels x1, y1, x2, y2 with x1 < x2 and y1 < y2", _is_region)

    @property
    def format(self) -> FrameFormat:
        return FrameFormat(self.frame, self.matrix, self.range)

    @property
    def takes_region(self) -> bool:
        return isinstance(self.region, str)

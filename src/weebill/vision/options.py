"""The options of pre- and post-processing: a preset's name, or a dict that may name a preset to start from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from weebill.support.errors import Error
from weebill.support.frames import CHANNELS, LUMA, RANGES, FrameFormat

Options = str | Mapping[str, Any] | None
Shapes = Mapping[str, Sequence[int | str]]

MAX_CANVAS_SIDE = 1 << 14
MAX_FRAME_SIDE = 1 << 20


def _option(default: Any, expected: str, holds: Callable[[Any], Any]) -> Any:
    return field(default=default, metadata={"expected": expected, "holds": holds})


def _one_of(default: str | None, *choices: str) -> Any:
    return _option(default, " or ".join(choices), lambda value: isinstance(value, str) and value in choices)


def _is_within(value: Any, kind: type, low: float, high: float) -> bool:
    number: Any = value
    return isinstance(value, kind) and not isinstance(value, bool) and low <= number <= high


def _number(default: float, low: float, high: float) -> Any:
    kind, word = (Integral, "whole number") if isinstance(default, int) else (Real, "number")
    return _option(default, f"a {word} from {low} to {high}", lambda value: _is_within(value, kind, low, high))


def _items(value: Any) -> list[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, list | tuple) else [value]


def _per_channel() -> Any:
    def holds(value: Any) -> bool:
        return all(_is_within(item, Real, -1e30, 1e30) for item in _items(value))

    return _option(None, "a number, or one for each channel", holds)


def _is_size(value: Any) -> bool:
    sides = _items(value)
    return len(sides) in (1, 2) and all(_is_within(side, Integral, 1, MAX_CANVAS_SIDE) for side in sides)


def _is_region(value: Any) -> bool:
    corners = _items(value)
    if len(corners) != 4 or not all(_is_within(corner, Integral, 0, MAX_FRAME_SIDE) for corner in corners):
        return isinstance(value, str) and value == "input"
    return bool(corners[0] < corners[2] and corners[1] < corners[3])


def _name() -> Any:
    return _option(None, "a name", lambda value: isinstance(value, str))


@dataclass(frozen=True)
class _Options:
    presets: ClassVar[dict[str, dict[str, Any]]]

    @classmethod
    def parse(cls, options: Options) -> Self:
        what = cls.__name__.lower()
        if not isinstance(options, str | Mapping):
            raise Error(f"{what} must be {' or '.join(cls.presets)}, or a dict of options, not {options!r}")
        given = {"preset": options} if isinstance(options, str) else options
        given = {key: value for key, value in given.items() if value is not None}
        rules = {option.name: option.metadata for option in fields(cls)}
        for key, value in given.items():
            if key not in rules:
                raise Error(f"{what} has no option {key!r}; expected {', '.join(rules)}")
            if not rules[key]["holds"](value):
                raise Error(f"{what}: {key} must be {rules[key]['expected']}, not {value!r}")
        return cls(**cls.presets.get(given.get("preset", ""), {}) | given)


@dataclass(frozen=True)
class Preprocess(_Options):
    presets: ClassVar = {"imagenet": {"fit": "crop", "crop": 0.875}, "yolo": {"fit": "letterbox", "filter": "opencv"}}
    normalizations: ClassVar[dict[str | None, tuple[Any, Any]]] = {
        None: (0, 1),
        "imagenet": ((123.675, 116.28, 103.53), (1 / 58.395, 1 / 57.12, 1 / 57.375)),
        "yolo": (0, 1 / 255),
    }

    preset: str | None = _one_of(None, *presets)
    frame: str = _one_of("rgb", *CHANNELS)
    order: str = _one_of("rgb", "rgb", "bgr")
    fit: str = _one_of("stretch", "stretch", "crop", "letterbox")
    crop: float = _number(1.0, 0.01, 1)
    fill: int = _number(114, 0, 255)
    mean: Any = _per_channel()
    scale: Any = _per_channel()
    size: Any = _option(None, f"a side, or a height and a width, from 1 to {MAX_CANVAS_SIDE}", _is_size)
    layout: str | None = _one_of(None, "chw", "hwc")
    input: str | None = _name()
    filter: str = _one_of("pillow", "pillow", "opencv")
    matrix: str = _one_of("bt601", *LUMA)
    range: str = _one_of("limited", *RANGES)
    region: Any = _option(None, "input, or whole pixels x1, y1, x2, y2 with x1 < x2 and y1 < y2", _is_region)

    @property
    def format(self) -> FrameFormat:
        return FrameFormat(self.frame, self.matrix, self.range)

    @property
    def takes_region(self) -> bool:
        return isinstance(self.region, str)

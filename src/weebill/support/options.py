"""Options of pre- and post-processing: a preset's name, or a dict that may name a preset to start from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np

from weebill.support.errors import Error

Options = str | Mapping[str, Any] | None


def option(default: Any, expected: str, holds: Callable[[Any], Any]) -> Any:
    return field(default=default, metadata={"expected": expected, "holds": holds})


def one_of(default: str | None, *choices: str) -> Any:
    return option(default, " or ".join(choices), lambda value: isinstance(value, str) and value in choices)


def is_within(value: Any, kind: type, low: float, high: float) -> bool:
    number: Any = value
    return isinstance(value, kind) and not isinstance(value, bool) and low <= number <= high


def number(default: float | None, low: float, high: float) -> Any:
    """A whole one if the default is an int. Without a default, `low` tells."""
    is_whole = isinstance(low if default is None else default, int)
    kind, word = (Integral, "whole number") if is_whole else (Real, "number")
    return option(default, f"a {word} from {low} to {high}", lambda value: is_within(value, kind, low, high))


def switch(default: bool | None) -> Any:
    return option(default, "true or false", lambda value: isinstance(value, bool))


def tensor_name() -> Any:
    return option(None, "a name", lambda value: isinstance(value, str))


def items_of(value: Any) -> list[Any]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, list | tuple) else [value]


def preset_of(options: Options) -> Any:
    return options.get("preset") if isinstance(options, Mapping) else options


@dataclass(frozen=True)
class OptionSet:
    """Each field is made by a function above. `presets` holds the values that each preset starts from."""

    step: ClassVar[str] = "preprocess"
    presets: ClassVar[dict[str, dict[str, Any]]]

    @classmethod
    def parse(cls, options: Options) -> Self:
        if not isinstance(options, str | Mapping):
            raise Error(f"{cls.step} must be {' or '.join(cls.presets)}, or a dict of options, not {options!r}")
        given = {"preset": options} if isinstance(options, str) else options
        given = {key: value for key, value in given.items() if value is not None}
        rules = {each.name: each.metadata for each in fields(cls)}
        for key, value in given.items():
            if key not in rules:
                raise Error(f"{cls.step} has no option {key!r}; expected {', '.join(rules)}")
            if not rules[key]["holds"](value):
                raise Error(f"{cls.step}: {key} must be {rules[key]['expected']}, not {value!r}")
        return cls(**cls.presets.get(given.get("preset", ""), {}) | given)

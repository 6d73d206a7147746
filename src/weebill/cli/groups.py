"""Options that travel together. Typer knows only flat lists of them."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any


def takes_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A keyword-only parameter whose type is a dataclass stands for an option for each of its fields."""
    parameters: list[inspect.Parameter] = []
    groups: dict[str, type] = {}
    for parameter in inspect.signature(command).parameters.values():
        group = parameter.annotation
        if not (isinstance(group, type) and dataclasses.is_dataclass(group)):
            parameters.append(parameter)
            continue
        groups[parameter.name] = group
        types = typing.get_type_hints(group, include_extras=True)
        for field in dataclasses.fields(group):
            parameters.append(parameter.replace(name=field.name, default=field.default, annotation=types[field.name]))

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in dataclasses.fields(group)})
        command(**given)

    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat

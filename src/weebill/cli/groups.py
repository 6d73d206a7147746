"""Options that travel together. Typer knows only flat lists of them."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any


def takes_groups(command: Callable[..., None]) -> Callable[..., None]:
    """A keyword-only parameter whose type is a dataclass stands for an option for each of its fields.

    `Annotated[Group, "a", "b"]` offers only the fields a and b.
    """
    parameters: list[inspect.Parameter] = []
    groups: dict[str, tuple[type, list[str]]] = {}
    for parameter in inspect.signature(command).parameters.values():
        is_annotated = typing.get_origin(parameter.annotation) is typing.Annotated
        group, *names = typing.get_args(parameter.annotation) if is_annotated else [parameter.annotation]
        if not (isinstance(group, type) and dataclasses.is_dataclass(group)):
            parameters.append(parameter)
            continue
        types = typing.get_type_hints(group, include_extras=True)
        names = names or list(types)
        groups[parameter.name] = group, names
        parameters += [parameter.replace(name=n, default=getattr(group, n), annotation=types[n]) for n in names]

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        for key, (group, names) in groups.items():
            given[key] = group(**{name: given.pop(name) for name in names})
        command(**given)

    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat

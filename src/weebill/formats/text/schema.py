"""The vocabulary of the text form, which is the operators' own classes and fields."""

import dataclasses
import functools
import typing
from typing import Any, NamedTuple

from weebill.ir import ops
from weebill.ir.graph import Dim, Expr, Op, Shape

REQUIRED: Any = dataclasses.MISSING


class Field(NamedTuple):
    hint: Any
    default: Any


@functools.cache
def fields(record: type) -> dict[str, Field]:
    """Of a dataclass, in order."""
    hints = typing.get_type_hints(record, localns={"Dim": Dim, "Expr": Expr, "Shape": Shape})
    return {field.name: Field(hints[field.name], field.default) for field in dataclasses.fields(record)}


def operators() -> dict[str, type[Op]]:
    """Those that a line can name. A Map is named by its function, and the bases of families have no meaning."""
    hidden = (ops.Map, ops.Opaque)
    return {name: op for name, op in Op.registry.items() if op.evaluate is not Op.evaluate and op not in hidden}


def item_hints(hint: Any, count: int) -> list[Any] | None:
    """The hints of a tuple's items, or None if it cannot have that many."""
    hints = list(typing.get_args(hint))
    hints = hints[:1] * count if hints[-1] is ... else hints
    return hints if len(hints) == count else None


def is_size(hint: Any) -> bool:
    return Expr in typing.get_args(hint)


def optional_of(hint: Any) -> Any:
    """T for `T | None`, else None."""
    choices = typing.get_args(hint)
    return choices[0] if type(None) in choices else None

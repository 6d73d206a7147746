"""Reads tables through the `tflite` package, and by field number where the schema has grown since its release."""

import functools
import struct
from types import SimpleNamespace
from typing import Any

import numpy as np
import tflite
from flatbuffers import number_types
from flatbuffers.table import Table

# What reading past the end, or following a wrong offset, raises.
DAMAGE = (struct.error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError)

_NEWER_FIELDS = {("Tensor", 10): "external_buffer", ("FullyConnectedOptions", 5): "quant_spec"}


def names_of(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


def tables(table: Any, field: str) -> list[Any]:
    return [getattr(table, field)(index) for index in range(getattr(table, f"{field}Length")())]


def vector(table: Any, field: str, dtype: type = np.int64) -> np.ndarray:
    if table is None or getattr(table, f"{field}IsNone")():
        return np.zeros(0, dtype)
    return np.asarray(getattr(table, f"{field}AsNumpy")(), dtype)


def union(names: dict[int, str], number: int, table: Any) -> Any:
    """The member of a union, or None if it is absent or newer than the schema."""
    if table is None or not number or number not in names:
        return None
    member = getattr(tflite, names[number])()
    member.Init(table.Bytes, table.Pos)
    return member


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def integer_field(table: Table, number: int) -> int:
    return int(table.GetSlot(4 + 2 * number, 0, number_types.Int32Flags))


def integers_field(table: Table, number: int) -> list[int]:
    offset = table.Offset(4 + 2 * number)
    return table.GetVectorAsNumpy(number_types.Int32Flags, offset).tolist() if offset else []


def unknown_field(table: Table, kind: str, known: int | None = None) -> str:
    """Names the first field that the table sets beyond those `known`, which are by default the package's.

    A field is stored only if it is not at its default, so it may change what the table means.
    """
    known = _field_count(kind) if known is None else known
    (distance,) = struct.unpack_from("<i", table.Bytes, table.Pos)
    (size,) = struct.unpack_from("<H", table.Bytes, table.Pos - distance)
    offsets = np.frombuffer(table.Bytes, "<u2", size // 2, table.Pos - distance)[2 + known :]
    if not offsets.any():
        return ""
    number = known + int(np.argmax(offsets != 0))
    return f"the field {_NEWER_FIELDS.get((kind, number), f'number {number}')} of {kind}"


@functools.cache
def _field_count(kind: str) -> int:
    """The package states it only in the call that starts a table."""
    counts: list[int] = []
    getattr(tflite, f"{kind}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]

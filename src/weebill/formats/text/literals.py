"""Reads types, arrays and attributes. An attribute is read as its field's annotation says."""

import difflib
import math
import re
import typing
from collections.abc import Iterable
from typing import Any

import numpy as np

from weebill.formats.importer import new_value
from weebill.formats.text import schema
from weebill.formats.text.arrays import WeightsReader, parse_number
from weebill.formats.text.sizes import parse_size
from weebill.formats.text.syntax import WORD, Cursor
from weebill.ir.graph import Dim, Graph, TensorType, dims
from weebill.ir.ops.dtypes import INT64, SUPPORTED
from weebill.ir.ops.requantization import ROUNDINGS, Requantization
from weebill.support.errors import Error
from weebill.support.limits import Budget

DTYPES = {dtype.name: dtype for dtype in SUPPORTED}
_DTYPE = re.compile(rf"({'|'.join(DTYPES)})\b")


def suggestion(name: str, known: Iterable[str]) -> str:
    near = difflib.get_close_matches(name, list(known), 1)
    return f"; did you mean {near[0]!r}?" if near else ""


class Literals:
    """Holds what the lines so far have given names to, apart from values."""

    def __init__(self) -> None:
        self.sizes: dict[str, Dim] = {}
        self.subgraphs: dict[str, Graph] = {}
        self.weights: WeightsReader | None = None
        self._budget = Budget()

    def size(self, cursor: Cursor) -> Dim:
        return parse_size(cursor, self._named_size)

    def dtype(self, cursor: Cursor) -> np.dtype:
        return DTYPES[cursor.take(_DTYPE, f"an element type ({', '.join(DTYPES)})")]

    def tensor_type(self, cursor: Cursor) -> TensorType:
        return TensorType(self.dtype(cursor), tuple(cursor.items(lambda: self.size(cursor), "[", "]")))

    def array(self, cursor: Cursor) -> np.ndarray:
        dtype = self.dtype(cursor)
        sizes = cursor.items(lambda: parse_number(cursor, INT64), "[", "]") if cursor.sees(re.compile(r"\[")) else []
        tensor = new_value("", TensorType(dtype, tuple(sizes))).type
        if cursor.sees(re.compile(r"\(\s*from\b")):
            cursor.expect("(")
            cursor.expect("from")
            key = cursor.name()
            cursor.expect(")")
            if self.weights is None:
                raise Error(f"expected a `weights` line before this one, to say which file holds {key!r}")
            stored = self.weights.get(key, tensor)
            self._budget.earn(key, stored.size)
            return stored
        elements = np.array(cursor.items(lambda: parse_number(cursor, dtype), "(", ")"), dtype)
        if len(elements) == dims.product(sizes):
            return elements.reshape(sizes)
        if len(elements) != 1:
            raise Error(f"expected {dims.product(sizes)} elements, or one for all, but found {len(elements)}")
        self._budget.spend(math.prod(sizes))
        return np.broadcast_to(elements, sizes)

    def field(self, cursor: Cursor, record: type, given: dict[str, Any]) -> None:
        """Reads `name=value` into `given`."""
        fields, name = schema.fields(record), cursor.take(WORD, "an attribute, as name=value")
        if name not in fields or name in given:
            left = ", ".join(field for field in fields if field not in given) or "no more"
            raise Error(f"expected an attribute of {record.__name__} ({left}), but found {name!r}")
        cursor.expect("=")
        try:
            given[name] = self._attribute(cursor, fields[name].hint)
        except Error as error:
            raise Error(f"in {name}, {error}") from None

    def record(self, cursor: Cursor, record: type) -> Any:
        given: dict[str, Any] = {}
        cursor.items(lambda: self.field(cursor, record, given), "{", "}")
        return construct(record, given)

    def _attribute(self, cursor: Cursor, kind: Any) -> Any:
        if present := schema.optional_of(kind):
            return None if cursor.accept("none") else self._attribute(cursor, present)
        if typing.get_origin(kind) is tuple:
            return self._tuple(cursor, kind)
        if kind in (int, float, bool):
            return parse_number(cursor, np.dtype(kind))
        if schema.is_size(kind):
            return self.size(cursor)
        readers: dict[Any, Any] = {
            str: Cursor.string,
            np.dtype: self.dtype,
            TensorType: self.tensor_type,
            np.ndarray: self.array,
            Graph: self._subgraph,
        }
        return readers[kind](cursor) if kind in readers else self.record(cursor, kind)

    def _tuple(self, cursor: Cursor, kind: Any) -> tuple[Any, ...]:
        hints = typing.get_args(kind)
        upcoming = iter(hints if ... not in hints else ())
        items = cursor.items(lambda: self._attribute(cursor, next(upcoming, hints[0])), "[", "]")
        if schema.item_hints(kind, len(items)) is None:
            raise Error(f"expected a list of {len(hints)}, but found {len(items)}")
        return tuple(items)

    def _subgraph(self, cursor: Cursor) -> Graph:
        name = cursor.name("a graph's name")
        if name not in self.subgraphs:
            raise Error(f"expected a graph from an earlier block that no other line has taken, but found {name!r}")
        return self.subgraphs.pop(name)

    def _named_size(self, name: str) -> Dim:
        if name not in self.sizes:
            raise Error(
                f"expected a size that an input or an operator names, but found {name!r}{suggestion(name, self.sizes)}"
            )
        return self.sizes[name]


def construct(record: type, given: dict[str, Any]) -> Any:
    missing = [name for name, field in schema.fields(record).items() if field.default is schema.REQUIRED]
    if missing := [name for name in missing if name not in given]:
        raise Error(f"expected {record.__name__} to be given {', '.join(missing)}")
    if record is Requantization and given["rounding"] not in ROUNDINGS:  # no shape rule looks at it
        raise Error(f"expected a rounding ({', '.join(ROUNDINGS)}), but found {given['rounding']!r}")
    return record(**given)

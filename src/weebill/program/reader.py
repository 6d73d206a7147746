"""Reads back the records of a .wb file that the runtime has accepted."""

import struct
from collections.abc import Iterator
from itertools import islice
from typing import TypeVar

from weebill.program import operations, tables  # noqa: F401 (they declare the records)
from weebill.program.fields import Group, Kind, Record

_LISTS = (Kind.TEXT, Kind.WORDS, Kind.DIMS, Kind.TENSORS, Kind.GROUP)

Read = TypeVar("Read", bound=Group)


def records(model: bytes) -> Iterator[Record]:
    """Their dims and tensors are the words that the file stores, and an absent tensor is None."""
    (table_bytes,) = struct.unpack_from("<16xQ", model)
    words = iter(struct.unpack_from(f"<{table_bytes // 4}i", model, tables.HEADER_BYTES))
    for head in words:
        record, body = Record.by_code.get(head >> 24 & 0xFF), list(islice(words, head & 0xFFFFFF))
        if record:
            yield _decode(record, body)


def _decode(group: type[Read], body: list[int]) -> Read:
    words, values = iter(body), dict[str, object]()
    for name, spec in group.specs().items():
        first = next(words, 0)
        items = list(islice(words, first)) if spec.kind in _LISTS else []
        if spec.group:
            values[name] = _decode(spec.group, items)
        elif spec.kind == Kind.TEXT:
            values[name] = struct.pack(f"<{len(items)}i", *items).partition(b"\0")[0].decode(errors="replace")
        elif spec.kind == Kind.REAL:
            (values[name],) = struct.unpack("<f", struct.pack("<i", first))
        elif spec.kind == Kind.TENSOR:
            values[name] = first or None
        else:
            values[name] = tuple(items) if spec.kind in _LISTS else first
    return group(**values)

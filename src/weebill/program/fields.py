"""The kinds of field that a record of the .wb file can have. Only the standard library: the build imports it."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

INT_MAX = 2**31 - 1
MAX_LIST = 8  # tensors in one field


class Type(enum.IntEnum):
    """Element types, named as NumPy names them."""

    FLOAT32 = 0
    FLOAT16 = 1
    FLOAT64 = 2
    INT8 = 3
    UINT8 = 4
    INT16 = 5
    UINT16 = 6
    INT32 = 7
    UINT32 = 8
    INT64 = 9
    BOOL = 10


class Kind(enum.IntEnum):
    INTEGER = 0
    REAL = 1
    TEXT = 2  # a count of words, then UTF-8 that ends in NUL
    WORDS = 3  # a count, then that many words
    DIM = 4  # 2 * number, or 2 * index + 1 for a Dim record's value
    DIMS = 5  # a count, then that many dims
    SIZE = 6  # a dim that an operation sees as its value
    TENSOR = 7  # 1 + the index of a Tensor record, or 0
    TENSORS = 8  # a count, then that many tensors
    GROUP = 9  # a count of words, then the fields of a Group


class Needs(enum.IntFlag):
    """What an operation asks of a tensor."""

    NOTHING = 0
    PRESENT = 1
    WRITABLE = 2
    UNIT_STRIDE = 4  # on the last axis
    DENSE = 8


@dataclass(frozen=True)
class Spec:
    kind: Kind
    low: int = 0  # for a tensor: its rank, or -1 for any
    high: int = 0  # for a tensor: a bit for each Type that it may have
    needs: Needs = Needs.NOTHING
    group: type[Group] | None = None
    is_tuned: bool = False


def _field(spec: Spec, default: Any = dataclasses.MISSING) -> Any:
    return dataclasses.field(default=default, metadata={"spec": spec})


def integer(low: int = 0, high: int = INT_MAX) -> Any:
    return _field(Spec(Kind.INTEGER, low, high), max(low, 0))


def tuned(high: int) -> Any:
    """A size that changes only the speed. 0 leaves it to the runtime, and takes no room at the end of a record."""
    return _field(Spec(Kind.INTEGER, 0, high, is_tuned=True), 0)


def signed() -> Any:
    return integer(-INT_MAX - 1)


def choice(options: type[enum.IntEnum]) -> Any:
    return integer(0, max(options))


def flag() -> Any:
    return integer(0, 1)


def real(default: float = 0.0) -> Any:
    return _field(Spec(Kind.REAL), default)


def text() -> Any:
    return _field(Spec(Kind.TEXT), "")


def words() -> Any:
    return _field(Spec(Kind.WORDS), ())


def dim() -> Any:
    return _field(Spec(Kind.DIM), 0)


def dims() -> Any:
    return _field(Spec(Kind.DIMS), ())


def size(low: int = 0, high: int = INT_MAX) -> Any:
    return _field(Spec(Kind.SIZE, low, high), max(low, 0))


def tensor(rank: int | None, *types: Type, needs: Needs = Needs.PRESENT, many: bool = False) -> Any:
    """With no types, any type will do."""
    mask = sum(1 << code for code in types or Type)
    spec = Spec(Kind.TENSORS if many else Kind.TENSOR, -1 if rank is None else rank, mask, needs)
    return _field(spec, () if many else dataclasses.MISSING if Needs.PRESENT in needs else None)


def group(kind: type[Group]) -> Any:
    return dataclasses.field(default_factory=kind, metadata={"spec": Spec(Kind.GROUP, group=kind)})


@dataclass(kw_only=True)
class Group:
    """Fields in the order in which they are stored. Fields are only ever appended, and a missing one reads as 0."""

    @classmethod
    def specs(cls) -> dict[str, Spec]:
        return {field.name: field.metadata["spec"] for field in dataclasses.fields(cls) if field.metadata}

    def tensors(self) -> Iterator[tuple[Any, bool]]:
        """Each tensor in the fields, and whether it is written."""
        for name, spec in self.specs().items():
            value = getattr(self, name)
            if spec.kind == Kind.GROUP:
                yield from value.tensors()
            elif spec.kind in (Kind.TENSOR, Kind.TENSORS) and value is not None:
                for view in value if spec.kind == Kind.TENSORS else [value]:
                    yield view, Needs.WRITABLE in spec.needs

    def replace_tensors(self, replacement: Callable[[Any], Any]) -> None:
        for name, spec in self.specs().items():
            value = getattr(self, name)
            if spec.kind == Kind.GROUP:
                value.replace_tensors(replacement)
            elif spec.kind == Kind.TENSORS:
                setattr(self, name, tuple(map(replacement, value)))
            elif spec.kind == Kind.TENSOR and value is not None:
                setattr(self, name, replacement(value))


@dataclass(kw_only=True)
class Record(Group):
    """A Group with a code. Codes are never reused."""

    by_code: ClassVar[dict[int, type[Record]]] = {}
    code: ClassVar[int]

    def __init_subclass__(cls, code: int | None = None) -> None:
        if code is not None:
            assert code not in Record.by_code
            cls.code = code
            Record.by_code[code] = cls

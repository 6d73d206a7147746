"""One source operator as its converter sees it, and the registry of converters."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from flatbuffers import flexbuffers

from weebill.formats.data_sizes import sizes_in
from weebill.formats.terms import Term
from weebill.formats.tflite.file import Operator
from weebill.formats.tflite.flatbuffer import DAMAGE
from weebill.formats.tflite.scope import TfliteScope
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir.graph import Dim, Value, dims
from weebill.support.errors import Error, UnsupportedError

Converter: TypeAlias = "Callable[[OperatorCall], Value | Term | Sequence[Value | Term]]"


OPERATORS: dict[str, Converter] = {}


def converts(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        OPERATORS.update(dict.fromkeys(kinds, converter))
        return converter

    return register


def known_elements(value: Value) -> list[Dim] | None:
    """Integers that follow from constants and shapes."""
    elements = value.symbolic if value.data is None else value.data
    return None if elements is None else [size if isinstance(size, dims.Expr) else int(size) for size in elements.flat]


class OperatorCall:
    """`op[i]` is an input's value, and `op.tensor(i)` is what the file says of it."""

    def __init__(self, scope: TfliteScope, operator: Operator, inputs: list[Value | None]) -> None:
        self.scope = scope
        self.b = scope.b
        self.kind = operator.kind
        self.options = operator.options
        self.custom_options = operator.custom_options
        self.outputs = operator.outputs
        self._tensors = operator.inputs
        self._values = inputs

    def with_inputs(self, values: Sequence[Value]) -> "OperatorCall":
        other = copy.copy(self)
        other._values = list(values)
        return other

    def results(self, converter: Converter) -> list[Value]:
        built = converter(self)
        return [y.value if isinstance(y, Term) else y for y in (built if isinstance(built, Sequence) else [built])]

    def __getitem__(self, index: int) -> Value:
        return self.input(index)[1]

    def tensor(self, index: int) -> TfliteTensor:
        return self.input(index)[0]

    def input(self, index: int) -> tuple[TfliteTensor, Value]:
        tensor, value = (self._tensors[index], self._values[index]) if index < len(self._tensors) else (None, None)
        if tensor is None or value is None:
            raise Error(f"its input {index} is missing")
        return tensor, value

    def has(self, index: int) -> bool:
        """Whether an optional input is there. Old converters left an empty tensor in its place."""
        return index < len(self._values) and self._values[index] is not None and 0 not in self[index].shape

    @property
    def inputs(self) -> list[Value]:
        return [self[index] for index in range(len(self._values))]

    @property
    def output(self) -> TfliteTensor:
        return self.outputs[0]

    def named_options(self) -> dict[str, Any]:
        """Those of a custom operator, which are a FlexBuffer."""
        try:
            return {**flexbuffers.Loads(self.custom_options)}
        except (*DAMAGE, RecursionError, AssertionError) as error:
            raise Error("its options are damaged") from error

    def term(self, index: int) -> Term:
        return Term(self.b, self[index])

    def is_known(self, index: int) -> bool:
        return known_elements(self[index]) is not None

    def sizes(self, index: int) -> list[Dim]:
        """The data may decide them, and they are then never negative."""
        return self.known_sizes(index) if self.is_known(index) else sizes_in(self.b, self[index])

    def known_sizes(self, index: int) -> list[Dim]:
        if (elements := known_elements(self[index])) is None:
            raise UnsupportedError(f"its input {self.tensor(index).name!r} must not depend on the data")
        return elements

    def integers(self, index: int) -> list[int]:
        return [dims.as_int(size) for size in self.known_sizes(index)]

    def axis(self, index: int, rank: int) -> int:
        """The axis that an input names."""
        (axis,) = self.integers(index)
        return self.b.axis(axis, rank)

    def pairs(self, index: int) -> tuple[tuple[Dim, Dim], ...]:
        sizes = self.sizes(index)
        return tuple(zip(sizes[::2], sizes[1::2], strict=True))

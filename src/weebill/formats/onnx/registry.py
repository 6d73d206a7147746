"""The table of converters, and the view of an ONNX node that each one gets."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from onnx import helper

from weebill.formats import data_sizes
from weebill.formats.onnx.constants import known
from weebill.formats.terms import Term
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.support.errors import Error, UnsupportedError
from weebill.support.limits import MAX_NODES


@dataclass
class GraphAttribute:
    """A graph attribute."""

    convert: Callable[[Builder, Sequence[Value]], list[Value]]
    results: Sequence[Value] = ()

    def build(self, b: Builder, arguments: Sequence[Value]) -> list[Value]:
        """Converts it in that builder, and gives its outputs."""
        self.results = self.convert(b, arguments)
        return list(self.results)


@dataclass
class OnnxNode:
    """A node: `n[0]` is its first input, and `n.get("axis")` an attribute or its default in the node's opset."""

    kind: str
    opset: int
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: int
    source_types: list[int | None]  # the ONNX type of each input that the graph holds in a wider one
    asked: set[str | int] = field(default_factory=set)  # the attributes and inputs that the converter has looked at

    def __getitem__(self, index: int) -> Value:
        if (value := self.optional(index)) is None:
            raise Error(f"input {index} is missing")
        return value

    @property
    def all(self) -> list[Value]:
        return [self[index] for index in range(max(len(self.inputs), 1))]

    def source_type(self, index: int) -> int:
        return self.source_types[index] or helper.np_dtype_to_tensor_dtype(self[index].dtype)

    def optional(self, index: int) -> Value | None:
        self.asked.add(index)
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, *default: Any) -> Any:
        self.asked.add(name)
        if name not in self.attributes and not default:
            raise Error(f"attribute {name!r} is missing")
        return self.attributes.get(name, *default)

    def choice(self, name: str, choices: Collection[str], *default: str) -> str:
        if (chosen := self.get(name, *default)) not in choices:
            raise UnsupportedError(f'{name} "{chosen}" (supported: {", ".join(choices)})')
        return chosen

    def array(self, name: str, index: int, *default: Any) -> Any:
        """A setting that is the attribute `name` in some opsets and a constant input in others."""
        if (value := self.optional(index)) is None:
            given = self.get(name, *default)
            return None if given is None else np.asarray(given)
        if (data := known(value)) is None:
            raise UnsupportedError(
                f"its {name} must be constant, but {value.name!r} is not: pin the shapes, or freeze its inputs"
            )
        return data

    def number(self, name: str, index: int, *default: Any) -> Any:
        return self.array(name, index, *default).item()

    def ints(self, name: str, index: int, *default: Any) -> list[int]:
        if (array := self.array(name, index, *default)).size > MAX_NODES:
            raise Error(f"its {name} has {array.size} entries; the limit is {MAX_NODES}")
        return [int(item) for item in array.flat]

    def sizes(self, name: str, index: int, *default: Any) -> list[Dim]:
        """Like `ints`, but they may follow from free dimensions."""
        if (value := self.optional(index)) is not None and value.symbolic is not None:
            return [dims.floor(size) for size in value.symbolic.flat]
        return [*self.ints(name, index, *default)]

    def elements(self, b: Builder, name: str, index: int, *default: Any) -> Sequence[Dim | Term]:
        """Like `sizes`, but each that the data decides is a scalar."""
        return self.sizes(name, index, *default) if self.decided(index) else data_sizes.elements(b, self[index])

    def any_sizes(self, b: Builder, name: str, index: int, *default: Any) -> list[Dim]:
        """Like `sizes`, but the data may decide them."""
        return [data_sizes.as_size(b, element) for element in self.elements(b, name, index, *default)]

    def decided(self, *indices: int) -> bool:
        """Whether these inputs are absent, or follow from constants and shapes alone."""
        values = map(self.optional, indices)
        return all(x is None or x.symbolic is not None or known(x) is not None for x in values)


Converter = Callable[[Builder, OnnxNode], Value | Sequence[Value]]
AnyConverter = TypeVar("AnyConverter", bound=Converter)

CONVERTERS: dict[str, Converter] = {}  # outside ONNX's own domain, the key is "domain.Name"


def converts(*kinds: str) -> Callable[[AnyConverter], AnyConverter]:
    def register(converter: AnyConverter) -> AnyConverter:
        CONVERTERS.update(dict.fromkeys(kinds, converter))
        return converter

    return register

"""The registry of layers, and what a converter is given. Shapes run from the outside in: [c, d, h, w]."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeVar

from weebill.formats.importer import DeclaredShape
from weebill.formats.ncnn.param import Declarations
from weebill.formats.ncnn.weights import Weights
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder
from weebill.support.errors import Error, UnsupportedError

T = TypeVar("T")


@dataclass(frozen=True)
class NcnnLayer:
    kind: str
    p: SimpleNamespace  # the parameters, under ncnn's names
    inputs: list[Value]
    output_count: int
    weights: Weights

    @property
    def x(self) -> Value:
        return self.input(0)

    def input(self, index: int) -> Value:
        if index >= len(self.inputs):
            raise Error(f"expected at least {index + 1} inputs, but it has {len(self.inputs)}")
        return self.inputs[index]

    def choice(self, name: str, meanings: Sequence[T]) -> T:
        """What a parameter that counts from 0 stands for."""
        code = getattr(self.p, name)
        if not 0 <= code < len(meanings):
            raise UnsupportedError(f"{name} {code} (supported: 0 to {len(meanings) - 1})")
        return meanings[code]

    def per_axis(self, prefix: str, rank: int) -> tuple[int, ...]:
        """Such as (kernel_h, kernel_w)."""
        return tuple(getattr(self.p, f"{prefix}_{axis}") for axis in "dhw"[-rank:])

    def pads(self, rank: int) -> tuple[tuple[int, int], ...]:
        sides = [("front", "behind"), ("top", "bottom"), ("left", "right")][-rank:]
        return tuple((getattr(self.p, f"pad_{before}"), getattr(self.p, f"pad_{after}")) for before, after in sides)


Convert = Callable[[Builder, NcnnLayer], Value | Sequence[Value]]
Expectation = Callable[[Any], DeclaredShape]


@dataclass(frozen=True)
class LayerKind:
    """`expects` and `keeps_channels` serve to find the shape of an input that the file does not give."""

    convert: Convert
    parameters: Declarations
    expects: Expectation | None  # from the parameters, the shape of the first input
    keeps_channels: bool  # the result has the input's rank and channels


OPERATORS: dict[str, LayerKind] = {}


def operator(
    *kinds: str, expects: Expectation | None = None, keeps_channels: bool = False, **parameters: Any
) -> Callable[[Convert], Convert]:
    """Registers a converter. Each further keyword declares a parameter as (id, default)."""

    def register(convert: Convert) -> Convert:
        OPERATORS.update(dict.fromkeys(kinds, LayerKind(convert, parameters, expects, keeps_channels)))
        return convert

    return register


def quotient(total: int, part: int, what: str) -> int:
    """For a size that the file gives only as a factor of another."""
    if part <= 0 or total % part:
        raise Error(f"expected {what} to be a multiple of {part}, but it is {total}")
    return total // part

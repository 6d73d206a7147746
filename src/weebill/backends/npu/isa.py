"""The instructions. Each names all the memory that it touches, as views."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, get_args

import numpy as np

from weebill.program.memory.receptive_field import ReceptiveField

Space = Literal["dram", "sram", "acc"]
Engine = Literal["load", "store", "matrix", "vector", "cpu"]
Element = Literal["i8", "u8", "i16", "u16", "i32", "u32", "i64", "f32", "f16", "f64", "b8"]

ENGINES: tuple[Engine, ...] = get_args(Engine)
DTYPES: dict[Element, np.dtype] = {name: np.dtype(f"{name[0]}{int(name[1:]) // 8}") for name in get_args(Element)}
ELEMENTS = {dtype: name for name, dtype in DTYPES.items()}

MAX_DRAM_BYTES = 1 << 30
MAX_INSTRUCTIONS = 1_000_000


class MemoryView(NamedTuple):
    """An array in one memory. Strides are in bytes, and 0 repeats an element."""

    space: Space
    element: Element
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def dense(cls, space: Space, element: Element, address: int, shape: tuple[int, ...]) -> "MemoryView":
        strides = tuple(DTYPES[element].itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(space, element, address, shape, strides)

    @property
    def itemsize(self) -> int:
        return DTYPES[self.element].itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.itemsize

    def box(self, corner: tuple[int, ...], shape: tuple[int, ...]) -> "MemoryView":
        address = self.address + sum(index * stride for index, stride in zip(corner, self.strides, strict=True))
        return MemoryView(self.space, self.element, address, shape, self.strides)


class Axis(NamedTuple):
    """How a window slides along one axis of its input. Taps outside the input are padding.

    Output i starts at `first + i * stride`, or at `listed[i]` if there is a list.
    """

    taps: int = 1
    dilation: int = 1
    first: int = 0
    stride: int = 1
    listed: tuple[int, ...] = ()

    @property
    def field(self) -> ReceptiveField:
        """From outputs to the input or, if there is a list, from its starts."""
        stride, padding = (1, 0) if self.listed else (self.stride, -self.first)
        return ReceptiveField.of_window(self.taps, stride, self.dilation, padding)

    def positions(self, count: int) -> range:
        """Those of the input that `count` outputs need, padding included."""
        field = self.field
        low, high = (min(self.listed), max(self.listed) + 1) if self.listed else (0, count)
        return range(field.start(low), field.stop(high))

    def part(self, first: int, count: int, size: int) -> tuple[range, "Axis"]:
        """For some of the outputs: what they need of an input of this size, at least a row, and the window in that."""
        some = self._replace(first=self.first + first * self.stride, listed=self.listed[first : first + count])
        needed = some.positions(count)
        low = min(max(needed.start, 0), size - 1)
        inside = range(low, min(max(needed.stop, low + 1), size))
        if self.listed:
            return inside, some._replace(listed=tuple(start - low for start in some.listed))
        return inside, some._replace(first=some.first - low)

    def folded(self, fold: Any) -> "Axis":
        """The window that `fold` neighbouring outputs share."""
        return Axis(self.field.span(fold), 1, self.first, self.stride * fold)


def tap_count(window: Sequence[Axis]) -> int:
    return math.prod(axis.taps for axis in window)


class Argument(NamedTuple):
    """r: a rotating register. s: an input view. h: one that a register holds. i: an integer. f: a float's bits."""

    kind: Literal["r", "s", "h", "i", "f"]
    value: int


class LaneStep(NamedTuple):
    """One operation of a vector loop, issued `time` cycles into its iteration."""

    time: int
    operation: int  # its place in lanes.OPERATIONS
    target: int
    arguments: tuple[Argument, ...]


class Loop(NamedTuple):
    """A modulo-scheduled vector program: an iteration starts every `interval` cycles.

    In iteration i, register r is number `(r - i) mod registers` of the file.
    """

    interval: int
    registers: int
    steps: tuple[LaneStep, ...]


@dataclass(frozen=True)
class Work:
    """What an engine does. `layer`, and the layer's `strip` of rows, only label it for reports and dumps."""

    engine: ClassVar[Engine]
    layer: int
    strip: int

    @property
    def reads(self) -> tuple[MemoryView, ...]:
        raise NotImplementedError

    @property
    def writes(self) -> tuple[MemoryView, ...]:
        raise NotImplementedError


@dataclass(frozen=True)
class Move(Work):
    sources: tuple[MemoryView, ...]
    targets: tuple[MemoryView, ...]

    @property
    def reads(self) -> tuple[MemoryView, ...]:
        return self.sources

    @property
    def writes(self) -> tuple[MemoryView, ...]:
        return self.targets


@dataclass(frozen=True)
class Load(Move):
    """A chain of DMA descriptors, each from a view of DRAM to a dense, aligned block of SRAM."""

    engine = "load"


@dataclass(frozen=True)
class Store(Move):
    """A chain of DMA descriptors, each from a dense, aligned block of SRAM to a view of DRAM."""

    engine = "store"


@dataclass(frozen=True)
class Call(Move):
    """Runs one of the stream's programs on the CPU. The amounts of work give its estimated time."""

    engine = "cpu"
    program: int
    kilo_macs: int
    kilo_elements: int


@dataclass(frozen=True)
class MatMul(Work):
    """An implicit GEMM: each window of the input is a row. The weights are [taps * channels, outputs].

    With 4 bits, a byte holds two rows, the first in its low half.
    """

    engine = "matrix"
    input: MemoryView
    window: tuple[Axis, ...]
    input_zero: int
    weights: MemoryView
    weight_zero: int
    bits: int
    sums: MemoryView
    accumulate: int

    @property
    def reads(self) -> tuple[MemoryView, ...]:
        return (self.input, self.weights, self.sums) if self.accumulate else (self.input, self.weights)

    @property
    def writes(self) -> tuple[MemoryView, ...]:
        return (self.sums,)


@dataclass(frozen=True)
class Vector(Work):
    """Runs a loop for every element of the output. The lanes take `block` channels of as many pixels as fit."""

    engine = "vector"
    loop: int
    block: int
    inputs: tuple[MemoryView, ...]
    window: tuple[Axis, ...]
    output: MemoryView

    @property
    def reads(self) -> tuple[MemoryView, ...]:
        return self.inputs

    @property
    def writes(self) -> tuple[MemoryView, ...]:
        return (self.output,)


@dataclass(frozen=True)
class Wait:
    """Holds up the queue of `engine` until `until` has finished its first `count` instructions, waits not counted."""

    engine: Engine
    until: Engine
    count: int


Instruction = Work | Wait

# An opcode is a place in this list, so it only grows.
INSTRUCTIONS: tuple[type, ...] = (Wait, Load, Store, MatMul, Vector, Call)

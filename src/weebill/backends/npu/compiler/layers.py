"""A layer: one pass over an output, of an optional matrix product or reduction and then a vector program."""

import copy
import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from weebill.backends.npu import lanes
from weebill.backends.npu.compiler.tensors import NpuTensor, Sizes
from weebill.backends.npu.isa import Argument, Axis, LaneStep, tap_count


@dataclass(eq=False)
class Operand:
    """By its role:

    each     has the layer's shape
    result   the same, and is written
    input    lies under the window
    weights  is [*the layer's pixel axes, taps, depth, channels]
    table    is read whole
    """

    role: Literal["each", "result", "input", "weights", "table"]
    tensor: NpuTensor


@dataclass(eq=False)
class Pass:
    """A vector program, not yet scheduled: register r stands for the result of step r."""

    inputs: list[Operand | None] = field(default_factory=list)  # None stands for the accumulators
    steps: list[LaneStep] = field(default_factory=list)


@dataclass(eq=False)
class NpuLayer:
    """Every pass but the last leaves its result in the accumulators."""

    name: str
    kind: str
    sources: list[str]
    output_shape: Sizes  # as the graph has it
    shape: Sizes  # as it is computed: pixel axes, then channels
    window: list[Axis] = field(default_factory=list)
    on_array: bool = False
    input_zero: int = 0
    weight_zero: int = 0
    bits: int = 8
    operands: list[Operand] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=lambda: [Pass()])
    result: NpuTensor = field(init=False)  # in the graph's shape
    label: int = 0  # its number in reports
    stage: int = 0  # the CPU runs between stages
    strip: int = 0
    first_row: int = 0

    def find(self, role: str) -> NpuTensor | None:
        return next((operand.tensor for operand in self.operands if operand.role == role), None)

    @property
    def taps(self) -> int:
        return tap_count(self.window)

    @property
    def depth(self) -> int:
        """The input channels that each output sums."""
        return weights.shape[-2] if (weights := self.find("weights")) else 1

    @property
    def macs(self) -> int:
        return math.prod(self.shape) * self.taps * self.depth if self.find("weights") else 0

    @property
    def can_fold(self) -> bool:
        """Whether neighbouring pixels can share a row of the array, each with its own shifted copy of the weights."""
        if not (self.on_array and self.window and (weights := self.find("weights"))):
            return False
        fixed = weights.buffer.data is not None and not any(weights.strides[:-3])
        stores_zero = self.weight_zero == 0 or (self.bits == 8 and weights.dtype == np.int8)
        return fixed and stores_zero and abs(self.weight_zero) < 128

    def folded_taps(self, fold: Any) -> Any:
        """Those of the window that `fold` pixels along the last axis share."""
        if not self.can_fold:
            return self.taps
        last = self.window[-1]
        return np.where(fold > 1, self.taps // last.taps * last.folded(fold).taps, self.taps)

    def add(self, operand: Operand) -> Operand:
        self.operands.append(operand)
        return operand

    def stream(self, operand: Operand | None) -> Argument:
        self.passes[-1].inputs.append(operand)
        return Argument("s", len(self.passes[-1].inputs) - 1)

    def do(self, operation: str, *arguments: Argument | int) -> Argument:
        steps = self.passes[-1].steps
        given = tuple(a if isinstance(a, Argument) else Argument("i", int(a)) for a in arguments)
        steps.append(LaneStep(0, lanes.CODES[operation], len(steps), given))
        return Argument("r", len(steps) - 1)

    def load(self, tensor: NpuTensor) -> Argument:
        """It broadcasts against the graph's shape."""
        spread = tensor.broadcast(self.output_shape).as_shape(*self.shape)
        return self.do("load", self.stream(self.add(Operand("each", spread))))

    def number(self, numbers: np.ndarray | float, dtype: type | np.dtype = np.int32) -> Argument:
        """Part of the instruction, if all are the same and fit."""
        array = np.asarray(numbers, dtype)
        first = array.flat[0]
        if (array == first).all() and (array.dtype.kind == "f" or -(2**31) <= int(first) < 2**31):
            return lanes.float_argument(first) if array.dtype.kind == "f" else Argument("i", int(first))
        return self.load(NpuTensor.constant(array))

    def look_up(self, entries: np.ndarray, index: Argument) -> Argument:
        return self.do("lookup", self.stream(self.add(Operand("table", NpuTensor.constant(entries)))), index)

    def next_pass(self, value: Argument) -> Argument:
        self.do("store", value)
        self.passes.append(Pass())
        return self.do("load", self.stream(None))

    def finish(self, value: Argument, result: NpuTensor) -> None:
        self.do("store", value)
        self.result = result
        self.add(Operand("result", result.as_shape(*self.shape)))

    def with_tensors(self, tensors: dict[Operand, NpuTensor]) -> "NpuLayer":
        """A copy."""
        layer, new = copy.copy(self), {x: Operand(x.role, tensors.get(x, x.tensor)) for x in self.operands}
        layer.operands, layer.window = list(new.values()), list(self.window)
        layer.passes = [Pass([x and new[x] for x in program.inputs], program.steps) for program in self.passes]
        return layer

    def joined(self) -> "NpuLayer":
        """A copy with as few axes as its operands allow, so that tiles can have any length."""
        layer = self.with_tensors({})
        for axis in reversed(range(len(self.shape) - 1)):
            layer._join(axis)
        return layer

    def _join(self, axis: int) -> None:
        """With the next axis. Under a window, both must be plain, or one plain and of size 1."""
        window = list(self.window)
        if x := self.find("input"):
            plain = [at for at in range(axis, len(window))[:2] if _is_plain(window[at], self.shape[at], x.shape[at])]
            lone = [at for at in plain if self.shape[at] == 1]
            if axis + 1 == len(window) or not (lone or len(plain) == 2):
                return
            del window[lone[0] if lone else axis]
        shaped = [operand for operand in self.operands if operand.role != "table"]
        tensors = [operand.tensor.reshaped(_joined(operand.tensor.shape, axis)) for operand in shaped]
        if all(tensors):
            self.shape, self.window = _joined(self.shape, axis), window
            for operand, tensor in zip(shaped, filter(None, tensors), strict=True):
                operand.tensor = tensor


def _is_plain(slide: Axis, outputs: int, inputs: int) -> bool:
    """Whether each output sees only the input at its own place."""
    return outputs == inputs and slide == Axis(stride=slide.stride if outputs == 1 else 1)


def _joined(shape: Sizes, axis: int) -> Sizes:
    return (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])

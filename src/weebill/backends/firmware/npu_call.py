"""The operation that hands a part of the model to an Ethos-U. It is in no .wb file: `backends/ethos` makes it."""

from dataclasses import dataclass
from typing import NamedTuple

from weebill.ir.graph import dims
from weebill.program import fields
from weebill.program.fields import Needs
from weebill.program.operations import Operation
from weebill.program.program import Program
from weebill.program.views import View

CACHE_LINE = 32  # to which the driver's hooks want each region aligned. The NPU itself needs 16


@dataclass(frozen=True, eq=False)
class CommandStream:
    """As Vela compiled it. The offsets are in the scratch region."""

    payload: bytes
    weights: bytes
    scratch_bytes: int
    fast_bytes: int
    input_offsets: list[int]
    output_offsets: list[int]
    cycles: int


class Slot(NamedTuple):
    """The bytes of the scratch region in which the NPU has a tensor."""

    start: int
    end: int
    view: View


@dataclass(kw_only=True)
class NpuCall(Operation):
    """Moves the inputs to their slots, runs the stream, and moves the outputs from theirs, each from the lowest up.

    Where it can, the plan puts a tensor in its slot, and then nothing moves.
    """

    stream: CommandStream
    inputs: tuple[View, ...] = fields.tensor(None, many=True)
    outputs: tuple[View, ...] = fields.tensor(None, needs=Needs.WRITABLE, many=True)
    scratch: View = fields.tensor(1, needs=Needs.PRESENT | Needs.WRITABLE)

    @property
    def input_slots(self) -> list[Slot]:
        return _slots(self.inputs, self.stream.input_offsets)

    @property
    def output_slots(self) -> list[Slot]:
        return _slots(self.outputs, self.stream.output_offsets)


def npu_calls(program: Program) -> list[NpuCall]:
    return [op for op in program.operations if isinstance(op, NpuCall)]


def fast_memory_bytes(program: Program) -> int:
    return max((call.stream.fast_bytes for call in npu_calls(program)), default=0)


def _slots(views: tuple[View, ...], offsets: list[int]) -> list[Slot]:
    sizes = (dims.as_int(dims.product(view.shape)) * view.dtype.itemsize for view in views)
    slots = (Slot(start, start + size, view) for start, size, view in zip(offsets, sizes, views, strict=True))
    return sorted(slots, key=lambda slot: slot.start)

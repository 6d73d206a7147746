"""Proves a stream sound before it runs: its operands, its ranges, its waits, and that it reads nothing unwritten."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from weebill.backends.npu import lanes
from weebill.backends.npu.assembly import view_text
from weebill.backends.npu.isa import (
    MAX_DRAM_BYTES,
    Axis,
    Call,
    Instruction,
    Load,
    Loop,
    MatMul,
    MemoryView,
    Move,
    Space,
    Vector,
    Wait,
    tap_count,
)
from weebill.backends.npu.machine import pipeline
from weebill.backends.npu.machine.hazards import History, Marks, accesses, extent
from weebill.backends.npu.machine.timeline import Event, Timeline
from weebill.backends.npu.stream import Stream
from weebill.support.errors import Error

MAX_RANK = 10
MAX_WINDOW_ELEMENTS = 1 << 26  # of all of one instruction's windows


def writable_sizes(stream: Stream) -> dict[Space, int]:
    return stream.hardware.space_sizes(stream.manifest.constants_address)


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise Error(fault)


def check_view(view: MemoryView, stream: Stream, spaces: Sequence[Space], writes: bool = False) -> None:
    well_formed = len(view.shape) == len(view.strides) <= MAX_RANK and min(view.shape, default=1) > 0
    if not (well_formed and view.space in spaces and view.size <= MAX_DRAM_BYTES):
        raise Error(f"{view_text(view)} is not a valid view of {' or '.join(spaces)}")
    start, end = extent(view)
    low, high, what = 0, writable_sizes(stream)[view.space], str(view.space)
    if view.space == "dram":
        what = "dram's tensors"
        if start >= high and not writes:
            low, high, what = high, high + len(stream.constants), "dram's constants"
    if start < low or end > high:
        raise Error(f"access out of range: {view_text(view)} spans {start} to {end}, and {what} {low} to {high}")


def check_operands(stream: Stream, loops: Sequence[Loop], instructions: Sequence[Instruction]) -> None:
    for index, loop in enumerate(loops):
        try:
            pipeline.check_form(loop)
        except Error as error:
            raise Error(f"loop {index}: {error}") from error
    for index, instruction in enumerate(instructions):
        try:
            _check_instruction(stream, loops, instruction)
        except Error as error:
            raise Error(f"instruction {index} ({type(instruction).__name__.lower()}): {error}") from error


def _check_instruction(stream: Stream, loops: Sequence[Loop], work: Instruction) -> None:
    if isinstance(work, Wait):
        _require(work.count > 0, "its count must be positive")
        return
    _require(0 <= work.layer < len(stream.manifest.layers), f"there is no layer {work.layer}")
    if isinstance(work, Call):
        _check_call(stream, work)
    elif isinstance(work, Move):
        _check_transfer(stream, work)
    elif isinstance(work, MatMul):
        _check_matmul(stream, work)
    elif isinstance(work, Vector):
        _require(0 <= work.loop < len(loops), f"there is no loop {work.loop}")
        _check_vector(stream, work, loops[work.loop])


def _check_call(stream: Stream, work: Call) -> None:
    _require(0 <= work.program < len(stream.programs), f"there is no program {work.program}")
    _require(min(work.kilo_macs, work.kilo_elements) >= 0, "its work is negative")
    program = stream.manifest.programs[work.program]
    for views, keys, writes in ((work.sources, program.from_npu, False), (work.targets, program.to_npu, True)):
        _require(len(views) == len(keys), "it has not as many views as its program has tensors")
        for view in views:
            check_view(view, stream, ["dram"], writes)


def _check_transfer(stream: Stream, work: Move) -> None:
    _require(len(work.sources) == len(work.targets) > 0, "it needs one target for each source")
    loads, alignment = isinstance(work, Load), stream.hardware.dma.alignment
    for source, target in zip(work.sources, work.targets, strict=True):
        far, near = (source, target) if loads else (target, source)
        check_view(far, stream, ["dram"], not loads)
        check_view(near, stream, ["sram"])
        dense = MemoryView.dense("sram", far.element, near.address, far.shape)
        _require(near == dense, "SRAM's side must be a dense copy")
        _require(near.address % alignment == 0, f"SRAM address {near.address} is not aligned to {alignment}")


def _check_window(view: MemoryView, window: tuple[Axis, ...], output: MemoryView) -> None:
    _require(len(view.shape) == len(window) + 1 == len(output.shape), "the window needs an axis for each but the last")
    padded = view.shape[-1]
    for axis, count in zip(window, output.shape, strict=False):
        holds = min(axis.taps, axis.dilation) > 0 and axis.stride >= 0 and len(axis.listed) in (0, count)
        _require(holds, "an axis of its window is not valid")
        padded *= len(axis.positions(count))
    seen = math.prod(output.shape[:-1]) * tap_count(window) * view.shape[-1]
    _require(max(padded, seen) <= MAX_WINDOW_ELEMENTS, f"its windows hold more than {MAX_WINDOW_ELEMENTS} elements")


def _check_product(
    x: MemoryView, zero: int, weights: MemoryView, weight_zero: int, bits: int, shape: tuple[int, int]
) -> None:
    _require(x.itemsize == weights.itemsize == 1 and bits in (4, 8), "it multiplies bytes by weights of 4 or 8 bits")
    _require(max(abs(zero), abs(weight_zero)) < 512, "a zero point has more than 10 bits")
    wanted = (-(-shape[0] * bits // 8), shape[1])
    _require(weights.shape == wanted, f"its weights must have shape {list(wanted)}")


def _check_matmul(stream: Stream, work: MatMul) -> None:
    check_view(work.input, stream, ["sram"])
    check_view(work.weights, stream, ["sram"])
    check_view(work.sums, stream, ["acc"])
    dense = MemoryView.dense("acc", "i32", work.sums.address, work.sums.shape)
    _require(work.sums == dense, "the sums must be dense i32")
    _check_window(work.input, work.window, work.sums)
    shape = tap_count(work.window) * work.input.shape[-1], work.sums.shape[-1]
    _check_product(work.input, work.input_zero, work.weights, work.weight_zero, work.bits, shape)


def _check_vector(stream: Stream, work: Vector, loop: Loop) -> None:
    for view in (*work.inputs, work.output):
        check_view(view, stream, ["sram", "acc"])
    shape, taps = work.output.shape, tap_count(work.window)
    _require(shape and math.prod(shape) <= MAX_WINDOW_ELEMENTS, "its output has no axis, or too many elements")
    _require(0 < work.block <= stream.hardware.vector.lanes, "its block must be from 1 to vector.lanes")
    for step in loop.steps:
        name, _, takes, *_ = lanes.OPERATIONS[step.operation]
        values = [argument.value for argument in step.arguments]
        for letter, (kind, index) in zip(takes, step.arguments, strict=True):
            if kind in "sh":
                _require(0 <= index < len(work.inputs), f"it has no input {index}")
                _check_input(work, work.inputs[index], "h" if kind == "h" else letter)
        _require(name != "tap" or 0 <= values[2] < taps, "its window has no such tap")
        if name == "dot":
            x, zero, weights, weight_zero, bits = values
            _check_product(work.inputs[x], zero, work.inputs[weights], weight_zero, bits, (taps, shape[-1]))
    pipeline.dataflow(loop, stream.hardware.vector, taps)


def _check_input(work: Vector, view: MemoryView, letter: str) -> None:
    if letter == "w":
        _check_window(view, work.window, work.output)
        _require(view.shape[-1] == work.output.shape[-1], "its input and output differ in channels")
    elif letter == "t":
        _require(view.shape == (256,), "a table has 256 entries")
    elif letter in "eh":
        _require(view.shape == work.output.shape, "an input has not the output's shape")
        varies = any(size > 1 and stride for size, stride in zip(view.shape[:-1], view.strides, strict=False))
        _require(letter == "e" or not varies, "a held input differs from pixel to pixel")


def _named(stream: Stream, event: Event) -> str:
    layer = stream.manifest.layers[event.work.layer].name
    return f"instruction {event.index} ({type(event.work).__name__.lower()} of {layer!r}, cycle {event.start})"


def check_waits(stream: Stream, timeline: Timeline) -> None:
    history = History(writable_sizes(stream))
    for event in timeline.events:
        for hazard in history.hazards(event.work, event.clock):
            other = _named(stream, timeline.by_engine[hazard.engine][hazard.count - 1])
            raise Error(
                f"missing wait: nothing orders {_named(stream, event)} and {other}, "
                f"a {hazard.kind} in {view_text(hazard.view)}"
            )
        history.record(event.work, event.clock[event.work.engine])


def check_reads(
    stream: Stream, timeline: Timeline, inputs: Iterable[MemoryView], outputs: Iterable[MemoryView]
) -> None:
    sizes = writable_sizes(stream)
    written = Marks(sizes, np.bool_)
    for view in inputs:
        written.under(view).fill(True)
    for event in timeline.events:
        for view, writes in accesses(event.work, sizes):
            if writes:
                written.under(view).fill(True)
            elif not written.under(view).all():
                raise Error(f"uninitialised read: {_named(stream, event)} reads {view_text(view)}, not all written")
    for view in outputs:
        if view.address < sizes["dram"] and not written.under(view).all():
            raise Error(f"uninitialised read: the stream ends, and its output {view_text(view)} is not all written")

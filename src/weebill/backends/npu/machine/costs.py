"""What an instruction costs when it has the machine to itself. It follows from the description alone."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from weebill.backends.npu import lanes
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.isa import Call, Load, Loop, MatMul, MemoryView, Move, Vector, Work, tap_count


@dataclass
class Cost:
    busy: int = 0  # the cycles for which it holds its engine
    lead: int = 0  # before those, to load the array's first weights
    overlap: int = 0  # the last of those, in which the next instruction's lead can go on
    drain: int = 0  # after those, until its results can be read
    starved: int = 0  # among those, where the array waits for its next weights
    dram_bytes: int = 0
    bank_accesses: int = 0
    sram_bytes: int = 0
    accumulator_bytes: int = 0
    macs: int = 0
    lane_operations: int = 0

    def picojoules(self, hardware: Hardware) -> float:
        energy = hardware.energy
        moving = self.dram_bytes * energy.dram_byte + self.sram_bytes * energy.sram_byte
        computing = self.macs * energy.mac + self.lane_operations * energy.vector_operation
        return moving + computing + self.accumulator_bytes * energy.accumulator_byte


def ceil_divide(a: Any, b: Any) -> Any:
    """Of numbers or arrays."""
    return -(-a // b)


def cost_of(work: Work, loops: Sequence[Loop], hardware: Hardware) -> Cost:
    if isinstance(work, MatMul):
        return _matmul(work, hardware)
    if isinstance(work, Vector):
        return _vector(work, loops[work.loop], hardware)
    assert isinstance(work, Move)
    return _call(work, hardware) if isinstance(work, Call) else _transfer(work, hardware)


def _touch(cost: Cost, view: MemoryView, hardware: Hardware, times: int = 1, block: int = 0) -> None:
    """Each contiguous run takes whole words of a bank. Lanes that take a `block` of the channels cut the runs."""
    run = total = view.itemsize
    for size, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if size > 1 and stride:
            run *= size if stride == run == total else 1
            total *= size
    if view.space == "acc":
        cost.accumulator_bytes += total * times
        return
    if 0 < block < view.shape[-1]:
        run = min(run, block * view.itemsize)
    cost.sram_bytes += total * times
    cost.bank_accesses += ceil_divide(total, run) * ceil_divide(run, hardware.sram.bank_bytes) * times


def _at_one_tap(view: MemoryView, work: MatMul | Vector) -> MemoryView:
    """The elements that all outputs read at one tap. Listed starts count as scattered."""
    strides = [stride * (axis.stride or 2) for stride, axis in zip(view.strides, work.window, strict=False)]
    return view._replace(shape=(*work.writes[0].shape[:-1], view.shape[-1]), strides=(*strides, view.strides[-1]))


def _matmul(work: MatMul, hardware: Hardware) -> Cost:
    """A pass streams every pixel through one block of weights, while the next block loads at a row a cycle."""
    rows, columns = hardware.array.rows, hardware.array.columns
    pixels, outputs = math.prod(work.sums.shape[:-1]), work.sums.shape[-1]
    depth = tap_count(work.window) * work.input.shape[-1]
    across, first = ceil_divide(outputs, columns), min(rows, depth)
    whole, rest = divmod(depth, rows)
    passes = across * ceil_divide(depth, rows)
    busy = across * (whole * max(pixels, rows) + (rest and max(pixels, rest))) - max(first - pixels, 0)
    cost = Cost(busy, lead=first, overlap=pixels, drain=rows + min(outputs, columns) - 1)
    cost.starved, cost.macs = busy - passes * pixels, pixels * outputs * depth

    seen = _at_one_tap(work.input, work)
    steps = [stride * axis.dilation for stride, axis in zip(work.input.strides, work.window, strict=False)]
    shape = (*seen.shape[:-1], *(axis.taps for axis in work.window), seen.shape[-1])
    _touch(cost, seen._replace(shape=shape, strides=(*seen.strides[:-1], *steps, seen.strides[-1])), hardware, across)
    _touch(cost, work.weights, hardware)
    _touch(cost, work.sums, hardware, 2 * ceil_divide(depth, rows) - (not work.accumulate))
    return cost


def _vector(work: Vector, loop: Loop, hardware: Hardware) -> Cost:
    *pixels, channels = work.output.shape
    elements, taps, held = math.prod(work.output.shape), tap_count(work.window), lanes.held_inputs(loop)
    blocks = ceil_divide(channels, work.block)
    rounds = ceil_divide(math.prod(pixels), hardware.vector.lanes // work.block)
    refills = blocks * ceil_divide(len(held), hardware.vector.load_ports)
    cost = Cost((blocks * rounds - 1) * loop.interval + lanes.length(loop) + refills)
    for view in (work.output, *(work.inputs[index] for index in held)):
        _touch(cost, view, hardware, 1, work.block)
    for step in loop.steps:
        operation = lanes.OPERATIONS[step.operation]
        repeats = taps if operation.reduces else 1
        if operation.name == "dot":
            cost.macs += elements * taps
        else:
            cost.lane_operations += elements * repeats
        for letter, argument in zip(operation.takes, step.arguments, strict=True):
            if letter == "w":
                _touch(cost, _at_one_tap(work.inputs[argument.value], work), hardware, repeats, work.block)
            elif letter in "ekt":
                times, block = rounds if letter == "k" else 1, 0 if letter == "t" else work.block
                _touch(cost, work.inputs[argument.value], hardware, times, block)
    return cost


def _transfer(work: Move, hardware: Hardware) -> Cost:
    dma, cost, bursts = hardware.dma, Cost(drain=hardware.dram.latency), 0
    far, near = (work.sources, work.targets) if isinstance(work, Load) else (work.targets, work.sources)
    for view in far:
        lines, requests = _lines(view._replace(address=view.address % dma.alignment), dma.alignment, dma.burst)
        cost.dram_bytes += lines * dma.alignment
        bursts += requests
    for view in near:
        _touch(cost, view, hardware)
    in_flight = ceil_divide(bursts * hardware.dram.latency, dma.outstanding)
    cost.busy = max(math.ceil(cost.dram_bytes / hardware.dram_bytes_per_cycle), in_flight, 1)
    return cost


@functools.lru_cache(4096)
def _lines(view: MemoryView, alignment: int, burst: int) -> tuple[int, int]:
    """The aligned lines and the bursts that move a view. A run shares a line with the run before it, if it can."""
    axes, run = list(zip(view.shape, view.strides, strict=True)), view.itemsize
    while axes and (axes[-1][1] == run or axes[-1][0] == 1):
        run *= axes.pop()[0]
    starts = np.array([view.address])
    for size, stride in axes:
        starts = np.add.outer(starts, np.arange(size) * stride).ravel()
    first, last = starts // alignment, (starts + run - 1) // alignment
    gaps = first[1:] - last[:-1]
    counts = last - first + 1 - np.append(False, gaps == 0)
    stretches = np.add.reduceat(counts, np.flatnonzero(np.append(True, (gaps < 0) | (gaps > 1))))
    return int(counts.sum()), int((-(-stretches * alignment // burst)).sum())


def _call(work: Call, hardware: Hardware) -> Cost:
    cpu = hardware.cpu
    cycles = 1000 * (work.kilo_macs / cpu.macs_per_cycle + work.kilo_elements / cpu.elements_per_cycle)
    moved = sum(view.size for view in (*work.sources, *work.targets))
    return Cost(max(cpu.call_cycles + math.ceil(cycles), 1), dram_bytes=moved)

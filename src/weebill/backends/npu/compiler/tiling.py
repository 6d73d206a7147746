"""The search over a layer's tile sizes, loop orders and buffers. Each candidate is one place in NumPy arrays."""

import bisect
import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from weebill.backends.npu import lanes
from weebill.backends.npu.compiler.layers import NpuLayer, Operand
from weebill.backends.npu.compiler.tensors import NpuBuffer, Sizes
from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.isa import Axis, Loop
from weebill.backends.npu.machine.costs import ceil_divide

MAX_WINDOW_ELEMENTS = 1 << 23  # of one instruction, which keeps the simulator's memory small
# What neighbouring layers lose, in cycles, for each cycle of a resource that is not this layer's bottleneck, and for
# each cycle that it would take to fill the SRAM that this layer keeps from their prefetching.
SHARED_WEIGHT, SPACE_WEIGHT = 0.45, 0.1
INSTRUCTION_SHARE = 2e-4  # of a layer's least time: a small cost for each instruction keeps streams short


@dataclass(frozen=True)
class Tiling:
    """Loops run over tiles of pixels and of channels, in either order, and innermost over parts of the depth."""

    tile: Sizes  # what one DMA transfer serves
    inner: Sizes  # what one instruction computes, which the accumulators limit
    depth: int
    fold: int  # pixels side by side in the array, which fills its columns when a layer has few channels
    channels_outside: bool
    streamed: Operand | None  # constant weights that pass through SRAM, and may run ahead as far as there is room
    slots: dict[Operand, tuple[int, int]]  # for each operand in DRAM, the count and size of its buffers in SRAM

    @property
    def sram_bytes(self) -> int:
        return sum(count * size for count, size in self.slots.values())


class _Traffic(NamedTuple):
    """One operand's, by candidate."""

    slot_bytes: np.ndarray
    slots: np.ndarray
    box_cycles: np.ndarray
    cycles: np.ndarray
    refilled: np.ndarray  # whether a slot is used more than once


def _even(size: Any, most: Any) -> Any:
    """The shortest tile that takes no more of them than one of length `most`."""
    return ceil_divide(size, ceil_divide(size, most))


def _pieces(size: Any, tile: Any, part: Any) -> Any:
    """How many there are once `size` is cut into tiles, and each tile into parts."""
    return size // tile * ceil_divide(tile, part) + ceil_divide(size % tile, part)


def _lengths(size: int) -> list[int]:
    counts = [1, 2, 3, 4, 5, 7, *(int(7 * 1.42**power) + 1 for power in range(1, 2 * size.bit_length()))]
    return sorted({ceil_divide(size, count) for count in counts} | {1})


def _multiples(size: int, unit: int) -> list[int]:
    """Whole units, or else powers of two."""
    small = [1 << power for power in range(unit.bit_length()) if power % 2 == 0 or 8 << power > unit]
    whole = [unit * count for count in _lengths(ceil_divide(size, unit))]
    return sorted({min(length, size) for length in small + whole})


class TileSearch:
    def __init__(self, layer: NpuLayer, loops: Sequence[Loop], hardware: Hardware, overlaps: bool) -> None:
        self.layer, self.loops, self._hardware, self._overlaps = layer, loops, hardware, overlaps
        self._frontiers: dict[tuple[bool, ...], tuple[list[int], list[float], np.ndarray]] = {}
        elements = math.prod(layer.shape)
        least = layer.macs / hardware.array_macs + elements / min(hardware.vector.lanes, hardware.dram_bytes_per_cycle)
        self._overhead = max(2, INSTRUCTION_SHARE * least)
        self._choose_tiles()
        # Modes lie along the first axis of the arrays, and tiles along the second.
        modes = itertools.product((False, True), (False, True), (1, 2, 3) if overlaps else (1,))
        self._channels_outside, self._keeps, self._buffers = (np.array(m)[:, None] for m in zip(*modes, strict=True))
        self._counts = [ceil_divide(size, length) for size, length in zip(layer.shape, self._tile, strict=True)]
        self._parts = ceil_divide(layer.depth, self._depth)
        self._tiles = math.prod(self._counts, start=self._parts.astype(float))
        self._inner, self._compute, self._first = self._array_time() if layer.on_array else self._vector_time()
        self._traffic = {operand: self._traffic_of(operand) for operand in layer.operands}

    def cycles(self, on_chip: Collection[NpuBuffer], budget: int) -> float:
        """The best estimate within the budget of SRAM; infinite if nothing fits."""
        needs, costs, _ = self._frontier(on_chip)
        fitting = bisect.bisect_right(needs, budget)
        return costs[fitting - 1] if fitting else math.inf

    def least_bytes(self) -> int:
        return self._frontier(())[0][0]

    def best(self, on_chip: Collection[NpuBuffer], budget: int) -> Tiling:
        needs, _, candidates = self._frontier(on_chip)
        mode, at = divmod(int(candidates[bisect.bisect_right(needs, budget) - 1]), len(self._depth))
        slots = {
            operand: (int(traffic.slots[mode, at]), int(traffic.slot_bytes[at]))
            for operand, traffic in self._traffic.items()
            if operand.tensor.buffer not in on_chip
        }
        tile, inner = (tuple(int(lengths[at]) for lengths in axes) for axes in (self._tile, self._inner))
        weights = (x for x in slots if x.role == "weights" and x.tensor.buffer.data is not None and self._overlaps)
        streamed = next((operand for operand in weights if self._traffic[operand].refilled[mode, at]), None)
        depth, fold, order = int(self._depth[at]), int(self._fold[at]), bool(self._channels_outside[mode, 0])
        return Tiling(tile, inner, depth, fold, order, streamed, slots)

    def _choose_tiles(self) -> None:
        layer, hardware = self.layer, self._hardware
        weights = layer.find("weights")
        sizes = [1 if weights and weights.strides[axis] else size for axis, size in enumerate(layer.shape[:-1])]
        boxes = {(1,) * len(sizes)}
        for axis, size in enumerate(sizes):
            boxes |= {(*[1] * axis, length, *sizes[axis + 1 :]) for length in _lengths(size)}
            # Squarer tiles have smaller halos.
            for rows in (2, 4, 8, 16) if axis and layer.window and layer.window[axis - 1].taps > 1 else ():
                outer = (*[1] * (axis - 1), _even(sizes[axis - 1], rows))
                boxes |= {(*outer, length, *sizes[axis + 1 :]) for length in _lengths(size)[::2]}
        channels = _multiples(layer.shape[-1], hardware.array.columns if layer.on_array else hardware.vector.lanes)
        depths = _multiples(layer.depth, hardware.array.rows)
        pixels = np.array(sorted(boxes), np.int64).reshape(len(boxes), -1)
        most = min(hardware.array.columns, hardware.accumulator_bytes // 16) // layer.shape[-1] * layer.can_fold
        folds = sorted({fold for fold in (2, 3, 4, 8, 16, most) if 1 < fold <= most})
        uses = np.array([*((width, 1) for width in channels), *((layer.shape[-1], fold) for fold in folds)])
        box, use, depth = (grid.ravel() for grid in np.meshgrid(np.arange(len(boxes)), np.arange(len(uses)), depths))
        (width, fold), along = uses[use].T, pixels[:, -1:].prod(1)[box]
        elements = pixels[:, :-1].prod(1)[box] * ceil_divide(along, fold) * fold * width
        # The sums of a tile whose depth is split stay in the accumulators throughout.
        fits = ((depth == layer.depth) | (elements * 4 <= hardware.accumulator_bytes)) & (fold <= along)
        seen = (elements // width * depth if layer.on_array else elements) * layer.taps
        fits &= (seen <= MAX_WINDOW_ELEMENTS) | (elements * depth == 1) | (layer.on_array & (depth == layer.depth))
        self._tile, self._depth = [*pixels[box[fits]].T, width[fits]], depth[fits]
        self._fold, self._taps = fold[fits], layer.folded_taps(fold[fits])

    def _lane_cycles(self, pixels: Any, channels: Any) -> Any:
        """One instruction of each pass."""
        hardware, layer = self._hardware, self.layer
        rounds = np.ceil(pixels * channels / hardware.vector.lanes)
        issuing = sum((rounds - 1) * loop.interval + lanes.length(loop) + 2 for loop in self.loops)
        reads = 2 if layer.on_array else layer.taps + 2
        banks = pixels * reads * np.ceil(channels / hardware.sram.bank_bytes) / hardware.sram.banks
        return np.maximum(issuing, banks * (channels < layer.shape[-1]))

    def _vector_time(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """The inner tile, the cycles of all tiles, and those until the first result."""
        pixels = math.prod(self.layer.shape[:-1]) * self._counts[-1] / self._tiles
        one = self._lane_cycles(pixels, self.layer.shape[-1] / self._counts[-1])
        return self._tile, self._tiles * (one + self._overhead), one

    def _array_time(self) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """It also chooses into how many parts to divide the accumulators."""
        layer, array = self.layer, self._hardware.array
        shares = np.array((1, 2, 3, 4) if self._overlaps else (1,))[:, None]
        inner = self._inner_tiles(np.maximum(self._hardware.accumulator_bytes // 4 // shares, 1))
        counts = list(map(_pieces, layer.shape, self._tile, inner))
        down, across = math.prod(counts[:-1], start=1.0), counts[-1]
        pixels, channels = math.prod(layer.shape[:-1]) / down, layer.shape[-1] / across
        along, last_taps = (inner[-2], layer.window[-1].taps) if layer.window else (1, 1)
        rows = pixels * ceil_divide(along, self._fold) / along

        def passes(depth: np.ndarray) -> np.ndarray:
            whole, rest = np.divmod(depth * self._taps, array.rows)
            return whole * np.maximum(rows, array.rows) + (rest > 0) * np.maximum(rows, rest)

        streaming = layer.depth // self._depth * passes(self._depth) + passes(layer.depth % self._depth)
        run = np.where(self._parts > 1, self._depth, layer.depth * self._taps * last_taps // layer.taps)
        sram = self._hardware.sram
        words = rows * layer.depth * self._taps / run * ceil_divide(run, sram.bank_bytes)
        matrix = np.maximum(streaming, words / sram.banks) * _pieces(layer.shape[-1], inner[-1], array.columns) / across
        vector = self._lane_cycles(pixels, channels)
        draining = array.rows + np.minimum(channels * self._fold, array.columns)
        latency = np.minimum(self._depth * self._taps, array.rows) + matrix + draining + vector
        shares = np.where(self._parts > 1, self._hardware.accumulator_bytes // 4 // math.prod(inner), shares)
        each = np.maximum(np.maximum(matrix, vector), latency / (shares if self._overlaps else 1))
        total = down * across * (each + self._overhead * (1 + self._parts))
        first = latency - each
        best = (total + first).argmin(0), np.arange(len(self._depth))
        return [np.broadcast_to(lengths, total.shape)[best] for lengths in inner], total[best], first[best]

    def _inner_tiles(self, room: np.ndarray) -> list[np.ndarray]:
        """As many pixels as `room` sums allow with one block of columns, and more blocks if pixels run out."""
        *sizes, width = self._tile
        columns, whole = self._hardware.array.columns, self._parts > 1
        blocks = np.maximum(room // (math.prod(sizes) * columns), 1)
        inner = [np.where(whole, width, np.minimum(np.minimum(width, blocks * columns), room))]
        left = np.minimum(room // (inner[0] * self._fold), MAX_WINDOW_ELEMENTS // (self._taps * self._depth))
        for size, fold in zip(reversed(sizes), [self._fold, *[1] * len(sizes)], strict=False):
            rows = ceil_divide(size, fold)
            inner.insert(0, np.where(whole, size, np.minimum(_even(rows, np.maximum(left, 1)) * fold, size)))
            left = left // rows
        return inner

    def _box(self, operand: Operand) -> tuple[list[Any], bool, bool, bool]:
        """Its extents for one tile, and whether it changes with the pixels, the channels and the depth."""
        layer, tensor = self.layer, operand.tensor
        if operand.role == "table":
            return [256], False, False, False
        if operand.role == "weights":
            extents = [*[1] * (len(layer.shape) - 1), layer.taps, self._depth, self._tile[-1]]
            return extents, any(tensor.strides[:-3]), True, True
        if operand.role == "input":
            axes = zip(layer.window, self._tile, tensor.shape, strict=False)
            extents = [*itertools.starmap(_longest_input, axes), self._depth if layer.on_array else self._tile[-1]]
            return extents, True, not layer.on_array, True
        return self._tile, any(tensor.strides[:-1]), tensor.strides[-1] != 0, False

    def _traffic_of(self, operand: Operand) -> _Traffic:
        hardware, tensor = self._hardware, operand.tensor
        extents, by_pixels, by_channels, by_depth = self._box(operand)
        if operand.role == "weights" and tensor.buffer.data is not None:
            size = ceil_divide(self._taps * self._depth * self.layer.bits, 8) * self._tile[-1] * self._fold
            run = moved = size
        else:
            size, run, moved = _dram_bytes(operand, extents, hardware)
        bursts = ceil_divide(run, hardware.dma.burst) * size / run
        waiting = np.minimum(bursts, ceil_divide(moved, hardware.dma.alignment)) * hardware.dram.latency
        one = np.maximum(hardware.aligned(moved) / hardware.dram_bytes_per_cycle, waiting / hardware.dma.outstanding)

        # Each loop as its count of steps, and whether the box changes with them.
        pixels = self._tiles / self._parts / self._counts[-1], by_pixels
        channels = self._counts[-1], by_channels
        outer = [np.where(self._channels_outside, a, b) for a, b in zip(channels, pixels, strict=True)]
        middle = [np.where(self._channels_outside, a, b) for a, b in zip(pixels, channels, strict=True)]
        # A box is loaded again whenever a loop that changes it, or one outside that, takes a step.
        loads, boxes, steps = np.ones((3, len(self._depth)))
        for count, changes in (outer, middle, (self._parts, by_depth)):
            steps = steps * count
            loads, boxes = np.where(changes & (count > 1), steps, loads), boxes * np.where(changes, count, 1)
        kept = self._keeps & (loads > boxes)
        slots = np.where(kept, boxes, np.minimum(boxes, self._buffers))
        loads = np.where(slots == boxes, boxes, loads)
        slot_bytes = hardware.aligned(size) + np.zeros_like(self._depth)
        cycles = loads * (one + self._overhead)
        return _Traffic(slot_bytes, slots.astype(np.int32), one, cycles.astype(np.float32), loads > slots)

    def _frontier(self, on_chip: Collection[NpuBuffer]) -> tuple[list[int], list[float], np.ndarray]:
        """By rising need of SRAM, the candidates that are faster than all before."""
        key = tuple(operand.tensor.buffer in on_chip for operand in self._traffic)
        if key not in self._frontiers:
            moved = [traffic for traffic, stays in zip(self._traffic.values(), key, strict=True) if not stays]
            nothing = np.zeros((len(self._buffers), len(self._depth)), np.int64)
            needs = sum((traffic.slots * traffic.slot_bytes for traffic in moved), nothing).ravel()
            costs = (self._estimate(moved) + nothing).ravel()
            costs += SPACE_WEIGHT * needs / self._hardware.dram_bytes_per_cycle * self._overlaps
            order = np.lexsort((costs, needs))
            best = np.minimum.accumulate(costs[order])
            order = order[np.append(True, best[1:] < best[:-1])]
            self._frontiers[key] = needs[order].tolist(), costs[order].tolist(), order
        return self._frontiers[key]

    def _estimate(self, moved: list[_Traffic]) -> np.ndarray:
        transfers = sum(traffic.cycles for traffic in moved)
        latency = 2 * self._hardware.dram.latency
        in_turn = self._compute + transfers + self._tiles * (latency + self._first * self.layer.on_array)
        overlapped = np.maximum(self._compute, transfers) + SHARED_WEIGHT * np.minimum(self._compute, transfers)
        ends = sum(traffic.box_cycles for traffic in moved) + self._first
        refilled = np.any([traffic.refilled for traffic in moved], axis=0)
        return np.maximum(overlapped + ends, refilled * in_turn / self._buffers)


def _longest_input(slide: Axis, lengths: np.ndarray, size: int) -> np.ndarray:
    """For each length of tile, the most input that one needs, with its halo."""
    if not slide.listed:
        return np.minimum(slide.field.span(lengths), size)
    starts, (distinct, places) = np.array(slide.listed), np.unique(lengths, return_inverse=True)
    cuts = [np.arange(0, len(starts), length) for length in distinct]
    spans = [(np.maximum.reduceat(starts, at) - np.minimum.reduceat(starts, at)).max() for at in cuts]
    return np.minimum(slide.field.span(np.array(spans)[places] + 1), size)


def _dram_bytes(operand: Operand, extents: list[Any], hardware: Hardware) -> tuple[Any, Any, Any]:
    """A box's bytes, those of each contiguous run, and about how many DRAM moves for them in whole lines."""
    tensor, line = operand.tensor, hardware.dma.alignment
    size = run = moved = np.array(tensor.dtype.itemsize)
    for stride, axis in sorted((abs(stride), axis) for axis, stride in enumerate(tensor.view.strides) if stride):
        extent = extents[axis]
        continues = (run == stride) & (run == size)
        ragged = np.where(run % line, hardware.aligned(run) + line // 2, run)
        apart = np.minimum(np.maximum(moved, ragged), stride) * extent
        moved = np.where(continues, run * extent, np.where(extent > 1, apart, moved))
        size, run = size * extent, np.where(continues, run * extent, run)
    return size, run, moved

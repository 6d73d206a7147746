"""Neighbouring stages take turns a row at a time, and what passes between them is a line buffer: a ring of rows."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weebill.backends.firmware.memory.row_accesses import TILE_PIXELS, Access, Stage, adds_up, bytes_of
from weebill.ir.graph import dims
from weebill.program.lifetimes import lifetimes, mark_needs
from weebill.program.memory.partitioning import Run, cheapest_partitions
from weebill.program.memory.receptive_field import ReceptiveField
from weebill.program.memory.row_loop import RowInput, RowLoop
from weebill.program.operations import Conv
from weebill.program.program import Program
from weebill.program.tables import Place
from weebill.program.views import Buffer

MAX_STAGES = 16  # in a segment
MOMENTS_A_ROW = 2  # of its tallest stage
LIMITS = 0.97 ** np.arange(160)  # as parts of the peak with no ring
# The cost of rolling is in instructions: for a call, and for each weight that one more tile of pixels reads.
CALL_COST, WEIGHT_COST = 50, 0.3


@dataclass
class Life:
    """The bytes of a buffer that hold something, at each moment of a segment."""

    low: np.ndarray
    high: np.ndarray

    @property
    def held(self) -> np.ndarray:
        return np.maximum(self.high - self.low, 0)


@dataclass(eq=False)
class Segment(Run):
    """One stage alone, or several that take turns: `order` names the stage that does its next row at each moment."""

    order: list[int]
    lives: dict[Buffer, Life]
    rings: dict[Buffer, tuple[int, int]]  # the number of rows, and the bytes of one


class Timetable:
    """`scratch` has a buffer for each stage. Inputs, outputs and state are in the arena too."""

    def __init__(self, program: Program, stages: list[Stage], scratch: Sequence[Buffer]) -> None:
        self.stages, self._scratch, self._spans = stages, scratch, _spans(program)
        self.alone = [self._segment(index, index + 1) for index in range(len(stages))]

    @cached_property
    def rolling_plans(self) -> list[list[Segment]]:
        """The cheapest way to stay under each limit of memory, from the fastest to the smallest."""
        limits = max(segment.peak for segment in self.alone) * LIMITS
        choices = [[alone, *self._rolled_up_to(alone.end)] for alone in self.alone]
        return [list(plan) for plan in cheapest_partitions(choices, limits) if len(plan) < len(self.alone)]

    def _rolled_up_to(self, end: int) -> Iterator[Segment]:
        for start in range(end - 1, max(end - MAX_STAGES, 0) - 1, -1):
            if not self.stages[start].can_roll:
                return
            if start < end - 1:
                yield self._segment(start, end)

    def _segment(self, start: int, end: int) -> Segment:
        stages, rolls = self.stages[start:end], end - start > 1
        order = _turns(stages) if rolls else np.zeros(stages[0].height, int)
        touches: defaultdict[Buffer, list[tuple[np.ndarray, Access]]] = defaultdict(list)
        for index, stage in enumerate(stages):
            moments = np.flatnonzero(order == index)
            for access in stage.accesses:
                touches[access.buffer].append((moments, access if rolls else _tiled(stage, access)))
        lives, rings, small = {}, {}, []
        for buffer, (first, last) in self._spans.items():
            if first >= end or last < start:
                continue
            lives[buffer] = life = _life(buffer, touches[buffer], len(order), first < start, last >= end)
            row_sizes = {access.row_bytes for _, access in touches[buffer]}
            if start <= first and last < end and len(row_sizes) == 1 and (row := row_sizes.pop()):
                rows = int((-(-life.high // row) - life.low // row).max())
                if rows * row < bytes_of(buffer):
                    rings[buffer], lives[buffer] = (rows, row), _constant(rows * row, life.held > 0)
                    small.append(buffer)
        for index, stage in enumerate(stages):
            in_use, scratch = order == index, self._scratch[start + index]
            if adds_up(stage.operation):
                in_use = np.logical_or.accumulate(in_use) & np.logical_or.accumulate(in_use[::-1])[::-1]
            lives[scratch] = _constant(bytes_of(scratch), in_use)
            small.append(scratch)
        # A large buffer can follow on the heels of another, but a small one needs room of its own.
        large = [buffer for buffer in lives if buffer not in small]
        peak = sum(int(np.sum([lives[buffer].held for buffer in some], 0).max()) for some in (small, large))
        cost = sum(map(_cost, stages)) if rolls else 0
        return Segment(start, end, peak, cost, (order + start).tolist(), lives, rings)


def _spans(program: Program) -> dict[Buffer, tuple[int, int]]:
    """The first and the last operation. What the application writes or reads lasts beyond them."""
    count = len(program.operations)
    whole = replace(program, saves_memory=True)
    mark_needs(whole)
    spans = lifetimes(whole)
    spans |= {port.view.buffer: (-1, 0) for port in program.inputs}
    end = 0
    for group in program.top_level():
        end += len(group)
        for view, _ in (touch for op in group for touch in op.tensors()):
            if view.buffer.place != Place.WEIGHTS and view.buffer not in spans:
                spans[view.buffer] = -1, count
            elif view.buffer.place == Place.INPUT:
                spans[view.buffer] = -1, end - 1
    return spans


def _turns(stages: list[Stage]) -> np.ndarray:
    """The stage of each row that is computed. The loop's strips are thinner than any row, so the rings stay short."""
    loop = RowLoop([MOMENTS_A_ROW * max(stage.height for stage in stages)])
    for index, stage in reversed(list(enumerate(stages))):
        loop.prepend(index, stage.height, list(_inputs(stage, stages[:index])), sets_pace=not loop.is_read(index))
    # The rows that no stage of the segment needs come at the very end.
    new_rows = [np.diff(loop.hastened(index), prepend=0, append=stage.height) for index, stage in enumerate(stages)]
    by_moment = np.transpose(new_rows)
    return np.repeat(np.indices(by_moment.shape)[1].ravel(), by_moment.ravel())


def _inputs(stage: Stage, earlier: list[Stage]) -> Iterator[RowInput]:
    reads = [access for access in stage.accesses if not access.written]
    for index, writer in enumerate(earlier):
        for read, write in itertools.product(reads, writer.accesses):
            if write.written and write.buffer is read.buffer:
                yield RowInput(index, [(_rows_written(read.field, write.field, writer.height), writer.height)])


def _rows_written(read: ReceptiveField, write: ReceptiveField, height: int) -> ReceptiveField:
    """From a reader's rows to those of a writer with `height` rows, given the field of each in the buffer's bytes."""
    if not read.stride or not write.stride:
        return ReceptiveField(last=height - 1)
    unit = math.gcd(read.stride, write.stride)
    first, last = (read.first - write.first) // unit, -(-(read.last - write.first) // unit)
    return ReceptiveField(0, read.stride // unit, first, last, write.stride // unit)


def _tiled(stage: Stage, access: Access) -> Access:
    """Alone, a convolution may write the start of the next rows before it has read all that this one needs."""
    if not isinstance(stage.operation, Conv) or not access.written or stage.height == 1:
        return access
    ahead = -(-(TILE_PIXELS - 1) // dims.as_int(stage.operation.window.output_width))
    return replace(access, high=access.high.take(np.arange(stage.height) + ahead, mode="clip"))


def _life(buffer: Buffer, touches: list[tuple[np.ndarray, Access]], moments: int, before: bool, after: bool) -> Life:
    size = bytes_of(buffer)
    low = np.full(moments, size if touches and not after else 0)
    high = np.full(moments, 0 if touches and not before else size)
    for when, access in touches:
        low[when], high[when] = np.minimum(low[when], access.low), np.maximum(high[when], access.high)
    if before:
        low[0] = 0
    return Life(np.minimum.accumulate(low[::-1])[::-1], np.maximum.accumulate(high))


def _constant(size: int, in_use: np.ndarray) -> Life:
    return Life(np.zeros(len(in_use), int), size * in_use)


def _cost(stage: Stage) -> float:
    op, cost = stage.operation, CALL_COST * stage.height
    if not isinstance(op, Conv):
        return cost
    idle_pixels = -dims.as_int(op.window.output_width) % TILE_PIXELS * stage.height
    return cost + WEIGHT_COST * dims.as_int(dims.product(op.weights.shape)) * idle_pixels / TILE_PIXELS

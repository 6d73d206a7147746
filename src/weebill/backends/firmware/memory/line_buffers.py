"""Rolling rows as loops: neighbouring stages take turns a row at a time, and what passes between them is a ring."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weebill.backends.firmware.memory.row_accesses import TILE_PIXELS, Access, Stage, adds_up, bytes_of
from weebill.ir.graph import dims
from weebill.program.lifetimes import lifetimes, mark_needs
from weebill.program.operations import Conv
from weebill.program.program import Program
from weebill.program.tables import Place
from weebill.program.views import Buffer

MAX_STAGES = 16  # in a segment
LIMITS = 0.97 ** np.arange(160)  # as parts of the peak with no ring
# Rolling is priced in instructions: for a call, and for each weight that one more tile of pixels reads.
CALL_PRICE, WEIGHT_PRICE = 50, 0.3


@dataclass
class Life:
    """The bytes of a buffer that hold something, at each moment of a segment."""

    low: np.ndarray
    high: np.ndarray

    @property
    def held(self) -> np.ndarray:
        return np.maximum(self.high - self.low, 0)


@dataclass
class Segment:
    """One stage alone, or several that take turns: `order` names the stage that does its next row at each moment."""

    start: int
    end: int
    order: list[int]
    lives: dict[Buffer, Life]
    rings: dict[Buffer, tuple[int, int]]  # the number of rows, and the bytes of one
    peak: int  # an estimate of the arena
    cost: float


class Timetable:
    """`scratch` has a buffer for each stage. Inputs, outputs and state are in the arena too."""

    def __init__(self, program: Program, stages: list[Stage], scratch: Sequence[Buffer]) -> None:
        self.stages, self._scratch, self._spans = stages, scratch, _spans(program)
        self.alone = [self._segment(index, index + 1) for index in range(len(stages))]

    @cached_property
    def rolling_plans(self) -> list[list[Segment]]:
        """The cheapest way to stay under each limit of memory, from the fastest to the smallest."""
        limits = max(segment.peak for segment in self.alone) * LIMITS
        costs = np.zeros((len(self.stages) + 1, len(limits)))
        chosen: list[list[Segment]] = []
        for end, alone in enumerate(self.alone, 1):
            options = [alone, *self._rolled_up_to(end)]
            totals = np.array([np.where(s.peak <= limits, costs[s.start] + s.cost, np.inf) for s in options])
            costs[end] = totals.min(0)
            chosen.append([options[index] for index in totals.argmin(0)])
        plans: dict[tuple[int, ...], list[Segment]] = {}
        for limit in np.flatnonzero(np.isfinite(costs[-1])):
            plan = [chosen[-1][limit]]
            while plan[0].start:
                plan.insert(0, chosen[plan[0].start - 1][limit])
            plans[tuple(segment.start for segment in plan)] = plan
        return [plan for plan in plans.values() if len(plan) < len(self.alone)]

    def _rolled_up_to(self, end: int) -> Iterator[Segment]:
        for start in range(end - 1, max(end - MAX_STAGES, 0) - 1, -1):
            stage = self.stages[start]
            if stage.height == 1 or any(a.written and a.buffer.place != Place.ARENA for a in stage.accesses):
                return
            if start < end - 1:
                yield self._segment(start, end)

    def _segment(self, start: int, end: int) -> Segment:
        stages, rolls = self.stages[start:end], end - start > 1
        order = np.array(_turns(stages))
        touches: defaultdict[Buffer, list[tuple[np.ndarray, Access]]] = defaultdict(list)
        for index, stage in enumerate(stages):
            for access in stage.accesses:
                touches[access.buffer].append(
                    (np.flatnonzero(order == index), access if rolls else _tiled(stage, access))
                )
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
        parts = ([lives[b].held for b in lives if (b in small) == wanted] for wanted in (True, False))
        peak = sum(int(np.sum(part, 0).max()) for part in parts)
        return Segment(start, end, (order + start).tolist(), lives, rings, peak, rolls * sum(map(_price, stages)))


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


def _turns(stages: list[Stage]) -> list[int]:
    """A row is computed only when a later stage needs it."""
    needs: list[list[tuple[int, list[int]]]] = [[] for _ in stages]
    for index, stage in enumerate(stages):
        for read in (access for access in stage.accesses if not access.written):
            for earlier, writer in enumerate(stages[:index]):
                for write in (a for a in writer.accesses if a.written and a.buffer is read.buffer):
                    needs[index].append((earlier, np.searchsorted(write.low, read.high).tolist()))
    done, order = [0] * len(stages), []

    def advance(index: int, rows: int) -> None:
        while done[index] < rows:
            for writer, wanted in needs[index]:
                advance(writer, wanted[done[index]])
            order.append(index)
            done[index] += 1

    feeding = {writer for pairs in needs for writer, _ in pairs}
    last = [index for index in range(len(stages)) if index not in feeding]
    turns = [(row / stages[index].height, index, row) for index in last for row in range(stages[index].height)]
    for _, index, row in sorted(turns):
        advance(index, row + 1)
    for index, stage in enumerate(stages):
        advance(index, stage.height)
    return order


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


def _price(stage: Stage) -> float:
    op, cost = stage.operation, CALL_PRICE * stage.height
    if not isinstance(op, Conv):
        return cost
    idle_pixels = -dims.as_int(op.window.output_width) % TILE_PIXELS * stage.height
    return cost + WEIGHT_PRICE * dims.as_int(op.weights.shape[1]) * idle_pixels / TILE_PIXELS

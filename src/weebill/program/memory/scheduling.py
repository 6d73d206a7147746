"""Looks for the order of the steps that needs the least memory, by a beam search."""

from __future__ import annotations

import heapq
import itertools
from dataclasses import replace
from typing import NamedTuple

from weebill.program.memory.fused_steps import FusedStep, Schedule, size_of, uses_counts
from weebill.program.tables import ALIGNMENT

BEAM_WIDTH = 12
MAX_CHOICES = 8  # of the steps that are ready, the earliest in the given order
STRETCH = 1024  # steps that are ordered together; it keeps the time linear in their number


class _Path(NamedTuple):
    """Better paths compare lower."""

    peak: int
    total: int  # of the bytes held after each step: what grows comes late, and what shrinks early
    held: int
    done: int  # a bit for each step
    ready: int  # likewise
    last: int = -1
    before: _Path | None = None


def best_order(schedule: Schedule) -> Schedule:
    stretches = (_Search(schedule, start) for start in range(0, len(schedule.steps), STRETCH))
    return _small_steps_last(replace(schedule, steps=[step for search in stretches for step in search.best()]))


def _small_steps_last(schedule: Schedule) -> Schedule:
    """Arithmetic on sizes can run at any time, but in the middle of a chain it would end a region."""
    places: dict[FusedStep, tuple[int, ...]] = {}
    end = len(schedule.steps)
    for index, step in reversed(list(enumerate(schedule.steps))):
        is_small = all(size_of(value) <= ALIGNMENT for value in (*step.inputs, *step.outputs))
        if is_small and not any(map(uses_counts, step.nodes)):
            readers = [places[schedule.steps[i]] for y in step.outputs for i in schedule.read_at[y] if i < end]
            places[step] = min(readers, default=(end,))[0], index
        else:
            places[step] = index, index
    return replace(schedule, steps=sorted(schedule.steps, key=places.__getitem__))


def _rank(path: _Path) -> tuple[int, ...]:
    return path.peak, path.total, path.done, -path.last


class _Search:
    """Over one stretch of the steps. Indices and bytes count from its start."""

    def __init__(self, schedule: Schedule, start: int) -> None:
        steps = self.steps = schedule.steps[start : start + STRETCH]
        writers = [{schedule.written_at[x] - start for x in step.inputs} for step in steps]
        sources = [{index for index in indices if index >= 0} for indices in writers]
        counted = [index for index, step in enumerate(steps) if any(map(uses_counts, step.nodes))]
        for earlier, later in itertools.pairwise(counted):
            sources[later].add(earlier)
        self.needs = [_bits(indices) for indices in sources]
        self.followers: list[list[int]] = [[] for _ in steps]
        for index, indices in enumerate(sources):
            for source in indices:
                self.followers[source].append(index)
        self.sizes = {value: size_of(value) for step in steps for value in (*step.inputs, *step.outputs)}
        self.readers = {
            value: _bits({min(index - start, len(steps)) for index in schedule.read_at[value] if index >= start})
            for value in self.sizes
        }
        self.in_place = [sum(map(size_of, schedule.parts(step))) for step in steps]

    def best(self) -> list[FusedStep]:
        beam = [_Path(0, 0, 0, 0, _bits({index for index, needs in enumerate(self.needs) if not needs}))]
        for _ in self.steps:
            paths = sorted((self._extended(path, index) for path in beam for index in _choices(path.ready)), key=_rank)
            by_done = {path.done: path for path in reversed(paths)}
            beam = heapq.nsmallest(BEAM_WIDTH, by_done.values(), key=_rank)
        path, steps = beam[0], []
        while path.before:
            steps.append(self.steps[path.last])
            path = path.before
        return steps[::-1]

    def _extended(self, path: _Path, index: int) -> _Path:
        step, done = self.steps[index], path.done | 1 << index
        during = path.held + sum(self.sizes[y] for y in step.outputs)
        held = during - sum(self.sizes[x] for x in (*step.inputs, *step.outputs) if not self.readers[x] & ~done)
        freed = _bits({other for other in self.followers[index] if not self.needs[other] & ~done})
        ready = (path.ready | freed) & ~done
        return _Path(max(path.peak, during - self.in_place[index]), path.total + held, held, done, ready, index, path)


def _choices(ready: int) -> list[int]:
    indices: list[int] = []
    while ready and len(indices) < MAX_CHOICES:
        lowest = ready & -ready
        indices.append(lowest.bit_length() - 1)
        ready -= lowest
    return indices


def _bits(indices: set[int]) -> int:
    return sum(1 << index for index in indices)

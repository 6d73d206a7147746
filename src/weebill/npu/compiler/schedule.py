"""List scheduling across the engines, and then the fewest waits that make the order safe."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from weebill.npu.hardware import Hardware
from weebill.npu.isa import ENGINES, Call, Engine, Instruction, Loop, Space, Wait, Work
from weebill.npu.machine.hazards import History, Marks, accesses
from weebill.npu.machine.timeline import Clock, Timeline, joined


def predecessors(works: Sequence[Work], sizes: Mapping[Space, int]) -> list[set[int]]:
    """What each must follow: the writers of its bytes and, before it overwrites them, all who read those writers."""
    writers, readers = Marks(sizes), defaultdict[int, list[int]](list)
    found, last_call = [], set[int]()
    for index, work in enumerate(works):
        before: set[int] = set()
        for view, writes in accesses(work, sizes):
            marks = writers.under(view)
            for writer in _distinct(marks):
                before.add(writer)
                if writes:
                    before.update(readers[writer])
                else:
                    readers[writer].append(index)
            if writes:
                marks.fill(index + 1)
        if isinstance(work, Call):  # the CPU's programs hand each other tensors outside the NPU's memory
            before, last_call = before | last_call, {index}
        found.append(before - {index})
    return found


def _distinct(marks: np.ndarray) -> list[int]:
    flat = marks.ravel()
    return [mark - 1 for mark in {int(flat[-1]), *flat[:-1][flat[1:] != flat[:-1]].tolist()} if mark]


def list_schedule(
    works: Sequence[Work], before: Sequence[set[int]], loops: Sequence[Loop], hardware: Hardware
) -> list[int]:
    """Whenever an engine is free, it takes the earliest in the program of its instructions that are ready."""
    after: list[list[int]] = [[] for _ in works]
    for index, earlier in enumerate(before):
        for other in earlier:
            after[other].append(index)
    missing, ready_at = [len(earlier) for earlier in before], [0] * len(works)
    coming: dict[Engine, list[tuple[int, int]]] = {engine: [] for engine in ENGINES}
    ready: dict[Engine, list[int]] = {engine: [] for engine in ENGINES}
    for index, work in enumerate(works):
        if not missing[index]:
            ready[work.engine].append(index)
    timeline = Timeline(loops, hardware)
    for _ in works:
        heads = []
        for engine, free in timeline.free.items():
            while coming[engine] and coming[engine][0][0] <= free:
                heapq.heappush(ready[engine], heapq.heappop(coming[engine])[1])
            if ready[engine] or coming[engine]:
                heads.append((free, ready[engine][0]) if ready[engine] else coming[engine][0])
        start, index = min(heads)
        engine = works[index].engine
        heapq.heappop(ready[engine]) if ready[engine] else heapq.heappop(coming[engine])
        done = timeline.issue(index, works[index], start, {}).done
        for later in after[index]:
            missing[later] -= 1
            if works[later].engine != engine:
                ready_at[later] = max(ready_at[later], done)
            if not missing[later]:
                heapq.heappush(coming[works[later].engine], (ready_at[later], later))
    return [event.index for event in timeline.events]


def with_waits(works: Sequence[Work], sizes: Mapping[Space, int]) -> list[Instruction]:
    """A wait stands only before a hazard that neither an earlier wait nor one beside it covers."""
    history, instructions = History(sizes), list[Instruction]()
    clocks: dict[Engine, list[Clock]] = {engine: [dict.fromkeys(ENGINES, 0)] for engine in ENGINES}
    for work in works:
        clock, needs = clocks[work.engine][-1], dict[Engine, int]()
        for hazard in history.hazards(work, clock):
            needs[hazard.engine] = max(hazard.count, needs.get(hazard.engine, 0))
        for engine, count in needs.items():
            if all(clocks[other][needs[other]][engine] < count for other in needs if other != engine):
                instructions.append(Wait(work.engine, engine, count))
                clock = joined(clock, clocks[engine][count])
        count = len(clocks[work.engine])
        clocks[work.engine].append(clock | {work.engine: count})
        history.record(work, count)
        instructions.append(work)
    return instructions

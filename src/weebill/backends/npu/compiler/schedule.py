"""List scheduling across the engines, and then the fewest waits that make the order safe."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from weebill.backends.npu.hardware import Hardware
from weebill.backends.npu.isa import ENGINES, Call, Engine, Instruction, Loop, Space, Wait, Work
from weebill.backends.npu.machine.costs import Cost, cost_of
from weebill.backends.npu.machine.hazards import History, Marks, accesses
from weebill.backends.npu.machine.timeline import Clock, Timeline, joined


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
    """The best of several priorities: the program's order, and the longest path to the end."""
    costs = [cost_of(work, loops, hardware) for work in works]
    after: list[list[int]] = [[] for _ in works]
    for index, earlier in enumerate(before):
        for other in earlier:
            after[other].append(index)
    paths = [_paths(works, costs, after, in_turn) for in_turn in (("matrix",), ("matrix", "vector"))]
    orders = [range(len(works)), *(sorted(range(len(works)), key=path.__getitem__, reverse=True) for path in paths)]
    timelines = (_greedy(works, costs, after, order, hardware) for order in orders)
    return [event.index for event in min(timelines, key=lambda timeline: timeline.cycles).events]


def _paths(
    works: Sequence[Work], costs: Sequence[Cost], after: Sequence[list[int]], in_turn: Sequence[Engine]
) -> list[int]:
    """The least time from each start to the end, if the engines `in_turn` keep to the program's order."""
    paths, rest = [0] * len(works), dict.fromkeys(ENGINES, 0)
    for index in reversed(range(len(works))):
        engine, cost = works[index].engine, costs[index]
        later = (paths[other] + cost.drain * (works[other].engine != engine) for other in after[index])
        paths[index] = cost.busy + max(rest[engine], *later, 0)
        rest[engine] = paths[index] * (engine in in_turn)
    return paths


def _greedy(
    works: Sequence[Work], costs: Sequence[Cost], after: Sequence[list[int]], order: Sequence[int], hardware: Hardware
) -> Timeline:
    """Whenever an engine is free, it takes the first in `order` of its instructions that are ready."""
    ranks, ready_at = np.argsort(order).tolist(), [0] * len(works)
    missing = Counter(later for successors in after for later in successors)
    coming: dict[Engine, list[tuple[int, int]]] = {engine: [] for engine in ENGINES}
    ready: dict[Engine, list[int]] = {engine: [] for engine in ENGINES}
    for rank, index in enumerate(order):
        if not missing[index]:
            ready[works[index].engine].append(rank)
    timeline = Timeline(hardware)
    for _ in works:
        heads = []
        for engine, free in timeline.free.items():
            while coming[engine] and coming[engine][0][0] <= free:
                heapq.heappush(ready[engine], heapq.heappop(coming[engine])[1])
            if ready[engine] or coming[engine]:
                heads.append((free, ready[engine][0]) if ready[engine] else coming[engine][0])
        start, rank = min(heads)
        index = order[rank]
        engine = works[index].engine
        heapq.heappop(ready[engine]) if ready[engine] else heapq.heappop(coming[engine])
        done = timeline.issue(index, works[index], costs[index], start, {}).done
        for later in after[index]:
            missing[later] -= 1
            if works[later].engine != engine:
                ready_at[later] = max(ready_at[later], done)
            if not missing[later]:
                heapq.heappush(coming[works[later].engine], (ready_at[later], ranks[later]))
    return timeline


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

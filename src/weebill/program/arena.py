"""Plans the arena: buffers that never hold something at the same time share memory."""

import heapq
import itertools
import math
from dataclasses import dataclass

from weebill.program.lifetimes import Lifetimes
from weebill.program.tables import ALIGNMENT
from weebill.program.views import TYPICAL_SIZE, Buffer, typical

SEARCH_ROUNDS = 40
PROMOTION = 1.5


@dataclass
class ArenaPlan:
    """Each buffer starts at the highest end of those below it, whatever the sizes. Lower buffers come first."""

    below: dict[Buffer, list[Buffer]]

    def offsets(self, free_size: int = TYPICAL_SIZE) -> dict[Buffer, int]:
        offsets: dict[Buffer, int] = {}
        for buffer, below in self.below.items():
            offsets[buffer] = max((offsets[other] + aligned_size(other, free_size) for other in below), default=0)
        return offsets

    def size(self) -> int:
        return max((offset + aligned_size(buffer) for buffer, offset in self.offsets().items()), default=0)


def aligned_size(buffer: Buffer, free_size: int = TYPICAL_SIZE) -> int:
    return -(-max(typical(buffer.size, free_size), 0) // ALIGNMENT) * ALIGNMENT


def plan_arena(lifetimes: Lifetimes, searches: bool = False) -> ArenaPlan:
    """The largest buffer first, each in the lowest gap that it fits. A search tries other orders too."""
    neighbours = _neighbours(lifetimes)
    sizes = {buffer: max(aligned_size(buffer), ALIGNMENT) for buffer in lifetimes}
    floor = _most_alive(lifetimes, sizes)
    priorities: dict[Buffer, float] = dict(sizes)
    best = math.inf
    offsets: dict[Buffer, int] = {}
    for _ in range(SEARCH_ROUNDS if searches else 1):
        tried = _first_fit(sorted(lifetimes, key=lambda buffer: -priorities[buffer]), sizes, neighbours)
        ends = {buffer: offset + sizes[buffer] for buffer, offset in tried.items()}
        if (size := max(ends.values(), default=0)) < best:
            best, offsets = size, tried
        if best <= floor:
            break
        # What stuck out chooses earlier next time.
        for buffer in (buffer for buffer, end in ends.items() if end > floor):
            priorities[buffer] *= PROMOTION
    upward = sorted(offsets, key=offsets.__getitem__)
    return ArenaPlan({b: [other for other in neighbours[b] if offsets[other] < offsets[b]] for b in upward})


def _first_fit(
    order: list[Buffer], sizes: dict[Buffer, int], neighbours: dict[Buffer, list[Buffer]]
) -> dict[Buffer, int]:
    offsets: dict[Buffer, int] = {}
    for buffer in order:
        offset = 0
        for other in sorted((other for other in neighbours[buffer] if other in offsets), key=offsets.__getitem__):
            if offset + sizes[buffer] <= offsets[other]:
                break
            offset = max(offset, offsets[other] + sizes[other])
        offsets[buffer] = offset
    return offsets


def _most_alive(lifetimes: Lifetimes, sizes: dict[Buffer, int]) -> int:
    """No plan can be smaller."""
    changes = [(first, sizes[buffer]) for buffer, (first, _) in lifetimes.items()]
    changes += [(last + 1, -sizes[buffer]) for buffer, (_, last) in lifetimes.items()]
    return max(itertools.accumulate(change for _, change in sorted(changes)), default=0)


def _neighbours(lifetimes: Lifetimes) -> dict[Buffer, list[Buffer]]:
    neighbours: dict[Buffer, list[Buffer]] = {}
    alive: list[tuple[int, int, Buffer]] = []
    for serial, buffer in enumerate(sorted(lifetimes, key=lifetimes.__getitem__)):
        first, last = lifetimes[buffer]
        while alive and alive[0][0] < first:
            heapq.heappop(alive)
        neighbours[buffer] = [other for _, _, other in alive]
        for other in neighbours[buffer]:
            neighbours[other].append(buffer)
        heapq.heappush(alive, (last, serial, buffer))
    return neighbours

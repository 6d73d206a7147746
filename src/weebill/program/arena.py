"""Plans the arena: buffers that never hold something at the same time share memory."""

import bisect
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from weebill.passes.axes import TYPICAL_SIZE
from weebill.program.lifetimes import Lifetimes
from weebill.program.tables import ALIGNMENT
from weebill.program.views import Buffer, typical

SEARCH_ROUNDS = 40
PROMOTION = 1.5
MAX_PAIRS_A_BUFFER = 100  # on average; it keeps the time linear in the number of buffers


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


def plan_arena(lifetimes: Lifetimes, searches: bool = False, relayouts: Sequence[int] = ()) -> ArenaPlan:
    """No buffer lies above one of a later stage, whose size is not known until one of the `relayouts` has run."""
    stages = {buffer: bisect.bisect_left(relayouts, first) for buffer, (first, _) in lifetimes.items()}
    sizes = {buffer: max(aligned_size(buffer), ALIGNMENT) for buffer in lifetimes}
    if (neighbours := _neighbours(lifetimes)) is None:
        upward = _by_shelves(lifetimes, sizes)
    else:
        upward = _by_gaps(lifetimes, sizes, neighbours, stages, searches)
    return _stacked(sorted(upward, key=stages.__getitem__), lifetimes)


def _stacked(upward: list[Buffer], lifetimes: Lifetimes) -> ArenaPlan:
    """Drops each buffer on those before it, and notes only the ones that it can touch."""
    below: dict[Buffer, dict[Buffer, None]] = {}
    # From each of these times until the next, one buffer is on top.
    times: list[int] = [-1]
    tops: list[Buffer | None] = [None]
    for buffer in upward:
        first, last = lifetimes[buffer]
        start, stop = bisect.bisect_right(times, first), bisect.bisect_right(times, last)
        under = dict.fromkeys(filter(None, tops[start - 1 : stop]))
        hidden = set().union(*(under.keys() & below[other].keys() for other in under))
        below[buffer] = {other: None for other in under if other not in hidden}
        start, stop = bisect.bisect_left(times, first), bisect.bisect_right(times, last + 1)
        times[start:stop], tops[start:stop] = [first, last + 1], [buffer, tops[stop - 1]]
    return ArenaPlan({buffer: list(under) for buffer, under in below.items()})


def _by_shelves(lifetimes: Lifetimes, sizes: dict[Buffer, int]) -> list[Buffer]:
    """For a crowd: buffers of about one size take turns on a set of shelves, and the largest shelves come first."""
    shelves: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)  # heaps of the last use and the number
    places: dict[Buffer, tuple[int, int]] = {}
    for buffer in sorted(lifetimes, key=lifetimes.__getitem__):
        (first, last), size_class = lifetimes[buffer], sizes[buffer].bit_length()
        heap = shelves[size_class]
        number = heapq.heappop(heap)[1] if heap and heap[0][0] < first else len(heap)
        heapq.heappush(heap, (last, number))
        places[buffer] = -size_class, number
    return sorted(places, key=places.__getitem__)


def _by_gaps(
    lifetimes: Lifetimes,
    sizes: dict[Buffer, int],
    neighbours: dict[Buffer, list[Buffer]],
    stages: dict[Buffer, int],
    searches: bool,
) -> list[Buffer]:
    """The largest buffer first, each in the lowest gap that it fits. A search tries other orders too."""
    floor = _most_alive(lifetimes, sizes)
    priorities: dict[Buffer, float] = dict(sizes)
    best = math.inf
    offsets: dict[Buffer, int] = {}
    for _ in range(SEARCH_ROUNDS if searches else 1):
        order = sorted(lifetimes, key=lambda buffer: (stages[buffer], -priorities[buffer]))
        tried = _first_fit(order, sizes, neighbours, stages)
        ends = {buffer: offset + sizes[buffer] for buffer, offset in tried.items()}
        if (size := max(ends.values(), default=0)) < best:
            best, offsets = size, tried
        if best <= floor:
            break
        # What stuck out chooses earlier next time.
        for buffer in (buffer for buffer, end in ends.items() if end > floor):
            priorities[buffer] *= PROMOTION
    return sorted(offsets, key=offsets.__getitem__)


def _first_fit(
    order: list[Buffer], sizes: dict[Buffer, int], neighbours: dict[Buffer, list[Buffer]], stages: dict[Buffer, int]
) -> dict[Buffer, int]:
    offsets: dict[Buffer, int] = {}
    for buffer in order:
        earlier = (other for other in neighbours[buffer] if stages[other] < stages[buffer])
        offset = max((offsets[other] + sizes[other] for other in earlier), default=0)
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


def _neighbours(lifetimes: Lifetimes) -> dict[Buffer, list[Buffer]] | None:
    """The buffers that live at the same time as each. None if there are too many pairs to look at."""
    neighbours: dict[Buffer, list[Buffer]] = {}
    pairs_left = MAX_PAIRS_A_BUFFER * len(lifetimes)
    alive: list[tuple[int, int, Buffer]] = []
    for serial, buffer in enumerate(sorted(lifetimes, key=lifetimes.__getitem__)):
        first, last = lifetimes[buffer]
        while alive and alive[0][0] < first:
            heapq.heappop(alive)
        if (pairs_left := pairs_left - len(alive)) < 0:
            return None
        neighbours[buffer] = [other for _, _, other in alive]
        for other in neighbours[buffer]:
            neighbours[other].append(buffer)
        heapq.heappush(alive, (last, serial, buffer))
    return neighbours

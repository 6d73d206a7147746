"""Places the buffers of rolling segments. One may lie over the part of another that is used up, or not yet written."""

import itertools
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from weebill.backends.firmware.memory.line_buffers import Segment
from weebill.program.views import Buffer

SEARCH_ROUNDS = 300
SEARCH_WORK = 200_000  # in pairs of buffers, which bounds the rounds of a large program

# For each buffer and each neighbour: the open range of offsets, from the neighbour's, at which they would collide.
_Collisions = defaultdict[Buffer, dict[Buffer, tuple[int, int]]]


@dataclass
class ArenaLayout:
    segments: list[Segment]
    offsets: dict[Buffer, int]
    size: int
    peak_stage: int


class Wish(NamedTuple):
    """A copy is saved if `buffer` lies at `offset` within `host`."""

    buffer: Buffer
    host: Buffer
    offset: int


def place(
    segments: list[Segment], sizes: dict[Buffer, int], alignment: int, wishes: Sequence[Wish] = ()
) -> ArenaLayout:
    """Each buffer takes the lowest offset that is free. A seeded search moves those that stick out up the queue."""
    sizes = sizes | {buffer: rows * row for segment in segments for buffer, (rows, row) in segment.rings.items()}
    collisions = _collisions(segments)
    latest_first = list(dict.fromkeys(buffer for segment in segments for buffer in segment.lives))[::-1]

    def tried(order: list[Buffer]) -> tuple[tuple[int, int], list[Buffer], dict[Buffer, int]]:
        offsets = _first_fit(order, collisions, alignment)
        ends = [offsets[buffer] + sizes[buffer] for buffer in order]
        return (max(ends), sum(end**2 for end in ends)), order, offsets

    starts = latest_first, sorted(latest_first, key=lambda buffer: -sizes[buffer])
    best = min(map(tried, starts), key=lambda result: result[0])
    rng, pairs = random.Random(0), 1 + sum(map(len, collisions.values()))
    for _ in range(min(SEARCH_ROUNDS, SEARCH_WORK // pairs, len(latest_first) ** 2)):
        (size, _), order, offsets = best
        highest = rng.choice([buffer for buffer in order if offsets[buffer] + sizes[buffer] == size])
        moved = rng.choice([highest, rng.choice([highest, *collisions[highest]]), rng.choice(order)])
        others = [buffer for buffer in order if buffer is not moved]
        others.insert(rng.randrange(len(order)), moved)
        best = min(tried(others), best, key=lambda result: result[0])
    (size, _), order, offsets = best
    fixed = {wish.host: offsets[wish.host] for wish in wishes}
    for buffer, host, offset in sorted(wishes, key=lambda wish: -sizes[wish.buffer]):
        at = fixed[host] + offset
        if buffer in fixed or any(low < at < high for low, high in _taken(buffer, collisions, fixed)):
            continue
        granted = _first_fit(order, collisions, alignment, fixed | {buffer: at})
        if all(granted[other] + sizes[other] <= size for other in order):
            fixed[buffer], offsets = at, granted
    fullest = max(segments, key=lambda segment: segment.peak)
    moment = np.sum([life.held for life in fullest.lives.values()], 0).argmax()
    return ArenaLayout(segments, offsets, -(-size // alignment) * alignment, fullest.order[moment])


def _collisions(segments: list[Segment]) -> _Collisions:
    collisions: _Collisions = defaultdict(dict)

    def forbid(a: Buffer, b: Buffer, low: int, high: int) -> None:
        known = collisions[a].get(b, (low, high))
        low, high = min(low, known[0]), max(high, known[1])
        collisions[a][b], collisions[b][a] = (low, high), (-high, -low)

    seen: dict[Buffer, tuple[int, int]] = {}
    for segment in segments:
        lives = {buffer: (life, holds) for buffer, life in segment.lives.items() if (holds := life.held > 0).any()}
        extents = {b: (int(life.low[when].min()), int(life.high[when].max())) for b, (life, when) in lives.items()}
        # Most buffers only wait, and have met each other in the segment before.
        steady = {b: (low, high) for b, (low, high) in extents.items() if lives[b][0].held.min() == high - low}
        changed = [buffer for buffer in extents if buffer not in steady or seen.get(buffer) != steady[buffer]]
        for a, b in itertools.product(changed, steady):
            if a is not b:
                forbid(a, b, extents[b][0] - extents[a][1], extents[b][1] - extents[a][0])
        for a, b in itertools.combinations([buffer for buffer in lives if buffer not in steady], 2):
            (life_a, holds_a), (life_b, holds_b) = lives[a], lives[b]
            if (both := holds_a & holds_b).any():
                forbid(a, b, int((life_b.low - life_a.high)[both].min()), int((life_b.high - life_a.low)[both].max()))
        seen = steady
    return collisions


def _taken(buffer: Buffer, collisions: _Collisions, offsets: Mapping[Buffer, int]) -> list[tuple[int, int]]:
    """The open ranges of offsets at which it would collide with those that are placed."""
    placed = ((offsets[other], span) for other, span in collisions[buffer].items() if other in offsets)
    return sorted((base + low, base + high) for base, (low, high) in placed)


def _first_fit(
    order: list[Buffer], collisions: _Collisions, alignment: int, fixed: Mapping[Buffer, int] = {}
) -> dict[Buffer, int]:
    offsets = dict(fixed)
    for buffer in (buffer for buffer in order if buffer not in fixed):
        offset = 0
        for low, high in _taken(buffer, collisions, offsets):
            if offset <= low:
                break
            offset = max(offset, -(-high // alignment) * alignment)
        offsets[buffer] = offset
    return offsets

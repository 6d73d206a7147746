"""Chooses the set of items that costs least, where some costs and savings belong to several items together.

That is a maximum closure problem (Picard, 1976), which one minimum cut solves exactly.
"""

import math
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
Shared = Iterable[tuple[float, Collection[Item]]]

_SOURCE, _SINK = object(), object()


def cheapest_set(costs: Mapping[Item, float], if_any: Shared[Item], if_all: Shared[Item]) -> set[Item]:
    """`if_any` are costs that one chosen item incurs, and `if_all` are savings that need every item. Neither is
    negative. An item's own cost may be."""
    room: defaultdict[Hashable, defaultdict[Hashable, float]] = defaultdict(lambda: defaultdict(float))
    for item, cost in costs.items():
        room[item if cost > 0 else _SOURCE][_SINK if cost > 0 else item] = abs(cost)
    for cost, items in if_any:
        room[term := object()][_SINK] = cost
        for item in items:
            room[item][term] = math.inf
    for saving, items in if_all:
        room[_SOURCE][term := object()] = saving
        room[term].update(dict.fromkeys(items, math.inf))
    while True:
        parents = _reached(room)
        ends = [node for node in parents if room[node].get(_SINK, 0) > 0]
        if not ends:
            return {item for item in costs if item in parents}
        for end in ends:
            path = [(end, _SINK)]
            while path[-1][0] is not _SOURCE:
                path.append((parents[path[-1][0]], path[-1][0]))
            flow = min(room[a][b] for a, b in path)
            for a, b in path:
                room[a][b] -= flow
                room[b][a] += flow


def _reached(room: Mapping[Hashable, Mapping[Hashable, float]]) -> dict[Hashable, Hashable]:
    """The tree of shortest paths from the source that still have room, as each node's parent."""
    parents: dict[Hashable, Hashable] = {_SOURCE: _SOURCE}
    waiting = deque(parents)
    while waiting:
        for node, left in room[parent := waiting.popleft()].items():
            if left > 0 and node not in parents and node is not _SINK:
                parents[node] = parent
                waiting.append(node)
    return parents

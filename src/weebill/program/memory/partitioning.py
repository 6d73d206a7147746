"""Divides a sequence of layers into runs, in the cheapest way that stays under each of several limits of memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np


@dataclass(eq=False)
class Run:
    """One way to run the layers from `start` up to `end`, with estimates of its peak in bytes and of its cost."""

    start: int
    end: int
    peak: float
    cost: float


R = TypeVar("R", bound=Run)


def cheapest_partitions(choices: Sequence[Sequence[R]], limits: np.ndarray) -> dict[tuple[R, ...], float]:
    """`choices` has the runs that end with each layer. Gives each partition with the last limit at which it wins."""
    least, chosen = np.zeros((len(choices) + 1, len(limits))), []
    for end, runs in enumerate(choices, 1):
        peaks, costs = np.array([run.peak for run in runs]), np.array([run.cost for run in runs])
        totals = least[[run.start for run in runs]] + np.where(peaks[:, None] <= limits, costs[:, None], np.inf)
        least[end] = totals.min(0)
        chosen.append(totals.argmin(0))
    partitions = {}
    for limit in np.flatnonzero(np.isfinite(least[-1])):
        backward, end = [], len(choices)
        while end:
            backward.append(choices[end - 1][chosen[end - 1][limit]])
            end = backward[-1].start
        partitions[tuple(reversed(backward))] = limits[limit]
    return partitions

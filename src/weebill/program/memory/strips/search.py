"""Chooses which runs of steps go in strips, and in how many: the cheapest way to stay under each limit of memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from weebill.ir import ops
from weebill.program.memory.fused_steps import FusedStep, Schedule, size_of
from weebill.program.memory.partitioning import Run, cheapest_partitions
from weebill.program.memory.strips.cuts import Cut, RegionLoop
from weebill.program.memory.strips.operators import sizes

STRIP_COUNTS = (2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 48, 64, 96)
MAX_STEPS = 64  # in a region
LIMITS = 0.96 ** np.arange(128)  # as parts of the peak without strips

# Time is counted in operations. Each strip reads its weights again, and copies the rows that it keeps.
WEIGHTS_AN_OPERATION = 30_000
COPIED_BYTES_AN_OPERATION = 100_000


@dataclass(eq=False)
class Region(Run):
    strips: int = 1


class MemoryPlan(NamedTuple):
    """Estimates: the peak in bytes, and the cost in operations beyond those of the graph without strips."""

    peak: float
    cost: float
    regions: list[Region]


def find_plans(schedule: Schedule, cuts: dict[FusedStep, Cut], operation_bytes: float) -> list[MemoryPlan]:
    """From the highest peak to the lowest."""
    profile = schedule.profile()
    limits = profile.max(initial=0) * LIMITS
    choices = []
    for end, peak in enumerate(profile, 1):
        runs = [Region(end - 1, end, peak, 0)]
        for start, peaks, costs in _regions_ending_at(schedule, cuts, end):
            if costs.min() * operation_bytes > limits[0]:
                break
            runs += [Region(start, end, *way) for way in zip(peaks, costs, STRIP_COUNTS, strict=True)]
        choices.append(runs)
    return [
        MemoryPlan(limit, sum(run.cost for run in runs), [run for run in runs if run.strips > 1])
        for runs, limit in cheapest_partitions(choices, limits).items()
    ]


def _regions_ending_at(
    schedule: Schedule, cuts: dict[FusedStep, Cut], end: int
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Ever longer ones: the start, and the peak and the cost for each count of strips."""
    loop = RegionLoop(schedule, cuts, end, STRIP_COUNTS)
    first = max(end - MAX_STEPS, 0)
    # In bytes at each moment: the windows that are in use during each step, their most, and the rows kept between.
    windows = np.zeros((end - first, len(loop.moments)))
    most, halos, cost = np.zeros((3, len(loop.moments)))
    whole, cost_when_whole = 0, 0.0
    for start in range(end - 1, first - 1, -1):
        if not (rows := loop.prepend_step(start)):
            return
        step, cut = schedule.steps[start], cuts[schedule.steps[start]]
        row_bytes = 0 if cut.adds_up else size_of(step.outputs[0]) / cut.height
        new, kept = rows.done - loop.before(rows.done), loop.before(rows.kept)
        runs = new > 0
        in_use = windows[start - first : rows.last_reader - first + 1]
        in_use += runs * row_bytes * (kept + (new * (kept > 0) if rows.leaves else new))
        most = np.maximum(most, in_use.max(0))
        halos += row_bytes * np.maximum(kept, rows.kept)
        whole += size_of(step.outputs[0]) * rows.leaves
        cost_when_whole += (own := _cost(step, cut))
        cost += runs * (own + 2 * (kept > 0) + 2 * kept * row_bytes / COPIED_BYTES_AN_OPERATION)
        peaks = schedule.held[start] + whole + np.maximum.reduceat(most + halos, loop.firsts)
        yield start, peaks, np.maximum(np.add.reduceat(cost, loop.firsts) - cost_when_whole, 1)


def _cost(step: FusedStep, cut: Cut) -> float:
    node = step.nodes[0]
    weights = math.prod(sizes(node.inputs[1])) if isinstance(node.op, ops.Conv) else 0
    return 1 + cut.adds_up + weights / WEIGHTS_AN_OPERATION

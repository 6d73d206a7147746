"""Times a model: as a whole, and operation by operation."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from weebill.analysis.probe import Probe, Step

MIN_RUNS = 5
MAX_PROFILED_RUNS = 1000


@dataclass
class Timing:
    runs: int
    median_ms: float
    min_ms: float
    p10_ms: float
    p90_ms: float


def measure(run: Callable[[], object], seconds: float, repeat: int | None = None, warmup: int = 3) -> Timing:
    """Times `repeat` calls, or else as many as fit in `seconds`."""
    for _ in range(warmup):
        run()
    times = []
    for _ in _turns(seconds, repeat):
        start = time.perf_counter()
        run()
        times.append(1e3 * (time.perf_counter() - start))
    return Timing(len(times), *np.percentile(times, [50, 0, 10, 90]).tolist())


def profile(session: Probe, feed: Mapping[str, np.ndarray], runs: int) -> list[Step]:
    """Each operation with its median time."""
    times = []
    session.set_profiling(True)
    try:
        for _ in range(min(runs, MAX_PROFILED_RUNS)):
            session.run(feed)
            times.append([step.seconds for step in session.steps()])
    finally:
        session.set_profiling(False)
    medians = np.median(times, axis=0).tolist()
    return [dataclasses.replace(step, seconds=median) for step, median in zip(session.steps(), medians, strict=True)]


def _turns(seconds: float, repeat: int | None) -> Iterator[None]:
    count, end = 0, time.perf_counter() + seconds
    while count < (repeat or MIN_RUNS) or (not repeat and time.perf_counter() < end):
        yield
        count += 1

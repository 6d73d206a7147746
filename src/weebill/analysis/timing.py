"""Times a model: as a whole, and operation by operation."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from weebill.analysis.probe import Probe, Step

MIN_RUNS = 5
MAX_SAMPLES = 1 << 22  # of steps' times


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
    for _ in turns(seconds, repeat):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return _summary(times)


def profile(
    session: Probe, feed: Mapping[str, np.ndarray], seconds: float, repeat: int | None = None, warmup: int = 0
) -> tuple[Timing, list[Step]]:
    """The whole and the steps, from the same runs."""
    samples = []
    with session.profiling(feed) as run:
        for _ in range(warmup):
            run()
        for _ in turns(seconds, repeat):
            samples.append(run())
            if not repeat and len(samples) * len(samples[0]) > MAX_SAMPLES:
                break
    typical = typical_run(np.array(samples))[1:].tolist()
    steps = [dataclasses.replace(step, seconds=own) for step, own in zip(session.steps(), typical, strict=True)]
    return _summary([sample[0] for sample in samples]), steps


def typical_run(samples: np.ndarray) -> np.ndarray:
    """Each row has a run's time and then its steps'. This is the mean of the rows next to the median.

    The steps' own medians would not add up to it, since a disturbance strikes another step each time.
    """
    totals = samples[:, 0]
    distances = np.abs(totals - np.median(totals))
    return samples[distances <= max(0.01 * np.median(totals), 1.001 * distances.min())].mean(0)


def _summary(seconds: Sequence[float]) -> Timing:
    return Timing(len(seconds), *(1e3 * np.percentile(seconds, [50, 0, 10, 90])).tolist())


def turns(seconds: float, repeat: int | None) -> Iterator[None]:
    count, end = 0, time.perf_counter() + seconds
    while count < (repeat or MIN_RUNS) or (not repeat and time.perf_counter() < end):
        yield
        count += 1

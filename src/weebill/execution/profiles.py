"""What a run costs, and how it is timed."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from weebill.support.errors import Error

if TYPE_CHECKING:
    from weebill.backends.firmware.report import LayerRow

MIN_RUNS = 5


@dataclass
class TimingOptions:
    """`repeat` runs, or else as many as fit in `seconds`. `layers` also times each step."""

    threads: int = 1
    seconds: float = 1.0
    repeat: int | None = None
    warmup: int = 3
    layers: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.seconds, int | float) or not 0 <= self.seconds < math.inf:
            raise Error(f"seconds must be a finite number, not {self.seconds!r}")
        counts = {"threads": (self.threads, 1), "repeat": (self.repeat, 1), "warmup": (self.warmup, 0)}
        for name, (count, least) in counts.items():
            if not (isinstance(count, int) and count >= least) and (name, count) != ("repeat", None):
                raise Error(f"{name} must be a whole number from {least}, not {count!r}")


@dataclass
class StepWork:
    operation: str
    kernel: str  # empty until the sizes are known
    sources: list[str]
    multiply_adds: int


@dataclass
class Step(StepWork):
    seconds: float


@dataclass
class CpuStep:
    """A step that a session on a device leaves to the CPU."""

    step: int
    operation: str
    reason: str


@dataclass
class Timing:
    runs: int
    median_ms: float
    min_ms: float
    p10_ms: float
    p90_ms: float

    @staticmethod
    def of(seconds: Sequence[float]) -> Timing:
        return Timing(len(seconds), *(1e3 * np.percentile(seconds, [50, 0, 10, 90])).tolist())


@dataclass
class RuntimeProfile(Timing):
    """The times of the C runtime's `wb_run`, on this machine or on a remote target."""

    contents: bytes  # of the .wb file
    network: str | None
    instruction_set: str
    arena_bytes: int
    steps: list[Step]  # empty unless they were timed
    device: str | None  # the Vulkan device's name
    on_cpu: list[CpuStep]
    trace: np.ndarray | None = None  # if the steps were timed on this processor: see `LocalExecutor.traced`


@dataclass
class InstructionCounts:
    """Of an emulated microcontroller."""

    target: str
    instructions: int
    arena_bytes: int
    stack_bytes: int
    layers: list[LayerRow]


def measure(run: Callable[[], object], seconds: float, repeat: int | None = None, warmup: int = 3) -> Timing:
    """Times `repeat` calls, or else as many as fit in `seconds`."""
    for _ in range(warmup):
        run()
    times = []
    for _ in turns(seconds, repeat):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return Timing.of(times)


def typical_run(samples: np.ndarray) -> np.ndarray:
    """Each row has a run's time and then its steps'. This is the mean of the rows next to the median.

    The steps' own medians would not add up to it, since a disturbance strikes another step each time.
    """
    totals = samples[:, 0]
    distances = np.abs(totals - np.median(totals))
    return samples[distances <= max(0.01 * np.median(totals), 1.001 * distances.min())].mean(0)


def turns(seconds: float, repeat: int | None) -> Iterator[None]:
    count, end = 0, time.perf_counter() + seconds
    while count < (repeat or MIN_RUNS) or (not repeat and time.perf_counter() < end):
        yield
        count += 1

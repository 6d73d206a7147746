"""The Vulkan devices, and what a session on one needs from Python."""

import contextlib
import os
import warnings
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from weebill import binding
from weebill.binding import DeviceInfo, StepInfo, check, text
from weebill.files import cache_folder


class Device(NamedTuple):
    """`backend` is what chooses it. `kind` is discrete, integrated, virtual, cpu or other."""

    backend: str
    name: str
    kind: str
    memory_bytes: int
    float16_storage: bool
    float16_arithmetic: bool


def devices() -> list[Device]:
    """The devices that `Session(model, backend="vulkan")` can use. If there is none, the error says why."""
    found = []

    def add(user: int, info: Any) -> None:
        found.append(described(info.contents))

    check(binding.runtime().wb_list_devices(binding.DeviceFunction(add), None))
    return found


def described(info: DeviceInfo) -> Device:
    halves = bool(info.float16_storage), bool(info.float16_arithmetic)
    return Device(f"vulkan:{info.index}", text(info.name), text(info.kind), info.memory_bytes, *halves)


def pipeline_cache(backend: str) -> bytes | None:
    """The file for the driver's compiled shaders. It saves only time, so a session can do without."""
    if backend.startswith("vulkan"):
        with contextlib.suppress(OSError, RuntimeError):  # the second, if there is no home folder
            cache_folder().mkdir(parents=True, exist_ok=True)
            return os.fsencode(cache_folder() / f"pipelines-{zlib.crc32(backend.encode()):08x}")
    return None


def warn_if_idle(steps: Sequence[StepInfo]) -> None:
    """A device that gets little of the work should not pass for one that runs the model."""
    on_cpu = [step for step in steps if step.why_on_cpu]
    most_work = 2 * sum(step.multiply_adds for step in on_cpu) > sum(step.multiply_adds for step in steps)
    if on_cpu and (most_work or len(on_cpu) == len(steps)):
        largest = max(on_cpu, key=lambda step: step.multiply_adds)
        warnings.warn(
            f"most of this model runs on the CPU, not on Vulkan ({text(largest.operation)}: "
            f"{text(largest.why_on_cpu)}); `weebill inspect --backend vulkan` lists those operations",
            RuntimeWarning,
            stacklevel=3,
        )

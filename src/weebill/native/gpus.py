"""The Vulkan devices, and what a session on one needs from Python."""

import contextlib
import os
import warnings
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from . import binding
from .binding import DeviceInfo, check, text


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
    found: list[Device] = []
    add = binding.DeviceFunction(lambda _, info: found.append(described(info.contents)))
    check(binding.runtime().wb_list_devices(add, None))
    return found


def described(info: DeviceInfo) -> Device:
    halves = bool(info.float16_storage), bool(info.float16_arithmetic)
    return Device(f"vulkan:{info.index}", text(info.name), text(info.kind), info.memory_bytes, *halves)


def pipeline_cache(backend: str) -> bytes | None:
    """The file for the driver's compiled shaders. It saves only time, so a session can do without."""
    if backend.startswith("vulkan"):
        from ..support.files import cache_folder  # its imports take longer than all that a session needs

        with contextlib.suppress(OSError, RuntimeError):  # the second, if there is no home folder
            cache_folder().mkdir(parents=True, exist_ok=True)
            return os.fsencode(cache_folder() / f"pipelines-{zlib.crc32(backend.encode()):08x}")
    return None


def warn_if_idle(multiply_adds: Sequence[float], reasons: Mapping[int, str]) -> None:
    """Of each step, and of those on the CPU. A device that gets little of the work must not seem to run the model."""
    most_work = 2 * sum(multiply_adds[step] for step in reasons) > sum(multiply_adds)
    if reasons and (most_work or len(reasons) == len(multiply_adds)):
        largest = max(reasons, key=multiply_adds.__getitem__)
        warnings.warn(
            f"most of this model runs on the CPU, not on Vulkan (step {largest}: {reasons[largest]}); "
            "`weebill inspect --backend vulkan` lists those operations",
            RuntimeWarning,
            stacklevel=4,
        )

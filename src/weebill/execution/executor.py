"""The one interface to every way of running a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from weebill.execution.ports import Ports
from weebill.execution.profiles import InstructionCounts, Timing, TimingOptions, measure
from weebill.support.errors import Error
from weebill.support.files import note_inputs
from weebill.targets import MICROCONTROLLERS

if TYPE_CHECKING:
    from weebill.backends.npu.report import NpuReport

Arrays = Mapping[str, np.ndarray]


@dataclass
class ExecutorOptions:
    """Where a model runs, as the flags of the same names say."""

    on: str | None = None
    target: str | None = None
    cpu: str | None = None
    gdb: Path | None = None
    runner: Path | None = None
    affinity: str | None = None
    backend: str = "cpu"

    def __post_init__(self) -> None:
        note_inputs(self.runner)
        if self.on != "qemu" and (self.cpu or self.gdb):
            raise Error("--cpu and --gdb need --on qemu")
        if self.on == "qemu" and self.backend != "cpu":
            raise Error("QEMU has no GPU, so --backend cannot go with --on qemu")
        if self.on is None and (self.target or self.runner):
            raise Error("--target and --runner need --on")

    @property
    def is_firmware(self) -> bool:
        return self.target in MICROCONTROLLERS


class Executor(Protocol):
    """One model, ready to run in one way.

    A new way is a subclass with `name`, `ports` and `run`, whose constructor takes the model and the keywords of
    `weebill.compile`. One that works from the graph starts from `reference.GraphExecutor`.
    """

    name: str  # as a comparison shows it
    ports: Ports
    is_exact: bool = True  # its integers are those of weebill's kernels, to the last bit

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The outputs by name. `compare` asks for inner tensors as further outputs, which it may leave out."""

    def profile(self, feed: Mapping[str, Any], options: TimingOptions) -> Timing | InstructionCounts | NpuReport:
        """What a run costs, in the machine's own unit: seconds, instructions or cycles."""
        return measure(lambda: self.run(feed), options.seconds, options.repeat, options.warmup)


# `open(model, **keywords)`: an executor's class, with its own settings bound.
OpenExecutor = Callable[..., Executor]
# It encloses slow work, and gives a function that shows how far that has come.
ProgressDisplay = Callable[[], AbstractContextManager[Callable[[str], None]]]


def no_progress() -> AbstractContextManager[Callable[[str], None]]:
    return nullcontext(lambda text: None)

"""The one interface to every way of running a model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from weebill.execution.profiles import InstructionCounts, Timing, TimingOptions, measure
from weebill.native.frames import dense
from weebill.session import Port, checked_inputs
from weebill.support.errors import Error
from weebill.support.files import note_inputs
from weebill.support.formatting import shape_text
from weebill.support.frames import FrameFormat
from weebill.support.limits import MAX_ELEMENTS
from weebill.support.sound_notes import SoundNotes
from weebill.targets import is_microcontroller

if TYPE_CHECKING:
    from weebill.backends.npu.report import NpuReport

Shapes = Mapping[str, Sequence[int | str]]

Arrays = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Ports:
    inputs: dict[str, Port]  # a free size with a hint shows the hint
    accepted: dict[str, Port]  # the same inputs, with every free size as None
    outputs: dict[str, Port]
    metadata: dict[str, str] = field(default_factory=dict)

    def frame_format(self, name: str) -> FrameFormat | None:
        """If the model preprocesses this input."""
        return FrameFormat.of(self.metadata, name)

    @property
    def sound(self) -> SoundNotes | None:
        """If the model has a front end for sound."""
        return SoundNotes.of(self.metadata)

    def checked(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """The feed as the runtime would get it, in the inputs' order."""
        arrays = checked_inputs(feed, self.accepted, self.metadata)
        return dict(zip(self.inputs, map(dense, arrays), strict=True))

    def accepts(self, feed: Mapping[str, Any]) -> bool:
        try:
            self.checked(feed)
        except Error:
            return False
        return True

    def input_shapes(self, given: Shapes) -> dict[str, tuple[int | None, ...]]:
        """The shape of each input, with the free sizes that `given` pins."""
        shapes = {name: port.shape for name, port in self.inputs.items()}
        for name, sizes in given.items():
            if name not in shapes:
                raise Error(f"the model has no input named {name!r}; it has {', '.join(map(repr, shapes))}")
            if self.sound and name == self.sound.input and len(sizes) != 1:  # it was for the network's own input
                continue
            own = self.accepted[name].shape
            pinned = tuple(size if isinstance(size, int) else None for size in sizes)
            if len(own) != len(pinned) or any(a not in (None, b) for a, b in zip(own, pinned, strict=True)):
                raise Error(f"input {name!r} must have shape {shape_text(own)}, not {shape_text(sizes)}")
            if any(size is not None and not 0 <= size <= MAX_ELEMENTS for size in pinned):
                raise Error(f"the sizes of input {name!r} must be from 0 to {MAX_ELEMENTS}, not {shape_text(sizes)}")
            shapes[name] = pinned
        return shapes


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
        return is_microcontroller(self.target)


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

    def connected(self) -> AbstractContextManager[object]:
        """Encloses many runs. They share one connection or one build, and hand the model's state on."""
        return nullcontext()

    def reset(self) -> None:
        """Clears the state that the model keeps from run to run."""
        return

    def set_seed(self, seed: int) -> None:
        """Starts the model's random numbers again. One that draws none of weebill's has nothing to do."""
        return

    def profile(self, feed: Mapping[str, Any], options: TimingOptions) -> Timing | InstructionCounts | NpuReport:
        """What a run costs, in the machine's own unit: seconds, instructions or cycles."""
        return measure(lambda: self.run(feed), options.seconds, options.repeat, options.warmup)


# `open(model, **keywords)`: an executor's class, with its own settings bound.
OpenExecutor = Callable[..., Executor]
# It encloses slow work, and gives a function that shows how far that has come.
ProgressDisplay = Callable[[], AbstractContextManager[Callable[[str], None]]]


def no_progress() -> AbstractContextManager[Callable[[str], None]]:
    return nullcontext(lambda text: None)

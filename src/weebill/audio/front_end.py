"""What a front end tells of itself, and how a clip becomes its features."""

from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np

from weebill.formats.movement import extend
from weebill.formats.terms import Term, positions
from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT16
from weebill.support.errors import Error
from weebill.support.limits import MAX_FRAMES, MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from weebill.support.options import OptionSet, number, one_of, tensor_name


@dataclass(frozen=True)
class Framing:
    """In samples. A clip is padded at its edges, as by `numpy.pad`, and then gives every window that fits whole."""

    window: int
    hop: int
    before: int = 0
    after: int = 0
    edges: Literal["constant", "reflect", "symmetric"] = "constant"

    def frames(self, samples: Dim) -> Dim:
        return (samples + self.before + self.after - self.window) // self.hop + 1

    def samples(self, frames: int) -> int:
        """The fewest that give so many frames."""
        return (frames - 1) * self.hop + self.window - self.before - self.after


@dataclass(frozen=True)
class FrontEnd(OptionSet):
    """A subclass adds its options as fields, and names its presets in `presets`."""

    usual_layout: ClassVar[str | None] = "tf"  # for a shape that would suit both. None asks the user
    usual_frames: ClassVar[int | None] = None  # for a network that leaves them free. None follows the clip
    takes_samples: ClassVar[bool] = False  # its features are the samples themselves

    preset: str = tensor_name()
    sample_rate: int = number(16000, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE)
    input: str | None = tensor_name()
    layout: str | None = one_of(None, "tf", "ft")  # time, then features, or the reverse
    lengths: str | None = tensor_name()  # the input that counts the frames
    frames: int | None = number(None, 1, MAX_FRAMES)  # that the network takes at once, if it leaves that free
    stride: int | None = number(None, 1, MAX_FRAMES)  # the frames from one answer of a stream to the next

    @property
    def framing(self) -> Framing:
        raise NotImplementedError

    @property
    def width(self) -> int:
        """The features of one window."""
        raise NotImplementedError

    def with_width(self, width: int) -> Self | None:
        """For a network that takes another `width`: the front end that gives it, unless an option has fixed it."""
        return None

    def with_frames(self, frames: int) -> Self:
        """For a network that takes so many at once, which may settle an option that the user has left open."""
        return self

    def initial_state(self) -> list[np.ndarray]:
        """What one window leaves for the next, such as an estimate of the noise, as it is before the first."""
        return []

    def features(self, b: Builder, windows: Value, state: list[Value]) -> tuple[Value, list[Value]]:
        """From int16 [frames, window] to [frames, width], with the state after the last of them.

        `frames` is any number from 1, or a free size. A stream calls this with a few windows at a time.
        """
        raise NotImplementedError

    @property
    def needs_whole_clip(self) -> bool:
        """Whether `over_clip` does anything. A stream then calls it at each hop, on the features of its last clip."""
        return False

    def over_clip(self, b: Builder, features: Value) -> Value:
        """The steps that look at all of [frames, width], such as a clamp below the maximum."""
        return features

    def elements(self, b: Builder, features: Value, x: Value) -> Value:
        """The features in the type of `x`, the network's input, as its training made them. This is elementwise."""
        if x.dtype.kind == "f":
            return b.cast(features, x.dtype)
        if not x.quantization:
            raise Error(f"input {x.name!r} has no scale of its own, so as {x.dtype} it cannot take {self.preset}")
        step, zero = b.constant(x.quantization.scale, FLOAT32), b.constant(x.quantization.zero, x.dtype)
        return b.add(ops.Quantize(), b.cast(features, FLOAT32), step, zero)


def padded(b: Builder, samples: Value, framing: Framing) -> Value:
    before, after, length = framing.before, framing.after, samples.shape[0]
    if not before and not after:
        return samples
    if framing.edges == "constant":
        return b.add(ops.Pad(((before, after),)), samples, b.constant(0, INT16))
    if dims.bounds(length)[0] > max(before, after):
        return extend(b, samples, 0, before, after, framing.edges)
    # A clip that is shorter than its padding is mirrored again and again.
    b.check.at_least(length, 1, "the count of samples")
    skip = int(framing.edges == "reflect")
    period = dims.maximum(2 * (length - skip), 1)

    def border(start: Dim, count: int) -> list[Value]:
        place = (positions(b, count) + start) % period
        return [Term(b, samples).take(0, place.map("min", -place + (period - 1 + skip))).value] if count else []

    return b.concat([*border(-before, before), samples, *border(length, after)], 0)


def windows_of(b: Builder, samples: Value, framing: Framing, frames: Dim) -> Value:
    """[frames, window], from samples that are padded already."""
    return b.slice(b.add(ops.Frames(0, framing.window, framing.hop), samples), 0, 0, frames)


def clip_features(b: Builder, samples: Value, front_end: FrontEnd, frames: Dim = 0) -> Value:
    """[frames, width], from the int16 samples of a whole clip. `frames` is a simpler formula for their count."""
    framing = front_end.framing
    windows = windows_of(b, padded(b, samples, framing), framing, frames or framing.frames(samples.shape[0]))
    features, _ = front_end.features(b, windows, [b.constant(array) for array in front_end.initial_state()])
    return front_end.over_clip(b, features)


def features_alone(front_end: FrontEnd, length: int | None = None) -> Graph:
    """From `samples` to `features`. Without a length, the clip may have any."""
    b = Builder()
    b.source = "preprocess"
    samples = b.input("samples", INT16, [dims.symbol("samples") if length is None else length])
    return b.finish({"features": clip_features(b, samples, front_end)})

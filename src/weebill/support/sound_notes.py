"""What a network that takes sound says of itself in its metadata. The runtime and firmware read the same notes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

from .errors import Error
from .limits import MAX_WARMUP_SAMPLES

STREAM = "stream"  # the name of the network that takes a stream, or the end of that name
STREAM_NOTE = "sound_stream"  # by which the network that takes a clip names it
CLIP_LIMIT = "preprocess: the clip's length"  # the node of the condition that a long clip breaks
EDGES = "constant", "reflect", "symmetric"  # as numpy.pad names them
NO_STREAM = (
    "the model has no stream: compile it with a sound preset of --preprocess (preprocess=), with the samples as its "
    "only input and their count left free. If the network takes any number of frames, add the option frames"
)


def _whole(metadata: Mapping[str, str], key: str, least: int = 0) -> int:
    text = metadata.get(key, "")
    if not (text.removeprefix("-").isdecimal() and len(text) < 10 and int(text) >= least):
        raise Error(f"the model's note {key} must be a whole number from {least}, not {text!r}")
    return int(text)


@dataclass(frozen=True)
class SoundNotes:
    input: str
    rate: int
    longest: int | None = None  # the most samples that give one answer, if the network's own input is fixed
    step: int | None = None  # if the network has state: each so many more give another answer

    @classmethod
    def of(cls, metadata: Mapping[str, str]) -> Self | None:
        if "sound_input" not in metadata:
            return None
        longest, step = (_whole(metadata, key) if key in metadata else None for key in ("sound_longest", "sound_step"))
        return cls(metadata["sound_input"], _whole(metadata, "sound_rate", 1), longest, step)

    @property
    def metadata(self) -> dict[str, str]:
        return {f"sound_{key}": str(value) for key, value in vars(self).items() if value is not None}

    def too_long(self) -> str:
        most = self.longest or 0
        return (
            f"the clip is longer than the {most} samples ({most / self.rate:.3g} s) that the network hears at once: "
            "stream it, with weebill.Stream, wb_push_samples or `weebill run`, from a .wb file that has a stream"
        )


@dataclass(frozen=True)
class StreamNotes:
    """A run takes a block of samples, which then moves on by `step`. All count samples, but for `warmup`."""

    step: int
    lead: int  # the zeros at the start of the first block
    warmup: int  # the runs that only fill the window of features
    slack: int  # a clip that ends this far past an answer's block, or further, needs another answer
    # A clip's end is padded with zeros to `length`, and then by `after` samples as `edges` says.
    length: int
    after: int
    edges: int  # an index of EDGES
    spare: int  # at a block's end, past its last window

    @classmethod
    def of(cls, metadata: Mapping[str, str], block: int) -> Self | None:
        if "stream_step" not in metadata:
            return None
        notes = cls(*(_whole(metadata, f"stream_{x.name}", -block * (x.name == "slack")) for x in fields(cls)))
        fits = 0 < notes.step <= block > max(notes.lead, notes.after, notes.spare)
        if not fits or notes.edges >= len(EDGES) or notes.warmup * notes.step > MAX_WARMUP_SAMPLES:
            raise Error(f"the model's notes on its stream do not suit a block of {block} samples")
        return notes

    @property
    def metadata(self) -> dict[str, str]:
        return {f"stream_{key}": str(value) for key, value in vars(self).items()}

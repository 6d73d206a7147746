"""How a network hears: which of its inputs a front end fills, how many frames at once, and how often."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from weebill.audio.front_end import FrontEnd
from weebill.audio.layout import Layout, find_layout
from weebill.ir.graph import Dim, Graph, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.support.errors import Error
from weebill.support.sound_notes import SoundNotes
from weebill.vision.options import Shapes

_RATE_NAME = re.compile(r"sr|sampl(e|ing)_?rate")
_SLIDING_SECONDS = 2  # a network with a window up to this long answers at every hop by default


@dataclass(frozen=True)
class Hearing:
    network: Graph
    front_end: FrontEnd
    x: Value
    is_time_last: bool
    companions: list[Value]  # the inputs that say how many frames there are: a count, or a mask
    has_state: bool

    @property
    def frames(self) -> Dim:
        """That the network takes at once."""
        return dims.product(self.x.shape) // self.front_end.width

    @property
    def stride(self) -> int:
        """The frames from one answer to the next."""
        front_end, frames = self.front_end, dims.as_int(self.frames)
        is_short = front_end.framing.samples(frames) <= _SLIDING_SECONDS * front_end.sample_rate
        slides = is_short and not self.has_state and not front_end.takes_samples
        context = front_end.framing.before * front_end.takes_samples
        stride = front_end.stride or (1 if slides else frames - context)
        if not 0 < stride <= frames:
            raise Error(f"preprocess: answers would be {stride} frames apart, but the network takes {frames} at once")
        return stride

    @property
    def length(self) -> int:
        """To which a short clip is padded: the roundest count of samples that gives the network's frames."""
        framing, frames = self.front_end.framing, self.frames
        least = max(framing.samples(frames if isinstance(frames, int) else 1), 1)
        if self.has_state or not isinstance(frames, int):
            return least
        units = (self.front_end.sample_rate // part for part in (1, 2, 10))
        return next((n for n in (-(-least // unit) * unit for unit in units) if framing.frames(n) == frames), least)

    @property
    def notes(self) -> SoundNotes:
        frames, framing = self.frames, self.front_end.framing
        if not isinstance(frames, int):
            return SoundNotes(self.x.name, self.front_end.sample_rate)
        step = self.stride * framing.hop if self.has_state else None
        return SoundNotes(self.x.name, self.front_end.sample_rate, framing.samples(frames + 1) - 1, step)

    @property
    def other_inputs(self) -> list[Value]:
        return [x for x in self.network.inputs if x is not self.x and x not in self.companions]

    @property
    def can_stream(self) -> bool:
        return isinstance(self.frames, int) and not self.other_inputs

    def call(self, b: Builder, elements: Value, heard: Dim, states: Mapping[Value, Value]) -> list[Value]:
        """The network's results for [frames, width], of which `heard` are not padding. `states` replace its own."""
        x = b.reshape(b.transpose(elements, (1, 0)) if self.is_time_last else elements, self.x.shape)
        x.quantization = self.x.quantization
        new = {self.x: x, **states}
        for other in self.companions:
            number = b.size(heard) if other.rank < 2 else b.constant(1)
            new[other] = b.expand(b.cast(number, other.dtype), other.shape)
        for node in self.network.nodes:
            outputs = [replace(y, producer=None) for y in node.outputs]
            b.graph.nodes.append(replace(node, inputs=[new.get(x, x) for x in node.inputs], outputs=outputs))
            new.update(zip(node.outputs, outputs, strict=True))
        return [new.get(y, y) for y in self.network.results]


@dataclass(frozen=True)
class HearingPlan:
    """How to read a network so that it suits its front end."""

    layout: Layout
    input: str
    companions: list[str]
    shapes: Shapes
    constants: dict[str, np.ndarray]
    length: int | None  # of the clip, if the user has pinned it

    def hearing(self, network: Graph) -> Hearing:
        """Of the network as it was so read."""
        inputs, layout = {x.name: x for x in network.inputs}, self.layout
        front_end = layout.front_end.with_frames(layout.frames) if isinstance(layout.frames, int) else layout.front_end
        companions = [inputs[name] for name in self.companions]
        return Hearing(network, front_end, inputs[self.input], layout.is_time_last, companions, bool(network.states))


def plan_hearing(network: Graph, front_end: FrontEnd, shapes: Shapes, tied: Collection[str] = ()) -> HearingPlan:
    """`tied` names the inputs that will be state. A single size in `shapes` for the sound's input counts samples."""
    if "preprocess" in network.metadata or SoundNotes.of(network.metadata):
        raise Error("the model has its preprocessing already")
    inputs = [x for x in network.inputs if x.name not in tied]
    x = _sound_input(inputs, front_end)
    (length,) = shapes[x.name] if len(shapes.get(x.name, ())) == 1 else ("free",)
    if not isinstance(length, str) and not (isinstance(length, int | np.integer) and length > 0):
        raise Error(f"a clip must have at least one sample, not {length!r}")
    layout = find_layout(network, x, front_end, bool(network.states or tied))
    companions = [other for other in inputs if other is not x and _tells_length(other, front_end)]
    if front_end.lengths not in (None, *(other.name for other in companions)):
        raise Error(f"preprocess: lengths must name another input of int32 or int64, not {front_end.lengths!r}")
    batches = {
        state.name: [size if isinstance(size, int) else 1 for size in state.shape]
        for state in network.inputs
        if state.name in tied and isinstance(layout.frames, int)
    }
    settled = {x.name: layout.shape} | {other.name: (1, layout.frames)[: other.rank] for other in companions}
    rates = {other.name: np.full((1,) * other.rank, front_end.sample_rate) for other in inputs if _is_rate(other)}
    names, pinned = [other.name for other in companions], None if isinstance(length, str) else int(length)
    return HearingPlan(layout, x.name, names, {**batches, **shapes, **settled}, rates, pinned)


def _sound_input(inputs: list[Value], front_end: FrontEnd) -> Value:
    named = [x for x in inputs if front_end.input in (None, x.name)]
    found = named if len(named) < 2 else [x for x in named if not _is_rate(x) and not _tells_length(x, front_end)]
    if len(found) != 1:
        raise Error(
            f"preprocess works on one input: set its option input to one of {[x.name for x in inputs]}. "
            'If the others are state, add --state auto (state="auto") instead'
        )
    return found[0]


def _is_rate(x: Value) -> bool:
    return x.rank < 2 and x.dtype.kind == "i" and x.dtype.itemsize > 2 and bool(_RATE_NAME.fullmatch(x.name.lower()))


def _tells_length(x: Value, front_end: FrontEnd) -> bool:
    if x.rank > 2 or x.dtype.kind != "i" or x.dtype.itemsize < 4:
        return False
    return x.name == front_end.lengths or ("mask" if x.rank == 2 else "len") in x.name.lower()

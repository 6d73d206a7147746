"""The network that takes a stream: a block of samples in each run, with the earlier features as its state."""

from dataclasses import replace

import numpy as np

from weebill.audio.clips import finished
from weebill.audio.front_end import windows_of
from weebill.audio.hearing import Hearing
from weebill.ir import ops
from weebill.ir.graph import Graph, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT16
from weebill.support.sound_notes import EDGES, StreamNotes
from weebill.vision.extension import Extension


def stream_graph(hearing: Hearing) -> Graph:
    """Its first answer is that of the first frames of a clip, and each later one is `stride` frames on."""
    front_end, frames, stride = hearing.front_end, dims.as_int(hearing.frames), hearing.stride
    framing = front_end.framing
    fresh = frames if front_end.takes_samples else stride  # samples are cheaper to convert again than to keep
    early = -frames % fresh  # frames before the first, so that a run ends with the last frame of the first answer
    span, lead = (fresh - 1) * framing.hop + framing.window, framing.before + early * framing.hop
    mirrors = framing.edges != "constant" and framing.before > 0
    # A block holds a whole step, and the first holds all the samples that its start mirrors.
    spare = max(span, stride * framing.hop, (lead + framing.before + (framing.edges == "reflect")) * mirrors) - span
    notes = StreamNotes(
        step=stride * framing.hop,
        lead=lead,
        warmup=(frames - 1) // fresh,
        slack=framing.hop - framing.after - spare,
        length=hearing.length,
        after=framing.after,
        edges=EDGES.index(framing.edges),
        spare=spare,
    )

    b = Extension(hearing.network, "preprocess")
    block = b.input(hearing.x.name, INT16, [span + spare])
    samples = _with_mirrored_start(b, block, notes, framing.edges == "reflect") if mirrors else block
    features = _new_features(b, hearing, windows_of(b, samples, framing, fresh), early)
    if front_end.needs_whole_clip:
        elements = front_end.elements(b, front_end.over_clip(b, _with_earlier(b, features, frames)), hearing.x)
    else:
        elements = _with_earlier(b, front_end.elements(b, features, hearing.x), frames)
    results = hearing.call(b, elements, frames, {})
    if notes.warmup and (states := hearing.network.states):
        waits = b.map("less", 0, _countdown(b, "runs to warm up", notes.warmup, 1))
        nexts = zip(states, results[-len(states) :], strict=True)
        results[-len(states) :] = [b.map("where", waits, state.current, y) for state, y in nexts]
    graph = finished(b, hearing, block, results)
    return replace(graph, metadata=graph.metadata | notes.metadata)


def _countdown(b: Builder, name: str, first: int, step: int) -> Value:
    """It falls by `step` in each run, down to 0."""
    state = b.state(f"preprocess: {name}", np.array([first], np.int32))
    state.next = b.map("max", b.map("sub", state.current, step), 0)
    return b.reshape(state.current, ())


def _with_mirrored_start(b: Builder, block: Value, notes: StreamNotes, skips_edge: bool) -> Value:
    """In place of the zeros that the first blocks start with."""
    size, places = dims.as_int(block.shape[0]), np.arange(notes.lead, dtype=np.int32)
    missing = _countdown(b, "samples to mirror", notes.lead, notes.step)
    mirrored = b.map("sub", b.map("add", missing, missing), places + (not skips_edge))
    sources = b.map("min", b.map("max", mirrored, places), size - 1)
    return b.concat([b.add(ops.Gather(0), block, sources), b.slice(block, 0, notes.lead, size - notes.lead)], 0)


def _new_features(b: Builder, hearing: Hearing, windows: Value, early: int) -> Value:
    initial = hearing.front_end.initial_state()
    states = [b.state(f"preprocess: state {index}", array) for index, array in enumerate(initial)]
    if states and early:  # they reach into the first samples, and must not be heard
        is_real = np.arange(dims.as_int(windows.shape[0]))[:, None] >= early
        gate = b.state("preprocess: real windows", is_real.astype(INT16))
        gate.next = b.map("max", gate.current, 1)
        windows = b.map("mul", windows, gate.current)
    features, nexts = hearing.front_end.features(b, windows, [state.current for state in states])
    for state, value in zip(states, nexts, strict=True):
        state.next = value
    return features


def _with_earlier(b: Builder, new: Value, frames: int) -> Value:
    """The latest `frames` rows."""
    count, width = map(dims.as_int, new.shape)
    if count == frames:
        return new
    state = b.state("preprocess: earlier features", np.zeros((frames - count, width), new.dtype))
    window = b.concat([state.current, new], 0)
    state.next = b.slice(window, 0, count, frames - count)
    return window

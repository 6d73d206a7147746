"""The network that takes a whole clip."""

from dataclasses import replace

import numpy as np

from weebill.audio.front_end import clip_features
from weebill.audio.hearing import Hearing
from weebill.formats.size_hints import hinted_name
from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT16
from weebill.ir.ops.subgraphs import scan
from weebill.passes.shape_inference import with_sizes
from weebill.support.errors import Error
from weebill.support.sound_notes import CLIP_LIMIT, STREAM, STREAM_NOTE
from weebill.vision.extension import Extension

_SAMPLES = "clip_samples"


def clip_graph(hearing: Hearing, pinned: int | None) -> Graph:
    """The input keeps its name, and becomes the samples."""
    framing, frames, length = hearing.front_end.framing, hearing.frames, hearing.length
    is_window = isinstance(frames, int) and not hearing.has_state
    count = pinned or dims.symbol(hinted_name(_SAMPLES, length) if is_window else _SAMPLES)
    total, heard = dims.maximum(count, length), frames
    if not isinstance(frames, int):
        heard = framing.frames(total)
        hearing = _with_frames(hearing, heard)
    b = Extension(hearing.network, "preprocess")
    samples = b.input(hearing.x.name, INT16, [count])
    if isinstance(frames, int) and hearing.has_state:
        results = _step_by_step(b, hearing, samples)
    else:
        if is_window:
            _limit_length(b, hearing, count)
            heard = dims.maximum(framing.frames(dims.minimum(count, length)), 1)
        results = hearing.call(b, _elements(b, hearing, samples, total, hearing.frames), heard, {})
    graph = finished(b, hearing, samples, results)
    if hearing.can_stream and not pinned:
        graph.metadata[STREAM_NOTE] = STREAM
    return graph


def finished(b: Builder, hearing: Hearing, samples: Value, results: list[Value]) -> Graph:
    """With the network's `results`: its outputs, and then its next states."""
    old, count = hearing.network, len(hearing.network.outputs)
    states = [replace(state, next=y) for state, y in zip(old.states, results[count:], strict=True)]
    graph = Graph(
        [samples if x is hearing.x else x for x in old.inputs if x not in hearing.companions],
        b.graph.nodes,
        dict(zip(old.outputs, results, strict=False)),
        [*states, *b.graph.states],
        list(b.check.undecided.values()),
        old.metadata | hearing.notes.metadata,
    )
    graph.remove_dead_nodes()
    return graph


def _with_frames(hearing: Hearing, frames: Dim) -> Hearing:
    network = with_sizes(hearing.network, {str(hearing.frames): frames})
    new = dict(zip(hearing.network.inputs, network.inputs, strict=True))
    return replace(hearing, network=network, x=new[hearing.x], companions=[new[x] for x in hearing.companions])


def _limit_length(b: Builder, hearing: Hearing, count: Dim) -> None:
    notes = hearing.notes
    assert notes.longest is not None
    if isinstance(count, int) and count > notes.longest:
        raise Error(notes.too_long())
    b.check.restate(CLIP_LIMIT, notes.longest, count, equal=False)
    b.source = "preprocess"


def _elements(b: Builder, hearing: Hearing, samples: Value, total: Dim, frames: Dim) -> Value:
    """[frames, width], of the samples with zeros after them up to `total`."""
    if total != samples.shape[0]:
        zeros = dims.maximum(total - samples.shape[0], 0)
        samples = b.add(ops.Pad(((0, zeros),)), samples, b.constant(0, INT16))
    front_end = hearing.front_end
    return front_end.elements(b, clip_features(b, samples, front_end, frames), hearing.x)


def _step_by_step(b: Builder, hearing: Hearing, samples: Value) -> list[Value]:
    """A network with state runs once for each stride. Its answers follow one another along their first axis."""
    network, framing, stride = hearing.network, hearing.front_end.framing, hearing.stride
    frames, count, states = dims.as_int(hearing.frames), samples.shape[0], network.states
    for y in (y for y in network.results if not dims.is_static(y.shape)):
        raise Error(f"a clip takes many runs of a network with state, so {y} must have fixed sizes")
    later = dims.ceil_divide(dims.maximum(framing.frames(count) - frames, 0), stride)
    total = dims.maximum(count, hearing.length + later * stride * framing.hop)
    elements = _elements(b, hearing, samples, total, frames + later * stride)

    def step(inner: Builder, trip: Value, carried: list[Value]) -> list[Value]:
        rows = inner.map("add", inner.map("mul", trip, stride), np.arange(frames))
        currents = {state.current: value for state, value in zip(states, carried, strict=True)}
        results = hearing.call(inner, inner.add(ops.Gather(0), elements, rows), frames, currents)
        return [*results[len(network.outputs) :], *results[: len(network.outputs)]]

    results = scan(b, later + 1, [state.current for state in states], step)
    answers = []
    for y, stacked in zip(network.outputs.values(), results[len(states) :], strict=True):
        answers.append(b.reshape(stacked, ((later + 1) * dims.product(y.shape[:1]), *y.shape[1:])))
        answers[-1].quantization = y.quantization
    return [*answers, *results[: len(states)]]

"""The levels between the graph and the stream, as text."""

import itertools
from collections.abc import Iterator

from weebill.backends.npu import lanes
from weebill.backends.npu.assembly import instruction_text, step_text, view_text
from weebill.backends.npu.compiler.driver import Compilation
from weebill.backends.npu.isa import Loop, MatMul, MemoryView, Vector, Work
from weebill.backends.npu.machine.timeline import Timeline


def tiles(compilation: Compilation) -> Iterator[str]:
    """Each layer's tiling and programs, then its primitives in the order of its loops."""
    labels = compilation.stream.manifest.layers
    for layer, group in itertools.groupby(enumerate(compilation.primitives), lambda item: item[1].layer):
        label, primitives = labels[layer], list(group)
        yield f"layer {layer} {label.name!a} ({label.kind}): {label.tiling}"
        for number in dict.fromkeys(work.loop for _, work in primitives if isinstance(work, Vector)):
            yield f"  program {number}: {'; '.join(map(step_text, compilation.loops[number].steps))}"
        for number, work in primitives:
            reads, writes = (", ".join(map(_shape_text, views)) for views in (work.reads, work.writes))
            yield f"  p{number} {_kind(work, compilation.loops)}: {reads} -> {writes}"


def schedule(compilation: Compilation, timeline: Timeline) -> Iterator[str]:
    """Each primitive in the order of the stream, with its cycles, those that it must follow, and its buffers."""
    events = sorted(timeline.events, key=lambda event: event.index)
    for number, event in zip(compilation.order, events, strict=True):
        after = " ".join(f"p{other}" for other in sorted(compilation.predecessors[number])) or "nothing"
        yield f"{event.index} p{number} {event.work.engine} cycles {event.start} to {event.done}, after {after}"
        yield f"  {instruction_text(event.work)}"


def _shape_text(view: MemoryView) -> str:
    return view_text(MemoryView.dense(view.space, view.element, 0, view.shape)).replace("@0", "")


def _kind(work: Work, loops: list[Loop]) -> str:
    if isinstance(work, Vector):
        reduces = any(lanes.OPERATIONS[step.operation].reduces for step in loops[work.loop].steps)
        return f"{'reduction and ' * reduces}vector program {work.loop}"
    return "matrix product" if isinstance(work, MatMul) else "CPU program" if work.engine == "cpu" else "transfer"

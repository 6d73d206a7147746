"""Finds the ways in which a program can lie in the arena, and writes its layers for one of them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from weebill.backends.firmware import cmsis_nn, sound
from weebill.backends.firmware.layers.convolution import SPARE_BYTES
from weebill.backends.firmware.memory.line_buffers import Segment, Timetable
from weebill.backends.firmware.memory.placement import ArenaLayout, Wish, place
from weebill.backends.firmware.memory.row_accesses import Stage, bytes_of, find_stages, whole_stage
from weebill.backends.firmware.npu_call import CACHE_LINE, npu_calls
from weebill.backends.firmware.unit import RULES, LayerFunction, Unit
from weebill.program.operations import Block
from weebill.program.program import Program
from weebill.program.tables import Place
from weebill.program.views import Buffer

OFFSET_STEP = 8
SMALLEST_TRIED = 8
NEARLY = 1.02  # as small as the least arena, which is worth the speed


@dataclass
class WrittenLayers:
    """The layers that have code, by their index, with the text of each."""

    unit: Unit
    layers: dict[int, tuple[LayerFunction, str]]


class Planner:
    """The file holds `kernels`' version of the layers, and plain C for other processors. One plan serves both."""

    def __init__(self, program: Program, kernels: str) -> None:
        self.program, self.kernels = program, kernels
        self.families = [kernels, "plain"] if kernels in ("dsp", "helium") else [kernels]
        self.stages = list(map(whole_stage, program.operations)) if kernels == "cmsis-nn" else find_stages(program)
        views = [view for op in program.operations for view, _ in op.tensors() if view.buffer.place != Place.WEIGHTS]
        views += [port.view for port in (*program.inputs, *program.outputs)]
        self.states = list(dict.fromkeys(view.buffer for view in views if view.buffer.place == Place.STATE))
        self._scratch = [Buffer(Place.ARENA, self._scratch_bytes(stage)) for stage in self.stages]
        self._sizes = {buffer: bytes_of(buffer) for buffer in (*(view.buffer for view in views), *self._scratch)}
        self._timetable = Timetable(program, self.stages, self._scratch)

    def fastest(self, max_bytes: int | None = None) -> ArenaLayout | None:
        """That fits."""
        for plan in self._plans():
            if max_bytes is None or max(segment.peak for segment in plan) <= max_bytes * NEARLY:
                layout = self._placed(plan)
                if max_bytes is None or layout.size <= max_bytes:
                    return layout
        return None

    def smallest(self, slack: float = NEARLY) -> ArenaLayout:
        """Plans are ranked by estimates, so the last few are placed and measured."""
        layouts = [self._placed(plan) for plan in list(self._plans())[-SMALLEST_TRIED:]]
        least = min(layout.size for layout in layouts)
        return next(layout for layout in layouts if layout.size <= slack * least)

    def write(self, layout: ArenaLayout, kernels: str) -> WrittenLayers:
        written = WrittenLayers(Unit(kernels), {})
        for segment in layout.segments:
            rolls = segment.end - segment.start > 1
            for index in range(segment.start, segment.end):
                stage, scratch_at = self.stages[index], layout.offsets[self._scratch[index]]
                layer = LayerFunction(written.unit, index, stage, rolls, layout.offsets, segment.rings, scratch_at)
                if body := _body(layer):
                    written.layers[index] = layer, layer.function(body)
        return written

    def _plans(self) -> Iterator[list[Segment]]:
        yield self._timetable.alone
        yield from self._timetable.rolling_plans

    def _placed(self, plan: list[Segment]) -> ArenaLayout:
        calls = npu_calls(self.program)
        wishes = [
            Wish(view.buffer, call.scratch.buffer, start)
            for call in calls
            for start, end, view in (*call.input_slots, *call.output_slots)
            if end - start == bytes_of(view.buffer)
        ]
        layout = place(plan, self._sizes, CACHE_LINE if calls else OFFSET_STEP, wishes)
        size = max(layout.size, OFFSET_STEP) + SPARE_BYTES * (len(self.families) > 1)
        return replace(layout, size=size + sound.arena_bytes(self.program))

    def _scratch_bytes(self, stage: Stage) -> int:
        """Found by writing the layer. It needs no more when it rolls."""
        layers = [LayerFunction(Unit(kernels), 0, stage, False, defaultdict(int), {}, 0) for kernels in self.families]
        return max(layer.scratch_bytes if _body(layer) else 0 for layer in layers)


def _body(layer: LayerFunction) -> str | None:
    op = layer.operation
    if isinstance(op, Block) or any(0 in view.shape for view, written in op.tensors() if written):
        return None
    return (layer.unit.kernels == "cmsis-nn" and cmsis_nn.call(layer, op)) or RULES[type(op)](layer, op)

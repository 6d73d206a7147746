"""Chooses the axis along which each step is cut, and fits the steps of a region into the row loop."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Value
from weebill.program.memory.fused_steps import FusedStep, Schedule
from weebill.program.memory.receptive_field import ReceptiveField
from weebill.program.memory.row_loop import RowInput, RowLoop
from weebill.program.memory.strips.operators import receptive_fields, sizes
from weebill.program.memory.strips.running_totals import summed_axes

MAX_VIEWS = 32  # between two steps of a region


@dataclass
class Cut:
    """How a step runs in strips. One that `adds_up` its input's rows has no result before the last."""

    axis: int
    height: int
    inputs: list[RowInput]  # of stored values; one that is needed whole has no path
    adds_up: bool = False
    granule: int = 1  # a strip ends at a multiple of it


def find_cuts(schedule: Schedule) -> dict[FusedStep, Cut]:
    """Each step is cut along the axis that its inputs come in, or else the one that a reader wants, or its longest."""
    options = {step: _possible_cuts(schedule, step) for step in schedule.steps}
    axes: dict[Hashable, int] = {}
    cuts: dict[FusedStep, Cut] = {}

    def follows_an_input(cut: Cut) -> bool:
        return any(x.path and axes.get(x.source) == x.axis for x in cut.inputs)

    for step, possible in options.items():
        following = list(filter(follows_an_input, possible))
        has_window = isinstance(op := step.nodes[0].op, ops.Window) and op.pads
        if following or (possible and has_window):
            cuts[step] = (following or possible)[0]
            if not cuts[step].adds_up:
                axes[step.outputs[0]] = cuts[step].axis
    for step, possible in reversed(options.items()):
        if possible:
            wanted = [cut for cut in possible if cut.axis == axes.get(step.outputs[0])]
            cuts.setdefault(step, max(wanted or possible, key=lambda cut: cut.height))
            for x in cuts[step].inputs:
                if x.axis is not None:
                    axes.setdefault(x.source, x.axis)
    return cuts


def _possible_cuts(schedule: Schedule, step: FusedStep) -> list[Cut]:
    head, y, cuts = step.nodes[0], step.outputs[0], []
    for axis in summed_axes(head):
        x = head.inputs[0]
        cuts.append(Cut(axis, sizes(x)[axis], [_through_views(schedule, x, ReceptiveField(axis))], adds_up=True))
    for axis in range(y.rank if len(step.outputs) == 1 else 0):
        if y.shape[axis] == 1 or not all(found := [receptive_fields(node, axis) for node in step.nodes]):
            continue
        operands = [x for node in step.nodes for x in node.inputs]
        fields = [field for of_node in found for field in of_node or ()]
        pairs = zip(operands, fields, strict=True)
        inputs = [_through_views(schedule, x, field) for x, field in pairs if x.producer not in step.nodes]
        cuts.append(Cut(axis, sizes(y)[axis], inputs, granule=max(field.divisor if field else 1 for field in fields)))
    return [cut for cut in cuts if cut.height > 1]


def _through_views(schedule: Schedule, value: Value, field: ReceptiveField | None) -> RowInput:
    path: list[tuple[ReceptiveField, int]] = []
    while field and len(path) < MAX_VIEWS:
        path.append((field, sizes(value)[field.axis]))
        if not (view := value.producer) or view not in schedule.views:
            return RowInput(value, path)
        value, field = view.inputs[0], (receptive_fields(view, field.axis) or [None])[0]
    return RowInput(schedule.stored(value), [])


class StepRows(NamedTuple):
    done: np.ndarray
    kept: np.ndarray
    last_reader: int
    leaves: bool  # it is needed after the region, whole


class RegionLoop(RowLoop):
    """That of the region which ends before step `end`. The results that leave it set the pace."""

    def __init__(self, schedule: Schedule, cuts: dict[FusedStep, Cut], end: int, counts: Sequence[int]) -> None:
        super().__init__(counts)
        self._schedule, self._cuts, self._end = schedule, cuts, end
        self._axes: dict[Hashable, int | None] = {}  # the one that all of a value's readers agree on

    def prepend_step(self, index: int) -> StepRows | None:
        """None if the step cannot join the region."""
        step = self._schedule.steps[index]
        if not (cut := self._cuts.get(step)):
            return None
        y = step.outputs[0]
        if self.is_read(y) and (cut.adds_up or self._axes[y] != cut.axis):
            return None
        inputs = [x for x in cut.inputs if x.source in step.inputs]
        for x in inputs:
            self._axes[x.source] = x.axis if self._axes.get(x.source, x.axis) == x.axis else None
        leaves = not self.is_read(y) or self._schedule.last_use(y) >= self._end
        last_reader = max((reader for reader in self._schedule.read_at[y] if reader < self._end), default=index)
        return StepRows(*self.prepend(y, cut.height, inputs, leaves, cut.granule), last_reader, leaves)

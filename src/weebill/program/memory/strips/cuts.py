"""Decides how far each step of a region has come at each moment, from the region's last step back to its first."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Value
from weebill.program.memory.fused_steps import FusedStep, Schedule
from weebill.program.memory.strips.operators import ReceptiveField, reaches, sizes
from weebill.program.memory.strips.running_totals import summed_axes

# Progress counts fractions of a row, so that a tall tensor moves on evenly while a short one waits for its next row.
ROW = 256
_NEVER = 1 << 40
MAX_VIEWS = 32  # between two steps of a region


@dataclass
class _Read:
    """`path` leads through views to the stored value, with the height at each. It is empty if all of that is needed."""

    stored: Value
    path: list[tuple[ReceptiveField, int]]


@dataclass
class Cut:
    """How a step runs in strips. One that `adds_up` its input's rows has no result before the last."""

    axis: int
    height: int
    reads: list[_Read]
    adds_up: bool = False
    granule: int = 1  # a strip ends at a multiple of it


def find_cuts(schedule: Schedule) -> dict[FusedStep, Cut]:
    """Each step is cut along the axis that its inputs come in, or else the one that a reader wants, or its longest."""
    options = {step: _possible_cuts(schedule, step) for step in schedule.steps}
    axes: dict[Value, int] = {}
    cuts: dict[FusedStep, Cut] = {}
    for step, possible in options.items():
        follows = [c for c in possible if any(r.path and axes.get(r.stored) == r.path[-1][0].axis for r in c.reads)]
        if follows or (possible and isinstance(op := step.nodes[0].op, ops.Window) and op.pads):
            cuts[step] = (follows or possible)[0]
            if not cuts[step].adds_up:
                axes[step.outputs[0]] = cuts[step].axis
    for step, possible in reversed(options.items()):
        if possible:
            wanted = [cut for cut in possible if cut.axis == axes.get(step.outputs[0])]
            for read in cuts.setdefault(step, max(wanted or possible, key=lambda cut: cut.height)).reads:
                if read.path:
                    axes.setdefault(read.stored, read.path[-1][0].axis)
    return cuts


def _possible_cuts(schedule: Schedule, step: FusedStep) -> list[Cut]:
    head, cuts = step.nodes[0], []
    for axis in summed_axes(head):
        x = head.inputs[0]
        cuts.append(Cut(axis, sizes(x)[axis], [_read(schedule, x, ReceptiveField(axis))], adds_up=True))
    for axis in range(step.outputs[0].rank if len(step.outputs) == 1 else 0):
        if step.outputs[0].shape[axis] == 1 or not all(found := [reaches(node, axis) for node in step.nodes]):
            continue
        pairs = [
            pair for node, r in zip(step.nodes, found, strict=True) for pair in zip(node.inputs, r or (), strict=True)
        ]
        reads = [_read(schedule, x, reach) for x, reach in pairs if x.producer not in step.nodes]
        granule = max(reach.divisor if reach else 1 for _, reach in pairs)
        cuts.append(Cut(axis, sizes(step.outputs[0])[axis], reads, granule=granule))
    return [cut for cut in cuts if cut.height > 1]


def _read(schedule: Schedule, value: Value, reach: ReceptiveField | None) -> _Read:
    path: list[tuple[ReceptiveField, int]] = []
    while reach and len(path) < MAX_VIEWS:
        path.append((reach, sizes(value)[reach.axis]))
        if not (view := value.producer) or view not in schedule.views:
            return _Read(value, path)
        value, reach = view.inputs[0], (reaches(view, reach.axis) or [None])[0]
    return _Read(schedule.stored(value), [])


@dataclass
class Rows:
    """Of one step's result, at the end of each moment."""

    done: np.ndarray
    kept: np.ndarray  # the last of those, which a reader has yet to use
    last_reader: int
    leaves: bool  # it is needed after the region, whole


class Sweep:
    """The region that ends before step `end`, for several counts of strips at once: their moments follow each other.

    The results that leave the region move on by one strip a moment. They start late, so that the steps before them
    can gain their lead a strip at a time.
    """

    def __init__(self, schedule: Schedule, cuts: dict[FusedStep, Cut], end: int, counts: Sequence[int]) -> None:
        self.schedule, self.cuts, self.end = schedule, cuts, end
        self.moments = np.concatenate([np.arange(-count, count + 1) for count in counts])
        self._counts = np.repeat(counts, 2 * np.array(counts) + 1)
        self.firsts = np.flatnonzero(self.moments == -self._counts)
        self._wanted: dict[Value, np.ndarray] = {}
        self._unread: dict[Value, np.ndarray] = {}
        self._axes: dict[Value, int | None] = {}

    def before(self, rows: np.ndarray) -> np.ndarray:
        """The same at the start of each moment."""
        earlier = np.empty_like(rows)
        earlier[1:] = rows[:-1]
        earlier[self.firsts] = 0
        return earlier

    def prepend(self, index: int) -> Rows | None:
        """None if the step cannot join the region."""
        step = self.schedule.steps[index]
        if not (cut := self.cuts.get(step)):
            return None
        y = step.outputs[0]
        if y in self._axes and (cut.adds_up or self._axes[y] != cut.axis):
            return None
        leaves = y not in self._wanted or self.schedule.last_use(y) >= self.end
        progress = self._wanted.get(y, -_NEVER)
        if leaves:
            even = self.moments * cut.height * ROW // self._counts
            progress = np.maximum(progress, np.where(self._counts <= cut.height, even // ROW * ROW, even))
        if cut.granule > 1:
            progress = -(-(progress // ROW) // cut.granule) * cut.granule * ROW
        done = np.maximum(progress // ROW, 0)
        for read in cut.reads:
            if read.stored.producer:
                self._ask(read, np.asarray(progress), np.where(done == cut.height, _NEVER, done))
        kept = np.maximum(done - self._unread.get(y, _NEVER), 0)
        last_reader = max((reader for reader in self.schedule.read_at[y] if reader < self.end), default=index)
        return Rows(done, kept, last_reader, leaves)

    def _ask(self, read: _Read, progress: np.ndarray, unread: np.ndarray) -> None:
        x, axis = read.stored, read.path[-1][0].axis if read.path else None
        self._axes[x] = axis if self._axes.get(x, axis) == axis else None
        for reach, height in read.path:
            if reach.divisor > 1:
                progress = reach.stop(progress // ROW) * ROW
            else:
                progress = progress * reach.stride + reach.last * ROW
            progress = np.minimum(np.maximum(progress, -_NEVER), height * ROW)
            unread = np.maximum(reach.start(np.minimum(unread, _NEVER)), 0)
            unread[unread >= height] = _NEVER
        self._wanted[x] = np.maximum(self._wanted.get(x, progress), progress)
        self._unread[x] = np.minimum(self._unread.get(x, unread), unread)

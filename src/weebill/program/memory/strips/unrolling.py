"""Writes out a schedule as a graph, each region as a node for each strip.

A step's readers see a window: the rows kept from its last window, joined to its new rows. Placement computes the new
rows where the window wants them, so only the kept rows are copied.
"""

from collections import defaultdict
from collections.abc import Sequence

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.passes.rewrite import Rewriter
from weebill.program.memory.fused_steps import FusedStep, Schedule
from weebill.program.memory.strips import running_totals
from weebill.program.memory.strips.cuts import Cut, RegionLoop, StepRows
from weebill.program.memory.strips.operators import receptive_fields, sizes, strip_operator
from weebill.program.memory.strips.search import Region


def unroll(schedule: Schedule, cuts: dict[FusedStep, Cut], regions: Sequence[Region]) -> Graph:
    unroller, position = _Unroller(schedule, cuts), 0
    for region in regions:
        unroller.copy_steps(position, region.start)
        unroller.unroll(region)
        position = region.end
    unroller.copy_steps(position, len(schedule.steps))
    return unroller.b.result(unroller.whole)


class _Unroller:
    def __init__(self, schedule: Schedule, cuts: dict[FusedStep, Cut]) -> None:
        self.schedule, self.cuts, self.b = schedule, cuts, Rewriter(schedule.graph)
        self.wholes: dict[Value, Value] = {}
        self.windows: dict[Value, tuple[int, Value]] = {}  # each with its first row
        self.pieces: defaultdict[Value, list[Value]] = defaultdict(list)

    def whole(self, value: Value) -> Value:
        """A view is written when it is first needed."""
        views = []
        source = value
        while source.producer and source not in self.wholes:
            views.append(source.producer)
            source = source.producer.inputs[0]
        for node in reversed(views):
            self._copy(node)
        return self.wholes.get(value, value)

    def copy_steps(self, start: int, end: int) -> None:
        for step in self.schedule.steps[start:end]:
            for node in step.nodes:
                self._copy(node)

    def _copy(self, node: Node) -> None:
        self.wholes.update(zip(node.outputs, self.b.keep(node, [self.whole(x) for x in node.inputs]), strict=True))

    def unroll(self, region: Region) -> None:
        loop = RegionLoop(self.schedule, self.cuts, region.end, [region.strips])
        indices, steps = range(region.start, region.end), self.schedule.steps
        timing = {steps[index]: rows for index in reversed(indices) if (rows := loop.prepend_step(index))}
        last_read_by = {index: [step for step in timing if timing[step].last_reader == index] for index in indices}
        for moment in range(len(loop.moments)):
            for index in indices:
                self._advance(steps[index], timing[steps[index]], moment)
                for step in last_read_by[index]:
                    self._trim(step, timing[step], moment)
        for step, rows in timing.items():
            if rows.leaves:
                self._join(step)

    def _advance(self, step: FusedStep, rows: StepRows, moment: int) -> None:
        start, stop = int(rows.done[moment - 1]) if moment else 0, int(rows.done[moment])
        if start == stop:
            return
        b, y, axis, head = self.b, step.outputs[0], self.cuts[step].axis, step.nodes[0]
        b.source, pieces = head.name, self.pieces[y]
        if self.cuts[step].adds_up:
            strip = self._rows(head.inputs[0], axis, start, stop)
            pieces.append(running_totals.add_strip(b, head, pieces[-1] if pieces else None, strip))
            return
        chain: dict[Value, Value] = {}
        for node in step.nodes:
            chain[node.output] = self._strip(node, axis, start, stop, chain)
        if rows.leaves:
            # Padding by nothing makes a strip that could not be computed in its place move there now, not at the end.
            pieces.append(b.add(ops.Pad(((0, 0),) * y.rank), chain[y], b.constant(0, y.dtype)))
        first, kept = self.windows.get(y, (start, None))
        self.windows[y] = first, b.concat([kept, chain[y]], axis) if kept else chain[y]

    def _trim(self, step: FusedStep, rows: StepRows, moment: int) -> None:
        """Moves the rows that are still needed out of the window, whose memory is then free."""
        y, axis, count = step.outputs[0], self.cuts[step].axis, int(rows.kept[moment])
        if not count:
            self.windows.pop(y, None)
            return
        (first, window), start = self.windows[y], int(rows.done[moment]) - count
        if start > first:
            self.b.source = step.nodes[0].name
            self.windows[y] = start, self.b.add(ops.Concat(axis), self.b.slice(window, axis, start - first, count))

    def _join(self, step: FusedStep) -> None:
        y, head = step.outputs[0], step.nodes[0]
        self.b.source = head.name
        if self.cuts[step].adds_up:
            whole = running_totals.finish(self.b, head, self.pieces[y][-1])
        else:
            whole = self.b.concat(self.pieces[y], self.cuts[step].axis)
        if whole.producer:
            whole.name, whole.quantization = y.name, y.quantization
        self.wholes[y] = whole

    def _strip(self, node: Node, axis: int, start: int, stop: int, chain: dict[Value, Value]) -> Value:
        fields, inputs = receptive_fields(node, axis), []
        assert fields is not None
        for x, field in zip(node.inputs, fields, strict=True):
            if x in chain or not field:
                inputs.append(chain.get(x) or self.whole(x))
            elif (first := max(field.start(start), 0)) < (end := min(field.stop(stop), sizes(x)[field.axis])):
                inputs.append(self._rows(x, field.axis, first, end))
        if isinstance(node.op, ops.Concat) and len(inputs) == 1:
            return inputs[0]
        strip = self.b.redo(node, strip_operator(node, fields[0], axis, start, stop), *inputs)
        # A Reshape that joins rows gives all of each, which may start before the strip and end after it.
        return self.b.slice(strip, axis, start % fields[0].divisor if fields[0] else 0, stop - start)

    def _rows(self, value: Value, axis: int, start: int, stop: int) -> Value:
        stored = self.schedule.stored(value)
        if not stored.producer or stored in self.wholes:
            return self.b.slice(self.whole(value), axis, start, stop - start)
        if value is not stored:
            assert value.producer
            return self._strip(value.producer, axis, start, stop, {})
        first, window = self.windows[value]
        return self.b.slice(window, axis, start - first, stop - start)

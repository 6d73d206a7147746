"""Checks an arena plan by playing the program on it. It shares no reasoning with the planner."""

import bisect
from collections.abc import Iterator

from weebill.ir.graph import dims
from weebill.passes.axes import TYPICAL_SIZE
from weebill.program.arena import ArenaPlan
from weebill.program.lifetimes import EVERY_OUTPUT, output_bit
from weebill.program.operations import Block, Operation, SetCount
from weebill.program.program import Program
from weebill.program.views import Buffer, typical

OTHER_SIZE = 96
MAX_REPLAYED_DEPTH = 3


class InvalidPlanError(AssertionError):
    """A bug in the planner."""


def check_arena(program: Program, plan: ArenaPlan) -> None:
    """No buffer may be used after another has been written over it: in a whole run, or asked output by output."""
    _check_nothing_moves(program, plan)
    bits = [output_bit(index) for index in range(min(len(program.outputs), 32))]
    orders = [[EVERY_OUTPUT], bits, bits[::-1]] if len(bits) > 1 else [[EVERY_OUTPUT]]
    is_static = all(isinstance(buffer.size, int) for buffer in plan.below)
    for size in (TYPICAL_SIZE,) if is_static else (TYPICAL_SIZE, OTHER_SIZE):
        ranges = {b: (offset, offset + typical(b.size, size)) for b, offset in plan.offsets(size).items()}
        for requests in orders:
            _play(program, {b: (start, end) for b, (start, end) in ranges.items() if end > start}, requests)


def _check_nothing_moves(program: Program, plan: ArenaPlan) -> None:
    """A buffer's size and place may depend only on the counts that are set before its first use."""
    depends: dict[Buffer, set[str]] = {}
    for buffer, below in plan.below.items():
        depends[buffer] = {atom.text for atom in dims.counts([buffer.size])}.union(*map(depends.__getitem__, below))
    known: set[str] = set()
    for op in program.operations:
        if not all(depends.get(view.buffer, known) <= known for view, _ in op.tensors()):
            raise InvalidPlanError(f"{op.origin.source} uses a buffer that a later count moves")
        if isinstance(op, SetCount):
            known.add(str(op.count))


class _Memory:
    def __init__(self, ranges: dict[Buffer, tuple[int, int]]) -> None:
        self.ranges = ranges
        self.resident: list[Buffer] = []  # by address
        self.lost: set[Buffer] = set()

    def write(self, buffer: Buffer) -> None:
        start, end = self.ranges[buffer]
        first = bisect.bisect_right(self.resident, start, key=lambda other: self.ranges[other][1])
        last = bisect.bisect_left(self.resident, end, key=lambda other: self.ranges[other][0])
        self.lost.update(other for other in self.resident[first:last] if other is not buffer)
        self.resident[first:last] = [buffer]

    def expect_intact(self, buffer: Buffer, user: str) -> None:
        if buffer in self.lost:
            raise InvalidPlanError(f"{user} uses a buffer that another has been written over")


def _play(program: Program, ranges: dict[Buffer, tuple[int, int]], requests: list[int]) -> None:
    memory, computed = _Memory(ranges), 0
    creators: dict[Buffer, Operation] = {}
    # The layers of a fused run take turns, so all that they use outside their line buffers must outlast the last.
    used_by_run = {
        id(program.operations[run[-1].step]): [
            view.buffer for layer in run for view, line in zip(layer.tensors, layer.lines, strict=True) if line < 0
        ]
        for run in program.fused_runs()
    }
    for wanted in requests:
        for op in _in_running_order(program.operations, 0):
            if not op.origin.needed_by & wanted or op.origin.needed_by & computed:
                continue
            touched = [(view.buffer, written) for view, written in op.tensors() if view.buffer in ranges]
            for buffer in (buffer for buffer, written in touched if written):
                if creators.setdefault(buffer, op) is op:  # the next trip of a loop starts it afresh
                    memory.lost.discard(buffer)
                memory.write(buffer)
            for buffer in [buffer for buffer, _ in touched] + used_by_run.get(id(op), []):
                memory.expect_intact(buffer, op.origin.source)
        computed |= wanted
        for index, port in enumerate(program.outputs):
            if computed & output_bit(index):
                memory.expect_intact(port.view.buffer, port.name)


def _in_running_order(operations: list[Operation], depth: int) -> Iterator[Operation]:
    """A loop makes two trips, which shows what the first does to the second."""
    index = 0
    while index < len(operations):
        op = operations[index]
        yield op
        index += 1
        if isinstance(op, Block) and op.repeats:
            for _ in range(2 if depth < MAX_REPLAYED_DEPTH else 1):
                yield from _in_running_order(operations[index : index + op.length], depth + 1)
                yield op
            index += op.length

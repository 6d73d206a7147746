"""Which outputs need each operation, and from when to when each buffer of the arena holds something."""

from collections import defaultdict
from functools import cache

from weebill.ir.graph import Expr, dims
from weebill.program.fields import Group
from weebill.program.operations import Block, Random, SetCount
from weebill.program.program import Program
from weebill.program.tables import FusedLayer, Place
from weebill.program.views import Buffer, View

EVERY_OUTPUT = 2**32 - 1

Lifetimes = dict[Buffer, tuple[int, int]]


def output_bit(index: int) -> int:
    return 1 << min(index, 31)


def relayouts(program: Program) -> list[int]:
    """The operations that set a growing count, at which the runtime places the buffers again."""
    return [index for index, op in enumerate(program.operations) if isinstance(op, SetCount) and op.limit]


def mark_needs(program: Program) -> None:
    """Sets each operation's `needed_by`. A model with state runs whole, so that the state always moves on as one.

    So does one that draws random numbers, one whose buffers move with a growing count, and one that saves memory, so
    that nothing is kept for a later request.
    """
    has_state = any(view.buffer.place == Place.STATE for op in program.operations for view, _ in op.tensors())
    draws = any(isinstance(op, Random) for op in program.operations)
    runs_whole = has_state or draws or bool(relayouts(program)) or program.saves_memory
    everything = sum({output_bit(index) for index in range(len(program.outputs))})
    has_counts = any(isinstance(op, SetCount) for op in program.operations)
    counts = Buffer(Place.ARENA, 0)  # stands for all the lengths that the data decides
    needs: defaultdict[Buffer, int] = defaultdict(int)
    for index, port in enumerate(program.outputs):
        needs[port.view.buffer] |= output_bit(index)
        needs[counts] |= output_bit(index) if _uses_counts(port.view) else 0
    for group in reversed(program.top_level()):
        touched = [(view.buffer, written) for op in group for view, written in op.tensors()]
        if has_counts and any(map(_uses_counts, group)):
            touched.append((counts, any(isinstance(op, SetCount) for op in group)))
        mask = everything if runs_whole else 0
        for buffer, written in touched:
            mask |= needs[buffer] if written else 0
        for buffer, _ in touched:
            needs[buffer] |= mask
        for op in group:
            op.origin.needed_by = mask


def _uses_counts(item: object) -> bool:
    if isinstance(item, Group):
        item = tuple(getattr(item, name) for name in item.specs())
    elif isinstance(item, View):
        item = (item.offset, *item.shape, *item.strides)
    if isinstance(item, tuple):
        return any(map(_uses_counts, item))
    return isinstance(item, Expr) and bool(dims.counts([item]))


def outer_buffers(run: list[FusedLayer]) -> set[Buffer]:
    """Those that a fused run uses as they lie, and not through a line buffer."""
    uses = (use for layer in run for use in zip(layer.tensors, layer.lines, strict=True))
    return {view.buffer for view, line in uses if line < 0}


def lifetimes(program: Program) -> Lifetimes:
    """The first and the last operation, for any order in which the outputs may be asked for."""
    operations, end = program.operations, len(program.operations)
    spans: Lifetimes = {}
    masks: defaultdict[Buffer, set[int]] = defaultdict(set)
    for index, op in enumerate(operations):
        for view, _ in op.tensors():
            spans[view.buffer] = spans.get(view.buffer, (index, index))[0], index
            masks[view.buffer].add(op.origin.needed_by)
    for index, op in enumerate(operations):
        if isinstance(op, Block) and op.repeats:
            for buffer in {
                view.buffer for inner in operations[index : index + op.length + 1] for view, _ in inner.tensors()
            }:
                if spans[buffer][0] <= index:
                    spans[buffer] = spans[buffer][0], max(spans[buffer][1], index + op.length)
    for run in program.fused_runs():  # its first layers still read while its last one writes
        for buffer in outer_buffers(run):
            spans[buffer] = spans[buffer][0], max(spans[buffer][1], run[-1].step)

    @cache
    def first_without(bit: int) -> int:
        return next((index for index, op in enumerate(operations) if not op.origin.needed_by & bit), end)

    def first_that_may_run_later(mask: int) -> int:
        return min((first_without(1 << index) for index in range(mask.bit_length()) if mask >> index & 1), default=end)

    # An output, or a point where the paths of outputs part, must outlast whatever a later request runs.
    kept = {port.view.buffer for port in program.outputs} | {buffer for buffer in masks if len(masks[buffer]) > 1}
    for buffer in kept:
        spans[buffer] = min([spans.get(buffer, (end, end))[0], *map(first_that_may_run_later, masks[buffer])]), end
    return {buffer: span for buffer, span in spans.items() if buffer.place == Place.ARENA}

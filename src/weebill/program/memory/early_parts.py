"""Gives a part of a Concat memory of its own, where computing it in place would take the whole result's too early."""

from dataclasses import replace

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.program.lowering.placement import stands_alone
from weebill.program.memory.fused_steps import Schedule, size_of

MAX_OPTIONS = 128  # that are tried for one Concat


def separate_early_parts(graph: Graph) -> Graph:
    schedule = Schedule.of(graph)
    early = _find_early_parts(schedule)

    def visit(b: Rewriter, node: Node, op: ops.Concat, *inputs: Value) -> Value | None:
        if not early.get(node):
            return None
        pairs = zip(node.inputs, inputs, strict=True)
        parts = [b.add(ops.Concat(0), x) if schedule.stored(old) in early[node] else x for old, x in pairs]
        return b.redo(node, replace(op), *parts)

    return rewrite(graph, [visit])


def _find_early_parts(schedule: Schedule) -> dict[Node, set[Value]]:
    profile, born = schedule.profile(), dict(schedule.written_at)
    early = {}
    for index, step in enumerate(schedule.steps):
        parts = [x for x in schedule.parts(step) if x.producer and not stands_alone(x.producer)]
        if not parts:
            continue
        parts.sort(key=born.__getitem__)
        first, peak = born[parts[0]], profile.max()
        during = profile[first : index + 1]
        births = np.array([born[part] - first for part in parts])
        count, extra = _best_count(during, births, np.array([*map(size_of, parts)]), size_of(step.outputs[0]), peak)
        during += extra
        early[step.nodes[0]] = set(parts[:count])
        born[step.outputs[0]] = min((born[part] for part in parts[count:]), default=index)
    return early


def _best_count(
    during: np.ndarray, births: np.ndarray, sizes: np.ndarray, whole: int, peak: float
) -> tuple[int, np.ndarray]:
    """How many of the earliest parts to keep apart, and the bytes that this adds to each step up to the Concat."""

    def added_by(count: int) -> np.ndarray:
        """What the result takes before its parts fill it, and what copying the earliest parts takes at the end."""
        changes = np.zeros(len(during))
        changes[births[count : count + 1]] = whole
        np.subtract.at(changes, births[count:], sizes[count:])
        extra = changes.cumsum()
        extra[-1] = sizes[:count].sum()
        return extra

    counts = [*range(0, len(sizes), -(-len(sizes) // MAX_OPTIONS)), len(sizes)]
    best = min(counts, key=lambda count: max((during + added_by(count)).max(), peak))
    return best, added_by(best)

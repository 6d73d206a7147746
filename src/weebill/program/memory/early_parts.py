"""Gives a part of a Concat memory of its own, where computing it in place would take the whole result's too early."""

from dataclasses import replace

import numpy as np

from weebill import ops
from weebill.graph import Graph, Node, Value
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.program.lowering.placement import stands_alone
from weebill.program.memory.steps import Schedule, size_of


def separate_early_parts(graph: Graph) -> Graph:
    schedule = Schedule.of(graph)
    early = _find_early_parts(schedule)

    def visit(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
        if not early.get(node):
            return None
        pairs = zip(node.inputs, inputs, strict=True)
        parts = [b.add(ops.Concat(0), x) if schedule.stored(old) in early[node] else x for old, x in pairs]
        return b.redo(node, replace(node.op), *parts)

    return rewrite(graph, [(ops.Concat, visit)])


def _find_early_parts(schedule: Schedule) -> dict[Node, list[Value]]:
    profile, born = schedule.profile(), dict(schedule.written_at)
    early = {}
    for index, step in enumerate(schedule.steps):
        parts = [x for x in schedule.parts(step) if x.producer and not stands_alone(x.producer)]
        if not parts:
            continue
        parts.sort(key=born.__getitem__)
        first, peak = born[parts[0]], profile.max()
        during = profile[first : index + 1]
        # What the result takes before its parts fill it, and what copying the earliest parts takes at the end.
        options = []
        for count in range(len(parts) + 1):
            extra = np.zeros(len(during))
            if count < len(parts):
                extra[born[parts[count]] - first : -1] = size_of(step.outputs[0])
            for part in parts[count:]:
                extra[born[part] - first : -1] -= size_of(part)
            extra[-1] = sum(map(size_of, parts[:count]))
            options.append((max((during + extra).max(), peak), count, extra))
        _, count, extra = min(options, key=lambda option: option[:2])
        during += extra
        early[step.nodes[0]] = parts[:count]
        born[step.outputs[0]] = min((born[part] for part in parts[count:]), default=index)
    return early

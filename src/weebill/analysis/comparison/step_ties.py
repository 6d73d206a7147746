"""Near ties in a .wb file, which has no graph to replay. Its program shows which steps follow a decision."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from weebill.analysis.comparison.decisions import STEPPED
from weebill.analysis.comparison.differences import LayerDifference
from weebill.analysis.comparison.pairing import Pair
from weebill.ir.functions import Opcode
from weebill.ir.graph import dims
from weebill.program import operations
from weebill.program.operations import Operation, Reduction
from weebill.program.program import Program
from weebill.program.tables import Place
from weebill.program.views import Buffer

_STEPPED = {Opcode[name.upper()] for name in STEPPED}
_FEW, _RARE = 4, 0.01  # so many elements, or such a share, may be near ties inside one step
_Rows = Mapping[Pair, LayerDifference]


def excuse_steps(ours: Program, theirs: Program, rows: _Rows, outputs: _Rows, tolerance: float) -> list[str]:
    """Finds the nodes that decide otherwise, by the same rule but on other inputs, and clears the faults that follow.

    It names them only if an output is off by more than the tolerance.
    """
    by_step: defaultdict[int | None, list[Pair]] = defaultdict(list)
    for pair in rows:
        by_step[pair.a.written_by].append(pair)
    differing, changed = set[Buffer](), set[Buffer]()
    nodes, layers, block_end = list[str](), set[Pair](), -1
    for step, op in enumerate(ours.operations):
        read, written = ({view.buffer for view, writes in op.tensors() if writes == flag} for flag in (False, True))
        pairs, follows = by_step[step], bool(read & changed) or step <= block_end
        jumps = not pairs or any(rows[pair].fault or (pair.is_discrete and rows[pair].max_error) for pair in pairs)
        is_same_rule = (_is_same_rule(op, theirs.operations[pair.b.written_by or 0]) for pair in pairs)
        has_cause = bool(read & differing) or (_computes_first(op) and any(_differs_rarely(rows[x]) for x in pairs))
        tips = _decides(op) and jumps and has_cause and all(is_same_rule)
        if tips and not follows:
            nodes.append(op.origin.source.splitlines()[-1])
        if tips or follows:
            changed |= written
            layers.update(pairs)
        if follows and isinstance(op, operations.Block):
            block_end = max(block_end, step + op.length)
        if any(rows[pair].max_error for pair in pairs) if pairs else read & differing:
            differing |= written
    names = {port.name for port in ours.outputs if port.view.buffer in changed}
    for pair, row in (*rows.items(), *outputs.items()):
        if pair in layers or names.intersection(pair.a.outputs):
            row.fault = None
    return list(dict.fromkeys(nodes)) if any(row.error > tolerance for row in outputs.values()) else []


def _decides(op: Operation) -> bool:
    if isinstance(op, operations.Elementwise):
        is_cast = op.output.dtype.kind != "f" and op.output.dtype.itemsize > 2 and not op.program.integer
        return is_cast or op.output.dtype.kind == "b" or not _STEPPED.isdisjoint(op.program.code[::4])
    if isinstance(op, operations.Reduce):
        return op.reduction in (Reduction.ARGMAX, Reduction.ARGMIN)
    return isinstance(op, operations.TopK | operations.NonMaxSuppression)


def _computes_first(op: Operation) -> bool:
    return isinstance(op, operations.Elementwise) and not op.program.integer and len(op.program.code) > 4


def _differs_rarely(row: LayerDifference) -> bool:
    count = int(np.count_nonzero(~np.isclose(row.found, row.expected, 1e-4, 1e-6, equal_nan=True)))
    return count <= max(_FEW, _RARE * row.found.size)


def _is_same_rule(a: Operation, b: Operation) -> bool:
    ours, theirs = _settings(a), _settings(b)
    kinds = [(type(op), op.program.code if isinstance(op, operations.Elementwise) else ()) for op in (a, b)]
    return kinds[0] == kinds[1] and ours.shape == theirs.shape and np.allclose(ours, theirs, 1e-5, 0, equal_nan=True)


def _settings(op: Operation) -> np.ndarray:
    """Its numbers and its constants."""
    numbers = [value for value in vars(op).values() if isinstance(value, int | float)]
    views = (view for view, _ in op.tensors() if view.buffer.place == Place.WEIGHTS)
    fixed = [view.array().ravel() for view in views if dims.is_static((*view.shape, *view.strides, view.offset))]
    return np.concatenate([np.array(numbers, np.float64), *fixed])

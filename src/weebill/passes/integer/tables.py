"""Elementwise nodes that map one 8-bit tensor to another become a lookup table, which goes where it costs least."""

from dataclasses import replace
from typing import Any

import numpy as np

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.graph.evaluate import apply
from weebill.ir.ops import Elementwise, MaxPool, Resize, Table
from weebill.ir.ops.dtypes import BYTES, every_code
from weebill.passes.axes import typical_count
from weebill.passes.match import always_sees_input
from weebill.passes.rewrite import MAX_ROUNDS, Rewriter, rewrite

MAX_GROUP = 48  # nodes; a longer chain becomes several tables, which the next round composes


def make_tables(graph: Graph) -> Graph:
    for _ in range(MAX_ROUNDS):
        before, graph = graph, rewrite(_tabulate(graph), [_identity, _clamp, _move_up])
        if graph is before:
            break
    return graph


def _tabulate(graph: Graph) -> Graph:
    position = {node: index for index, node in enumerate(graph.nodes)}

    def tabulate(b: Rewriter, node: Node, op: Elementwise, *inputs: Value) -> Value | None:
        found = _group_behind(b, node, position) if node.output.dtype in BYTES else None
        if not found or (isinstance(op, Table) and len(found[1]) == 1):
            return None
        source, group = found
        arrays = {source: every_code(source.dtype)}
        for step in reversed(group):
            operands = [arrays[x] if x.data is None else x.data.reshape(()) for x in step.inputs]
            (arrays[step.output],) = apply(step.op, operands, [step.output.dtype])
        return b.redo(node, Table(arrays[node.output]), b.new(source), absorbing=reversed(group))

    return rewrite(graph, [tabulate])


def _group_behind(b: Rewriter, last: Node, position: dict[Node, int]) -> tuple[Value, list[Node]] | None:
    """The furthest 8-bit value that decides the node's result, and the nodes from there, last first.

    Once it has one, it does not look past an 8-bit value that must be stored anyway.
    """
    found, group, pending = None, list[Node](), {last.output}
    gone: set[Node | None] = set()  # the nodes that nothing needs, once the group is a table
    while pending and len(group) < MAX_GROUP:
        value = max(pending, key=lambda x: position[x.producer] if x.producer else -1)
        node, readers = value.producer, b.readers[value]
        if not node or not isinstance(node.op, Elementwise) or value.shape != last.output.shape:
            break
        if any(x.data is not None and x.data.size != 1 for x in node.inputs):
            break
        if node is last or gone.issuperset(readers):
            gone.add(node)
        elif found and value.dtype in BYTES:
            break
        group.append(node)
        pending = pending - {value} | {x for x in node.inputs if x.data is None}
        if len(pending) == 1 and (source := next(iter(pending))).dtype in BYTES and source.shape == value.shape:
            found = source, group.copy()
    return found


def _identity(b: Rewriter, node: Node, op: Table, x: Value) -> Value | None:
    return x if op.entries.dtype == x.dtype and (op.entries == every_code(x.dtype)).all() else None


def _clamp(b: Rewriter, node: Node, op: Table, x: Value) -> Value | None:
    """A table that only shifts and clamps is a new zero point and new limits for the node before it."""
    before: Any = x.producer.op if x.producer else None
    if not x.producer or not (old := getattr(before, "requantization", None)) or not b.sole(x):
        return None
    codes = np.arange(old.low, old.high + 1)
    wanted = op.entries[codes % 256].astype(np.int64)
    low, high = int(wanted[0]), int(wanted[-1])
    last_low = np.count_nonzero(wanted == low) - 1
    shift = low - int(codes[last_low])
    zero, kind = old.zero + shift, np.iinfo(op.entries.dtype)
    if low > high or (np.clip(codes + shift, low, high) != wanted).any() or not kind.min <= zero <= kind.max:
        return None
    requantization = replace(old, zero=zero, low=low, high=high, dtype=op.entries.dtype)
    return b.redo(x.producer, replace(before, requantization=requantization), *x.producer.inputs, absorbing=[node])


def _move_up(b: Rewriter, node: Node, op: Table, x: Value) -> Value | None:
    """Above an upsampling there are fewer elements; above a MaxPool there may be a table to compose with."""
    mover = x.producer
    if not mover or not isinstance(mover.op, Resize | MaxPool) or not b.sole(x):
        return None
    (source,) = mover.inputs
    pays = b.sole(source) and source.producer and isinstance(source.producer.op, Table)
    if isinstance(mover.op, Resize):
        commutes = mover.op.mode.startswith("nearest")
        pays = pays or typical_count(source.shape) < typical_count(x.shape)
    else:
        commutes = op.never_falls(x.dtype) and always_sees_input(mover.op)
    return b.redo(mover, mover.op, b.redo(node, op, source)) if commutes and pays else None

"""Walks back from a matrix product, through a softmax, to the product of queries and keys."""

import math
from collections import defaultdict
from typing import NamedTuple

from weebill.ir.graph import Node, Value
from weebill.ir.ops import Cast, Expand, Map, MatMul, Reduce, Softmax
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.attention.factors import Axis, Labelled, finest, new_axis
from weebill.passes.match import Match, made_by, mapped

MAX_STEPS = 16  # on each side of the softmax

Readers = defaultdict[Value, list[Node | None]]


class Step(NamedTuple):
    """An elementwise function, with None for the operand that carries the scores or the weights."""

    function: str
    operands: tuple[Labelled | None, ...]
    carrier: Value

    @property
    def other(self) -> Labelled:
        return next(x for x in reversed(self.operands) if x)


class Found(NamedTuple):
    queries: Labelled
    keys: Labelled
    values: Labelled
    batch: Axis  # the leading axes of the scores
    rows: Axis
    along: Axis  # that of the softmax
    depth: Axis
    width: Axis
    result: tuple[Axis, ...]
    before: list[Step]  # the softmax, in the order that they run
    after: list[Step]
    zeroes_nan: bool
    nodes: list[Node]


class _Path(NamedTuple):
    start: Labelled  # the result of the node that it leads back to
    steps: list[Step]
    nodes: list[Node]


def match_attention(product: Node, side: int, readers: Readers) -> Found | None:
    """`side` says which of the product's inputs should be the weights."""
    weights, values = product.inputs[side], product.inputs[1 - side]
    if weights.shape[:-2] != product.output.shape[:-2] or 0 in (*weights.shape, *values.shape):
        return None
    axes = tuple(map(new_axis, weights.shape))
    along, width = axes[-1 - side], new_axis(values.shape[-1 - side])
    late = _path(Labelled(weights, axes), Softmax, MAX_STEPS)
    softmax = made_by(late.start.value, Softmax) if late else None
    if not late or not softmax or not along or finest(late.start.axes[softmax.op.axis]) != finest(along):
        return None
    if any(isinstance(node.op, Expand) for node in late.nodes):  # one weight of 1 may stand for every key
        return None
    early = _path(Labelled(softmax.x, late.start.axes), MatMul, MAX_STEPS)
    scores = made_by(early.start.value, MatMul) if early else None
    if not early or not scores or scores.x.dtype != FLOAT32 or 0 in scores.x.shape:
        return None
    *leading, left, right = early.start.axes
    if finest(along) not in (finest(left), finest(right)):
        return None
    depth = new_axis(scores.x.shape[-1])
    queries = Labelled(scores.x, (*leading, left, depth)).operand(scores.x)
    keys = Labelled(scores.inputs[1], (*leading, depth, right)).operand(scores.inputs[1])
    if finest(along) == finest(left):
        queries, keys, left = keys, queries, right
    guards = [_nan_guard(step, softmax) for step in late.steps]
    nodes = [scores.node, *early.nodes, softmax.node, *late.nodes, *(node for guard in guards for node in guard)]
    inside = {*nodes, product}
    if not all(inside.issuperset(readers[node.output]) for node in nodes):
        return None
    after = [step for step, guard in zip(late.steps, guards, strict=True) if not guard]
    if values.producer in inside or any(guards[1:]):
        return None
    if any(x.value.producer in inside for step in (*early.steps, *after) for x in step.operands if x):
        return None
    labelled = Labelled(values, (*axes[:-2], *((width, along) if side else (along, width)))).operand(values)
    result = (*axes[:-2], *((width, axes[-1]) if side else (axes[-2], width)))
    batch = tuple(factor for axis in leading for factor in axis)
    return Found(
        queries, keys, labelled, batch, left, along, depth, width, result, early.steps, after, any(guards), nodes
    )


def _path(x: Labelled, goal: type[Softmax | MatMul], depth: int) -> _Path | None:
    node = x.value.producer
    if not node or not depth or x.value.dtype.kind != "f":
        return None
    if isinstance(node.op, goal):
        return _Path(x, [], [])
    source = x.operand(node.inputs[0]) if isinstance(node.op, Cast | Expand) else x.before_view()
    if source and set(source.factors) == set(x.factors) and (path := _path(source, goal, depth - 1)):
        return path._replace(nodes=[*path.nodes, node])
    if not isinstance(node.op, Map):
        return None
    whole = [operand for operand in dict.fromkeys(node.inputs) if operand.rank and operand.data is None]
    whole = [operand for operand in whole if x.operand(operand).factors == x.factors and operand.dtype.kind == "f"]
    for carrier in whole:
        # A fork costs more, so that the search stays short.
        if node.inputs.count(carrier) == 1 and (path := _path(x.operand(carrier), goal, max(depth - len(whole), 0))):
            step = Step(node.op.function, tuple(None if y is carrier else x.operand(y) for y in node.inputs), carrier)
            return _Path(path.start, [*path.steps, step], [*path.nodes, node])
    return None


def _is_zero(x: Value) -> bool:
    expand = made_by(x, Expand)
    data = (expand.x if expand else x).data
    return data is not None and not data.any()


def _nan_guard(step: Step, softmax: Match[Softmax]) -> list[Node]:
    """The nodes of a Where's condition, if it zeroes the weights that are NaN, or the rows with only minus infinity."""
    condition = step.operands[0]
    if step.function != "where" or not condition or not _is_zero(step.other.value):
        return []
    # Whether the weights are kept where `x` holds.
    x, keeps, is_reduced, nodes = condition.value, step.operands[1] is None, False, []
    for _ in range(MAX_STEPS):
        if not (node := x.producer):
            return []
        nodes.append(node)
        if equal := mapped(x, "equal"):
            finds_nan = keeps and equal.inputs == [step.carrier] * 2
            finds_hidden = not keeps and equal.x is softmax.x and equal.inputs[1].scalar == -math.inf
            return nodes if (finds_hidden if is_reduced else finds_nan) else []
        if (flip := mapped(x, "xor")) and flip.inputs[1].scalar == 1:
            keeps = not keeps
        elif isinstance(node.op, Reduce) and not is_reduced and step.carrier.producer is softmax.node:
            if node.op.function != ("max" if keeps else "min") or node.op.axes != (softmax.op.axis,):
                return []
            is_reduced = True
        elif not isinstance(node.op, Cast):
            return []
        x = node.inputs[0]
    return []

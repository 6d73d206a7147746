"""Cuts outputs to their last position, and with them all that is computed position by position just before."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Node, Op, Shape, Value, dims
from weebill.ir.ops.movement import AlongAxis, with_size
from weebill.passes.rewrite import Rewriter
from weebill.support.errors import Error


class _Positions(NamedTuple):
    """An axis that is [outer, length, inner], as it is where a model merges its batch with its positions."""

    axis: int
    length: Dim
    inner: Dim = 1

    def last_of(self, shape: Shape) -> Shape:
        return with_size(shape, self.axis, shape[self.axis] // self.length)


Need = _Positions | None  # None for all of a tensor


def keep_last_position(graph: Graph, outputs: Sequence[str]) -> Graph:
    """The positions are an output's last axis but one, which stays, with a size of 1."""
    cuts = {name: _positions_of(name, graph.outputs[name]) for name in outputs}
    if not cuts:
        return graph
    narrowed = _plan(graph, cuts)
    b = Rewriter(graph)
    made: dict[tuple[Value, Need], Value] = {}

    def get(x: Value, need: Need) -> Value:
        if need and (x, need) not in made:
            made[x, need] = _cut(b, get(x, None), need)
        return made.get((x, need), x)

    for node in graph.nodes:
        b.source = node.name
        if node in narrowed:
            need, needs = narrowed[node]
            made[node.output, need] = y = b.redo(node, _narrowed(node, need), *map(get, node.inputs, needs))
            y.name, y.quantization = node.output.name, node.output.quantization
        else:
            kept = b.keep(node, [get(x, None) for x in node.inputs])
            made.update(((old, None), new) for old, new in zip(node.outputs, kept, strict=True))
    results = {}
    for b.source, y in graph.outputs.items():
        results[b.source] = get(y, cuts.get(b.source))
    states = [replace(state, next=get(state.next, None)) for state in graph.states]
    b.source = outputs[0]
    for cut in cuts.values():
        b.check.at_least(cut.length, 1, "the number of positions")
    return replace(graph, nodes=b.graph.nodes, outputs=results, states=states, conditions=[*b.check.undecided.values()])


def _positions_of(name: str, y: Value) -> _Positions:
    if y.rank < 2 or y.shape[-2] == 0:
        raise Error(f"last= takes outputs of [..., positions, channels], but {name!r} is {list(y.shape)}")
    return _Positions(y.rank - 2, y.shape[-2])


def _plan(graph: Graph, cuts: dict[str, _Positions]) -> dict[Node, tuple[_Positions, list[Need]]]:
    """The nodes of whose result only the last position is needed, and what they need of each input."""
    needs: defaultdict[Value, set[Need]] = defaultdict(set)
    for name, y in graph.outputs.items():
        needs[y].add(cuts.get(name))
    for state in graph.states:
        needs[state.next].add(None)
    varying = {*graph.inputs, *(state.current for state in graph.states)}
    for node in graph.nodes:
        varying.update(() if varying.isdisjoint(node.inputs) else node.outputs)
    plan = {}
    for node in reversed(graph.nodes):
        need = next(iter(needs[node.output])) if len(node.outputs) == 1 and len(needs[node.output]) == 1 else None
        passed = _needs_of_inputs(node, need, varying) if need and need.length != 1 else None
        if need and passed:
            plan[node] = need, passed
        for x, own in zip(node.inputs, passed or [None] * len(node.inputs), strict=True):
            needs[x].add(own)
    return plan


def _needs_of_inputs(node: Node, need: _Positions, varying: set[Value]) -> list[Need] | None:
    """None if the node mixes positions."""
    op, axis, rank = node.op, need.axis, node.output.rank
    first_only: list[Need] = [need, *[None] * (len(node.inputs) - 1)]
    if isinstance(op, ops.Elementwise | ops.Expand):
        return [need if x.rank and x.shape[axis] != 1 else None for x in node.inputs] if _is_alike(node, axis) else None
    if isinstance(op, ops.Reshape):
        before = _before_reshape(node.inputs[0].shape, node.output.shape, need)
        return [before] if before else None
    if isinstance(op, ops.Transpose):
        return [need._replace(axis=op.order[axis])]
    if isinstance(op, ops.Concat):
        return [need] * len(node.inputs) if op.axis != axis else None
    if isinstance(op, ops.Slice | ops.Softmax | ops.Standardize | ops.Reduce):
        return first_only if axis not in ((op.axis,) if isinstance(op, AlongAxis) else op.axes) else None
    is_dense = isinstance(op, ops.BlockDense) or (isinstance(op, ops.Conv) and node.inputs[1].rank == 2)
    # A product of two computed matrices is attention's, which is left whole so that it can be fused.
    is_product = isinstance(op, ops.MatMul) and node.inputs[1] not in varying and axis == rank - 2
    return first_only if is_product or (is_dense and axis < rank - 1) else None


def _is_alike(node: Node, axis: int) -> bool:
    """Whether each input has the result's size on the axis, or a fixed 1."""
    return all(not x.rank or x.shape[axis] in (1, node.output.shape[axis]) for x in node.inputs)


def _before_reshape(before: Shape, after: Shape, need: _Positions) -> _Positions | None:
    elements = need.inner * dims.product(after[need.axis + 1 :])
    for axis, size in enumerate(before):
        inner = dims.exact_quotient(elements, dims.product(before[axis + 1 :]))
        if inner is not None and dims.exact_quotient(size, need.length * inner) is not None:
            return _Positions(axis, need.length, inner)
    return None


def _narrowed(node: Node, need: _Positions) -> Op:
    has_shape = isinstance(node.op, ops.Reshape | ops.Expand)
    return replace(node.op, shape=need.last_of(node.output.shape)) if has_shape else node.op  # type: ignore[call-arg]


def _cut(b: Rewriter, x: Value, need: _Positions) -> Value:
    axis, length, inner = need
    if x.shape[axis] == length:
        last = b.slice(x, axis, length - 1, 1)
    else:
        apart = b.reshape(x, with_size(x.shape, axis, x.shape[axis] // (length * inner), length, inner))
        last = b.reshape(b.slice(apart, axis + 1, length - 1, 1), need.last_of(x.shape))
    last.quantization = x.quantization
    return last

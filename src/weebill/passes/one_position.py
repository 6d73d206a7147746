"""Where only one position of a result is needed, cuts all that is computed position by position just before."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Node, Op, Shape, Value, dims
from weebill.ir.ops.movement import AlongAxis, with_size
from weebill.passes.rewrite import Rewriter, everywhere
from weebill.support.errors import Error

_PRODUCTS = ops.Attention | ops.BlockDense | ops.Conv | ops.DynamicDense | ops.MatMul


class _Position(NamedTuple):
    """An index of `length`, in an axis that is [outer, length, inner], as where a model merges batch and positions."""

    axis: int
    length: Dim
    at: Dim
    inner: Dim = 1

    def part_of(self, shape: Shape) -> Shape:
        return with_size(shape, self.axis, shape[self.axis] // self.length)


Need = _Position | None  # None for all of a tensor
Plan = dict[Node, tuple[Need, list[Need]]]  # what is needed of a node's result, and what it then needs of each input


def keep_last_position(graph: Graph, outputs: Sequence[str]) -> Graph:
    """The positions are an output's last axis but one, which stays, with a size of 1."""
    cuts = {name: _last_position_of(name, graph.outputs[name]) for name in outputs}
    return _narrow(graph, cuts, _plan(graph, cuts)) if cuts else graph


@everywhere
def compute_sliced_position(graph: Graph) -> Graph:
    """A classifier reads one token, so most of its last layer need not be computed for the others."""
    plan = _plan(graph, {})
    return _narrow(graph, {}, plan) if plan else graph


def _narrow(graph: Graph, cuts: dict[str, _Position], narrowed: Plan) -> Graph:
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
            parts = list(map(get, node.inputs, needs))
            made[node.output, need] = y = b.redo(node, _narrowed(node, need), *parts) if need else parts[0]
            y.name, y.quantization = node.output.name, node.output.quantization
        else:
            kept = b.keep(node, [get(x, None) for x in node.inputs])
            made.update(((old, None), new) for old, new in zip(node.outputs, kept, strict=True))
    results = {}
    for b.source, y in graph.outputs.items():
        results[b.source] = get(y, cuts.get(b.source))
    states = [replace(state, next=get(state.next, None)) for state in graph.states]
    for b.source, cut in cuts.items():
        b.check.at_least(cut.length, 1, "the number of positions")
    return replace(graph, nodes=b.graph.nodes, outputs=results, states=states, conditions=[*b.check.undecided.values()])


def _last_position_of(name: str, y: Value) -> _Position:
    if y.rank < 2 or y.shape[-2] == 0:
        raise Error(f"last= takes outputs of [..., positions, channels], but {name!r} is {list(y.shape)}")
    return _Position(y.rank - 2, y.shape[-2], y.shape[-2] - 1)


def _plan(graph: Graph, cuts: dict[str, _Position]) -> Plan:
    needs: defaultdict[Value, set[Need]] = defaultdict(set)
    for name, y in graph.outputs.items():
        needs[y].add(cuts.get(name))
    for state in graph.states:
        needs[state.next].add(None)
    varying = {*graph.inputs, *(state.current for state in graph.states)}
    for node in graph.nodes:
        varying.update(() if varying.isdisjoint(node.inputs) else node.outputs)
    plan: Plan = {}
    for node in reversed(graph.nodes):
        need = next(iter(needs[node.output])) if len(node.outputs) == 1 and len(needs[node.output]) == 1 else None
        passed = _needs_of_inputs(node, need, varying) if need and need.length != 1 else None
        if need and passed:
            plan[node] = need, passed
        elif sliced := _sliced_position(node):
            passed = [sliced]
            plan[node] = None, passed
        for x, own in zip(node.inputs, passed or [None] * len(node.inputs), strict=True):
            needs[x].add(own)
    return _toward_products(graph, plan)


def _sliced_position(node: Node) -> Need:
    if not isinstance(op := node.op, ops.Slice) or op.count != 1 or dims.counts(node.inputs[0].shape):
        return None
    return _Position(op.axis, node.inputs[0].shape[op.axis], op.start)


def _toward_products(graph: Graph, plan: Plan) -> Plan:
    """Only what leads to a smaller product is cut. Elsewhere a cut would save little, and could part fused nodes."""
    kept: Plan = {}
    cut: set[Value] = set()
    for node in graph.nodes:
        if node in plan and (isinstance(node.op, _PRODUCTS) or not cut.isdisjoint(node.inputs)):
            kept[node] = plan[node]
            cut.update(node.outputs if plan[node][0] else ())
    return kept


def _needs_of_inputs(node: Node, need: _Position, varying: set[Value]) -> list[Need] | None:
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
    if isinstance(op, ops.Attention):
        return _needs_of_attention(node, need) if axis == 2 else None
    if isinstance(op, ops.DynamicDense) and axis < rank - 1:
        by_row = [need if x.rank and x.shape[axis] != 1 else None for x in node.inputs[:3]]
        return [*by_row, None, None, None] if _is_alike(node, axis, 3) else None
    is_dense = isinstance(op, ops.BlockDense) or (isinstance(op, ops.Conv) and node.inputs[1].rank == 2)
    # A product of two computed matrices is attention's, which is left whole so that it can be fused.
    is_product = isinstance(op, ops.MatMul) and node.inputs[1] not in varying and axis == rank - 2
    return first_only if is_product or (is_dense and axis < rank - 1) else None


def _needs_of_attention(node: Node, need: _Position) -> list[Need] | None:
    """Every key and value, and one row of the rest."""
    needs: list[Need] = [need, None, None]
    for x in node.inputs[3:]:
        axis = 2 if x.rank == 4 else 1
        if x.shape[axis] not in (1, node.output.shape[2]):
            return None
        needs.append(need._replace(axis=axis) if x.shape[axis] != 1 else None)
    return needs


def _is_alike(node: Node, axis: int, count: int | None = None) -> bool:
    """Whether each input, of the first `count`, has the result's size on the axis, or a fixed 1."""
    return all(not x.rank or x.shape[axis] in (1, node.output.shape[axis]) for x in node.inputs[:count])


def _before_reshape(before: Shape, after: Shape, need: _Position) -> _Position | None:
    elements = need.inner * dims.product(after[need.axis + 1 :])
    for axis, size in enumerate(before):
        inner = dims.exact_quotient(elements, dims.product(before[axis + 1 :]))
        if inner is not None and dims.exact_quotient(size, need.length * inner) is not None:
            return need._replace(axis=axis, inner=inner)
    return None


def _narrowed(node: Node, need: _Position) -> Op:
    has_shape = isinstance(node.op, ops.Reshape | ops.Expand)
    return replace(node.op, shape=need.part_of(node.output.shape)) if has_shape else node.op  # type: ignore[call-arg]


def _cut(b: Rewriter, x: Value, need: _Position) -> Value:
    axis, length, at, inner = need
    if x.shape[axis] == length:
        part = b.slice(x, axis, at, 1)
    else:
        apart = b.reshape(x, with_size(x.shape, axis, x.shape[axis] // (length * inner), length, inner))
        part = b.reshape(b.slice(apart, axis + 1, at, 1), need.part_of(x.shape))
    part.quantization = x.quantization
    return part

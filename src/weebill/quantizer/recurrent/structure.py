"""Which models need fixed point, and the few kinds of node that it then has to know."""

from dataclasses import replace

import numpy as np

from weebill.formats.layers import root_mean_square, standardized
from weebill.formats.terms import Term, along
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT32
from weebill.ir.ops.window import on_every_axis
from weebill.passes.integer.boundaries import chooses
from weebill.passes.match import mapped
from weebill.passes.rewrite import Rewriter, everywhere, rewrite
from weebill.quantizer.recurrent.loops import graphs_within
from weebill.quantizer.structure import is_layer, operands

MAX_PRODUCTS = 1 << 16  # of two computed matrices, which are all held at once
LINEAR = {"add", "sub", "mul", "min", "max", "where", "neg"}


def function_of(node: Node | None) -> str | None:
    return node.op.function if node and isinstance(node.op, ops.Map | ops.Reduce) else None


def needs_fixed_point(graph: Graph, is_int16: bool) -> bool:
    """A recurrent model does. So does one with other state, unless it is a plain network of bytes over delay lines."""
    _, *bodies = graphs_within(graph)
    if any(is_layer(node) for body in bodies for node in body.nodes) or _has_gated_cell(graph):
        return True
    return bool(graph.states) and (is_int16 or not all(map(_suits_bytes, graph.nodes)) or _accumulates(graph))


def _has_gated_cell(graph: Graph) -> bool:
    """Whether a sigmoid, or a clamp in its place, multiplies a tanh."""
    gates, squashed = set[Value](), set[Value]()
    for node in graph.nodes:
        function, inputs = function_of(node), node.inputs
        if function == "mul" and any(x in gates and y in squashed for x, y in (inputs, inputs[::-1])):
            return True
        for found, sources in (gates, ("sigmoid", "min")), (squashed, ("tanh",)):
            passes_on = node.op.moves_only or function in ("add", "sub", "max")
            if function in sources or (passes_on and not found.isdisjoint(inputs)):
                found.update(node.outputs)
    return False


def _suits_bytes(node: Node) -> bool:
    is_plain = is_layer(node) or chooses(node) or isinstance(node.op, ops.AveragePool | ops.Softmax)
    return is_plain or not operands(node) or function_of(node) in {*LINEAR, "mean", "sigmoid"} - {"where"}


def _accumulates(graph: Graph) -> bool:
    """Whether some state is a running sum or average."""
    moved, changed = {state.current for state in graph.states}, set[Value]()
    for node in graph.nodes:
        is_linear = function_of(node) in LINEAR
        if (is_linear or node.op.moves_only) and not changed.isdisjoint(node.inputs):
            changed.update(node.outputs)
        elif (is_linear or node.op.moves_only) and not moved.isdisjoint(node.inputs):
            (changed if is_linear else moved).update(node.outputs)
    return any(state.next in changed for state in graph.states)


def moved_inputs(node: Node) -> list[Value]:
    """The float inputs whose format the node's result has, if it only moves, picks or averages their elements."""
    op = node.op
    moves = chooses(node) or (isinstance(op, ops.Scatter) and op.combine == "replace")
    moves = moves or (isinstance(op, ops.AveragePool) and not op.counted_pads)
    return [x for x in node.inputs if x.dtype == FLOAT32] if moves else []


def is_square(x: Value) -> bool:
    """Or a sum of them, as a power spectrum is."""
    pending, seen = [x], {x}
    while pending:
        if (product := mapped(x := pending.pop(), "mul")) and product.inputs[0] is product.inputs[1]:
            return True
        if x.producer and (x.producer.op.moves_only or function_of(x.producer) in ("add", "sum", "mean")):
            pending += set(operands(x.producer)) - seen
            seen.update(pending)
    return False


def decomposed(graph: Graph) -> Graph:
    """The same floats, from operators whose every intermediate result can be calibrated."""
    return everywhere(lambda own: rewrite(own, [_softmax, _standardize, _activation, _matmul, _padded_average]))(graph)


def _softmax(b: Rewriter, node: Node, op: ops.Softmax, x: Value) -> Value:
    powers = (Term(b, x) - Term(b, x).reduce("max", [op.axis])).map("exp")
    return (powers / powers.reduce("sum", [op.axis])).value


def _standardize(b: Rewriter, node: Node, op: ops.Standardize, x: Value, *vectors: Value) -> Value:
    term = Term(b, x)
    y = term / root_mean_square(term, [op.axis], op.epsilon) if op.is_rms else standardized(term, [op.axis], op.epsilon)
    for function, vector in zip(("mul", "add"), vectors, strict=False):
        y = y.map(function, b.reshape(vector, along(op.axis, x.shape[op.axis], x.rank)))
    return y.value


def _activation(b: Rewriter, node: Node, op: ops.Map, *inputs: Value) -> Value | None:
    """Those that grow without end are built from curves that do not."""
    x = Term(b, inputs[0])
    if x.value.dtype != FLOAT32:
        return None
    if op.function == "silu":
        return (x * x.map("sigmoid")).value
    if op.function == "gelu":
        return (x * ((x * 0.5**0.5).map("erf") * 0.5 + 0.5)).value
    return (x * (x * (1 / 6) + 0.5).clip(0, 1)).value if op.function == "hard_swish" else None


def _matmul(b: Rewriter, node: Node, op: ops.MatMul, *inputs: Value) -> Value | None:
    """Such as an attention over the steps has."""
    if node.output.dtype != FLOAT32:
        return None
    if dims.bounds(dims.product([*node.output.shape, inputs[0].shape[-1]]))[1] > MAX_PRODUCTS:
        return None
    products = b.map("mul", b.with_new_axis(inputs[0], -1), b.with_new_axis(inputs[1], -3))
    return b.reduce("sum", products, [-2], keep=False)


def _padded_average(b: Rewriter, node: Node, op: ops.AveragePool, x: Value) -> Value | None:
    if not op.counted_pads or x.dtype != FLOAT32:
        return None
    counted = np.minimum(np.array(op.counted_pads), np.array(op.pads))
    if counted.any():
        x = b.add(ops.Pad(on_every_axis(map(tuple, counted.tolist()), x.rank)), x, b.constant(0, FLOAT32))
    rest = tuple(map(tuple, (np.array(op.pads) - counted).tolist()))
    return b.redo(node, replace(op, pads=rest, counted_pads=()), x)

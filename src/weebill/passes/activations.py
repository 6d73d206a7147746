"""Recognizes SiLU, GELU and hard swish, which have the form x * gate(x), however the exporter spelled them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.polynomial.polynomial import polyadd, polymul

from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Map
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import MAX_DEPTH, affine_behind, clamp_behind, mapped, with_constant
from weebill.passes.rewrite import Rewriter, rewrite

TOLERANCE = 2e-5  # files hold constants such as 0.166667
MAX_STEPS = 4


class Line(NamedTuple):
    """A value is `x * slope + offset`, by way of `nodes`."""

    x: Value
    slope: float
    offset: float
    nodes: list[Node]


class Gate(NamedTuple):
    """A value is `factor * function(x) / x`, by way of `nodes`."""

    function: str
    x: Value
    factor: float
    nodes: list[Node]


def recognize_activations(graph: Graph) -> Graph:
    return rewrite(graph, [_gated])


def shorten_activations(graph: Graph) -> Graph:
    """Gates that have no function of their own, in terms of cheaper ones."""
    return rewrite(graph, [_mish_gate, _tanh_gate, _cubic_gate])


def _mish_gate(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    """tanh(softplus(x)) needs no logarithm. By way of a sigmoid, no step overflows float16 either."""
    softplus = mapped(inputs[0], "softplus") if op.function == "tanh" and node.output.dtype == FLOAT32 else None
    if not softplus or not b.sole(inputs[0]):
        return None
    sigmoid = b.redo(softplus.node, Map("sigmoid"), softplus.x)
    product = b.map("mul", sigmoid, b.map("sub", 2, sigmoid))
    return b.map("div", product, b.map("sub", 2, product))


def _tanh_gate(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    """1 + tanh(u), as in the approximate GELU, is twice the sigmoid of 2u."""
    found = with_constant(op, inputs) if op.function == "add" and node.output.dtype == FLOAT32 else None
    tanh = mapped(found[1], "tanh") if found and (found[2] == 1).all() and b.sole(found[1]) else None
    if not tanh:
        return None
    return b.map("mul", b.redo(tanh.node, Map("sigmoid"), b.map("mul", tanh.x, 2)), 2)


def _cubic_gate(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    """The approximate GELU is then x * sigmoid(x * (a + c * x * x)), which takes five steps and not nine."""
    if op.function != "mul" or node.output.dtype != FLOAT32:
        return None
    for one, other in (inputs, inputs[::-1]):
        for gate in (gate for gate in _gates(other) if gate.function == "silu"):
            for line in (line for line in _lines(one) if line.offset == 0):
                terms = _polynomial(gate.x, line.x, MAX_DEPTH)
                if terms is not None and len(terms) == 4 and not terms[::2].any():
                    x, factor = line.x, gate.factor * line.slope
                    slope = b.map("add", b.map("mul", b.map("mul", x, x), terms[3]), terms[1])
                    sigmoid = b.redo(gate.nodes[-1], Map("sigmoid"), b.map("mul", x, slope))
                    y = b.redo(node, op, x, sigmoid, absorbing=[*gate.nodes[:-1], *line.nodes])
                    return y if _close(factor, 1) else b.map("mul", y, factor)
    return None


def _polynomial(value: Value, x: Value, depth: int) -> np.ndarray | None:
    """The coefficients of the powers of x, from the constant up."""
    if value is x or value.scalar is not None:
        return np.array([0.0, 1.0] if value is x else [value.scalar])
    step = mapped(value, "add", "mul") if depth else None
    left = _polynomial(step.x, x, depth - 1) if step else None
    right = _polynomial(step.inputs[1], x, depth - 1) if step and left is not None else None
    if not step or left is None or right is None:
        return None
    return polyadd(left, right) if step.op.function == "add" else polymul(left, right)


def _gated(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    if op.function != "mul" or node.output.dtype != FLOAT32:
        return None
    for one, other in (inputs, inputs[::-1]):
        for gate in _gates(other):
            for line in _lines(one):
                if line.x is gate.x and line.offset == 0:
                    y = b.redo(node, Map(gate.function), gate.x, absorbing=[*gate.nodes, *line.nodes])
                    factor = gate.factor * line.slope
                    return y if _close(factor, 1) else b.map("mul", y, factor)
    return None


def _lines(value: Value) -> Iterator[Line]:
    """The value in terms of itself, then of each earlier value in a chain of scalar arithmetic."""
    line = Line(value, 1, 0, [])
    for _ in range(MAX_STEPS):
        yield line
        step = affine_behind(line.x)
        if not step or not line.x.producer or step.factor.size != 1 or step.offset.size != 1:
            return
        slope, offset = line.slope * step.factor.item(), line.offset + line.slope * step.offset.item()
        line = Line(step.x, slope, offset, [*line.nodes, line.x.producer])


def _gates(value: Value) -> Iterator[Gate]:
    for outer in _lines(value):
        if (sigmoid := mapped(outer.x, "sigmoid")) and outer.offset == 0:
            yield Gate("silu", sigmoid.x, outer.slope, [*outer.nodes, sigmoid.node])
        if (erf := mapped(outer.x, "erf")) and _close(outer.slope, outer.offset):
            for inner in _lines(erf.x):
                if inner.offset == 0 and _close(inner.slope, math.sqrt(0.5)):
                    yield Gate("gelu", inner.x, 2 * outer.slope, [*outer.nodes, erf.node, *inner.nodes])
        clamp = clamp_behind(outer.x)
        if len(clamp.nodes) == 2 and _close(outer.slope * clamp.low, -outer.offset):
            for inner in _lines(clamp.x):
                width, middle = clamp.high - clamp.low, (clamp.high + clamp.low) / 2
                if _close(6 * inner.slope, width) and _close(inner.offset, middle):
                    yield Gate("hard_swish", inner.x, outer.slope * width, [*outer.nodes, *clamp.nodes, *inner.nodes])


def _close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=TOLERANCE)

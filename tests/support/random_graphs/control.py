"""Steps whose course depends on the data: branches, loops, and selections of unknown length."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from support.random_graphs import layers
from support.random_graphs.draft import require

_SMOOTH = (layers.activation, layers.with_constant, layers.along_axis, layers.residual_block, layers.squeeze_and_excite)


def _body(d, x):
    """The nodes of a few steps that keep the shape, their constants, and their result."""
    first, other = len(d.nodes), d.twin(x)
    y = d.pick(*_SMOOTH, branch, loop)(d, x)
    y = d.node(d.pick("Add", "Max", "Mean"), y[-1] if isinstance(y, list) else y, other)
    require(y.shapes == x.shapes)
    nodes, d.nodes[first:] = d.nodes[first:], []
    stored = {name: d.constants.pop(name) for node in nodes for name in node.input if name in d.constants}
    return nodes, [numpy_helper.from_array(array, name) for name, array in stored.items()], y


def _captured(d, x):
    return [x, *(y for y in d.tensors if (y.dtype, y.shapes) == (x.dtype, x.shapes))]


def _info(name, kind=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, kind, shape)


def branch(d, x):
    require(x.arrays[0].size)
    largest, threshold = d.node("ReduceMax", x, keepdims=0), np.float32(x.arrays[0].max() + d.pick(-0.05, 0.05))
    d.keep_clear(largest.elements - threshold, x)
    holds, graphs = d.node("Greater", largest, threshold), {}
    for name in ("then_branch", "else_branch"):
        nodes, stored, y = _body(d, x)
        graphs[name] = helper.make_graph(nodes, name, [], [_info(y.name)], stored)
    return d.node("If", holds, captured=_captured(d, x), **graphs)


def loop(d, x):
    had_jumps, d.has_jumps = d.has_jumps, False
    carried = replace(x, name=d.fresh_name("carried"))
    nodes, stored, y = _body(d, carried)
    require(not d.has_jumps)  # only the first trip was kept clear of them
    d.has_jumps = had_jumps
    trip, go, goes_on, scanned = map(d.fresh_name, ("trip", "go", "goes_on", "scanned"))
    nodes += [helper.make_node("Identity", [go], [goes_on]), helper.make_node("Neg", [y.name], [scanned])]
    inputs = [_info(trip, TensorProto.INT64, ()), _info(go, TensorProto.BOOL, ()), _info(carried.name)]
    outputs = [_info(goes_on, TensorProto.BOOL, ()), _info(y.name), _info(scanned)]
    body = helper.make_graph(nodes, "body", inputs, outputs, stored)
    return d.node_of_many(2, "Loop", d.between(1, 3), True, x, captured=_captured(d, x), body=body)[::-1]


def selection(d, x):
    """It ends in a sum, so that later steps meet only lengths that follow from the inputs' shapes."""
    require(x.rank > 1)
    axis = d.axis(x) % x.rank
    others = [other for other in range(x.rank) if other != axis]
    totals = d.node("ReduceSum", x, others, keepdims=0)
    require(totals.elements.size and not totals.has_nan)
    threshold = np.float32(np.median(totals.elements) - 0.01)
    d.keep_clear(totals.elements - threshold, totals)
    chosen = d.node("Greater", totals, threshold)
    if d.chance(0.5):
        y = d.node("Compress", x, chosen, axis=axis)
    else:
        y = d.node("Gather", x, d.node("Squeeze", d.node("NonZero", chosen), [0]), axis=axis)
    y = d.node(d.pick("Tanh", "Abs", "Softmax"), y)
    return d.node("ReduceSum", d.node("Concat", y, x, axis=axis) if d.chance(0.5) else y, [axis])


STEPS = {branch: 3, loop: 3, selection: 1.5}

import numpy as np
import pytest
from support.graph_models import Net, checked, names

from weebill.ir import ops
from weebill.ir.graph import TensorType, dims
from weebill.passes.simplify import simplify


def gather(indices, axis=2):
    return lambda b, x: b.add(ops.Gather(axis), x, b.constant(indices))


def nested_concat(b, x):
    return b.concat([b.concat([x, b.map("neg", x)], 1), b.slice(x, 1, 0, 0), x], 1)


def channel_split(b, x):
    return b.select(b.reshape(x, (*x.shape[:3], 3, 2)), 4, 1)


CASES = {
    "neutral": (lambda b, x: b.map("max", b.map("add", b.map("mul", x, 1), 0), -np.inf), []),
    "zero minus": (lambda b, x: b.map("sub", 0, x), ["sub"]),
    "same cast": (lambda b, x: b.add(ops.Cast(x.dtype), x), []),
    "no padding": (lambda b, x: b.pad(x, [(0, 0)] * 4), []),
    "whole slice": (lambda b, x: b.add(ops.Slice(1, 0, 4), x), []),
    "duplicate": (lambda b, x: b.map("sub", b.map("max", x, 2), b.map("max", x, 2)), ["max", "sub"]),
    "no duplicate": (lambda b, x: b.map("sub", b.map("max", x, 2), b.map("max", x, 3)), ["max", "max", "sub"]),
    "reshapes": (lambda b, x: b.reshape(b.reshape(x, (-1, 6)), (-1, 4)), ["Reshape"]),
    "transposes": (lambda b, x: b.move_axis(b.move_axis(x, 1, 3), 2, 0), ["Transpose"]),
    "unit transpose": (lambda b, x: b.move_axis(b.slice(x, 1, 2, 1), 1, 3), ["Slice", "Reshape"]),
    "around reshape": (lambda b, x: b.move_axis(b.reshape(b.move_axis(x, 3, 1), (-1, 6, 20)), 1, 2), ["Reshape"]),
    "slices": (lambda b, x: b.slice(b.slice(x, 3, 5, 3, -2), 3, 1, 2), ["Slice"]),
    "slice of concat": (lambda b, x: b.slice(b.concat([x, b.map("neg", x)], 1), 1, 4, 4), ["neg"]),
    "off the boundary": (lambda b, x: b.slice(b.concat([x, x], 1), 1, 3, 4), ["Concat", "Slice"]),
    "concat of slices": (lambda b, x: b.concat([b.slice(x, 1, 0, 1), b.slice(x, 1, 1, 3)], 1), []),
    "nested concat": (nested_concat, ["neg", "Concat"]),
    "channel split": (channel_split, ["Slice"]),
    "even gather": (gather([-1, 2, 0]), ["Slice"]),
    "uneven gather": (gather([0, 1, 3]), ["Gather"]),
    "square": (lambda b, x: b.map("pow", x, 2), ["mul"]),
    "root": (lambda b, x: b.map("pow", b.map("abs", x), 0.5), ["abs", "sqrt"]),
    "division": (lambda b, x: b.map("mul", b.map("div", x, 7), 3), ["mul"]),
    "division before floor": (lambda b, x: b.map("floor", b.map("div", x, 7)), ["div", "floor"]),
    "pool of one": (lambda b, x: b.pool(x, ops.AveragePool, 1, 1), []),
    "whole mean": (lambda b, x: b.pool(b.slice(x, 2, 0, 4), ops.AveragePool, 4), ["Slice", "Reduce"]),
    "whole max": (lambda b, x: b.pool(b.slice(x, 2, 0, 4), ops.MaxPool, 4), ["Slice", "Reduce"]),
    "constant matrix": (lambda b, x: b.add(ops.MatMul(), x, b.random(1, 1, 6, 3)), ["Conv"]),
}


@pytest.mark.parametrize("batch", [2, dims.symbol("n")])
@pytest.mark.parametrize("case", CASES)
def test_rule(case, batch):
    (build, expected), b = CASES[case], Net()
    assert names(checked(b.done(build(b, b.data(batch, 4, 5, 6))), simplify)) == expected


@pytest.mark.parametrize(
    ("rows", "expected"), [(2, "Slice"), (dims.symbol("n") + 1, "Slice"), (dims.symbol("n"), "Gather")]
)
def test_the_last_row_is_a_slice_unless_there_may_be_none(rows, expected):
    b = Net()
    x = b.data(rows, 4) if rows == 2 else b.pad(b.data(dims.symbol("n"), 4), [(0, rows - dims.symbol("n")), (0, 0)], 0)
    assert names(checked(b.done(gather([-1], 0)(b, x)), simplify))[-1] == expected


def test_a_neutral_constant_that_broadcasts_stays():
    b = Net()
    assert names(checked(b.done(b.map("mul", b.data(1, 4), np.ones((3, 4)))))) == ["mul"]


def test_dequantized_constants_fold():
    b = Net()
    weights = b.map("neg", b.transpose(b.dequantize(b.codes(3, 4), 0.1, 5), (1, 0)))
    assert names(checked(b.done(b.map("add", b.data(4, 3), weights)))) == ["add"]


def test_custom_operators_are_never_shared():
    b = Net()
    x, noise = b.data(3), ops.Custom("noise", (TensorType(np.dtype(np.float32), (3,)),))
    assert names(simplify(b.done(b.add(noise, x), b.add(noise, x)))) == ["Custom", "Custom"]


def test_a_node_stays_if_only_its_length_is_used():
    b = Net()
    indices, count = b.add_many(ops.NonZero(), b.map("less", b.data(9), 0))
    length = b.sizes(b.trim(indices, 0, count).shape)
    assert names(checked(b.done(length))) == ["less", "NonZero", "Trim", "Dims"]


@pytest.mark.parametrize("function", ["floor", "ceil", "round"])
def test_a_division_stays_if_a_tie_can_reach_a_rounding(function):
    net = Net()
    shifted = net.map("sub", net.map("div", net.data(2, 3), 7), 0.5)
    assert "div" in names(checked(net.done(net.map(function, net.map("max", net.reshape(shifted, [6]), -9)))))


@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 3)])
def test_an_integer_product_with_a_constant_is_a_dense_layer(dtype, zero):
    b = Net()
    y = b.add(ops.MatMul((-5, zero)), b.data(2, 4, 30, dtype=np.int8), b.codes(1, 30, 7, dtype=dtype))
    assert names(checked(b.done(y), simplify)) == ["Conv"]

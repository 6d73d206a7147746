"""Operators whose sizes come from a tensor's values. One session takes each value in turn, and onnxruntime judges."""

import numpy as np
import pytest
from support.onnx_models import Input, assert_close, floats, load, parse, reference, refusals, weights
from support.running import run_in_turn

from weebill.ir.graph import dims

X = weights(2, 3, 4, 5)
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "first": [0],
    "unit": [1],
    "minus": [-1],
    "ones": floats(1, 1),
    "w": weights(2, 3, 1, 1),
}
ALL_MODES = ('mode="nearest"', 'mode="linear"', 'mode="cubic"', 'coordinate_transformation_mode="asymmetric"')

# The nodes, and the values that the input `n` takes.
CASES = {
    "range": ("y = Range(zero, n, one)", [3, 700, 0, -2, 3]),
    "range of all three": (
        "a, b, c = Split<num_outputs=3>(n)  y = Range(a, b, c)",
        [[1, 9, 3], [9, 1, -2], [1, 9, -1]],
    ),
    "range of floats": ("a, b, c = Split<num_outputs=3>(n)  y = Range(a, b, c)", [[1.0, 2.1, 0.25], [3.0, 1, -0.7]]),
    "constant of shape": ("y = ConstantOfShape<value=int32[1]{7}>(n)", [[2, 3], [0, 4], [50, 1]]),
    "expand": ("y = Expand(x, n)", [[1, 1, 1, 1, 1], [6, 2, 1, 4, 1], [0, 1, 3, 1, 5]]),
    "tile": ("y = Tile(x, n)", [[1, 2, 1, 3], [1, 1, 1, 1], [2, 0, 1, 1]]),
    "reshape": ("y = Reshape(x, n)", [[6, 4, 5], [0, -1, 2], [-1, 0, 0], [1, 1, 120]]),
    "reshape beside -1": ("s = Concat<axis=0>(minus, n)  y = Reshape(x, s)", [[4], [0], [120]]),
    "pad": ("y = Pad(x, n)", [[0, 0, 1, 2, 0, 1, 0, 3], [0, 0, -1, 2, 0, 0, 1, -3], [0] * 8]),
    "reflect": ('y = Pad<mode="reflect">(x, n, , minus)', [[1, 2], [4, 0], [0, 0]]),
    "split": ("a, b = Split<axis=3>(x, n)  y = Concat<axis=3>(b, a)", [[1, 4], [5, 0]]),
    "one hot": ("i = Shape(x)  v = Constant<value_floats=[0.5, 2.0]>()  y = OneHot(i, n, v)", [6, 4, 30]),
    "top k": ("y, i = TopK(x, n)", [[1], [5], [2]]),
    **{
        f"resize to sizes, {mode}": (
            f"s = Shape<end=2>(x)  t = Concat<axis=0>(s, n)  r = Resize<{mode}>(x, , , t)  y = Conv(r, w)",
            [[8, 7], [3, 5], [4, 5]],
        )
        for mode in ALL_MODES
    },
    **{
        f"resize by scales, {mode}": (
            f"t = Concat<axis=0>(ones, n)  r = Resize<{mode}>(x, , t)  y = Conv(r, w)",
            [[2.0, 1.5], [0.75, 1.0]],
        )
        for mode in ALL_MODES
    },
    "a slice of a range": ("r = Range(zero, n, one)  m = Mod(r, n)  z = NonZero(m)  y = Add(z, n)", [5, 90, 1]),
    "two in a row": ("r = Range(zero, n, one)  s = ReduceSum<keepdims=0>(r)  y = Range(zero, s, one)", [5, 40, 0, 5]),
    "in a branch": (
        """c = Less(one, n)  y = If(c) <
            then_branch = a () => (t) { r = Range(zero, n, one)  t = Mul(r, r) },
            else_branch = b () => (e) { e = Concat<axis=0>(unit, minus) }>""",
        [5, 0, 300, 1, 2],
    ),
    "in a loop": (
        """y, z = Loop(n, , zero) <body = a (int64 i, bool go, int64 sum) => (on, next, row) {
            r = Range(zero, i, one)  row = ReduceSum<keepdims=0>(r)  next = Add(sum, row)  on = Identity(go) }>""",
        [4, 0, 150],
    ),
}


def model_of(body, value):
    return parse(body, {"x": X.shape, "n": Input(value.shape, value.dtype)}, CONSTANTS)


@pytest.mark.parametrize(("body", "values"), CASES.values(), ids=CASES)
def test_it_matches_onnxruntime(body, values):
    values = np.array(values)
    values = values.astype(np.float32) if values.dtype.kind == "f" else values
    model, feeds = model_of(body, values[0]), [{"x": X, "n": np.asarray(value)} for value in values]
    graph = load(model)
    assert refusals(graph) == []
    for outputs, feed in zip(run_in_turn(graph, feeds), feeds, strict=True):
        assert_close(outputs.values(), reference(model, feed))


def test_sizes_beside_the_data_stay_fixed_and_equal_values_share_a_size():
    body = """
        v = Unsqueeze(n, first)  s = Concat<axis=0>(v, minus, minus, minus, minus)
        same = Equal(s, minus)  t = Where(same, unit, s)  zeros = ConstantOfShape(v)  e = Expand(x, t)
        y = Einsum<equation="a,abcde->abcde">(zeros, e)
    """
    (size, *rest) = load(model_of(body, np.array(3))).outputs["y"].shape
    assert len(dims.counts([size])) == 1 and tuple(rest) == X.shape


def test_a_loop_whose_shapes_the_data_changes_is_refused():
    body = """y = Loop(n, , unit) <body = a (int64 i, bool go, int64[] old) => (on, new) {
        new = Range(zero, i, one)  on = Identity(go) }>"""
    ((_, kind, reason),) = refusals(load(model_of(body, np.array(3))))
    assert kind == "Loop" and "from trip to trip" in reason

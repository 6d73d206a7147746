"""Sizes that come from a tensor's values, and random numbers."""

import numpy as np
import pytest
from support.running import run_in_turn
from support.tflite_models import Op, Subgraph, Tensor, cases, check, const, read


def sizes(*shape, span=(1, 4)):
    return Tensor(shape, "int32", span=span)


def floats():
    return Tensor(None)


@cases(
    {
        "range": Op("RANGE", [sizes(span=(-5, 5)), sizes(span=(9, 30)), sizes()]),
        "range of floats": Op("RANGE", [const(0.5), Tensor((), span=(1, 9)), const(0.75)]),
        "fill": Op("FILL", [sizes(3), Tensor(())], floats()),
        "tile": Op("TILE", [Tensor((2, 3)), sizes(2)]),
        "broadcast": Op("BROADCAST_TO", [Tensor((1, 1)), sizes(3)]),
        "pad": Op("PAD", [Tensor((2, 3)), sizes(2, 2, span=(0, 3))]),
        "resize": Op("RESIZE_BILINEAR", [Tensor((1, 3, 3, 2)), sizes(2, span=(2, 9))]),
        "top k": Op("TOPK_V2", [Tensor((2, 9)), sizes()], [floats(), Tensor(None, "int32")]),
        "one hot": Op("ONE_HOT", [sizes(5), sizes(), const(2.0), const(0.5)], floats(), axis=-1),
    }
)
def test_it_matches_litert(model, tmp_path):
    check(model, tmp_path, runs=3)


def test_the_data_may_say_which_size_of_a_reshape_is_the_rest(tmp_path):
    graph = read(Op("RESHAPE", [Tensor((4, 6)), sizes(2)]), tmp_path)
    x, shape = (x.name for x in graph.inputs)
    feeds = [{x: np.zeros((4, 6), np.float32), shape: np.int32(given)} for given in ([-1, 8], [2, -1], [24, 1])]
    assert [y.shape for outputs in run_in_turn(graph, feeds) for y in outputs.values()] == [(3, 8), (2, 12), (24, 1)]


@pytest.mark.parametrize(
    ("kind", "mean", "deviation"), [("RANDOM_UNIFORM", 0.5, 12**-0.5), ("RANDOM_STANDARD_NORMAL", 0, 1)]
)
def test_random_numbers_have_their_moments(kind, mean, deviation, tmp_path):
    graph = read(Subgraph(Op(kind, [sizes(2)], floats())), tmp_path)
    ((y,),) = (outputs.values() for outputs in run_in_turn(graph, [{graph.inputs[0].name: np.int32([100, 200])}]))
    assert y.shape == (100, 200)
    np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.03)


def test_multinomial_draws_only_what_is_possible(tmp_path):
    graph = read(Op("MULTINOMIAL", [Tensor((1, 3)), const(50)], Tensor(None, "int64")), tmp_path)
    (outputs,) = run_in_turn(graph, [{graph.inputs[0].name: np.float32([[1, -np.inf, 1]])}])
    assert [set(y.flat) for y in outputs.values()] == [{0, 2}]

"""Weights that 16 bits hold exactly stay 16 bits, where their layer waits for memory."""

import numpy as np
import pytest
from support.graph_models import Net

import weebill
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator
from weebill.passes.narrow_weights import narrow_exact_weights

N = dims.symbol("n")


def rounded(weights, kind):
    if kind == "bfloat16":
        return (weights.view(np.uint32) & 0xFFFF0000).view(np.float32)
    return weights.astype(kind).astype(np.float32)


def scaled_layer(kind, rows=1, outputs=64, depth=80, last=None):
    """The scale would make the weights inexact, if it were folded into them."""
    net = Net()
    weights = rounded(net.rng.standard_normal((outputs, depth), np.float32), kind)
    weights[-1, -1] = last or weights[-1, -1]
    x = net.map("mul", net.data(rows, depth), net.random(1, depth))
    return net.done(net.add(ops.Conv(), x, net.constant(weights), net.random(outputs)))


def stored_type(graph):
    return graph.nodes[-1].inputs[1].dtype


@pytest.mark.parametrize(("kind", "stored"), [("float16", "float16"), ("bfloat16", "uint16"), ("float32", "float32")])
@pytest.mark.parametrize("rows", [1, 8, N])
def test_the_weights_keep_their_values(kind, stored, rows):
    graph = scaled_layer(kind, rows)
    narrowed = narrow_exact_weights(graph, 8, 0)
    assert stored_type(narrowed) == stored
    feed = {"x0": np.eye(80, dtype=np.float32)[: 80 if rows is N else rows]}
    assert np.array_equal(Evaluator(narrowed).run(feed)["y0"], Evaluator(graph).run(feed)["y0"])


@pytest.mark.parametrize("last", [1 + 2**-11, 65600, 2**-25])
def test_one_inexact_weight_keeps_float32(last):
    assert stored_type(narrow_exact_weights(scaled_layer("float16", last=last), 8, 0)) == "float32"


def test_layers_that_do_not_wait_for_memory_keep_float32():
    assert stored_type(narrow_exact_weights(scaled_layer("float16", rows=9), 8, 0)) == "float32"
    assert stored_type(narrow_exact_weights(scaled_layer("float16", rows=9 * N), 8, 0)) == "float32"
    assert stored_type(narrow_exact_weights(scaled_layer("float16"), 8, 64 * 80 * 4)) == "float32"
    assert stored_type(narrow_exact_weights(scaled_layer("float16", outputs=4), 8, 0)) == "float32"


def test_the_file_is_half_as_large_and_gives_the_same():
    graph = scaled_layer("float16", N, 1024, 576)
    model = weebill.compile(graph, target="rk3588")
    assert len(bytes(model)) < 1.02 * 1024 * 576 * 2
    for rows in (0, 1, 7):
        feed = {"x0": np.random.default_rng(rows).standard_normal((rows, 576), np.float32)}
        np.testing.assert_allclose(weebill.Session(model).run(feed)["y0"], Evaluator(graph).run(feed)["y0"], 0, 1e-4)

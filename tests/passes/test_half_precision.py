import numpy as np
import pytest

import weebill
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.graph.verify import verify
from weebill.ir.ops.builder import Builder
from weebill.passes.half_precision import use_half_precision


def dense(b, name, x, weights):
    b.source = name
    return b.add(ops.Conv(), x, b.constant(weights, np.float32), b.constant(np.zeros(len(weights)), np.float32))


def in_halves(graph):
    return [n.name for n in graph.nodes if n.output.dtype == np.float16 and not isinstance(n.op, ops.Cast)]


def test_only_the_ends_of_a_chain_are_cast():
    b, rng = Builder(), np.random.default_rng(0)
    hidden = dense(b, "first", b.input("x", np.float32, (3, 8)), rng.normal(size=(8, 8)))
    b.source = "activation"
    y = dense(b, "second", b.map("silu", hidden), rng.normal(size=(4, 8)))
    b.source = "softmax"
    graph = b.finish({"y": b.add(ops.Softmax(1), y)})
    half = use_half_precision(graph)
    verify(half)
    assert in_halves(half) == ["first", "activation", "second"]
    assert sum(isinstance(node.op, ops.Cast) for node in half.nodes) == 2
    feed = {"x": rng.normal(size=(3, 8)).astype(np.float32)}
    got, wanted = (Evaluator(g).run(feed)["y"] for g in (half, graph))
    np.testing.assert_allclose(got, wanted, atol=1e-2, equal_nan=False, strict=True)


@pytest.mark.parametrize("weights", [[[300, 300]], [[300, -300]]], ids=["the result", "a partial sum"])
def test_a_layer_that_overflows_on_a_sample_stays_in_float32(weights):
    b = Builder()
    graph = b.finish({"y": dense(b, "large", dense(b, "small", b.input("x", np.float32, (1, 2)), np.eye(2)), weights)})
    assert in_halves(use_half_precision(graph, [{"x": np.ones((1, 2))}])) == ["small", "large"]
    assert in_halves(use_half_precision(graph, [{"x": np.ones((1, 2))}, {"x": np.full((1, 2), 300)}])) == ["small"]


def test_constants_that_float16_cannot_hold_stay_in_float32():
    b = Builder()
    b.source = "epsilon"
    x = b.map("add", b.input("x", np.float32, (1, 2)), 1e-12)
    graph = b.finish({"y": dense(b, "huge", dense(b, "plain", x, np.eye(2)), [[1e5, 1]])})
    assert in_halves(use_half_precision(graph)) == ["plain"]


def test_samples_save_a_compiled_model_from_overflow():
    b = Builder()
    graph = b.finish({"y": dense(b, "large", b.input("x", np.float32, (1, 2)), [[300, 300]])})
    feed = {"x": np.full((1, 2), 300, np.float32)}
    assert np.isinf(weebill.Session(weebill.compile(graph, precision="fp16")).run(feed)["y"]).all()
    assert weebill.Session(weebill.compile(graph, precision="fp16", samples=[feed["x"]])).run(feed)["y"] == 180000


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"precision": "bf16"}, "precision must be"),
        ({"precision": "fp16", "target": "rpi4"}, "no float16 arithmetic"),
        ({"samples": [{"x": np.ones((1, 2))}]}, "samples are for"),
        ({"precision": "fp16", "samples": 3}, "list of feeds"),
        ({"precision": "fp16", "samples": [{"y": np.ones((1, 2))}]}, "an array for input 'x'"),
        ({"precision": "fp16", "samples": [{"x": np.ones(2)}]}, r"shape \[1, 2\]"),
        ({"precision": "fp16", "samples": [{"x": np.full((1, 2), np.nan)}]}, "NaN"),
    ],
)
def test_bad_options(keywords, message):
    b = Builder()
    graph = b.finish({"y": dense(b, "only", b.input("x", np.float32, (1, 2)), np.eye(2))})
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(graph, **keywords)

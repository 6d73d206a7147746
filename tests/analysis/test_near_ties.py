"""Rounding may tip a near tie, which `compare` must blame on nothing. A true fault there must still be named."""

from dataclasses import replace

import numpy as np
import pytest
from support.executors import chip
from support.onnx_models import load, parse

import weebill
from weebill.analysis.comparison.driver import Comparer
from weebill.analysis.comparison.report import verdict
from weebill.execution.reference import NumpyExecutor
from weebill.ir import ops
from weebill.passes import pipeline

COUNT = 40
SCORES = np.float32([[0.5] * 4 + [0.9, 0.1, 0.8] + list(np.linspace(0.15, 0.45, COUNT - 7))])
FEED = {"x": SCORES}
TIPPED = np.float32([1 + 3e-7 * np.minimum(np.arange(COUNT), 3)])  # ranks the four equal scores the other way
CONSTANTS = {
    "gain": np.ones((1, COUNT), np.float32),
    "table": np.random.default_rng(0).normal(size=(COUNT, 3)).astype(np.float32),
    "boxes": np.float32([[[index // 2 * 3, 0, index // 2 * 3 + 2, 1 + index % 2 / 4] for index in range(COUNT)]]),
    "k": np.int64([4]),
    "first": np.int64([1]),
    "shape": np.int64([1, 1, COUNT]),
    "column": np.int64(2),
    "limit": np.int64([20]),
    "overlap": np.float32([0.5]),
    "half": np.float32([0.5]),
    "inf": np.float32(-np.inf),
}
PICK = "[pick] y = Gather(table, i)"
BODIES = {
    "TopK": f"[decide] v, i = TopK(s, k) {PICK}",
    "ArgMax": f"m = Less(s, limited) t = Where(m, s, zero) [decide] i = ArgMax<axis = 1>(t) {PICK}",
    "NonZero": f"[decide] m = Greater(s, half) n = NonZero(m) i = Gather(n, first) {PICK}",
    "mask": "[decide] m = Greater(s, half) [pick] y = Where(m, s, inf)",
    "Floor": "d = Div(half, s) [decide] f = Floor(d) [pick] y = Mul(f, f)",
    "NMS": "r = Reshape(s, shape) [decide] n = NonMaxSuppression(boxes, r, limit, overlap) "
    f"i = Gather<axis = 1>(n, column) {PICK}",
}


def network(kind, old="", new="", **changes):
    body = f"[scale] s = Mul(x, gain) {BODIES[kind]}".replace(old, new)
    constants = CONSTANTS | {"limited": np.float32(0.7), "zero": np.float32(0)} | changes
    return parse(body, {"x": SCORES.shape}, {name: array for name, array in constants.items() if name in body})


@pytest.mark.parametrize("form", ["sources", "source and file", "files"])
@pytest.mark.parametrize("kind", BODIES)
def test_a_near_tie_is_no_fault(kind, form):
    a, b = network(kind, gain=np.float32([1 - 1e-7 * (1 + np.arange(COUNT) // 9)])), network(kind, gain=TIPPED)
    a, b = weebill.compile(a) if form == "files" else a, b if form == "sources" else weebill.compile(b)
    report = weebill.compare(a, b, FEED)
    assert report.outputs[0].error > 0.03
    assert (report.first_difference, report.outputs[0].fault) == (None, None)
    assert report.near_ties and "Near ties" in verdict(report)[1]
    assert form != "sources" or report.near_ties == ["decide"]


@pytest.mark.parametrize(
    ("kind", "edit", "changes", "node"),
    [
        ("TopK", ("TopK", "TopK<largest = 0>"), {}, "decide"),
        ("ArgMax", ("ArgMax", "ArgMin"), {}, "decide"),
        ("NonZero", (), {"half": np.float32([0.44])}, "decide"),
        ("mask", ("Greater", "Less"), {}, "decide"),
        ("NMS", (), {"overlap": np.float32([0.9])}, "decide"),
        *[(kind, (), {"table": -CONSTANTS["table"]}, "pick") for kind in ("TopK", "ArgMax", "NMS")],
        *[(kind, (), {"gain": TIPPED * np.float32([1.02] + [1] * (COUNT - 1))}, "scale") for kind in BODIES],
    ],
)
def test_a_true_fault_beside_a_near_tie(kind, edit, changes, node):
    spoiled = network(kind, *edit, **{"gain": TIPPED} | changes)
    assert weebill.compare(network(kind), spoiled, FEED).first_difference == node


def test_rounding_inside_a_layer_excuses_no_wrong_weight():
    def run(graph, feed):
        return NumpyExecutor(load(model(1.2))).run(feed)

    def model(factor):
        weights = np.float32(factor * np.random.default_rng(1).normal(size=(400, 50)))
        constants = {"w": weights, "steps": np.float32(127)}
        return parse("s = Mul(x, steps) r = Round(s) [product] y = MatMul(r, w)", {"x": (1, 400)}, constants)

    assert Comparer(model(1), None, None, {}, chip(run)).run(None).first_difference == "product"


def test_another_rule_in_a_file_is_a_fault():
    a = weebill.compile(network("NMS"))
    b = weebill.compile(network("NMS", gain=TIPPED, overlap=np.float32([0.9])))
    assert weebill.compare(a, b, FEED).first_difference == "decide"


def test_errors_that_add_up_before_a_decision():
    chain = " ".join(f"[m{index}] x{index + 1} = Mul(x{index}, g{int(index == 7)})" for index in range(20))

    def model(small, large):
        constants = {"g0": np.float32(small), "g1": np.float32(large), "half": np.float32(0.505)}
        return parse(f"{chain} y = Greater(x20, half)", {"x0": SCORES.shape}, constants)

    report = weebill.compare(model(1, 1), model(1.0007, 1.0009), {"x0": SCORES})
    assert report.first_difference == "m7" and "add up" in report.reason


@pytest.mark.parametrize("kind", ["TopK", "NMS"])
@pytest.mark.parametrize(("gain", "node"), [(TIPPED, None), (TIPPED[:, ::-1] * np.float32(np.arange(COUNT)), "scale")])
def test_a_side_that_shows_only_the_output(kind, gain, node):
    def run(graph, feed):
        return NumpyExecutor(load(network(kind, gain=gain))).run(feed)

    report = Comparer(network(kind), None, None, {}, chip(run, is_exact=False)).run(FEED)
    assert report.outputs[0].error > 0.1
    assert (report.first_difference and report.culprit.covers[0]) == node


@pytest.mark.parametrize(("gain", "is_fault"), [(TIPPED, False), (np.float32([np.arange(COUNT)]), True)])
def test_a_tie_that_only_the_deployed_model_tips(monkeypatch, gain, is_fault):
    def round_otherwise(graph):
        for node in graph.nodes if len(graph.outputs) == 1 else ():
            if isinstance(node.op, ops.Map) and node.name == "scale":
                node.inputs[1] = replace(node.inputs[1], data=2 * gain)
        return graph

    monkeypatch.setattr(pipeline, "PASSES", [round_otherwise, *pipeline.PASSES])
    report = weebill.compare(network("TopK", gain=2 * CONSTANTS["gain"]), feed=FEED)
    assert report.outputs[0].error > 0.1
    assert (report.first_difference, report.near_ties) == (("scale", []) if is_fault else (None, ["decide"]))

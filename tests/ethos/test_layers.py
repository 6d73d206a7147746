"""Layers that go through Vela and the stand-in for the NPU, against their NumPy meaning."""

import numpy as np
import pytest
from support.cases import Sketch
from support.ethos import StandInExecutor
from support.ethos_cases import FAMILIES, computed, conv, image, rule, sketched
from support.tflite_models import Op, Tensor, pack

from weebill.backends.ethos import operators, rewrites, vela
from weebill.backends.ethos.partition import Partition
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.passes.pipeline import optimize


def assert_same(got, wanted):
    assert list(got) == list(wanted)
    for name, array in wanted.items():
        np.testing.assert_array_equal(got[name], array, name, strict=True)


@pytest.mark.parametrize(
    ("target", "optimize", "names"),
    [
        ("ethos-u55-128", "speed", FAMILIES),
        ("ethos-u85-256", "speed", FAMILIES),
        ("ethos-u65-512", "speed", ["convolutions", "tables", "softmaxes"]),
        ("ethos-u55-32", "memory", ["chains", "neighbours"]),
    ],
)
def test_every_family_is_wholly_on_the_npu(target, optimize, names):
    graph, feed = sketched(names, 1)
    npu, wanted = StandInExecutor(graph, target, optimize=optimize), Evaluator(graph).run(feed)
    assert (npu.report.parts, npu.report.cpu_layers) == (1, [])
    assert np.mean([len(np.unique(array)) > 2 for array in wanted.values()]) > 0.9
    assert_same(npu.run(feed), wanted)


def test_a_u85_with_more_tables_in_a_cascade_than_slots():
    s = Sketch(0)
    x, finish = image(s, 1, 64, 8, 1), ops.Requantization("double", np.array(2**-9), 0, -128, 127, np.dtype(np.int8))
    for _ in range(10):
        bias = s.constant(np.zeros(16, np.int32))
        x = s.add(ops.Conv(requantization=finish), x, s.codes(16, x.shape[3]), bias)
        x = s.add(ops.Table(s.codes(256).data), x)
    graph = s.done(conv(s, x, 1, ()))
    assert_same(StandInExecutor(graph, "ethos-u85-256", optimize="memory").run(s.feed), Evaluator(graph).run(s.feed))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_rewrites_keep_the_bytes(name):
    for seed in range(10, 14):
        graph, feed = sketched([name], seed)
        rewritten = rewrites.for_vela(optimize(graph))
        assert_same(Evaluator(rewritten).run(feed), Evaluator(graph).run(feed))
        for window in (node.op for node in rewritten.nodes if isinstance(node.op, ops.Conv)):
            assert len(window.strides) == 2 and max(window.strides) <= 3


def _computed_weights(s):
    op = ops.Conv(requantization=rule(s, 9000, np.int8))
    return s.add(op, image(s, 2, 4), image(s, 3, 4), s.constant(np.zeros(3, np.int32)))


def _with_rule(s, x, **changes):
    node = conv(s, x).producer
    finish = ops.Requantization(**vars(node.op.requantization) | changes)
    return s.add(ops.Conv(**node.op.attributes | {"requantization": finish}), *node.inputs)


def _wide_weights(s):
    op, weights = ops.Conv(requantization=rule(s, 9000, np.int8)), s.constant([[-200, 200]], np.int16)
    return s.add(op, image(s, 3, 2), weights, s.constant([0], np.int32))


REFUSED = {
    "the NPU has no floats": lambda s: s.conv(s.data(1, 4, 4, 2), 3),
    "does not do that in int64": lambda s: s.reduce("argmax", image(s, 3, 5), [1]),
    "its weights are computed": _computed_weights,
    "more than 8 bits": _wide_weights,
    "rounds otherwise than ONNX": lambda s: _with_rule(s, image(s, 1, 4, 4, 2), rounding="float"),
    "rounds otherwise than its source": lambda s: _with_rule(
        s, image(s, 1, 4, 4, 2, dtype=np.int16), rounding="double"
    ),
    "int16 has no zero point of 5": lambda s: _with_rule(s, image(s, 1, 4, 4, 2, dtype=np.int16), zero=5),
    "its multiplier exactly": lambda s: _with_rule(s, image(s, 1, 4, 4, 2), scale=s.rng.uniform(0.01, 0.02, 5)),
    "a padded window": lambda s: s.pool(image(s, 1, 20, 20, 2), ops.AveragePool, 7, 1, 3),
    "it is dilated": lambda s: s.add(ops.MaxPool((1, 1), (2, 2), ((0, 0),) * 2, (2, 2)), image(s, 1, 5, 5, 2)),
    "some whole factors": lambda s: s.add(ops.Resize((7, 7), "linear_q10", "half_pixel"), image(s, 1, 4, 4, 2)),
    "it runs backwards": lambda s: s.flip(image(s, 4, 4), 0),
    "too little work": lambda s: s.table(image(s, 4, 4)),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_would_differ_stays_on_the_cpu(reason):
    s = Sketch(0)
    partition = Partition(s.done(REFUSED[reason](s)))
    assert partition.parts() == [] and all(reason in found for found in partition.reasons.values())


def test_a_product_gets_the_neighbouring_multiplier_that_has_its_bytes(tmp_path):
    """Vela's own, which is the nearest float32, gives another code for some pair of these."""
    codes = np.arange(-128, 128).astype(np.int8)
    feed = {"t0": codes.reshape(1, 256, 1, 1), "t1": codes.reshape(1, 1, 256, 1)}
    products = np.outer(codes.astype(int) + 128, codes.astype(int) + 128)
    for left in np.linspace(0.031, 0.032, 4000).astype(np.float32):
        exact = float(left) * float(np.float32(0.07)) / float(np.float32(0.6))
        ours, nearest = (
            ops.Requantization("double", np.array(x), -128, -128, 127, codes.dtype)
            for x in (exact, float(np.float32(exact)))
        )
        if (ours.apply(products[200:]) != nearest.apply(products[200:])).any():
            break
    else:
        pytest.fail("no scale tells them apart")
    factors = Tensor((1, 256, 1, 1), "int8", left, -128), Tensor((1, 1, 256, 1), "int8", 0.07, -128)
    (path := tmp_path / "product.tflite").write_bytes(
        pack(Op("MUL", factors, Tensor((1, 256, 256, 1), "int8", 0.6, -128)))
    )
    (result,) = StandInExecutor(path).run(feed).values()
    np.testing.assert_array_equal(result.reshape(256, 256), ours.apply(products))


def _three_layers():
    s = Sketch(0)
    x = computed(s, 1, 6, 6, 4)
    s.source = "tall"  # of which only the pooling is refused
    x = s.concat([x] * 50, 1)
    x = s.add(ops.MaxPool((1, 1), (1, 1), ((0, 0),) * 2, (299, 1)), x)
    s.source = "last"
    return s.done(conv(s, x)), s.feed


def test_a_layer_that_vela_refuses_goes_to_the_cpu():
    graph, feed = _three_layers()
    npu = StandInExecutor(graph)
    assert npu.report.parts == 2 and [(row.source, row.operator) for row in npu.report.cpu_layers] == [
        ("tall", "MaxPool")
    ]
    assert npu.report.cpu_layers[0].reason.startswith("Vela refuses its MAX_POOL_2D: ")
    assert_same(npu.run(feed), Evaluator(graph).run(feed))


def test_a_layer_on_which_vela_fails_is_found_by_halves(monkeypatch):
    def broken(file, node, op, x):
        return file.add("MAX_POOL_2D", [file.read(x)], np.dtype(np.int16), node.output.shape, file.label(x))

    monkeypatch.setitem(operators._RULES, ops.AveragePool, broken)
    s = Sketch(0)
    graph = s.done(s.pool(computed(s, 1, 6, 6, 4), ops.AveragePool))
    npu = StandInExecutor(graph)
    (row,) = npu.report.cpu_layers
    assert row.operator == "AveragePool" and row.reason.startswith("Vela fails on it: ")
    assert_same(npu.run(s.feed), Evaluator(graph).run(s.feed))


def test_a_table_that_is_not_found_is_an_error(monkeypatch):
    monkeypatch.setattr(vela.Vela, "compile", lambda *_: vela.CommandStream(b"", b"other", 0, 0, [], [], 0))
    with pytest.raises(vela.Error, match="generates its tables otherwise"):
        StandInExecutor(sketched(["tables"])[0])

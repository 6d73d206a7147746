"""A tiny encoder with outlier channels keeps its answers in int8, and its attention stays fused."""

from functools import cache
from unittest import mock

import numpy as np
import pytest
from support.graph_models import Net
from support.onnx_models import reference
from support.quantizer_models import error

import weebill
from weebill import Error
from weebill.backends.cpu import reader
from weebill.formats.layers import standardized
from weebill.formats.onnx import write
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator
from weebill.program import operations
from weebill.quantizer import calibrated, smoothing

WIDTH, HEADS, WORDS, LAYERS = 32, 2, 50, 6
OUTLIERS = np.where(np.isin(np.arange(WIDTH), [3, 17]), 60, 1).astype(np.float32)


def dense(net, x, outputs, input_sizes=1):
    """As in a trained model, an outlier channel meets small weights."""
    weights = net.rng.normal(size=(outputs, x.shape[-1])) / input_sizes / x.shape[-1] ** 0.5
    return net.add(ops.Conv(), x, net.constant(weights, np.float32), net.random(outputs))


def norm(net, x):
    return (standardized(Term(net, x), [-1], 1e-5) * OUTLIERS + 2 * OUTLIERS).value


def block(net, x, bias):
    batch, length, _ = x.shape
    normal = norm(net, x)
    q, k, v = (net.reshape(dense(net, normal, WIDTH, 2 * OUTLIERS), (batch, length, HEADS, -1)) for _ in range(3))
    scores = net.add(ops.MatMul(), net.transpose(q, (0, 2, 1, 3)), net.transpose(k, (0, 2, 3, 1)))
    shares = net.add(ops.Softmax(3), net.map("add", net.map("mul", scores, 0.25), bias))
    mixed = net.transpose(net.add(ops.MatMul(), shares, net.transpose(v, (0, 2, 1, 3))), (0, 2, 1, 3))
    # The first normalization's result is also the residual, as in BERT.
    x = net.map("add", dense(net, net.reshape(mixed, x.shape), WIDTH), net.map("div", normal, OUTLIERS))
    return net.map("add", x, dense(net, net.map("gelu", dense(net, norm(net, x), 2 * WIDTH, 2 * OUTLIERS)), WIDTH))


def encoder(batch=dims.symbol("n"), length=dims.symbol("t")):  # noqa: B008
    net = Net()
    ids, mask = net.input("ids", np.int64, (batch, length)), net.input("mask", np.int64, (batch, length))
    bias = (1 - Term(net, mask).cast(np.float32)).reshape((batch, 1, 1, length)) * np.finfo(np.float32).min
    return net.done(block(net, net.add(ops.Gather(0), net.random(WORDS, WIDTH), ids), bias.value))


def sentence(rng, length):
    return {"ids": rng.integers(WORDS, size=(1, length)), "mask": np.int64([np.arange(length) < length - 2])}


def sentences(lengths):
    rng = np.random.default_rng(len(lengths))
    return [sentence(rng, length) for length in lengths]


CALIBRATION, UNSEEN = sentences(range(3, 23)), sentence(np.random.default_rng(0), 40)


@cache
def quantized(**options):
    return weebill.quantize(encoder(), CALIBRATION, **options)


@cache
def expected():
    return Evaluator(encoder()).run(UNSEEN)["y0"]


def unseen_error(model):
    return error(weebill.Session(model).run(UNSEEN)["y0"], expected())


def steps_of(model):
    return [type(op) for op in reader.read_packed(bytes(weebill.compile(model)), None).operations]


@pytest.mark.parametrize(("scales", "kind"), [("auto", operations.DynamicDense), ("static", operations.Conv)])
def test_every_layer_is_in_bytes_and_attention_stays_fused(scales, kind):
    graph = quantized(scales=scales)
    assert [layer.precision for layer in graph.report.layers] == ["int8"] * LAYERS
    assert 0 < unseen_error(graph) < 0.015 and len(graph.report.tables) == 1
    assert len(graph.report.dynamic_layers) == LAYERS * (scales == "auto")
    steps = steps_of(graph)
    assert (steps.count(kind), steps.count(operations.Attention)) == (LAYERS, 1)
    assert steps.count(operations.Range) == (LAYERS - 2) * (scales == "auto")  # queries, keys and values share one


def test_without_smoothing_the_outliers_ruin_it():
    with mock.patch.object(calibrated, "smooth", lambda graph, *_: graph):
        plain = weebill.quantize(encoder(), CALIBRATION, max_error=np.inf)
    assert unseen_error(plain) > 4 * unseen_error(quantized(scales="auto"))


def test_smoothing_keeps_the_floats_and_folds_into_a_normalization():
    graph = smoothing.smooth(encoder(), CALIBRATION, by_row=True)
    assert unseen_error(graph) < 1e-5
    widening = next(node for node in graph.nodes if isinstance(node.op, ops.Conv) and node.output.shape[-1] > WIDTH)
    scaled = widening.inputs[0].producer.inputs[0].producer
    assert scaled.inputs[0].producer.op.function == "div"  # by the deviation


def test_onnx_runs_it_and_it_comes_back_in_bytes():
    model = write(quantized(scales="auto"))
    assert error(*reference(model, UNSEEN), expected()) < 0.015
    assert steps_of(model).count(operations.DynamicDense) == LAYERS


def test_a_budget_takes_layers_out_of_int8():
    budget = quantized(scales="auto").report.error / 2
    report = weebill.quantize(encoder(), CALIBRATION, max_error=budget).report
    assert report.error <= budget and len({layer.precision for layer in report.layers}) > 1 and not report.tables


def test_a_convolutional_network_with_a_little_attention_gets_static_scales():
    net = Net()
    x = net.reshape(net.conv(net.conv(net.data(1, 4, 4, 64), 64), WIDTH), (1, 16, WIDTH))
    data = np.random.default_rng(0).normal(size=(16, 4, 4, 64)).astype(np.float32)
    source = net.done(block(net, x, net.constant(0, np.float32)))
    assert not weebill.quantize(source, data, max_error=np.inf).report.dynamic_layers


def test_a_microcontroller_gets_static_scales():
    with pytest.warns(UserWarning, match="no integer form"):
        graph = weebill.quantize(encoder(1, 8), sentences([8] * 20), target="cortex-m4")
    assert not any(isinstance(node.op, ops.Quantize) and node.inputs[1].data is None for node in graph.nodes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scales": "static", "block_size": 32}, "static scales need calibration"),
        ({"scales": "rows"}, "must be auto, static or dynamic"),
        ({"scales": "dynamic", "target": "npu"}, "use --scales static"),
        ({"scales": "dynamic", "activations": "int16"}, "use --scales static"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(Error, match=message):
        weebill.quantize(encoder(), CALIBRATION, **options)

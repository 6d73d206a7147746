"""The quantized graph is integer where it should be, and close to the float one on data that it never saw."""

from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import onnx
import pytest
from support import onnx_models
from support.decoder_models import decoder, token_feed
from support.onnx_models import load, reference
from support.quantizer_models import Named, detector, error, images, layer_types, mobile, network, noise, outputs

import weebill
from weebill import Error
from weebill.backends.cpu import panels
from weebill.formats.onnx import write
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.passes.pipeline import optimize, tidy
from weebill.quantizer import calibrated, weights
from weebill.quantizer.equalization import equalize

UNSEEN = images(8, seed=1)


@cache
def quantized(build, **options):
    return weebill.quantize(network(build), images(), **options)


def unseen_error(build, graph):
    return error(outputs(graph, UNSEEN), outputs(network(build), UNSEEN))


def integer_weights(graph):
    return [node.inputs[1].data for node in optimize(graph).nodes if isinstance(node.op, ops.Conv)]


@pytest.mark.parametrize("build", [detector, mobile])
def test_every_layer_runs_in_bytes(build):
    graph = quantized(build)
    assert set(layer_types(graph)) == {"uint8"}
    assert 0 < unseen_error(build, graph) < 0.04
    assert 0 < graph.report.error < 0.04


def test_a_classifier_reads_its_average_in_int16():
    def classifier(net, x):
        return net.conv(net.reduce("mean", net.relu(net.conv(x, 16)), (1, 2)), 10, (1, 1))

    graph = quantized(classifier)
    assert [layer.precision for layer in graph.report.layers] == ["int8", "int16"]
    assert 0 < unseen_error(classifier, graph) < 0.04


def test_scores_survive_beside_boxes():
    graph = quantized(detector)
    assert error(outputs(graph, UNSEEN)[:, 4:], outputs(network(detector), UNSEEN)[:, 4:]) < 0.04
    (output,) = graph.report.outputs
    assert (list(output.parts), len(output.channels), output.dead) == ([range(4), range(4, 24)], 24, [])
    assert "channels 4-23" in str(graph.report)
    assert (graph.report.calibrated, graph.report.held_out) == (21, 3)


@pytest.mark.parametrize("build", [detector, mobile])
@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_onnxruntime_and_the_reader_agree_with_the_graph(build, activations):
    graph = quantized(build, activations=activations)
    model = write(graph)
    onnx.checker.check_model(model, full_check=True)
    assert layer_types(load(model)) == layer_types(graph)
    ours = outputs(graph, UNSEEN)
    assert error(outputs(model, UNSEEN), ours) < 0.005
    assert error(np.concatenate([reference(model, {"x0": x[None]})[0] for x in UNSEEN]), ours) < 0.005
    makers = {node.output[0]: node.op_type for node in model.graph.node}
    assert "Transpose" not in makers.values()
    operands = [name for node in model.graph.node if node.op_type.startswith("Conv") for name in node.input]
    assert {makers[name] for name in operands} == {"DequantizeLinear"}


@pytest.mark.parametrize(("gain", "tables"), [(1, 1), (30, 0)])
def test_a_curve_is_a_table_unless_its_steps_are_coarse(gain, tables):
    graph = quantized(lambda net, x: net.conv(net.silu(net.map("mul", net.conv(x, 8), gain)), 4))
    assert sum(isinstance(node.op, ops.Table) for node in optimize(graph).nodes) == tables
    assert layer_types(graph) == ["uint8"] * 2


def test_int16_activations_are_closer():
    graph = quantized(detector, activations="int16")
    assert set(layer_types(graph)) == {"int16"}
    assert unseen_error(detector, graph) < 0.6 * unseen_error(detector, quantized(detector))


def test_int4_weights_gain_from_error_compensation():
    graph = quantized(detector, weights="int4")
    assert max(np.abs(codes).max() for codes in integer_weights(graph)) == 7

    def no_feedback(covariance, count):
        return np.arange(covariance.shape[-1]), np.zeros(covariance.shape, np.float32)

    with mock.patch.object(weights, "_error_feedback", no_feedback):
        nearest = weebill.quantize(network(detector), images(), weights="int4")
    assert unseen_error(detector, graph) < 0.8 * unseen_error(detector, nearest)


def test_pairs_of_weights_cannot_saturate():
    for codes in integer_weights(quantized(detector)):
        image = codes.reshape(len(codes), 1, 1, -1) if codes.ndim == 2 else codes
        assert all(panels.largest_pair_sum(image, joins) <= 128 for joins in (False, True))


def test_the_bias_makes_up_for_the_mean_error():
    graph, data = network(lambda net, x: net.conv(x, 8, pad=0)), images() / 4 + 3
    difference = outputs(weebill.quantize(graph, data, weights="int4"), data) - outputs(graph, data)
    assert np.abs(difference.mean((0, 2, 3))).max() < 0.25 * difference.std()


def test_the_bias_makes_up_for_an_input_that_rounds_one_way():
    graph, data = network(lambda net, x: net.conv(x, 8, pad=0)), images()
    data[:, 0] = 0.01  # less than half a step
    difference = outputs(weebill.quantize(graph, data), data) - outputs(graph, data)
    assert np.abs(difference.mean((0, 2, 3))).max() < 0.15 * difference.std()


def test_a_large_bias_survives_beside_tiny_weights():
    def build(net, x):
        tiny, bias = net.constant(np.full((2, 1, 1, 3), 1e-9), np.float32), net.constant([5, -4.5], np.float32)
        return net.conv(x, 2, (1, 1), weights=tiny, bias=bias)

    graph = quantized(build)
    assert layer_types(graph) == ["uint8"]
    np.testing.assert_allclose(outputs(graph, UNSEEN), outputs(network(build), UNSEEN), atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("activation", ["relu", "silu"])
def test_uneven_channels_are_equalised(activation):
    def build(net, x):
        x = getattr(net, activation)(net.uneven(net.conv(x, 8), 100))
        return net.uneven(net.conv(x, 8, groups=8), 1 / 100)

    graph = quantized(build, max_error=np.inf)
    with mock.patch.object(calibrated, "equalize", lambda graph, *_: graph):
        plain = weebill.quantize(network(build), images(), max_error=np.inf)
    assert layer_types(graph) == ["uint8"] * 2
    assert unseen_error(build, graph) < 0.3 * unseen_error(build, plain)


def test_equalization_follows_a_residual_stream_and_changes_nothing():
    sizes = np.geomspace(1, 100, 8)

    def build(net, x):
        def reading(x, outputs, sizes=sizes):
            weights = net.constant(net.rng.normal(size=(outputs, 1, 1, len(sizes))) / sizes / 3, np.float32)
            return net.conv(x, outputs, (1, 1), weights=weights)

        x = net.relu(net.uneven(net.conv(x, 8), 100))
        x = net.pool(net.relu(net.map("add", x, net.uneven(net.conv(net.relu(reading(x, 8)), 8), 100))))
        x = net.map("mul", x, net.map("sigmoid", reading(net.reduce("mean", x, (1, 2)), 8)))
        joined = net.concat([net.slice(x, -1, 1, 7), net.silu(net.slice(x, -1, 7, 1)), x], -1)
        return reading(joined, 4, np.r_[sizes[1:], 100, sizes])

    source = tidy(network(build))
    equalized = equalize(source, [{"x0": x[None]} for x in images()])
    assert error(outputs(equalized, UNSEEN), outputs(source, UNSEEN)) < 1e-5

    def spread(graph):
        stream = next(node.output for node in graph.nodes if isinstance(node.op, ops.MaxPool))
        return np.log(outputs(replace(graph, outputs={"y0": stream}), UNSEEN).max((0, 1, 2))[1:]).std()

    assert spread(equalized) < 0.8 * spread(source)


def uneven_input(ratio):
    """Equalization cannot even out the channels that the first layer reads."""
    sizes = np.float32([1, 1, ratio])

    def build(net, x):
        first = net.conv(x, 8, weights=net.map("div", net.random(8, 1, 1, 3), sizes), kernel=(1, 1))
        return net.conv(net.relu(net.conv(net.relu(first), 8)), 4)

    return network(build), images() * sizes[:, None, None]


def test_only_the_layer_that_one_scale_cannot_serve_is_promoted():
    graph = weebill.quantize(*uneven_input(1e6), max_error=0.03)
    assert layer_types(graph) == ["float32", "uint8", "uint8"]
    assert max(graph.report.layers, key=lambda layer: layer.sensitivity).name == "conv0"
    assert "1 of 3 layers in float: conv0" in str(graph.report)


def test_int16_is_preferred_to_float():
    graph = weebill.quantize(*uneven_input(1000), max_error=0.03)
    assert layer_types(graph) == ["int16", "uint8", "uint8"]


def test_a_budget_is_met_or_refused():
    budget = 0.6 * quantized(detector).report.error
    graph = quantized(detector, max_error=budget)
    assert graph.report.error <= budget
    assert {"uint8"} < set(layer_types(graph))
    with pytest.raises(Error, match=r"no layer can be quantized .* the limit is 1e-09: try a larger --max-error"):
        quantized(detector, max_error=1e-9)


def test_dead_channels_are_an_error():
    def build(net, x):
        return net.conv(x, 3, (1, 1), weights=net.constant(np.diag([1, 1, 1e-5])[:, None, None], np.float32))

    with pytest.raises(Error, match="killed 2 of the 3 channels of output 'y0'"):
        weebill.quantize(network(build), images() * np.float32([1, 1, 1e5])[:, None, None], max_error=np.inf)


def test_a_decoders_weighted_sum_stays_in_float():
    graph = quantized(lambda net, x: net.conv(net.add(ops.Softmax(3), net.conv(x, 16)), 1, (1, 1)))
    assert layer_types(graph) == ["uint8", "float32"]


def test_free_sizes_stay_free():
    source = network(mobile, (dims.symbol("n"), 3, dims.symbol("h"), dims.symbol("w")))
    graph = weebill.quantize(source, [*images(12), *noise(12, 3, 8, 16)])
    other = noise(2, 3, 10, 14)
    assert error(outputs(write(graph), other), outputs(source, other)) < 0.05


def test_dense_layers_with_two_inputs_and_state():
    net = Named()
    a, b, state = net.data(1, 6), net.data(1, 6), net.state("memory", np.zeros((1, 6), np.float32))
    state.next = net.map("tanh", net.conv(net.concat([a, b, state.current], 1), 6, ()))
    graph = weebill.quantize(net.done(net.conv(state.next, 4, ())), {"x0": noise(64, 6), "x1": noise(64, 6, seed=1)})
    assert layer_types(graph) == ["uint8"] * 2
    assert graph.report.error < 0.05


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": 0}, "positive number"),
        ({"max_error": np.nan}, "positive number"),
        ({"max_error": "5%"}, "positive number"),
        ({"max_loss": 1}, "between 0 and 1"),
        ({"max_loss": 0.1, "block_size": 32}, "for calibrated models"),
        ({"optimize": "size"}, "optimize must be"),
        ({"postprocess": "yolo"}, "YOLO gives"),
        ({"activations": "int4"}, "activations must be int8 or int16"),
        ({"weights": "int2"}, "weights must be int8 or int4"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Error, match=message):
        weebill.quantize(network(mobile), images(), **options)


def test_bad_models():
    with pytest.raises(Error, match="already quantized"):
        weebill.quantize(quantized(mobile), images())
    with pytest.raises(Error, match="no convolution or dense layer"):
        weebill.quantize(network(lambda net, x: net.relu(x)), images())
    with pytest.raises(Error, match="computes NaN or infinity"):
        weebill.quantize(network(lambda net, x: net.conv(net.map("log", x), 4)), images())


@pytest.mark.parametrize(("target", "dtype"), [(None, np.float32), ("cortex-m4", np.int8)])
def test_tied_state_has_one_scale(target, dtype):
    body = "a = MatMul(x, w) b = MatMul(h, r) s = Add(a, b) h_out = Sigmoid(s) y = MatMul(h_out, w)"
    constants = {"w": onnx_models.weights(8, 8), "r": onnx_models.weights(8, 8).T}
    source = onnx_models.parse(body, {"x": (1, 8), "h": (1, 8)}, constants, ["y", "h_out"])
    graph = weebill.quantize(source, noise(64, 8), state="auto", target=target)
    (state,) = graph.states
    assert (state.current.dtype, graph.report.held_out) == (dtype, 16) and graph.report.error < 0.08
    assert target is None or state.initial.tolist() == [[state.current.quantization.zero] * 8]
    exact, rounded = (weebill.Session(model) for model in (weebill.compile(source, state="auto"), graph))
    given, found = rounded.inputs["x"], rounded.outputs["y"]
    for x in noise(64, 8)[:5, None] / 2:
        codes = np.rint(x / given.scale + given.zero_point).astype(np.int8) if target else x
        y = (rounded.run({"x": codes})["y"].astype(np.float32) - found.zero_point) * (found.scale or 1)
        np.testing.assert_allclose(y, exact.run({"x": x})["y"], 0, 0.08, False)


def test_a_decoder_is_calibrated_on_one_sequence():
    feeds = [token_feed([token % 24, 5], 2 * token) for token in range(40)]
    graph = weebill.quantize(decoder(), feeds, state="auto", max_error=0.3)
    assert [state.axis for state in graph.states] == [2] * 4 and graph.report.error < 0.3

"""Integer operators keep their bytes, and QDQ models get integer ones."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from support import tflite_models
from support.graph_models import Net, random_array
from support.tflite_models import RELU, RELU6, SAME, TANH, VALID, Op, Subgraph, Tensor, variable, weights
from support.written_tflite import (
    assert_agree,
    by_meaning,
    in_litert,
    in_micro,
    in_xnnpack,
    kinds,
    operators,
    read_back,
    written,
)

import weebill
from weebill.ir import ops

IMAGE = 1, 7, 8, 4
BOTH = "int8", "int16"


def codes(dtype, shape=IMAGE, reach=6.3):
    return Tensor(shape, dtype, reach / 32768) if dtype == "int16" else Tensor(shape, dtype, reach / 128, 9)


def fixed(kind, dtype):
    return Tensor(IMAGE, dtype, *((2**-15, 0) if dtype == "int16" else (2**-7, 0) if kind == "TANH" else (2**-8, -128)))


def layer(kind, dtype, shape, result, axis=0, x=IMAGE, bias_type=None, **options):
    source, scale = codes(dtype, x), np.linspace(0.002, 0.005, shape[axis])
    matrix = (
        weights(shape, "uint8", 0.003, 77) if dtype == "uint8" else weights(shape, "int8", scale, 0, axis, (-127, 127))
    )
    bias_type = bias_type or ("int64" if dtype == "int16" else "int32")
    bias = weights([shape[axis]], bias_type, matrix.scale * source.scale, span=(-900, 900))
    inputs = [list(result), matrix, source, bias] if kind == "TRANSPOSE_CONV" else [source, matrix, bias]
    return Op(kind, inputs, codes(dtype, result, 9.1), **options)


def unary(kind, dtype, *constants, result=IMAGE, **options):
    return Op(kind, [codes(dtype), *constants], codes(dtype, result, 4.7), **options)


def moved(kind, dtype, *constants, result, **options):
    return Op(kind, [codes(dtype), *constants], codes(dtype, result), **options)


def of_each_width(dtype):
    steps, window = dict(strideH=2, strideW=2), dict(filterHeight=3, filterWidth=3, padding=SAME)
    other = codes(dtype, (1, 1, 1, 4), 2.2)
    return [
        layer("CONV_2D", dtype, (5, 3, 3, 4), (1, 4, 4, 5), padding=SAME, fusedActivationFunction=RELU6, **steps),
        layer("DEPTHWISE_CONV_2D", dtype, (1, 3, 3, 8), (1, 3, 3, 8), 3, padding=VALID, depthMultiplier=2, **steps),
        layer("FULLY_CONNECTED", dtype, (7, 32), (2, 7), x=(2, 32), fusedActivationFunction=RELU),
        layer("TRANSPOSE_CONV", dtype, (3, 3, 3, 4), (1, 14, 16, 3), padding=SAME, **steps),
        Op("BATCH_MATMUL", [codes(dtype, (2, 3, 5)), codes(dtype, (2, 4, 5))], codes(dtype, (2, 3, 4), 50), adjY=True),
        *(unary(kind, dtype, other, fusedActivationFunction=RELU) for kind in ("ADD", "SUB", "MUL")),
        *(Op(kind, [codes(dtype)], fixed(kind, dtype)) for kind in ("LOGISTIC", "TANH")),
        Op("SOFTMAX", [codes(dtype)], fixed("SOFTMAX", dtype), beta=1.0),
        *(moved(kind, dtype, result=(1, 4, 4, 4), **window, **steps) for kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D")),
        unary("MEAN", dtype, [1, 2], result=(1, 4)),
        unary("SUM", dtype, [3], result=(1, 7, 8, 1), keepDims=True),
        unary("LEAKY_RELU", dtype, alpha=0.137),
        unary("QUANTIZE", dtype),
        unary("RELU", dtype),
        moved("PAD", dtype, [[0, 0], [1, 2], [0, 1], [0, 0]], result=(1, 10, 9, 4)),
        moved("CONCATENATION", dtype, codes(dtype), result=(1, 7, 16, 4), axis=2),
        moved("RESIZE_NEAREST_NEIGHBOR", dtype, [14, 12], result=(1, 14, 12, 4)),
    ]


def converted(model, folder, by_way_of=None):
    source, path = folder / "source.tflite", folder / "m.tflite"
    source.write_bytes(tflite_models.pack(model))
    if by_way_of:
        weebill.convert(source, source := source.with_suffix(by_way_of))
    weebill.convert(source, path)
    return path.read_bytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "model",
    [
        *of_each_width("int8"),
        *of_each_width("int16"),
        layer("FULLY_CONNECTED", "int16", (7, 32), (2, 7), x=(2, 32), bias_type="int32"),
        unary("HARD_SWISH", "int8"),
        unary("PRELU", "int8", weights((1, 1, 4), "int8", 0.004, 5)),
        unary("SQUARED_DIFFERENCE", "int8", codes("int8", reach=3.0)),
        moved("RESIZE_BILINEAR", "int8", [14, 12], result=(1, 14, 12, 4), halfPixelCenters=True),
        Op("SOFTMAX", [codes("int8")], fixed("SOFTMAX", "int8"), beta=0.75),
        Op("QUANTIZE", [codes("int16")], codes("int8")),
    ],
    ids=lambda model: f"{model.kind}-{model.outputs[0].dtype}",
)
def test_an_operator_comes_back_from_its_nodes_alone(model, tmp_path):
    content, feeds = converted(model, tmp_path, by_way_of=".wbt"), tflite_models.feeds_for(model)
    expected = tflite_models.run_micro(model, feeds)
    assert [kind for kind in kinds(content) if kind != "RESHAPE"] == [model.kind]
    assert_agree(in_micro(content, feeds), expected)
    assert_agree(read_back(content, feeds), expected)
    assert_agree(in_litert(content, feeds), expected, steps=8 if model.outputs[0].dtype == "int16" else 1)


def test_unsigned_weights_keep_their_zero_point(tmp_path):
    model = layer("CONV_2D", "uint8", (5, 3, 3, 4), (1, 5, 6, 5), padding=VALID, strideH=1, strideW=1)
    feeds = tflite_models.feeds_for(model)
    assert_agree(in_litert(converted(model, tmp_path), feeds), tflite_models.run_litert(model, feeds))


def lstm():
    x, y = Tensor((1, 5, 3), "int8", 0.02, -5), Tensor((1, 5, 4), "int8", 0.007, 5)
    matrices = [weights((4, 3 if n < 4 else 4), "int8", 0.01 + n / 900, seed=n) for n in range(8)]
    biases = [weights([4], "int32", x.scale * matrices[n].scale, span=(-5000, 5000), seed=n) for n in range(4)]
    held = [variable((1, 4), "int8", y.scale, y.zero), variable((1, 4), "int16", 2**-11)]
    inputs = [x, *matrices, *[None] * 3, *biases, None, None, *held, *[None] * 4]
    return Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, fusedActivationFunction=TANH, cellClip=10.0)


def post_process():
    settings = dict(max_detections=5, max_classes_per_detection=1, num_classes=3, nms_iou_threshold=0.4)
    settings |= dict(nms_score_threshold=0.0, y_scale=10.0, x_scale=9.0, h_scale=5.0, w_scale=4.0)
    inputs = [Tensor((1, 64, 4)), Tensor((1, 64, 4), span=(0, 1)), weights((64, 4), span=(0.2, 1))]
    return Op("TFLite_Detection_PostProcess", inputs, [Tensor() for _ in range(4)], custom=flexbuffers.Dumps(settings))


def padded_hybrid():
    pad = Op("PAD", [Tensor(IMAGE), [[0, 0], [1, 1], [1, 1], [0, 0]]], Tensor((1, 9, 10, 4)))
    inputs = [*pad.outputs, weights((5, 3, 3, 4), "int8", np.linspace(0.01, 0.02, 5)), weights([5])]
    return Subgraph(pad, Op("CONV_2D", inputs, Tensor((1, 7, 8, 5)), padding=VALID, strideH=1, strideW=1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("build", "run"), [(lstm, in_micro), (post_process, in_litert), (padded_hybrid, in_litert)])
def test_what_the_reader_took_apart_is_written_as_it_was(build, run, tmp_path):
    model = build()
    content, feeds, source = converted(model, tmp_path), tflite_models.feeds_for(model, 3), tflite_models.pack(model)
    assert kinds(content) == kinds(source)
    assert_agree(run(content, feeds), run(source, feeds), share=0)


def test_a_source_operator_is_not_written_for_nodes_that_have_changed(tmp_path):
    model = unary("LEAKY_RELU", "int16", alpha=0.5)
    graph = tflite_models.read(unary("LEAKY_RELU", "int16", alpha=0.25), tmp_path)
    source = weebill.formats.tflite.file.load(tmp_path, tflite_models.pack(model)).subgraphs[0]
    content, _ = written(graph, sources={"serving_default": source})
    assert [operator.options["Alpha"] for operator in operators(content)] == [0.25]


def random_feeds(graph):
    rng = np.random.default_rng(0)
    return [{x.name: random_array(rng, x.dtype, x.shape) for x in graph.inputs}]


def test_any_table_and_any_clamp_keep_their_bytes():
    net = Net()
    rule = ops.Requantization("double", np.array(2.0**-8), 3, -100, 90, np.dtype(np.int8))
    layer = ops.Conv(input_zero=-4, requantization=rule)
    y = net.add(layer, net.data(40, 6, dtype=np.int8), net.codes(5, 6), net.constant(np.arange(5), np.int32))
    graph = net.done(y, net.add(ops.Table(random_array(net.rng, np.int8, (256,))), y))
    (content, rounds), feeds = written(graph), random_feeds(graph)
    assert not rounds
    assert_agree(in_micro(content, feeds), by_meaning(graph, feeds))


def qdq_layer(net, x, outputs, scales=None, zero=0, dtype=np.int8, **keywords):
    scales = np.linspace(0.001, 0.002, outputs).reshape(-1, 1, 1, 1) if scales is None else scales
    matrix = net.dequantize(net.codes(outputs, 3, 3, x.shape[-1], dtype=dtype), scales, zero)
    return net.conv(x, outputs, weights=matrix, **keywords)


def residual(net, x):
    return net.map("add", net.qdq(net.map("max", qdq_layer(net, x, 4), 0), 0.01, 0, np.uint8), x)


def pooled(net, x):
    return net.pool(net.qdq(net.clip(qdq_layer(net, x, 4), 0, 0.7), 0.01, -128), size=3, pad=1)


def joined(net, x):
    return net.concat([x, net.qdq(net.map("tanh", x), 1 / 128), net.random(1, 6, 6, 2)], -1)


QDQ_CASES = [
    (residual, "CONV_2D ADD"),
    (pooled, "CONV_2D MINIMUM PAD MAX_POOL_2D"),
    (joined, "TANH CONCATENATION"),
    (lambda net, x: qdq_layer(net, x, 4, 0.001, 99, np.uint8), "CONV_2D"),
    (lambda net, x: net.silu(x), "LOGISTIC MUL"),
    (lambda net, x: net.upsample(x), "CONCATENATION CONCATENATION"),
    (lambda net, x: net.reduce("mean", x, (1, 2)), "MEAN"),
    (lambda net, x: net.add(ops.Softmax(2), x), "SOFTMAX"),
]


def in_qdq_form(build, scale=0.02):
    net = Net()
    return net.done(net.qdq(build(net, net.qdq(net.data(1, 6, 6, 4), 0.011, 120, np.uint8)), scale, 100, np.uint8))


@pytest.mark.parametrize(("build", "gives"), QDQ_CASES)
def test_qdq_becomes_integers(build, gives):
    graph = in_qdq_form(build)
    (content, rounds), feeds = written(graph), random_feeds(graph)
    assert rounds
    *inner, last = operators(content)
    assert last.kind == "DEQUANTIZE" and all(x.outputs[0].is_quantized for x in inner)
    assert [x.kind for x in inner if x.kind not in ("QUANTIZE", "RESHAPE", "TRANSPOSE")] == gives.split()
    for run in (in_litert, read_back):
        np.testing.assert_allclose(run(content, feeds)[0][0], by_meaning(graph, feeds)[0][0], 0, 0.021, equal_nan=False)


def test_a_result_finer_than_tflite_can_give_is_computed_in_floats():
    graph = in_qdq_form(lambda net, x: net.add(ops.Softmax(1), net.reshape(x, (1, 144))), scale=1e-4)
    (content, _), feeds = written(graph), random_feeds(graph)
    np.testing.assert_allclose(in_litert(content, feeds)[0][0], by_meaning(graph, feeds)[0][0], 0, 1.1e-4)


@pytest.mark.parametrize("build", [residual, lambda net, x: qdq_layer(net, x, 4)])
def test_a_multiplier_that_the_kernels_refuse_is_not_written(build):
    graph = in_qdq_form(build, scale=1e-12)
    (content, _), feeds = written(graph), random_feeds(graph)
    assert operators(content)[-3].outputs[0].kind == "float32"
    assert np.abs(in_xnnpack(content, feeds)[0][0]).max() <= 156e-12


def test_the_user_is_told_of_layers_that_stay_in_floats(tmp_path):
    graph = in_qdq_form(lambda net, x: net.map("sin", qdq_layer(net, x, 4)))
    with pytest.warns(UserWarning) as caught:
        weebill.convert(graph, tmp_path / "m.tflite")
    assert "an NPU takes no float layer and no table, and the file has 1," in str(caught[-1].message)


def test_a_float_layer_has_each_channels_scale_in_tflite_micro():
    net = Net()
    graph = net.done(qdq_layer(net, net.data(1, 6, 6, 4), 4))
    feeds = random_feeds(graph)
    assert_agree(in_micro(written(graph)[0], feeds), by_meaning(graph, feeds))


def test_scales_that_are_found_while_running():
    net = Net()
    x = net.data(3, 8)
    scale, zero = net.reduce("max", net.map("abs", x), [1]), net.constant(3, np.int8)
    steps = net.add(ops.Quantize("away"), x, net.map("div", scale, 100), zero)
    total = net.add(ops.Conv(input_zero=3), steps, net.codes(4, 8), net.constant(np.arange(4), np.int32))
    product = net.add(ops.MatMul((3, 3)), steps, net.transpose(steps, (1, 0)))
    graph = net.done(total, product, net.add(ops.Dequantize(), steps, scale, zero))
    feeds = random_feeds(graph)
    assert_agree(in_litert(written(graph)[0], feeds), by_meaning(graph, feeds))

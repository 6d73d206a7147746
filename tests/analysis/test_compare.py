"""Faults are planted, and `compare` has to name them."""

from dataclasses import replace
from functools import cache

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from support import ncnn_models, tflite_models
from support.executors import chip
from support.fault_models import BODY, FAULTS, FEED, flipped, network, scaled, swapped
from support.onnx_models import load, parse

import weebill
from weebill.analysis.comparison.driver import Comparer
from weebill.execution.reference import NumpyExecutor
from weebill.formats import onnx as onnx_format
from weebill.ir import ops
from weebill.passes import pipeline

SAMPLES = np.random.default_rng(2).normal(size=(10, 1, 3, 12, 10)).astype(np.float32)


def culprit(*models, feed=FEED, **keywords):
    return weebill.compare(*models, feed=feed, **keywords).first_difference


@cache
def compiled():
    return weebill.compile(network())


def by_onnxruntime(model, path, **keywords):
    class Reader(quantization.CalibrationDataReader):
        feeds = iter([FEED, *({"x": x} for x in SAMPLES)])

        def get_next(self):
            return next(self.feeds, None)

    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    onnx.save(model, path)
    quantization.quantize_static(path, path, Reader(), **keywords)
    return onnx.load(path)


@pytest.mark.parametrize(
    "keywords", [{}, {"against": "numpy"}, {"against": "plain"}, {"precision": "fp16"}, {"optimize": "memory"}]
)
def test_one_model_compares_clean(keywords):
    report = weebill.compare(network(), feed=FEED, **keywords)
    assert (report.first_difference, len(report.layers), report.unmatched) == (None, 19, [])
    assert 0 < report.outputs[0].error < 0.01


def test_identical_models_compare_clean():
    for a, b in (network(), network()), (network(), compiled()), (compiled(), compiled()):
        report = weebill.compare(a, b, FEED)
        assert report.first_difference is None and report.outputs[0].error < 1e-5 and len(report.layers) >= 9
    assert culprit(compiled()) is None


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("constant", "node"), [("w1", "middle"), ("w2", "mix"), ("w4", "right")])
def test_a_fault_in_weights(fault, constant, node):
    report = weebill.compare(network(), network(**{constant: fault}), FEED)
    assert report.first_difference == node
    assert [layer.node for layer in report.layers if layer.fault] == [node]


@pytest.mark.parametrize(("constant", "node"), [("gain", "norm"), ("k", "scale")])
def test_a_small_fault_in_a_node_that_is_folded_away(constant, node):
    assert culprit(network(), network(**{constant: lambda array: array * 1.01})) == node


def test_added_error_is_told_from_inherited():
    report = weebill.compare(network(shape=("n", 3, "h", "w")), network(w1=swapped, w5=scaled), FEED)
    assert [layer.node for layer in report.layers if layer.fault] == ["middle", "boxes"]
    middle, mix = report.layer("middle"), report.layer("mix")
    assert middle.inherited == 0 and middle.added == pytest.approx(middle.error)
    assert [index for index, error in enumerate(middle.channels.error) if error > 1e-4] == [0, 1]
    assert mix.added < 1e-5 < 0.1 < mix.inherited == pytest.approx(mix.error, rel=1e-3)
    assert mix.max_error == np.abs(mix.found - mix.expected).max()
    assert mix.snr_db == pytest.approx(10 * np.log10((mix.expected**2).sum() / ((mix.found - mix.expected) ** 2).sum()))


@pytest.mark.parametrize(
    ("fault", "constant", "node"), [*zip(FAULTS, "1244", ["middle", "mix", "right", "right"], strict=True)]
)
def test_a_fault_in_a_compiled_file(fault, constant, node):
    spoiled = weebill.compile(network(**{f"w{constant}": fault}))
    assert culprit(network(), spoiled) == culprit(spoiled, network()) == node
    assert node in next(layer for layer in weebill.compare(compiled(), spoiled, FEED).layers if layer.fault).covers


@pytest.mark.parametrize(
    ("old", "new", "node"),
    [
        ("[mix] h = Conv(g, w2)", "[extra] u = Neg(g) [mix] h = Conv(u, w2)", "extra"),
        ("[mix] h = Conv(g, w2)", "[mix] u = Conv(g, w2) [extra] h = Neg(u)", "extra"),
        ("[left_relu] lr = Relu(l)", "[left_relu] lr = Tanh(l)", "left_relu"),
        ("[scale] g = Mul(f, k)\n    [mix] h = Conv(g,", "[mix] h = Conv(f,", "scale"),
    ],
)
def test_an_edited_node(old, new, node):
    assert old in BODY
    report = weebill.compare(network(), network(BODY.replace(old, new)), FEED)
    assert report.first_difference == node and report.layer(node).fault == report.reason


def test_models_with_no_name_in_common_line_up_in_order():
    renamed = network(w2=flipped)
    for node in renamed.graph.node:
        node.name += "_2"
        for names in (node.input, node.output):
            names[:] = [
                f"{name}_2" if (len(name) == 1 and name not in "xyk") or name[1:] == "r" else name for name in names
            ]
    assert culprit(network(), renamed) == "mix"


def test_numbered_tensors_whose_numbers_have_shifted():
    def chain(first, kinds):
        names = ["x", *(f"t{first + index}" for index in range(3)), "y"]
        return parse(
            " ".join(f"[n{i}] {names[i + 1]} = {kind}({names[i]})" for i, kind in enumerate(kinds)), {"x": (8,)}
        )

    kinds = ["Exp", "Neg", "Sin", "Abs"]
    report = weebill.compare(chain(0, kinds), chain(1, kinds))
    assert (report.first_difference, report.unmatched) == (None, [])
    assert culprit(chain(0, kinds), chain(1, ["Exp", "Neg", "Cos", "Abs"]), feed=None) == "n2"


@pytest.mark.parametrize(("faults", "node"), [({}, None), ({"w1": flipped}, "middle"), ({"w4": swapped}, "right")])
@pytest.mark.filterwarnings("ignore:10 samples")
def test_float_against_what_the_quantizer_makes(faults, node):
    """It folds nodes and rescales channels, so tensors keep their names and change their values."""
    quantized = weebill.quantize(network(**faults), SAMPLES[:, 0])
    for form in quantized, onnx_format.write(quantized), weebill.compile(quantized):
        assert culprit(network(), form) == node


def test_channels_that_are_rescaled_and_restored_are_no_fault():
    factors = np.float32(2 ** np.arange(16) % 11).reshape(-1, 1, 1)
    equalized = {"w3": lambda w: w * factors[..., None], "w5": lambda w: w / factors}
    report = weebill.compare(network(), network(**equalized), FEED)
    assert (report.first_difference, report.unmatched) == (None, ["l", "lr"])
    assert culprit(network(), network(**equalized, w6=scaled)) == "logits"


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator])
def test_dead_scores_are_blamed_on_the_concat(tmp_path, form):
    quantized = by_onnxruntime(network(), tmp_path / "m.onnx", quant_format=form)
    report = weebill.compare(quantized, network(), FEED)
    (output,) = report.outputs
    assert report.first_difference == "join" and "dead" in report.reason and output.error < 0.2
    assert [(part.source, part.start, part.dead) for part in output.slices] == [("far", 0, False), ("scores", 4, True)]
    assert output.channels.dead == [*range(4, 10)]


def test_an_input_a_little_beyond_the_calibration_does_not_hide_the_concat(tmp_path):
    report = weebill.compare(network(), by_onnxruntime(network(), tmp_path / "m.onnx"), {"x": 2.2 * FEED["x"]})
    assert report.first_difference == "join" and "saturate" in report.layer("x").fault


def test_faults_in_a_qdq_model(tmp_path):
    good = by_onnxruntime(network(far=np.sign), tmp_path / "m.onnx")
    assert culprit(network(far=np.sign), good) is culprit(good) is culprit(good, good) is None

    def spoiled(name, fault):
        model = onnx.load(tmp_path / "m.onnx")
        (tensor,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
        tensor.CopyFrom(onnx.numpy_helper.from_array(np.asarray(fault(onnx.numpy_helper.to_array(tensor))), name))
        return model

    assert culprit(good, spoiled("w2_quantized", swapped)) == "mix"
    assert culprit(network(far=np.sign), spoiled("w2_scale", scaled)) == "mix"
    narrow, coarse = spoiled("h_scale", lambda scale: scale / 8), spoiled("h_scale", lambda scale: scale * 500)
    assert culprit(good, narrow) == "h_QuantizeLinear"
    assert culprit(network(far=np.sign), coarse) == "mix"
    report = weebill.compare(network(far=np.sign), narrow, FEED)
    assert report.first_difference == "mix" and "saturate" in report.reason
    assert report.layer("mix").saturation > 0.2 and report.layer("stem_relu").saturation == 0


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_tflite(tmp_path, dtype):
    def write(name, fault=np.asarray, dtype=dtype):
        def numbers(scale):
            return {"scale": scale} if dtype == "int8" else {}

        x, nodes = tflite_models.Tensor((1, 6, 5, 4), dtype, **numbers(1 / 128)), []
        for index in range(3):
            codes = np.random.default_rng(index).integers(-127, 128, (4, 3, 3, 4))
            codes = fault(codes) if index == 1 else codes
            kernel = tflite_models.const(np.rint(codes) if dtype == "int8" else codes / 512, dtype, **numbers(1 / 512))
            bias = tflite_models.const(np.zeros(4), dtype.replace("8", "32"), **numbers((x.scale or 0) / 512))
            y = tflite_models.Tensor(x.shape, dtype, **numbers(1 / 50))
            nodes.append(tflite_models.Op("CONV_2D", [x, kernel, bias], y, strideW=1, strideH=1))
            x = y
        (tmp_path / name).write_bytes(tflite_models.pack(tflite_models.Subgraph(*nodes)))
        return tmp_path / name

    good = write("good.tflite")
    report = weebill.compare(good)
    assert report.first_difference is None and "LiteRT" in report.reference and len(report.layers) == 4
    assert culprit(write("float.tflite", dtype="float32"), good, feed=None) is None
    for fault in flipped, scaled, swapped:
        for reference in good, tmp_path / "float.tflite":
            assert culprit(reference, write("bad.tflite", fault), feed=None) == report.layers[2].node


def test_ncnn(tmp_path):
    def write(name, fault=np.asarray):
        lines = ["Input in 0 1 x0 0=5 1=6 2=4"]
        lines += [f"Convolution conv{i} 1 1 x{i} x{i + 1} 0=4 1=3 4=1 6=144 9=1" for i in range(3)]
        kernels = [(fault if i == 1 else np.asarray)(ncnn_models.noise(4, 4, 3, 3, seed=i)) for i in range(3)]
        (tmp_path / name).mkdir(exist_ok=True)
        return ncnn_models.write(tmp_path / name, lines, b"".join(bytes(4) + kernel.tobytes() for kernel in kernels))

    report = weebill.compare(write("good"))
    assert report.first_difference is None and "(ncnn)" in report.reference and len(report.layers) == 4
    assert {culprit(write("good"), write("bad", fault), feed=None) for fault in FAULTS} == {"conv1"}


def test_a_node_that_the_reader_gets_wrong(monkeypatch):
    """The NumPy meaning then agrees with the kernels, and only the model's own runtime differs."""
    monkeypatch.setitem(onnx_format.registry.CONVERTERS, "Sigmoid", lambda b, n: b.map("tanh", n[0]))
    assert culprit(network()) == "gate"
    assert culprit(network(), against="numpy") is None


def test_a_fault_that_only_fusion_brings_out(monkeypatch):
    def spoil_folded_norm(graph):
        for node in graph.nodes:
            if isinstance(node.op, ops.Conv) and "norm" in node.absorbed:
                node.inputs[1] = replace(node.inputs[1], data=flipped(node.inputs[1].data))
        return graph

    monkeypatch.setattr(pipeline, "PASSES", [*pipeline.PASSES, spoil_folded_norm])
    report = weebill.compare(network(), feed=FEED)
    assert report.first_difference == "norm" and "fused" in report.reason


def test_a_side_may_show_only_some_tensors():
    def run(graph, feed):
        wrong = load(network(BODY.replace("Sigmoid(d)", "Tanh(d)")), outputs=list(graph.outputs))
        arrays = NumpyExecutor(wrong).run(feed)
        return {name: array for name, array in arrays.items() if name in "bfiy"}

    report = Comparer(network(), None, None, {}, chip(run, is_exact=False)).run(FEED)
    assert report.first_difference == "middle" and report.layer("gate").covers == ["middle", "norm", "gate", "silu"]


def test_small_errors_that_add_up():
    body = " ".join(f"[m{index}] x{index + 1} = Mul(x{index}, k{int(index == 7)})" for index in range(20))
    a, b = (
        parse(body, {"x0": (8,)}, {"k0": np.float32(small), "k1": np.float32(large)}, ["x20"])
        for small, large in ((1, 1), (1.0007, 1.0009))
    )
    report = weebill.compare(a, b)
    assert report.first_difference == "m7" and "add up" in report.reason
    assert culprit(a, b, feed=None, tolerance=0.01) is None


def test_nan_and_infinity_on_both_sides():
    feed = {"x": np.float32([-1, 0, 2])}
    assert culprit(parse("n = Abs(x) [root] r = Sqrt(x) y = Add(r, n)", {"x": (3,)}), feed=feed) == "root"
    masked = "r = Log(x) ok = GreaterOrEqual(x, zero) y = Where(ok, r, x)"
    assert culprit(parse(masked, {"x": (3,)}, {"zero": np.float32(0)}), feed=feed) is None


def test_lengths_that_the_data_decides_and_frozen_inputs():
    a, b = (parse(f"[test] m = {kind}(x, k) y = NonZero(m)", {"x": (9,), "k": (1,)}) for kind in ("Less", "Greater"))
    assert culprit(a, feed=None, constants={"k": [0.5]}) is None
    assert culprit(a, b, feed=None, constants={"k": [0.5]}) == "test"


def test_models_that_cannot_be_lined_up_say_what_matched():
    with pytest.raises(
        weebill.Error, match=r"(?s)cannot be lined up: output 'y' \[1, 10, 12, 10\].*\n  lr\n.*--outputs"
    ):
        weebill.compare(network(), network(w6=lambda w: w[:5]))
    with pytest.raises(weebill.Error, match=r"cannot be lined up: input 'x' is .*\nNo tensor matches"):
        weebill.compare(network(), network(shape=(1, 3, 8, 8)))


@pytest.mark.parametrize(
    ("is_compiled", "keywords", "message"),
    [
        (False, {"against": "torch"}, "must be runtime, numpy or plain"),
        (False, {"tolerance": float("nan")}, "must be a fraction"),
        (False, {"postprocess": "yolo"}, "takes no postprocess"),
        (False, {"inputs": ["b"], "against": "runtime"}, "cannot start from inner tensors"),
        (False, {"feed": {"z": 1}}, "the model takes 'x'"),
        (True, {"against": "numpy"}, "needs the source model"),
        (True, {"against": "runtime"}, "have a runtime of their own"),
        (True, {"optimize": "memory"}, "compiled already"),
    ],
)
def test_bad_arguments(is_compiled, keywords, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.compare(compiled() if is_compiled else network(), **keywords)

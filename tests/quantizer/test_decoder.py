"""Detectors that are cut before their decoders, and the form for Rockchip's toolkit."""

from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
from support.quantizer_models import Named, detector, error, images, mobile, network, outputs
from support.vision_models import CANVAS
from support.yolo_models import yolo

import weebill
from weebill.formats import onnx as onnx_format
from weebill.ir import ops

PHOTOS = np.random.default_rng(0).random((25, 3, *CANVAS), np.float32)
UNLIMITED = {"max_error": np.inf}


def run(graph, feed, **keywords):
    return weebill.Session(weebill.compile(graph, **keywords)).run(feed)


def in_two_steps(graph, photo, **keywords):
    (x,) = graph.inputs
    if q := x.quantization:
        photo = (np.rint(photo / q.scale) + q.zero).clip(-128, 127).astype(np.int8)
    return run(graph.decoder, run(graph, {x.name: photo}), **keywords)


@pytest.mark.parametrize("target", ["npu", "rknn"])
@pytest.mark.parametrize(("task", "form"), [("detect", "onnx"), ("segment", "tflite"), ("pose", "anchors first")])
def test_the_two_parts_give_the_whole_models_answer(task, form, target):
    source = yolo(task, form)
    graph = weebill.quantize(source, PHOTOS[1:], target=target, cut_decoder=True, **UNLIMITED)
    assert graph.report.task.name == "boxes"
    assert not graph.report.float_nodes
    assert not any(isinstance(node.op, ops.Conv) for node in graph.decoder.nodes)
    wanted, got = run(source, {source.inputs[0].name: PHOTOS[:1]}), in_two_steps(graph, PHOTOS[:1])
    assert list(got) == list(wanted)
    assert all(error(got[name], wanted[name]) < 0.03 for name in wanted)


def test_scores_are_not_clipped_to_what_calibration_saw():
    source, faint = yolo("detect"), 0.5 + (PHOTOS[1:] - 0.5) / 20
    faint[:, 0, 0, :2] = 0, 1  # so the input's own range is whole
    (wanted,) = run(source, {source.inputs[0].name: PHOTOS[:1]}).values()
    (got,) = in_two_steps(
        weebill.quantize(source, faint, target="npu", cut_decoder=True, **UNLIMITED), PHOTOS[:1]
    ).values()
    assert got[0, 4:].max() > wanted[0, 4:].max() - 0.1


def test_a_weighted_sum_of_a_softmax_belongs_to_the_decoder():
    def distances(net, x):
        return net.conv(net.add(ops.Softmax(3), net.conv(net.relu(net.conv(x, 8)), 16)), 1, (1, 1))

    graph = weebill.quantize(network(distances), images(), target="npu", cut_decoder=True)
    assert [layer.name for layer in graph.report.layers] == ["conv0", "conv1"]


def test_outputs_that_cut_a_yolo_are_judged_by_its_boxes():
    source = yolo("detect")
    names = list(weebill.quantize(source, PHOTOS, target="rknn", **UNLIMITED).outputs)[::-1]
    graph = weebill.quantize(source, PHOTOS, target="npu", outputs=names, **UNLIMITED)
    assert (list(graph.outputs), graph.report.task.name) == (names, "boxes")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"cut_decoder": True}, "only an integer-only model is cut"),
        ({"target": "rknn", "activations": "int16"}, "takes int8 activations"),
        ({"target": "rknn", "state": "auto"}, "keeps no state"),
        ({"target": "npu", "cut_decoder": True, "outputs": ["nothing"]}, "no tensor named 'nothing'"),
        ({"target": "npu", "cut_decoder": True, "outputs": ["y0"]}, "nothing is computed after"),
        ({"target": ["npu"]}, "there is no target named .* npu, rknn"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.quantize(network(detector), images(), **keywords)


def test_a_model_that_ends_in_a_layer_has_no_decoder():
    with pytest.raises(weebill.Error, match="no decoder: it ends with its last layers"):
        weebill.quantize(network(lambda net, x: net.conv(x, 4)), images(), target="npu", cut_decoder=True)


@pytest.mark.parametrize("build", [detector, mobile])
def test_rockchips_form_rounds_each_tensor_once_and_off_centre(build):
    graph = weebill.quantize(network(build), images(), target="rknn", cut_decoder=build is detector, **UNLIMITED)
    model = onnx_format.write(graph)
    makers = {name: node for node in model.graph.node for name in node.output}
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    zeros = [arrays[node.input[2]] for node in model.graph.node if node.op_type.endswith("uantizeLinear")]
    assert all(zero.dtype == np.int32 or (zero.dtype == np.int8 and zero.all()) for zero in zeros)
    for node in model.graph.node:
        before = [makers[name].op_type for name in node.input if name in makers]
        if node.op_type == "QuantizeLinear":
            assert before != ["DequantizeLinear"]
        elif node.op_type in ("Conv", "Gemm", "Concat", "MaxPool", "Resize"):
            assert set(before) == {"DequantizeLinear"}
    assert all(makers[y.name].op_type == "DequantizeLinear" for y in model.graph.output)
    feed = {graph.inputs[0].name: images(1, seed=1)}
    theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    assert all(error(*pair) < 0.03 for pair in zip(theirs, run(graph, feed).values(), strict=True))


def test_the_command_writes_a_decoder_with_the_postprocessing(cli, tmp_path):
    onnx_format.save(source := yolo("detect", metadata=True), tmp_path / "yolo.onnx")
    np.save("photos.npy", PHOTOS[1:])
    flags = "--data", "photos.npy", "--postprocess", "yolo", "--target", "rknn", "--max-loss", "0.5"
    assert cli.json("quantize", "yolo.onnx", *flags, "-o", "npu.onnx")["decoder"] == "npu_decoder.wb"
    feed = {source.inputs[0].name: PHOTOS[:1]}
    got = weebill.Session("npu_decoder.wb").run(weebill.Session("npu.onnx").run(feed))["detections"]
    wanted = run(source, feed, postprocess="yolo")["detections"][0]
    assert np.abs(got[:5] - wanted).max(1).min() < 2


def test_a_detector_in_integers_alone_has_twice_the_default_budget():
    graph = weebill.quantize(yolo("detect"), PHOTOS, target="npu", cut_decoder=True)
    assert graph.report.task.budget == pytest.approx(0.84)


def test_only_a_shape_like_a_yolos_is_not_cut_unasked():
    net = Named()
    source = net.done(net.reshape(net.nchw_conv(net.data(1, 3, 12, 12), 5), (1, 5, 144)))
    graph = weebill.quantize(source, images(), target="rknn", **UNLIMITED)
    assert graph.decoder is None and graph.outputs["y0"].shape == (1, 5, 144)


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_refusal_advises_a_cut_unless_there_is_one(is_cut):
    with pytest.raises(weebill.Error, match="in integers alone") as refusal:
        weebill.quantize(network(detector), images(16), target="npu", cut_decoder=is_cut, max_loss=1e-4)
    assert ("--decoder" in str(refusal.value)) != is_cut


@pytest.mark.parametrize(("target", "title"), [("npu", "an NPU"), ("RKNN", "Rockchip's NPU"), ("pico2", "a microc")])
def test_free_sizes_are_refused_in_the_targets_name(target, title):
    source = onnx_format.write(network(mobile))
    source.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    with pytest.raises(weebill.Error, match=f"has free sizes, .*, and {title}"):
        weebill.quantize(source, images(), target=target)


def test_rockchips_form_leaves_the_codes_of_the_sources_own_ends():
    net = Named()
    x = net.dequantize(net.input("x0", np.dtype(np.int8), (1, 16)), 1 / 64, 0)
    source = net.done(net.quantize(net.conv(net.relu(net.conv(x, 16, ())), 8, ()), 1 / 4, 0))
    codes = np.random.default_rng(0).integers(-8, 8, (32, 16), np.int8)
    graph = weebill.quantize(source, codes, target="rknn", **UNLIMITED)
    assert np.mean(outputs(graph, codes) == outputs(source, codes)) > 0.9


@pytest.fixture
def to_rknn(tmp_path):
    onnx_format.save(network(detector), tmp_path / "other.onnx")
    np.save(tmp_path / "images.npy", images(16))
    onnx_format.save(yolo("detect"), tmp_path / "yolo.onnx")
    np.save(tmp_path / "photos.npy", PHOTOS[:16])
    flags = "--target", "rknn", "--max-error", "inf", "-o", "npu.onnx"
    return lambda model, data: ("quantize", model, "--data", data, *flags)


def test_the_decoders_usual_name_spares_a_users_file(cli, tmp_path, to_rknn):
    (tmp_path / "npu_decoder.wb").write_text("mine")
    assert "no record of writing it" in cli.error(*to_rknn("yolo.onnx", "photos.npy"))
    assert not (tmp_path / "npu.onnx").exists()
    assert cli.json(*to_rknn("other.onnx", "images.npy"))["decoder"] is None
    assert (tmp_path / "npu_decoder.wb").read_text() == "mine"


def test_a_network_and_its_decoder_change_together(cli, tmp_path, to_rknn):
    with mock.patch.object(onnx_format, "save", side_effect=weebill.Error("the disk is full")):
        assert "the disk is full" in cli.error(*to_rknn("yolo.onnx", "photos.npy"))
    assert not list(tmp_path.glob("npu*"))
    assert cli.json(*to_rknn("yolo.onnx", "photos.npy"))["decoder"] == "npu_decoder.wb"
    assert cli.json(*to_rknn("other.onnx", "images.npy"))["removed"] == ["npu_decoder.wb"]

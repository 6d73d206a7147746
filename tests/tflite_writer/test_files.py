"""`-o m.tflite`: the commands, the file's tables, and the refusals."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import tflite
from ai_edge_litert.interpreter import Interpreter
from support.graph_models import Net
from support.onnx_models import parse, reference, weights
from support.quantizer_models import SIDE, detector, error, images, mobile, network, outputs
from support.vision_models import CANVAS
from support.written_tflite import assert_agree, by_meaning, in_litert, in_micro, is_whole_in_xnnpack, kinds, operators
from support.written_tflite import written as written_file
from support.yolo_models import yolo

import weebill
from weebill.backends.tflite import packing
from weebill.formats.tflite.flatbuffer import tables
from weebill.ir import ops

CLASSIFIER = "a = Conv<pads = [1, 1, 1, 1]>(x, w) b = Relu(a) y = MaxPool<kernel_shape = [2, 2]>(b)"


def ends(path):
    net = Interpreter(str(path))
    return [(x["name"], x["shape"].tolist()) for x in (*net.get_input_details(), *net.get_output_details())]


def versions(content):
    model = tflite.Model.GetRootAs(content)
    return {tflite.opcode2name(code.BuiltinCode()): code.Version() for code in tables(model, "OperatorCodes")}


def test_a_file_has_a_signature_aligned_buffers_and_first_versions(cli, save_model):
    cli.text("compile", save_model(CLASSIFIER, {"x": (1, 3, 6, 6)}, {"w": weights(5, 3, 3, 3)}), "-o", "m.TFLITE")
    content = Path("m.TFLITE").read_bytes()
    assert kinds(content) == ["TRANSPOSE", "CONV_2D", "MAX_POOL_2D", "TRANSPOSE"]
    assert set(versions(content).values()) == {1}
    assert Interpreter("m.TFLITE").get_signature_list() == {"serving_default": {"inputs": ["x"], "outputs": ["y"]}}
    start = np.frombuffer(content, np.uint8).ctypes.data
    buffers = [x.DataAsNumpy() for x in tables(tflite.Model.GetRootAs(content), "Buffers")[1:]]
    assert buffers and all((data.ctypes.data - start) % 16 == 0 for data in buffers)


def test_options_agree_with_the_tensors_and_an_output_may_have_an_inputs_name(tmp_path):
    model = parse("y = Cast<to = 6>(z)", {"z": (2, 3), "a": (4,)}, {}, ["y", "a"])
    weebill.convert(model, path := tmp_path / "m.tflite")
    assert [name for name, _ in ends(path)] == ["z", "a", "y", "a"]
    cast, reshape = (operator.options for operator in operators(path.read_bytes()))
    assert (cast["OutDataType"], list(reshape["NewShape"])) == (tflite.TensorType.INT32, [4])


@pytest.mark.parametrize("channels", [1, 3])
def test_channels_last(channels, cli, save_model):
    source = save_model(CLASSIFIER, {"x": (1, channels, 6, 7)}, {"w": weights(5, channels, 3, 3)})
    cli.text("compile", source, "-o", "last.tflite", "--channels-last")
    cli.text("compile", "last.tflite", "-o", "again.tflite", "--channels-last")
    assert ends("last.tflite") == ends("again.tflite") == [("x", [1, 6, 7, channels]), ("y", [1, 5, 6, 5])]
    content, x = Path("again.tflite").read_bytes(), weights(1, channels, 6, 7)
    assert kinds(content) == ["CONV_2D", "MAX_POOL_2D"]
    wanted = weebill.Session(source).run({"x": x})["y"].transpose(0, 2, 3, 1)
    assert_agree(in_litert(content, [{"x": x.transpose(0, 2, 3, 1)}]), [[wanted]])


def test_a_shuffled_picture_gets_its_channels_last_too(cli, save_model):
    body = 'a = Conv(x, w) y = DepthToSpace<blocksize = 2, mode = "CRD">(a)'
    cli.text(
        "compile",
        save_model(body, {"x": (1, 3, 4, 6)}, {"w": weights(12, 3, 1, 1)}),
        "-o",
        "m.tflite",
        "--channels-last",
    )
    assert ends("m.tflite") == [("x", [1, 4, 6, 3]), ("y", [1, 8, 12, 3])]


def test_each_model_is_a_signature_and_stays_one(cli, save_model):
    up, down = (save_model(f"y = {kind}(x)", {"x": (2,)}, name=f"{kind}.onnx") for kind in ("Exp", "Neg"))
    cli.text("compile", f"up={up}", f"down={down}", "-o", "both.tflite")
    cli.text("compile", "both.tflite", "-o", "again.tflite")
    cli.text("compile", "both.tflite", "-o", "one.tflite", "--network", "down")
    net, x = Interpreter("again.tflite"), np.float32([0, 1])
    np.testing.assert_allclose(
        [net.get_signature_runner(name)(x=x)["y"] for name in ("up", "down")], [np.exp(x), -x], 1e-6
    )
    assert list(Interpreter("one.tflite").get_signature_list()) == ["down"]


def test_a_refusal_names_the_node_and_its_way_out_works(cli, save_model):
    source = save_model("scores = Relu(x) [finder] found = NonZero(scores) y = Identity(found)", {"x": (2, 3)})
    message = cli.error("compile", source, "-o", "m.tflite")
    assert "finder   NonZero" in message and "--outputs scores" in message
    assert not Path("m.tflite").exists()
    cli.text("compile", source, "-o", "m.tflite", "--outputs", "scores")


def test_a_refusal_has_the_sources_own_operator_and_comes_before_calibration(cli, save_model):
    source = save_model(
        "a = MatMul(x, w) [dice] b = RandomNormalLike(a) y = Add(a, b)", {"x": (1, 3)}, {"w": weights(3, 2)}
    )
    assert "dice   RandomNormalLike" in cli.error("compile", source, "-o", "m.tflite")
    with pytest.raises(weebill.Error, match="dice"):
        weebill.quantize(source, iter(pytest.fail, None), target="tflite")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "m.tflite"], "a .tflite file needs fixed ones: give them, as in --shape x=1,3,32,6"),
        (["-o", "m.tflite", "--preprocess", "imagenet"], "cannot hold --preprocess"),
        (["-o", "m.tflite", "--target", "rpi5"], "--target applies to a .wb file"),
        (["-o", "m.wb", "--channels-last"], "is for a .tflite file"),
    ],
)
def test_what_a_file_cannot_hold(arguments, cause, cli, save_model):
    assert cause in cli.error(
        "compile", save_model(CLASSIFIER, {"x": (1, 3, "h", 6)}, {"w": weights(5, 3, 3, 3)}), *arguments
    )


def test_python_names_its_mistakes(tmp_path, monkeypatch):
    graph, path = network(mobile), tmp_path / "m.tflite"
    for call, cause in [
        (lambda: weebill.compile(graph).save(path), "give the source to weebill.convert"),
        (lambda: weebill.convert(graph, tmp_path / "m.wb"), "a .tflite, a .onnx or a .wbt file"),
        (lambda: weebill.convert(graph, path, target="rpi5"), "no keyword 'target'"),
        (lambda: weebill.convert({}, path), "needs at least one"),
        (lambda: weebill.quantize(graph, images(), channels_last=True), 'target="tflite"'),
        (lambda: weebill.quantize(graph, target="tflite"), "needs calibration"),
    ]:
        with pytest.raises(weebill.Error, match=cause):
            call()
    monkeypatch.setattr(packing, "MAX_BYTES", 1000)
    with pytest.raises(weebill.Error, match="limit of 2 GB"):
        weebill.convert(graph, path)
    assert not list(tmp_path.iterdir())


def test_the_source_is_not_written_over(tmp_path):
    weebill.convert(network(mobile), path := tmp_path / "m.tflite")
    with pytest.raises(weebill.Error, match="would be lost"):
        weebill.convert(path, path)


def curves(net, x):
    """Activations in a row, constants, and attention."""
    x = net.map("prelu", net.conv(x, 8, stride=2), np.linspace(0.1, 0.4, 8))
    x = net.map("neg", net.map("tanh", net.map("prelu", net.map("mul", net.conv(x, 8), x), 0.1)))
    rows = net.reshape(net.map("max", x, net.clip(net.map("add", x, 0.3), 0.1, 0.9)), (1, 36, 8))
    shares = net.add(ops.Softmax(2), net.add(ops.MatMul(), rows, net.transpose(rows, (0, 2, 1))))
    return net.map("add", x, net.reshape(net.add(ops.MatMul(), shares, rows), x.shape))


def as_codes(x, array):
    steps, limits = np.rint(array / x.quantization.scale) + x.quantization.zero, np.iinfo(x.dtype)
    return steps.clip(limits.min, limits.max).astype(x.dtype)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("activations", "allowed"), [("int8", 0.09), ("int16", 0.012)])
@pytest.mark.parametrize("build", [detector, mobile, curves])
def test_the_quantized_graph_is_what_its_file_computes(build, activations, allowed, tmp_path):
    source, photos = network(build), images()
    graph = weebill.quantize(source, photos, target="tflite", activations=activations, max_error=np.inf)
    graph.save(tmp_path / "m.tflite")
    content, (x,), (y,) = (tmp_path / "m.tflite").read_bytes(), graph.inputs, graph.outputs.values()
    assert {tensor.kind for operator in operators(content) for tensor in operator.outputs} == {activations}
    assert not {"GATHER", "CAST"} & set(kinds(content))
    feeds = [{x.name: as_codes(x, photo[None])} for photo in photos[:4]]
    runs = in_micro(content, feeds)
    assert_agree(runs, by_meaning(graph, feeds))
    reals = (np.concatenate([run[0] for run in runs]).astype(float) - y.quantization.zero) * y.quantization.scale
    assert error(reals, outputs(source, photos[:4])) < allowed


@pytest.mark.parametrize(
    ("kind", "in_floats"), [("Elu", []), ("Selu", ["odd"]), ("LogSoftmax", ["odd"]), ("Softplus", ["odd"])]
)
def test_no_exponential_is_rounded_on_its_way_into_floats_and_those_are_named(kind, in_floats):
    rng = np.random.default_rng(0)
    matrix, rows = rng.normal(size=(8, 8)).astype(np.float32), rng.normal(size=(40, 8)).astype(np.float32)
    model = parse(f"a = MatMul(x, w) [odd] b = {kind}(a) y = MatMul(b, w)", {"x": (1, 8)}, {"w": matrix})
    with warnings.catch_warnings(record=True, action="always") as caught:
        graph = weebill.quantize(model, rows, target="tflite", max_error=np.inf)
    assert graph.report.float_nodes == in_floats and len(caught) == len(in_floats)
    content, label = written_file(graph)[0], graph.outputs["y"].quantization
    sources = [x.inputs[0] for x in operators(content) if x.kind == "DEQUANTIZE"]
    assert bool(sources) == bool(in_floats) and len(set(sources)) == len(sources)
    runs = in_micro(content, [{"x": as_codes(graph.inputs[0], row[None])} for row in rows[:8]])
    wanted = np.array([reference(model, {"x": row[None]}) for row in rows[:8]])
    assert error((np.array(runs, float) - label.zero) * label.scale, wanted) < 0.04


def test_a_tensor_that_calibration_saw_only_as_zeros():
    def build(net, x):
        return net.map("add", net.conv(x, 4), net.relu(net.conv(x, 4, bias=net.constant([-99] * 4, np.float32))))

    graph = weebill.quantize(network(build), images(), target="tflite", max_error=0.05)
    assert not graph.report.float_nodes and is_whole_in_xnnpack(written_file(graph)[0])


def test_quantized_state(tmp_path):
    net = Net()
    state = net.state("h", np.zeros((1, 6), np.float32))
    state.next = net.map("tanh", net.conv(net.concat([net.data(1, 4), state.current], 1), 6, ()))
    steps = np.random.default_rng(0).normal(size=(4, 20, 1, 4)).astype(np.float32)
    graph = weebill.quantize(net.done(net.conv(state.next, 3, ())), steps, target="tflite", max_error=0.1)
    (content, rounds), feeds = written_file(graph), [{"x0": as_codes(graph.inputs[0], x)} for x in steps[0]]
    assert not rounds and graph.states[0].current.dtype == np.int8
    assert_agree(in_micro(content, feeds), by_meaning(graph, feeds))


def test_a_graph_that_was_quantized_for_firmware_is_written_with_a_warning():
    graph = weebill.quantize(network(mobile), images(), target="cortex-m4", max_error=np.inf)
    (content, rounds), feeds = written_file(graph), [{"x0": as_codes(graph.inputs[0], images()[:1])}]
    assert rounds
    assert_agree(in_litert(content, feeds), by_meaning(graph, feeds), steps=2)


def test_one_command_gives_a_file_that_vela_and_xnnpack_take_whole(cli):
    def backbone(net, x):
        x = net.pool(net.relu(net.conv(x, 8, stride=2)), size=3, pad=1)
        return net.conv(
            net.reduce(
                "mean",
                net.slice(detector(net, net.upsample(net.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)]))), -1, 4, 20),
                (1, 2),
            ),
            5,
            (1, 1),
        )

    weebill.convert(network(backbone), "m.onnx")
    np.save("data.npy", images())
    report = cli.json("quantize", "m.onnx", "--data", "data.npy", "--max-error", "9", "-o", "m.tflite")
    content = Path("m.tflite").read_bytes()
    assert not report["float_nodes"] and ends("m.tflite")[0] == ("x0", [1, 3, SIDE, SIDE])
    assert versions(content).items() >= {"CONV_2D": 3, "ADD": 2, "PAD": 2, "LOGISTIC": 2, "MEAN": 2}.items()
    first = next(operator for operator in operators(content) if operator.kind == "CONV_2D")
    x, matrix, bias = first.inputs
    assert (np.abs(matrix.data).max((1, 2, 3)) >= 120).all() and matrix.scales.size == 8
    np.testing.assert_array_equal(bias.scales, matrix.scales * x.scale32)
    assert is_whole_in_xnnpack(content)
    vela = [sys.executable, "-m", "ethosu.vela", "m.tflite", "--accelerator-config", "ethos-u55-128"]
    assert "CPU operators = 0 " in subprocess.run(vela, capture_output=True, text=True, check=True).stdout
    assert "leave --target rpi5 out" in cli.error("quantize", "m.onnx", "--target", "rpi5", "-o", "m.tflite")


def test_the_decoder_takes_what_litert_gives_with_channels_last(cli):
    source, photos = yolo("detect"), np.random.default_rng(0).random((20, 3, *CANVAS), np.float32)
    weebill.convert(source, "m.onnx")
    np.save("data.npy", photos)
    flags = "--data", "data.npy", "--max-error", "9", "--decoder", "rest.wb", "--channels-last"
    cli.text("quantize", "m.onnx", *flags, "-o", "m.tflite")
    assert "TRANSPOSE" not in kinds(Path("m.tflite").read_bytes())
    run = Interpreter("m.tflite").get_signature_runner()
    ((name, detail),) = run.get_input_details().items()
    scale, zero = detail["quantization"]
    heads = run(**{name: (np.rint(photos[:1].transpose(0, 2, 3, 1) / scale) + zero).clip(-128, 127).astype(np.int8)})
    (got,), (wanted,) = weebill.Session("rest.wb").run(heads).values(), by_meaning(source, [{name: photos[:1]}])[0]
    assert error(got, wanted) < 0.03

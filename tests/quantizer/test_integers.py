"""For a microcontroller or an NPU, nothing stays in float: not the ends, the activations or the scales."""

import numpy as np
import pytest
from support.quantizer_models import Named, detector, error, images, mobile, network, outputs

import weebill
from weebill.formats import text
from weebill.ir import ops
from weebill.quantizer.integers import run_on_floats

UNSEEN = images(8, seed=1)


def varied(net, x):
    """A constant for each channel, a rare function, padding that counts, interpolation and an inner softmax."""
    x = net.map("sqrt", net.map("abs", net.conv(net.map("sub", x, np.float32([1, 0, -1])), 8)))
    x = net.pool(x, ops.AveragePool, 3, 2, 1, counted_pads=((1, 1), (1, 1)))
    x = net.upsample(net.map("mul", x, net.silu(net.conv(x, 8))), "linear")
    return net.concat([net.add(ops.Softmax(1), net.conv(x, 4)), net.map("tanh", net.conv(x, 4))], -1)


def classifier(net, x):
    x = net.pool(net.relu(net.conv(x, 8)), ops.AveragePool, 12, 1)
    return net.add(ops.Softmax(3), net.map("mul", net.conv(x, 5, (1, 1)), 4))


@pytest.mark.parametrize(("build", "activations"), [(mobile, "int8"), (varied, "int8"), (classifier, "int16")])
def test_no_float_is_left(build, activations):
    source = network(build)
    graph = weebill.quantize(source, images(), target="cortex-m4", activations=activations, max_error=0.35)
    assert [x.dtype for x in (*graph.inputs, *graph.outputs.values())] == [activations] * 2
    assert not graph.report.float_nodes and all(node.output.dtype.kind != "f" for node in graph.nodes)
    rules = [node.op.requantization for node in graph.nodes if getattr(node.op, "requantization", None)]
    assert rules and all(rule.rounding != "float" for rule in rules)
    got = np.concatenate([y for (y,) in run_on_floats(graph, source, [{"x0": x[None]} for x in UNSEEN])])
    assert error(got, outputs(source, UNSEEN)) < 0.12


def test_a_gathered_output_keeps_its_scale():
    graph = weebill.quantize(
        network(lambda net, x: net.add(ops.Gather(3), net.conv(x, 4), net.constant([3, 0]))), images(), target="npu"
    )
    assert graph.outputs["y0"].quantization and graph.report.error < 0.05


def test_boxes_beside_scores_are_refused():
    with pytest.raises(weebill.Error, match=r"in integers alone, output 'y0' errs by .* --outputs"):
        weebill.quantize(network(detector), images(), target="npu")


def test_what_has_no_integer_form_is_named():
    def ratio(net, x):
        return net.map("atan2", net.conv(x, 2), net.map("add", net.conv(x, 2), 9))

    with pytest.warns(UserWarning, match="node 'conv1' has no integer form and stays in float"):
        weebill.quantize(network(ratio), images(), target="cortex-m0")


@pytest.mark.parametrize("file", ["int8.wb", "int8.onnx"])
def test_the_command_leads_to_an_export(cli, tmp_path, monkeypatch, file):
    monkeypatch.setattr("weebill.deploy.footprint.GCC", "no-such-gcc")
    text.write(network(classifier), tmp_path / "float.wbt")
    np.save("data.npy", images())
    options = "float.wbt", "--data", "data.npy", "--target", "cortex-m4", "-o", file
    cli.text("quantize", *options)
    assert cli.json("export", file, "--target", "cortex-m4", "-o", "out")["float_sources"] == []
    assert "#define NET_OUTPUT0_SCALE 0.00390625f" in (tmp_path / "out/net.h").read_text()
    assert cli.json("quantize", *options, "--postprocess", "imagenet")["task"]["name"] == "classes"
    assert cli.json("export", file, "--target", "cortex-m4", "-o", "out")["float_sources"] == []


@pytest.mark.parametrize("target", ["cortex-m4", "tflite"])
def test_a_float16_model_gets_integer_ends_too(target):
    net = Named()
    x = net.relu(net.conv(net.cast(net.input("x0", np.dtype(np.float16), (1, 16)), np.float32), 16, ()))
    source = net.done(net.cast(net.conv(net.cast(net.cast(x, np.float16), np.float32), 4, ()), np.float16))
    graph = weebill.quantize(source, np.random.default_rng(0).normal(size=(32, 16)).astype(np.float16), target=target)
    assert not graph.report.float_nodes and graph.report.error < 0.05
    assert graph.inputs[0].dtype == graph.outputs["y0"].dtype == np.int8

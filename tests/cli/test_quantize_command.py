from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from support.quantizer_models import error, images, layer_types, network, outputs

import weebill
from weebill.formats.importer import ReadOptions
from weebill.formats.onnx import read, write

GRAPH = network(lambda net, x: net.conv(net.relu(net.conv(x, 4)), 4))


@pytest.fixture(autouse=True)
def files(cli):
    onnx.save(write(GRAPH), "float.onnx")
    np.save("data.npy", images())


@pytest.mark.parametrize("name", ["m.wb", "m.ONNX", "m.wbt"])
def test_each_kind_of_file(cli, name):
    text = cli.text("quantize", "float.onnx", "--data", "data.npy", "-o", name)
    assert "3 held-out samples" in text and "2 of 2 layers in int8" in text
    assert 0 < error(outputs(name, images(4, seed=1)), outputs(GRAPH, images(4, seed=1))) < 0.05


def test_photos_and_json(cli):
    Path("photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 256, (16, 20, 30, 3), np.uint8)):
        Image.fromarray(pixels).save(f"photos/{index}.png")
    arguments = "quantize float.onnx --data photos --preprocess imagenet --activations int16 -o m.onnx"
    report = cli.json(*arguments.split())
    assert [layer["precision"] for layer in report["layers"]] == ["int16"] * 2
    assert len(report["outputs"][0]["channels"]) == 4 and 0 < report["error"] < 0.05
    assert layer_types(read(Path("m.onnx"), ReadOptions())) == ["int16"] * 2

    cli.text("quantize", "float.onnx", "--data", "photos", "--preprocess", "yolo", "-o", "m.wb")
    frame = {"x0": pixels}
    expected = weebill.Session(weebill.compile(GRAPH, preprocess="yolo")).run(frame)["y0"]
    assert 0 < error(weebill.Session("m.wb").run(frame)["y0"], expected) < 0.05


def test_the_report_has_the_task_the_speed_and_the_size(cli):
    arguments = "quantize", "float.onnx", "--data", "data.npy", "-o", "m.onnx"
    report = cli.json(*arguments, "--html", "m.html")
    assert (report["task"]["name"], report["task"]["budget"], report["labelled"]) == ("signal", 0.85, None)
    assert report["task"]["expected"] == pytest.approx(1 - report["error"])
    speed, size = report["speed"], report["size"]
    assert not speed["is_modelled"] and speed["speedup"] == pytest.approx(speed["float_ms"] / speed["quantized_ms"])
    assert size["quantized_bytes"] < 0.5 * size["float_bytes"] and "Task: signal" in Path("m.html").read_text()
    assert "modelled, for one thread of riscv64-linux" in cli.text(*arguments, "--target", "riscv64-linux")


def test_compile_writes_onnx(cli):
    cli.text("compile", "float.onnx", "-o", "m.onnx")
    assert error(outputs("m.onnx", images(2)), outputs(GRAPH, images(2))) < 1e-6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o m.bin", "must be a .wb, a .onnx or a .wbt"),
        ("-o missing/m.wb", "no folder missing"),
        ("-o m.onnx --max-loss 3", "between 0 and 1"),
        ("-o m.wb --target toaster", "no target named"),
        ("-o m.wb --max-error -1", "positive number"),
        ("-o m.wb --postprocess boxes", "'boxes'"),
        ("-o m.wb --preprocess vivid", "'vivid'"),
    ],
)
def test_bad_options(cli, arguments, message):
    assert message in cli.error("quantize", "float.onnx", "--data", "data.npy", *arguments.split())
    assert not list(Path().glob("m.*"))

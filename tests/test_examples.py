"""The examples and the benchmarks, run as a user runs them."""

import importlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from safetensors.numpy import save_file
from support.onnx_models import Input, parse, weights
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from tokenizers.pre_tokenizers import Whitespace

import weebill
from weebill import demo
from weebill.analysis.roofline import Roofline
from weebill.analysis.structure import Traffic
from weebill.execution.profiles import Step
from weebill.native import binding

ROOT = Path(__file__).parents[1]


def output_of(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_c_example(tmp_path):
    output_of("cmake", "-S", ROOT / "examples/c", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={weebill.__path__[0]}")
    output_of("cmake", "--build", tmp_path)
    weebill.compile(demo.MODEL).save(tmp_path / "m.wb")
    with np.load(demo.IMAGES) as data:
        (data["images"][0] / np.float32(255)).tofile(tmp_path / "x.bin")
        label = data["labels"][0]
    assert output_of(tmp_path / "classify", tmp_path / "m.wb", tmp_path / "x.bin").startswith(f"class {label}, ")


def narrow_resnet18():
    """Weights with timm's names, 4 channels wide, whose last bias picks class 7."""
    layers = [("conv1", "bn1", (4, 3, 7, 7))]
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        layers += [(f"{block}.conv{n}", f"{block}.bn{n}", (4, 4, 3, 3)) for n in (1, 2)]
        layers.append((f"{block}.downsample.0", f"{block}.downsample.1", (4, 4, 1, 1)))
    arrays = {"fc.weight": weights(10, 4) / 100, "fc.bias": 10 * np.eye(10, dtype=np.float32)[7]}
    for conv, norm, shape in layers:
        arrays[f"{conv}.weight"] = weights(*shape) / 20
        for part in ("weight", "bias", "running_mean", "running_var"):
            arrays[f"{norm}.{part}"] = weights(4, low=0.5)
    return arrays


def test_photo_example(tmp_path):
    save_file(narrow_resnet18(), tmp_path / "model.safetensors")
    config = {"pretrained_cfg": {"crop_pct": 0.95, "mean": [0.5] * 3, "std": [0.25] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    Image.new("RGB", (300, 200), "teal").save(tmp_path / "photo.jpg")
    text = output_of(sys.executable, ROOT / "examples/classify_photo.py", tmp_path / "photo.jpg", "--folder", tmp_path)
    assert text.splitlines()[0].endswith("class 7")


def test_sentence_search_example(tmp_path):
    """Each word has a direction of its own, and the model's one layer is dynamically quantized."""
    words = ["[UNK]", "cats", "dogs", "purr", "bark", "sleep"]
    tokenizer = Tokenizer(WordLevel({word: index for index, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = Whitespace()
    tokenizer.enable_padding(length=16)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    inputs = dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), Input(("n", "t"), np.int64))
    body = "x = Gather(table, input_ids) last_hidden_state = com.microsoft.DynamicQuantizeMatMul(x, w, scale)"
    constants = {"table": np.eye(6, dtype=np.float32), "w": 100 * np.eye(6, dtype=np.int8), "scale": np.float32(0.01)}
    (tmp_path / "onnx").mkdir()
    onnx.save(parse(body, inputs, constants, ["last_hidden_state"]), tmp_path / "onnx/model_quantized.onnx")
    (tmp_path / "text").write_text("cats purr\n\ndogs sleep\ndogs bark\n")
    arguments = tmp_path / "text", "bark dogs", "--folder", tmp_path
    text = output_of(sys.executable, ROOT / "examples/search_sentences.py", *arguments)
    assert text.splitlines() == [" 1.00  dogs bark", " 0.50  dogs sleep", " 0.00  cats purr"]


def test_kernel_benchmark():
    report = json.loads(output_of(sys.executable, ROOT / "benchmarks/kernels.py", "--seconds", "0", "--json"))
    assert report["kernels"] or binding.instruction_set() == "plain"
    assert all(row["gmacs"] > 0 for row in report["kernels"] + report["layers"])
    assert {"conv", "winograd", "depthwise"} <= {row["name"].split()[1] for row in report["layers"]}


def test_the_roofline_flags_only_slow_layers_that_matter(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    roofline = importlib.import_module("roofline")
    machine = Roofline({"int8": 1000}, {1: 1000})

    def step(name, seconds, multiply_adds, size):
        return Step("conv", "", [name], multiply_adds, seconds), Traffic(size, [], "", "int8", 1)

    steps = [step("slow", 1, 200, 0), step("busy", 1, 300, 0), step("streams", 1, 1, 300), step("small", 0.05, 0, 0)]
    steps += 4 * [step("strips", 0.05, 0, 0)]
    assert [layer.sources for layer in roofline.layers(steps, machine) if layer.is_flagged] == [["slow"], ["strips"]]
    timed = roofline.timed_steps(*roofline.opened(demo.MODEL, tmp_path, {}), 0)
    assert sum(layer.of_model for layer in roofline.layers(timed, Roofline({"float32": 1}, {1: 1}))) == pytest.approx(1)


def test_the_roofline_counts_each_iteration_of_a_loop(monkeypatch, save_model):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    roofline = importlib.import_module("roofline")
    constants = {"w": weights(1, 8, 4), "r": weights(1, 8, 8)}
    model = save_model("y = RNN<hidden_size=8>(x, w, r)", {"x": (50, 1, 4)}, constants)
    timed = roofline.timed_steps(*roofline.opened(model, None, {}), 0)
    assert sum(step.multiply_adds for step, _ in timed) == 50 * 8 * (4 + 8)

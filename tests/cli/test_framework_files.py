"""The line that exports a file of PyTorch or Keras. The files here have only the marks of the real ones."""

import ast
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import weebill

ULTRALYTICS = {"m/data.pkl": b"\x80\x02}X\x05\0\0\0modelcultralytics.nn.tasks\nDetectionModel\n"}
OLD_TORCH = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."
KINDS = [
    (".pt", {"m/data.pkl": b"_forward_hooks", "m/constants.pkl": b""}, "torch.jit.load"),
    (".PT2", {"m/archive_format": b"pt2"}, "torch.export.load"),
    (".pt", {"serialized_exported_program.json": b"{}"}, "torch.export.load"),
    (".pth", {"m/data.pkl": b"\x80\x02cnet\nNet\n_forward_hooks"}, "weights_only=False); m.float()"),
    (".pth", {"m/data.pkl": b"\x80\x02}cnet\nNet\n_forward_hooks"}, "m.values()"),
    (".PTH", {"m/data.pkl": b"\x80\x02ccollections\nOrderedDict\n"}, "'cpu'); m.load_state_dict"),
    (".ckpt", {"m/data.pkl": b"\x80\x02}X\x0a\0\0\0state_dict"}, "['state_dict']"),
    (".pth", OLD_TORCH, "load_state_dict"),
    (".safetensors", b"", "load_file"),
    (".Keras", {"config.json": b"{}"}, "load_model"),
    (".h5", b"\x89HDF model_config", "load_model"),
    (".H5", b"\x89HDF", "load_weights"),
]


@pytest.fixture(autouse=True)
def _tools(cli, tmp_path, monkeypatch):
    """Each prints its arguments."""
    (tmp_path / "bin").mkdir()
    for name in "python", "yolo", "optimum-cli":
        (tmp_path / "bin" / name).write_text("#!/bin/sh\nprintf '%s\\0' \"$@\"\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def save(name, contents):
    if isinstance(contents, bytes):
        Path(name).write_bytes(contents)
        return name
    with zipfile.ZipFile(name, "w") as archive:
        for member, data in contents.items():
            archive.writestr(member, data)
    return name


def pasted(name):
    with pytest.raises(weebill.Error) as caught:
        weebill.compile(name)
    line = str(caught.value).splitlines()[-1]
    return subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=True).stdout.split("\0")[:-1]


@pytest.mark.parametrize(("suffix", "contents", "part"), KINDS)
def test_each_kind_gets_its_own_line(suffix, contents, part):
    stem = '-it\'s "$HOME"\n!'
    for taken in ".onnx", ".tflite":
        Path(stem + taken).touch()
    _, code, source, result = pasted(save(stem + suffix, contents))
    assert part in code and ast.parse(code)
    assert Path(source).read_bytes() == Path(stem + suffix).read_bytes()
    assert Path(result).stem == f"{stem}-2" and not result.startswith("-")


def test_ultralytics_gets_a_name_that_it_takes():
    assert pasted(save("my best.pt", ULTRALYTICS)) == ["export", "model=my best.pt", "format=onnx"]
    assert pasted(save("bob's.PT", ULTRALYTICS))[1] == "model=ultralytics.pt"
    assert Path("ultralytics.pt").read_bytes() == Path("bob's.PT").read_bytes()
    assert pasted(save("v5.pt", {"m/data.pkl": b"cmodels.yolo\nModel\n"}))[2] == str(Path("v5.pt").absolute())


def test_folders():
    for name, contents in ("saved/saved_model.pb", b""), ("hub/config.json", b'{"architectures": ["BertForMaskedLM"]}'):
        Path(name).parent.mkdir()
        save(name, contents)
    assert pasted("saved")[2:] == pasted("saved/saved_model.pb")[2:] == ["saved", "saved.tflite"]
    assert pasted("hub")[3:] == pasted("hub/model.safetensors")[3:] == ["fill-mask", "--model", "hub", "hub-onnx"]


@pytest.mark.parametrize(
    "command",
    [
        "compile best.pt -o m.wb",
        "compile best.pt -o m.onnx",
        "run best.pt x.npy --preprocess yolo --postprocess yolo",
        "bench best.pt",
        "inspect best.pt",
        "compare best.pt",
        "compare best.pt --against runtime",
        "race best.pt",
        "tune best.pt -o m.wb",
        "quantize best.pt --data x.npy -o m.wb",
        "build best.pt --target rpi5 -o board",
        "export best.pt --target cortex-m4 -o out",
        "npu best.pt --hardware edge -o out",
    ],
)
def test_every_command_says_it(cli, command):
    save("best.pt", ULTRALYTICS)
    np.save("x.npy", np.zeros(1))
    status, _, error = cli._run(command.split())
    assert status and error.endswith("\n  yolo export model=best.pt format=onnx\n")


def test_other_files_with_those_endings(cli):
    assert "No such file" in cli.error("inspect", "none.pt")
    assert "not a file that Keras" in cli.error("inspect", save("m.h5", b""))
    rng, whole = np.random.default_rng(0), np.fromfile(save("m.pt", ULTRALYTICS), np.uint8)
    assert "cut short" in cli.error("inspect", save("m.pt", whole[:-30].tobytes()))
    for _ in range(300):
        changed = whole.copy()
        changed[rng.integers(len(whole), size=2)] = rng.integers(256, size=2)
        with pytest.raises(weebill.Error):
            weebill.compile(save("m.pt", changed.tobytes()))

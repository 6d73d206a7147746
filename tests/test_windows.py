"""Windows's Python, under Wine, installs the wheel and writes the bytes that Linux does. The rest needs no Wine."""

import ast
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image
from support import builds, firmware_models, tflite_models, vision_models, windows_python, wine
from support.onnx_models import Input, parse, weights
from support.sound_models import tone

from weebill.support import programs
from weebill.support.errors import Error, quoted

COMMANDS = [
    ["compile", "входы é/сеть 1.onnx", "-o", "итог é/сеть 1.wb"],
    ["quantize", "входы é/сеть 1.onnx", "--data", "входы é/пробы.npz", "-o", "итог é/int8 ü.wb"],
    ["run", "итог é/int8 ü.wb", "входы é/x [1].npy", "-o", "итог é/日本 out", "--threads", "2"],
    ["export", "входы é/слова.tflite", "--target", "generic", "-o", "итог é/прошивка 1"],
]


def write_inputs(folder):
    folder.mkdir(parents=True)
    model = parse("c = Conv(x, w) y = Relu(c)", {"x": (1, 3, 8, 8)}, {"w": weights(8, 3, 3, 3)})
    onnx.save(model, folder / "сеть 1.onnx", save_as_external_data=True, location="веса é.data", size_threshold=0)
    (folder / "слова.tflite").write_bytes(tflite_models.pack(firmware_models.keyword_spotter()))
    loop = """y = Loop(n, "", x) <body = step (int64 i, bool go, float[100000] a) => (bool on, float[100000] b) {
        on = Identity(go) b = Sin(a) }>"""
    onnx.save(parse(loop, {"n": Input((), np.int64), "x": (100_000,)}), folder / "loop.onnx")
    np.savez_compressed(folder / "пробы.npz", x=weights(18, 3, 8, 8))
    np.save(folder / "x [1].npy", weights(1, 3, 8, 8))
    np.save(folder / "x 1.npy", -weights(1, 3, 8, 8))  # which the other's name matches, if it is taken for a pattern
    Image.fromarray(vision_models.photo(8, 8)).save(folder / "фото.png")
    soundfile.write(folder / "слово.wav", tone(500, 0.4), 16000)


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_wheel_installs_and_works_under_wine(cli, tmp_path):
    """It is one test, so that one worker installs."""
    scripts, there = windows_python.with_weebill(tmp_path / "моя среда é"), tmp_path / "папка ü"
    write_inputs(tmp_path / "входы é")
    shutil.copytree(tmp_path / "входы é", there / "входы é")
    for folder in tmp_path, there:
        (folder / "итог é").mkdir()

    demo = windows_python.call(scripts / "weebill.exe", "demo")
    assert demo.count(" 91.0% ") == 2 and demo.count("plain C") == 1
    for command in COMMANDS:
        assert cli._run(command)[0] == 0
        assert "итог é\\" in windows_python.call(scripts / "weebill.exe", *command, cwd=there)
    made = contents(there / "итог é")
    assert made == contents(tmp_path / "итог é") and {"日本 out/0.npy", "прошивка 1/net.c"} < set(made)

    checks = wine.windows_path(Path(windows_python.__file__).with_name("windows_checks.py"))
    command = ["wine", windows_python.FOLDER / "python.exe", checks]
    site = wine.windows_path(scripts.parent / "Lib/site-packages")
    environment = wine.environment(**windows_python.variables() | {"PYTHONPATH": site})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=there, env=environment, errors="replace", **pipes) as process:
        try:
            assert (said := process.stdout.readline()) == "running\n", said + process.stdout.read()
            process.send_signal(signal.SIGINT)  # which Wine delivers as Ctrl-C
            assert process.communicate(timeout=builds.TIME_LIMIT)[0] == "interrupted\n"
        finally:
            process.kill()


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (r"C:\données\m.onnx", r"C:\données\m.onnx"),
        ("x=1,3", '"x=1,3"'),  # to PowerShell it would be a list
        ("it's (a) & b", '"it\'s (a) & b"'),
        ("my folder\\", '"my folder\\\\"'),
        ('a" & calc "$(calc) %PATH% `n”\n', '"a? & calc ??(calc) ?PATH? ?n??"'),
    ],
)
def test_a_suggested_word_is_text_to_the_shells_of_windows(windows, word, expected):
    assert quoted(word) == expected


def test_a_command_keeps_the_backslashes_of_its_paths(windows):
    assert programs.split_command(r'"C:\My tools\ssh.exe" -i C:\O\'s#1') == [r"C:\My tools\ssh.exe", "-i", r"C:\O\'s#1"]


def test_wildcards_are_expanded_and_brackets_are_not(windows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "/home/me")
    for name in "a1.jpg", "a[1].jpg", "b.jpg":
        Path(name).touch()
    monkeypatch.setattr(sys, "argv", ["weebill", "a[1].jpg", "a[1]*", "?.jpg", "*.png", "~/m.wb", "$HOME"])
    assert programs.own_arguments() == ["a[1].jpg", "a[1].jpg", "b.jpg", "*.png", "/home/me/m.wb", "$HOME"]


def test_a_mac_is_not_told_to_use_apt(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(Error, match=r"^no-such-qemu is missing: put QEMU on your PATH$"):
        programs.require_program("no-such-qemu", "qemu-system-arm", "QEMU")


def uses_the_locale(call):
    """Windows would decode by its code page, and write CRLF."""
    is_method = isinstance(call.func, ast.Attribute)
    name, keywords = call.func.attr if is_method else getattr(call.func, "id", ""), {x.arg for x in call.keywords}
    if name == "open" and not is_method:
        return "b" not in "".join(map(ast.unparse, call.args[1:2])) and "encoding" not in keywords
    is_unsaid = is_method and name == "read_text" and not call.args and "encoding" not in keywords
    runs_text = name in ("run", "Popen", "check_output") and "text" in keywords and "encoding" not in keywords
    return is_unsaid or runs_text or name == "write_text"


def test_no_text_depends_on_the_system():
    """Read with an encoding, and write bytes."""
    files = [path for folder in ("src", "examples") for path in (builds.ROOT / folder).rglob("*.py")]
    files = [path for path in files if re.search(rb"_text\(|open\(|text=", path.read_bytes())]  # parsing takes the time
    calls = ((path, node) for path in files for node in ast.walk(ast.parse(path.read_bytes())))
    assert [
        f"{path}:{node.lineno}" for path, node in calls if isinstance(node, ast.Call) and uses_the_locale(node)
    ] == []

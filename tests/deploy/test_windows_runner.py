"""wb-run.exe, under Wine."""

import io
import json
import os
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import deployment, wine
from support.vision_models import mirror

import weebill
from weebill.native import binding

FOLDER = "mes modèles 鳥🐦"
# A stream in text mode would change the first two, and end at the third.
AWKWARD_BYTES = np.uint8([13, 10, 26, 10])


@cache
def program():
    builder = deployment.builder("x86_64-windows")
    runner = builder.runner()
    assert not builder.warnings
    return runner


def wb_run(*arguments, status=0, **keywords):
    done = wine.run(program(), *map(str, arguments), **keywords)
    assert done.returncode == status, done.stderr
    return done.stderr.decode() if status else done.stdout


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    (tmp_path / FOLDER).mkdir()
    monkeypatch.chdir(tmp_path / FOLDER)
    weebill.compile(mirror(4, dtype=np.uint8)).save("é m.wb")
    np.save("ü x.npy", AWKWARD_BYTES)


@pytest.mark.parametrize("options", [(), ("--map",), ("--affinity", min(os.sched_getaffinity(0)))])
def test_two_threads_give_the_integers_of_linux(options):
    model = weebill.compile(deployment.integer_network())
    model.save("é m.wb")
    np.save("ü x.npy", x := np.random.default_rng(0).uniform(-2, 2, (1, 3, 20, 24)).astype(np.float32))
    (expected,) = weebill.Session(model).run({"x0": x}).values()
    paths = wine.windows_path("é m.wb"), "ü x.npy", "-o", wine.windows_path("новая папка/ñ") + "\\"
    report = json.loads(wb_run(*paths, "--threads", 2, "--repeat", 3, "--json", *options))
    assert report["instruction_set"] == binding.instruction_set() and 0 < report["min_ms"] <= report["median_ms"]
    assert expected.dtype == np.int8 and len(np.unique(expected)) > 50
    np.testing.assert_array_equal(np.load("новая папка/ñ/0.npy"), expected, strict=True)


def test_a_photo_gives_named_boxes():
    model, photo, boxes = deployment.detector("host", quantized=True)
    model.save("é m.wb")
    np.save("ü x.npy", photo)
    assert wb_run("é m.wb", "ü x.npy", "-o", ".").decode().count('"é\\鳥🐦\n') == len(boxes)
    np.testing.assert_allclose(np.load("0.npy"), boxes, rtol=1e-5)


def test_a_path_may_be_longer_than_260_characters():
    folder = "\\".join(["é" * 100] * 3)
    wb_run("é m.wb", "ü x.npy", "-o", folder)
    Path("é m.wb").rename(Path(*folder.split("\\"), "m.wb"))
    wb_run(f"{folder}/m.wb", f"{folder}\\0.npy", "-o", ".")
    np.testing.assert_array_equal(np.load("0.npy"), AWKWARD_BYTES)


def test_it_replaces_only_its_own_files():
    wb_run("é m.wb", "ü x.npy", "-o", "out")
    np.save("ü x.npy", AWKWARD_BYTES + 1)
    wb_run("é m.wb", "ü x.npy", "-o", "out")
    assert sorted(os.listdir("out")) == [".weebill-written", "0.npy"]
    assert "it is an input" in wb_run("é m.wb", "OUT\\0.NPY", "-o", "out", status=1)
    np.testing.assert_array_equal(np.load("out/0.npy"), AWKWARD_BYTES + 1)

    for name in ("0.npy", "0.NPY"):  # which are one name on Windows
        Path("out/0.npy").unlink()
        Path("out", name).write_text("mine")
        assert "weebill did not write it" in wb_run("é m.wb", "ü x.npy", "-o", "out", status=1)
        assert Path("out", name).read_text() == "mine"


def test_the_standard_streams_carry_bytes():
    lines = wb_run("é m.wb", "-", input=2 * AWKWARD_BYTES.tobytes()).split(b"\n")[:-1]
    assert [json.loads(line)["outputs"]["y0"] for line in lines] == 2 * [AWKWARD_BYTES.tolist()]
    answer = wb_run("é m.wb", "--serve", input=b"x" + Path("ü x.npy").read_bytes())
    np.testing.assert_array_equal(np.load(io.BytesIO(answer.removeprefix(b">"))), AWKWARD_BYTES)


def test_a_closed_pipe_ends_a_stream_quietly():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(["wine", program(), "é m.wb", "-"], bufsize=0, env=wine.environment(), **pipes) as process:
        process.stdin.write(bytes(4))
        assert json.loads(process.stdout.readline())["block"] == 0
        process.stdout.close()
        process.stdin.write(bytes(4))
        assert (process.wait(30), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ño.wb"], "ño.wb: No such file"),
        (["."], "it is not a regular file"),
        (["ü x.npy"], "not a .wb file"),
        (["é m.wb", "ño.npy"], "ño.npy: No such file"),
        (["é m.wb", "ü x.npy", "-o", "ü x.npy"], "cannot write ü x.npy/0.npy"),
        (["é m.wb", "ü x.npy", "-o", "Y:\\out"], "cannot make the folder Y:\\out"),
        (["é m.wb", "ü x.npy", "-o", "a", "--dump", "A\\"], "give each its own folder"),
        (["é m.wb", "ü x.npy", "--affinity", "1000"], "processor 1000"),
    ],
)
def test_bad_input(arguments, message):
    assert message in wb_run(*arguments, status=1)

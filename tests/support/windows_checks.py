"""What only Windows can show. test_windows.py runs it there, among its files, and presses Ctrl-C when it says so."""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

import weebill
from weebill.cli.main import main
from weebill.support.files.locks import folder_lock

SOURCE, COMPILED, X = "входы é/сеть 1.onnx", "итог é/сеть 1.wb", "входы é/x 1.npy"


def said(*arguments, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.redirect_stderr(text):
        assert main(arguments) == status, text.getvalue()
    return text.getvalue()


def a_mapped_file_is_kept():
    session, before = weebill.Session(COMPILED, map=True), Path(COMPILED).read_bytes()
    assert "a session has open" in said("compile", "входы é/слова.tflite", "-o", COMPILED, status=1)
    assert Path(COMPILED).read_bytes() == before and not list(Path(COMPILED).parent.glob("*.partial"))
    session = weebill.Session(COMPILED)
    said("compile", SOURCE, "-o", COMPILED)
    assert session.run({"x": np.load(X)})["y"].any()


def another_case_is_the_same_file():
    os.mkdir("mine")
    Path("mine/0.NPY").write_bytes(b"mine")
    assert "no record of writing it" in said("run", COMPILED, X, "-o", "mine", status=1)
    assert "would be lost" in said("compile", SOURCE, "-o", SOURCE.upper(), status=1)
    assert "a file has that name" in said("run", COMPILED, X, "-o", "mine/0.NPY", status=1)


def inputs_may_lie_on_two_drives():
    with tempfile.TemporaryDirectory() as folder:
        assert Path(folder).drive != Path.cwd().drive
        np.save(other := os.path.join(folder, "x 1.npy"), np.load(X))
        said("run", COMPILED, X, other, "-o", "both")
    assert sorted(os.listdir("both")) == [".weebill-written", "x 1-2.npy.0.npy", "x 1.npy.0.npy"]


def calibration_leaves_no_file():
    os.mkdir(scratch := os.path.abspath("scratch"))
    tempfile.tempdir = scratch
    weebill.quantize(SOURCE, "входы é/пробы.npz")
    tempfile.tempdir = None
    assert not os.listdir(scratch)


def a_folder_has_one_writer_at_a_time():
    writer = threading.Thread(target=weebill.compile, args=[SOURCE], kwargs={"dump": "passes"})
    with folder_lock(Path("passes")):
        writer.start()
        writer.join(0.5)
        assert not os.path.exists("passes/00-read.wbt")
    writer.join()
    assert os.path.exists("passes/00-read.wbt")


def photos_sounds_and_races_work():
    assert "фото.png" in said("run", COMPILED, "входы é/фото.png", "--scale", "1/255")
    assert "heard: " in said("run", "входы é/слова.tflite", "входы é/слово.wav", "--preprocess", "micro_speech")
    race = json.loads(said("race", SOURCE, "--engines", "weebill", "--seconds", "0.01", "--json"))
    assert race["models"][0]["engines"]["weebill"]["ms"] > 0 and race["machine"]["processor"] != "unknown"


def a_closed_pipe_ends_a_command_quietly():
    command = [sys.executable, "-m", "weebill", "--version"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def ctrl_c_stops_a_run():
    session, x = weebill.Session("входы é/loop.onnx", 2), np.ones(100_000, np.float32)
    threading.Timer(0.2, print, ["running"], {"flush": True}).start()
    try:
        session.run({"n": 10**7, "x": x})
    except KeyboardInterrupt:
        assert np.allclose(session.run({"n": 1, "x": x})["y"], np.sin(1))
        print("interrupted")


a_mapped_file_is_kept()
another_case_is_the_same_file()
inputs_may_lie_on_two_drives()
calibration_leaves_no_file()
a_folder_has_one_writer_at_a_time()
photos_sounds_and_races_work()
a_closed_pipe_ends_a_command_quietly()
ctrl_c_stops_a_run()

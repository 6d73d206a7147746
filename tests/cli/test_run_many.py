"""weebill run, on many files, folders and videos."""

import gc
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import deployment
from support.onnx_models import parse
from support.video_files import write_video
from support.vision_models import photo, yolov8

import weebill
from weebill.cli.main import main
from weebill.support.videos import read_video

PICTURES = ["photos/B.JPG", "photos/a.jpg", "photos/a.png", "photos/sub/a.jpg", "photos/sub/c.gif"]


@pytest.fixture(scope="module")
def detector():
    return weebill.compile(yolov8(), preprocess="yolo", postprocess={"preset": "yolo", "max_boxes": 3})


@pytest.fixture(autouse=True)
def _files(cli, detector):
    detector.save("m.wb")
    for seed, name in enumerate([*PICTURES, "photos/.hidden.jpg", "photos/.thumbnails/a.jpg"]):
        Path(name).parent.mkdir(exist_ok=True)
        Image.fromarray(photo(40 + seed, 60, seed)).save(name)
    Path("photos/a.txt").write_text("0 0.5 0.5 0.1 0.1")
    np.save("photos/a.npy", np.zeros(3))


@pytest.fixture
def clip():
    write_video("clip.MP4", [photo(48, 64, seed) for seed in range(3)])
    return "clip.MP4"


def lines(cli, *arguments):
    return parsed(cli.text("run", *arguments, "--json"))


def parsed(text):
    return [json.loads(line) for line in text.splitlines()]


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("[!.]*") if path.is_file())


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_folder_gives_each_pictures_own_answers(cli):
    found = lines(cli, "m.wb", "photos")
    assert [line["file"] for line in found] == PICTURES
    assert [line["detections"] for line in found] == [cli.json("run", "m.wb", x)["detections"] for x in PICTURES]
    assert lines(cli, "m.wb", *PICTURES) == lines(cli, "m.wb", "x0=photos") == found
    assert parsed(cli.text("run", "m.wb", PICTURES[0], "--jsonl")) == found[:1]
    text = cli.text("run", "m.wb", "photos")
    assert text.count("detections: 3") == 5 and "photos/sub/a.jpg\n" in text


def test_patterns(cli):
    for prefix in "", "x0=":
        assert [line["file"] for line in lines(cli, "m.wb", f"{prefix}photos/**/a.jpg")] == PICTURES[1::2]
    Path(PICTURES[1]).rename("[a].jpg")
    assert cli.json("run", "m.wb", "[a].jpg")["detections"]
    assert "no file matches *.bmp" in cli.error("run", "m.wb", "*.bmp")


def test_bad_files_are_named_and_the_rest_go_on(capsys):
    Path("photos/a.png").write_text("no")
    Path("photos/empty.mov").touch()
    os.mkfifo("photos/pipe.jpg")
    assert main(["run", "m.wb", "photos", "gone.jpg", "photos/a.npy", "--json"]) == 1
    out, err = capsys.readouterr()
    assert [line["file"] for line in parsed(out)] == [name for name in PICTURES if name != "photos/a.png"]
    named = ["a.png: it is not an image", "empty.mov", "pipe.jpg", "gone.jpg", "a.npy: input 'x0' must", "5 of 9 files"]
    assert all(part in line for part, line in zip(named, err.splitlines(), strict=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photos --bgr", "its own preprocessing"),
        ("photos --draw boxes.png", "needs a folder"),
        ("clip.MP4 --draw boxes.png", "cannot write a video"),
        ("clip.MP4 --draw clip.MP4", "it is an input"),
        ("clip.MP4 --draw .", "it is an input"),
        ("photos --draw photos", "it is an input"),
        ("photos --draw mine", "no record of writing it"),
        ("photos clip.MP4 -o mine", "no record of writing it"),
        ("photos -o m.wb", "cannot make the folder"),
        ("photos/a.jpg photos/a.npy --draw new", "is neither"),
        ("empty", "has no pictures"),
        ("photos y=clip.MP4", "does not start with an input's name"),
    ],
)
def test_a_refusal_comes_once_and_changes_nothing(cli, clip, arguments, message):
    for folder in "mine", "empty":
        Path(folder).mkdir()
    for name in "a.png", "clip.MP4.000002.0.npy":
        Path("mine", name).write_text("mine")
    before = everything()
    error = cli.error("run", "m.wb", *arguments.split())
    assert message in error and error.count("\n") == 1 and everything() == before


def test_without_the_extra_the_pictures_still_run(cli, clip, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    assert cli.error("run", "m.wb", clip, clip).count("pip install av") == 1
    status, out, err = cli._run(["run", "m.wb", clip, "photos", "--json"])
    assert (status, len(parsed(out))) == (1, 5) and f"{clip}: video needs PyAV" in err


def test_saved_files_take_their_inputs_names(cli):
    Image.fromarray(photo(30, 30)).save("photos/b.jpg")
    arguments = "m.wb", "photos", "--draw", "photos/out", "-o", "photos/out"
    found = lines(cli, *arguments)
    drawn = ["B.JPG", "a.jpg", "a.png", "b-2.jpg", "sub/a.jpg", "sub/c.gif.png"]
    assert files_in("photos/out") == sorted([*drawn, *(f"{name.replace('gif.png', 'gif')}.0.npy" for name in drawn)])
    for line in found:
        array, picture = line["written"]
        assert np.load(array)[:, 4].tolist() == [row["score"] for row in line["detections"]]
        assert Image.open(picture).size == Image.open(line["file"]).size
    assert (np.asarray(Image.open("photos/out/a.png")) != np.asarray(Image.open("photos/a.png"))).any()
    assert lines(cli, *arguments) == found  # its own files are replaced, and are not taken for inputs
    Path("photos/out/a.png").write_text("edited")
    assert "changed since" in cli.error("run", *arguments)


def test_a_video(cli, clip):
    found = lines(cli, "m.wb", clip, "--draw", "boxes.mkv", "-o", "out")
    assert [(line["file"], line["frame"], line["time"]) for line in found] == [(clip, n, n / 10) for n in range(3)]
    frames, session = list(read_video(Path(clip))), weebill.Session("m.wb")
    for number, (frame, drawn) in enumerate(zip(frames, read_video(Path("boxes.mkv")), strict=True)):
        expected = session.run({"x0": np.asarray(frame.photo)})["detections"]
        assert np.array_equal(np.load(f"out/{clip}.{number:06}.0.npy"), expected)
        assert drawn.photo.size == frame.photo.size
    write_video(clip, [photo(48, 64)])
    assert "removed 2 of an earlier run" in cli.text("run", "m.wb", clip, "-o", "out", "--draw", "out")
    assert files_in("out") == [clip, f"{clip}.000000.0.npy"]


@pytest.mark.parametrize("is_remote", [False, True])
def test_state_carries_over_frames_and_not_over_files(cli, clip, is_remote):
    body = "top = ReduceMax<keepdims=0>(x)\n one = Sign(top)\n h_out = Add(h, one)\n y = Abs(h_out)"
    weebill.compile(parse(body, {"x": (1, 3, 8, 8), "h": (1,)}, outputs=("y", "h_out")), state="auto").save("s.wb")
    on = ["--on", deployment.emulator(deployment.HOST).name, "--runner", deployment.host_runner()] if is_remote else []
    found = lines(cli, "s.wb", clip, PICTURES[0], PICTURES[1], clip, "--scale", "1/255", *on)
    assert [line["outputs"][0]["max"] for line in found] == [1, 2, 3, 1, 1, 1, 2, 3]


def test_a_model_with_several_inputs(cli, save_model):
    model = save_model("y = Sub(a, b)", {"a": (1,), "b": (1,)})
    Path("many").mkdir()
    Path("runs").mkdir()
    np.save("ten.npy", [10.0])
    for name in "ab":
        np.savez(f"{name}.npz", **{name: [float(ord(name))]})
    for number in 1, 2:
        np.save(f"many/{number}.npy", [float(number)])
        np.savez(f"runs/{number}.npz", a=[10.0], b=[float(number)])
    for files in "ten.npy many", "a=ten.npy many/1.npy many/2.npy", "b=many ten.npy", "runs", "runs/1.npz runs/2.npz":
        assert [line["outputs"][0]["max"] for line in lines(cli, model, *files.split())] == [9, 8]
    assert cli.json("run", model, "b.npz", "a.npz")["outputs"][0]["max"] == -1
    assert cli.json("run", model, "many/*.npy")["outputs"][0]["max"] == -1  # as if the shell had expanded it
    assert "only one input" in cli.error("run", model, "a=many", "b=many")
    assert "NAME=FILE" in cli.error("run", model, "many")


def test_the_bar_is_on_a_terminal_and_leaves_the_lines_alone(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert main(["run", "m.wb", "photos", "--json"]) == 0
    out, err = capsys.readouterr()
    assert len(parsed(out)) == 5 and "1 of 5: photos/B.JPG" in err and "detections" not in err


def test_no_frame_outlives_its_turn(cli):
    picture = photo(240, 320)
    write_video("long.mp4", [picture] * 40)
    cli.text("run", "m.wb", "photos/a.jpg", "--draw", "warm.png")
    gc.disable()  # the collector would not know how large they are
    tracemalloc.start()
    try:
        cli.text("run", "m.wb", "long.mp4", "--draw", "boxes.mp4", "--json")
        assert tracemalloc.get_traced_memory()[1] < 25 * picture.nbytes  # a few wait in queues
        assert sum(type(item).__name__ == "VideoFrame" for item in gc.get_objects()) < 10
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize("status", [141, 130])
def test_a_closed_pipe_and_ctrl_c_leave_nothing(status):
    write_video("long.mp4", [photo(32, 48)] * 400)
    before, command = everything(), [sys.executable, "-m", "weebill", "run", "m.wb", "long.mp4", "--json"]
    with subprocess.Popen(
        [*command, "--draw", "boxes.mp4"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pipesize=4096,  # so that it cannot finish first
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        assert json.loads(process.stdout.readline())["frame"] == 0
        if status == 130:
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", status)
    assert everything() == before

"""wb-run on raw data from standard input."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import deployment, vision_models
from support.graph_models import Net
from support.vision_models import mirror, photo

import weebill
from weebill.ir.graph import Quantization, dims
from weebill.native import binding
from weebill.support.frames import FrameFormat


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(graph, **keywords):
    weebill.compile(graph, **keywords).save("m.wb")
    return weebill.Session("m.wb")


def stream(data, arguments, status=0):
    done = subprocess.run([deployment.host_runner(), "m.wb", *arguments.split()], input=data, capture_output=True)
    assert done.returncode == status and bool(done.stderr) == bool(status), done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr.decode()


def with_padding(name, frame, strides):
    luma, *chroma = np.split(frame, [len(frame) // 3 * 2]) if FrameFormat(name).is_420 else [frame]
    planes = [luma, *(chroma[0].reshape(2, len(chroma[0]), -1) if name == "i420" else chroma)]
    rows = [(row.tobytes(), stride) for plane, stride in zip(planes, strides, strict=True) for row in plane]
    return b"".join(row.ljust(stride, b"?") for row, stride in rows)


@pytest.mark.parametrize(
    ("name", "options", "strides"),
    [
        ("yuyv", "", [36]),
        ("rgb", "--align 4", [56]),
        ("nv12", "--stride 32", [32, 32]),
        ("i420", "", [18, 9, 9]),
        ("i420", "--stride 64", [64, 32, 32]),
        ("i420", "--align 4", [20, 12, 12]),
    ],
)
def test_padded_frames(name, options, strides):
    session = saved(mirror(5, 7, 3, dtype=np.uint8), preprocess={"preset": "yolo", "frame": name})
    frames = [FrameFormat(name).from_rgb(photo(10, 18, seed)) for seed in range(3)]
    lines, _ = stream(b"".join(with_padding(name, frame, strides) for frame in frames), f"- --size 18x10 {options}")
    expected = [session.run({"x0": frame})["y0"].tolist() for frame in frames]
    assert lines == [{"frame": number, "outputs": {"y0": y}} for number, y in enumerate(expected)]


def test_detections_in_a_region_of_a_pinned_frame():
    labels = [f'"{index}" \\ é' for index in range(vision_models.CLASSES)]
    preprocess, frame = {"preset": "yolo", "region": "input"}, photo(90, 120)
    keywords = {"preprocess": preprocess, "postprocess": "yolo", "labels": labels, "shapes": {"x0": frame.shape}}
    session, box = saved(vision_models.yolov8(), **keywords), np.float32([30, 10, 110, 70])
    np.save("box.npy", box)
    rows = session.run({"x0": frame, "region": box})["detections"]
    ((line,), _) = stream(frame.tobytes(), "- box.npy")
    found = [[*row["box"], row["score"], row["class"]] for row in line["detections"]]
    np.testing.assert_array_equal(np.float32(found), rows)
    assert len(rows) > 1 and [row["label"] for row in line["detections"]] == [labels[int(i)] for i in rows[:, 5]]

    alone = saved(vision_models.yolov8(), preprocess="yolo", postprocess="yolo").run({"x0": frame[10:70, 30:110]})
    np.testing.assert_allclose(rows, alone["detections"] + [30, 10, 30, 10, 0, 0], atol=1e-3)


def test_a_map_is_run_length_encoded():
    session, frame = saved(mirror(1, 3, 8, 8), preprocess="yolo", postprocess="segmentation"), photo(12, 20)
    ((line,), _) = stream(frame.tobytes(), "- --size 20x12")
    runs = line["class_map"]["runs"]
    decoded = np.repeat(runs[::2], runs[1::2]).reshape(line["class_map"]["shape"])
    np.testing.assert_array_equal(decoded, session.run({"x0": frame})["class_map"])
    assert len(runs) > 2 and 0 not in np.diff(runs[::2])


@pytest.mark.parametrize("dtype", binding.TYPES)
def test_any_other_input_takes_raw_elements(dtype):
    saved(mirror(2, dims.symbol("n"), dtype=dtype))
    blocks = np.array([0, 1, -1, 100, 3e-6, -0.3, 255, 7, -128, 2, 5, 6]).astype(np.int64 if "int" in dtype else dtype)
    blocks = blocks.astype(dtype).reshape(2, 2, 3)
    lines, _ = stream(blocks.tobytes(), "- --size 3")
    assert [line["block"] for line in lines] == [0, 1]
    np.testing.assert_array_equal(np.array([line["outputs"]["y0"] for line in lines], dtype), blocks)


def test_numbers_that_json_lacks_and_quantized_ones():
    for dtype in (np.float16, np.float32):
        saved(mirror(3, dtype=dtype))
        assert stream(np.array([np.nan, -np.inf, 1], dtype).tobytes(), "-")[0][0]["outputs"] == {"y0": [None, None, 1]}
    saved(mirror(2, dtype=np.int8, quantization=Quantization(0.5, 3)))
    assert stream(bytes([3, 0]), "-")[0][0]["outputs"] == {"y0": [0, -1.5]}


def test_a_partial_last_frame_is_an_error_after_the_whole_ones():
    saved(mirror(2, 2, 3), preprocess={"frame": "yuyv"})
    lines, error = stream(bytes(2 * 48 + 5), "- --size 6x4", status=1)
    assert len(lines) == 2 and "ended in frame 2, after 5 of its 48 bytes" in error
    assert stream(b"", "- --size 6x4") == ([], "")


def test_each_line_comes_at_once_and_a_closed_pipe_ends_it_quietly():
    b = Net()
    saved(b.done(b.map("neg", b.data(1))))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([deployment.host_runner(), "m.wb", "-"], bufsize=0, **pipes) as process:
        process.stdin.write(np.float32(2).tobytes())
        assert json.loads(process.stdout.readline())["outputs"] == {"y0": [-2]}
        process.stdout.close()
        process.stdin.write(bytes(4))
        assert (process.wait(30), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize(
    ("frame", "arguments", "message"),
    [
        ("rgb", "-", "need their size"),
        ("rgb", "- --size 640", "need their size"),
        ("rgb", "- --size 640,480", "whole number"),
        ("rgb", "- --size 1x1x1x1x1x1x1x1x1", "over 8"),
        ("rgb", "- --size 0x4", "empty"),
        ("rgb", "- --size 99999x99999", "at most"),
        ("rgb", "- --size 8x8 --stride 23", "24 bytes"),
        ("rgb", "- - --size 8x8", "only one"),
        ("rgb", "- --size 8x8 -o out", "no option that"),
        ("rgb", "x.npy --size 8x8", "need an input of -"),
        ("nv12", "- --size 8x7", "even height"),
        ("yuyv", "- --size 7x8", "multiple of 2"),
        ("nv12", "grey.pgm", "no frame in nv12"),
        (None, "- --align 4", "apply to frames"),
        (None, "- --size 4", "0 free sizes"),
    ],
)
def test_bad_commands(frame, arguments, message):
    saved(mirror(2, 2, 3), preprocess=frame and {"frame": frame})
    Path("grey.pgm").write_bytes(b"P5 2 3 255\n" + bytes(6))
    assert message in stream(bytes(1000), arguments, status=1)[1]


def test_files_are_taken_in_the_frames_format():
    rgb = photo(4, 6)
    Path("photo.ppm").write_bytes(b"P6 6 4 255\n" + rgb.tobytes())
    np.save("frame.npy", FrameFormat("nv21").from_rgb(rgb)[..., 0])
    for name, file, frame in (("bgr", "photo.ppm", rgb[..., ::-1]), ("nv21", "frame.npy", np.load("frame.npy"))):
        session = saved(mirror(4, 6, 3), preprocess={"frame": name})
        subprocess.run([deployment.host_runner(), "m.wb", file, "-o", "out"], check=True, capture_output=True)
        np.testing.assert_array_equal(np.load("out/0.npy"), session.run({"x0": frame})["y0"])

"""What `run` and wb-run print, and what `--draw` shows, for each task."""

import json
import re
import subprocess

import numpy as np
import pytest
from PIL import Image
from support import deployment
from support.vision_models import photo
from support.yolo_models import recognizer, segmenter, yolo

import weebill

FRAME = photo(240, 360)


@pytest.fixture
def ran(cli):
    def run(graph, postprocess="yolo", **keywords):
        """The outputs, the JSON, both programs' text, and which pixels the drawing has changed."""
        weebill.compile(graph, preprocess="yolo", postprocess=postprocess, **keywords).save("m.wb")
        Image.fromarray(FRAME).save("photo.ppm")
        printed = cli.text("run", "m.wb", "photo.ppm", "--draw", "drawn.png")
        on_device = subprocess.check_output([deployment.host_runner(), "m.wb", "photo.ppm"], text=True)
        changed = (np.asarray(Image.open("drawn.png"))[: len(FRAME)] != FRAME).any(2)
        outputs = weebill.Session("m.wb").run({"x0": FRAME})
        return outputs, cli.json("run", "m.wb", "photo.ppm"), printed, on_device, changed

    return run


def streamed():
    command = deployment.host_runner(), "m.wb", "-", "--size", "360x240"
    return json.loads(subprocess.check_output(command, input=FRAME.tobytes()))


FEW = {"preset": "yolo", "max_boxes": 2}


def test_masks(ran):
    outputs, report, printed, on_device, changed = ran(yolo("segment", metadata=True), FEW)
    areas = [np.count_nonzero(outputs["instances"] == number) for number in (1, 2)]
    assert [row["pixels"] for row in report["detections"]] == areas and areas[0]
    assert f" {areas[0]}\n" in printed and f" {areas[0]} pixels  detection 0" in on_device
    assert changed[outputs["instances"] > 0].all() and changed[outputs["instances"] == 0].mean() < 0.2


def test_keypoints(ran):
    outputs, report, printed, on_device, changed = ran(yolo("pose"), FEW)
    points = outputs["keypoints"]
    np.testing.assert_array_equal([row["keypoints"] for row in report["detections"]], points)
    line = "  ".join(f"{x:.0f},{y:.0f} ({score:.2f})" for x, y, score in points[1])
    assert line in printed and line in on_device
    x, y = points[points[..., 2] >= 0.5][:, :2].clip(0, [359, 239]).astype(int).T
    assert len(x) and changed[y, x].all()


def test_rotated_boxes(ran):
    outputs, report, printed, on_device, changed = ran(yolo("obb", metadata=True), FEW)
    rows = [[*row["rotated_box"], row["score"], row["class"]] for row in report["rotated_boxes"]]
    np.testing.assert_array_equal(rows, outputs["rotated_boxes"])
    x, y, width, height, angle, _, label = rows[0]
    for text in printed, on_device:
        assert (
            re.search(rf"{x:.1f} +{y:.1f} +{width:.1f} +{height:.1f} +{angle:.3f}", text) and f"thing {label}" in text
        )
    column, row = round(x + width / 2 * np.cos(angle)), round(y + width / 2 * np.sin(angle))
    assert changed[row - 1 : row + 2, column - 1 : column + 2].any()


def test_class_map(ran):
    outputs, report, printed, on_device, changed = ran(segmenter(3, 8), "segmentation", labels=["sky", "sea", "sand"])
    areas = np.bincount(outputs["class_map"].ravel())
    assert {row["class"]: row["pixels"] for row in report["class_map"]} == dict(enumerate(areas))
    assert re.search(rf"sea +{areas[1]}\n", printed) and f" {areas[1]} pixels  class 1 sea\n" in on_device
    assert changed[outputs["class_map"] > 0].all() and changed[outputs["class_map"] == 0].mean() < 0.1


def test_depth(ran):
    graph = segmenter(1, 8, lambda b, y: b.map("exp", y))
    *_, printed, on_device, changed = ran(graph, {"preset": "yolo", "task": "depth"})
    assert "depth: float32" in printed and "class" not in on_device and changed.mean() > 0.99


def test_text(ran):
    outputs, report, printed, on_device, _ = ran(recognizer("aé鳥"), "ctc")
    text = "".join("-aé鳥 "[int(index)] for index in outputs["text"][:, 1])
    assert len(text) > 1 and report["text"] == text and f"text: {text}" in printed and f"\n{text}\n" in on_device
    assert streamed()["text"] == text and len(streamed()["characters"]) == len(text)
    drawn = np.asarray(Image.open("drawn.png"))
    assert drawn[len(FRAME) :].min() < 100 < drawn[len(FRAME) :].mean()


def test_text_without_a_list(ran):
    graph = recognizer()
    graph.metadata.clear()
    outputs, report, printed, on_device, _ = ran(graph, "ctc")
    assert report["text"] is None and streamed()["text"] is None
    score, index = outputs["text"][0]
    assert re.search(rf"{score:.3f} +{index:.0f}\n", printed) and f"{score:.3f}  class {index:.0f}" in on_device


def test_classes(ran):
    *_, changed = ran(segmenter(3, last=lambda b, y: b.reduce("mean", y, [2, 3])), "imagenet")
    assert changed[0, 0] and not changed[100:].any()

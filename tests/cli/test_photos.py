"""From a photo to boxes or classes, on the command line."""

from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from support.vision_models import CLASSES, mirror, photo, run, yolov8

from weebill.formats import text

YOLO = "--preprocess", "yolo", "--postprocess", "yolo,min_score=0.5,max_boxes=4"
FRAME = photo(90, 120)


@pytest.fixture(autouse=True)
def _files(cli):
    text.write(yolov8(), Path("yolo.wbt"))
    Image.fromarray(FRAME).save("photo.png")
    Path("names.txt").write_text("\n".join(f"thing {index}" for index in range(CLASSES)))


def rows(report):
    return [[*row["box"], row["score"], row["class"]] for row in report["detections"]]


def test_a_compiled_detector_needs_no_option(cli):
    expected = run(yolov8(), FRAME, preprocess="yolo", postprocess={"preset": "yolo", "min_score": 0.5, "max_boxes": 4})
    assert len(expected) == 4
    cli.text("compile", "yolo.wbt", "-o", "m.wb", *YOLO, "--labels", "names.txt")
    report = cli.json("run", "m.wb", "photo.png")
    np.testing.assert_array_equal(rows(report), expected)
    assert f"thing {expected[0, 5]:.0f}" in cli.text("run", "m.wb", "photo.png", "--draw", "boxes.PNG")
    changed = (np.asarray(Image.open("boxes.PNG")) != FRAME).any(2)
    left, top, _, bottom = expected[0, :4].astype(int)
    assert changed[top:bottom, left].all() and not changed.all()
    assert cli.json("bench", "m.wb", "--repeat", 1)["inputs"] == {"x0": [480, 640, 3]}
    assert cli.json("inspect", "yolo.wbt", *YOLO, "--shape", "x0=48,64,3")["arena_bytes"] > 0

    assert "compiled already" in cli.error("run", "m.wb", "photo.png", "--preprocess", "yolo")
    assert "own preprocessing" in cli.error("run", "m.wb", "photo.png", "--scale", "1/255")
    assert ".png" in cli.error("run", "m.wb", "photo.png", "--draw", "boxes.txt")


def test_photos_as_people_keep_them(cli):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(FRAME).convert("RGBA").transpose(Image.Transpose.ROTATE_90).save("turned.png", exif=exif)
    Image.fromarray(FRAME[..., 0]).save("grey.png")
    text.write(mirror(90, 120, 3), Path("mirror.wbt"))
    for name, options, expected in [
        ("turned.png", "fit=stretch", FRAME),
        ("turned.png", "frame=bgr,mean=1,2,3,scale=1/2", (FRAME - [1, 2, 3]) / 2),
        ("grey.png", "fit=stretch", FRAME[..., [0, 0, 0]]),
        ("grey.png", "frame=grey", FRAME[..., [0, 0, 0]]),
    ]:
        cli.text("run", "mirror.wbt", name, "--preprocess", options, "-o", "out")
        np.testing.assert_array_equal(np.load("out/0.npy"), expected)


def test_classes(cli):
    text.write(mirror(1, CLASSES), Path("m.wbt"))
    np.save("x.npy", np.eye(CLASSES, dtype=np.float32)[[7]])
    options = "--postprocess", "imagenet,top=1,softmax=false", "--labels", "names.txt"
    assert cli.json("run", "m.wbt", "x.npy", *options)["classes"] == [{"class": 7, "label": "thing 7", "score": 1}]
    assert "--draw needs" in cli.error("run", "m.wbt", "x.npy", *options, "--draw", "boxes.png")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("yolo,imagenet", "imagenet or yolo"),
        ("yolo,fill=1/0", "from 0 to 255"),
        ("fit=crop,fit=stretch", "twice"),
        ("frame=yuv", "nv12 or nv21"),
    ],
)
def test_bad_options(cli, options, message):
    assert message in cli.error("run", "yolo.wbt", "photo.png", "--preprocess", options)

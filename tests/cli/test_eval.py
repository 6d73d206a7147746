"""weebill eval and weebill.evaluate, from the files to the figures."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.firmware import require_tools
from support.labelled_sets import write
from support.vision_models import CLASSES, photo, run, yolov8

import weebill
from weebill.cli.main import main
from weebill.formats import text

YOLO = "--preprocess", "yolo", "--postprocess", "yolo"
KEYWORDS = {"preprocess": "yolo", "postprocess": "yolo"}
COLOURS = ["red", "green", "blue"]


def plain(*colour):
    return np.full((6, 9, 3), colour, np.uint8)


@pytest.fixture
def colours(cli, save_model):
    """A model that names the strongest channel, and four pictures, of which one is in the wrong folder."""
    pictures = {"red/a.png": plain(9, 0, 0), "red/b.png": plain(5, 9, 0), "green/c.png": plain(0, 9, 0)}
    write(pictures | {"blue/d.png": plain(0, 0, 9)}, "set")
    write({"names.txt": "\n".join(COLOURS)})
    save_model("p = GlobalAveragePool(x) n = Neg(p) y = Flatten(n)", {"x": (1, 3, 6, 6)}, name="weakest.onnx")
    return save_model("p = GlobalAveragePool(x) y = Flatten(p)", {"x": (1, 3, 6, 6)}, name="strongest.onnx")


@pytest.mark.parametrize(
    "flags",
    [
        ["--scale", "1/255"],
        ["--preprocess", "fit=crop"],
        ["--preprocess", "fit=crop", "--postprocess", "imagenet"],
        ["--on", "qemu", "--target", "cortex-m4"],
    ],
)
def test_a_classifier_with_any_processing_on_any_executor(cli, colours, flags):
    if "--on" in flags:
        require_tools()
    report = cli.json("eval", colours, "--data", "set", "--labels", "names.txt", *flags)
    assert (report["metric"], report["value"], report["samples"]) == ("top-1", 0.75, 4)
    assert report["figures"] == {"top-1": 0.75, "top-5": 1}
    assert report["models"][0]["classes"][0] == {"index": 0, "label": "red", "labelled": 2, "value": 0.5}


def test_two_models_side_by_side(cli, colours):
    cli.text("compile", "weakest.onnx", "-o", "b.wb", "--preprocess", "fit=crop", "--postprocess", "imagenet,top=1")
    arguments = "eval", colours, "b.wb", "--data", "set", "--labels", "names.txt", "--preprocess", "fit=crop"
    rows = [row.split() for row in cli.text(*arguments, "--html", "page.html").splitlines()]
    assert ["top-1", "0.7500", "0.0000", "-0.7500"] in rows and ["top-5", "1.0000"] in rows
    assert [row[1] for row in rows if row[1:2] and row[1] in COLOURS] == ["green", "blue", "red"]
    assert "change of top-1" in Path("page.html").read_text("utf-8")
    assert "compiled already" in cli.error("eval", "b.wb", "--data", "set", "--preprocess", "fit=crop")
    assert "own preprocessing" in cli.error("eval", "b.wb", "--data", "set", "--scale", "2")
    assert "is an input" in cli.error(*arguments, "--html", "set/red/a.png")


def test_an_unreadable_picture_is_named_and_counts_as_missed(cli, colours, capsys):
    write({"set/blue/d.png": b"\x89PNG"})
    with pytest.warns(UserWarning, match=r"cannot read set/blue/d\.png"):
        report = weebill.evaluate(colours, "set", labels=COLOURS)
    assert (report.value, report.samples, list(report.models[0].unreadable)) == (0.5, 4, ["set/blue/d.png"])
    assert main(["eval", str(colours), "--data", "set", "--labels", "names.txt", "--limit", "1"]) == 1
    assert "none of the samples" in capsys.readouterr().err
    assert main(["eval", str(colours), "--data", "set", "--labels", "names.txt", "--json", "--html", "page.html"]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out)["value"] == 0.5 and "error: 1 of 4 samples" in printed.err
    assert Path("page.html").exists()


def test_a_limit_spreads_over_the_set(colours):
    report = weebill.evaluate([colours, weebill.compile(colours)], "set", labels=COLOURS, limit=2)
    assert [[row.label for row in model.classes] for model in report.models] == [["red", "blue"]] * 2
    assert (report.samples, report.difference) == (2, 0)


@pytest.fixture
def detector(cli):
    """Its labels are all the model's own boxes, down to scores that it would not show."""
    text.write(yolov8(), Path("yolo.wbt"))
    for seed, (height, width) in enumerate([(90, 120), (100, 60)]):
        frame = photo(height, width, seed)
        rows = run(yolov8(), frame, preprocess="yolo", postprocess={"preset": "yolo", "min_score": 0.001})
        rows = rows[(rows[:, 2:4] - rows[:, :2]).min(1) > 1]
        low, high = rows[:, :2] / (width, height), rows[:, 2:4] / (width, height)
        lines = (" ".join(map(str, row)) for row in np.c_[rows[:, 5], (low + high) / 2, high - low])
        write({f"images/{seed}.png": frame, f"labels/{seed}.txt": "\n".join(lines)}, "set")
    return "yolo.wbt"


@pytest.mark.filterwarnings("ignore:.*gave no score under")
def test_a_detector_is_judged_at_the_threshold_of_validation(cli, detector):
    report = weebill.evaluate(detector, "set", **KEYWORDS)
    assert (report.metric, report.task, report.models[0].min_score) == ("mAP50-95", "boxes", 0.001)
    strict = {"preprocess": "yolo", "postprocess": {"preset": "yolo", "min_score": 0.6}}
    chosen = weebill.evaluate(detector, "set", **strict)
    assert 0 < chosen.value < report.value - 0.1 and report.value > 0.7 and not chosen.notes

    with pytest.warns(UserWarning, match=r"drops the scores under 0\.6.*min_score=0\.001"):
        both = weebill.evaluate([detector, weebill.compile(detector, **strict)], "set", **KEYWORDS)
    assert [model.value for model in both.models] == [chosen.value] * 2

    write({"set/images/0.png": b""})
    with pytest.warns(UserWarning, match="counts as missed"):
        broken = weebill.evaluate(detector, "set", **KEYWORDS)
    assert broken.value < report.value - 0.1
    assert sum(row.labelled for row in broken.models[0].classes) == sum(x.labelled for x in report.models[0].classes)


def test_what_cannot_be_judged_is_refused(cli, detector, save_model):
    assert "--postprocess" in cli.error("eval", detector, "--data", "set")
    assert "--preprocess" in cli.error("eval", detector, "--data", "set", *YOLO[2:])
    assert "no such file" in cli.error("eval", detector, "--data", "gone", *YOLO)
    assert "--constant" in cli.error("eval", save_model("y = Add(a, b)", {"a": (2,), "b": (2,)}), "--data", "set")
    write({"set/labels/1.txt": f"{CLASSES} 0.5 0.5 0.1 0.1"})
    assert "1.txt, line 1: the class is 19" in cli.error("eval", detector, "--data", "set", *YOLO)
    write({"set/labels/0.txt": "", "set/labels/1.txt": ""})
    assert "no labelled boxes" in cli.error("eval", detector, "--data", "set", *YOLO)

"""Class maps and depth, in the frame's pixels."""

import json

import numpy as np
import pytest
from PIL import Image
from support.graph_models import Net
from support.vision_models import CANVAS, mirror, photo, run
from support.yolo_models import clipped, segmenter, sigmoid

import weebill
from weebill.ir import ops
from weebill.ir.graph import Quantization, dims

FRAME = photo(120, 288)  # it lies on the canvas at a third of its size, from row 12 on


def class_map(graph, frame=FRAME, preprocess="yolo", labels=None, **options):
    got = run(graph, frame, preprocess=preprocess, postprocess={"preset": "segmentation", **options}, labels=labels)
    assert got.dtype == np.uint16
    return got


def resized(planes, size, box=None):
    return np.array([Image.fromarray(x).resize(size[::-1], Image.Resampling.BILINEAR, box) for x in planes])


def check(got, wanted):
    assert got.shape == wanted.shape and len(np.unique(got)) > 1
    assert np.mean(got != wanted) < 1e-3


def in_bytes(b, logits):
    codes = b.quantize(b.move_axis(logits, 1, 3), 1 / 16, 3)
    codes.quantization = Quantization(1 / 16, 3)
    return codes


FORMS = {
    "logits": lambda b, y: y,
    "channels last": lambda b, y: b.move_axis(y, 1, 3),
    "no batch": lambda b, y: b.select(y, 0, 0),
    "softmax": lambda b, y: b.add(ops.Softmax(1), y),
    "argmax": lambda b, y: b.reduce("argmax", y, [1], keep=False),
    "argmax as bytes": lambda b, y: b.cast(b.reduce("argmax", y, [1]), np.uint8),
    "argmax as floats": lambda b, y: b.cast(b.reduce("argmax", b.move_axis(y, 1, 3), [3]), np.float32),
}


@pytest.mark.parametrize(("form", "stride"), [*((form, 1) for form in FORMS), ("logits", 8), ("channels last", 4)])
def test_several_classes(form, stride):
    logits = resized(run(segmenter(5, stride), FRAME, preprocess="yolo")[0], CANVAS)
    check(class_map(segmenter(5, stride, FORMS[form])), logits.argmax(0)[12:52].repeat(3, 0).repeat(3, 1))


def test_quantized_scores():
    codes = run(graph := segmenter(5, last=in_bytes), FRAME, preprocess="yolo")[0]
    np.testing.assert_array_equal(class_map(graph), codes.argmax(2)[12:52].repeat(3, 0).repeat(3, 1))


@pytest.mark.parametrize(
    ("last", "options", "threshold"),
    [
        (FORMS["logits"], {}, 0),
        (FORMS["logits"], {"threshold": 0.4}, np.log(2 / 3)),
        (in_bytes, {}, 0),
        (sigmoid, {"threshold": 0.3}, 0.3),
        (clipped, {}, 0.5),
        (lambda b, y: b.map("abs", y), {"logits": False}, 0.5),
    ],
)
def test_one_channel(last, options, threshold):
    scores = run(graph := segmenter(1, 4, last), FRAME, preprocess="yolo").reshape(1, 16, 24)
    scores = (scores.astype(np.float32) - 3) / 16 if last is in_bytes else scores
    check(class_map(graph, **options), resized(scores, FRAME.shape[:2], (0, 3, 24, 13))[0] > threshold)


def test_two_channels_have_smooth_edges():
    logits = run(graph := segmenter(2, 4), FRAME, preprocess="yolo")[0]
    check(class_map(graph), resized(logits, FRAME.shape[:2], (0, 3, 24, 13)).argmax(0))


@pytest.mark.parametrize("classes", [2, 3])
def test_what_the_network_did_not_see_is_class_0(classes):
    graph = segmenter(classes, last=lambda b, y: b.map("add", y, 99 * np.arange(classes)[:, None, None]))
    wanted = np.zeros((128, 400), np.uint16)
    wanted[:, 104:296] = classes - 1
    np.testing.assert_array_equal(class_map(graph, photo(128, 400), {"fit": "crop", "scale": 1 / 255}), wanted)
    wanted[:7] = wanted[100:] = 0
    options = {"preset": "yolo", "region": (104, 7, 296, 100)}
    np.testing.assert_array_equal(class_map(graph, photo(128, 400), options), wanted)


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_cube_and_free_sizes(channels_last):
    x = np.random.default_rng(0).normal(size=(1, 3, 8, 8)).astype(np.float32)
    for shape in x.shape, (dims.symbol("batch"), 3, dims.symbol("height"), dims.symbol("width")):
        b = Net()
        y = b.nchw_conv(b.data(*shape), 8)
        graph = b.done(b.move_axis(y, 1, 3) if channels_last else y)
        check(class_map(graph, x, None), run(graph, x)[0].argmax(2 if channels_last else 0))


def test_names_and_the_yolo_task():
    graph = segmenter(1)
    graph.metadata |= {"task": "semantic", "names": "{0: 'person'}"}
    metadata = weebill.Session(weebill.compile(graph, postprocess="yolo")).metadata
    assert (metadata["postprocess"], json.loads(metadata["classes"])) == ("class_map", ["background", "person"])


def test_depth():
    graph = segmenter(1, 4, lambda b, y: b.map("exp", y))
    graph.metadata["task"] = "depth"
    wanted = run(graph, FRAME, preprocess="yolo")[0, 0]
    for size in FRAME.shape[:2]:
        places = np.linspace(0, len(wanted) - 1, size)
        wanted = np.array([np.interp(places, np.arange(len(line)), line) for line in wanted.T])
    np.testing.assert_allclose(run(graph, FRAME, preprocess="yolo", postprocess="yolo"), wanted, 1e-3, equal_nan=False)
    with pytest.raises(weebill.Error, match="one channel"):
        weebill.compile(segmenter(3), postprocess={"preset": "yolo", "task": "depth"})


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (segmenter(1, last=lambda b, y: b.map("abs", y)), {}, "probabilities or logits: give .*logits=false"),
        (segmenter(3), {"threshold": 0.2}, "one channel"),
        (segmenter(3), {"labels": ["a", "b"]}, "2 labels, but .* 3 classes"),
        (segmenter(3, last=lambda b, y: b.reshape(y, (1, -1))), {}, "a height, a width"),
        (mirror(1, 3, *CANVAS), {"min_score": 0.1}, "option of yolo"),
    ],
)
def test_refusals(graph, options, message):
    with pytest.raises(weebill.Error, match=message):
        class_map(graph, **options)

"""Classes and detections, against a plain decoding of the network's own output."""

import json

import numpy as np
import pytest
from support.graph_models import Net, names
from support.tflite_models import Op, Subgraph, Tensor, read
from support.vision_models import CANVAS, CLASSES, decoded, mirror, photo, run, yolov5, yolov8

import weebill
from weebill import compiler
from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops.dtypes import every_code
from weebill.passes.pipeline import optimize
from weebill.vision.anchors import largest
from weebill.vision.extension import Extension

LIMITS = {"min_score": 0.3, "max_overlap": 0.3, "max_boxes": 200}
DETECTORS = {
    "v5": yolov5,
    "v8": yolov8,
    "v8 quantized": lambda: yolov8(quantized=True),
    "v8 normalized": lambda: yolov8(normalized=True),
    "v8 quantized normalized": lambda: yolov8(quantized=True, normalized=True),
}


@pytest.mark.parametrize("kind", DETECTORS)
def test_detections_on_the_photo(kind):
    graph, frame = DETECTORS[kind](), photo(80, 192)
    head = run(graph, frame, preprocess="yolo")[0].astype(np.float64)
    if codes := graph.outputs["y0"].quantization:
        head = (head - codes.zero) * codes.scale
    boxes, scores = (head[:, :4], head[:, 5:] * head[:, 4:5]) if kind == "v5" else (head[:4].T, head[4:].T)
    expected = decoded(boxes * (CANVAS[::-1] * 2 if "normalized" in kind else 1), scores, **LIMITS)
    assert 5 < len(expected) < np.count_nonzero(scores.max(1) > LIMITS["min_score"])
    expected[:, :4] = np.clip((expected[:, :4] - [0, 12] * 2) * 2, 0, [192, 80] * 2)

    options = {"preprocess": "yolo", "postprocess": {"preset": "yolo", **LIMITS}}
    got = run(graph, frame, **options)
    assert got.dtype == np.float32
    np.testing.assert_allclose(got, expected, 1e-4, 1e-3, equal_nan=False)
    meaning = Evaluator(compiler.read(graph, ReadOptions(**options))).run({"x0": frame})["detections"]
    np.testing.assert_allclose(meaning, expected, 1e-4, 1e-3, equal_nan=False)


def test_a_quantized_head_is_never_built_in_float():
    graph = optimize(compiler.read(yolov8(quantized=True), ReadOptions(preprocess="yolo", postprocess="yolo")))
    floats = [y for node in graph.walk() for y in node.outputs if y.dtype == np.float32]
    anchors = yolov8().outputs["y0"].shape[2]
    assert max(dims.product(y.shape) for y in floats if anchors in y.shape) == 5 * anchors  # a box and a class


@pytest.mark.parametrize("objects", [1, 64, 250])
def test_every_anchor_above_the_threshold_counts(objects):
    """The twelve anchors of each object outscore all those of the next."""
    index = np.arange(objects * 12) // 12
    head = np.zeros((3001, 5), np.float32)
    head[: len(index)] = np.c_[index % 16 * 6 + 3, index // 16 * 4 + 2, [[3, 3]] * len(index), 0.9 - index / 1000]
    head = np.random.default_rng(0).permutation(head)
    b = Net()
    graph = b.done(b.map("add", b.reduce("max", b.reshape(b.data(1, 3, *CANVAS), (1, 1, -1)), [2]), head.T[None]))
    got = run(graph, np.zeros((1, 3, *CANVAS), np.float32), postprocess="yolo")
    assert len(got) == objects
    np.testing.assert_allclose(got, decoded(head[:, :4], head[:, 4:], 0.25, 0.7, 300), atol=1e-4, equal_nan=False)


def test_boxes_are_compared_whole_however_far_they_pass_the_canvas():
    head = np.zeros((50, 5), np.float32)
    head[:2] = [[40, 30, 900, 900, 0.9], [40, 30, 500, 500, 0.8]]
    b = Net()
    graph = b.done(b.map("add", b.reduce("max", b.reshape(b.data(1, 3, *CANVAS), (1, 1, -1)), [2]), head.T[None]))
    assert len(run(graph, np.zeros((1, 3, *CANVAS), np.float32), postprocess="yolo")) == 2


def test_few_boxes_none_and_the_text_form(tmp_path):
    frame = photo(50, 50)
    every = run(yolov8(), frame, preprocess="yolo", postprocess="yolo")
    three = run(yolov8(), frame, preprocess="yolo", postprocess={"preset": "yolo", "max_boxes": 3})
    np.testing.assert_array_equal(three, every[:3])
    assert run(yolov8(), frame, preprocess="yolo", postprocess={"preset": "yolo", "min_score": 1}).shape == (0, 6)
    text.write(compiler.read(yolov8(), ReadOptions(preprocess="yolo", postprocess="yolo")), tmp_path / "m.wbt")
    np.testing.assert_array_equal(run(tmp_path / "m.wbt", frame), every)


def test_without_preprocessing_boxes_are_in_the_inputs_pixels():
    frame = photo(*CANVAS)
    array = (frame.transpose(2, 0, 1)[None] / 255).astype(np.float32)
    expected = run(yolov8(), frame, preprocess="yolo", postprocess="yolo")
    np.testing.assert_allclose(run(yolov8(), array, postprocess="yolo"), expected, atol=1e-3, equal_nan=False)


@pytest.mark.parametrize("ends_in_softmax", [False, True])
def test_top_classes(ends_in_softmax):
    b = Net()
    x = b.data(1, 6)
    graph = b.done(b.reshape(b.add(ops.Softmax(1), x), (6, 1)) if ends_in_softmax else x)
    logits = np.log([[0.1, 0.4, 0.05, 0.25, 0.15, 0.05]])
    got = run(graph, logits, postprocess={"preset": "imagenet", "top": 3})
    np.testing.assert_allclose(got, [[0.4, 1], [0.25, 3], [0.15, 4]], 1e-5)
    assert run(graph, logits, postprocess={"preset": "imagenet", "top": 9}).shape == (6, 2)


@pytest.mark.parametrize("ends_in_float", [False, True])
def test_a_quantized_tflite_sigmoid_gets_no_softmax(ends_in_float, tmp_path):
    steps = [Op("LOGISTIC", [Tensor((1, 3), "int8", 1 / 16, 0)], Tensor(None, "int8", 1 / 256, -128))]
    steps += [Op("DEQUANTIZE", steps[0].outputs, Tensor(None))] * ends_in_float
    session = weebill.Session(weebill.compile(read(Subgraph(*steps), tmp_path), postprocess="imagenet"))
    got = session.run({"t0": np.int8([[0, 32, 16]])})["classes"]
    np.testing.assert_allclose(got, [[0.881, 1], [0.731, 2], [0.5, 0]], 0, 1 / 256)


def test_labels(tmp_path):
    def stored(labels=None, **metadata):
        graph = mirror(1, 2)
        graph.metadata |= metadata
        session = weebill.Session(weebill.compile(graph, postprocess="imagenet", labels=labels))
        assert session.metadata.get("postprocess") == "classes"
        return json.loads(session.metadata.get("classes") or "[]")

    (tmp_path / "my names.TXT").write_bytes("\ufeffcat\r\nšpic dog\r\n\r\n".encode())
    (tmp_path / "names.json").write_text('{"1": "b", "0": "a"}')
    assert stored(tmp_path / "my names.TXT", names="{0: 'a', 1: 'b'}") == ["cat", "špic dog"]
    assert stored(tmp_path / "names.json") == stored(("a", "b")) == stored(names="{0: 'a', 1: 'b'}") == ["a", "b"]
    assert stored(names="not a list") == []
    for labels, message in [(["a"], "1 labels"), (tmp_path / "absent", "cannot read"), ([1, 2], "a name for each")]:
        with pytest.raises(weebill.Error, match=message):
            stored(labels)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"postprocess": "imagenet"}, "one score for each class"),
        ({"postprocess": {"top": 3}}, "needs a preset"),
        ({"postprocess": {"preset": "yolo", "top": 3}}, "option of imagenet, not of the task detect"),
        ({"postprocess": {"preset": "yolo", "min_score": 25}}, "from 0 to 1"),
        ({"postprocess": {"preset": "yolo", "output": "boxes"}}, "y0"),
        ({"postprocess": "yolo", "labels": ["a", "b"]}, f"{CLASSES} classes"),
    ],
)
def test_bad_options(keywords, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(yolov8(), **keywords)


@pytest.mark.parametrize(("direction", "operators"), [(1, ["Reduce", "Table"]), (-1, ["Table", "Reduce"])])
def test_the_best_score_is_taken_before_a_table_only_if_that_never_falls(direction, operators):
    b, codes = Net(), np.random.default_rng(0).integers(-128, 128, (6, 5)).astype(np.int8)
    entries = direction * (every_code(codes.dtype) // 2)
    scores = b.add(ops.Table(entries), b.data(6, 5, dtype=np.int8))
    extension = Extension(b.done(scores), "postprocess")
    graph = extension.extended(best=largest(extension, scores, 0, 5))
    assert names(graph) == operators
    np.testing.assert_array_equal(Evaluator(graph).run({"x0": codes})["best"], entries[codes].max(1, keepdims=True))

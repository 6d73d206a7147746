"""Each task and form of a YOLO's head, against a plain decoding of the network's own output."""

import re
from functools import cache

import numpy as np
import pytest
from PIL import Image
from support.graph_models import Net
from support.vision_models import CANVAS, mirror, photo
from support.yolo_models import CLASSES, RANKED_ROWS, SIZE, clipped, logistic_in_bytes, sigmoid, yolo

import weebill
from weebill import compiler
from weebill.cli.options import Compiling
from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops.selection import probiou

TASKS = "detect", "segment", "pose", "obb"
FRAME = photo(80, 192)  # it lies on the canvas at half its size, from row 12 on
CORNER, LIMITS = np.array([0, 12]), np.array([192, 80])


def run(graph, frame=FRAME, preprocess="yolo", labels=None, **options):
    model = weebill.compile(graph, preprocess=preprocess, postprocess={"preset": "yolo", **options}, labels=labels)
    return weebill.Session(model).run({"x0": frame})


def overlap(a, b):
    if len(a) == 5:
        return probiou(a, b)
    shared = (np.minimum(a[:2] + a[2:] / 2, b[:2] + b[2:] / 2) - np.maximum(a[:2] - a[2:] / 2, b[:2] - b[2:] / 2)).clip(
        0
    )
    return shared.prod() / (a[2:].prod() + b[2:].prod() - shared.prod())


def own_mask(prototypes, weights, box, size, region, upsampling=1):
    """The part `region` of the canvas, at `size`."""
    logits = Image.fromarray(np.tensordot(weights, prototypes, 1).astype(np.float32))
    logits = logits.resize((logits.width * upsampling, logits.height * upsampling), Image.Resampling.BILINEAR)
    logits = logits.crop([side * upsampling // 4 for side in region])
    logits = np.asarray(logits.resize(size, Image.Resampling.BILINEAR))
    y, x = np.indices(logits.shape)
    return (logits > 0) & (box[0] <= x) & (x < box[2]) & (box[1] <= y) & (y < box[3])


@cache
def expected(task, scores=sigmoid, keypoints=(17, 3), ranked=False, agnostic=False, multi_label=False):
    outputs = weebill.Session(weebill.compile(yolo(task, "onnx", scores, keypoints), preprocess="yolo")).run(
        {"x0": FRAME}
    )
    table = outputs["y0"][0].T.astype(np.float64)
    by_class, extras = table[:, 4 : 4 + CLASSES], table[:, 4 + CLASSES :]
    boxes = np.c_[table[:, :4], extras] if task == "obb" else table[:, :4]
    pairs = np.ndindex(by_class.shape) if multi_label else enumerate(by_class.argmax(1))
    pairs = sorted((pair for pair in pairs if by_class[pair] > 0.25), key=lambda pair: -by_class[pair])
    kept = pairs[:RANKED_ROWS] if ranked else []
    for rank, (anchor, label) in enumerate(() if ranked else pairs):
        rivals = [other for other, own in (pairs[:rank] if task == "obb" else kept) if agnostic or own == label]
        if not any(overlap(boxes[anchor], boxes[other]) > 0.7 for other in rivals):
            kept.append((anchor, label))
    assert 3 < len(kept) < len(pairs)
    anchors, labels = np.transpose(kept)
    boxes, extras, ends = boxes[anchors], extras[anchors], np.c_[by_class[anchors, labels], labels]
    if task == "obb":
        return {"rotated_boxes": np.c_[2 * (boxes[:, :2] - CORNER), 2 * boxes[:, 2:4], extras, ends]}
    corners = np.stack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], 1)
    result = {"detections": np.c_[(2 * (corners - CORNER)).clip(0, LIMITS).reshape(-1, 4), ends]}
    if task == "pose":
        points = np.pad(extras.reshape(-1, *keypoints), ((0, 0), (0, 0), (0, 3 - keypoints[1])), constant_values=1)
        result["keypoints"] = np.dstack([(2 * (points[..., :2] - CORNER)).clip(0, LIMITS), points[..., 2]])
    if task == "segment":
        prototypes, rows = outputs["y1"][0], zip(extras, corners, strict=True)
        seen = [own_mask(prototypes, weights, box.ravel(), CANVAS[::-1], (0, 0, *SIZE)).any() for weights, box in rows]
        rows = zip(extras[seen], result["detections"][seen], strict=True)
        masks = np.array([own_mask(prototypes, weights, box, (192, 80), (0, 12, 96, 52)) for weights, box in rows])
        result = {"detections": result["detections"][seen], "instances": np.r_[0 * masks[:1], masks].argmax(0)}
        result["masks"] = masks
    return result


def check(got, wanted):
    assert list(got) == [name for name in wanted if name != "masks" or name in got]
    for name, array in got.items():
        assert array.dtype == {"instances": np.uint16, "masks": np.uint8}.get(name, np.float32)
        assert array.shape == wanted[name].shape
        if array.dtype == np.float32:
            np.testing.assert_allclose(array, wanted[name], 1e-4, 2e-3, equal_nan=False)
        else:
            assert array.any() and np.count_nonzero(array != wanted[name]) <= 3


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("form", ["onnx", "anchors first", "tflite", "ncnn", "ranked"])
def test_each_form_needs_no_metadata(task, form):
    check(run(yolo(task, form)), expected(task, ranked=form == "ranked"))


@pytest.mark.parametrize("task", ["detect", "obb"])
def test_quantized_scores_are_recognized(task):
    check(run(yolo(task, "tflite", logistic_in_bytes)), expected(task, logistic_in_bytes))


@pytest.mark.parametrize("task", TASKS[:3])
def test_a_head_that_nothing_tells_is_refused_until_something_does(task):
    with pytest.raises(weebill.Error, match=r"nothing tells whether that is \d+ classes") as refusal:
        run(yolo(task, scores=clipped))
    way_out = Compiling(postprocess=re.search(r"--postprocess (\S+)", str(refusal.value))[1]).keywords()
    options = way_out["postprocess"] | {"task": task} | ({"keypoints": (17, 3)} if task == "pose" else {})
    check(run(yolo(task, scores=clipped), **options), expected(task, clipped))
    session = weebill.Session(weebill.compile(yolo(task, scores=clipped, metadata=True), postprocess="yolo"))
    assert session.metadata["task"] == task
    canvas = weebill.Session(weebill.compile(mirror(1, 3, *CANVAS), preprocess="yolo")).run({"x0": FRAME})["y0"]
    first, wanted = (next(iter(outputs.values())) for outputs in (session.run({"x0": canvas}), expected(task, clipped)))
    np.testing.assert_allclose(first[:, -2:], wanted[:, -2:], atol=1e-5, equal_nan=False)


def test_labels_tell_a_detector_and_the_keypoints():
    for task, options in ("detect", {}), ("pose", {"task": "pose"}), ("segment", {}):
        check(run(yolo(task, scores=clipped), labels=list("abc"), **options), expected(task, clipped))


def test_keypoints_of_a_doubtful_shape():
    graph, wanted = yolo("pose", keypoints=(6, 2)), expected("pose", keypoints=(6, 2))
    for options in ({}, {"task": "pose"}):
        with pytest.raises(weebill.Error, match=r"12 numbers after the scores.*yolo,keypoints=4,3 "):
            run(graph, **options)
    check(run(graph, **Compiling(postprocess="yolo,keypoints=6,2").keywords()["postprocess"]), wanted)
    check(run(yolo("pose", "tflite", keypoints=(6, 2), metadata=True)), wanted)


@pytest.mark.parametrize(("task", "option"), [("detect", "agnostic"), ("obb", "agnostic"), ("pose", "multi_label")])
def test_options_of_suppression(task, option):
    wanted = expected(task, **{option: True})
    assert len(next(iter(wanted.values()))) != len(next(iter(expected(task).values())))
    check(run(yolo(task), **{option: True}), wanted)


def test_each_mask_in_the_runtime_in_numpy_and_from_the_text_form(tmp_path):
    options = ReadOptions(preprocess="yolo", postprocess={"preset": "yolo", "masks": "each"})
    text.write(graph := compiler.read(yolo("segment"), options), tmp_path / "m.wbt")
    check(Evaluator(graph).run({"x0": FRAME}), expected("segment"))
    for optimize in ("speed", "memory"):
        session = weebill.Session(weebill.compile(tmp_path / "m.wbt", optimize=optimize), threads=3)
        assert session.run({"x0": photo(7, 300)})["masks"].shape[1:] == (7, 300)
        got = session.run({"x0": FRAME})
        assert "masks" in got and got["masks"].sum(0).max() > 1
        check(got, expected("segment"))


@pytest.mark.parametrize(("rows", "upsampling"), [(48, 1), (44, 2), (47, 4)])
def test_prototypes_are_upsampled_until_the_padding_can_be_cut_off(rows, upsampling):
    frame, top = photo(3 * rows, 3 * 96), (64 - rows) // 2
    table, prototypes = weebill.Session(weebill.compile(yolo("segment"), preprocess="yolo")).run({"x0": frame}).values()
    got = run(yolo("segment"), frame, masks="each")
    assert got["masks"].any()
    for row, mask in zip(got["detections"], got["masks"], strict=True):
        weights = table[0, 4 + CLASSES :, abs(table[0, 4 + int(row[5])] - row[4]).argmin()]
        wanted = own_mask(prototypes[0], weights, row, mask.shape[::-1], (0, top, 96, top + rows), upsampling)
        assert np.count_nonzero(mask != wanted) <= 1


@pytest.mark.parametrize("task", TASKS[1:])
def test_nothing_found(task):
    got = run(yolo(task), min_score=1, masks="each")
    assert not any(array.any() for array in got.values())
    assert all(len(array) == (80 if name == "instances" else 0) for name, array in got.items())


@pytest.mark.parametrize("task", ["segment", "obb"])
def test_a_region_gives_the_whole_frames_pixels(task):
    frame, wanted = np.pad(FRAME, ((5, 9), (30, 2), (0, 0))), {name: x.copy() for name, x in expected(task).items()}
    for name, array in wanted.items():
        if name in ("instances", "masks"):
            wanted[name] = np.pad(array, [(0, 0), (5, 9), (30, 2)][-array.ndim :])
        else:
            array[..., : 4 if name == "detections" else 2] += [30, 5] * (1 + (name == "detections"))
    session = weebill.Session(
        weebill.compile(yolo(task), preprocess={"preset": "yolo", "region": "input"}, postprocess="yolo")
    )
    check(session.run({"x0": frame, "region": np.float32([30, 5, 222, 85])}), wanted)


def test_detr_in_both_of_its_forms():
    frame = photo(*CANVAS)
    rows = weebill.Session(weebill.compile(yolo("detect", "detr"), preprocess="yolo")).run({"x0": frame})["y0"][0]
    corners = np.stack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2], 1).clip(0, 1) * SIZE
    wanted = {"detections": np.c_[corners.reshape(-1, 4), rows[:, 4:]][:30]}
    check(run(yolo("detect", "detr"), frame, max_boxes=30), wanted)

    b, order = Net(), np.random.default_rng(0).permutation(RANKED_ROWS)
    best, _ = b.add_many(ops.TopK(2, 1), b.reshape(b.data(1, 3, *CANVAS), (1, 1, -1)))
    queries = np.c_[rows[:, :4], np.eye(CLASSES)[rows[:, 5].astype(int)] * rows[:, 4:5]][order]
    older = b.done(b.map("add", b.map("min", best, 0), queries[None]))
    older.metadata |= {"description": "Ultralytics rtdetr-l model", "task": "detect"}
    check(run(older, frame, max_boxes=30), wanted)


def test_a_free_batch_and_a_classifier():
    b = Net()
    graph = b.done(b.add(ops.Softmax(1), b.data(dims.symbol("batch"), 3)))
    graph.metadata["task"] = "classify"
    for model in graph, mirror(1, 3):
        got = run(model, np.log(np.float32([[0.2, 0.7, 0.1]])), None, top=2)
        np.testing.assert_allclose(got["classes"], [[0.7, 1], [0.2, 0]], 1e-5)


def without_prototypes():
    graph = yolo("segment")
    del graph.outputs["y1"]
    return graph


def with_its_own_order(as_found):
    """As ncnn's and Paddle's detectors: the class, the score and the box."""
    b = Net()
    x = b.reshape(b.data(1, 3, 8, 8), (1, 32, 6))
    scores, rows = b.add_many(ops.TopK(1, 32), b.slice(x, 2, 0, 1))
    y = b.concat([b.cast(rows, np.float32), scores if as_found else sigmoid(b, scores), b.slice(x, 2, 2, 4)], 2)
    return b.done(b.trim(y, 1, b.reduce("max", rows, [0, 1, 2], keep=False)) if as_found else y)


def of_another_task():
    graph = yolo("detect")
    graph.metadata["task"] = "track"
    return graph


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: yolo("pose"), {"task": "detect"}, "51 numbers after the scores, but the task detect has 0"),
        (lambda: yolo("detect"), {"task": "obb"}, "the task obb has 1"),
        (lambda: yolo("obb", "ranked"), {"task": "detect"}, "the task detect has 0"),
        (lambda: yolo("pose", metadata=True), {"task": "obb"}, "metadata says pose"),
        (lambda: yolo("pose", scores=clipped), {"task": "pose"}, "nothing tells the keypoints' shape"),
        (lambda: yolo("pose"), {"keypoints": (17, 4)}, "2 or 3"),
        (lambda: yolo("detect", scores=clipped), {"keypoints": (17, 3)}, "too narrow"),
        (without_prototypes, {}, "8 numbers after the scores, and nothing tells"),
        (without_prototypes, {"task": "segment"}, "needs one output with the masks' prototypes"),
        (lambda: with_its_own_order(True), {}, "not as Ultralytics' do"),
        (lambda: with_its_own_order(False), {"task": "detect"}, "not as Ultralytics' do"),
        (of_another_task, {}, "task is 'track'"),
        (lambda: mirror(1, 3, 8, 8), {}, "--postprocess segmentation"),
        (lambda: yolo("detect"), {"blank": 3}, "option of ctc"),
    ],
)
def test_refusals(build, options, message):
    with pytest.raises(weebill.Error, match=message):
        run(build(), **options)


def test_a_batch_is_refused():
    b = Net()
    with pytest.raises(weebill.Error, match="batch of 1"):
        run(b.done(b.expand(b.reshape(b.data(1, 3, 8, 8), (1, 6, 32)), (2, 6, 32))))

"""Each figure, against COCO's evaluator used in the usual way, or against a count by other means."""

import contextlib
import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from weebill import Error
from weebill.evaluation.answers import IGNORED, Answer, Objects, Task
from weebill.evaluation.metrics import score
from weebill.evaluation.overlaps import corner_and_size, gaussian_iou, polygon_iou
from weebill.evaluation.run_lengths import encoded

SIDE = 64


def ellipses(boxes):
    y, x = np.mgrid[:SIDE, :SIDE]
    inside = (((2 * x - a - c) / (c - a)) ** 2 + ((2 * y - b - d) / (d - b)) ** 2 < 1 for a, b, c, d in boxes)
    return np.array([encoded(mask) for mask in inside], object)


def scene(rng):
    """Labels, with crowds and hidden keypoints, and two noisy guesses at each."""
    n = rng.integers(0, 6)
    corner = rng.uniform(0, 30, (n, 2))
    boxes = np.concatenate([corner, corner + rng.uniform(14, 30, (n, 2))], 1)
    visible = rng.integers(0, 3, (n, 17, 1)) * (rng.random((n, 1, 1)) > 0.2)
    points = np.concatenate([corner[:, None] + rng.uniform(0, 14, (n, 17, 2)), visible], 2)
    crowds, areas = rng.random(n) < 0.15, rng.uniform(200, 600, n)
    truth = Objects(rng.integers(0, 3, n), boxes, None, ellipses(boxes), points, None, crowds, areas)
    twice = truth.rows(np.tile(np.arange(n), 2))
    moved = twice.boxes + rng.normal(0, 1.5, (2 * n, 4))
    classes = np.where(rng.random(2 * n) < 0.2, rng.integers(0, 4, 2 * n), twice.classes)
    return truth, Objects(
        classes, moved, rng.random(2 * n), ellipses(moved), twice.keypoints + rng.normal(0, 1, (2 * n, 17, 3))
    )


def as_coco(pictures):
    rows = []
    for image, objects in enumerate(pictures):
        for i, box in enumerate(corner_and_size(objects.boxes).tolist()):
            row = {"id": len(rows) + 1, "image_id": image, "category_id": int(objects.classes[i]), "bbox": box}
            row |= {"segmentation": objects.masks[i], "keypoints": objects.keypoints[i].ravel().tolist()}
            if objects.scores is None:
                seen = int((objects.keypoints[i, :, 2] > 0).sum())
                rows.append(row | {"iscrowd": int(objects.crowds[i]), "area": objects.areas[i], "num_keypoints": seen})
            else:
                rows.append(row | {"score": objects.scores[i], "area": 1})
    coco = COCO()
    images = [{"id": i, "width": SIDE, "height": SIDE} for i in range(len(pictures))]
    coco.dataset = {"images": images, "annotations": rows, "categories": [{"id": i} for i in range(4)]}
    coco.createIndex()
    return coco


@pytest.mark.parametrize(
    ("kind", "dropped"), [("bbox", ["masks", "keypoints"]), ("segm", ["keypoints"]), ("keypoints", ["masks"])]
)
def test_mean_average_precision_is_that_of_cocos_evaluator(kind, dropped):
    rng = np.random.default_rng(0)
    truths, found = zip(*(scene(rng) for _ in range(25)), strict=True)
    with contextlib.redirect_stdout(io.StringIO()):
        reference = COCOeval(as_coco(truths), as_coco(found), kind)
        reference.evaluate(), reference.accumulate(), reference.summarize()
    answers = [Answer(objects=replace(x, **dict.fromkeys(dropped))) for x in found]
    result = score([Answer(objects=x) for x in truths], answers)
    assert 0.1 < result.value < 0.9
    assert list(result.figures.values())[:3] == pytest.approx(reference.stats[:3], abs=1e-9)
    assert np.mean([row.value for row in result.classes.values()]) == pytest.approx(result.value)


def rotated(*rows):
    return Answer.of_outputs({"rotated_boxes": np.array([[*row, 0.9, 0] for row in rows], np.float32)})


def test_the_overlap_of_rotated_boxes_is_that_of_their_pixels():
    rng = np.random.default_rng(1)
    boxes = rotated(*rng.uniform([250, 250, 80, 80, -4], [450, 450, 300, 300, 4], (8, 5))).objects
    pictures = [Image.new("1", (700, 700)) for _ in boxes.corners]
    for picture, corners in zip(pictures, boxes.corners, strict=True):
        ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), 1)
    masks = list(map(np.asarray, pictures))
    expected = [[(a & b).sum() / (a | b).sum() for b in masks[:5]] for a in masks]
    crossed = replace(boxes, corners=boxes.corners[:, [0, 2, 1, 3]]).rows(np.arange(5))
    assert polygon_iou(boxes, crossed) == pytest.approx(np.array(expected), abs=0.01)


def test_probiou_of_a_shift_along_a_box():
    a, b = rotated([0, 0, 12, 4, np.pi / 4]), rotated([3, 3, 12, 4, np.pi / 4])
    assert gaussian_iou(a.objects, b.objects) == pytest.approx(1 - np.sqrt(1 - np.exp(-18 / 12 / 8)))


@pytest.mark.parametrize("broken", [[5, 5, np.nan, 4, 0], [5, 5, 0, 0, 0], [5, 5, np.inf, 4, 0]])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_box_of_nan_or_of_no_size_matches_nothing(broken):
    assert set(score([rotated([5, 5, 8, 4, 0]).as_truth()], [rotated(broken)]).figures.values()) == {0}


def test_top_1_and_top_5():
    answer = Answer.of_outputs({"classes": np.array([[0.9 - i / 10, i] for i in range(6)])})
    result = score([Answer(classes=np.array([i])) for i in (0, 0, 4, 5)], [answer] * 4)
    assert result.figures == {"top-1": 0.5, "top-5": 0.75}
    assert result.classes == {0: (2, 1), 4: (1, 0), 5: (1, 0)}


def test_scores_of_nan_name_no_class():
    assert score([Answer(classes=np.array([0]))], [Answer.of_outputs({"classes": np.array([[np.nan, 0]])})]).value == 0


def test_mean_iou_adds_up_the_whole_set_and_leaves_out_ignored_pixels():
    truths = [Answer(class_map=np.array(x)) for x in ([[0, 0, 1, IGNORED]], [[1, 1, 3]])]
    answers = [Answer(class_map=np.array(x, np.uint8)) for x in ([[0, 1, 1, 2]], [[1, 1, 3]])]
    result = score(truths, answers)
    assert result.classes == {0: (2, 0.5), 1: (3, 0.75), 3: (1, 1)}
    assert result.figures == {"mIoU": 0.75, "pixel accuracy": 5 / 6}


def test_character_error_rate():
    pairs = [("kitten", "sitting"), ("same", "same"), ("gone", ""), ("", "x"), ("flaw", "lawn")]
    result = score(*([Answer(text=pair[side]) for pair in pairs] for side in (0, 1)))
    assert result.figures == {"CER": (3 + 0 + 4 + 1 + 2) / 18, "accuracy": 0.2}


def test_a_models_confident_answers_stand_in_for_labels():
    rows = np.array([[0, 0, 4, 4, 0.9, 1], [4, 4, 8, 8, 0.1, 0]], np.float32)
    instances = np.kron([[1, 0], [0, 2]], np.ones((4, 4), np.uint16))
    answer = Answer.of_outputs({"detections": rows, "instances": instances})
    result = score([answer.as_truth()], [answer])
    assert (result.task, result.value, list(result.classes)) == (Task.MASKS, pytest.approx(1), [1])
    moved = Answer.of_outputs({"detections": rows, "instances": instances[::-1]})
    assert score([answer.as_truth()], [moved]).figures["mAP50"] == 0


def test_answers_of_another_task_or_none_are_refused():
    with pytest.raises(Error, match="different tasks"):
        score([Answer(text="")], [Answer(classes=np.array([1]))])
    with pytest.raises(Error, match="no samples"):
        score([], [])

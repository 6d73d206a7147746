"""COCO's JSON."""

import json
import re

import numpy as np
import pytest
from support.labelled_sets import SIZE, coco, write, write_turned

from weebill import Error
from weebill.evaluation.answers import Task
from weebill.evaluation.run_lengths import decoded, encoded
from weebill.evaluation.sets import ModelFacts, read_set
from weebill.support.photos import read_photo

pytestmark = pytest.mark.filterwarnings("error")

NAMES = ["dog", "hen", "cat"]
SEGMENTER = ModelFacts({Task.BOXES, Task.MASKS}, NAMES, 3)
POLYGON = [10, 5, 30, 5, 30, 15, 10, 15]


def objects_of(contents, model=SEGMENTER):
    write({"a.png": None, "labels.json": contents})
    return read_set(".", model).samples[0].truth(SIZE).objects


@pytest.mark.parametrize(
    ("file", "picture", "written"),
    [
        ("annotations/instances_val2017.json", "val2017/a.png", "a.png"),
        ("annotations/instances_val2017.json", "images/val2017/a.png", "a.png"),
        ("annotations/instances_default.json", "images/a.png", "a.png"),
        ("annotations/val.json", "frames/a.png", "a.png"),
        ("valid/_annotations.coco.json", "valid/a.png", "a.png"),
        ("labels.JSON", "data/a.png", "a.png"),
        ("result.json", "images/a.png", "C:\\upload\\1\\a.png"),
    ],
)
def test_the_file_and_its_pictures_are_found(file, picture, written):
    write({file: json.dumps(coco({}, pictures=[written])).encode("utf-8-sig"), picture: None}, "set")
    if "2017" in file:
        others = "instances_train2017", "captions_val2017", "person_keypoints_val2017"
        write({f"annotations/{name}.json": "" for name in others} | {"train2017/a.png": None}, "set")
    for data in "set", f"set/{file}":
        (sample,) = read_set(data, ModelFacts({Task.BOXES}, NAMES)).samples
        assert sample.path.as_posix() == f"set/{picture}"
        assert sample.truth(SIZE).objects.boxes.tolist() == [[10, 5, 30, 15]]


def test_pictures_of_the_same_names_in_other_folders_are_not_taken():
    write({"annotations/val_boxes.json": coco({}, pictures=["1.png", "2.png"]), "valid/1.png": None})
    write({"train/1.png": None, "train/2.png": None})
    write({"all.json": coco({}, pictures=["left/1.png", "right/1.png", "top/1.png"])}, "cameras")
    write({"left/1.png": None, "right/1.png": None}, "cameras")
    for data, expected in (".", ["valid"]), ("cameras", ["left", "right"]):
        with pytest.warns(UserWarning, match="left out 1 of"):
            samples = read_set(data, ModelFacts({Task.BOXES}, NAMES)).samples
        assert [sample.path.parent.name for sample in samples] == expected


@pytest.mark.parametrize(("names", "count", "expected"), [(NAMES, 3, [0, 2]), ([], 2, [1, 0]), ([], 19, [18, 3])])
def test_sparse_ids_go_by_name_by_order_or_as_they_are(names, count, expected):
    objects = objects_of(coco({}, {"category_id": "3"}), ModelFacts({Task.BOXES}, names, count))
    assert objects.classes.tolist() == expected


@pytest.mark.parametrize(("names", "count", "expected"), [(NAMES, 3, 0), ([], 2, 1), ([], 3, 2)])
def test_roboflows_first_category_only_groups_the_others(names, count, expected):
    contents = coco({"category_id": 2}, categories={0: "dog", 1: "cat", 2: "dog"})
    contents["categories"][1]["supercategory"] = "dog"
    assert objects_of(contents, ModelFacts({Task.BOXES}, names, count)).classes.tolist() == [expected]


def test_polygons_and_both_kinds_of_run_lengths():
    noise = np.random.default_rng(0).random(SIZE) < np.linspace(0, 0.3, SIZE[1])
    compressed = {"size": SIZE, "counts": encoded(noise)["counts"].decode()}
    outlines = [[POLYGON, [0, 0, 1, 1]], POLYGON, compressed]
    crowd = {"segmentation": {"size": SIZE, "counts": [20, 20, 760]}, "iscrowd": 1}
    objects = objects_of(coco(*({"segmentation": outline} for outline in outlines), crowd))
    rectangle, column = np.pad(np.ones((10, 20)), [(5, 5), (10, 10)]), np.pad(np.ones((20, 1)), [(0, 0), (1, 38)])
    np.testing.assert_array_equal(list(map(decoded, objects.masks)), [rectangle, rectangle, noise, column])
    assert objects.crowds.tolist() == [False, False, False, True]
    rotated = objects_of(coco({"segmentation": [POLYGON + POLYGON[:2]]}), ModelFacts({Task.ROTATED_BOXES}, NAMES))
    assert rotated.corners.ravel().tolist() == POLYGON


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_of_a_photo_as_it_is_stored_turn_with_it(orientation):
    stored = np.zeros(SIZE, np.uint8)
    stored[2:6, 4:14], stored[3, 5] = 100, 200
    row = {"bbox": [4, 2, 10, 4], "segmentation": [[4, 2, 14, 2, 14, 6, 4, 6]], "keypoints": [5.5, 3.5, 2], "area": 40}
    write({"labels.json": coco(row)})
    write_turned("a.png", stored, orientation)
    (sample,) = read_set(".", ModelFacts({Task.BOXES, Task.MASKS, Task.KEYPOINTS}, NAMES)).samples
    upright = np.asarray(read_photo(sample.path, "L"))
    objects, (rows, columns) = sample.truth(upright.shape).objects, np.nonzero(upright)
    assert objects.boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    np.testing.assert_array_equal(decoded(objects.masks[0]), upright > 0)
    assert upright[tuple(objects.keypoints[0, 0, 1::-1].astype(int))] == 200
    with pytest.raises(Error, match=r"a\.png is 80x40, but its labels in labels\.json are for 40x20"):
        sample.truth((40, 80))


def test_pictures_that_are_not_there_are_named():
    with pytest.warns(UserWarning, match=r"left out 1 of the 2 pictures .*: gone\.png"):
        objects_of(coco({"segmentation": [POLYGON]}, pictures=["a.png", "gone.png"]))


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("{", "line 1 column 2"),
        ("[]", "as COCO's format"),
        ({"images": []}, "it has no 'categories'"),
        (coco({}, pictures=["gone.png"]), "found none of the pictures"),
        (coco({}, {"bbox": [1, 2, 3]}), "annotation 2 as COCO's format: bbox"),
        (coco(*[{"bbox": [0.1, 0.1, 0.5, 0.5]}] * 2), "in pixels"),
        (coco({"category_id": 4}), "is not listed"),
        (coco({"segmentation": {"size": SIZE, "counts": [5, 1 << 31]}}), "run lengths"),
        (coco({"segmentation": {"size": SIZE, "counts": "o" * 20}}), "run lengths"),
        (coco({"segmentation": [[0, 0, 1e9, 0, 5, 5]]}), "far outside"),
    ],
)
def test_a_bad_file_is_named(contents, message):
    with pytest.raises(Error, match=re.escape(message)) as caught:
        objects_of(contents)
    assert "labels.json" in str(caught.value)


def test_categories_that_fit_a_nameless_model_in_no_way_are_refused():
    with pytest.raises(Error, match="nothing tells which of the model's 80 classes"):
        objects_of(coco({}), ModelFacts({Task.BOXES}, classes=80))

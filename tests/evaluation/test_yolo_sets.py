"""Ultralytics' data.yaml and label files."""

import re
from pathlib import Path

import numpy as np
import pytest
from support.labelled_sets import SIZE, write

from weebill import Error
from weebill.evaluation.answers import Task
from weebill.evaluation.run_lengths import decoded
from weebill.evaluation.sets import ModelFacts, read_set

pytestmark = pytest.mark.filterwarnings("error")

DETECTOR = ModelFacts({Task.BOXES}, ["cat", "dog"], 2)
ROWS = "1 0.5 0.5 0.5 0.5\n0 0.25 0.25 0.5 0.5\n"
EXPECTED = [[10, 5, 30, 15, 1], [0, 0, 20, 10, 0]]


def objects_of(text, model=DETECTOR):
    write({"images/a.png": None, "labels/a.txt": text})
    return read_set(".", model).samples[0].truth(SIZE).objects


def table(objects):
    return np.c_[objects.boxes, objects.classes].tolist()


def tables(data, split=None, model=DETECTOR):
    return [table(sample.truth(SIZE).objects) for sample in read_set(data, model, split).samples]


@pytest.mark.parametrize(
    "text",
    [
        ROWS.rstrip(),
        ROWS.replace("\n", "\r\n"),
        ROWS.replace("\n", "\r"),
        "\ufeff" + ROWS,
        ROWS.replace(" ", "\t"),
        "\n \n" + ROWS.replace("\n", "  \n\n"),
        ROWS.replace("1 ", "1.0 "),
        ROWS.replace("0.5", "5e-1"),
        ROWS.replace(".", ","),
        ROWS.replace(" ", ", "),
        ROWS.replace(".", ",").replace(" ", ";"),
        "# class x y w h\n" + ROWS,
        ROWS + ROWS,
    ],
)
def test_label_files_as_people_save_them(text):
    assert table(objects_of(text)) == EXPECTED


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 20 10 20 10", "from 0 to 1, not 20"),
        ("dog 0.5 0.5 0.5 0.5", "expected a class's number"),
        ("0.5 0.5 0.5 0.5 1", "whole number"),
        ("-1 0.5 0.5 0.5 0.5", "whole number"),
        ("2 0.5 0.5 0.5 0.5", "classes end at 1"),
        ("1 0.5 0.5 0.5", "not 3 numbers"),
        ("1 0.5 0.5 0.5 0.5 0.9", "not 5 numbers"),
        ("1 0.5 nan 0.5 0.5", "finite"),
        ("1 0.5 0.5 -0.1 0.5", "negative"),
    ],
)
def test_a_bad_row_is_named(row, message):
    with pytest.raises(Error, match=rf"a\.txt, line 4: .*{message}"):
        objects_of(f"{ROWS}\n{row}\n")


def test_utf16_is_named():
    with pytest.raises(Error, match=r"a\.txt: expected UTF-8"):
        objects_of(ROWS.encode("utf-16"))


@pytest.mark.parametrize(
    ("picture", "labels"),
    [
        ("images/a.PNG", "labels/a.TXT"),
        ("Images/A.b.png", "Labels/a.b.txt"),
        ("a.png", "a.txt"),
        ("a.png", "labels/a.png.txt"),
        ("images/val2017/deep/a.png", "labels/val2017/deep/a.txt"),
        ("valid/images/a.png", "valid/labels/a.txt"),
        ("JPEGImages/a.png", "labels/a.txt"),
    ],
)
def test_layouts_with_no_yaml(picture, labels):
    write({picture: None, labels: ROWS} | ({"a.json": "{}"} if picture == "a.png" else {}), "images/set")
    assert tables("images/set") == [EXPECTED]


def test_missing_and_empty_files_are_background_and_a_stray_one_is_named():
    write({f"images/{x}.png": None for x in "abc"} | {"labels/a.txt": ROWS, "labels/b.txt": "", "labels/z.txt": ROWS})
    write({"labels/classes.txt": "dog\r\ncat\r\n"})
    with pytest.warns(UserWarning, match=r"1 of the label files, which have no picture: labels/z\.txt"):
        assert tables(".") == [[[10, 5, 30, 15, 0], [0, 0, 20, 10, 1]], [], []]


@pytest.fixture
def splits():
    write({"valid/images/a.png": None, "valid/labels/a.txt": ROWS, "train/images/b.png": None}, "set")
    write({"train/labels/b.txt": "", "val.txt": "./valid/images/a.png\r\nC:\\me\\set\\valid\\images\\a.png\n"}, "set")


@pytest.mark.parametrize(
    "text",
    [
        "val: valid/images\nnames: [cat, dog]",
        "train: ../train/images\nval: ../valid/images\ntest:\nnc: 2\nnames: ['cat', 'dog']",
        "\ufeffpath: ../set\r\nval: valid\\images\r\nnames:\r\n  1: dog\r\n  0: cat\r\n",
        "path: C:\\Users\\me\\pets\nvalidation: [valid/images]\nnc: 2",
        "val: /content/pets-1/valid/images\nnames: [cat, dog]\ndownload: exit 1",
        "val: /home/me/test/pets/valid/images/\nnc: 2",
        "path: valid\nval: images\nnames: [Cat, Dog]",
        "val: val.txt\nnames: [cat, dog]",
        "val: valid/images\nnames: [cat, dog]".encode("utf-16"),
        "names: [cat, dog]",
    ],
)
def test_data_yaml_as_tools_write_it(splits, text):
    write({"set/pets.yaml": text})
    assert tables("set") == tables("set/pets.yaml") == [EXPECTED]


def test_classes_go_by_name_from_wherever_the_set_is_entered(splits):
    write({"set/data.yaml": "train: train/images\nval: valid/images\nnames: [no, 007]"})
    model = ModelFacts({Task.BOXES}, ["yes", "007", "no"], 3)
    for data in "set", "set/valid", "set/valid/images", "set/val.txt", Path("set").absolute():
        assert tables(data, model=model) == [[[10, 5, 30, 15, 1], [0, 0, 20, 10, 2]]]
    assert tables("set", "train", model) == [[]]
    with pytest.warns(UserWarning, match="has 2 classes and the model 80"):
        assert tables("set", model=ModelFacts({Task.BOXES}, classes=80)) == [EXPECTED]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("val: test/images", "val is 'test/images', which is not in set"),
        ("", "describes no set"),
        ("val: gone/", "val is 'gone/'"),
        ("val: {a: b}", "val must be a path"),
        ("val: [valid\n", "cannot read set/data.yaml"),
        ("val: valid\nnames: {1: cat, 2: dog}", "names must be"),
        ("val: valid\nkpt_shape: [17]", "kpt_shape must be"),
        ("val: valid\nkpt_oks_sigmas: [0]", "kpt_oks_sigmas must be"),
        ("val: valid\nkpt_shape: [2, 3]", "a.txt, line 1: a class, a box and 2 keypoints are 11 numbers, not 5"),
        ("val: valid/labels", "no pictures in set/valid/labels"),
        ("val: valid\nnames: [bus, van]", "no class of set"),
    ],
)
def test_a_bad_yaml_is_named(splits, text, message):
    write({"set/data.yaml": text, "set/images/stray.png": None})
    with pytest.raises(Error, match=re.escape(message)):
        tables("set")


def test_polygons_give_boxes_masks_and_rotated_boxes():
    text = "1 0.25 0.25 0.75 0.25 0.75 0.75 0.25 0.75"
    assert table(objects_of(text)) == EXPECTED[:1]
    (mask,) = objects_of(text, ModelFacts({Task.BOXES, Task.MASKS})).masks
    np.testing.assert_array_equal(decoded(mask), np.pad(np.ones((10, 20)), [(5, 5), (10, 10)]))
    corners = objects_of(text, ModelFacts({Task.ROTATED_BOXES})).corners
    assert corners.tolist() == [[[10, 5], [30, 5], [30, 15], [10, 15]]]
    with pytest.warns(UserWarning, match="the model's masks are not judged"):
        assert objects_of(f"{text}\n{ROWS}", ModelFacts({Task.BOXES, Task.MASKS})).masks is None
    with pytest.raises(Error, match=r"the model gives rotated boxes, but \. has boxes"):
        objects_of(ROWS, ModelFacts({Task.ROTATED_BOXES}))


def test_keypoints_with_and_without_visibility():
    pose, flagged = ModelFacts({Task.BOXES, Task.KEYPOINTS}, keypoints=2), "1 0.5 0.5 0.5 0.5 0.25 0.5 2 -1 9 0"
    assert objects_of(flagged, pose).keypoints.tolist() == [[[10, 10, 2], [-40, 180, 0]]]
    assert objects_of("1 0.5 0.5 0.5 0.5 0.25 0.5 -1 -1", pose).keypoints[..., 2].tolist() == [[1, 0]]
    assert table(objects_of(flagged)) == EXPECTED[:1]
    with pytest.raises(Error, match="the model gives 17 keypoints"):
        objects_of(flagged, ModelFacts(pose.tasks, keypoints=17))


def test_pictures_with_no_labels_at_all_are_refused():
    write({"images/a.png": None, "set.zip": b""})
    with pytest.raises(Error, match=r"no labels: expected .*labels/a\.txt"):
        tables(".")
    with pytest.raises(Error, match="expected a folder, or a file such as"):
        tables("set.zip")

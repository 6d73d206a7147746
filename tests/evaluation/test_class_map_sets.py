"""Masks for semantic segmentation."""

import numpy as np
import pytest
from PIL import Image
from support.labelled_sets import write, write_turned

from weebill import Error
from weebill.evaluation.answers import IGNORED, Task
from weebill.evaluation.sets import ModelFacts, read_set

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = np.array([[0, 1, 2, 255]], np.uint8)
WHITE = np.array([[0, 255, 255, 0]], np.uint8)


def map_of(mask, names=(), count=3, files=("images/a.jpg", "masks/a.png"), size=(1, 4)):
    write(dict(zip(files, (None, mask), strict=True)))
    (sample,) = read_set(".", ModelFacts({Task.CLASS_MAP}, names, count)).samples
    return sample.truth(size).class_map.tolist()


def with_palette(levels):
    image = Image.fromarray(levels)
    image.putpalette(np.random.default_rng(0).bytes(768))
    return image


@pytest.mark.parametrize("mask", [LEVELS, with_palette(LEVELS), LEVELS.astype(np.uint16), np.dstack([LEVELS] * 3)])
def test_a_masks_numbers_are_its_classes(mask):
    assert map_of(mask) == [[0, 1, 2, IGNORED]]


@pytest.mark.parametrize(
    "files",
    [
        ("JPEGImages/a.jpg", "SegmentationClass/a.png"),
        ("images/validation/a.jpg", "annotations/validation/a.PNG"),
        ("z.jpg", "masks/z.png"),
        ("valid/images/a.png", "valid/masks/a_mask.png"),
    ],
)
def test_layouts(files):
    assert map_of(LEVELS, files=files) == [[0, 1, 2, IGNORED]]


def test_vocs_list_picks_the_split():
    write({"JPEGImages/0.jpg": None, "SegmentationClass/0.png": WHITE, "ImageSets/Segmentation/val.txt": "a\r\n"})
    assert map_of(LEVELS, files=("JPEGImages/a.jpg", "SegmentationClass/a.png")) == [[0, 1, 2, IGNORED]]


def test_white_is_the_foreground_where_there_are_two_classes():
    assert map_of(WHITE, count=2) == map_of(WHITE > 0, count=2) == [[0, 1, 1, 0]]
    with pytest.raises(Error, match="black and white"):
        map_of(WHITE)
    write({"data.yaml": "val: images\nnames: [person]"})
    assert map_of(WHITE, ["background", "person"], 2) == [[0, 1, 1, 0]]


def test_a_yaml_maps_values_to_classes_and_names_to_the_models():
    write({"data.yaml": "val: images\nmasks_dir: gt\nnames: [sky, road]\nlabel_mapping: {0: ignore_label, 1: 0, 2: 1}"})
    assert map_of(LEVELS, ["road", "car", "sky"], files=("images/a.jpg", "gt/a.png")) == [[IGNORED, 2, 0, IGNORED]]


def test_a_mask_turns_with_its_photo():
    write_turned("images/0.png", LEVELS, 8)
    assert map_of(LEVELS, files=("other.png", "masks/0.png"), size=(4, 1)) == [[IGNORED], [2], [1], [0]]


def test_bad_masks_are_named():
    for mask, message in [
        (LEVELS + 3, r"a\.png has pixels of class 3"),
        (np.dstack([LEVELS, WHITE, WHITE]), r"a\.png: its pixels must be the numbers of classes"),
        (LEVELS.T, r"a\.jpg is 4x1, but its labels in masks/a\.png are for 1x4"),
        (b"", r"a\.png: it is not an image"),
    ]:
        with pytest.raises(Error, match=message):
            map_of(mask)
    write({"images/b.jpg": None})
    with pytest.warns(UserWarning, match=r"have no mask: images/b\.jpg"):
        map_of(LEVELS)

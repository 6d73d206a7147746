"""Sets for semantic segmentation: each picture has a PNG file whose pixels are its classes."""

from functools import partial
from pathlib import Path

import numpy as np

from weebill.evaluation.answers import IGNORED, Answer, Task
from weebill.evaluation.sets import layout, names
from weebill.evaluation.sets.dataset_yaml import Description
from weebill.evaluation.sets.labelled import LabelledSet, Sample, Size
from weebill.evaluation.sets.orientation import Turn
from weebill.support.errors import Error
from weebill.support.photos import read_levels

_FOLDERS = "masks", "SegmentationClass", "annotations", "labels"
_VOID = 255


def read(found: LabelledSet, description: Description) -> None:
    folders = [description.masks_folder] if description.masks_folder else _FOLDERS
    companions = layout.Companions(folders, [".png", "_mask.png"], may_lie_beside=False)
    files = {picture: companions.of(picture) for picture in description.pictures}
    files = {picture: mask for picture, mask in files.items() if not (mask and mask.samefile(picture))}
    masks = {picture: mask for picture, mask in files.items() if mask}
    if not masks:
        first = description.pictures[0]
        raise Error(f"{found.path} has no class maps: expected {folders[0]}/{first.stem}.png for {first}")
    found.warn_of_left_out(
        [picture for picture in files if picture not in masks], "of the pictures, which have no mask"
    )
    if description.is_whole_folder:
        found.warn_of_left_out(companions.unused(), "of the masks, which have no picture")
    holders = {value: mask for mask in masks.values() for value in _values(mask)}
    meanings = _meanings(found, description, holders)
    classes = names.matched(found, description.names, set(meanings.values()))
    table = np.full(max(holders) + 1, IGNORED, np.int32)
    table[list(meanings)] = [classes[index] for index in meanings.values()]
    found.tasks = {Task.CLASS_MAP}
    found.samples = [Sample(picture, partial(_truth, picture, mask, table)) for picture, mask in masks.items()]


def _values(mask: Path) -> list[int]:
    return np.flatnonzero(np.bincount(read_levels(mask).ravel())).tolist()


def _meanings(found: LabelledSet, description: Description, holders: dict[int, Path]) -> dict[int, int]:
    """The set's class for each value that is not ignored. `holders` has a file in which each value occurs."""
    count = len(description.names) or found.model.class_count
    given: dict[int, int | None] = {_VOID: None} | description.mask_values
    if holders.keys() == {0, _VOID} and not description.mask_values:
        if count and count > 2:
            raise Error(
                f"the masks of {found.path} are black and white, so nothing tells which of {count} classes "
                "white is: write its number in them, or give label_mapping in a data.yaml"
            )
        found.notes.append("the masks are black and white, so white is class 1")
        given[_VOID] = 1
    if len(description.names) == 1:  # a set of one class names only its foreground
        description.names, count = ["background", *description.names], 2
    meanings = {value: index for value in holders if (index := given.get(value, value)) is not None}
    for value, index in meanings.items():
        if count and index >= count:
            raise Error(f"{holders[value]} has pixels of class {index}, but the classes end at {count - 1}")
    return meanings


def _truth(picture: Path, mask: Path, table: np.ndarray, size: Size | None) -> Answer:
    levels = read_levels(mask)
    return Answer(class_map=table[Turn(picture, mask, (levels.shape[0], levels.shape[1]), size).pixels(levels)])

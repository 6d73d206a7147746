"""YOLO's label files: a line for each object, with its class and then a box, a polygon, or a box and keypoints."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from weebill.evaluation.answers import Answer, Objects, Task
from weebill.evaluation.run_lengths import filled
from weebill.evaluation.sets import layout, names
from weebill.evaluation.sets.dataset_yaml import NAME_FILES, Description
from weebill.evaluation.sets.labelled import LabelledSet, Sample, Size
from weebill.support.errors import Error
from weebill.support.formatting import names_text

_BOX, _CORNERS, _TRIANGLE = 4, 8, 6  # the numbers of each
_MARGIN = 0.5  # how far outside its picture a point may lie
_MAX_CLASS = 1 << 24
_ANY_SIZE = 64, 64


class Row(NamedTuple):
    where: str
    label: int
    numbers: np.ndarray


def read(found: LabelledSet, description: Description) -> None:
    companions = layout.Companions(["labels"], [".txt"], may_lie_beside=True)
    files = {picture: companions.of(picture) for picture in description.pictures}
    if not any(files.values()):
        first = description.pictures[0]
        raise Error(f"{found.path} has no labels: expected a COCO .json file, or labels/{first.stem}.txt for {first}")
    if unlabelled := [picture.name for picture, file in files.items() if not file]:
        found.notes.append(
            f"{len(unlabelled)} of the pictures have no label file, and count as background: {names_text(unlabelled)}"
        )
    if description.is_whole_folder:
        unused = [path for path in companions.unused() if path.name.lower() not in NAME_FILES]
        found.warn_of_left_out(unused, "of the label files, which have no picture")
    pictures = {picture: rows_of(file) if file else [] for picture, file in files.items()}
    rows = [row for own in pictures.values() for row in own]
    shape = description.keypoint_shape or _keypoint_shape(rows, found.model.keypoints)
    for row in rows:
        _check(row, shape, len(description.names) or found.model.class_count)
    found.tasks = _tasks(found, rows, shape)
    classes = names.matched(found, description.names, {row.label for row in rows})
    tasks = found.tasks & found.model.tasks
    found.samples = [Sample(path, partial(_truth, own, classes, shape, tasks)) for path, own in pictures.items()]


def rows_of(path: Path) -> list[Row]:
    """A row that is there twice counts once, as it does in training."""
    rows: dict[bytes, Row] = {}
    for where, line in layout.lines_of(path):
        text = line.partition("#")[0].replace(";", " ")
        words = (text.replace(",", " ") if "." in text else text.replace(",", ".")).split()
        try:
            numbers = np.array(words, np.float64)
        except ValueError as error:
            raise Error(f"{where}: expected a class's number and coordinates, not {line.strip()[:60]!r}") from error
        if not words:
            continue
        if not np.isfinite(numbers).all():
            raise Error(f"{where}: the numbers must be finite")
        if not (numbers[0].is_integer() and 0 <= numbers[0] < _MAX_CLASS):
            raise Error(f"{where}: the class must be a whole number from 0 on, not {words[0]}")
        rows.setdefault(numbers.tobytes(), Row(where, int(numbers[0]), numbers[1:]))
    return list(rows.values())


def _keypoint_shape(rows: list[Row], expected: int | None) -> tuple[int, int] | None:
    """Where no file says. Keypoints with no visibility look like a polygon, so only the model can tell of those."""
    if not rows:
        return None
    extra = len(rows[0].numbers) - _BOX
    if expected and extra in (2 * expected, 3 * expected):
        return expected, extra // expected
    is_flagged = all(len(x.numbers) == _BOX + extra and np.isin(x.numbers[6::3], (0, 1, 2)).all() for x in rows)
    return (extra // 3, 3) if extra > 0 and extra % 3 == 0 and is_flagged and (extra % 2 or _has_twos(rows)) else None


def _has_twos(rows: list[Row]) -> bool:
    return any(2 in row.numbers[6::3] for row in rows)


def _check(row: Row, shape: tuple[int, int] | None, classes: int | None) -> None:
    count, coordinates = len(row.numbers), row.numbers
    if shape:
        if count != (expected := _BOX + shape[0] * shape[1]):
            raise Error(
                f"{row.where}: a class, a box and {shape[0]} keypoints are {1 + expected} numbers, not {1 + count}"
            )
        points = _keypoints(row, shape)
        coordinates = np.r_[row.numbers[:_BOX], points[points[:, 2] > 0, :2].ravel()]
    elif count != _BOX and (count < _TRIANGLE or count % 2):
        raise Error(f"{row.where}: expected a class with a box's 4 numbers or a polygon's points, not {count} numbers")
    if outside := coordinates[np.abs(coordinates - 0.5) > 0.5 + _MARGIN].tolist():
        raise Error(
            f"{row.where}: coordinates are parts of the picture's width and height, from 0 to 1, not {outside[0]:g}"
        )
    if (shape or count == _BOX) and row.numbers[2:_BOX].min() < 0:
        raise Error(f"{row.where}: a box's width and height cannot be negative")
    if classes and row.label >= classes:
        raise Error(f"{row.where}: the class is {row.label}, but the classes end at {classes - 1}")


def _tasks(found: LabelledSet, rows: list[Row], shape: tuple[int, int] | None) -> set[Task]:
    if shape:
        found.check_keypoints(shape[0])
        return {Task.BOXES, Task.KEYPOINTS}
    counts = {len(row.numbers) for row in rows}
    return {Task.BOXES, *([] if _BOX in counts else [Task.MASKS]), *([Task.ROTATED_BOXES] * (counts <= {_CORNERS}))}


def _keypoints(row: Row, shape: tuple[int, int]) -> np.ndarray:
    """Where there is no visibility, a negative coordinate marks a hidden point."""
    points = row.numbers[_BOX:].reshape(shape)
    return points if shape[1] == 3 else np.c_[points, points.min(1) >= 0]


def _truth(
    rows: list[Row], classes: dict[int, int], shape: tuple[int, int] | None, tasks: set[Task], size: Size | None
) -> Answer:
    size = size or _ANY_SIZE
    scale = np.array(size[::-1])
    outlines = [_outline(row, is_box=bool(shape) or len(row.numbers) == _BOX) * scale for row in rows]
    boxes = np.reshape([[*points.min(0), *points.max(0)] for points in outlines], (-1, 4))
    masks = np.array([filled([points.ravel()], size) for points in outlines], object) if Task.MASKS in tasks else None
    corners = np.reshape(outlines, (-1, 4, 2)) if Task.ROTATED_BOXES in tasks else None
    keypoints = np.reshape([_keypoints(row, shape) for row in rows], (-1, shape[0], 3)) * [*scale, 1] if shape else None
    labels = np.array([classes[row.label] for row in rows], np.int64)
    return Answer(objects=Objects(labels, boxes, None, masks, keypoints, corners))


def _outline(row: Row, is_box: bool) -> np.ndarray:
    return row.numbers[:2] + row.numbers[2:_BOX] * [[-0.5], [0.5]] if is_box else row.numbers.reshape(-1, 2)

"""COCO's JSON annotations: boxes, polygons, run lengths and keypoints."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from weebill.evaluation.answers import Answer, Objects, Task
from weebill.evaluation.run_lengths import decoded, encoded, filled, run_lengths_of
from weebill.evaluation.sets import dataset_yaml, layout, names
from weebill.evaluation.sets.labelled import LabelledSet, Sample, Size
from weebill.evaluation.sets.orientation import Turn
from weebill.support.errors import Error
from weebill.support.files import read_file
from weebill.support.formatting import names_text
from weebill.support.limits import MAX_PIXELS
from weebill.support.photos import is_picture

_OTHER_TASKS = "captions", "panoptic", "stuff", "image_info", "notes"  # the starts of their files' names


class _Label(NamedTuple):
    where: str
    category: int  # its place, in the order of the ids
    box: np.ndarray  # x, y, width, height
    area: float | None
    is_crowd: bool
    outline: Any  # as the file has it
    keypoints: np.ndarray | None


def annotation_file(found: LabelledSet, split: str | None) -> Path | None:
    """None if the set is not COCO's. A folder that has YOLO's labels as well is read as those."""
    path = found.path
    if path.is_file():
        if split and path.suffix.lower() == ".json":
            raise layout.no_such_split(path, split)
        return path if path.suffix.lower() == ".json" else None
    chosen = layout.split_folder(path, split)
    if _has_label_files(path) or (chosen and _has_label_files(chosen)) or dataset_yaml.find(path):
        return None
    files = _json_files(chosen) if chosen else []
    if not files:
        files = _json_files(path)
        splits = {file: _split_in(file) or file.stem for file in files}
        name = layout.chosen_split(splits.values(), split)
        files = [file for file in files if splits[file] == name] if name or split else files
    is_pose = Task.KEYPOINTS in found.model.tasks
    files = [file for file in files if ("keypoints" in file.name.lower()) == is_pose] or files
    if len(files) > 1:
        raise Error(f"{path} has {names_text([file.name for file in files])}: give one COCO file as the data")
    found.notes += [f"the labels are {file}" for file in files]
    return files[0] if files else None


def _has_label_files(folder: Path) -> bool:
    held = layout.entries(folder)
    return "labels" in held or any(f"{path.stem.lower()}.txt" in held for path in held.values() if is_picture(path))


def _json_files(folder: Path) -> list[Path]:
    held = layout.entries(folder)
    held = layout.entries(held["annotations"]) if "annotations" in held else held
    return [path for name, path in held.items() if name.endswith(".json") and not name.startswith(_OTHER_TASKS)]


def read(found: LabelledSet, file: Path) -> None:
    with _reading(file):
        contents = json.loads(read_file(file))
        images = {str(image["id"]): image for image in contents["images"]}
        categories = sorted(contents["categories"], key=lambda category: int(category["id"]))
        if len(images) < len(contents["images"]):
            raise ValueError("two images have the same id")
        paths = _picture_paths(found, file, [image["file_name"] for image in images.values()])
        sizes = list(map(_size, images.values()))
        places = {str(category["id"]): place for place, category in enumerate(categories)}
        labels: dict[str, list[_Label]] = defaultdict(list)
        for index, row in enumerate(contents["annotations"]):
            with _reading(where := f"{file}, annotation {index + 1}"):
                if str(row["image_id"]) not in images or str(row["category_id"]) not in places:
                    raise ValueError("its image_id or its category_id is not listed")
                labels[str(row["image_id"])].append(_label(where, row, places[str(row["category_id"])]))
        missing = [image["file_name"] for image, path in zip(images.values(), paths, strict=True) if not path]
        found.warn_of_left_out(missing, f"of the {len(paths)} pictures in {file}, which are not there")
        pictures = [(path, size, labels[key]) for path, size, key in zip(paths, sizes, images, strict=True) if path]
        every = [label for _, _, own in pictures for label in own]
        classes = _classes(found, categories, {label.category for label in every})
    if len(every) > 1 and all(label.box.max() <= 1 for label in every):
        raise Error(f"every bbox of {file} is within 0 to 1, but COCO's are in pixels")
    found.tasks = _tasks(found, every)
    truth = partial(_truth, file, classes, found.tasks & found.model.tasks, _keypoint_count(every))
    found.samples = [Sample(path, partial(truth, path, size, own)) for path, size, own in pictures]


@contextmanager
def _reading(where: object) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise Error(f"cannot read {where} as COCO's format: it has no {error}") from error
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise Error(f"cannot read {where} as COCO's format: {error}") from error


def _split_in(file: Path) -> str | None:
    """As in instances_val2017.json, or valid/_annotations.coco.json."""
    return next(filter(layout.split_of, [*re.split(r"[\W_]", file.stem), file.resolve().parent.name]), None)


def _picture_folders(file: Path) -> list[Path]:
    """Those of the file's own split come first. Another split's may have the same names, so they are left out."""
    here, split = file.resolve().parent, _split_in(file)
    top = _from_here(here.parent) if here.name.lower() == "annotations" else file.parent
    near = [file.parent, top, *layout.subfolders(top)]
    near += [below for x in near if x.name.lower() in layout.PICTURE_FOLDERS for below in layout.subfolders(x)]
    own = [folder for folder in near if split and layout.is_same_split(folder.name, split)]
    return list(dict.fromkeys(own + [x for x in near if x == file.parent or not (split and layout.split_of(x.name))]))


def _from_here(folder: Path) -> Path:
    """No relative path leads to another of Windows's drives."""
    return Path(os.path.relpath(folder)) if folder.drive == Path.cwd().drive else folder


def _picture_paths(found: LabelledSet, file: Path, written: list[str]) -> list[Path | None]:
    """From the one folder that has the most of them."""
    best: list[Path | None] = []
    for folder in _picture_folders(file):
        paths = [path if (path := layout.located(name, [folder])) and path.is_file() else None for name in written]
        if len(set(paths) - {None}) > len(set(best) - {None}):
            best, chosen = paths, folder
        if len(set(best) - {None}) == len(set(written)):
            break
    if not best:
        raise Error(f"found none of the pictures of {file} near it, such as {names_text(written, 1) or 'any'}")
    found.notes.append(f"the pictures are in {chosen}")
    return best


def _size(image: dict[str, Any]) -> Size | None:
    height, width = int(image.get("height") or 0), int(image.get("width") or 0)
    if height < 0 or width < 0 or height * width > MAX_PIXELS:
        raise ValueError(f"{image['file_name']} cannot be {width}x{height}")
    return (height, width) if height and width else None


def _label(where: str, row: dict[str, Any], category: int) -> _Label:
    box = np.array(row["bbox"], np.float64)
    if box.shape != (4,) or not np.isfinite(box).all() or box[2:].min() < 0:
        raise ValueError("bbox must be x, y, width and height")
    keypoints = np.array(row["keypoints"], np.float64).reshape(-1, 3) if row.get("keypoints") else None
    if keypoints is not None and not np.isfinite(keypoints).all():
        raise ValueError("its keypoints must be finite")
    area = float(row["area"]) if row.get("area") else None
    return _Label(where, category, box, area, bool(int(row.get("iscrowd") or 0)), row.get("segmentation"), keypoints)


def _classes(found: LabelledSet, categories: list[dict[str, Any]], used: set[int]) -> dict[int, int]:
    """By place in `categories`. Roboflow adds a first one, which only groups the others."""
    titles, ids = [str(row.get("name", "")) for row in categories], [int(row["id"]) for row in categories]
    count = found.model.class_count
    has_parent = bool(titles) and 0 not in used and any(row.get("supercategory") == titles[0] for row in categories[1:])
    first = int(has_parent and count != len(titles))
    if (names.are_real(titles) and names.are_real(found.model.names)) or count in (len(titles) - first, None):
        if not names.are_real(found.model.names):
            found.notes.append("the model's classes have no names, so the categories are numbered in their ids' order")
        classes = names.matched(found, titles[first:], {place - first for place in used})
        return {place + first: index for place, index in classes.items()}
    if ids and min(ids) >= 0 and count == max(ids) + 1:
        found.notes.append("a category's id is taken for its class in the model")
        return names.numbered(found, {place: ids[place] for place in used}, dict(enumerate(titles)))
    raise Error(f"nothing tells which of the model's {count} classes {names_text(titles)} are. {names.GIVE_LABELS}")


def _keypoint_count(labels: list[_Label]) -> int:
    return max((len(label.keypoints) for label in labels if label.keypoints is not None), default=0)


def _tasks(found: LabelledSet, labels: list[_Label]) -> set[Task]:
    tasks = {Task.BOXES}
    if all(label.outline for label in labels):
        tasks.add(Task.MASKS)
    if all(_is_quadrilateral(label.outline) for label in labels):
        tasks.add(Task.ROTATED_BOXES)
    if count := _keypoint_count(labels):
        found.check_keypoints(count)
        tasks.add(Task.KEYPOINTS)
    return tasks


def _is_quadrilateral(outline: Any) -> bool:
    """It may be closed, by its first point again."""
    if not (isinstance(outline, list) and len(outline) == 1 and isinstance(points := outline[0], list)):
        return False
    return len(points) == 8 or (len(points) == 10 and points[:2] == points[8:])


def _truth(
    file: Path,
    classes: dict[int, int],
    tasks: set[Task],
    keypoints: int,
    picture: Path,
    labelled: Size | None,
    labels: list[_Label],
    upright: Size | None,
) -> Answer:
    size = labelled or upright or (1, 1)
    turn, count = Turn(picture, file, size, upright), len(labels)
    boxes = np.reshape([label.box for label in labels], (count, 2, 2))
    columns: dict[str, Any] = {"boxes": np.sort(turn.points(boxes.cumsum(1)), 1).reshape(count, 4)}
    columns["crowds"] = np.array([label.is_crowd for label in labels], bool)
    if all(label.area for label in labels):
        columns["areas"] = np.array([label.area for label in labels])
    if Task.MASKS in tasks:
        columns["masks"] = np.array([_mask(label, size, turn) if labelled or upright else None for label in labels])
    if Task.ROTATED_BOXES in tasks:
        columns["corners"] = turn.points(np.reshape([_polygons(label, size)[0][:8] for label in labels], (count, 4, 2)))
    if Task.KEYPOINTS in tasks:
        points = columns["keypoints"] = np.zeros((count, keypoints, 3))
        for row, label in zip(points, labels, strict=True):
            if label.keypoints is not None:
                row[: len(label.keypoints)] = np.c_[turn.points(label.keypoints[:, :2]), label.keypoints[:, 2]]
    return Answer(objects=Objects(np.array([classes[label.category] for label in labels], np.int64), **columns))


def _polygons(label: _Label, size: Size) -> list[np.ndarray]:
    with _reading(label.where):
        parts = label.outline if isinstance(label.outline[0], list) else [label.outline]
        polygons = [np.array(part, np.float64).reshape(-1, 2) for part in parts]
        if not all((np.abs(points) <= 4 * max(*size, 1 << 12)).all() for points in polygons):
            raise ValueError("its polygon lies far outside the picture")
        return [points.ravel() for points in polygons]


def _mask(label: _Label, size: Size, turn: Turn) -> Any:
    with _reading(label.where):
        is_polygon = isinstance(label.outline, list)
        mask = filled(_polygons(label, size), size) if is_polygon else run_lengths_of(label.outline, size)
    return encoded(turn.pixels(decoded(mask))) if turn else mask

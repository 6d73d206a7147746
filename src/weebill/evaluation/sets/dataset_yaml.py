"""Where a set's pictures are and what its classes are called: from Ultralytics' data.yaml, or from its folders."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from weebill.evaluation.sets import layout
from weebill.evaluation.sets.labelled import LabelledSet
from weebill.support.errors import Error
from weebill.support.files import read_file, read_text
from weebill.support.formatting import names_text
from weebill.support.photos import pictures_under

_USUAL_FILES = "data.yaml", "data.yml", "dataset.yaml", "dataset.yml"
NAME_FILES = "classes.txt", "obj.names"  # of labelImg and Label Studio, and of Darknet
_NULL = "", "~", "null", "None"


@dataclass
class Description:
    pictures: list[Path]
    names: list[str] = field(default_factory=list)
    keypoint_shape: tuple[int, int] | None = None  # how many, and the numbers of each
    masks_folder: str | None = None
    mask_values: dict[int, int | None] = field(default_factory=dict)  # each one's class, or None to ignore it
    is_whole_folder: bool = True  # so that a label without a picture is a fault


def find(folder: Path) -> Path | None:
    """The YAML file that describes a folder."""
    files = layout.entries(folder)
    usual = [files[name] for name in _USUAL_FILES if name in files]
    others = (path for name, path in files.items() if name.endswith((".yaml", ".yml")))
    described = usual[:1] or [path for path in others if {"names", "nc"} & _load(path).keys()]
    if len(described) > 1:
        raise Error(f"{folder} has {names_text([path.name for path in described])}: give the one to use as the data")
    return described[0] if described else None


def describe(found: LabelledSet, split: str | None) -> Description:
    path = found.path
    if path.is_file() and path.suffix.lower() not in (".yaml", ".yml", ".txt"):
        raise Error(f"cannot read {path} as this model's labelled set: expected a folder, or a file such as data.yaml")
    file = path if path.is_file() and path.suffix.lower() != ".txt" else find(path)
    settings = _load(file) if file else {}
    if file and not settings:
        raise Error(f"{file} describes no set: expected keys such as val and names")
    if file and (sources := _named_sources(file, settings, split)):
        found.notes.append(f"the split is {names_text(list(map(str, sources)))}")
    elif not file and (listed := _voc_list(path, split)):
        found.notes.append(f"the split is {listed}")
        stems = {line.strip() for _, line in layout.lines_of(listed)}
        chosen = [picture for picture in pictures_under(_images_in(path)) if picture.stem in stems]
        found.warn_of_left_out(
            sorted(stems - {x.stem for x in chosen}), f"of the pictures in {listed}, which are not there"
        )
        if not chosen:
            raise Error(f"{listed} lists no picture that is there")
        return Description(chosen, is_whole_folder=False)
    else:
        sources = [_picture_folder(found, file.parent if file else path, split)]
    pictures = list(dict.fromkeys(picture for source in sources for picture in _pictures(found, source)))
    if not pictures:
        raise Error(f"there are no pictures in {names_text(list(map(str, sources)))}")
    description = Description(pictures, is_whole_folder=all(source.is_dir() for source in sources))
    if not file and (file := _file_above(path)):
        settings = _load(file)
    if file:
        _add_settings(found, description, file, settings)
    elif listed := next(_name_files(path, sources[0]), None):
        description.names = [line.strip() for line in read_text(listed).rstrip().splitlines()]
        if not description.names:
            raise Error(f"{listed} is empty: expected a class's name on each line")
    return description


def _load(path: Path) -> dict[str, Any]:
    """Every value stays text, so that a class may be called `no` or `007`."""
    try:
        settings = yaml.load(read_file(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise Error(f"cannot read {path}: {error}") from error
    items = settings.items() if isinstance(settings, dict) else ()
    return {key.lower(): value for key, value in items if value not in _NULL}


def _named_sources(file: Path, settings: dict[str, Any], split: str | None) -> list[Path]:
    """The folders and the lists of pictures that make up the split."""
    if not (key := layout.chosen_split(settings, split)):
        return []
    written, root = settings[key] if isinstance(settings[key], list) else [settings[key]], settings.get("path", ".")
    if not all(isinstance(text, str) and text for text in (*written, root)):
        raise Error(f"{file}: {key} must be a path or a list of paths, and path a folder")
    here = file.parent
    places = [here, here / "datasets", here / "../datasets", Path()]  # Ultralytics downloads into `datasets`
    roots = [*filter(None, [layout.located(root, places)]), here]
    sources = {text: layout.located(text, roots) for text in written}
    for text in (text for text, source in sources.items() if not source):
        raise Error(f"{file}: {key} is {text!r}, which is not in {roots[0]}")
    return list(filter(None, sources.values()))


def _voc_list(folder: Path, split: str | None) -> Path | None:
    """PASCAL VOC keeps its splits in one folder, and lists the names of each."""
    lists = {path.stem: path for path in layout.entries(folder / "ImageSets/Segmentation").values()}
    return lists.get(layout.chosen_split(lists, split) or "")


def _picture_folder(found: LabelledSet, folder: Path, split: str | None) -> Path:
    """Of images/val, val/images, images, or the folder itself."""
    if folder.is_file():
        chosen = None
    elif chosen := layout.split_folder(folder, split):
        folder = chosen = _images_in(chosen)
    else:
        folder = _images_in(folder)
        chosen = layout.split_folder(folder, split)
    if chosen:
        found.notes.append(f"the split is {chosen}")
    elif split:
        raise layout.no_such_split(found.path, split)
    return chosen or folder


def _images_in(folder: Path) -> Path:
    held = layout.entries(folder)
    return next((held[name] for name in layout.PICTURE_FOLDERS if name in held and held[name].is_dir()), folder)


def _pictures(found: LabelledSet, source: Path) -> list[Path]:
    if source.is_dir():
        return pictures_under(source)
    roots = [source.parent, Path()]
    listed = {line.strip(): layout.located(line, roots) for _, line in layout.lines_of(source)}
    missing = [line for line, path in listed.items() if not (path and path.is_file())]
    found.warn_of_left_out(missing, f"of the pictures in {source}, which are not there")
    return [path for path in listed.values() if path and path.is_file()]


def _file_above(path: Path) -> Path | None:
    """The set's own file, when one of its splits was given."""
    folder = path.resolve()
    while folder.is_file() or layout.split_of(folder.name) or folder.name.lower() in layout.PICTURE_FOLDERS:
        folder = folder.parent
        if file := find(folder):
            return file
    return None


def _name_files(path: Path, source: Path) -> Iterator[Path]:
    top = path.parent if path.is_file() else path
    for folder in top, top / "labels", source, top / "labels" / source.name:
        yield from (file for name, file in layout.entries(folder).items() if name in NAME_FILES)


def _add_settings(found: LabelledSet, description: Description, file: Path, settings: dict[str, Any]) -> None:
    def setting(key: str, parse: Any, expected: str) -> Any:
        try:
            return parse(settings[key]) if key in settings else None
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise Error(f"{file}: {key} must be {expected}") from error

    description.names = setting("names", _names, "a list, or a name for each number from 0 on") or []
    description.keypoint_shape = setting("kpt_shape", _keypoint_shape, "[keypoints, 2 or 3]")
    description.masks_folder = setting("masks_dir", str.strip, "a folder's name")
    description.mask_values = setting("label_mapping", _mask_values, "a class or ignore_label for each value") or {}
    found.sigmas = setting("kpt_oks_sigmas", _sigmas, "a list of positive numbers")


def _names(names: Any) -> list[str]:
    if isinstance(names, dict):
        by_number = {int(key): name for key, name in names.items()}
        names = [by_number[index] for index in range(len(names))]
    if not isinstance(names, list):
        raise TypeError
    return list(map(str.strip, names))


def _keypoint_shape(shape: Any) -> tuple[int, int]:
    count, numbers = map(int, shape)
    if not isinstance(shape, list) or count < 1 or numbers not in (2, 3):
        raise ValueError
    return count, numbers


def _mask_values(mapping: Any) -> dict[int, int | None]:
    ignored = "ignore_label", "255", *_NULL
    classes = {int(value): None if index in ignored else int(index) for value, index in mapping.items()}
    if not all(index is None or 0 <= index < 1 << 16 for index in classes.values()):
        raise ValueError
    return classes


def _sigmas(listed: Any) -> list[float]:
    sigmas = list(map(float, listed))
    if not isinstance(listed, list) or not all(0 < sigma < math.inf for sigma in sigmas):
        raise ValueError
    return sigmas

"""Sets with one label for each sample: a folder for each class, the class in each file's name, or a list."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from weebill.evaluation.answers import Answer, Task
from weebill.evaluation.model_facts import OTHER
from weebill.evaluation.sets import layout, names
from weebill.evaluation.sets.labelled import LabelledSet, Sample, Size
from weebill.support.errors import Error
from weebill.support.files import files_under
from weebill.support.formatting import names_text

_IMAGENET = 1000
_ROW = re.compile(r'(.+?\.\w+"?)(?:\t|[ ,;] *)(.*)')  # a file's name, and its label


def read(found: LabelledSet, split: str | None) -> None:
    classes: list[str] = []
    if found.path.is_file():
        labels = _listed(found, split)
    elif Task.TEXT in found.model.tasks:
        raise Error(f"{found.path} is a folder: for text, give a list with a line for each picture, a tab and its text")
    else:
        labels, classes = _in_folders(found, split)
    if Task.TEXT in found.model.tasks:
        found.tasks, answers = {Task.TEXT}, {text: Answer(text=text) for _, text in labels}
    else:
        numbers = _numbers(found, {label for _, label in labels}, classes)
        found.tasks, answers = {Task.CLASSES}, {label: Answer(classes=np.array([n])) for label, n in numbers.items()}
    found.samples = [Sample(path, partial(_whatever_size, answers[label])) for path, label in labels]


def _whatever_size(answer: Answer, size: Size | None) -> Answer:
    return answer


def _listed(found: LabelledSet, split: str | None) -> list[tuple[Path, str]]:
    if split:
        raise layout.no_such_split(found.path, split)
    folder = found.path.parent
    roots = [folder, folder / found.path.stem, folder / "images"]
    labels, missing = [], []
    for index, (where, line) in enumerate(layout.lines_of(found.path)):
        name, tab, label = line.partition("\t")
        if not tab and (row := _ROW.fullmatch(line)):
            name, label = row.groups()
        if name.startswith('"') or found.path.suffix.lower() == ".csv":
            name, label = _unquoted(name), _unquoted(label)
        if index == 0 and "." not in line:  # the columns' titles
            continue
        if not (found.model.takes(Path(name.strip())) and (label.strip() or Task.TEXT in found.model.tasks)):
            raise Error(f"{where}: expected a sample's file, a tab and its label, not {line[:60]!r}")
        if path := layout.located(name, roots):
            labels.append((path, label.strip()))
        else:
            missing.append(name)
    if not labels:
        raise Error(f"{found.path} lists no file that is there")
    found.warn_of_left_out(missing, "of the listed files, which are not there")
    return labels


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _in_folders(found: LabelledSet, split: str | None) -> tuple[list[tuple[Path, str]], list[str]]:
    """Each sample with its label, and every class that has a folder, as torchvision sorts them."""
    folder = layout.split_folder(found.path, split)
    others = [path for path in layout.subfolders(found.path) if not layout.split_of(path.name)]
    if folder and not (split or layout.subfolders(folder)) and others:  # it is a class, such as the vehicle `train`
        folder = None
    if split and not folder:
        raise layout.no_such_split(found.path, split)
    if folder:
        found.notes.append(f"the split is {folder}")
    folder = folder or found.path
    classes = layout.subfolders(folder)
    labels = [(path, own.name) for own in classes for path in files_under(own) if found.model.takes(path)]
    loose = [path for path in sorted(folder.iterdir()) if found.model.takes(path) and not path.name.startswith(".")]
    if not labels:
        if not loose:
            raise Error(f"{folder} has no samples: expected a folder of them for each class")
        found.notes.append("there are no class folders, so each file's name is taken for its class")
        return [(path, _label_in(path.stem)) for path in loose], []
    found.warn_of_left_out(loose, "of the files, which are in no class folder")
    own = {path.name for path in classes}
    training = layout.split_folder(folder.absolute().parent, "train") if layout.split_of(folder.name) else None
    trained = {path.name for path in layout.subfolders(training)} if training else own
    return labels, sorted(trained if trained > own else own)


def _label_in(stem: str) -> str:
    """Of 017, n01440764_tench, cat.12 or 3_0001."""
    if leading := names.WORDNET_ID.match(stem):
        return leading[0]
    return re.sub(r"(?<=.)[\W_]+\d+\W*$|(?<=[^\W\d])\d+$", "", stem)


def _numbers(found: LabelledSet, used: set[str], folders: Sequence[str]) -> dict[str, int]:
    """The model's class for each label."""
    labels, count = list(folders) or sorted(used), found.model.class_count
    places = [place for place, label in enumerate(labels) if label in used]
    are_numbers = all(label.isdecimal() and len(label) < 10 for label in labels)
    are_wordnet = all(names.WORDNET_ID.match(label) for label in labels)
    matches = names.by_name(labels, found.model.names)
    are_numbered_twice = are_numbers and list(found.model.names) == list(map(str, range(len(found.model.names))))
    if OTHER in found.model.names[:1] and 1 in matches.values():
        matches = {place: matches.get(place, 0) for place in range(len(labels))}
    if len(matches) == len(labels) and not are_numbered_twice:
        numbers = names.numbered(found, {place: matches[place] for place in places}, dict(enumerate(labels)))
    elif are_wordnet and count in (_IMAGENET, _IMAGENET + 1) and (known := _imagenet_numbers(labels)):
        numbers = _by_number(found, {place: known[place] for place in places}, labels)
    elif are_numbers and not (len(folders) == count and max(map(int, labels)) >= len(folders)):
        if len(folders) == count and list(map(int, labels)) != sorted(map(int, labels)):
            found.warn(
                f"a folder's name is taken for its class's number, but torchvision puts 10 before 2. If the "
                f"model was trained so: {names.GIVE_LABELS}"
            )
        numbers = _by_number(found, {place: int(labels[place]) for place in places}, labels)
    elif names.are_real(found.model.names) and not (are_numbers or are_wordnet):
        numbers = names.matched(found, labels, places)
    elif folders and count in (len(folders), None):
        found.notes.append(f"the classes are numbered as their folders sort: {names_text(labels)}")
        numbers = names.numbered(found, {place: place for place in places}, dict(enumerate(labels)))
    else:
        raise Error(f"nothing tells which of the model's classes {names_text(labels)} are. {names.GIVE_LABELS}")
    return {labels[place]: number for place, number in numbers.items()}


def _by_number(found: LabelledSet, numbers: dict[int, int], labels: Sequence[str]) -> dict[int, int]:
    if found.model.class_count == _IMAGENET + 1 and max(numbers.values()) < _IMAGENET:
        found.notes.append("the model has 1,001 classes, so its first is taken for the background before ImageNet's")
        numbers = {place: number + 1 for place, number in numbers.items()}
    return names.numbered(found, numbers, dict(enumerate(labels)))


def _imagenet_numbers(labels: Sequence[str]) -> list[int] | None:
    listed = names.WORDNET_ID.findall(Path(__file__).with_name("imagenet_ids.txt").read_text("ascii"))
    known = {wordnet: number for number, wordnet in enumerate(listed)}
    return [known[label[:9]] for label in labels] if all(label[:9] in known for label in labels) else None

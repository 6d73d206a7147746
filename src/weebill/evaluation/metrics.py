"""Each task's figures, from the truth and a model's answers."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from weebill.evaluation.answers import IGNORED, Answer, Task
from weebill.evaluation.average_precision import AveragePrecision
from weebill.evaluation.overlaps import box_iou, gaussian_iou, mask_iou, polygon_iou
from weebill.support.errors import Error


class ClassScore(NamedTuple):
    labelled: int  # samples, objects or pixels
    value: float


@dataclass(frozen=True)
class Score:
    task: Task
    figures: dict[str, float]  # from 0 to 1, the main one first. NaN where the truth holds nothing to find
    classes: dict[int, ClassScore] = field(default_factory=dict)  # the main figure of each

    @property
    def metric(self) -> str:
        return next(iter(self.figures))

    @property
    def value(self) -> float:
        return self.figures[self.metric]


class Scorer(Protocol):
    """It keeps only counts and matches, so a set need not fit in memory."""

    def add(self, truth: Answer, answer: Answer) -> None: ...

    def score(self) -> Score: ...


def score(truths: Iterable[Answer], answers: Iterable[Answer], sigmas: Sequence[float] | None = None) -> Score:
    """For the tasks that the first truth and the first answer share."""
    counted = None
    for truth, answer in zip(truths, answers, strict=True):
        counted = counted or scorer(truth.tasks & answer.tasks, sigmas)
        counted.add(truth, answer)
    if counted is None:
        raise Error("there are no samples to score")
    return counted.score()


def scorer(tasks: Collection[Task], sigmas: Sequence[float] | None = None) -> Scorer:
    """`sigmas` are COCO's tolerances of the keypoints."""
    task = main_task(tasks)
    if task == Task.CLASSES:
        return _TopClasses()
    if task == Task.CLASS_MAP:
        return _MeanIoU()
    return _CharacterErrors() if task == Task.TEXT else _MeanAveragePrecision(task, sigmas)


def main_task(tasks: Collection[Task]) -> Task:
    if not tasks:
        raise Error("the answers and the truth are of different tasks")
    return max(tasks, key=list(Task).index)


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else float("nan")


class _TopClasses:
    def __init__(self) -> None:
        self._samples: Counter[int] = Counter()
        self._right: Counter[int] = Counter()
        self._among_five = 0

    def add(self, truth: Answer, answer: Answer) -> None:
        assert truth.classes is not None and answer.classes is not None
        for index in truth.classes[:1].tolist():
            self._samples[index] += 1
            self._right[index] += index in answer.classes[:1]
            self._among_five += index in answer.classes[:5]

    def score(self) -> Score:
        total = self._samples.total()
        figures = {"top-1": _share(self._right.total(), total), "top-5": _share(self._among_five, total)}
        classes = {index: ClassScore(n, self._right[index] / n) for index, n in sorted(self._samples.items())}
        return Score(Task.CLASSES, figures, classes)


class _MeanIoU:
    """Over the pixels of the whole set, and over the classes that either side has."""

    def __init__(self) -> None:
        self._pixels = np.zeros((3, 0), np.int64)  # of each class: labelled, found, and both

    def add(self, truth: Answer, answer: Answer) -> None:
        assert truth.class_map is not None and answer.class_map is not None
        counted = truth.class_map.astype(np.int32) != IGNORED
        labelled, found = truth.class_map[counted].astype(np.intp), answer.class_map[counted].astype(np.intp)
        size = max(self._pixels.shape[1], labelled.max(initial=0) + 1, found.max(initial=0) + 1)
        self._pixels = np.pad(self._pixels, [(0, 0), (0, size - self._pixels.shape[1])])
        shared = found[labelled == found]
        self._pixels += [np.bincount(x, minlength=size) for x in (labelled, found[found != IGNORED], shared)]

    def score(self) -> Score:
        labelled, found, both = self._pixels.tolist()
        unions = {index: labelled[index] + found[index] - shared for index, shared in enumerate(both)}
        classes = {index: ClassScore(labelled[index], both[index] / union) for index, union in unions.items() if union}
        mean = _share(sum(row.value for row in classes.values()), len(classes))
        return Score(Task.CLASS_MAP, {"mIoU": mean, "pixel accuracy": _share(sum(both), sum(labelled))}, classes)


class _MeanAveragePrecision:
    def __init__(self, task: Task, sigmas: Sequence[float] | None) -> None:
        overlap = {Task.BOXES: box_iou, Task.MASKS: mask_iou, Task.ROTATED_BOXES: polygon_iou}.get(task)
        self._task, self._precisions = task, {"": AveragePrecision(overlap, sigmas)}
        if task == Task.ROTATED_BOXES:
            self._precisions["ProbIoU "] = AveragePrecision(gaussian_iou)
        elif task != Task.BOXES:
            self._precisions["box "] = AveragePrecision(box_iou)

    def add(self, truth: Answer, answer: Answer) -> None:
        assert truth.objects and answer.objects
        for precision in self._precisions.values():
            precision.add(truth.objects, answer.objects)

    def score(self) -> Score:
        figures: dict[str, float] = {}
        tables = {prefix: precision.by_class() for prefix, precision in self._precisions.items()}
        for prefix, table in tables.items():
            means = np.mean(list(table.values()), 0) if table else np.full(10, np.nan)
            named = {"mAP50-95": means.mean(), "mAP50": means[0]} | ({} if prefix else {"mAP75": means[5]})
            figures |= {prefix + name: float(value) for name, value in named.items()}
        counts = self._precisions[""].counts
        classes = {index: ClassScore(counts[index], float(row.mean())) for index, row in tables[""].items()}
        return Score(self._task, figures, classes)


class _CharacterErrors:
    """The error rate is the one figure for which less is better, and it can pass 1."""

    def __init__(self) -> None:
        self._edits = self._characters = self._right = self._samples = 0

    def add(self, truth: Answer, answer: Answer) -> None:
        assert truth.text is not None and answer.text is not None
        expected, found = (unicodedata.normalize("NFC", text) for text in (truth.text, answer.text))
        self._edits += _edit_distance(expected, found)
        self._characters += len(expected)
        self._right += expected == found
        self._samples += 1

    def score(self) -> Score:
        figures = {"CER": _share(self._edits, self._characters), "accuracy": _share(self._right, self._samples)}
        return Score(Task.TEXT, figures)


def _edit_distance(a: str, b: str) -> int:
    """Levenshtein's, a row at a time."""
    letters, steps = np.array(list(map(ord, b)), np.int64), np.arange(len(b) + 1)
    row = steps
    for letter in a:
        row = np.r_[row[0] + 1, np.minimum(row[1:] + 1, row[:-1] + (letters != ord(letter)))]
        row = np.minimum.accumulate(row - steps) + steps
    return int(row[-1])

"""What a model found in one sample, or what its labels say is there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import Any, Self

import numpy as np

from weebill.evaluation.run_lengths import encoded

IGNORED = -1  # in a class map: a pixel that has no label, or no answer
CONFIDENT = 0.25  # the score from which a detection is shown to users
_FIRST_MADE_UP = 0x10000  # no character from here on is a space


class Task(StrEnum):
    """Where several can be judged, the last gives the main figure."""

    CLASSES = "classes"
    TEXT = "text"
    BOXES = "boxes"
    CLASS_MAP = "class map"
    ROTATED_BOXES = "rotated boxes"
    KEYPOINTS = "keypoints"
    MASKS = "masks"


@dataclass(frozen=True)
class Objects:
    """A row for each object, in the picture's pixels."""

    classes: np.ndarray
    boxes: np.ndarray | None = None  # x1, y1, x2, y2
    scores: np.ndarray | None = None  # labels have none
    masks: np.ndarray | None = None  # of COCO's run lengths
    keypoints: np.ndarray | None = None  # [n, k, 3]: x, y, and a model's confidence or a label's visibility
    corners: np.ndarray | None = None  # [n, 4, 2], of rotated boxes
    crowds: np.ndarray | None = None  # regions where finding something is neither right nor wrong
    areas: np.ndarray | None = None  # of the objects' outlines, which scale the errors of keypoints

    def rows(self, chosen: np.ndarray) -> Self:
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: column[chosen] for name, column in columns.items() if column is not None})


@dataclass(frozen=True)
class Answer:
    classes: np.ndarray | None = None  # the best first. A label has one
    objects: Objects | None = None
    class_map: np.ndarray | None = None  # [height, width]
    text: str | None = None

    @classmethod
    def of_outputs(cls, outputs: Mapping[str, np.ndarray], characters: Sequence[str] = ()) -> Self:
        """From the outputs of a model's postprocessing. Text with no `characters` has a made-up one for each class."""
        if (rows := outputs.get("text")) is not None:
            spell = characters.__getitem__ if characters else lambda index: chr(_FIRST_MADE_UP + index)
            return cls(text="".join(spell(int(index)) for index in rows[:, 1]).strip())
        if (rows := outputs.get("classes")) is not None:
            return cls(classes=rows[~np.isnan(rows[:, 0]), 1].astype(np.int64))
        if (rows := outputs.get("rotated_boxes")) is not None:
            return cls(objects=Objects(rows[:, 6].astype(np.int64), scores=rows[:, 5], corners=_corners(rows)))
        if (rows := outputs.get("detections")) is not None:
            classes, masks = rows[:, 5].astype(np.int64), _masks(outputs, len(rows))
            return cls(objects=Objects(classes, rows[:, :4], rows[:, 4], masks, outputs.get("keypoints")))
        return cls(class_map=outputs.get("class_map"))

    @property
    def tasks(self) -> set[Task]:
        parts: dict[Task, Any] = {Task.CLASSES: self.classes, Task.CLASS_MAP: self.class_map, Task.TEXT: self.text}
        if found := self.objects:
            parts |= {Task.BOXES: found.boxes, Task.MASKS: found.masks}
            parts |= {Task.KEYPOINTS: found.keypoints, Task.ROTATED_BOXES: found.corners}
        return {task for task, part in parts.items() if part is not None}

    def as_truth(self, min_score: float = CONFIDENT) -> Self:
        """A trusted model's answer, to stand in for labels: its best class, or what it is confident of."""
        objects = self.objects
        if objects and objects.scores is not None:
            objects = replace(objects.rows(objects.scores >= min_score), scores=None)
        if objects and objects.keypoints is not None and objects.keypoints.shape[2] == 3:
            points = objects.keypoints
            objects = replace(objects, keypoints=np.concatenate([points[..., :2], points[..., 2:] >= 0.5], 2))
        return replace(self, classes=None if self.classes is None else self.classes[:1], objects=objects)

    def missed(self) -> Self:
        """The answer that finds nothing of this truth."""
        nothing = np.zeros(0, np.int64)
        objects = self.objects and replace(self.objects.rows(nothing), scores=np.zeros(0))
        class_map = None if self.class_map is None else np.full(self.class_map.shape, IGNORED)
        return type(self)(nothing, objects, class_map, "")


def _masks(outputs: Mapping[str, np.ndarray], count: int) -> np.ndarray | None:
    if (masks := outputs.get("masks")) is not None:
        return np.array([encoded(mask) for mask in masks], object)
    if (instances := outputs.get("instances")) is not None:
        by_column = np.asfortranarray(instances)
        return np.array([encoded(by_column == row + 1) for row in range(count)], object)
    return None


def _corners(rows: np.ndarray) -> np.ndarray:
    x, y, width, height, angle = rows[:, :5].astype(np.float64).T[..., None]
    steps = np.array([-1, 1, 1, -1]) * width / 2 + 1j * np.array([-1, -1, 1, 1]) * height / 2
    points = x + 1j * y + steps * np.exp(1j * angle)
    return np.stack([points.real, points.imag], 2)

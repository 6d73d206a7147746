"""What an evaluation must know of a model."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from weebill.evaluation.answers import Task
from weebill.support.errors import Error
from weebill.support.formatting import shape_text
from weebill.support.photos import is_picture
from weebill.support.sound_notes import SoundNotes
from weebill.support.sounds import is_sound

_TASKS = {
    "classes": Task.CLASSES,
    "text": Task.TEXT,
    "detections": Task.BOXES,
    "keypoints": Task.KEYPOINTS,
    "instances": Task.MASKS,
    "masks": Task.MASKS,
    "rotated_boxes": Task.ROTATED_BOXES,
    "class_map": Task.CLASS_MAP,
}

OTHER = "(other)"  # class 0 of a model with one score and one label

Shape = Sequence[int | None]


@dataclass(frozen=True)
class ModelFacts:
    """None is for what is not known."""

    tasks: set[Task]
    names: Sequence[str] = ()
    classes: int | None = None
    keypoints: int | None = None
    min_score: float | None = None  # of a detector
    max_boxes: int | None = None
    takes: Callable[[Path], bool] = is_picture  # the files that are samples
    is_binary: bool = False  # its one score is that of class 1

    @classmethod
    def of(
        cls, outputs: Mapping[str, Shape], metadata: Mapping[str, str], names: Sequence[str], title: str = "the model"
    ) -> Self:
        """From the shapes of its outputs. With no postprocessing, it must be a classifier."""
        if "postprocess" not in metadata and [set(shape) - {1, None} for shape in outputs.values()] == [set()]:
            facts = cls({Task.CLASSES}, names := [OTHER, *names] if len(names) == 1 else names, 2, is_binary=True)
        elif "postprocess" not in metadata:
            facts = cls({Task.CLASSES}, names, _raw_classes(list(outputs.values()), title))
        else:
            tasks = {task for name, task in _TASKS.items() if name in outputs}
            stored: dict[str, Any] = json.loads(metadata.get("postprocess_options", "{}"))
            keypoints = outputs["keypoints"][1] if Task.KEYPOINTS in tasks else None
            facts = cls(
                tasks, names, stored.get("classes"), keypoints, stored.get("min_score"), stored.get("max_boxes")
            )
        if not facts.tasks:
            raise Error(f"{title} gives {' and '.join(outputs)}, for which there is no figure")
        if Task.TEXT in facts.tasks and not names:
            raise Error(f"{title} does not know its characters: give --labels FILE (labels=) for its source")
        if names and facts.classes not in (None, len(names)):
            raise Error(f"there are {len(names)} labels, but {title} has {facts.classes} classes")
        return replace(facts, takes=is_sound) if SoundNotes.of(metadata) else facts

    @property
    def class_count(self) -> int | None:
        return self.classes or len(self.names) or None


def _raw_classes(shapes: list[Shape], title: str) -> int | None:
    sizes = [size for size in shapes[0] if size not in (1, None)]
    if len(shapes) > 1 or len(sizes) != 1 or None in shapes[0][1:]:
        raise Error(
            f"{title} gives {' and '.join(map(shape_text, shapes))}, which is not a score for each class: give "
            "--postprocess (postprocess=) for its source, as in --preprocess yolo --postprocess yolo"
        )
    return sizes[0]

"""Reads a labelled set, in any of the usual layouts, as the truth for one model."""

import os
from pathlib import Path

from weebill.evaluation.answers import Task
from weebill.evaluation.model_facts import ModelFacts
from weebill.evaluation.sets import class_folders, class_maps, coco, dataset_yaml, label_files
from weebill.evaluation.sets.labelled import LabelledSet, Sample
from weebill.support.errors import Error

__all__ = ["LabelledSet", "ModelFacts", "Sample", "read_set"]


def read_set(data: str | os.PathLike[str], model: ModelFacts, split: str | None = None) -> LabelledSet:
    """The truth is in the model's class numbers. Without `split`, a set that has splits gives that of validation."""
    path = Path(data)
    if not path.exists():
        raise Error(f"cannot read {path}: there is no such file or folder")
    found = LabelledSet(path, model)
    if model.tasks & {Task.CLASSES, Task.TEXT}:
        class_folders.read(found, split)
    elif Task.CLASS_MAP in model.tasks:
        class_maps.read(found, dataset_yaml.describe(found, split))
    elif annotations := coco.annotation_file(found, split):
        coco.read(found, annotations)
    else:
        label_files.read(found, dataset_yaml.describe(found, split))
    has = found.tasks
    found.tasks = has & model.tasks
    if not found.tasks:
        raise Error(f"the model gives {' and '.join(sorted(model.tasks))}, but {path} has {' and '.join(sorted(has))}")
    for task in sorted(model.tasks - has):
        found.warn(f"not every label in {path} has {task}, so the model's {task} are not judged")
    return found

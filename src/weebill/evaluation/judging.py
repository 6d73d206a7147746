"""Scores a model's answers to the samples of a labelled set."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from weebill.evaluation.answers import IGNORED, Answer
from weebill.evaluation.metrics import Score, scorer
from weebill.evaluation.run_lengths import decoded, encoded
from weebill.evaluation.sets.labelled import LabelledSet, Size
from weebill.support.errors import Error, SampleError
from weebill.support.limits import MAX_MASK_PIXELS


class Judgement(NamedTuple):
    score: Score
    unreadable: dict[str, str]  # why, by the file
    lowest_score: float  # of the detections, in the pictures that had room for more


def judge(found: LabelledSet, answer_to: Callable[[Path], tuple[Answer, Size | None]]) -> Judgement:
    """`answer_to` also gives the upright picture's size. If it cannot read one, all that it holds counts as missed."""
    counted, unreadable, lowest = scorer(found.tasks, found.sigmas), {}, math.inf
    for sample in found.samples:
        try:
            answer, size = answer_to(sample.path)
        except SampleError as error:
            found.warn(f"{error}. All that it holds counts as missed")
            unreadable[str(sample.path)], truth = error.reason, sample.truth(None)
            counted.add(truth, truth.missed())
            continue
        counted.add(_at_size_of(answer, sample.truth(size), size), answer)
        if answer.objects and answer.objects.scores is not None and len(answer.objects.scores) != found.model.max_boxes:
            lowest = answer.objects.scores.min(initial=lowest)
    if unreadable.keys() == {str(sample.path) for sample in found.samples}:
        raise Error(f"none of the samples of {found.path} can be read")
    score = counted.score()
    if math.isnan(score.value):
        raise Error(f"the samples of {found.path} have no labelled {score.task} to judge a model by")
    return Judgement(score, unreadable, lowest)


def shrunk_for_masks(photo: Image.Image) -> Image.Image:
    """Hundreds of masks of a large photo would not fit. Smoothing it would show the model another picture."""
    scale = math.sqrt(MAX_MASK_PIXELS / (photo.width * photo.height))
    size = max(int(photo.width * scale) // 2, 1) * 2, max(int(photo.height * scale) // 2, 1) * 2
    return photo.resize(size, Image.Resampling.NEAREST) if scale < 1 else photo


def _at_size_of(answer: Answer, truth: Answer, size: Size | None) -> Answer:
    """The truth for a photo that was `shrunk_for_masks`, or that lost an odd row or column as a YUV frame."""
    if truth.class_map is not None and answer.class_map is not None:
        labels = np.pad(truth.class_map, [(0, 1)] * 2, constant_values=IGNORED)
        return Answer(class_map=labels[: answer.class_map.shape[0], : answer.class_map.shape[1]])
    found, labelled = answer.objects, truth.objects
    if not (found and labelled and size) or found.masks is None or not len(found.masks):
        return truth
    height, width = found.masks[0]["size"]
    if (height, width) == size or labelled.boxes is None:
        return truth
    labelled = replace(labelled, boxes=labelled.boxes * np.tile([width / size[1], height / size[0]], 2))
    if labelled.masks is not None:
        pictures = (
            Image.fromarray(decoded(x)).resize((width, height), Image.Resampling.NEAREST) for x in labelled.masks
        )
        labelled = replace(labelled, masks=np.array([encoded(np.asarray(x)) for x in pictures], object))
    return Answer(objects=labelled)

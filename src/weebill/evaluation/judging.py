"""Scores a model's answers to the samples of a labelled set."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from weebill.evaluation.answers import Answer
from weebill.evaluation.metrics import Score, scorer
from weebill.evaluation.sets.labelled import LabelledSet, Size
from weebill.support.errors import Error
from weebill.support.photos import PhotoError


class Judgement(NamedTuple):
    score: Score
    unreadable: dict[str, str]  # why, by the file
    lowest_score: float  # of all the detections


def judge(found: LabelledSet, answer_to: Callable[[Path], tuple[Answer, Size | None]]) -> Judgement:
    """`answer_to` also gives the upright picture's size. If it cannot read one, all that it holds counts as missed."""
    counted, unreadable, lowest = scorer(found.tasks, found.sigmas), {}, math.inf
    for sample in found.samples:
        try:
            answer, size = answer_to(sample.path)
        except PhotoError as error:
            found.warn(f"{error}. All that it holds counts as missed")
            unreadable[str(sample.path)], truth = error.reason, sample.truth(None)
            counted.add(truth, truth.missed())
            continue
        counted.add(sample.truth(size), answer)
        if answer.objects and answer.objects.scores is not None:
            lowest = answer.objects.scores.min(initial=lowest)
    if unreadable.keys() == {str(sample.path) for sample in found.samples}:
        raise Error(f"none of the samples of {found.path} can be read")
    score = counted.score()
    if math.isnan(score.value):
        raise Error(f"the samples of {found.path} have no labelled {score.task} to judge a model by")
    return Judgement(score, unreadable, lowest)

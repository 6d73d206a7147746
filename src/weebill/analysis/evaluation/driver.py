"""Opens the models, reads the set for each, and scores their answers."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from weebill.analysis.evaluation.candidate import Candidate
from weebill.analysis.evaluation.report import ClassResult, Evaluation, ModelResult
from weebill.evaluation import thresholds
from weebill.evaluation.answers import Answer, Task
from weebill.evaluation.judging import Judgement, judge
from weebill.evaluation.metrics import main_task
from weebill.evaluation.sets import LabelledSet, read_set
from weebill.evaluation.sets.labelled import Size
from weebill.execution.choice import executor_for
from weebill.execution.executor import ExecutorOptions, OpenExecutor
from weebill.execution.images import ImageOptions
from weebill.native.model import is_compiled, title_of
from weebill.support.errors import Error
from weebill.support.files import note_inputs, remembers_inputs
from weebill.support.labels import class_names

Progress = Callable[[str, float], None]

_SUSPICIOUS_SCORE = 0.1  # a detector that never scores lower has a threshold within, as an export with NMS has


@remembers_inputs
def evaluate(
    model: Any,
    data: str | os.PathLike[str],
    *,
    split: str | None = None,
    limit: int | None = None,
    threads: int | None = None,
    on: str | None = None,
    backend: str = "cpu",
    **keywords: Any,
) -> Evaluation:
    """The task's figures on a labelled set, for whatever `Session` takes, or for a list of such models.

    `limit` takes so many samples, spread over the set. `keywords` are those of `compile`, for the source models.
    """
    models = list(model) if isinstance(model, list | tuple) else [model]
    open_model = executor_for(ExecutorOptions(on, backend=backend), threads)
    return Evaluator(models, data, open_model, keywords, split, limit).run()


class Evaluator:
    """It finds what is wrong with the models or the set when it is made, before the long work."""

    def __init__(
        self,
        models: Sequence[Any],
        data: str | os.PathLike[str],
        open_model: OpenExecutor,
        keywords: Mapping[str, Any],
        split: str | None = None,
        limit: int | None = None,
        image: ImageOptions | None = None,
    ) -> None:
        if not models or (limit is not None and limit < 1):
            raise Error("evaluate needs at least one model and one sample")
        note_inputs(*(model for model in models if isinstance(model, str | os.PathLike)))
        given, image = keywords.get("postprocess"), image or ImageOptions()
        self._chosen = given if isinstance(given, Mapping) else {}
        self._candidates = _opened(models, open_model, keywords, image)
        if image.is_given and all(x.takes_frames or x.executor.ports.sound for x in self._candidates):
            raise Error("the model has its own preprocessing, so --mean, --scale, --bgr and --layout cannot apply")
        self._sets = [read_set(data, candidate.facts, split).spread(limit) for candidate in self._candidates]
        for candidate, found in zip(self._candidates, self._sets, strict=True):
            ours, firsts = (main_task(x.tasks) for x in (found, self._sets[0]))
            if ours != firsts:
                raise Error(f"{self._candidates[0].title} gives {firsts}, but {candidate.title} gives {ours}")
            self._warn_of_settings(candidate, found)

    def run(self, progress: Progress = lambda text, share: None) -> Evaluation:
        results, total, done = [], sum(len(found.samples) for found in self._sets), itertools.count()

        def answer_to(candidate: Candidate, path: Path) -> tuple[Answer, Size | None]:
            progress(f"{candidate.title} on {path.name}", next(done) / total)
            return candidate.answer(path)

        for candidate, found in zip(self._candidates, self._sets, strict=True):
            with candidate.executor.connected():
                results.append(_result(candidate, found, judge(found, partial(answer_to, candidate))))
        notes = list(dict.fromkeys(note for found in self._sets for note in found.notes))
        first = self._sets[0]
        return Evaluation(str(main_task(first.tasks)), str(first.path), len(first.samples), results, notes)

    def _warn_of_settings(self, candidate: Candidate, found: LabelledSet) -> None:
        min_score, faults = candidate.facts.min_score or 0, []
        if min_score > thresholds.MIN_SCORE and min_score != self._chosen.get("min_score"):
            faults.append(f"drops the scores under {min_score:g}")
        if Task.MASKS in found.tasks and candidate.shares_pixels and self._chosen.get("masks") != "map":
            faults.append("gives each pixel to only one mask")
        if faults:
            masks = ",masks=each" if Task.MASKS in found.tasks else ""
            found.warn(
                f"{candidate.title} {' and '.join(faults)}, which lowers mAP. For the usual figure, compile with "
                f"--postprocess yolo,min_score={thresholds.MIN_SCORE}{masks}, or evaluate only source models"
            )


def _result(candidate: Candidate, found: LabelledSet, judgement: Judgement) -> ModelResult:
    score, unreadable, lowest = judgement
    min_score = candidate.facts.min_score
    if max(_SUSPICIOUS_SCORE, 2 * (min_score or 0)) < lowest <= 1:
        found.warn(
            f"{candidate.title} gave no score under {lowest:.2f}. If it was exported or compiled with such a "
            f"threshold, that lowers mAP: the usual one is {thresholds.MIN_SCORE}"
        )
    if candidate.input_note:
        found.notes.append(f"{candidate.title} {candidate.input_note}")
    figures = {name: value for name, value in score.figures.items() if name != "top-5" or candidate.gives_top_five}
    classes = [ClassResult(index, found.names.get(index), *row) for index, row in score.classes.items()]
    return ModelResult(candidate.title, score.value, figures, min_score, classes, unreadable)


def _opened(
    models: Sequence[Any], open_model: OpenExecutor, keywords: Mapping[str, Any], image: ImageOptions
) -> list[Candidate]:
    """The compiled ones come first, so that a source beside one can take its settings."""
    titles = list(map(title_of, models))
    if len(set(titles)) < len(titles):
        titles = [str(x) if isinstance(x, str | os.PathLike) else f"model {n}" for n, x in enumerate(models, 1)]
    candidates: dict[int, Candidate] = {}
    has_source = not all(map(is_compiled, models))
    for index, model in sorted(enumerate(models), key=lambda pair: not is_compiled(pair[1])):
        own = {key: value for key, value in keywords.items() if value is not None}
        if is_compiled(model):
            own = {key: own[key] for key in own if key in ("shapes", "network") or not (has_source or key == "labels")}
        elif "postprocess" in own:
            beside = [other for place, other in candidates.items() if is_compiled(models[place])]
            min_score = max([thresholds.MIN_SCORE, *(other.facts.min_score or 0 for other in beside)])
            masks = "map" if any(other.shares_pixels for other in beside) else "each"
            own["postprocess"] = thresholds.for_validation(own["postprocess"], min_score, masks)
        executor = open_model(model, **own)
        are_stored = "labels" in own or "text" in executor.ports.outputs
        names = class_names(None if are_stored else keywords.get("labels"), executor.ports.metadata)
        candidates[index] = Candidate(titles[index], executor, names, own.get("shapes", {}), image)
    return [candidates[index] for index in range(len(models))]

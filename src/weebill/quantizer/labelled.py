"""Judges the float model and each trial on a labelled set, by the figure of `weebill eval`."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from weebill import compiler
from weebill.audio.front_ends import front_end_for
from weebill.evaluation.answers import Answer, Task
from weebill.evaluation.clips import answer_to_clip
from weebill.evaluation.judging import judge, shrunk_for_masks
from weebill.evaluation.metrics import Score
from weebill.evaluation.model_facts import ModelFacts
from weebill.evaluation.sets import read_set
from weebill.evaluation.sets.labelled import Size
from weebill.evaluation.thresholds import for_validation
from weebill.ir.graph import Graph
from weebill.quantizer.report import LabelledFigure
from weebill.session import Session
from weebill.support.errors import Error
from weebill.support.files import note_inputs
from weebill.support.labels import Labels, class_names
from weebill.support.options import Options
from weebill.support.photos import read_photo
from weebill.support.sound_notes import SoundNotes

MAX_SAMPLES = 1000  # each trial runs them all
MAX_DROP, MAX_MAP_DROP = 0.01, 0.005  # by default
LEAST_FIGURE = 0.05  # of the float model. With less, the labels are not those of its task


class Processing(NamedTuple):
    """As for `compile`."""

    preprocess: Options
    postprocess: Options
    labels: Labels


class Labelled:
    def __init__(self, source: Graph, path: str | os.PathLike[str], processing: Processing) -> None:
        preprocess, postprocess, labels = processing
        if preprocess is None or postprocess is None:
            missing = "--preprocess (preprocess=)" if preprocess is None else "--postprocess (postprocess=)"
            raise Error(f"to judge the model on the labelled set {path}, give {missing}")
        given = preprocess if isinstance(preprocess, Mapping) else {"preset": preprocess}
        whole_photos = {**given, "frame": "rgb", "region": None, "matrix": None, "range": None}
        preprocess = preprocess if front_end_for(preprocess) else whole_photos
        self._keywords = {"preprocess": preprocess, "postprocess": for_validation(postprocess), "labels": labels}
        self._outputs = list(source.outputs)
        self._floats = floats = self._session(source)
        self._names = class_names(None, floats.metadata)
        facts = ModelFacts.of({name: y.shape for name, y in floats.outputs.items()}, floats.metadata, self._names)
        self.set = read_set(path, facts).spread(MAX_SAMPLES)
        note_inputs(*(sample.path for sample in self.set.samples))
        self._before: Score | None = None
        self.completed: Callable[[Graph], Graph] = lambda graph: graph  # of a trial that lacks the source's decoder

    @staticmethod
    def within(source: Graph, data: Any, processing: Processing) -> "Labelled | None":
        """The labels that come with calibration data, if any do. A file's name is not taken for one."""
        if not isinstance(data, str | os.PathLike):
            return None
        if is_list_of_labels(data):
            return Labelled(source, data, processing)
        if None in processing[:2] or not Path(data).is_dir():
            return None
        if not any(path.is_dir() or path.suffix.lower() in (".txt", ".json", ".yaml") for path in Path(data).iterdir()):
            return None
        try:
            with warnings.catch_warnings(action="ignore"):
                found = Labelled(source, data, processing)
                is_by_name = Task.CLASSES in found.set.tasks and found.set.samples[0].path.parent == Path(data)
                return found if not is_by_name and _goodness(found.before) >= LEAST_FIGURE else None
        except Error:
            return None

    @property
    def before(self) -> Score:
        self._before = self._before or self._score(self._floats)
        return self._before

    @property
    def default_drop(self) -> float:
        return MAX_MAP_DROP if self.before.metric.startswith("mAP") else MAX_DROP

    def figure(self, graph: Graph, max_drop: float | None) -> LabelledFigure:
        with warnings.catch_warnings(action="ignore"):  # the float model's run has told of the unreadable photos
            after = self._score(self._session(self.completed(graph)))
        drop = _goodness(self.before) - _goodness(after)
        return LabelledFigure(after.metric, len(self.set.samples), self.before.value, after.value, drop, max_drop)

    def _session(self, graph: Graph) -> Session:
        graph = replace(graph, outputs={name: graph.outputs[name] for name in self._outputs})
        return Session(compiler.compile(graph, **self._keywords))

    def _score(self, session: Session) -> Score:
        metadata = session.metadata

        def answer_to(path: Path) -> tuple[Answer, Size | None]:
            if SoundNotes.of(metadata):
                ports = {name: port._replace(shape=(None,)) for name, port in session.inputs.items()}
                return Answer.of_outputs(answer_to_clip(session, ports, metadata, path), self._names), None
            photo = read_photo(path, "RGB")
            shown = shrunk_for_masks(photo) if "masks" in session.outputs else photo
            session.reset()
            outputs = session.run({next(iter(session.inputs)): np.asarray(shown)})
            return Answer.of_outputs(outputs, self._names), (photo.height, photo.width)

        return judge(self.set, answer_to).score


def is_list_of_labels(data: Any) -> bool:
    """Whether it is a file that names the samples, and holds none."""
    is_file = isinstance(data, str | os.PathLike) and Path(data).is_file()
    return is_file and Path(data).suffix.lower() in (".yaml", ".yml", ".json", ".txt")


def _goodness(score: Score) -> float:
    return 1 - score.value if score.task == Task.TEXT else score.value

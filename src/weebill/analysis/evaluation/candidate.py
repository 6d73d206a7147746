"""One model under evaluation: what it gives, and its answer to each sample."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weebill.evaluation.answers import Answer, Task
from weebill.evaluation.sets import ModelFacts
from weebill.evaluation.sets.labelled import Size
from weebill.execution.executor import Executor, Shapes
from weebill.execution.feeds import load_feed
from weebill.execution.images import ImageOptions
from weebill.support.errors import Error

TOP = 5


class Candidate:
    """A classifier needs no processing of its own. The answers of other tasks must be in the picture's pixels."""

    def __init__(self, title: str, executor: Executor, names: Sequence[str], shapes: Shapes) -> None:
        ports = executor.ports
        if len(ports.inputs) != 1:
            raise Error(
                f"{title} takes {list(ports.inputs)}, but a sample fills one input: freeze others by --constant"
            )
        self.title, self.executor, self._shapes, (self._input,) = title, executor, shapes, ports.inputs
        self.takes_frames = bool(ports.frame_format(self._input))
        self._is_raw = "postprocess" not in ports.metadata
        self.facts = ModelFacts.of({name: y.shape for name, y in ports.outputs.items()}, ports.metadata, names, title)
        if not (self.takes_frames or self.facts.tasks <= {Task.CLASSES, Task.TEXT}):
            raise Error(
                f"{title} must take the whole picture to be judged: give --preprocess (preprocess=) for its source"
            )
        self.input_note = ""  # what was done to the pictures, if the model does not prepare them

    @property
    def gives_top_five(self) -> bool:
        rows = TOP if self._is_raw else self.executor.ports.outputs["classes"].shape[0] or TOP
        return rows >= min(TOP, self.facts.class_count or TOP)

    def answer(self, path: Path, image: ImageOptions) -> tuple[Answer, Size | None]:
        """And the size of the upright picture."""
        feed = load_feed(self.executor.ports, [f"{self._input}={path}"], self._shapes, image)
        if not feed.photo:
            self.input_note = feed.origins[self._input].rpartition(" image, ")[2].partition(", ")[2]
        self.executor.reset()
        try:
            outputs = self.executor.run(feed.arrays)
        except Error as error:
            raise Error(f"{self.title} fails on {path}: {error}") from error
        size = (feed.photo.height, feed.photo.width) if feed.photo else None
        return _ranked(*outputs.values()) if self._is_raw else Answer.of_outputs(outputs, self.facts.names), size


def _ranked(scores: np.ndarray) -> Answer:
    scores = scores.ravel().astype(np.float64)
    best = np.argsort(-scores, kind="stable")[:TOP]
    return Answer(classes=best[~np.isnan(scores[best])])

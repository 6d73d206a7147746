"""One model under evaluation: what it gives, and its answer to each sample."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from weebill.evaluation.answers import Answer, Task
from weebill.evaluation.clips import answer_to_clip
from weebill.evaluation.judging import shrunk_for_masks
from weebill.evaluation.sets import ModelFacts
from weebill.evaluation.sets.labelled import Size
from weebill.execution.executor import Executor, Shapes
from weebill.execution.feeds import Feed, FeedReader, whole_frame
from weebill.execution.images import ImageOptions
from weebill.support.errors import Error
from weebill.support.photos import read_photo

TOP = 5


class Candidate:
    """A classifier needs no processing of its own. The answers of other tasks must be in the picture's pixels."""

    def __init__(
        self, title: str, executor: Executor, names: Sequence[str], shapes: Shapes, image: ImageOptions
    ) -> None:
        ports = executor.ports
        self._others = whole_frame(ports)
        if len(inputs := [name for name in ports.inputs if name not in self._others]) != 1:
            raise Error(f"{title} takes {inputs}, but a sample fills one input: freeze the others with --constant")
        self.title, self.executor, (self._input,) = title, executor, inputs
        self.takes_frames = bool(ports.frame_format(self._input))
        self._is_raw = "postprocess" not in ports.metadata
        self.facts = ModelFacts.of({name: y.shape for name, y in ports.outputs.items()}, ports.metadata, names, title)
        if not (self.takes_frames or self.facts.tasks <= {Task.CLASSES, Task.TEXT}):
            raise Error(
                f"{title} must take the whole picture to be judged: give --preprocess (preprocess=) for its source"
            )
        self._reader = FeedReader(ports, shapes, ImageOptions() if self.takes_frames else image)
        takes_any_size = None in self._reader.inputs[self._input].shape and "frame_region" not in ports.metadata
        self._may_shrink = "masks" in ports.outputs and takes_any_size
        self.shares_pixels = "instances" in ports.outputs and "masks" not in ports.outputs  # among its masks
        self.input_note = ""  # what was done to the pictures, beyond the model's own preprocessing

    @property
    def gives_top_five(self) -> bool:
        rows = TOP if self._is_raw else self.executor.ports.outputs["classes"].shape[0] or TOP
        return not self.facts.is_binary and rows >= min(TOP, self.facts.class_count or TOP)

    def answer(self, path: Path) -> tuple[Answer, Size | None]:
        """And the size of the upright picture."""
        ports = self.executor.ports
        if ports.sound:
            outputs = answer_to_clip(self.executor, ports.accepted, ports.metadata, path, self.facts.is_binary)
            return self._answer_in(outputs), None
        feed, photo = Feed(dict(self._others)), read_photo(path) if self.takes_frames else None
        shown = shrunk_for_masks(photo) if photo and self._may_shrink else photo
        self._reader.add(feed, self._input, path, shown)
        if shown is not photo:
            self.input_note = "has its masks judged on large photos after they are shrunk to 2 megapixels"
        elif not photo:
            done = feed.origins[self._input].rpartition(" image, ")[2].partition(", ")[2]
            self.input_note = f"has no preprocessing, so it gets each picture stretched, as {done}"
        self.executor.reset()
        try:
            outputs = self.executor.run(feed.arrays)
        except Error as error:
            raise Error(f"{self.title} fails on {path}: {error}") from error
        return self._answer_in(outputs), (photo.height, photo.width) if photo else None

    def _answer_in(self, outputs: dict[str, np.ndarray]) -> Answer:
        if self.facts.is_binary:
            return _ranked(self._both_scores(*outputs.values()))
        return _ranked(*outputs.values()) if self._is_raw else Answer.of_outputs(outputs, self.facts.names)

    def _both_scores(self, y: np.ndarray) -> np.ndarray:
        (port,) = self.executor.ports.outputs.values()
        score = (float(y.ravel()[0]) - port.zero_point) * (port.scale or 1) if y.size == 1 else -1
        if abs(score - 0.5) > 0.5 + (port.scale or 0):
            given = f"{score:.3g}" if y.size == 1 else f"{y.size} numbers"
            raise Error(f"{self.title} gives {given}, but a single score must be from 0 to 1: end it with a sigmoid")
        return np.array([1 - score, score])


def _ranked(scores: np.ndarray) -> Answer:
    scores = scores.ravel().astype(np.float64)
    best = np.argsort(-scores, kind="stable")[:TOP]
    return Answer(classes=best[~np.isnan(scores[best])])

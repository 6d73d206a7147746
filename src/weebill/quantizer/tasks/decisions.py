"""The tasks that pick the best class: of a sample, of each pixel, or of each step of a line of text.

A margin is by how much the best class's logit leads the second's. An answer changes where the error of that difference
passes the margin, so the share that changes is the density of margins near 0, times half the mean error there.
"""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from weebill.evaluation.answers import Answer
from weebill.evaluation.metrics import score
from weebill.quantizer.accuracy import Comparison
from weebill.quantizer.running import Outputs
from weebill.quantizer.tasks.task import Task

MAX_POSITIONS = 1 << 14  # of each sample, for an estimate
NEAR_SHARE = 0.3  # of the margins, whose spread gives their density


class Scores(NamedTuple):
    """How to read an output."""

    axis: int | None  # of the classes; None if each number is a class's score against the rest
    are_probabilities: bool
    least: float  # a smaller probability cannot be told from this one
    threshold: float = 0  # the logit from which a lone score wins

    def logits(self, array: np.ndarray, most: int | None = None) -> np.ndarray:
        """[positions, classes]"""
        rows = array.reshape(-1, 1) if self.axis is None else np.moveaxis(array, self.axis, -1)
        rows = rows.reshape(-1, rows.shape[-1])
        rows = np.nan_to_num(
            rows[:: len(rows) // most | 1 if most else 1].astype(np.float32), neginf=-1e30, posinf=1e30
        )
        if self.axis is not None:
            return np.log(rows.clip(self.least)) if self.are_probabilities else rows
        if self.are_probabilities:
            resolution = 2.0**-12 if array.dtype == np.float16 else 1e-7  # just under 1
            rows = np.log(rows.clip(self.least) / (1 - rows).clip(max(self.least, resolution)))
        return np.concatenate([np.full_like(rows, self.threshold), rows], 1)


class Decisions(Task):
    rivals: ClassVar[int] = 2  # the best classes, whose pairs show the error

    def __init__(self, output: int, scores: Scores) -> None:
        super().__init__(output)
        self._scores = scores

    @property
    def exposure(self) -> float:
        """The loss, if each margin fell by one logit."""
        raise NotImplementedError

    @property
    def nearness(self) -> float:
        """The margin at which a pair counts for 1/e of a tie."""
        return 2

    def expected_loss(self, comparison: Comparison) -> float:
        closeness, errors = [], []
        for wanted, got in comparison.pairs:
            classes, best = self._best(wanted)
            changes = np.take_along_axis(self._scores.logits(got[self.output], MAX_POSITIONS), classes, 1) - best
            first, second = np.triu_indices(best.shape[1], 1)
            closeness.append((best[:, first] + best[:, second] - 2 * best[:, :1]).ravel())
            errors.append(np.abs(changes[:, first] - changes[:, second]).ravel())
        nearest = max((own.max() for own in closeness if own.size), default=None)
        if nearest is None:
            return 0
        weights = [np.exp((own - nearest) / self.nearness, dtype=np.float64) for own in closeness]
        masses = np.array([own.sum() for own in weights])
        # One doubtful sample has many near ties, and must not speak for all.
        damping = 1 / (masses + masses.mean())
        sums = np.array([own @ error for own, error in zip(weights, errors, strict=True)])
        return self.exposure * float(sums @ damping / (masses @ damping)) / 2

    def interest(self, outputs: Outputs) -> float:
        return float(np.logaddexp.reduce(-self._margins(outputs)[1] / self.nearness))

    def _best(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """The classes and their logits, each [positions, rivals]."""
        logits = self._scores.logits(outputs[self.output], MAX_POSITIONS)
        count = min(self.rivals, logits.shape[1])
        classes = np.argpartition(-logits, range(count), 1)[:, :count]
        return classes, np.take_along_axis(logits, classes, 1)

    def _margins(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        classes, best = self._best(outputs)
        return classes[:, :2], best[:, 0] - best[:, 1]

    def _answers(self, comparison: Comparison) -> list[list[np.ndarray]]:
        return [[self._scores.logits(y[self.output]).argmax(1) for y in pair] for pair in comparison.pairs]


class Classes(Decisions):
    name, metric, max_loss, rivals = "classes", "same class", 0.03, 8

    def __init__(self, output: int, scores: Scores) -> None:
        super().__init__(output, scores)
        self._seen: list[np.ndarray] = []

    def observe(self, outputs: Outputs) -> None:
        self._seen.append(self._margins(outputs)[1])

    @property
    def exposure(self) -> float:
        """As if the nearer margins were spread exponentially."""
        margins = np.concatenate(self._seen)
        untied = margins[margins > 0]  # exact ties are of classes that rounding does not part either
        return float(-np.log(1 - NEAR_SHARE) / np.quantile(untied, NEAR_SHARE)) if untied.size else 1

    @property
    def safety(self) -> float:
        """Only the samples with the nearer margins tell the exposure."""
        return super().safety * (1 + 3 / math.sqrt(NEAR_SHARE * max(sum(map(len, self._seen)), 1)))

    @property
    def nearness(self) -> float:
        return 2 / self.exposure

    def measured_loss(self, comparison: Comparison) -> float:
        changed = np.concatenate([wanted != got for wanted, got in self._answers(comparison)])
        return float(changed.mean()) if changed.size else np.nan


class _Sparse(Decisions):
    """Samples may hold little of what the model looks for, so a usual exposure counts as some more of them."""

    usual: ClassVar[tuple[float, float]]  # an exposure, and its weight

    def __init__(self, output: int, scores: Scores) -> None:
        super().__init__(output, scores)
        self._sums = np.array([self.usual[0] * self.usual[1], self.usual[1]])

    @property
    def exposure(self) -> float:
        return float(self._sums[0] / self._sums[1])


class Masks(_Sparse):
    """Class 0 of two is the background, which has no IoU of its own."""

    name, metric, max_loss, usual = "masks", "mean IoU", 0.05, (0.1, 2)
    SMALL = 0.05  # of a picture. A smaller region counts for less: it is often a model's doubt, and not an object

    def observe(self, outputs: Outputs) -> None:
        classes, margins = self._margins(outputs)
        count = classes.max(initial=1) + 1
        areas = np.bincount(classes[:, 0], minlength=count)
        borders = np.bincount(classes.ravel(), np.exp(-margins).repeat(2), count)
        padded = (areas + self.SMALL * len(classes) + 1e-9)[int(count == 2) :]
        weights = areas[int(count == 2) :] / padded
        self._sums += np.array([weights @ (borders[int(count == 2) :] / padded), weights.sum()]) / max(weights.sum(), 1)

    def measured_loss(self, comparison: Comparison) -> float:
        overlaps = []
        for wanted, got in self._answers(comparison):
            found = score([Answer(class_map=wanted)], [Answer(class_map=got)]).classes
            own = [row.value for index, row in found.items() if index or max(found) > 1]
            overlaps += [np.mean(own)] if own else []
        return 1 - float(np.mean(overlaps)) if overlaps else np.nan


class Text(_Sparse):
    name, metric, max_loss, usual = "text", "same characters", 0.02, (0.1, 20)

    def __init__(self, output: int, scores: Scores, blank: int) -> None:
        super().__init__(output, scores)
        self._blank = blank

    def observe(self, outputs: Outputs) -> None:
        classes, margins = self._margins(outputs)
        self._sums += np.exp(-margins).sum(), len(self._text(classes[:, 0]))

    def measured_loss(self, comparison: Comparison) -> float:
        truths, answers = ([Answer(text=self._text(x)) for x in side] for side in zip(*self._answers(comparison)))  # noqa: B905
        return min(score(truths, answers).value, 1)

    def _text(self, classes: np.ndarray) -> str:
        return "".join(map(chr, classes[(np.diff(classes, prepend=self._blank) != 0) & (classes != self._blank)]))

"""Detectors are judged on their likeliest anchors, before NMS, which would only add the luck of its ties.

The figure is the sum of the overlaps of the objects that both models find, over the count of those that either finds.
"""

from typing import NamedTuple

import numpy as np

from weebill.evaluation.answers import CONFIDENT
from weebill.quantizer.accuracy import Comparison
from weebill.quantizer.running import Outputs
from weebill.quantizer.tasks.task import Task
from weebill.vision.heads import BOX, Head

CANDIDATES = 100  # of each sample
MASKED_CANDIDATES = 16
NEAR_THRESHOLD = 0.4  # the objects within a logit of a usual threshold, over those above it
KEYPOINT_TOLERANCE = 0.13  # of an object's side: about COCO's for a limb
_LEAST_SCORE = 1e-7


class _Objects(NamedTuple):
    corners: np.ndarray  # [n, 2, 2]
    scores: np.ndarray
    classes: np.ndarray
    extras: np.ndarray

    def rows(self, chosen: np.ndarray) -> "_Objects":
        return _Objects(*(column[chosen] for column in self))

    @property
    def logits(self) -> np.ndarray:
        scores = self.scores.clip(_LEAST_SCORE, 1 - _LEAST_SCORE)
        return np.log(scores / (1 - scores))


class Boxes(Task):
    name, metric, max_loss = "boxes", "same objects", 0.08

    def __init__(self, output: int, head: Head, prototypes: int | None, threshold: float = CONFIDENT) -> None:
        super().__init__(output)
        self._head, self.prototypes, self._threshold = head, prototypes, threshold

    def is_plausible(self, outputs: Outputs) -> bool:
        """Whether the numbers can be those of boxes and scores."""
        found = self._objects(outputs)
        sides = np.diff(found.corners[found.scores > self._threshold], axis=1)
        return bool(((found.scores >= 0) & (found.scores <= 1)).all() and (sides >= 0).all())

    def interest(self, outputs: Outputs) -> float:
        return float(np.sort(self._objects(outputs).scores)[-CANDIDATES:].sum())

    def expected_loss(self, comparison: Comparison) -> float:
        wanted, got, overlaps = self._matches(comparison)
        if not len(overlaps):
            return 0
        scores = wanted.scores.clip(_LEAST_SCORE, 1 - _LEAST_SCORE)
        changes = np.minimum(NEAR_THRESHOLD * np.abs(got.logits - wanted.logits), 1)
        return float(np.average(1 - overlaps, weights=scores) + np.average(changes, weights=scores * (1 - scores)))

    def measured_loss(self, comparison: Comparison) -> float:
        wanted, got, overlaps = self._matches(comparison)
        in_float, in_other = wanted.scores > self._threshold, got.scores > self._threshold
        either = np.count_nonzero(in_float | in_other)
        return 1 - float(overlaps[in_float & in_other].sum()) / either if either else np.nan

    def _matches(self, comparison: Comparison) -> tuple[_Objects, _Objects, np.ndarray]:
        """The float model's best objects in all the samples, the other's version of each, and their overlaps."""
        matches = []
        for ours, theirs in comparison.pairs:
            wanted = self._objects(ours)
            order = np.argsort(-wanted.scores, kind="stable")[:CANDIDATES]
            if self._head.needs_suppression:  # a row is always the same anchor
                got = self._objects(theirs, wanted.classes).rows(order)
            else:
                others = self._objects(theirs)
                # The last rows come and go by chance, unless they are confident.
                count = max(len(wanted.scores) // 3, np.count_nonzero(wanted.scores > self._threshold))
                order = order[wanted.scores[order] > 0][:count]
                got = _nearest(wanted.rows(order), others)
            wanted = wanted.rows(order)
            overlaps = _overlaps(wanted.corners, got.corners) * self._likeness(wanted, got, ours, theirs)
            matches.append((wanted, got, overlaps))
        wanted_parts, got_parts, overlap_parts = zip(*matches, strict=True)
        wanted, got = (_Objects(*map(np.concatenate, zip(*parts, strict=True))) for parts in (wanted_parts, got_parts))
        return wanted, got, np.concatenate(overlap_parts)

    def _objects(self, outputs: Outputs, classes: np.ndarray | None = None) -> _Objects:
        """Each row with its best class, or with those that are given."""
        head, table = self._head, outputs[self.output]
        table = table if head.anchors_first else table.swapaxes(-1, -2)
        table = table.reshape(-1, table.shape[-1]).astype(np.float32, copy=False)  # areas overflow float16
        if head.is_ranked:
            scores, classes = table[:, BOX], table[:, BOX + 1]
        else:
            by_class = table[:, head.first_class : head.first_class + head.classes]
            classes = by_class.argmax(1) if classes is None else classes
            scores = by_class[np.arange(len(table)), classes] * (table[:, BOX] if head.has_objectness else 1)
        first, second = table[:, :2], table[:, 2:BOX]
        corners = np.stack([first, second] if head.has_corners else [first - second / 2, first + second / 2], 1)
        extras = table[:, table.shape[1] - head.extras :]
        return _Objects(corners.astype(np.float64), scores.astype(np.float64), classes, extras)

    def _likeness(self, wanted: _Objects, got: _Objects, ours: Outputs, theirs: Outputs) -> np.ndarray | float:
        """Of the keypoints, the angles or the masks, from 0 to 1."""
        head, changes = self._head, got.extras - wanted.extras
        if not changes.size:
            return 1
        if head.keypoints:
            steps = changes.reshape(len(changes), *head.keypoints)[..., :2]
            areas = np.abs(np.diff(wanted.corners, axis=1).prod(2)) + 1e-12
            return np.exp(-np.square(steps).sum(2) / (2 * KEYPOINT_TOLERANCE**2 * areas)).mean(1)
        if self.prototypes is None or not head.prototypes:
            return 1 - np.abs(np.sin(2 * changes[:, 0])) / 2
        axis, masks = -3 if head.prototypes.channels_first else -1, []
        for objects, outputs in (wanted, ours), (got, theirs):
            prototypes = np.moveaxis(outputs[self.prototypes], axis, 0).reshape(head.prototypes.count, -1)
            masks.append(1 + np.tanh(objects.extras[:MASKED_CANDIDATES] @ prototypes[:, ::3] / 2))
        soft_overlaps = np.minimum(*masks).sum(1) / np.maximum(np.maximum(*masks).sum(1), 1e-12)
        return float(np.average(soft_overlaps, weights=wanted.scores[:MASKED_CANDIDATES] + _LEAST_SCORE))


def _overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The IoU of boxes, [..., 2, 2], that broadcast. Two that are equal but empty overlap fully."""
    shared = (np.minimum(a[..., 1, :], b[..., 1, :]) - np.maximum(a[..., 0, :], b[..., 0, :])).clip(0).prod(-1)
    areas = sum((x[..., 1, :] - x[..., 0, :]).clip(0).prod(-1) for x in (a, b))
    return (shared + 1e-12) / (areas - shared + 1e-12)


def _nearest(wanted: _Objects, others: _Objects) -> _Objects:
    """Where a model chooses its own rows, their order means nothing. A row with no match gets a score of 0."""
    missed = wanted._replace(scores=np.zeros(len(wanted.scores)))
    if not len(others.scores) or not len(wanted.scores):
        return missed
    distances = 1 - _overlaps(wanted.corners[:, None], others.corners) + (wanted.classes[:, None] != others.classes)
    distances += NEAR_THRESHOLD * np.abs(wanted.logits[:, None] - others.logits)
    both = _Objects(*map(np.concatenate, zip(others, missed, strict=True)))
    return both.rows(
        np.where(distances.min(1) < 1, distances.argmin(1), len(others.scores) + np.arange(len(distances)))
    )

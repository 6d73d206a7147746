"""Average precision by COCO's own evaluator, which is given one picture at a time."""

import contextlib
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pycocotools.cocoeval import COCOeval, Params

from weebill.evaluation.answers import Objects
from weebill.evaluation.overlaps import corner_and_size, crowds

Overlap = Callable[[Objects, Objects], np.ndarray]

_EVERY_SIZE, _EVERY_ROW = [0, np.inf], 1 << 30
_FILLED = 0.53  # the part of its box that a person of COCO covers, on average
_ACCUMULATED = "dtScores", "dtMatches", "dtIgnore", "gtIgnore"


class AveragePrecision:
    """With no `overlap`, it judges keypoints, and `sigmas` says how far each may stray."""

    def __init__(self, overlap: Overlap | None, sigmas: Sequence[float] | None = None) -> None:
        self._overlap, self._sigmas = overlap, sigmas
        self._matches: dict[int, list[dict[str, np.ndarray]]] = defaultdict(list)
        self.counts: Counter[int] = Counter()  # of the labelled objects

    def add(self, truth: Objects, found: Objects) -> None:
        assert found.scores is not None
        order = np.argsort(-found.scores, kind="stable")
        found = found.rows(order[~np.isnan(found.scores[order])])
        for index in np.union1d(truth.classes, found.classes).tolist():
            match = self._match(truth.rows(truth.classes == index), found.rows(found.classes == index))
            self._matches[index].append(match)
            self.counts[index] += int((match["gtIgnore"] == 0).sum())

    def by_class(self) -> dict[int, np.ndarray]:
        """At overlaps of 0.5, 0.55, ... 0.95, for each class that has labels."""
        return {index: _accumulated(self._matches[index]) for index in sorted(+self.counts)}

    def _match(self, truth: Objects, found: Objects) -> dict[str, np.ndarray]:
        assert found.scores is not None
        evaluator, is_crowd = _evaluator(), crowds(truth)
        labels = [{"id": row + 1, "area": 0, "iscrowd": crowd, "ignore": crowd} for row, crowd in enumerate(is_crowd)]
        rows = [{"id": row + 1, "area": 0, "score": score} for row, score in enumerate(found.scores.tolist())]
        evaluator._gts[0, 0], evaluator._dts[0, 0], evaluator.ious[0, 0] = labels, rows, []
        if not self._overlap:
            self._add_keypoints(evaluator, truth, found)
        if labels and rows:
            with np.errstate(all="ignore"):
                overlaps = self._overlap(found, truth) if self._overlap else evaluator.computeOks(0, 0)
            evaluator.ious[0, 0] = np.nan_to_num(overlaps, posinf=0)  # the evaluator would take NaN for a match
        match = evaluator.evaluateImg(0, 0, _EVERY_SIZE, _EVERY_ROW)
        return {key: np.asarray(match[key], float if key == "dtScores" else bool) for key in _ACCUMULATED}

    def _add_keypoints(self, evaluator: COCOeval, truth: Objects, found: Objects) -> None:
        assert truth.keypoints is not None and found.keypoints is not None
        count, people = truth.keypoints.shape[1], Params("keypoints").kpt_oks_sigmas
        usual = people if count == len(people) else np.full(count, 1 / count)
        evaluator.params.kpt_oks_sigmas = usual if self._sigmas is None else np.array(self._sigmas)
        boxes = corner_and_size(truth.boxes)
        areas = boxes[:, 2:].prod(1) * _FILLED if truth.areas is None else truth.areas
        for label, points, box, area in zip(evaluator._gts[0, 0], truth.keypoints, boxes, areas, strict=True):
            label |= {"keypoints": _triples(points), "bbox": box, "area": max(area, 0)}
            label["ignore"] |= not (label["keypoints"][2::3] > 0).any()
        for row, points in zip(evaluator._dts[0, 0], found.keypoints, strict=True):
            row["keypoints"] = _triples(points)


def _triples(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points, np.ones((len(points), 3 - points.shape[1]))], 1).ravel()


def _evaluator() -> COCOeval:
    evaluator = COCOeval(iouType="bbox")
    evaluator.params.areaRng, evaluator.params.maxDets, evaluator.params.catIds = [_EVERY_SIZE], [_EVERY_ROW], [0]
    return evaluator


def _accumulated(matches: list[dict[str, Any]]) -> np.ndarray:
    evaluator = _evaluator()
    evaluator.params.imgIds = list(range(len(matches)))
    evaluator.evalImgs, evaluator._paramsEval = matches, evaluator.params
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator.accumulate()
    return evaluator.eval["precision"].mean((1, 2, 3, 4))

"""How alike two objects are, from 0 to 1. Each function gives [found, labelled]."""

import numpy as np
from pycocotools import mask as rle

from weebill.evaluation.answers import Objects


def box_iou(found: Objects, truth: Objects) -> np.ndarray:
    return rle.iou(corner_and_size(found.boxes), corner_and_size(truth.boxes), crowds(truth).tolist())


def mask_iou(found: Objects, truth: Objects) -> np.ndarray:
    assert found.masks is not None and truth.masks is not None
    return rle.iou(list(found.masks), list(truth.masks), crowds(truth).tolist())


def polygon_iou(found: Objects, truth: Objects) -> np.ndarray:
    """Exact, as DOTA judges rotated boxes."""
    ours, theirs = _anticlockwise(found.corners), _anticlockwise(truth.corners)
    bounds = [Objects(np.zeros(len(x)), np.concatenate([x.min(1), x.max(1)], 1)) for x in (ours, theirs)]
    result = box_iou(*bounds)
    windows, subjects = ((x[..., 0] + 1j * x[..., 1]).tolist() for x in (ours, theirs))
    for row, column in np.argwhere(result > 0).tolist():
        window, subject = windows[row], subjects[column]
        shared = _area(_clipped(subject, window))
        union = _area(window) + _area(subject) - shared
        result[row, column] = shared / union if _area(window) > 0 and union > 0 else 0
    return result


def gaussian_iou(found: Objects, truth: Objects) -> np.ndarray:
    """ProbIoU, by which Ultralytics judges rotated boxes: 1 less the Hellinger distance of their Gaussians."""
    (centre, spread), (other_centre, other_spread) = _gaussians(found.corners), _gaussians(truth.corners)
    both, step = (spread[:, None] + other_spread) / 2, centre[:, None] - other_centre
    det, x, y = np.linalg.det, step[..., 0], step[..., 1]
    apart = (both[..., 1, 1] * x * x - 2 * both[..., 0, 1] * x * y + both[..., 0, 0] * y * y) / det(both)
    bhattacharyya = apart / 8 + np.log(det(both) / np.sqrt(det(spread)[:, None] * det(other_spread))) / 2
    return 1 - np.sqrt(1 - np.exp(-bhattacharyya.clip(0)))


def corner_and_size(boxes: np.ndarray | None) -> np.ndarray:
    assert boxes is not None
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1, dtype=np.float64)


def crowds(truth: Objects) -> np.ndarray:
    return np.zeros(len(truth.classes), bool) if truth.crowds is None else truth.crowds


def _gaussians(corners: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """A rectangle's area has a third of the covariance of its corners."""
    assert corners is not None
    steps = corners - corners.mean(1, keepdims=True)
    return corners.mean(1), np.einsum("nki,nkj->nij", steps, steps) / 12


def _anticlockwise(corners: np.ndarray | None) -> np.ndarray:
    assert corners is not None
    steps = corners - corners.mean(1, keepdims=True)
    return np.take_along_axis(corners, np.arctan2(steps[..., 1], steps[..., 0]).argsort(1)[..., None], 1)


def _edges(points: list[complex]) -> list[tuple[complex, complex]]:
    return list(zip(points, points[1:] + points[:1], strict=True))


def _area(points: list[complex]) -> float:
    return sum((a.conjugate() * b).imag for a, b in _edges(points)) / 2


def _clipped(points: list[complex], window: list[complex]) -> list[complex]:
    """Sutherland-Hodgman, for a convex window."""
    for start, end in _edges(window):
        kept, turn = [], (end - start).conjugate()
        for a, b in _edges(points):
            depth_a, depth_b = (turn * (a - start)).imag, (turn * (b - start)).imag
            if depth_a >= 0:
                kept.append(a)
            if (depth_a >= 0) != (depth_b >= 0):
                kept.append(a + (b - a) * depth_a / (depth_a - depth_b))
        points = kept
    return points

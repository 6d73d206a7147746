"""Box decoding and non-maximum suppression. The outputs have fixed sizes, and are padded with zeros."""

from typing import Any

import numpy as np

from weebill.formats.layers import corners
from weebill.formats.movement import pad
from weebill.formats.terms import Term, positions
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import dequantized, real
from weebill.ir.graph import Dim, dims
from weebill.ir.ops import NonMaxSuppression, TopK
from weebill.ir.ops.dtypes import FLOAT32, INT32
from weebill.support.errors import UnsupportedError

_REQUIRED = ("max_detections", "num_classes", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale")
_DEFAULTS = {"detections_per_class": 100, "max_classes_per_detection": 1, "nms_score_threshold": 0.0}


def _suppress(boxes: Term, scores: Term, limit: Dim, overlap: float, above: float) -> tuple[Term, Term, Term]:
    """For scores [classes, n]: the class and the box in each row that may be kept, and how many are."""
    b = boxes.b
    suppression = NonMaxSuppression(limit, float(overlap), float(above))
    rows, count = b.add_many(suppression, b.with_rank(boxes.value, 3), b.with_rank(scores.value, 3))
    return Term(b, b.select(rows, 1, 1)), Term(b, b.select(rows, 1, 2)), Term(b, count)


def _masked(rows: Term, count: Term, fill: float = 0) -> Term:
    length, *rest = rows.value.shape
    return (positions(rows.b, length) < count).reshape([length, *[1] * len(rest)]).choose(rows, fill)


def _extended(rows: Term, length: Dim) -> Term:
    return rows.like(pad(rows.b, rows.value, [(0, length - rows.value.shape[0])]))


def _settings(op: OperatorCall) -> dict[str, Any]:
    settings = _DEFAULTS | op.named_options()
    for name in _REQUIRED:
        op.b.check.require(settings.get(name, 0) > 0, f"its option {name} must be positive")
    return settings


def _corners(op: OperatorCall, settings: dict[str, Any]) -> Term:
    """From offsets and log sizes relative to the anchors, to (top, left, bottom, right)."""
    scales = np.array([settings[f"{name}_scale"] for name in "yxhw"])
    codes, anchors = real(op, 0).reshape(op[0].shape[1:]).slice(1, 0, 4) / scales, real(op, 2)
    centres = codes.slice(1, 0, 2) * anchors.slice(1, 2, 2) + anchors.slice(1, 0, 2)
    halves = codes.slice(1, 2, 2).map("exp") * (anchors.slice(1, 2, 2) * 0.5)
    return Term(op.b, corners(centres, halves))


@converts("TFLite_Detection_PostProcess")
def detection_post_process(op: OperatorCall) -> list[Term]:
    """(box codes, class scores, anchors) -> (boxes, classes, scores, their count)."""
    b, settings = op.b, _settings(op)
    boxes, classes, limit = _corners(op, settings), int(settings["num_classes"]), int(settings["max_detections"])
    _, anchors, columns = op[1].shape
    codes = op.term(1).reshape([anchors, columns]).slice(1, columns - classes, classes)  # less the background
    # Here a score that equals the threshold passes.
    rule = settings["nms_iou_threshold"], np.nextafter(np.float32(settings["nms_score_threshold"]), -np.inf)
    per_box = int(settings["max_classes_per_detection"])

    def as_scores(x: Term) -> Term:
        return dequantized(b, x.value, op.tensor(1))

    if settings.get("use_regular_nms"):
        by_class = as_scores(Term(b, b.transpose(codes.value, (1, 0))))
        labels, kept, count = _suppress(boxes, by_class, int(settings["detections_per_class"]), *rule)
        scores = _masked((labels * b.sizes([anchors]) + kept).look_up(by_class.reshape([-1]).value), count, -np.inf)
        best = TopK(0, dims.minimum(limit, scores.value.shape[0]))
        scores, order = (Term(b, y) for y in b.add_many(best, scores.value))
        found = [order.look_up(kept.value).look_up(boxes.value), order.look_up(labels.value).cast(FLOAT32), scores]
        count = count.map("min", limit)
        results = [_masked(rows, count) for rows in found]
    else:
        _, kept, count = _suppress(boxes, as_scores(codes.reduce("max")).reshape([1, anchors]), limit, *rule)
        best = TopK(1, min(per_box, classes))
        scores, labels = (Term(b, y) for y in b.add_many(best, as_scores(kept.look_up(codes.value)).value))
        repeated = Term(b, b.expand(kept.reshape([-1, 1]).value, labels.value.shape))
        found = [repeated.look_up(boxes.value), labels.cast(FLOAT32), scores]
        results = [_masked(rows, count).reshape([-1, *rows.value.shape[2:]]) for rows in found]
    results = [_extended(rows, limit * per_box) for rows in results]
    return [*(rows.reshape([1, *rows.value.shape]) for rows in results), count.cast(FLOAT32).reshape([1])]


@converts("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(op: OperatorCall) -> list[Term]:
    (limit,), overlap, above = op.known_sizes(2), op[3].scalar, op[4].scalar
    if overlap is None or above is None or (op.has(5) and op[5].scalar != 0):
        raise UnsupportedError("soft suppression, or thresholds that are not constant")
    _, kept, count = _suppress(op.term(0), op.term(1), limit, overlap, above)
    scores = [_extended(_masked(kept.look_up(op[1]), count), limit)] if op.has(5) else []
    return [_extended(kept.cast(INT32), limit), *scores, count.cast(INT32)]

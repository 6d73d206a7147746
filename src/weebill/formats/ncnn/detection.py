"""The ends of SSD and YOLO detectors. Each gives a row for each object: class, score, x1, y1, x2, y2."""

import math
from typing import Any

import numpy as np

from weebill.formats.layers import corners
from weebill.formats.movement import flatten
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.param import UNSET, ArrayParameter
from weebill.formats.ncnn.tensors import at_rank, channels_last, chunks, stack
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Gather, NonMaxSuppression, Softmax, TopK
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32

YOLO: dict[str, Any] = {
    "num_class": (0, 20),
    "num_box": (1, 5),
    "confidence_threshold": (2, 0.01),
    "nms_threshold": (3, 0.45),
    "biases": (4, ArrayParameter.REALS),
}
VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _variances(first_id: int) -> dict[str, Any]:
    return {f"variance{index}": (first_id + index, default) for index, default in enumerate(VARIANCES)}


def _given_variances(b: Builder, p: Any) -> Value:
    return b.constant([p.variance0, p.variance1, p.variance2, p.variance3], FLOAT32)


def _pair(b: Builder, width: Dim, height: Dim) -> Term:
    return Term(b, b.sizes([width, height])).cast(FLOAT32)


def _cells(b: Builder, height: Dim, width: Dim) -> Term:
    """The x and y of each cell of a grid, as [cells, 1, 2]."""
    columns, rows = positions(b, width, 1, 2, FLOAT32), positions(b, height, 0, 2, FLOAT32)
    return Term(b, stack(b, [columns.value, rows.value], 2)).reshape((height * width, 1, 2))


@operator(
    "YoloDetectionOutput",
    "Yolov3DetectionOutput",
    mask=(5, ArrayParameter.REALS),
    anchors_scale=(6, ArrayParameter.REALS),
    **YOLO,
)
def yolo(b: Builder, layer: NcnnLayer) -> Value:
    """Boxes suppress each other whatever their classes."""
    candidates = b.concat([_yolo_candidates(b, layer, index) for index in range(len(layer.inputs))], 0)
    count = candidates.shape[0]
    boxes, scores = b.with_rank(b.slice(candidates, 1, 2, 4), 3), b.with_rank(b.select(candidates, 1, 1), 3)
    just_below = float(np.nextafter(np.float32(layer.p.confidence_threshold), np.float32(-1)))
    kept, found = b.add_many(NonMaxSuppression(count, layer.p.nms_threshold, just_below), boxes, scores)
    return b.trim(b.add(Gather(0), candidates, b.select(kept, 1, 2)), 0, found)


def _mask(p: Any) -> np.ndarray:
    """ncnn's own tools write these small floats as the integers that have the same bits."""
    given = np.array(p.mask).astype(np.int32)
    return np.where(given < 1 << 23, given, given.view(np.float32)).astype(np.int64)


def _yolo_candidates(b: Builder, layer: NcnnLayer, index: int) -> Value:
    p, x = layer.p, at_rank(b, layer.input(index), 3)
    channels, height, width = x.shape
    b.check.same(channels, p.num_box * (5 + p.num_class), "the channels and num_box * (5 + num_class)")
    raw = Term(b, channels_last(b, x)).reshape((height * width, p.num_box, 5 + p.num_class))
    objectness, classes = raw.slice(2, 4, 1), raw.slice(2, 5, p.num_class)
    grid, anchors = _pair(b, width, height), np.array(p.biases, FLOAT32).reshape(-1, 2)
    if layer.kind == "YoloDetectionOutput":
        score = objectness.map("sigmoid") * b.reduce("max", b.add(Softmax(2), classes.value), [2])
        anchors, extent = anchors[: p.num_box], grid
    else:
        # Not quite the product of two sigmoids, but it is what ncnn computes.
        doubts = [(-logit).map("exp") for logit in (objectness, classes.reduce("max"))]
        score = 1 / (doubts[0] * (doubts[1] + 1) + 1)
        anchors = anchors[_mask(p)[index * p.num_box : (index + 1) * p.num_box]]
        extent = (grid * p.anchors_scale[index]).map("floor")
    centres = (raw.slice(2, 0, 2).map("sigmoid") + _cells(b, height, width)) / grid
    sizes = raw.slice(2, 2, 2).map("exp") * (grid.like(anchors) / extent)
    label = classes.reduce("argmax").cast(FLOAT32) + 1
    return b.reshape(b.concat([label.value, score.value, corners(centres, sizes * 0.5)], 2), (-1, 6))


@operator(
    "PriorBox",
    min_sizes=(0, ArrayParameter.REALS),
    max_sizes=(1, ArrayParameter.REALS),
    aspect_ratios=(2, ArrayParameter.REALS),
    **_variances(3),
    flip=(7, 1),
    clip=(8, 0),
    image_width=(9, 0),
    image_height=(10, 0),
    step_width=(11, float(UNSET)),
    step_height=(12, float(UNSET)),
    offset=(13, 0.0),
    step_mmdetection=(14, 0),
    center_mmdetection=(15, 0),
)
def prior_box(b: Builder, layer: NcnnLayer) -> Value:
    """Caffe's gives a row of boxes and a row of variances; MXNet's, which has no image, only the boxes."""
    p = layer.p
    height, width = b.with_rank(layer.x, 2).shape[-2:]
    mxnet = len(layer.inputs) == 1 and p.image_width == p.image_height == UNSET and not p.max_sizes
    if mxnet:
        image = _pair(b, 1, 1)
        first = p.min_sizes[0]
        shapes = [(size, size) for size in p.min_sizes] + [_stretched(first, ratio) for ratio in p.aspect_ratios[1:]]
        sizes = image.like(shapes) * (_pair(b, height, 1) / _pair(b, width, 1))
    else:
        given = ((p.image_width, -1), (p.image_height, -2))
        image = _pair(b, *(layer.input(1).shape[axis] if size == UNSET else size for size, axis in given))
        sizes = image.like(_caffe_shapes(p))
    step = image / _pair(b, width, height)
    step = step.map("ceil") if p.step_mmdetection and not mxnet else step
    steps = image.like([p.step_width, p.step_height])
    step = step.where(steps.map("equal", UNSET), steps)
    origin = step * p.offset + (-p.offset if p.center_mmdetection and not mxnet else 0)
    centres = _cells(b, height, width) * step + origin
    boxes = corners(centres / image, sizes / image * 0.5)
    boxes = b.clip(boxes, 0, 1) if p.clip else boxes
    if mxnet:
        return flatten(b, boxes)
    return stack(b, [flatten(b, boxes), flatten(b, b.expand(_given_variances(b, p), boxes.shape))], 0)


def _stretched(size: float, ratio: float) -> tuple[float, float]:
    return size * math.sqrt(ratio), size / math.sqrt(ratio)


def _caffe_shapes(p: Any) -> list[tuple[float, float]]:
    shapes = []
    for index, size in enumerate(p.min_sizes):
        shapes.append((size, size))
        if p.max_sizes:
            shapes.append(_stretched(math.sqrt(size * p.max_sizes[index]), 1))
        for ratio in p.aspect_ratios:
            shapes += [_stretched(size, ratio), _stretched(size, 1 / ratio)][: 2 if p.flip else 1]
    return shapes


@operator(
    "DetectionOutput",
    num_class=(0, 0),
    nms_threshold=(1, 0.05),
    nms_top_k=(2, 300),
    keep_top_k=(3, 100),
    confidence_threshold=(4, 0.5),
    **_variances(5),
)
def detection_output(b: Builder, layer: NcnnLayer) -> Value:
    """Class 0 is the background. Each other class suppresses among its own best boxes."""
    p = layer.p
    boxes, scores = _ssd_candidates(b, layer)
    classes, best = scores.shape[0] - 1, dims.minimum(p.nms_top_k, scores.shape[1])
    scores, order = b.add_many(TopK(1, best), b.slice(scores, 0, 1, classes))
    boxes = b.add(Gather(0), boxes, order)
    suppression = NonMaxSuppression(dims.minimum(best, p.keep_top_k), p.nms_threshold, p.confidence_threshold)
    kept, found = b.add_many(suppression, boxes, b.reshape(scores, (classes, 1, best)))

    label = Term(b, kept).select(1, 0)
    places = label * best + b.select(kept, 1, 2)
    is_found = positions(b, kept.shape[0]) < found
    scores = places.look_up(flatten(b, scores)).where(is_found, -np.inf).value
    heads = stack(b, [(label.cast(FLOAT32) + 1).value, scores], 1)
    rows = b.concat([heads, places.look_up(b.reshape(boxes, (-1, 4))).value], 1)
    _, order = b.add_many(TopK(0, dims.minimum(p.keep_top_k, kept.shape[0])), scores)
    return b.trim(b.add(Gather(0), rows, order), 0, b.map("min", found, p.keep_top_k))


def _ssd_candidates(b: Builder, layer: NcnnLayer) -> tuple[Value, Value]:
    """Boxes [n, 4] and scores [classes, n]."""
    p, shifts, scores, priors = layer.p, b.reshape(layer.x, (-1, 4)), layer.input(1), layer.input(2)
    count = shifts.shape[0]
    if p.num_class == UNSET:  # as MXNet has it
        priors, variances = b.reshape(priors, (count, 4)), _given_variances(b, p)
        scores = b.reshape(scores, (scores.shape[-2], count))
    else:
        both = b.reshape(priors, (2, count, 4))
        priors, variances = b.select(both, 0, 0), b.select(both, 0, 1)
        scores = b.transpose(b.reshape(scores, (count, p.num_class)), (1, 0))
    low, high = (Term(b, part) for part in chunks(b, priors, 1, 2))
    moves, growths = (Term(b, part) for part in chunks(b, b.map("mul", shifts, variances), 1, 2))
    sizes = high - low
    return corners(moves * sizes + (low + high) * 0.5, growths.map("exp") * sizes * 0.5), scores

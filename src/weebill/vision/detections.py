"""From a YOLO's head to what it found on the frame: boxes, and their keypoints, masks or angles."""

import math
from typing import NamedTuple

import numpy as np

from weebill.formats.layers import corners
from weebill.formats.movement import pad
from weebill.formats.terms import Term, positions
from weebill.ir import ops
from weebill.ir.graph import Graph, Value, dims
from weebill.ir.ops import subgraphs
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT32, INT64
from weebill.ir.ops.masks import MAX_INSTANCES
from weebill.passes import pipeline
from weebill.passes.match import made_by
from weebill.vision.anchors import AnchorRows, largest
from weebill.vision.classes import scored_classes
from weebill.vision.extension import Extension
from weebill.vision.geometry import Geometry
from weebill.vision.heads import BOX, Head, Prototypes
from weebill.vision.pictures import channels_last
from weebill.vision.placement import find_placement
from weebill.vision.postprocess_options import Postprocess

ROWS_AT_ONCE = 64
MAX_PAIRS = 30_000  # of an anchor and a class, that go on to NMS with `multi_label`
_MAX_OVERHANG = 1024  # pixels by which a box may pass the canvas: 16 bins at a stride of 64
_LARGEST_NORMALIZED = 2  # boxes whose numbers average less are in parts of the canvas, as TFLite exports give them


class _Found(NamedTuple):
    """A row of each for every object."""

    anchors: Value
    scores: Value
    classes: Value
    boxes: Value  # two corners, or a centre, two sides and an angle

    def taken(self, b: Extension, rows: Value) -> "_Found":
        return _Found(*(b.take(x, rows) for x in self))


def add_detections(graph: Graph, options: Postprocess, head: Head) -> Graph:
    """The first output has a row for each object, the best first: its box, its score and its class."""
    # The passes turn the head channels-last, and leave it in integers for as long as they can.
    b = Extension(pipeline.optimize(graph), "postprocess")
    geometry = Geometry(b, find_placement(graph))
    table = _anchor_table(b, b.old.outputs[head.output], graph.outputs[head.output], head)
    found = _candidates(b, table, head, options)
    is_normalized = Term(b, found.boxes).slice(1, 0, BOX).reduce("mean", [0, 1]) < _LARGEST_NORMALIZED
    unit = is_normalized.choose(geometry.canvas, 1)
    found = found._replace(boxes=_on_canvas(b, found.boxes, unit, head))
    found = found.taken(b, _best(b, found, geometry, head, options))
    if head.task == "obb":
        centres, sides, angles = (Term(b, found.boxes).slice(1, *columns) for columns in ((0, 2), (2, 2), (BOX, 1)))
        parts = geometry.on_frame(centres).value, geometry.lengths_on_frame(sides).value, angles.value
        return b.extended(rotated_boxes=b.concat([*parts, scored_classes(b, found.scores, found.classes)], 1))

    others: dict[str, Value] = {}
    if head.extras:
        rows = AnchorRows(b, b, found.anchors).of(table, table.rank - 1)
        extras = b.slice(rows, 1, rows.shape[1] - head.extras, head.extras)
        if head.keypoints:
            others = {"keypoints": _keypoints(Term(b, extras), head.keypoints, unit, geometry)}
        elif head.prototypes:
            prototypes = _prototypes(b, graph, head.prototypes)
            found, others = _with_masks(b, found, prototypes, extras, geometry, options)
    columns = geometry.boxes_within_frame(found.boxes), scored_classes(b, found.scores, found.classes)
    return b.extended(detections=b.concat(columns, 1), **others)


def _anchor_table(b: Extension, y: Value, declared: Value, head: Head) -> Value:
    """[..., anchors, numbers] in float32."""
    if not head.anchors_first:
        swap = (*range(y.rank - 2), y.rank - 1, y.rank - 2)
        y = _transposed(b, y, swap)
    if not dims.is_static(y.shape[:-2]):
        y = b.reshape(y, y.shape[-2:])  # a free batch must be 1
    return b.real(y, declared.quantization)


def _transposed(b: Extension, y: Value, order: tuple[int, ...]) -> Value:
    """It undoes the Transpose that the passes have left at the end, if there is one."""
    if transpose := made_by(y, ops.Transpose):
        return b.transpose(transpose.x, [transpose.op.order[axis] for axis in order])
    return b.transpose(y, order)


def _candidates(b: Extension, table: Value, head: Head, options: Postprocess) -> _Found:
    """Those above the least score, with their boxes as the head has them."""
    has_pairs = options.multi_label and head.classes > 1
    if has_pairs:
        scores = b.slice(table, -1, head.first_class, head.classes)
    else:
        scores = largest(b, table, head.first_class, head.classes)
    if head.has_objectness:
        scores = b.map("mul", scores, largest(b, table, BOX, 1))
    scores = b.reshape(scores, (dims.product(scores.shape),))
    if has_pairs:
        scores, pairs = b.add_many(ops.TopK(0, dims.minimum(scores.shape[0], MAX_PAIRS)), scores)
    passed, count = b.add_many(ops.NonZero(), b.map("less", float(options.min_score), scores))
    anchors = b.map("div", pairs, head.classes) if has_pairs else passed
    rows = b.first(_decoded(b, table, head, anchors, count), count)
    passed, anchors = (b.slice(x, 0, 0, rows.shape[0]) for x in (passed, anchors))
    classes = b.map("mod", b.take(pairs, passed), head.classes) if has_pairs else b.select(rows, 1, 0)
    return _Found(anchors, b.take(scores, passed), b.cast(classes, INT32), b.slice(rows, 1, 1, rows.shape[1] - 1))


def _decoded(b: Extension, table: Value, head: Head, anchors: Value, count: Value) -> Value:
    """A class and a box for each of `anchors`, of which the first `count` are filled in.

    A loop decodes a few at a time, so that the memory is that of a few even when every anchor passes.
    """
    total, go = anchors.shape[0], b.constant(True)
    capacity = dims.ceil_divide(total, ROWS_AT_ONCE)
    batches = pad(b, anchors, [(0, capacity * ROWS_AT_ONCE - total)])
    batches = b.reshape(batches, (capacity, ROWS_AT_ONCE))

    def body(inner: Builder, trip: Value, carried: list[Value]) -> list[Value]:
        rows = AnchorRows(b, inner, inner.add(ops.Gather(0), batches, trip)).of(table, table.rank - 1)
        if head.is_ranked:
            classes = inner.map("round", inner.slice(rows, 1, BOX + 1, 1))  # a quantized class is only near its number
        else:
            classes = inner.reduce("argmax", inner.slice(rows, 1, head.first_class, head.classes), [1])
        angles = [inner.slice(rows, 1, rows.shape[1] - 1, 1)] if head.task == "obb" else []
        return [go, inner.concat([inner.cast(classes, FLOAT32), inner.slice(rows, 1, 0, BOX), *angles], 1)]

    trips = b.map("div", b.map("add", count, ROWS_AT_ONCE - 1), ROWS_AT_ONCE)
    stacked, _ = subgraphs.loop(b, trips, go, [], body, capacity)
    return b.slice(b.reshape(stacked, (capacity * ROWS_AT_ONCE, stacked.shape[-1])), 0, 0, total)


def _on_canvas(b: Extension, boxes: Value, unit: Term, head: Head) -> Value:
    first, second = (Term(b, boxes).slice(1, start, 2) * unit for start in (0, 2))
    if head.task == "obb":
        return b.concat([first.value, second.value, b.slice(boxes, 1, BOX, 1)], 1)
    return b.concat([first.value, second.value], 1) if head.has_corners else corners(first, second * 0.5)


def _best(b: Extension, found: _Found, geometry: Geometry, head: Head, options: Postprocess) -> Value:
    """The candidates to keep, in order."""
    limit = min(int(options.max_boxes), MAX_INSTANCES) if head.prototypes else int(options.max_boxes)
    if not head.needs_suppression:
        return b.add_many(ops.TopK(0, dims.minimum(found.scores.shape[0], limit)), found.scores)[1]
    boxes = found.boxes if options.agnostic else _apart(b, found, geometry, head)
    op = ops.NonMaxSuppression(limit, float(options.max_overlap), float(options.min_score), head.task == "obb")
    return b.select(b.first(*b.add_many(op, b.with_rank(boxes, 3), b.with_rank(found.scores, 3))), 1, 2)


def _apart(b: Extension, found: _Found, geometry: Geometry, head: Head) -> Value:
    """Each class's boxes move to a cell of their own, so that one pass of NMS serves all."""
    cells = np.stack(np.divmod(np.arange(head.classes), math.isqrt(head.classes)), 1)
    boxes, reach = Term(b, found.boxes), geometry.canvas.reduce("max") + _MAX_OVERHANG
    if head.task == "obb":  # a Gaussian reaches far beyond its box
        shifts = np.pad(8 * cells, ((0, 0), (0, 3)))
    else:
        boxes, shifts = boxes.clip(-reach, reach), np.tile(2 * cells, 2)
    return (boxes + Term(b, found.classes).look_up(shifts.astype(np.float32)) * reach).value


def _keypoints(extras: Term, shape: tuple[int, int], unit: Term, geometry: Geometry) -> Value:
    """A point that has no confidence of its own gets 1."""
    b, points = extras.b, extras.reshape((extras.value.shape[0], *shape))
    places = geometry.within_frame(points.slice(2, 0, 2) * unit).value
    if shape[1] == 2:
        return pad(b, places, [(0, 0), (0, 0), (0, 1)], 1)
    return b.concat([places, points.slice(2, 2, 1).value], 2)


def _prototypes(b: Extension, graph: Graph, prototypes: Prototypes) -> Value:
    y = channels_last(b, b.old.outputs[prototypes.output], prototypes.channels_first)
    return b.real(y, graph.outputs[prototypes.output].quantization)


def _with_masks(
    b: Extension, found: _Found, prototypes: Value, weights: Value, geometry: Geometry, options: Postprocess
) -> tuple[_Found, dict[str, Value]]:
    """An object whose mask has no pixel on the canvas is dropped."""
    size = prototypes.shape[:2]
    has_pixels = ops.Masks(geometry.canvas_size, "any")
    rows = b.where(Term(b, b.add(has_pixels, prototypes, weights, found.boxes, geometry.grid(size, of_canvas=True))))
    found, weights, grid = found.taken(b, rows), b.take(weights, rows), geometry.cropped_grid(size)
    boxes = geometry.boxes_within_frame(found.boxes, only_seen=True)
    outputs = {"instances": b.add(ops.Masks(geometry.frame_size, "map"), prototypes, weights, boxes, grid)}
    if options.masks == "each":
        # With a growing size, the memory is that of the objects that are there, and not of `max_boxes`.
        every = positions(b, b.growing_size(b.size(rows.shape[0])), dtype=INT64).value
        weights, boxes = b.take(weights, every), b.take(boxes, every)
        outputs["masks"] = b.add(ops.Masks(geometry.frame_size, "each"), prototypes, weights, boxes, grid)
    return found, outputs

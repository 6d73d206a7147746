"""From the head of a YOLOv5, YOLOv8 or YOLO11 to boxes on the photo."""

import math

import numpy as np

from weebill.formats.layers import corners
from weebill.formats.movement import pad
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Shape, Value, dims
from weebill.ir.ops import subgraphs
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT32
from weebill.passes import pipeline
from weebill.passes.match import made_by
from weebill.vision.anchors import AnchorRows, largest
from weebill.vision.extension import Extension
from weebill.vision.heads import Head, find_head
from weebill.vision.placement import Placement, find_placement
from weebill.vision.postprocess_options import Postprocess

ROWS_AT_ONCE = 64
_LARGEST_NORMALIZED = 2  # boxes whose numbers average less are in parts of the canvas, as TFLite exports give them


def add_detections(graph: Graph, options: Postprocess, names: list[str]) -> Graph:
    """The output `detections` has a row for each, the best first: x1, y1, x2, y2, score, class."""
    name, y, head = find_head(graph, options, names)
    placement = find_placement(graph)
    # The passes turn the head channels-last, and leave it in integers for as long as they can.
    b = Extension(pipeline.optimize(graph), "postprocess")
    table = _anchor_table(b, b.old.outputs[name], y, head)
    scores, rows = _candidates(b, table, head, options)
    boxes, classes = _corners(b, b.slice(rows, 1, 0, 4), placement.canvas), b.cast(b.select(rows, 1, 4), INT32)
    kept = _suppress(b, boxes, scores, classes, head, options)
    labelled = [b.reshape(b.cast(b.take(x, kept), FLOAT32), (*kept.shape, 1)) for x in (scores, classes)]
    return b.extended("detections", b.concat([_on_photo(b, b.take(boxes, kept), placement), *labelled], 1))


def _anchor_table(b: Extension, y: Value, declared: Value, head: Head) -> Value:
    """[..., anchors, numbers] in float32."""
    if not head.anchors_first:
        swap = (*range(y.rank - 2), y.rank - 1, y.rank - 2)
        y = _transposed(b, y, swap)
    return b.real(y, declared.quantization)


def _transposed(b: Extension, y: Value, order: tuple[int, ...]) -> Value:
    """It undoes the Transpose that the passes have left at the end, if there is one."""
    if transpose := made_by(y, ops.Transpose):
        return b.transpose(transpose.x, [transpose.op.order[axis] for axis in order])
    return b.transpose(y, order)


def _candidates(b: Extension, table: Value, head: Head, options: Postprocess) -> list[Value]:
    """The scores that pass, and a row for each: its box and its class."""
    scores = largest(b, table, head.first_class, head.classes)
    if head.has_objectness:
        scores = b.map("mul", scores, largest(b, table, 4, 1))
    scores = b.reshape(scores, (table.shape[-2],))
    passed, count = b.add_many(ops.NonZero(), b.map("less", float(options.min_score), scores))
    rows = b.first(_decoded(b, table, head, passed, count), count)
    return [b.take(scores, b.slice(passed, 0, 0, rows.shape[0])), rows]


def _decoded(b: Extension, table: Value, head: Head, anchors: Value, count: Value) -> Value:
    """A row for each of `anchors`, of which the first `count` are filled in.

    A loop decodes a few at a time, so that the memory is that of a few even when every anchor passes.
    """
    total, go = anchors.shape[0], b.constant(True)
    capacity = dims.ceil_divide(total, ROWS_AT_ONCE)
    batches = pad(b, anchors, [(0, capacity * ROWS_AT_ONCE - total)])
    batches = b.reshape(batches, (capacity, ROWS_AT_ONCE))

    def body(inner: Builder, trip: Value, carried: list[Value]) -> list[Value]:
        rows = AnchorRows(b, inner, inner.add(ops.Gather(0), batches, trip)).of(table, table.rank - 1)
        classes = inner.reduce("argmax", inner.slice(rows, 1, head.first_class, head.classes), [1])
        return [go, inner.concat([inner.slice(rows, 1, 0, 4), inner.cast(classes, FLOAT32)], 1)]

    trips = b.map("div", b.map("add", count, ROWS_AT_ONCE - 1), ROWS_AT_ONCE)
    stacked, _ = subgraphs.loop(b, trips, go, [], body, capacity)
    return b.slice(b.reshape(stacked, (capacity * ROWS_AT_ONCE, 5)), 0, 0, total)


def _both_corners(b: Extension, pair: tuple[Dim, ...]) -> Value:
    """A height and a width, in the order of a box's numbers."""
    return b.cast(b.sizes(pair[::-1] * 2), FLOAT32)


def _corners(b: Extension, boxes: Value, canvas: Shape) -> Value:
    """In parts of the canvas."""
    unscaled = corners(Term(b, boxes).slice(1, 0, 2), Term(b, boxes).slice(1, 2, 2) * 0.5)
    is_normalized = b.map("less", b.reduce("mean", boxes, [0, 1]), _LARGEST_NORMALIZED)
    return b.map("div", unscaled, b.map("where", is_normalized, 1, _both_corners(b, canvas)))


def _suppress(b: Extension, boxes: Value, scores: Value, classes: Value, head: Head, options: Postprocess) -> Value:
    """The candidates to keep. Each class's boxes move to a cell of their own, so that one pass serves all."""
    cells = np.stack(np.divmod(np.arange(head.classes), math.isqrt(head.classes)) * 2, 1)
    apart = b.map("add", b.clip(boxes, -1, 2), b.take(b.constant(3 * cells, FLOAT32), classes))
    op = ops.NonMaxSuppression(int(options.max_boxes), float(options.max_overlap), float(options.min_score))
    return b.select(b.first(*b.add_many(op, b.with_rank(apart, 3), b.with_rank(scores, 3))), 1, 2)


def _on_photo(b: Extension, boxes: Value, placement: Placement) -> Value:
    canvas, _, scaled, corner, origin, extent = (_both_corners(b, pair) for pair in placement)
    pixels = (Term(b, boxes) * canvas - corner) * (Term(b, extent) / scaled)
    return (pixels.clip(0, extent) + origin).value

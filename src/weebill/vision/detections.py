"""From the head of a YOLOv5, YOLOv8 or YOLO11 to boxes on the photo."""

import math
from typing import NamedTuple

import numpy as np

from weebill import ops
from weebill.errors import Error
from weebill.graph import Dim, Graph, Shape, Value, dims
from weebill.ops.dtypes import FLOAT32
from weebill.ops.image import frame_size
from weebill.passes import pipeline
from weebill.passes.match import made_by
from weebill.vision.anchors import Rows, largest
from weebill.vision.extension import Extension, chosen_output
from weebill.vision.options import Postprocess
from weebill.vision.preprocess import ImageInput

MIN_CANDIDATES = 1024
CANDIDATES_PER_BOX = 4
_LARGEST_NORMALIZED = 2  # boxes whose numbers average less are in parts of the canvas, as TFLite exports give them


class Head(NamedTuple):
    """An anchor has a centre, a width and a height, YOLOv5's objectness, and a score for each class."""

    anchors_first: bool
    has_objectness: bool
    classes: int

    @property
    def first_class(self) -> int:
        return 4 + self.has_objectness


class Placement(NamedTuple):
    """Where the photo lies on the canvas. Each is a height and a width."""

    canvas: Shape
    photo: Shape
    scaled: Shape
    corner: Shape


def add_detections(graph: Graph, options: Postprocess, names: list[str]) -> Graph:
    """The output `detections` has a row for each, the best first: x1, y1, x2, y2, score, class."""
    name, y = chosen_output(graph, options.output)
    head, placement = _head(graph, name, y, names), _placement(graph)
    # The passes turn the head channels-last, and leave it in integers for as long as they can.
    b = Extension(pipeline.optimize(graph), "postprocess")
    table = _anchor_table(b, b.old.outputs[name], y, head)
    scores, anchors = _candidates(b, table, head, options)
    rows = Rows(b, anchors).of(table, table.rank - 1)
    classes = b.reduce("argmax", b.slice(rows, 1, head.first_class, head.classes), [1], keep=False)
    boxes = _corners(b, b.slice(rows, 1, 0, 4), placement.canvas)
    kept = _suppress(b, boxes, scores, classes, head, options)
    labelled = [b.reshape(b.cast(b.take(x, kept), FLOAT32), (*kept.shape, 1)) for x in (scores, classes)]
    return b.extended("detections", b.concat([_on_photo(b, b.take(boxes, kept), placement), *labelled], 1))


def _head(graph: Graph, name: str, y: Value, names: list[str]) -> Head:
    found = f"output {name!r} has shape {list(y.shape)}"
    if (task := graph.metadata.get("task", "detect")) != "detect":
        raise Error(f"postprocess yolo decodes detectors, but the model's task is {task}")
    if any(isinstance(node.op, ops.TopK | ops.NonMaxSuppression) for node in graph.walk()):
        raise Error(f"{found}, and the model chooses its boxes by itself: leave out postprocess")
    fixed = [size for size in y.shape[-2:] if isinstance(size, int)]
    if y.rank < 2 or dims.product(y.shape[:-2]) != 1 or not fixed or min(fixed) < 5:
        raise Error(f"{found}, but YOLO gives [1, 4 + classes, anchors] or [1, anchors, 5 + classes]")
    width = next((size for size in fixed if names and size - len(names) in (4, 5)), min(fixed))
    anchors_first = y.shape[-2] != width
    has_objectness = anchors_first and width > 5 and width != 4 + len(names)
    head = Head(anchors_first, has_objectness, width - 4 - has_objectness)
    if names and len(names) != head.classes:
        raise Error(f"there are {len(names)} labels, but {found}, which is that of {head.classes} classes")
    return head


def _placement(graph: Graph) -> Placement:
    """Without preprocessing, the network's input is the photo."""
    for node in graph.nodes:
        if isinstance(op := node.op, ops.FitImage):
            return Placement(op.size, frame_size(op.frame, node.inputs[0]), op.scaled, op.corner)
    if len(graph.inputs) != 1:
        raise Error(f"postprocess yolo needs to know the image, but the model has {len(graph.inputs)} inputs")
    size = ImageInput.of(graph.inputs[0]).size
    return Placement(size, size, size, (0, 0))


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
    """The scores that pass, the best first, and their anchors."""
    scores = largest(b, table, head.first_class, head.classes)
    if head.has_objectness:
        scores = b.map("mul", scores, largest(b, table, 4, 1))
    scores = b.reshape(scores, (table.shape[-2],))
    passed = b.first(*b.add_many(ops.NonZero(), b.map("less", float(options.min_score), scores)))
    limit = max(MIN_CANDIDATES, CANDIDATES_PER_BOX * int(options.max_boxes))
    best, order = b.add_many(ops.TopK(0, dims.minimum(passed.shape[0], limit)), b.take(scores, passed))
    return [best, b.take(passed, order)]


def _both_corners(b: Extension, pair: tuple[Dim, ...]) -> Value:
    """A height and a width, in the order of a box's numbers."""
    return b.cast(b.sizes(pair[::-1] * 2), FLOAT32)


def _corners(b: Extension, boxes: Value, canvas: Shape) -> Value:
    """In parts of the canvas."""
    centre, half = b.slice(boxes, 1, 0, 2), b.map("mul", b.slice(boxes, 1, 2, 2), 0.5)
    corners = b.concat([b.map("sub", centre, half), b.map("add", centre, half)], 1)
    is_normalized = b.map("less", b.reduce("mean", boxes, [0, 1]), _LARGEST_NORMALIZED)
    return b.map("div", corners, b.map("where", is_normalized, 1, _both_corners(b, canvas)))


def _suppress(b: Extension, boxes: Value, scores: Value, classes: Value, head: Head, options: Postprocess) -> Value:
    """The candidates to keep. Each class's boxes move to a cell of their own, so that one pass serves all."""
    cells = np.stack(np.divmod(np.arange(head.classes), math.isqrt(head.classes)) * 2, 1)
    apart = b.map("add", b.clip(boxes, -1, 2), b.take(b.constant(3 * cells, FLOAT32), classes))
    op = ops.NonMaxSuppression(int(options.max_boxes), float(options.max_overlap), float(options.min_score))
    return b.select(b.first(*b.add_many(op, b.with_rank(apart, 3), b.with_rank(scores, 3))), 1, 2)


def _on_photo(b: Extension, boxes: Value, placement: Placement) -> Value:
    canvas, photo, scaled, corner = (_both_corners(b, pair) for pair in placement)
    pixels = b.map("mul", b.map("sub", b.map("mul", boxes, canvas), corner), b.map("div", photo, scaled))
    return b.map("min", b.map("max", pixels, 0), photo)

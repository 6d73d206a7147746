"""Operators that choose elements by their values, most with a length that only the run knows."""

import numpy as np

from weebill.formats.data_sizes import as_size
from weebill.formats.layers import corners
from weebill.formats.movement import as_matrix, flatten, pad_or_crop, scatter
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Value, dims
from weebill.ir.ops import CumulativeSum, NonMaxSuppression, NonZero, TopK
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BOOL, INT64
from weebill.support.errors import UnsupportedError

MAX_UNIQUE_WIDTH = 64


@converts("TopK")
def _top_k(b: Builder, n: OnnxNode) -> list[Value]:
    x, axis, largest = n[0], b.axis(n.get("axis"), n[0].rank), bool(n.get("largest", 1))
    if n.decided(1):
        return b.add_many(TopK(axis, n.sizes("k", 1)[0], largest), x)
    values, indices = b.add_many(TopK(axis, x.shape[axis], largest), x)
    values = b.trim(values, axis, b.reshape(n[1], ()))
    return [values, b.slice(indices, axis, 0, values.shape[axis])]


def _true_places(b: Builder, x: Value) -> Term:
    """The indices of the elements that are not 0, in the flattened tensor."""
    places, count = b.add_many(NonZero(), flatten(b, b.cast(x, BOOL)))
    return Term(b, b.trim(places, 0, count) if count.scalar is None else b.slice(places, 0, 0, count.scalar))


@converts("NonZero")
def _non_zero(b: Builder, n: OnnxNode) -> Value:
    shape, places = n[0].shape or (1,), _true_places(b, n[0])
    rows = []
    for size in shape[:0:-1]:
        rows.append(places % size)
        places /= size
    return b.concat([b.with_rank(row.value, 2) for row in (places, *rows[::-1])], 0)


@converts("Compress")
def _compress(b: Builder, n: OnnxNode) -> Value:
    x = n[0] if "axis" in n.attributes else flatten(b, n[0])
    return Term(b, x).take(b.axis(n.get("axis", 0), x.rank), _true_places(b, n[1])).value


@converts("NonMaxSuppression")
def _non_max_suppression(b: Builder, n: OnnxNode) -> Value:
    boxes, scores = b.reshape(n[0], (*n[0].shape[:-1], 4)), n[1]
    if n.get("center_point_box"):
        boxes = corners(Term(b, b.slice(boxes, 2, 0, 2)), Term(b, b.slice(boxes, 2, 2, 2)) / 2)
    if n.decided(4):
        min_score = n.number("score_threshold", 4, -np.inf)
    else:
        scores, min_score = Term(b, scores).where(Term(b, scores) > b.reshape(n[4], ()), -np.inf).value, -np.inf
    (asked,) = n.elements(b, "max_output_boxes_per_class", 2, 0)
    limit = as_size(b, asked.clip(0, boxes.shape[1]) if isinstance(asked, Term) else asked)
    limit = dims.minimum(dims.maximum(limit, 0), boxes.shape[1])
    op = NonMaxSuppression(limit, float(n.number("iou_threshold", 3, 0)), float(min_score))
    rows, count = b.add_many(op, boxes, scores)
    return b.trim(rows, 0, count)


def _ascending(keys: Term) -> Term:
    """The order that sorts a vector, and keeps equal elements as they were."""
    sortable = keys.cast(INT64) if keys.value.dtype == BOOL else keys
    return keys.like(keys.b.add_many(TopK(0, keys.value.shape[0], largest=False), sortable.value)[1])


@converts("Unique")
def _unique(b: Builder, n: OnnxNode) -> list[Value]:
    x = n[0] if "axis" in n.attributes else flatten(b, n[0])
    axis = b.axis(n.get("axis", 0), x.rank)
    rows = Term(b, as_matrix(b, b.move_axis(x, axis, 0), 1))
    count, width = rows.value.shape[0], dims.as_int(rows.value.shape[1])
    if width > MAX_UNIQUE_WIDTH:
        raise UnsupportedError(f"slices of {width} elements (supported: up to {MAX_UNIQUE_WIDTH})")
    places = order = positions(b, count)
    for column in reversed(range(width)):
        order = order.take(0, _ascending(rows.select(1, column).take(0, order)))
    ordered = rows.take(0, order)
    differs = (
        (~ordered.map("equal", pad_or_crop(b, ordered.value, [(1, -1)]))).cast(INT64).reduce("max", [1], keep=False)
    )
    starts_group = differs.where(places > 0, 1)
    groups = (Term(b, b.add(CumulativeSum(0), starts_group.value)) - 1).take(0, _ascending(order))
    starts = _true_places(b, starts_group.value)
    firsts = order.take(0, starts)
    if not n.get("sorted"):
        by_appearance = _ascending(firsts)
        firsts, groups = firsts.take(0, by_appearance), _ascending(by_appearance).take(0, groups)
    counts = scatter(b, (firsts * 0).value, 1, groups.value, b.expand(b.constant(1, INT64), [count]), "add")
    return [Term(b, x).take(axis, firsts).value, firsts.value, groups.value, counts]

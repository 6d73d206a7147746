"""Operators that choose elements by their values.

A result whose length depends on the data comes as a tensor of full capacity, padded with zeros, and a count.
Trim turns the two into a tensor with a dimension of its own. Repeat makes a dimension that has no capacity.
"""

import itertools
from typing import Self

import numpy as np

from weebill.ir.graph import Conditions, Dim, Op, TensorType, Value, dims
from weebill.ir.ops.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from weebill.ir.ops.movement import AlongAxis, with_size
from weebill.support.errors import Error


def _padded(rows: np.ndarray, capacity: int) -> list[np.ndarray]:
    padded = np.zeros((capacity, *rows.shape[1:]), np.int64)
    padded[: len(rows)] = rows
    return [padded, np.array(len(rows))]


class WithLength(AlongAxis):
    """The base of operators on (x, count) that give an axis that size. `length` is its name, unique in the model."""

    length: str

    def infer(self, check: Conditions, x: Value, count: Value) -> TensorType:
        self.check_axis(check, x)
        check.require(count.type == (INT64, ()), "the count must be an int64 scalar")
        return TensorType(x.dtype, with_size(x.shape, self.axis, self.new_size(check, x.shape[self.axis])))

    def new_size(self, check: Conditions, old_size: Dim) -> Dim:
        raise NotImplementedError

    def reordered(self, order: tuple[int, ...]) -> Self | None:
        return None


class Trim(WithLength):
    """The first `count` elements."""

    def new_size(self, check: Conditions, old_size: Dim) -> Dim:
        return dims.count(self.length, old_size)

    def evaluate(self, x: np.ndarray, count: np.ndarray) -> np.ndarray:
        return x.take(np.arange(count.item()), self.axis)


class Repeat(WithLength):
    """An axis of size 1, `count` times."""

    def new_size(self, check: Conditions, old_size: Dim) -> Dim:
        check.require(old_size == 1, "the axis must have size 1")
        return dims.growing_count(self.length)

    def evaluate(self, x: np.ndarray, count: np.ndarray) -> np.ndarray:
        if not 0 <= count <= dims.MAX_SIZE:
            raise Error(f"the data gives a size of {count}, which is not from 0 to {dims.MAX_SIZE}")
        return np.broadcast_to(x, (*x.shape[: self.axis], count.item(), *x.shape[self.axis + 1 :]))


class NonZero(Op):
    """A bool vector -> (the int64 indices of its true elements, their count)."""

    def infer(self, check: Conditions, x: Value) -> list[TensorType]:
        check.require((x.dtype, x.rank) == (BOOL, 1), "it takes a bool vector")
        return [TensorType(INT64, x.shape), TensorType(INT64, ())]

    def evaluate(self, x: np.ndarray) -> list[np.ndarray]:
        return _padded(np.flatnonzero(x), len(x))


class TopK(AlongAxis):
    """-> (values, int64 indices), the best first. Of equal values the lower index comes first."""

    count: Dim
    largest: bool = True

    def infer(self, check: Conditions, x: Value) -> list[TensorType]:
        self.check_axis(check, x)
        check.require(x.dtype in (FLOAT32, FLOAT64) or x.dtype.kind in "iu", f"it cannot take {x.dtype}")
        check.at_least(self.count, 0, "the count")
        check.at_least(x.shape[self.axis], self.count, "the axis")
        shape = with_size(x.shape, self.axis, self.count)
        return [TensorType(x.dtype, shape), TensorType(INT64, shape)]

    def evaluate(self, x: np.ndarray) -> list[np.ndarray]:
        opposite = np.negative if x.dtype.kind == "f" else np.invert  # to negate the lowest integer would wrap
        keys = opposite(x) if self.largest else x
        indices = np.take(np.argsort(keys, self.axis, kind="stable"), range(dims.as_int(self.count)), self.axis)
        return [np.take_along_axis(x, indices, self.axis), indices]


class NonMaxSuppression(Op):
    """(boxes [batch, n, 4], scores [batch, classes, n]) -> (int64 rows of batch, class and box; their count).

    A box is two opposite corners. For each batch and class, in order of falling score above `min_score`, a box is
    kept unless its intersection over union with a kept one is above `max_overlap`, until `limit` are kept.

    A `rotated` box is a centre, two sides and an angle. Its overlap is ProbIoU (Llerena et al., 2021), and any better
    box drops it, kept or not, as in Fast NMS (Bolya et al., 2019).
    """

    limit: Dim
    max_overlap: float
    min_score: float
    rotated: bool = False

    def infer(self, check: Conditions, boxes: Value, scores: Value) -> list[TensorType]:
        width = 4 + self.rotated
        holds = boxes.dtype == scores.dtype == FLOAT32 and boxes.rank == scores.rank == 3 and boxes.shape[2] == width
        check.require(holds, f"it takes float32 boxes [batch, n, {width}] and scores [batch, classes, n]")
        check.at_least(self.limit, 0, "the limit")
        batch, count = check.same(boxes.shape[0], scores.shape[0]), check.same(boxes.shape[1], scores.shape[2])
        capacity = batch * scores.shape[1] * dims.minimum(self.limit, count)
        return [TensorType(INT64, (capacity, 3)), TensorType(INT64, ())]

    def evaluate(self, boxes: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
        limit = min(dims.as_int(self.limit), boxes.shape[1])
        rows = []
        for batch, label in np.ndindex(scores.shape[:2]):
            rows += [(batch, label, box) for box in self._keep(boxes[batch], scores[batch, label], limit)]
        return _padded(np.array(rows, np.int64).reshape(-1, 3), scores.shape[0] * scores.shape[1] * limit)

    def _keep(self, boxes: np.ndarray, scores: np.ndarray, limit: int) -> list[int]:
        order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > np.float32(self.min_score))]
        if self.rotated:
            overlaps = (probiou(boxes[box], boxes[order[:rank]]) for rank, box in enumerate(order))
            clear = (box for box, row in zip(order, overlaps, strict=True) if not (row > self.max_overlap).any())
            return list(itertools.islice(clear, limit))
        low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
        areas = (high - low).prod(1)
        kept: list[int] = []
        while order.size and len(kept) < limit:
            best, order = order[0], order[1:]
            kept.append(best)
            shared = (np.minimum(high[best], high[order]) - np.maximum(low[best], low[order])).clip(0).prod(1)
            order = order[~(shared / (areas[best] + areas[order] - shared) > np.float32(self.max_overlap))]
        return kept


def probiou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of rotated boxes [..., 5]: 1 less the Hellinger distance of the Gaussians that have their moments."""
    a, b = np.broadcast_arrays(a.astype(np.float64), b)
    (xx, yy, xy), dx, dy = _covariance(a) + _covariance(b), a[..., 0] - b[..., 0], a[..., 1] - b[..., 1]
    determinant = xx * yy - xy**2
    apart = (yy * dx**2 + xx * dy**2 - 2 * xy * dx * dy) / (4 * determinant)
    areas = abs(a[..., 2:4].prod(-1) * b[..., 2:4].prod(-1))
    return 1 - np.sqrt((1 - np.exp(-apart) * np.sqrt(areas / (36 * determinant))).clip(0))


def _covariance(boxes: np.ndarray) -> np.ndarray:
    along, across = boxes[..., 2] ** 2 / 12, boxes[..., 3] ** 2 / 12
    cos, sin = np.cos(boxes[..., 4]), np.sin(boxes[..., 4])
    return np.array([along * cos**2 + across * sin**2, along * sin**2 + across * cos**2, (along - across) * cos * sin])

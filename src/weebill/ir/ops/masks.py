"""Instance masks as weighted sums of prototypes, as in YOLACT (Bolya et al., 2019)."""

import numpy as np

from weebill.ir.graph import Conditions, Dim, Op, TensorType, Value, dims
from weebill.ir.ops.dtypes import BOOL, FLOAT32, UINT8

MAX_INSTANCES = (1 << 16) - 1


class Masks(Op):
    """(prototypes [h, w, k], weights [n, k], boxes [n, 4], grid [5, 2]) -> n masks on a picture of `size`.

    The grid has a column for x and one for y, each with gain, offset, low, high and bevel. Pixel i lies at
    i * gain + offset among the prototypes' pixels, clamped from low to high. It is in a mask if x1 <= x < x2,
    y1 <= y < y2, and the weighted sum, interpolated bilinearly, is above 0 there. The interpolation cuts the corner at
    each of the prototypes' pixels by a straight line between the points that are `bevel` (0 to 1/2) from it. That is
    what it comes to if the sum is first upsampled by 1 / (2 * bevel). The `form` of the result is:

    each    uint8 [n, *size], of 0 and 1
    map     uint16 [*size]: 1 + the first mask that has the pixel, or 0
    any     bool [n]: whether the mask has a pixel
    """

    size: tuple[Dim, Dim]
    form: str

    def infer(self, check: Conditions, prototypes: Value, weights: Value, boxes: Value, grid: Value) -> TensorType:
        holds = all(x.dtype == FLOAT32 for x in (prototypes, weights, boxes, grid)) and grid.shape == (5, 2)
        holds = holds and (prototypes.rank, weights.rank, boxes.shape[1:]) == (3, 2, (4,))
        check.require(holds, "it takes float32 prototypes [h, w, k], weights [n, k], boxes [n, 4] and a grid [5, 2]")
        for size in (*self.size, *prototypes.shape):
            check.at_least(size, 1, "a size")
        check.same(prototypes.shape[2], weights.shape[1])
        count = check.same(weights.shape[0], boxes.shape[0])
        types = {
            "each": TensorType(UINT8, (count, *self.size)),
            "map": TensorType(np.dtype(np.uint16), self.size),
            "any": TensorType(BOOL, (count,)),
        }
        check.require(self.form in types, f"the form must be one of {', '.join(types)}")
        return types[self.form]

    def evaluate(self, prototypes: np.ndarray, weights: np.ndarray, boxes: np.ndarray, grid: np.ndarray) -> np.ndarray:
        masks = np.zeros((len(boxes), *map(dims.as_int, self.size)), bool)
        for mask, factors, box in zip(masks, weights, boxes, strict=True):
            logits, pixels = prototypes @ factors, []
            for axis, xy in enumerate((1, 0)):
                every = np.arange(mask.shape[axis])
                pixels.append(every[(box[xy] <= every) & (every < box[xy + 2])])
                logits = _interpolated(logits, pixels[-1].astype(np.float32), grid[:, xy]).T
            mask[np.ix_(*pixels)] = logits > 0
        if self.form != "map":
            return np.asarray(masks.any((1, 2))) if self.form == "any" else masks
        return np.concatenate([np.zeros((1, *masks.shape[1:]), bool), masks]).argmax(0)


def _interpolated(rows: np.ndarray, pixels: np.ndarray, grid: np.ndarray) -> np.ndarray:
    gain, offset, low, high, bevel = grid
    places = np.nan_to_num((pixels * gain + offset).clip(low, high))
    nearest = places.round().clip(0, len(rows) - 1).astype(np.int64)
    result = rows[nearest]
    for side in (-1, 1):
        toward = side * (places - nearest)
        share = np.maximum(toward, (toward + bevel) / 2).clip(0)
        result = result + (rows[(nearest + side).clip(0, len(rows) - 1)] - rows[nearest]) * share[:, None]
    return result

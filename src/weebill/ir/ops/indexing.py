"""Reading and writing at int32 or int64 indices. A negative index counts from the end; one out of range is an error."""

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value
from weebill.ir.ops.dtypes import INT32, INT64
from weebill.ir.ops.movement import with_size
from weebill.support.errors import Error

_COMBINATIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def in_range(indices: np.ndarray, size: int) -> np.ndarray:
    indices = indices.astype(np.int64)
    if (outside := indices[(indices < -size) | (indices >= size)]).size:
        raise Error(f"index {outside[0]} is out of range for an axis of {size}")
    return indices


class Gather(Op):
    """(x, indices): the indices' shape takes the place of `axis`."""

    axis: int
    moves_only = True

    def infer(self, check: Conditions, x: Value, indices: Value) -> TensorType:
        check.require(0 <= self.axis < x.rank, f"axis {self.axis} is out of range for rank {x.rank}")
        check.require(indices.dtype in (INT32, INT64), "indices must be int32 or int64")
        return TensorType(x.dtype, with_size(x.shape, self.axis, *indices.shape))

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return x.take(in_range(indices, x.shape[self.axis]), self.axis)


class Scatter(Op):
    """(x [rows, width], indices [n], updates [n, width]): a copy of x with the updates put in those rows, in order."""

    combine: str = "replace"  # or add, mul, min, max

    def infer(self, check: Conditions, x: Value, indices: Value, updates: Value) -> TensorType:
        check.require(self.combine in ("replace", *_COMBINATIONS), f"it cannot combine by {self.combine}")
        check.require(indices.dtype in (INT32, INT64), "indices must be int32 or int64")
        check.require((x.rank, indices.rank, updates.rank) == (2, 1, 2), "the ranks must be 2, 1 and 2")
        check.require(x.dtype == updates.dtype, "the updates must have the data's type")
        check.same(indices.shape[0], updates.shape[0])
        check.same(x.shape[1], updates.shape[1])
        return x.type

    def evaluate(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        result, rows = x.copy(), in_range(indices, len(x))
        if self.combine == "replace":
            result[rows] = updates
        else:
            _COMBINATIONS[self.combine].at(result, rows, updates)
        return result

"""Operators that combine the elements along axes."""

from dataclasses import replace
from typing import Self

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value
from weebill.ir.ops.dtypes import FLOAT32, FLOAT64, INT32, INT64, limits
from weebill.ir.ops.movement import AlongAxis

REDUCTIONS = ("sum", "mean", "prod", "max", "min", "argmax", "argmin")


def _widest(dtype: np.dtype) -> np.dtype:
    return FLOAT64 if dtype.kind == "f" else INT64


class Reduce(Op):
    """The reduced axes stay, with size 1. `mean` takes floats. A `sum` of 8 or 16-bit integers is int32.

    `argmax` and `argmin` take one axis, and give the first such index, as int64.
    """

    function: str
    axes: tuple[int, ...]

    def infer(self, check: Conditions, x: Value) -> TensorType:
        check.require(self.function in REDUCTIONS, f"the function must be one of {', '.join(REDUCTIONS)}")
        distinct = set(self.axes) & set(range(x.rank))
        check.require(0 < len(distinct) == len(self.axes), f"axes {list(self.axes)} do not fit rank {x.rank}")
        takes = x.dtype in (FLOAT32, FLOAT64) or (x.dtype.kind != "f" and self.function != "mean")
        check.require(takes, f"{self.function} cannot take {x.dtype}")
        dtype = INT32 if self.function == "sum" and x.dtype.itemsize < 4 else x.dtype
        if self.function.startswith("arg"):
            check.require(len(self.axes) == 1, f"{self.function} takes one axis")
            check.at_least(x.shape[self.axes[0]], 1, "the axis")
            dtype = INT64
        return TensorType(dtype, tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        reduce = getattr(np, self.function)
        if self.function.startswith("arg"):
            return reduce(x, self.axes[0], keepdims=True)
        if self.function in ("max", "min"):
            return reduce(x, self.axes, keepdims=True, initial=limits(x.dtype)[self.function == "min"])
        return reduce(x, self.axes, _widest(x.dtype), keepdims=True)

    def reordered(self, order: tuple[int, ...]) -> Self:
        return replace(self, axes=tuple(sorted(order.index(axis) for axis in self.axes)))


class Softmax(AlongAxis):
    def infer(self, check: Conditions, x: Value) -> TensorType:
        self.check_axis(check, x)
        check.require(x.dtype == FLOAT32, f"it cannot take {x.dtype}")
        return x.type

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        powers = np.exp(x - x.max(self.axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(self.axis, FLOAT64, keepdims=True)


class Standardize(AlongAxis):
    """A layer normalization: `(x - mean) / sqrt(variance + epsilon)`, and then times a scale and plus a bias.

    The inputs are (x), (x, scale) or (x, scale, bias), with vectors along the axis. RMSNorm takes the mean to be 0.
    """

    epsilon: float
    is_rms: bool = False

    def infer(self, check: Conditions, x: Value, *vectors: Value) -> TensorType:
        self.check_axis(check, x)
        check.require(x.dtype == FLOAT32, f"it cannot take {x.dtype}")
        check.require(len(vectors) <= 2, "it takes at most a scale and a bias")
        for vector in vectors:
            check.require((vector.dtype, vector.rank) == (FLOAT32, 1), "the scale and the bias are float32 vectors")
            check.same(vector.shape[0], x.shape[self.axis])
        return x.type

    def evaluate(self, x: np.ndarray, *vectors: np.ndarray) -> np.ndarray:
        count = x.shape[self.axis]
        centred = x.astype(FLOAT64) - (0 if self.is_rms else x.sum(self.axis, FLOAT64, keepdims=True) / count)
        y = centred / np.sqrt(np.square(centred).sum(self.axis, keepdims=True) / count + self.epsilon)
        for combine, vector in zip((np.multiply, np.add), vectors, strict=False):
            y = combine(y, vector.reshape(count, *[1] * (x.ndim - 1 - self.axis)))
        return y


class CumulativeSum(AlongAxis):
    def infer(self, check: Conditions, x: Value) -> TensorType:
        self.check_axis(check, x)
        check.require(x.dtype in (FLOAT32, FLOAT64, INT32, INT64), f"it cannot take {x.dtype}")
        return x.type

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.cumsum(self.axis, _widest(x.dtype))

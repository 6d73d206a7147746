"""Pooling over one or two spatial axes. A reader turns ceil mode into more padding at the end."""

import functools

import numpy as np

from weebill.ir.graph import Conditions, TensorType, Value
from weebill.ir.ops.dtypes import FLOAT32, FLOATS, QUANTIZED, limits
from weebill.ir.ops.requantization import Requantization
from weebill.ir.ops.window import Pads, Window


class Pool(Window):
    kernel: tuple[int, ...] = ()

    def infer(self, check: Conditions, x: Value) -> TensorType:
        floats = FLOATS if isinstance(self, MaxPool) else [FLOAT32]
        check.require(x.dtype in (*floats, *QUANTIZED), f"it cannot pool {x.dtype}")
        return TensorType(x.dtype, (*self.positions(check, x, self.kernel), x.shape[-1]))


class MaxPool(Pool):
    """Padding stands for the type's lowest value."""

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return functools.reduce(np.maximum, (seen for _, seen in self.taps(x, self.kernel, limits(x.dtype)[0])))


class AveragePool(Pool):
    """The divisor counts the taps inside the input or within `counted_pads` of it (none if empty), and is at least 1.

    Integers with no requantization round half away from zero, as TFLite's do. With one, whose rounding must be
    `float`, it is applied to the float32 mean of `x - input_zero`.
    """

    counted_pads: Pads = ()
    input_zero: int = 0
    requantization: Requantization | None = None

    def infer(self, check: Conditions, x: Value) -> TensorType:
        dtype, shape = super().infer(check, x)
        check.require(len(self.counted_pads) in (0, len(self.kernel)), "counted_pads needs a pair for each axis")
        check.require(not self.requantization or self.requantization.rounding == "float", "the rounding must be float")
        return TensorType(self.requantization.result_dtype(check) if self.requantization else dtype, shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        centred = x.astype(np.float64) if x.dtype == FLOAT32 else x.astype(np.int64) - self.input_zero
        total = np.asarray(sum(seen for _, seen in self.taps(centred, self.kernel, 0)))
        divisor = self.divisor(x.shape[-1 - len(self.kernel) : -1])
        if x.dtype == FLOAT32:
            return total / divisor
        if self.requantization:
            return self.requantization.apply(total.astype(np.float32) / divisor.astype(np.float32))
        return np.sign(total) * ((np.abs(total) + divisor // 2) // divisor)

    def divisor(self, sizes: tuple[int, ...]) -> np.ndarray:
        """At each output position, for an input of these spatial sizes."""
        pads = np.array(self.pads)
        counted = np.minimum(np.array(self.counted_pads or 0), pads)
        ones = np.ones((*(sizes + counted.sum(1)), 1), np.int64)
        rest = Window(self.strides, self.dilations, tuple(map(tuple, pads - counted)))
        return np.maximum(sum(seen for _, seen in rest.taps(ones, self.kernel, 0)), 1)

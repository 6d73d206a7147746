"""The dense layer of a dynamically quantized model."""

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value
from weebill.ir.ops.dtypes import BYTES, FLOAT32, INT8, INT16, INT32, INT64


class DynamicDense(Op):
    """(x, scale, zero, weights, weight_scales, bias) -> `((x - zero) @ weights.T) * (scale * weight_scales) + bias`.

    x is bytes, [..., depth]. `scale` and `zero` are scalars, or have one number for each of its rows. The weights are
    [outputs, depth], and each output's span at most 256 numbers, 0 among them. The sums are int32, and wrap.
    """

    def infer(
        self, check: Conditions, x: Value, scale: Value, zero: Value, weights: Value, weight_scales: Value, bias: Value
    ) -> TensorType:
        check.require(x.dtype in BYTES and zero.dtype == x.dtype, "it takes bytes, and a zero point of their type")
        check.require(weights.dtype in (INT8, INT16), "the weights must be int8 or int16")
        check.require(scale.dtype == weight_scales.dtype == bias.dtype == FLOAT32, "its scales and bias are float32")
        check.require(x.rank >= 1 and weights.rank == 2, "the weights need two axes, and the input one or more")
        check.same(x.shape[-1], weights.shape[1], "the input's and the weights' channels")
        check.require(weight_scales.shape == bias.shape == weights.shape[:1], "each output needs a scale and a bias")
        rows = (*x.shape[:-1], 1)
        for y in (scale, zero):
            fits = not y.rank or (y.rank == x.rank and y.shape[-1] == 1)
            check.require(fits, "the input's scale and zero point must be scalars, or one for each row")
            for size, full in zip(y.shape, rows, strict=False):
                if size != 1:
                    check.same(size, full, "the rows of the input and of its scale or zero point")
        return TensorType(FLOAT32, (*x.shape[:-1], weights.shape[0]))

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        x, scale, zero, weights, weight_scales, bias = inputs
        sums = (x.astype(np.float64) - zero) @ weights.astype(np.float64).T
        return sums.astype(INT64).astype(INT32).astype(FLOAT32) * (scale * weight_scales) + bias


def byte_offsets(weights: np.ndarray) -> np.ndarray | None:
    """What to take from each output's weights, and from 0, so that they fit int8. None if some do not."""
    if weights.dtype == INT8:
        return np.zeros(len(weights), INT32)
    least, most = weights.min(1, initial=0).astype(INT32) + 128, weights.max(1, initial=0).astype(INT32) - 127
    return None if (most > least).any() else np.minimum(np.maximum(most, 0), least)

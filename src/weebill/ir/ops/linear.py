"""Convolutions and matrix products, in floats or in integers."""

import functools
import itertools

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value
from weebill.ir.ops.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, QUANTIZED, limits
from weebill.ir.ops.requantization import Requantization
from weebill.ir.ops.window import Window, spatial_view


class Convolution(Window):
    """The base of Conv and ConvTranspose: (x, weights, bias), with weights [outputs, *kernel, inputs / groups].

    With integers, `x - input_zero` is multiplied by int8 or int16 weights that have no zero point, and padding
    stands for 0. The bias is int32 or int64. With no requantization the result is the int32 accumulator.
    """

    groups: int = 1
    input_zero: int = 0
    requantization: Requantization | None = None

    def result_dtype(self, check: Conditions, x: Value, weights: Value, bias: Value) -> np.dtype:
        check.require(weights.rank >= 2 and x.rank >= 1, "the weights need two axes or more, and the input one")
        check.require(self.groups > 0 and weights.shape[0] % self.groups == 0, "groups must divide the outputs")
        check.same(x.shape[-1], weights.shape[-1] * self.groups, "the input's and the weights' channels")
        check.require(bias.shape == weights.shape[:1], f"the bias must have {weights.shape[0]} elements")
        if x.dtype == weights.dtype == bias.dtype and x.dtype in FLOATS:
            return x.dtype
        holds = x.dtype in QUANTIZED and weights.dtype.kind == bias.dtype.kind == "i" and weights.dtype in QUANTIZED
        check.require(holds, f"it cannot take {x.dtype} input, {weights.dtype} weights and {bias.dtype} bias")
        return self.requantization.result_dtype(check, weights.shape[0]) if self.requantization else INT32

    def centred(self, x: np.ndarray) -> np.ndarray:
        """float64 holds any integer accumulator exactly, and has a fast matrix product."""
        return x.astype(FLOAT32, copy=False) if x.dtype in FLOATS else x.astype(np.float64) - self.input_zero

    def mix_channels(self, x: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        outputs, depth = matrix.shape
        if depth == 1 and outputs == self.groups:
            return x * matrix[:, 0]
        by_group = x.reshape(-1, self.groups, depth).transpose(1, 0, 2)
        mixed = by_group @ np.ascontiguousarray(matrix, x.dtype).reshape(self.groups, -1, depth).transpose(0, 2, 1)
        return mixed.transpose(1, 0, 2).reshape(*x.shape[:-1], outputs)

    def finish(self, total: np.ndarray, bias: np.ndarray) -> np.ndarray:
        if bias.dtype in FLOATS:
            return total + bias
        accumulator = total.astype(np.int64) + bias
        return self.requantization.apply(accumulator) if self.requantization else accumulator


class Conv(Convolution):
    """With weights of rank 2 there is no spatial axis: that is a dense layer on the last axis."""

    def infer(self, check: Conditions, x: Value, weights: Value, bias: Value) -> TensorType:
        dtype = self.result_dtype(check, x, weights, bias)
        return TensorType(dtype, (*self.positions(check, x, weights.shape[1:-1]), weights.shape[0]))

    def evaluate(self, x: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
        taps = self.taps(self.centred(x), weights.shape[1:-1], 0)
        by_tap = np.moveaxis(weights, 0, -2)
        return self.finish(functools.reduce(np.add, (self.mix_channels(seen, by_tap[tap]) for tap, seen in taps)), bias)


class ConvTranspose(Convolution):
    """Input i and tap t add to output `i * stride + t * dilation - before`. Pads crop; a negative one extends."""

    def infer(self, check: Conditions, x: Value, weights: Value, bias: Value) -> TensorType:
        dtype, kernel = self.result_dtype(check, x, weights, bias), weights.shape[1:-1]
        self.check_geometry(check, x, kernel)
        first = x.rank - 1 - len(kernel)
        axes = zip(x.shape[first:-1], kernel, self.strides, self.dilations, self.pads, strict=True)
        sizes = [(n - 1) * s + (k - 1) * d + 1 - before - after for n, k, s, d, (before, after) in axes]
        for size in sizes:
            check.at_least(size, 1, "the output's size")
        return TensorType(dtype, (*x.shape[:first], *sizes, weights.shape[0]))

    def evaluate(self, x: np.ndarray, weights: np.ndarray, bias: np.ndarray) -> np.ndarray:
        x, kernel = self.centred(x), weights.shape[1:-1]
        first = x.ndim - 1 - len(kernel)
        spans = (np.array(x.shape[first:-1]) - 1) * self.strides + 1
        pads = np.array(self.pads)
        grown, cropped = np.maximum(-pads, 0), np.maximum(pads, 0)
        sizes = spans + (np.array(kernel) - 1) * self.dilations + grown.sum(1)
        total = np.zeros((*x.shape[:first], *sizes, len(weights)), x.dtype)
        for tap in itertools.product(*map(range, kernel)):
            starts = grown[:, 0] + np.array(tap) * self.dilations
            reached = spatial_view(total, map(slice, starts, starts + spans, self.strides))
            reached += self.mix_channels(x, np.moveaxis(weights, 0, -2)[tap])
        return self.finish(spatial_view(total, map(slice, cropped[:, 0], sizes - cropped[:, 1])), bias)


class MatMul(Op):
    """[..., M, K] times [..., K, N], of one rank, with the leading axes broadcast.

    8-bit inputs have their `zeros` taken off; with no requantization the result is the int32 accumulator.
    """

    zeros: tuple[int, int] = (0, 0)
    requantization: Requantization | None = None

    def infer(self, check: Conditions, a: Value, b: Value) -> TensorType:
        check.require(a.rank == b.rank >= 2, "both inputs must have the same rank, 2 or more")
        check.same(a.shape[-1], b.shape[-2], "the inner sizes")
        shape = (*check.common_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
        if a.dtype == b.dtype and a.dtype in (FLOAT32, FLOAT64):
            return TensorType(a.dtype, shape)
        check.require(a.dtype in QUANTIZED and b.dtype in QUANTIZED, f"it cannot multiply {a.dtype} by {b.dtype}")
        return TensorType(self.requantization.result_dtype(check, shape[-1]) if self.requantization else INT32, shape)

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if a.dtype.kind == "f":
            return a @ b
        accumulator = ((a.astype(np.float64) - self.zeros[0]) @ (b.astype(np.float64) - self.zeros[1])).astype(np.int64)
        return self.requantization.apply(accumulator) if self.requantization else accumulator


def signed_sums(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each output channel, the sum of its positive weights and that of its negative ones."""
    rows = weights.reshape(len(weights), -1)
    return np.maximum(rows, 0).sum(1, np.int64), np.minimum(rows, 0).sum(1, np.int64)


def extreme_sums(weights: np.ndarray, bias: np.ndarray, input_type: np.dtype, input_zero: int) -> np.ndarray:
    """[2, outputs]: the lowest and the highest that any input can make an integer convolution's accumulator."""
    low, high = (int(limit) - input_zero for limit in limits(input_type))
    positive, negative = signed_sums(weights)
    return np.array([low * positive + high * negative, high * positive + low * negative]) + bias

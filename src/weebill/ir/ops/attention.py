"""Scaled dot-product attention, as one operator."""

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value
from weebill.ir.ops.dtypes import FLOAT32, FLOAT64, INT32


class Attention(Op):
    """`softmax(cap(scale * q @ k^T) + bias) @ v`, with inputs (q, k, v), (q, k, v, mask) or all seven.

    q is [batch, heads, rows, depth], k is [batch, groups, keys, depth] and v is [batch, groups, keys, width].
    Head h reads group `h // (heads / groups)`. The result is [batch, heads, rows, width], and 0 if there are no keys.

    The bias is `mask` for the keys from `first` up to but not including `end`, and `hidden` for the others. So causal
    and sliding-window masks need no tensor of rows by keys. `mask` and `hidden` are [batch, heads, rows, keys], and
    `first` and `end` are int32 [batch, rows], of any value. Each axis of these four may be a fixed 1.

    `cap(x)` is `softcap * tanh(x / softcap)`, or x if `softcap` is 0. A row whose scores are all minus infinity, or
    hold a NaN or plus infinity, has weights of NaN. With `zeroes_nan` those weights are 0.
    """

    scale: float
    softcap: float = 0.0
    zeroes_nan: bool = False

    def infer(self, check: Conditions, q: Value, k: Value, v: Value, *masking: Value) -> TensorType:
        check.require(len(masking) in (0, 1, 4), "it takes 3, 4 or 7 inputs")
        biases, ranges = masking[::3], masking[1:3]
        for x in (q, k, v, *biases):
            check.require(x.rank == 4 and x.dtype == FLOAT32, f"it takes float32 of rank 4, and not {x}")
        check.require(self.softcap >= 0, "the soft cap must not be negative")
        batch, heads, rows, depth = q.shape
        _, groups, keys, width = v.shape
        for size, wanted in zip((*k.shape, v.shape[0]), (batch, groups, keys, depth, batch), strict=True):
            check.same(size, wanted, "the sizes of the queries, keys and values")
        if groups != heads:
            check.at_least(groups, 1, "the number of key heads")
            check.same(heads % groups, 0, "the query heads left over from whole groups, and none")
        for x in ranges:
            check.require(x.rank == 2 and x.dtype == INT32, f"a range of keys is int32 of rank 2, and not {x}")
        for x in masking:
            full = (batch, heads, rows, keys) if x.rank == 4 else (batch, rows)
            for size, wanted in zip(x.shape, full, strict=True):
                if size != 1:
                    check.same(size, wanted, "the sizes of the mask and the scores")
        return TensorType(FLOAT32, (batch, heads, rows, width))

    def evaluate(self, q: np.ndarray, k: np.ndarray, v: np.ndarray, *masking: np.ndarray) -> np.ndarray:
        k, v = (x.repeat(q.shape[1] // max(x.shape[1], 1), 1) for x in (k, v))
        scores = q @ k.swapaxes(2, 3) * np.float32(self.scale)
        if self.softcap:
            scores = np.tanh(scores / np.float32(self.softcap)) * np.float32(self.softcap)
        if masking:
            scores = scores + _bias(k.shape[2], *masking)
        powers = np.exp(scores - scores.max(3, keepdims=True, initial=-np.inf))
        weights = (powers / powers.sum(3, FLOAT64, keepdims=True)).astype(FLOAT32)
        return (np.where(np.isnan(weights), np.float32(0), weights) if self.zeroes_nan else weights) @ v


def _bias(keys: int, mask: np.ndarray, *ranged: np.ndarray) -> np.ndarray:
    if not ranged:
        return mask
    first, end, hidden = ranged
    key = np.arange(keys)
    return np.where((first[:, None, :, None] <= key) & (key < end[:, None, :, None]), mask, hidden)

"""What the compiler can prove of an integer convolution's sums, and so which kernels may compute them."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from weebill.ir import ops
from weebill.ir.ops.dtypes import BYTES, INT8, INT32, INT64
from weebill.ir.ops.linear import extreme_sums
from weebill.program.lowering.requantization import has_headroom
from weebill.program.operations import MAX_WINDOW
from weebill.support.errors import Error

_TINY_SCALE = 2.0**-25  # a smaller one has the trait WB_SHIFTS_FAR, which some kernels decline


class IntegerSums:
    """`weights`, `bias` and `rule` give the operator's very results, though they may differ from its own."""

    def __init__(self, op: ops.Conv, dtype: np.dtype, weights: np.ndarray, bias: np.ndarray) -> None:
        self.dtype, self.zero = dtype, op.input_zero
        self.weights, self.bias, self.rule = weights, bias, op.requantization
        reach = self._reach()
        if dtype in BYTES and bias.dtype != INT64 and reach.max(initial=0) >= 1 << 31:
            raise Error(f"the sum of output channel {reach.argmax()} could reach {reach.max()}, which overflows int32")
        self.has_headroom = self.is_wide = False
        if self.rule:
            self.rule = self._settle_dead_channels(self.rule)
            self.has_headroom = bool(has_headroom(self.rule.rounding, self.rule.scale, self._reach()).all())
            self.is_wide = bool(self._reach().max(initial=0) >= 1 << 31)

    @cached_property
    def wide_words(self) -> int:
        """0 if the sums fit 32 bits. Else how many words do."""
        if not self.is_wide:
            return 0
        largest_weight = np.abs(self.weights, dtype=np.int64).max(initial=1)
        largest_word = (4 * 255 if self.dtype in BYTES else 2 << 15) * largest_weight
        return int(np.clip((2**31 - 1) // largest_word, 1, MAX_WINDOW))

    @cached_property
    def bias_rows(self) -> np.ndarray:
        """With the zero point folded in. Bytes get one row for reading them as unsigned, and one as signed."""
        unsigned = self.zero + 128 * (self.dtype == INT8)
        zeros = np.array([unsigned, unsigned - 128] if self.dtype in BYTES else [self.zero])
        folded = self.bias - np.outer(zeros, self.weights.sum((1, 2, 3), np.int64))
        return folded.astype(INT64 if self.is_wide else INT32)

    def _extremes(self) -> np.ndarray:
        return extreme_sums(self.weights, self.bias, self.dtype, self.zero)

    def _reach(self) -> np.ndarray:
        return np.abs(self._extremes()).max(0)

    def _settle_dead_channels(self, rule: ops.Requantization) -> ops.Requantization:
        """A channel that training killed has a huge bias and a tiny scale. Its one result can be had without either."""
        lowest, highest = map(rule.apply, self._extremes())
        never_wraps = (np.asarray(rule.scale) < 1) & (self._reach() < 1 << 31)
        is_slow = ~has_headroom(rule.rounding, rule.scale, self._reach()) | (np.asarray(rule.scale) < _TINY_SCALE)
        dead = (lowest == highest) & never_wraps & is_slow
        if not dead.any() or rule.rounding not in ("double", "float"):
            return rule
        self.weights = self.weights * ~dead.reshape(-1, 1, 1, 1)
        # A scale of a quarter is a plain shift to the right, which is the kernels' quickest case.
        self.bias = np.where(dead, 4 * (lowest.astype(np.int64) - rule.zero), self.bias)
        return replace(rule, scale=np.where(dead, 0.25, rule.scale))

"""The frames of a signal, and their spectra."""

from typing import Self

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value, dims
from weebill.ir.ops.dtypes import FLOAT32, FLOAT64, INT16
from weebill.ir.ops.movement import with_size

MAX_FOURIER_LENGTH = 1 << 16


class Frames(Op):
    """`axis` becomes two: the windows that start `step` apart and fit whole, and the `length` elements of each."""

    axis: int
    length: int
    step: int
    moves_only = True

    def infer(self, check: Conditions, x: Value) -> TensorType:
        check.require(0 <= self.axis < x.rank, f"axis {self.axis} is out of range for rank {x.rank}")
        check.require(self.length > 0 and self.step > 0, "a frame's length and step must be positive")
        check.at_least(x.shape[self.axis], self.length, "the signal's length")
        count = (x.shape[self.axis] - self.length) // self.step + 1
        return TensorType(x.dtype, with_size(x.shape, self.axis, count, self.length))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        starts = np.arange(0, x.shape[self.axis] - self.length + 1, self.step)
        return x.take(starts[:, None] + np.arange(self.length), self.axis)


class Fourier(Op):
    """The discrete Fourier transform along the last axis, times `window` first, and padded with zeros to `length`.

    A complex number is two neighbours on that axis. A real input needs an even length, and gives `length / 2 + 1` bins.
    With a `power` of 1 or 2, a bin is one number: its magnitude, or the square of that.
    `filters` is [bands, the numbers of a spectrum], and makes the result their weighted sums.
    """

    length: int
    is_complex: bool = False
    power: int = 0
    window: np.ndarray | None = None
    filters: np.ndarray | None = None

    @property
    def bins(self) -> int:
        return self.length if self.is_complex else self.length // 2 + 1

    def infer(self, check: Conditions, x: Value) -> TensorType:
        check.require(x.rank and x.dtype in (FLOAT32, INT16), "it takes an axis of float32 or int16")
        check.require(0 < self.length <= MAX_FOURIER_LENGTH, f"the length must be from 1 to {MAX_FOURIER_LENGTH}")
        check.require(self.power in (0, 1, 2), "the power must be 0, 1 or 2")
        samples, numbers = dims.as_int(x.shape[-1]), self.bins * (1 if self.power else 2)
        check.require(0 < samples <= self.length << self.is_complex, f"{samples} numbers do not fit the length")
        check.require((samples if self.is_complex else self.length) % 2 == 0, "it takes its numbers in pairs")
        if self.window is not None:
            fits = (self.window.dtype, self.window.shape) == (FLOAT32, (samples,))
            check.require(fits, f"the window must be float32[{samples}]")
        if self.filters is not None:
            fits = (self.filters.dtype, self.filters.shape[1:]) == (FLOAT32, (numbers,))
            check.require(fits, f"the filters must be float32[bands, {numbers}]")
        return TensorType(FLOAT32, (*x.shape[:-1], numbers if self.filters is None else len(self.filters)))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        x = np.ascontiguousarray(x, FLOAT64) * (1 if self.window is None else self.window)
        bins = np.fft.fft(x.view(complex), self.length) if self.is_complex else np.fft.rfft(x, self.length)
        y = np.abs(bins) ** self.power if self.power else np.ascontiguousarray(bins).view(FLOAT64)
        return y if self.filters is None else y @ self.filters.T

    def reordered(self, order: tuple[int, ...]) -> Self | None:
        return self if order[-1] == len(order) - 1 else None

"""From frames of int16 samples to the energy in each band, in the arithmetic of tflite-micro. A row is a frame."""

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value, dims
from weebill.ir.ops.dtypes import INT16, INT32, INT64, UINT16, UINT32
from weebill.ir.ops.integer_fft import MAX_LENGTH, Arrays, FixedPointFft

WINDOW_BITS = 12
MIN_LENGTH = 8


def bit_length(x: np.ndarray) -> np.ndarray:
    """Of whole numbers below 2^53."""
    return np.frexp(x)[1].astype(INT64)


def has_kernel(length: int) -> bool:
    """Whether IntegerFft takes this length."""
    return MIN_LENGTH <= length <= MAX_LENGTH and length.bit_count() == 1


def columns_of(check: Conditions, x: Value, *dtypes: np.dtype) -> int:
    holds = x.rank == 2 and x.dtype in dtypes and dims.is_static(x.shape[1:]) and x.shape[1] != 0
    check.require(holds, f"it takes rows of {' or '.join(map(str, dtypes))}, of a fixed length")
    return dims.as_int(x.shape[1])


class AutoScale(Op):
    """Shifts each row left as far as int16 allows. It also gives each row's shift, which is 0 for a row of zeros.

    As in tflite-micro, the peak so far wraps at a sample of -32768, and so forgets the samples before it.
    """

    def infer(self, check: Conditions, x: Value) -> list[TensorType]:
        columns_of(check, x, INT16)
        return [x.type, TensorType(INT32, x.shape[:1])]

    def evaluate(self, x: np.ndarray) -> list[np.ndarray]:
        peak = np.zeros(len(x), INT16)
        for column in x.T.astype(INT32):
            peak = np.where(column > peak, column, np.maximum(-column, peak)).astype(INT16)
        shifts = np.where(peak > 0, 15 - bit_length(peak), 0)
        return [(x << shifts[:, None]).astype(INT16), shifts.astype(INT32)]


class IntegerFft(Op):
    """The real FFT of each row, padded with zeros to a power of two, as real and imaginary parts in turn."""

    length: int

    def infer(self, check: Conditions, x: Value) -> TensorType:
        check.require(has_kernel(self.length), f"the length must be a power of two from {MIN_LENGTH} to {MAX_LENGTH}")
        check.require(columns_of(check, x, INT16) <= self.length, "the rows are longer than the transform")
        return TensorType(INT16, (x.shape[0], self.length + 2))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return FixedPointFft(self.length, INT16, Arrays()).forward(np.pad(x, ((0, 0), (0, self.length - x.shape[1]))))


class FilterBank(Op):
    """Overlapping triangles over uint32 energies, as int64. Channel i rises over slope i and falls over slope i + 1.

    `slopes` is [channels + 1, 2]: the first bin and the count of bins. `weights` has a row for each bin of each slope
    in turn: its weight in the channel that falls there, and in the one that rises.
    """

    slopes: np.ndarray
    weights: np.ndarray

    def infer(self, check: Conditions, x: Value) -> TensorType:
        return self.channels_of(check, x, columns_of(check, x, UINT32))

    def channels_of(self, check: Conditions, x: Value, bins: int) -> TensorType:
        holds = all(table.dtype == UINT16 and table.shape[1:] == (2,) for table in (self.slopes, self.weights))
        check.require(holds and len(self.slopes) > 1, "its slopes and weights must be pairs of uint16")
        check.require(0 < self.slopes[:, 1].sum() == len(self.weights), "it needs weights for each bin of each slope")
        check.require(self.slopes.sum(1).max() <= bins, f"its channels reach past the {bins} bins")
        return TensorType(INT64, (x.shape[0], len(self.slopes) - 1))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        parts = np.split(self.weights.astype(INT64), np.cumsum(self.slopes[:-1, 1]))
        starts = self.slopes[:, 0].tolist()
        sums = np.stack([x[:, start : start + len(part)] @ part for start, part in zip(starts, parts, strict=True)], 1)
        return sums[:, :-1, 1] + sums[:, 1:, 0]


class BandEnergies(Op):
    """A window in Q12, a shift left that fills int16, an IntegerFft, and a FilterBank of its squared magnitudes.

    It also gives each row's shift. A sample of -32768 does not count for that, as in tflite-micro's front end.
    """

    window: np.ndarray
    length: int
    slopes: np.ndarray
    weights: np.ndarray

    def infer(self, check: Conditions, x: Value) -> list[TensorType]:
        IntegerFft(self.length).infer(check, x)
        check.require((self.window.dtype, self.window.shape) == (INT16, x.shape[1:]), "its window must be like a row")
        sums = FilterBank(self.slopes, self.weights).channels_of(check, x, self.length // 2 + 1)
        return [sums, TensorType(INT32, x.shape[:1])]

    def evaluate(self, x: np.ndarray) -> list[np.ndarray]:
        windowed = (x.astype(INT32) * self.window >> WINDOW_BITS).astype(INT16)
        shifts = 15 - bit_length(np.abs(windowed).max(1, initial=0))
        squares = IntegerFft(self.length).evaluate((windowed << shifts[:, None]).astype(INT16)).astype(INT64) ** 2
        return [
            FilterBank(self.slopes, self.weights).evaluate(squares[:, ::2] + squares[:, 1::2]),
            shifts.astype(INT32),
        ]

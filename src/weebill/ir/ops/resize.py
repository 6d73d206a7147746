"""Resampling the height and width of [batch, height, width, channels]."""

import numpy as np

from weebill.ir.graph import Conditions, Dim, Op, TensorType, Value, dims
from weebill.ir.ops.dtypes import FLOAT32, QUANTIZED

MODES = ("nearest_floor", "nearest_ceil", "nearest_half_down", "nearest_half_up", "linear", "linear_q10")
COORDINATES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "pixel_centre")


class Resize(Op):
    """Output index i reads the input at a position, clamped to the input, that `coordinates` gives in float32:

    asymmetric          i / scale
    half_pixel          (i + 0.5) / scale - 0.5
    pytorch_half_pixel  the same, but 0 if the output has one element
    align_corners       i * (input - 1) / (output - 1)
    pixel_centre        (i + 0.5) / scale

    A scale of 0 stands for output / input. On integers, `linear` interpolates in float32 and rounds ties to even;
    `linear_q10` is TFLite's, with positions of 10 fractional bits.
    """

    sizes: tuple[Dim, Dim]
    mode: str
    coordinates: str
    scales: tuple[float, float] = (0.0, 0.0)

    def infer(self, check: Conditions, x: Value) -> TensorType:
        check.require(x.rank == 4, "the input must have rank 4")
        check.require(self.mode in MODES, f"the mode must be one of {', '.join(MODES)}")
        check.require(self.coordinates in COORDINATES, f"the coordinates must be one of {', '.join(COORDINATES)}")
        takes = {"linear": (FLOAT32, *QUANTIZED), "linear_q10": QUANTIZED}.get(self.mode, (x.dtype,))
        check.require(x.dtype in takes, f"{self.mode} cannot take {x.dtype}")
        for size in (*self.sizes, *x.shape[1:3]):
            check.at_least(size, 1, "a size")
        return TensorType(x.dtype, (x.shape[0], *self.sizes, x.shape[3]))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        y = x.astype({"linear": np.float32, "linear_q10": np.int64}.get(self.mode, x.dtype))
        for axis in (1, 2):
            y = self._resample(y, axis)
        if self.mode == "linear_q10":
            return np.sign(y) * ((np.abs(y) + (1 << 19)) >> 20)
        return np.rint(y) if self.mode == "linear" and x.dtype != FLOAT32 else y

    def samples(self, axis: int, source: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each output along an axis: the two inputs around it, and how far it is toward the second.

        That part is in 1024ths for `linear_q10`. For the nearest modes, the first input is the one to take.
        """
        last, size = source - 1, dims.as_int(self.sizes[axis - 1])
        if self.mode == "linear_q10":
            low, part = np.divmod(self._q10_positions(source, size).clip(0, last << 10), 1 << 10)
        else:
            position = self._positions(source, size, self.scales[axis - 1]).clip(0, last)
            low = position.astype(np.int64)
            part = position - low.astype(np.float32)
        up = {"nearest_ceil": part > 0, "nearest_half_down": part > 0.5, "nearest_half_up": part >= 0.5}
        return low + up.get(self.mode, 0), np.minimum(low + 1, last), part

    def _resample(self, x: np.ndarray, axis: int) -> np.ndarray:
        low, high, part = self.samples(axis, x.shape[axis])
        below, part = x.take(low, axis), part.reshape(-1, *[1] * (3 - axis))
        if self.mode == "linear_q10":
            return below * ((1 << 10) - part) + x.take(high, axis) * part
        return below + (x.take(high, axis) - below) * part if self.mode == "linear" else below

    def _positions(self, source: int, size: int, scale: float) -> np.ndarray:
        index = np.arange(size, dtype=np.float32)
        if self.coordinates == "align_corners":
            return index * (source - 1) / max(size - 1, 1)
        if self.coordinates == "pytorch_half_pixel" and size == 1:
            return index
        centred = index if self.coordinates == "asymmetric" else index + 0.5
        position = centred / (np.float32(scale) or np.float32(size) / np.float32(source))
        return position - 0.5 if self.coordinates.endswith("half_pixel") else position

    def _q10_positions(self, source: int, size: int) -> np.ndarray:
        corners = self.coordinates == "align_corners" and size > 1
        step = (((source - corners) << 10) + (size - corners) // 2) // (size - corners)
        return np.arange(size) * step + (step // 2 - (1 << 9) if self.coordinates == "half_pixel" else 0)

"""Resampling the height and width of [batch, height, width, channels]."""

from dataclasses import dataclass

import numpy as np

from weebill.graph import Conditions, Dim, Op, TensorType, Value, dims
from weebill.ops.dtypes import FLOAT32, QUANTIZED

MODES = ("nearest_floor", "nearest_ceil", "nearest_half_down", "nearest_half_up", "linear", "linear_q10")
COORDINATES = ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners", "pixel_centre")


@dataclass(frozen=True, eq=False)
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

    def infer(self, check: Conditions, *inputs: Value) -> TensorType:
        (x,) = inputs
        check.require(x.rank == 4, "the input must have rank 4")
        check.require(self.mode in MODES, f"the mode must be one of {', '.join(MODES)}")
        check.require(self.coordinates in COORDINATES, f"the coordinates must be one of {', '.join(COORDINATES)}")
        takes = {"linear": (FLOAT32, *QUANTIZED), "linear_q10": QUANTIZED}.get(self.mode, (x.dtype,))
        check.require(x.dtype in takes, f"{self.mode} cannot take {x.dtype}")
        for size in (*self.sizes, *x.shape[1:3]):
            check.at_least(size, 1, "a size")
        return TensorType(x.dtype, (x.shape[0], *self.sizes, x.shape[3]))

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        (x,) = inputs
        y = x.astype({"linear": np.float32, "linear_q10": np.int64}.get(self.mode, x.dtype))
        for axis in (1, 2):
            y = self._resample(y, axis, dims.as_int(self.sizes[axis - 1]))
        if self.mode == "linear_q10":
            return np.sign(y) * ((np.abs(y) + (1 << 19)) >> 20)
        return np.rint(y) if self.mode == "linear" and x.dtype != FLOAT32 else y

    def _resample(self, x: np.ndarray, axis: int, size: int) -> np.ndarray:
        last, along = x.shape[axis] - 1, (-1, *[1] * (3 - axis))
        if self.mode == "linear_q10":
            low, weight = np.divmod(self._q10_positions(last + 1, size).clip(0, last << 10), 1 << 10)
            weight = weight.reshape(along)
            return x.take(low, axis) * ((1 << 10) - weight) + x.take(np.minimum(low + 1, last), axis) * weight
        position = self._positions(last + 1, size, self.scales[axis - 1]).clip(0, last)
        low = position.astype(np.int64)
        part = position - low.astype(np.float32)
        if self.mode == "linear":
            below, above = x.take(low, axis), x.take(np.minimum(low + 1, last), axis)
            return below + (above - below) * part.reshape(along)
        up = {"floor": False, "ceil": part > 0, "half_down": part > 0.5, "half_up": part >= 0.5}
        return x.take(low + up[self.mode.removeprefix("nearest_")], axis)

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

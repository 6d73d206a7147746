"""From a camera's frame to a network's canvas, in integers, so that every processor gives the same bytes."""

import numpy as np

from weebill.ir.graph import Conditions, Dim, Op, TensorType, Value, dims
from weebill.ir.ops.dtypes import UINT8

CHANNELS = {"rgb": 3, "bgr": 3, "grey": 1, "nv12": 1}
WEIGHT_BITS = 14  # of the taps and of the colour matrix
KEPT_BITS = 8  # of fraction, between the vertical pass and the horizontal one

_RED, _GREEN, _BLUE = _LUMA = 0.299, 0.587, 0.114
_FROM_RGB = {"rgb": np.eye(3), "bgr": np.eye(3)[::-1], "grey": np.array([_LUMA])}


def _to_rgb(frame: str) -> np.ndarray:
    """A column for each of the frame's channels, and one for the constant."""
    if frame != "nv12":
        return np.c_[np.ones(3) if frame == "grey" else _FROM_RGB[frame], np.zeros(3)]
    # BT.601, where luma runs from 16 to 235 and chroma from 16 to 240.
    red, blue = 2 * (1 - _RED), 2 * (1 - _BLUE)
    matrix = np.array([[1, 0, red], [1, -blue * _BLUE / _GREEN, -red * _RED / _GREEN], [1, blue, 0]])
    matrix *= 255 / np.array([219, 224, 224])
    return np.c_[matrix, -matrix @ [16, 128, 128]]


class FitImage(Op):
    """A uint8 frame [height, width, channels] -> a canvas [1, *size, channels].

    The frame is resampled to `scaled` by a triangle filter that widens when it shrinks, as Pillow's bilinear does.
    It is converted to `colours` and put with its top left at `corner`, which may be off the canvas. The rest is `fill`.
    Last, each byte is looked up in `table`: [256, channels], or [256, 1] for all channels alike.
    An NV12 frame is [height * 3 / 2, width, 1]: the luma, and then rows of U and V in turn.
    """

    frame: str
    colours: str
    size: tuple[int, int]
    scaled: tuple[Dim, Dim]
    corner: tuple[Dim, Dim] = (0, 0)
    fill: int = 0
    table: np.ndarray | None = None

    def infer(self, check: Conditions, x: Value) -> TensorType:
        check.require(self.frame in CHANNELS, f"the frame must be one of {', '.join(CHANNELS)}")
        check.require(self.colours in _FROM_RGB, f"the colours must be one of {', '.join(_FROM_RGB)}")
        holds = (x.dtype, x.rank) == (UINT8, 3) and x.shape[2] == CHANNELS[self.frame]
        check.require(holds, f"a frame in {self.frame} must be uint8 [height, width, {CHANNELS[self.frame]}]")
        check.require(0 <= self.fill <= 255, "the fill must be from 0 to 255")
        for side in (*x.shape[:2], *self.size, *self.scaled):
            check.at_least(side, 1, "a side of an image")
        if self.frame == "nv12":
            check.same(x.shape[0], x.shape[0] // 3 * 3, "an NV12 frame's rows, and a multiple of 3,")
            check.same(x.shape[1], x.shape[1] // 2 * 2, "an NV12 frame's width, and a multiple of 2,")
        channels = CHANNELS[self.colours]
        if self.table is not None:
            holds = self.table.shape in ((256, 1), (256, channels)) and self.table.itemsize <= 4
            check.require(holds, "the table must have 256 rows, and entries of at most 4 bytes")
        return TensorType(UINT8 if self.table is None else self.table.dtype, (1, *self.size, channels))

    @property
    def mix(self) -> np.ndarray:
        """In fixed point, a row for each of the canvas's channels: the frame's channels' factors, then a constant."""
        return np.rint(_FROM_RGB[self.colours] @ _to_rgb(self.frame) * (1 << WEIGHT_BITS)).astype(np.int32)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        planes = [x]
        if self.frame == "nv12":
            luma, chroma = np.split(x, [len(x) // 3 * 2])
            planes = [luma, chroma.reshape(len(chroma), -1, 2)]
        (height, width), (top, left) = (map(dims.as_int, pair) for pair in (self.scaled, self.corner))
        rows = np.arange(max(top, 0), min(top + height, self.size[0]))
        columns = np.arange(max(left, 0), min(left + width, self.size[1]))
        parts = []
        for plane in planes:
            plane = _rounded(_blend(plane, height, rows - top), WEIGHT_BITS - KEPT_BITS)
            plane = _blend(plane.swapaxes(0, 1), width, columns - left).swapaxes(0, 1)
            parts.append(_rounded(plane, WEIGHT_BITS + KEPT_BITS))
        mixed = np.concatenate(parts, 2) @ self.mix[:, :-1].T + self.mix[:, -1]
        canvas = np.full((*self.size, len(self.mix)), self.fill, np.uint8)
        canvas[np.ix_(rows, columns)] = _rounded(mixed, WEIGHT_BITS).clip(0, 255)
        return (canvas if self.table is None else self.table[canvas, np.arange(self.table.shape[1])])[None]


def frame_size(frame: str, x: Value) -> tuple[Dim, Dim]:
    """The picture's height and width."""
    return x.shape[0] // 3 * 2 if frame == "nv12" else x.shape[0], x.shape[1]


def _rounded(x: np.ndarray, bits: int) -> np.ndarray:
    return (x + (1 << bits - 1)) >> bits


def _blend(plane: np.ndarray, outputs: int, wanted: np.ndarray) -> np.ndarray:
    """The `wanted` rows of the plane resampled to `outputs` rows. Distances count 1 / (2 * outputs) of a pixel."""
    inputs = len(plane)
    centres, reach = (2 * wanted[:, None] + 1) * inputs, 2 * max(inputs, outputs)
    taps = np.maximum((centres - reach + outputs) // (2 * outputs), 0) + np.arange(reach // outputs + 1)
    sums = (np.maximum(reach - abs((2 * taps + 1) * outputs - centres), 0) * (taps < inputs)).cumsum(1)
    # To round the running sums keeps the weights' total exact.
    weights = np.diff(_rounded(sums * ((1 << 60) // sums[:, -1:]), 60 - WEIGHT_BITS), prepend=0).astype(np.int32)
    total = np.zeros((len(wanted), *plane.shape[1:]), np.int32)
    for tap, weight in zip(np.minimum(taps, inputs - 1).T, weights.T, strict=True):
        total += plane[tap] * weight[:, None, None]
    return total

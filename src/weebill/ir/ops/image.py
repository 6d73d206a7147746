"""From a camera's frame to a network's canvas, in integers, so that every processor gives the same bytes."""

import numpy as np

from weebill.ir.graph import Conditions, Dim, Op, TensorType, Value, dims
from weebill.ir.ops.dtypes import UINT8
from weebill.support.frames import CHANNELS, LUMA, RANGES, FrameFormat

WEIGHT_BITS = 14  # of the taps and of the colour matrix
KEPT_BITS = 8  # of fraction, between the vertical pass and the horizontal one
PAIR_BITS = 11  # of the taps without antialiasing

_RED, _GREEN, _BLUE = LUMA["bt601"]
_FROM_RGB = {"rgb": np.eye(3), "bgr": np.eye(3)[::-1], "grey": np.array([LUMA["bt601"]])}


class FitImage(Op):
    """A uint8 frame [height, width, channels], as `FrameFormat` shapes it -> a canvas [1, *size, channels].

    A YUV frame is converted to RGB by its `matrix` and `range`. The `region` (top, left, height, width), or else the
    whole, is resampled to `scaled`: with `antialias` as Pillow's bilinear does it, and without as OpenCV's does.
    It is converted to `colours` and put with its top left at `corner`, which may be off the canvas. The rest is `fill`.
    Last, each byte is looked up in `table`: [256, channels], or [256, 1] for all channels alike.
    """

    frame: str
    colours: str
    size: tuple[int, int]
    scaled: tuple[Dim, Dim]
    corner: tuple[Dim, Dim] = (0, 0)
    fill: int = 0
    table: np.ndarray | None = None
    antialias: bool = True
    region: tuple[Dim, ...] = ()
    matrix: str = ""
    range: str = "limited"

    @property
    def format(self) -> FrameFormat:
        return FrameFormat(self.frame, self.matrix, self.range)

    @property
    def resamples_planes(self) -> bool:
        """NV12 with no matrix is converted after its luma and its chroma have each been resampled."""
        return self.frame == "nv12" and not self.matrix

    def infer(self, check: Conditions, x: Value) -> TensorType:
        check.require(self.frame in CHANNELS, f"the frame must be one of {', '.join(CHANNELS)}")
        check.require(self.colours in _FROM_RGB, f"the colours must be one of {', '.join(_FROM_RGB)}")
        holds = (x.dtype, x.rank) == (UINT8, 3) and x.shape[2] == CHANNELS[self.frame]
        check.require(holds, f"a frame in {self.frame} must be uint8 [height, width, {CHANNELS[self.frame]}]")
        check.require(0 <= self.fill <= 255, "the fill must be from 0 to 255")
        for side in (*x.shape[:2], *self.size, *self.scaled):
            check.at_least(side, 1, "a side of an image")
        self._check_yuv(check, x)
        if self.region:
            check.require(len(self.region) == 4, "a region is a top, a left, a height and a width")
            for side, origin, extent in zip(self.format.size(x.shape), self.region[:2], self.region[2:], strict=True):
                check.at_least(origin, 0, "a region's corner")
                check.at_least(extent, 1, "a side of a region")
                check.at_least(side, origin + extent, "a side of the frame, which holds the region,")
        channels = CHANNELS[self.colours]
        if self.table is not None:
            holds = self.table.shape in ((256, 1), (256, channels)) and self.table.itemsize <= 4
            check.require(holds, "the table must have 256 rows, and entries of at most 4 bytes")
        return TensorType(UINT8 if self.table is None else self.table.dtype, (1, *self.size, channels))

    def _check_yuv(self, check: Conditions, x: Value) -> None:
        if not self.format.is_yuv:
            check.require(not self.matrix, "only a YUV frame has a matrix")
            return
        holds = self.matrix in LUMA or (self.resamples_planes and self.antialias and not self.region)
        check.require(holds and self.range in RANGES, f"a YUV frame needs {' or '.join(LUMA)}, {' or '.join(RANGES)}")
        name = self.frame.upper()
        if self.format.is_420:
            check.same(x.shape[0], x.shape[0] // 3 * 3, f"the rows of a frame in {name}, and a multiple of 3,")
        check.same(x.shape[1], x.shape[1] // 2 * 2, f"the width of a frame in {name}, and a multiple of 2,")

    @property
    def mix(self) -> np.ndarray:
        """In fixed point, a row for each of the canvas's channels: the resampled channels' factors, then a constant."""
        return np.rint(_FROM_RGB[self.colours] @ self._to_rgb() * (1 << WEIGHT_BITS)).astype(np.int32)

    def _to_rgb(self) -> np.ndarray:
        if self.resamples_planes:  # BT.601, where luma runs from 16 to 235 and chroma from 16 to 240
            red, blue = 2 * (1 - _RED), 2 * (1 - _BLUE)
            matrix = np.array([[1, 0, red], [1, -blue * _BLUE / _GREEN, -red * _RED / _GREEN], [1, blue, 0]])
            matrix *= 255 / np.array([219, 224, 224])
            return np.c_[matrix, -matrix @ [16, 128, 128]]
        if self.frame == "grey":
            return np.c_[np.ones(3), np.zeros(3)]
        order = _FROM_RGB["bgr" if self.frame.startswith("bgr") else "rgb"]
        return np.c_[order, np.zeros((3, 1 + self.frame.endswith("x")))]

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        (height, width), (top, left) = (map(dims.as_int, pair) for pair in (self.scaled, self.corner))
        rows = np.arange(max(top, 0), min(top + height, self.size[0]))
        columns = np.arange(max(left, 0), min(left + width, self.size[1]))
        resample = _antialiased if self.antialias else _bilinear
        parts = [resample(plane, height, width, rows - top, columns - left) for plane in self._planes(x)]
        mixed = np.concatenate(parts, 2) @ self.mix[:, :-1].T + self.mix[:, -1]
        canvas = np.full((*self.size, len(self.mix)), self.fill, np.uint8)
        canvas[np.ix_(rows, columns)] = _rounded(mixed, WEIGHT_BITS).clip(0, 255)
        return (canvas if self.table is None else self.table[canvas, np.arange(self.table.shape[1])])[None]

    def _planes(self, x: np.ndarray) -> list[np.ndarray]:
        """What is resampled."""
        if self.resamples_planes:
            luma, chroma = np.split(x, [len(x) // 3 * 2])
            return [luma, chroma.reshape(len(chroma), -1, 2)]
        pixels = self.format.yuv_to_rgb(x) if self.matrix else x
        top, left, height, width = map(dims.as_int, self.region or (0, 0, *pixels.shape[:2]))
        return [pixels[top : top + height, left : left + width]]


def _bilinear(plane: np.ndarray, height: int, width: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """These rows and columns of the plane resampled to that size, rounded at each step as OpenCV does for bytes."""
    across = sum(plane[:, tap] * weight[:, None] for tap, weight in _pairs(plane.shape[1], width, columns))
    levels = np.right_shift(across, 4)
    quarters = sum(levels[tap] * weight[:, None, None] >> 16 for tap, weight in _pairs(len(plane), height, rows))
    return _rounded(np.asarray(quarters), 2)


def _pairs(inputs: int, outputs: int, wanted: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The two taps of each of the `wanted` outputs, with their weights."""
    positions = (((2 * wanted + 1) * inputs - outputs) / (2 * outputs)).astype(np.float32)
    low, part = np.divmod(np.rint(positions * (1 << PAIR_BITS)).astype(np.int64), 1 << PAIR_BITS)
    part = part.astype(np.int32)
    return [(low.clip(0, inputs - 1), (1 << PAIR_BITS) - part), ((low + 1).clip(0, inputs - 1), part)]


def _antialiased(plane: np.ndarray, height: int, width: int, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    plane = _rounded(_blend(plane, height, rows), WEIGHT_BITS - KEPT_BITS)
    return _rounded(_blend(plane.swapaxes(0, 1), width, columns).swapaxes(0, 1), WEIGHT_BITS + KEPT_BITS)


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

"""Frames that the runtime reads where they lie, through their strides."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..support.frames import FrameFormat
from .binding import Plane


@dataclass(frozen=True)
class StridedFrame:
    """It stands for the dense array that `copy` gives."""

    format: FrameFormat
    planes: list[np.ndarray]  # each [rows, pixels, channels]: all of a frame's, or one that has them all

    @property
    def shape(self) -> tuple[int, ...]:
        first = self.planes[0].shape
        return first if len(self.planes) == 1 else self.format.shape(*first[:2])

    @property
    def nbytes(self) -> int:
        return sum(plane.size for plane in self.planes)

    def copy(self) -> np.ndarray:
        return np.concatenate(self.planes, axis=None).reshape(self.shape)

    def arguments(self) -> tuple[int, int, Any, int]:
        """Those of `wb_set_frame`."""
        planes = (Plane * len(self.planes))()
        for plane, array in zip(planes, self.planes, strict=True):
            rows, pixels, _ = array.shape
            plane.data, plane.row_stride = array.ctypes.data, array.strides[0] if rows > 1 else 0
            plane.bytes = 1 + sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
            plane.pixel_stride = array.strides[1] if pixels > 1 and array.shape[2] == 1 else 0
        height, width = self.format.size(self.shape)
        return width, height, planes, len(planes)


Input: TypeAlias = np.ndarray | StridedFrame


def dense(given: Input) -> np.ndarray:
    return given.copy() if isinstance(given, StridedFrame) else given


def in_place(format: FrameFormat, given: Any) -> Any:
    """An input that is a frame: an array, which may lack an axis of one channel, or a tuple of planes.

    What is not a frame in this format is returned for the usual checks to refuse.
    """
    if isinstance(given, tuple) and given and all(isinstance(plane, np.ndarray) for plane in given):
        planes = format.checked_planes(given)
        if len(planes) > 1:
            spreads = (1, 2) if format.name == "i420" else (1,)  # Android's planes of U and V may share their memory
            return StridedFrame(format, [_readable(plane, spreads if i else (1,)) for i, plane in enumerate(planes)])
        given = planes[0]
    if not isinstance(given, np.ndarray):
        return given
    array = given[..., None] if given.ndim == 2 and format.channels == 1 else given
    # In an I420 array, two rows of chroma share a row, so a view of it does not have a camera's padding.
    is_view = array.ndim == 3 and array.dtype == np.uint8 and not array.flags.c_contiguous and format.name != "i420"
    return StridedFrame(format, [_readable(array, (1,))]) if is_view else array


def _readable(plane: np.ndarray, spreads: tuple[int, ...]) -> np.ndarray:
    """The runtime takes rows that run forward, with pixels side by side."""
    (_, pixels, channels), (row, pixel, channel) = plane.shape, plane.strides
    is_packed = pixel in spreads if channels == 1 else (pixel, channel) == (channels, 1)
    return plane if is_packed and pixels * pixel <= row < 2**31 else plane.copy()

"""The formats in which cameras give frames, with OpenCV's array shapes, and their colours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import Error

# Of each format's array. A 4:2:0 frame has its chroma planes below its luma, in half as many rows again.
CHANNELS = {"rgb": 3, "bgr": 3, "grey": 1, "nv12": 1, "nv21": 1, "i420": 1, "yuyv": 2, "uyvy": 2, "rgbx": 4, "bgrx": 4}
LUMA = {"bt601": (0.299, 0.587, 0.114), "bt709": (0.2126, 0.7152, 0.0722)}
RANGES = ("limited", "full")
REGION = "region"  # the input that a model gains if its region is chosen at each run
YUV_BITS = 20

_CHROMA_PLANES = {"nv12": 1, "nv21": 1, "i420": 2}
_PUBLISHED_BT601 = 1.164, 1.596, -0.391, -0.813, 2.018  # to three places, as OpenCV and most others have them


@dataclass(frozen=True)
class FrameFormat:
    name: str
    matrix: str = "bt601"
    range: str = "limited"

    @classmethod
    def of(cls, metadata: Mapping[str, str], input_name: str) -> "FrameFormat | None":
        """If the model preprocesses this input."""
        name, matrix = metadata.get("frame_format", ""), metadata.get("frame_matrix", cls.matrix)
        is_known = name in CHANNELS and matrix in LUMA and metadata.get("preprocess") == input_name
        return cls(name, matrix, metadata.get("frame_range", cls.range)) if is_known else None

    def __str__(self) -> str:
        return self.name

    @property
    def metadata(self) -> dict[str, str]:
        colours = {"frame_matrix": self.matrix, "frame_range": self.range} if self.is_yuv else {}
        return {"frame_format": self.name} | colours

    @property
    def channels(self) -> int:
        return CHANNELS[self.name]

    @property
    def is_420(self) -> bool:
        return self.name in _CHROMA_PLANES

    @property
    def is_yuv(self) -> bool:
        return self.is_420 or self.channels == 2

    def shape(self, height: int, width: int) -> tuple[int, int, int]:
        return height * 3 // 2 if self.is_420 else height, width, self.channels

    def size(self, shape: Sequence[Any]) -> tuple[Any, Any]:
        """The picture's height and width."""
        return shape[0] // 3 * 2 if self.is_420 else shape[0], shape[1]

    @property
    def yuv_terms(self) -> tuple[int, ...]:
        """Black, and then in fixed point the factors of Y, of V in red, of U and V in green, and of U in blue."""
        red, green, blue = LUMA[self.matrix]
        luma, chroma = (1, 1) if self.range == "full" else (255 / 219, 255 / 224)
        v, u = 2 * (1 - red) * chroma, 2 * (1 - blue) * chroma
        exact = luma, v, -u * blue / green, -v * red / green, u
        factors = _PUBLISHED_BT601 if (self.matrix, self.range) == ("bt601", "limited") else exact
        return 0 if self.range == "full" else 16, *(round(factor * (1 << YUV_BITS)) for factor in factors)

    def yuv_to_rgb(self, frame: np.ndarray) -> np.ndarray:
        """Each pixel takes the chroma sample that it lies in."""
        black, of_y, red_v, green_u, green_v, blue_u = self.yuv_terms
        y, u, v = (plane.astype(np.int32) for plane in self._yuv_views(np.ascontiguousarray(frame)))
        u, v = ((plane - 128).repeat(1 + self.is_420, 0).repeat(2, 1) for plane in (u, v))
        luma = np.maximum(y - black, 0) * of_y + (1 << YUV_BITS - 1)
        colours = np.stack([luma + red_v * v, luma + green_u * u + green_v * v, luma + blue_u * u], 2)
        return (colours >> YUV_BITS).clip(0, 255).astype(np.uint8)

    def from_rgb(self, rgb: np.ndarray) -> np.ndarray:
        """What a colour camera would give. A side along which chroma is shared must be even."""
        height, width, _ = rgb.shape
        if not self.is_yuv:
            ordered = rgb[..., ::-1] if self.name.startswith("bgr") else rgb
            return ordered if self.channels == 3 else np.dstack([ordered, np.full((height, width), 255, np.uint8)])
        black, of_y, red_v, green_u, green_v, blue_u = self.yuv_terms
        to_rgb = np.array([[of_y, 0, red_v], [of_y, green_u, green_v], [of_y, blue_u, 0]]) / (1 << YUV_BITS)
        frame = np.empty(self.shape(height, width), np.uint8)
        rows = np.linalg.inv(to_rgb).astype(np.float32)
        for plane, factors, offset in zip(self._yuv_views(frame), rows, (black, 128, 128), strict=True):
            shared = (rgb @ factors).reshape(len(plane), height // len(plane), plane.shape[1], -1).mean((1, 3))
            plane[:] = np.rint(shared + offset).clip(0, 255)
        return frame

    def checked_planes(self, planes: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Each as [rows, pixels, channels], with no copy. Interleaved chroma may come as rows of bytes."""
        count = 1 + _CHROMA_PLANES.get(self.name, 0)
        if len(planes) != count:
            raise Error(f"a frame in {self} has {count} plane{'s' * (count > 1)}, not {len(planes)}")
        first, *chroma = (plane[..., None] if plane.ndim == 2 else plane for plane in planes)
        found = " and ".join(f"{plane.dtype}{list(plane.shape)}" for plane in planes)
        if any(plane.dtype != np.uint8 or plane.ndim != 3 for plane in (first, *chroma)):
            raise Error(f"the planes of a frame must be uint8 arrays of 2 or 3 axes, not {found}")
        if not chroma:
            return [first]
        height, width, channels = first.shape
        expected = height // 2, width // 2, 3 - len(chroma)
        allowed = expected, (height // 2, width // len(chroma), 1)
        if height % 2 or width % 2 or channels != 1 or any(plane.shape not in allowed for plane in chroma):
            raise Error(f"{self} needs luma with even sides, and chroma of half its height and width, not {found}")
        return [first, *(plane.reshape(expected) for plane in chroma)]

    def _yuv_views(self, frame: np.ndarray) -> list[np.ndarray]:
        """Y, U and V of a contiguous frame."""
        if not self.is_420:
            y, chroma = (frame[..., 0], frame[..., 1]) if self.name == "yuyv" else (frame[..., 1], frame[..., 0])
            return [y, chroma[:, ::2], chroma[:, 1::2]]
        height, width = self.size(frame.shape)
        y, chroma = frame[:height, :, 0], frame[height:, :, 0]
        if self.name == "i420":
            return [y, *chroma.reshape(2, height // 2, width // 2)]
        return [y, *[chroma[:, ::2], chroma[:, 1::2]][:: 1 if self.name == "nv12" else -1]]

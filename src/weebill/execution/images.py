"""Turns an image into an input, by the user's options, and says how."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from weebill.session import Port
from weebill.support.errors import Error
from weebill.support.formatting import shape_text
from weebill.support.frames import FrameFormat
from weebill.support.photos import read_photo

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_CHANNEL_AXES = {"chw": 0, "hwc": 2}


@dataclass
class ImageOptions:
    """As typed. An element is `(pixel - mean) * scale`."""

    mean: str | None = None
    scale: str | None = None
    bgr: bool = False
    layout: str | None = None

    @property
    def is_given(self) -> bool:
        return self.bgr or (self.mean, self.scale, self.layout) != (None, None, None)

    def check_used(self, files: list[str] | None, way_out: str) -> None:
        if not files and self.is_given:
            raise Error(f"--mean, --scale, --bgr and --layout apply to images: {way_out}")


def load_image(source: Path | Image.Image, name: str, port: Port, options: ImageOptions) -> tuple[np.ndarray, str]:
    """The array for the input `name`, and what was done to the image. A free height or width is the image's own."""
    layout = _layout(name, port, options.layout)
    sizes = list(port.shape[-3:])
    channels = sizes.pop(_CHANNEL_AXES[layout]) or 3
    image = read_photo(source, _MODES[channels])
    size = sizes[1] or image.width, sizes[0] or image.height
    resizing = "not resized" if size == image.size else "stretched to {}x{} (bilinear)".format(*size)
    pixels = np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BILINEAR)))
    colours = "grey" if channels == 1 else image.mode
    if options.bgr and channels > 1:
        pixels, colours = pixels[..., [2, 1, 0, 3][:channels]], colours.replace("RGB", "BGR")
    values, arithmetic = _elements(pixels, name, port, options)
    array = np.moveaxis(values, 2, _CHANNEL_AXES[layout])
    said = f"{image.width}x{image.height} image, {resizing}, {colours}, {layout.upper()}, {arithmetic}"
    return array[None] if len(port.shape) == 4 else array, said


def load_frame(source: Path | Image.Image, frame: FrameFormat, options: ImageOptions) -> tuple[Image.Image, np.ndarray]:
    """The upright photo, and its array for a model that preprocesses it. YUV loses an odd last row or column."""
    if options.is_given:
        raise Error("the model has its own preprocessing, so --mean, --scale, --bgr and --layout cannot apply")
    photo = read_photo(source, "RGB")
    if frame.name == "grey":
        return photo, np.asarray(photo.convert("L"))[..., None]
    if frame.is_yuv:
        width, height = (max(side // 2 * 2, 2) for side in photo.size)
        photo = photo.crop((0, 0, width, height if frame.is_420 else photo.height))
    return photo, frame.from_rgb(np.asarray(photo))


def _layout(name: str, port: Port, chosen: str | None) -> str:
    if chosen is not None and chosen.lower() not in _CHANNEL_AXES:
        raise Error(f"--layout must be chw or hwc, not {chosen!r}")
    shape, described = port.shape, f"input {name!r} has shape {shape_text(port.shape)}"
    if len(shape) < 3 or shape[:-3] not in ((), (1,), (None,)):
        raise Error(f"{described}, which is not that of one image: give it a .npy file")
    channels = {layout: shape[axis - 3] for layout, axis in _CHANNEL_AXES.items()}
    if chosen is not None:
        channels = {chosen.lower(): channels[chosen.lower()]}
    fitting = [layout for layout, count in channels.items() if count in _MODES]
    fitting = fitting or [layout for layout, count in channels.items() if count is None]
    if not fitting:
        raise Error(f"{described}, but an image has 1, 3 or 4 channels: give it a .npy file")
    if len(fitting) > 1:
        raise Error(f"{described}, so its channels could be first or last: give --layout chw or --layout hwc")
    return fitting[0]


def _elements(pixels: np.ndarray, name: str, port: Port, options: ImageOptions) -> tuple[np.ndarray, str]:
    if options.mean is None and options.scale is None:
        if port.dtype == np.int8:
            return (pixels ^ 128).view(np.int8), "pixel - 128 (no --mean or --scale)"
        return pixels.astype(port.dtype), "pixels from 0 to 255 (no --mean or --scale)"
    mean, scale = options.mean or "0", options.scale or "1"
    real = (pixels - _numbers("--mean", mean, pixels.shape[2])) * _numbers("--scale", scale, pixels.shape[2])
    said = f"(pixel - {mean}) * {scale}"
    if port.dtype.kind == "f":
        return real.astype(port.dtype), said
    if not port.scale:
        raise Error(f"input {name!r} is {port.dtype} and has no scale, so --mean and --scale cannot apply to it")
    limits = np.iinfo(port.dtype)
    codes = np.clip(np.rint(real / port.scale) + port.zero_point, limits.min, limits.max)
    return codes.astype(port.dtype), f"{said}, quantized with scale {port.scale:g} and zero point {port.zero_point}"


def _numbers(option: str, text: str, channels: int) -> np.ndarray:
    expected = f"{option} takes one number or one for each channel ({channels}), such as 127.5 or 1/255, not {text!r}"
    try:
        fractions = (part.partition("/") for part in text.split(","))
        numbers = np.array([float(top) / float(bottom if slash else 1) for top, slash, bottom in fractions])
    except (ValueError, ZeroDivisionError) as error:
        raise Error(expected) from error
    if len(numbers) not in (1, channels) or not np.isfinite(numbers).all():
        raise Error(expected)
    return numbers

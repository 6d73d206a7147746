"""Reads a photo, however it is stored, as the upright 8-bit picture that it shows."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from weebill.support.errors import Error, SampleError
from weebill.support.files import files_under
from weebill.support.limits import MAX_PIXELS

# HEIC is here so that a phone's photos are named as unreadable, and not passed over in silence.
PICTURE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".jp2", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".heic", ".heif"}
)

_SIGNED, _WHITE_IS_ZERO = 2, 0  # values of TIFF's tags
_NATIVE_ORDER = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}
_FLOAT_WHITES = 1, 255, 65535
_OVERSHOOT = 0.5  # the part of their range by which filtering may have pushed floats past black or white


def is_picture(path: Path) -> bool:
    """By its name, so that a damaged one is reported when it is read."""
    return path.suffix.lower() in PICTURE_SUFFIXES


def pictures_under(folder: Path) -> list[Path]:
    return list(filter(is_picture, files_under(folder)))


def read_photo(source: Path | Image.Image, mode: str = "RGB") -> Image.Image:
    """`mode` is L, RGB or RGBA."""
    with _opened(source) as image:
        return _converted(image, mode)


def read_levels(path: Path) -> np.ndarray:
    """The upright numbers of a map of classes: its greys, or its palette's indices."""
    with _opened(path) as image:
        levels = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
        if (
            image.mode == "F"
            or levels.min() < 0
            or (levels.shape[2] > 2 and (levels[..., 1:3] != levels[..., :1]).any())
        ):
            raise ValueError("its pixels must be the numbers of classes, so save it in grey or with a palette")
        return levels[..., 0].astype(np.uint16)


@contextmanager
def _opened(source: Path | Image.Image) -> Iterator[Image.Image]:
    name = source if isinstance(source, Path) else "the image"
    too_large = f"it is over the limit of {MAX_PIXELS} pixels"
    try:
        if isinstance(source, Image.Image):
            yield source
            return
        # Given a path, Pillow maps the file, and then scrambles a TIFF that lies on its side.
        with (
            source.open("rb") as file,
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
        ):
            image = Image.open(file)
            if image.width * image.height > MAX_PIXELS:
                raise SampleError(name, too_large)
            yield image
    except Image.DecompressionBombError as error:
        raise SampleError(name, too_large) from error
    except Image.UnidentifiedImageError as error:
        raise SampleError(name, "it is not an image") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise SampleError(name, getattr(error, "strerror", None) or str(error)) from error


def encode_photo(photo: Image.Image, path: Path) -> bytes:
    """The contents for a file of that name."""
    contents = io.BytesIO()
    try:
        photo.save(contents, Image.registered_extensions()[path.suffix.lower()])
    except (KeyError, OSError, ValueError) as error:
        raise Error(f"cannot write {path}: give it an image's ending, such as .png or .jpg") from error
    return contents.getvalue()


def _converted(image: Image.Image, mode: str) -> Image.Image:
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _mend_tiles(image)
    upright = ImageOps.exif_transpose(image)
    if image.mode[0] in "IF":  # Pillow narrows deep colour as it decodes, but would clip deep grey
        upright = Image.fromarray(_grey_bytes(np.asarray(upright), image))
    elif image.mode not in ("L", "RGB"):
        upright = upright.convert("RGBA")
    return upright.convert(mode)


def _mend_tiles(image: TiffImagePlugin.TiffImageFile) -> None:
    """Pillow takes planes of 16 bits for planes of 8, and swaps bytes that libtiff has swapped already."""
    mended = _NATIVE_ORDER if image.use_load_libtiff else {}
    if not image.use_load_libtiff and image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, [1])[0] == 16:
        order = "B" if image.tag_v2.prefix == TiffImagePlugin.MM else "L"
        mended = {band: f"{band};16{order}" for band in "RGBA"}
    for index, tile in enumerate(image.tile):
        if isinstance(tile.args, tuple) and tile.args[0] in mended:
            image.tile[index] = tile._replace(args=(mended[tile.args[0]], *tile.args[1:]))


def _grey_bytes(levels: np.ndarray, image: Image.Image) -> np.ndarray:
    tags = getattr(image, "tag_v2", {})
    grey = _from_floats(levels) if image.mode == "F" else _from_integers(levels, image)
    return 255 - grey if tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO else grey


def _from_integers(levels: np.ndarray, image: Image.Image) -> np.ndarray:
    """The highest eight bits, as Pillow and OpenCV take of deep colour."""
    bits, is_signed = 32, True
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        bits = image.tag_v2[TiffImagePlugin.BITSPERSAMPLE][0]
        is_signed = _SIGNED in image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, ())
    elif image.mode != "I" or image.format == "PPM":
        bits, is_signed = 16, False
    if is_signed and levels.min() < 0:
        raise ValueError("it has negative levels, so black is unknown: save it with unsigned levels of 8 or 16 bits")
    levels = levels.astype(np.uint32)
    used = bits - is_signed
    if bits == 32:  # mostly a container for narrower levels
        used = next(width for width in (8, 16, used) if int(levels.max()) < 1 << width)
    return (levels >> (used - 8)).astype(np.uint8)


def _from_floats(levels: np.ndarray) -> np.ndarray:
    """No file says which float is white, so it is the first of the usual ones that holds the levels."""
    low, high = levels.min(), levels.max()
    white = next((white for white in _FLOAT_WHITES if high <= white * (1 + _OVERSHOOT)), None)
    if white is None or low < -white * _OVERSHOOT:
        raise ValueError(
            f"its levels run from {low:g} to {high:g}: save it with levels from 0 to 1, or in 8 or 16 bits"
        )
    return np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8)

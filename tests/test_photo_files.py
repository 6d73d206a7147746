"""However a picture is stored, the commands and calibration see what they see of its 8-bit form."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support.vision_models import mirror, photo

import weebill
from weebill.quantizer.data import Samples

COLOUR = photo(6, 8)
GREY = COLOUR[..., 0]
TURNED_RIGHT = 6


def deep(levels, factor, dtype):
    return (levels.astype(np.float64) * factor).astype(dtype)


def tiff(levels, *, bits=None, planar=False, compressed=False, photometric=None, orientation=1):
    """Pillow writes few of TIFF's forms."""
    order, (height, width, depth) = ">" if levels.dtype.byteorder == ">" else "<", np.atleast_3d(levels).shape
    strips = [plane.tobytes() for plane in (np.moveaxis(levels, 2, 0) if planar else [levels])]
    if bits == 12:
        strips = [np.packbits(np.unpackbits(levels.astype(">u2")[..., None].view(np.uint8), -1)[..., 4:]).tobytes()]
    strips = [zlib.compress(strip) if compressed else strip for strip in strips]
    sizes = [len(strip) for strip in strips]
    tags = {
        256: [width],
        257: [height],
        258: [bits or 8 * levels.itemsize] * depth,
        259: [8 if compressed else 1],
        262: [1 + (depth == 3) if photometric is None else photometric],
        273: np.cumsum([8, *sizes[:-1]]).tolist(),
        274: [orientation],
        277: [depth],
        278: [height],
        279: sizes,
        284: [1 + planar],
        339: [1 + "uif".index(levels.dtype.kind)] * depth,
    }
    body, entries = b"".join(strips), b""
    for tag, values in tags.items():
        entries += struct.pack(f"{order}HHII", tag, 4, len(values), 8 + len(body) if values[1:] else values[0])
        body += struct.pack(f"{order}{len(values)}I", *values)
    head = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


def png16(levels):
    height, width, depth = np.atleast_3d(levels).shape
    rows = b"".join(b"\0" + row.tobytes() for row in deep(levels, 257, ">u2"))
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[depth], 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


FILES = {
    "grey png": (png16(GREY), GREY),
    "dark png": (png16(GREY // 128), GREY // 128),
    "grey png with alpha": (png16(COLOUR[..., :2]), GREY),
    "colour png": (png16(COLOUR), COLOUR),
    "colour png with alpha": (png16(np.dstack([COLOUR, GREY])), COLOUR),
    "pgm of 10 bits": (b"P5 8 6 1020\n" + deep(GREY, 4, ">u2").tobytes(), GREY),
    "little-endian": (tiff(deep(GREY, 257, "<u2")), GREY),
    "big-endian": (tiff(deep(GREY, 256, ">u2")), GREY),
    "12 bits": (tiff(deep(GREY, 16, "<u2"), bits=12), GREY),
    "white is zero": (tiff(deep(255 - GREY, 257, "<u2"), photometric=0), GREY),
    "turned": (tiff(deep(np.rot90(GREY), 257, "<u2"), orientation=TURNED_RIGHT), GREY),
    "signed": (tiff(deep(GREY, 128, ">i2"), compressed=True), GREY),
    "8 bits in 32": (tiff(deep(GREY, 1, "<i4")), GREY),
    "16 bits in 32": (tiff(deep(GREY, 257, ">i4"), compressed=True), GREY),
    "32 bits": (tiff(deep(GREY, 0x01010101, "<u4")), GREY),
    "floats to 1": (tiff(deep(GREY, 1 / 255, ">f4"), compressed=True), GREY),
    "floats to 255": (tiff(deep(GREY, 1, "<f4")), GREY),
    "floats to 65535": (tiff(deep(GREY, 257, "<f4")), GREY),
    "colour": (tiff(deep(COLOUR, 257, ">u2")), COLOUR),
    "planes": (tiff(deep(COLOUR, 257, "<u2"), planar=True), COLOUR),
    "big-endian planes": (tiff(deep(COLOUR, 256, ">u2"), planar=True), COLOUR),
}


def calibrated(data):
    (feed,) = Samples(data, mirror(1, 6, 8, 3), {"fit": "stretch"})
    return feed["x0"][0]


def in_colour(levels):
    return np.broadcast_to(np.atleast_3d(levels), COLOUR.shape)


@pytest.mark.parametrize("name", FILES)
def test_calibration_sees_the_8_bit_picture(name, tmp_path):
    contents, expected = FILES[name]
    (tmp_path / "picture").write_bytes(contents)
    np.testing.assert_array_equal(calibrated(tmp_path), in_colour(expected))
    with Image.open(io.BytesIO(contents)) as image:
        np.testing.assert_array_equal(calibrated(image), in_colour(expected))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["1", "P", "PA", "LA", "RGBA", "CMYK"])
def test_other_modes_give_their_colours(mode):
    image = Image.fromarray(COLOUR).convert(mode)
    expected = np.asarray(image.convert("RGB"))
    if mode == "P":
        image.info["transparency"] = bytes(range(256))
    np.testing.assert_array_equal(calibrated(image), expected)


@pytest.mark.parametrize("level", [np.float32("nan"), np.float32(1e9), np.float32(-1), np.int32(-1)])
def test_levels_with_no_known_black_and_white_are_refused(level):
    with pytest.raises(weebill.Error, match="save it with"):
        calibrated(Image.fromarray(np.full((6, 8), level)))

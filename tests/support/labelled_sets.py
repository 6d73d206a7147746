"""Writes small labelled sets."""

import json
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

HEIGHT, WIDTH = SIZE = 20, 40


def write(files, folder="."):
    """Each is text, bytes, a dict for JSON, an array or an Image for a picture, or None for a plain picture."""
    for name, contents in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        contents = np.zeros((*SIZE, 3), np.uint8) if contents is None else contents
        contents = json.dumps(contents) if isinstance(contents, dict) else contents
        if isinstance(contents, str | bytes):
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        else:
            (contents if isinstance(contents, Image.Image) else Image.fromarray(contents)).save(path)


def write_turned(path, pixels, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif)


def coco(*annotations, pictures=("a.png",), categories=None):
    categories = categories or {18: "dog", 3: "cat"}
    usual = {"image_id": 7, "category_id": 18, "bbox": [10, 5, 20, 10]}
    return {
        "images": [{"id": 7 + i, "file_name": x, "width": WIDTH, "height": HEIGHT} for i, x in enumerate(pictures)],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
        "annotations": [usual | row for row in annotations],
    }

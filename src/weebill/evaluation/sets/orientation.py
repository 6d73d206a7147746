"""Some tools label a photo as it is stored, and pass over the turn that its EXIF asks for."""

from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from weebill.evaluation.sets.labelled import Size
from weebill.support.errors import Error

# EXIF's orientations that swap the axes, and whether each then mirrors the upright x and the upright y.
_MIRRORS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


class Turn:
    """From labels that were made at one size to the upright picture, which the model sees."""

    def __init__(self, picture: Path, labels: object, labelled: Size, upright: Size | None) -> None:
        self._mirrors, self._upright = None, upright or labelled
        if labelled == self._upright:
            return
        with Image.open(picture) as image:
            self._mirrors = _MIRRORS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
        if not self._mirrors or labelled[::-1] != upright:
            sizes = [f"{width}x{height}" for height, width in (self._upright, labelled)]
            raise Error(f"{picture} is {sizes[0]}, but its labels in {labels} are for {sizes[1]}")

    def __bool__(self) -> bool:
        return self._mirrors is not None

    def pixels(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array.T, tuple(np.flatnonzero(self._mirrors[::-1]))) if self._mirrors else array

    def points(self, points: np.ndarray) -> np.ndarray:
        """[..., x and y]"""
        if not self._mirrors:
            return points
        return np.where(self._mirrors, np.subtract(self._upright[::-1], points[..., ::-1]), points[..., ::-1])

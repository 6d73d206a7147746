"""From a photo to a model's input, by the operation that does it on the device."""

from dataclasses import replace

import numpy as np
from PIL import Image

from weebill.ir.graph import Graph
from weebill.session import Session
from weebill.support.frames import FrameFormat
from weebill.support.options import Options
from weebill.support.photos import read_photo
from weebill.vision.fitting import fixed_region
from weebill.vision.preprocess import options_for, preprocessing_alone


class Preprocessor:
    """`options` are those of `compile`'s `preprocess`."""

    def __init__(self, options: Options, graph: Graph) -> None:
        self._graph, self._options = graph, options_for(graph, options)
        self._sessions: dict[tuple[str, bool], Session] = {}
        self._session(self._options.frame, has_region=False)  # so that wrong options fail before any data is read

    @property
    def channels(self) -> set[int]:
        """Those that an array may have."""
        return {1, 3, 4, self._options.format.channels}

    def photo(self, photo: Image.Image) -> np.ndarray:
        upright = read_photo(photo, "L" if self._options.frame == "grey" else "RGB")
        return self._run("rgb", np.asarray(upright.convert("RGB")))

    def array(self, pixels: np.ndarray) -> np.ndarray:
        """A frame as the device gets it, or else a photo in grey, RGB or RGBA."""
        if pixels.shape[2] == self._options.format.channels:
            return self._run(self._options.frame, pixels)
        return self.photo(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))

    def _run(self, frame: str, pixels: np.ndarray) -> np.ndarray:
        """A fixed region applies to the pictures that hold it. Any other is taken whole."""
        top, left, height, width = fixed_region(self._options) or (0, 0, 0, 0)
        rows, columns = FrameFormat(frame).size(pixels.shape)
        has_region = 0 < top + height <= rows and left + width <= columns
        return self._session(frame, has_region).run({"frame": pixels})["input"]

    def _session(self, frame: str, has_region: bool) -> Session:
        if (frame, has_region) not in self._sessions:
            options = replace(self._options, frame=frame, region=self._options.region if has_region else None)
            self._sessions[frame, has_region] = Session(preprocessing_alone(self._graph, options), threads=1)
        return self._sessions[frame, has_region]

"""From a photo to a model's input, by the operation that does it on the device."""

from dataclasses import replace

import numpy as np
from PIL import Image

from weebill.ir.graph import Graph
from weebill.ir.ops.image import CHANNELS
from weebill.session import Session
from weebill.support.photos import read_photo
from weebill.vision.options import Options, Preprocess
from weebill.vision.preprocess import preprocessing_alone


class Preprocessor:
    """`options` are those of `compile`'s `preprocess`."""

    def __init__(self, options: Options, graph: Graph) -> None:
        self._options = Preprocess.parse(options)
        self._sessions = {
            frame: Session(preprocessing_alone(graph, replace(self._options, frame=frame)), threads=1)
            for frame in {self._options.frame, "rgb"}
        }

    def photo(self, photo: Image.Image) -> np.ndarray:
        upright = read_photo(photo, "L" if self._options.frame == "grey" else "RGB")
        return self._run("rgb", np.asarray(upright.convert("RGB")))

    def array(self, pixels: np.ndarray) -> np.ndarray:
        """A frame as the device gets it, or else a photo in grey, RGB or RGBA."""
        if pixels.shape[2] == CHANNELS[self._options.frame]:
            return self._run(self._options.frame, pixels)
        return self.photo(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))

    def _run(self, frame: str, pixels: np.ndarray) -> np.ndarray:
        return self._sessions[frame].run({"frame": pixels})["input"]

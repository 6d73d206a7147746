"""From a photo to a model's input, by the same operations as on the device."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from weebill.graph import Graph, Value, dims
from weebill.ops.builder import Builder
from weebill.session import Session
from weebill.vision.extension import chosen_input
from weebill.vision.options import Options, Preprocess
from weebill.vision.preprocess import canvas_shape, network_input


class Preprocessor:
    def __init__(self, given: Options, graph: Graph) -> None:
        options = replace(Preprocess.parse(given), frame="rgb")  # photos are decoded here, whatever the camera gives
        x, b = chosen_input(graph, options.input), Builder()
        frame = b.input("frame", np.uint8, (dims.symbol("height"), dims.symbol("width"), 3))
        pinned = Value(x.name, x.dtype, canvas_shape(graph, options), quantization=x.quantization)
        self._session = Session(b.finish({"input": network_input(b, frame, pinned, options)}), 1)

    def __call__(self, photo: Image.Image) -> np.ndarray:
        return self._session.run({"frame": np.asarray(ImageOps.exif_transpose(photo).convert("RGB"))})["input"]

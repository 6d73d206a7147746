"""Where a frame lies on the network's input, so that results can be given in the frame's pixels."""

import re
from typing import NamedTuple

from weebill.ir import ops
from weebill.ir.graph import Graph, Shape
from weebill.support.errors import Error
from weebill.vision.preprocess import ImageInput

CANVAS_NOTE = "network_size"  # in a decoder's metadata: the HEIGHTxWIDTH of its network's input


class Placement(NamedTuple):
    """The photo's region of size `extent` at `origin` was resized to `scaled`, and put on the canvas at `corner`.

    Each is a height and a width. If the region is an input, the data decides all but the first two.
    """

    canvas: Shape
    photo: Shape
    scaled: Shape
    corner: Shape
    origin: Shape
    extent: Shape


def find_placement(graph: Graph) -> Placement:
    """Without preprocessing, the network's input is the photo."""
    for node in graph.nodes:
        if isinstance(op := node.op, ops.FitImage):
            photo = op.format.size(node.inputs[0].shape)
            return Placement(op.size, photo, op.scaled, op.corner, op.region[:2] or (0, 0), op.region[2:] or photo)
    if noted := re.fullmatch(r"([1-9][0-9]{0,8})x([1-9][0-9]{0,8})", graph.metadata.get(CANVAS_NOTE, "")):
        size: Shape = tuple(map(int, noted.groups()))
    elif len(graph.inputs) == 1:
        size = ImageInput.of(graph.inputs[0]).size
    else:
        raise Error(f"postprocess needs to know the image, but the model has {len(graph.inputs)} inputs")
    return Placement(size, size, size, (0, 0), (0, 0), size)

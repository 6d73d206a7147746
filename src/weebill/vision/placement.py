"""Where a frame lies on the network's input, so that results can be given in the frame's pixels."""

from typing import NamedTuple

from weebill.ir import ops
from weebill.ir.graph import Graph, Shape
from weebill.ir.ops.image import frame_size
from weebill.support.errors import Error
from weebill.vision.preprocess import ImageInput


class Placement(NamedTuple):
    """Where the photo lies on the canvas. Each is a height and a width."""

    canvas: Shape
    photo: Shape
    scaled: Shape
    corner: Shape


def find_placement(graph: Graph) -> Placement:
    """Without preprocessing, the network's input is the photo."""
    for node in graph.nodes:
        if isinstance(op := node.op, ops.FitImage):
            return Placement(op.size, frame_size(op.frame, node.inputs[0]), op.scaled, op.corner)
    if len(graph.inputs) != 1:
        raise Error(f"postprocess needs to know the image, but the model has {len(graph.inputs)} inputs")
    size = ImageInput.of(graph.inputs[0]).size
    return Placement(size, size, size, (0, 0))

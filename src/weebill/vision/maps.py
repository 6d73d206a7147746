"""From a network's picture to one of the frame's size: a class, or a depth, for each pixel."""

import math

import numpy as np

from weebill.formats.movement import pad
from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Graph, Value, dims
from weebill.ir.ops.dtypes import BOOL, FLOAT32, INT32, limits
from weebill.passes.match import clamp_behind, made_by, mapped
from weebill.support.errors import Error
from weebill.vision.extension import Extension, chosen_output, with_names, with_settings, without_batch
from weebill.vision.geometry import Geometry
from weebill.vision.origins import origin, squashes
from weebill.vision.pictures import channels_last, is_channels_first
from weebill.vision.placement import find_placement
from weebill.vision.postprocess_options import Postprocess, setting

_CLASS = np.dtype(np.uint16)
_SLACK = 0.02  # by which a quantized probability's range may pass 0 and 1


def add_class_map(graph: Graph, options: Postprocess, names: list[str]) -> Graph:
    """The output `class_map` has a class for each pixel of the frame."""
    b = Extension(graph, "postprocess")
    geometry = Geometry(b, find_placement(graph))
    name, y, picture = _picture(b, geometry, options)
    channels = dims.as_int(picture.shape[2])
    holds_classes = channels == 1 and _holds_classes(y)
    if options.threshold != Postprocess.threshold and (channels > 1 or holds_classes):
        raise Error(f"postprocess: threshold is for a mask of one channel of scores, which output {name!r} is not")
    names = ["background", *names] if len(names) == channels == 1 else names
    if names and not holds_classes and len(names) != max(channels, 2):
        raise Error(f"there are {len(names)} labels, but output {name!r} has {max(channels, 2)} classes")
    if channels > limits(_CLASS)[1]:
        raise Error(f"output {name!r} has {channels} classes, and a class map holds {limits(_CLASS)[1]}")
    if holds_classes:
        result = _nearest(b, geometry, b.real(picture, y.quantization) if y.quantization else picture)
    elif channels > 2:
        result = _nearest(b, geometry, _best_classes(b, geometry, picture, y))
    else:
        scores = b.real(picture, y.quantization)
        scores = b.map("sub", scores, _threshold(name, y, options)) if channels == 1 else scores
        weights = b.constant([[-1, 1][-channels:]], FLOAT32)
        box = geometry.boxes_within_frame(b.constant([[0, 0, np.inf, np.inf]], FLOAT32), only_seen=True)
        result = b.add(ops.Masks(geometry.frame_size, "map"), scores, weights, box, geometry.grid(scores.shape[:2]))
    classes = len(names) or (None if holds_classes else max(channels, 2))
    return with_settings(with_names(b.extended(class_map=result), names), classes=classes)


def add_depth(graph: Graph, options: Postprocess, names: list[str]) -> Graph:
    """The output `depth` has the network's number for each pixel of the frame."""
    b = Extension(graph, "postprocess")
    geometry = Geometry(b, find_placement(graph))
    name, y, picture = _picture(b, geometry, options)
    if picture.shape[2] != 1:
        raise Error(f"output {name!r} has shape {list(y.shape)}, but a depth map has one channel")
    depth = Term(b, pad(b, b.select(b.real(picture, y.quantization), 2, 0), [(0, 1), (0, 1)]))
    for axis in (1, 0):
        size = picture.shape[axis]
        places, is_seen = geometry.places(axis, size, aligns_corners=True)
        low, high = (depth.take(axis, places.map(side).where(is_seen, size).cast(INT32)) for side in ("floor", "ceil"))
        part = places - places.map("floor")
        depth = low + (high - low) * (part if axis else part.reshape((*part.value.shape, 1)))
    return b.extended(depth=depth.value)


def _picture(b: Extension, geometry: Geometry, options: Postprocess) -> tuple[str, Value, Value]:
    """The output's name, the output, and the same as [height, width, channels]."""
    name, y = chosen_output(b.old, options.output)
    shape = without_batch(name, y, 3)
    if len(shape) >= 2 and 0 not in shape:
        picture = channels_last(b, y, is_channels_first(y, geometry.canvas_size, options.layout))
        if dims.is_static(picture.shape[2:]) and 1 not in picture.shape[:2]:
            return name, y, picture
    raise Error(f"output {name!r} has shape {list(y.shape)}, but a map has a height, a width and fixed channels")


def _holds_classes(y: Value) -> bool:
    source = origin(y, ops.Resize)
    chosen = made_by(source, ops.Reduce)
    is_whole = y.dtype.kind != "f" and not y.quantization
    return is_whole or source.dtype == BOOL or bool(chosen and chosen.op.function.startswith("arg"))


def _threshold(name: str, y: Value, options: Postprocess) -> float:
    """The option is a probability, and the output may be its logit."""
    are_logits = _are_logits(y) if options.logits is None else options.logits
    if are_logits is None:
        raise Error(
            f"nothing tells whether output {name!r} holds probabilities or logits: give "
            f"{setting(options.preset, logits=False)}, or logits=true"
        )
    if not are_logits:
        return options.threshold
    probability = min(max(options.threshold, 1e-30), 1 - 1e-16)
    return math.log(probability / (1 - probability))


def _are_logits(y: Value) -> bool | None:
    source = origin(y, ops.Resize)
    if squashes(source) or clamp_behind(source)[1:3] == (0, 1):
        return False
    if codes := y.quantization:
        low, high = ((code - codes.zero) * codes.scale for code in limits(y.dtype))
        return not (low >= -_SLACK and high <= 1 + _SLACK)
    layer = mapped(source, "add")
    terms = [origin(x, ops.Resize) for x in layer.inputs if x.data is None] if layer else [source]
    return True if all(made_by(x, ops.Convolution) for x in terms) else None


def _best_classes(b: Extension, geometry: Geometry, scores: Value, y: Value) -> Value:
    """Scores that are coarser than the canvas are interpolated to it first."""
    size, canvas = scores.shape[:2], geometry.canvas_size
    is_fixed = dims.is_static((*size, *canvas))
    if dims.as_int(dims.product(size) - dims.product(canvas)) < 0 if is_fixed else size != canvas:
        resize = ops.Resize(canvas, "linear", "half_pixel")
        scores = b.select(b.add(resize, b.with_rank(b.real(scores, y.quantization), 4)), 0, 0)
    return b.reduce("argmax", b.cast(scores, FLOAT32) if scores.dtype.kind in "fb" else scores, [2])


def _nearest(b: Extension, geometry: Geometry, classes: Value) -> Value:
    """From [height, width, 1]. What the network did not see is read from a row and a column of zeros."""
    result = Term(b, pad(b, b.cast(b.select(classes, 2, 0), _CLASS), [(0, 1), (0, 1)]))
    for axis in (1, 0):
        places, is_seen = geometry.places(axis, classes.shape[axis])
        result = result.take(axis, (places + 0.5).where(is_seen, classes.shape[axis]).cast(INT32))
    return result.value

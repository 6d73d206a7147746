"""Puts before a network the nodes that make its input from a frame."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weebill.formats.size_hints import at_hints
from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BYTES, FLOAT32, UINT8, limits
from weebill.ir.ops.image import CHANNELS, frame_size
from weebill.support.errors import Error
from weebill.vision.extension import Extension, chosen_input
from weebill.vision.options import Preprocess, Shapes

_SLACK = 0.1  # the part of a preset's range that calibration may have cut off at each end


@dataclass(frozen=True)
class ImageInput:
    """How a network's input holds an image."""

    channels_first: bool
    channels: Dim
    size: tuple[Dim, ...]

    @classmethod
    def of(cls, x: Value, layout: str | None = None) -> "ImageInput":
        if x.rank not in (3, 4) or (x.rank == 4 and x.shape[0] != 1 and dims.is_static(x.shape[:1])):
            raise Error(f"input {x} is not one image")
        options = {"chw": cls(True, x.shape[-3], x.shape[-2:]), "hwc": cls(False, x.shape[-1], x.shape[-3:-1])}
        allowed = [options[layout]] if layout else list(options.values())
        fitting = [option for option in allowed if option.channels in (1, 3)]
        fitting = fitting or [option for option in allowed if isinstance(option.channels, dims.Expr)][:1]
        if not fitting:
            raise Error(f"input {x} is not an image of 1 or 3 channels")
        if len(fitting) > 1:
            raise Error(f"the channels of input {x} could be first or last: set the option layout to chw or hwc")
        return fitting[0]


def split_shapes(shapes: Shapes, options: Preprocess) -> tuple[Shapes, Shapes]:
    """Those that are of a frame, and those that are of the network's own inputs."""
    frames = {
        name: shape
        for name, shape in shapes.items()
        if options.input in (None, name) and np.shape(shape) == (3,) and shape[2] in (1, 3)
    }
    return frames, {name: shape for name, shape in shapes.items() if name not in frames}


def canvas_shape(graph: Graph, options: Preprocess) -> tuple[int, ...]:
    """The shape that the network's input takes, with its free sizes settled."""
    x = chosen_input(graph, options.input)
    image = ImageInput.of(x, options.layout)
    size: Any = tuple(map(at_hints, image.size))
    if options.size is not None:
        size = tuple(np.broadcast_to(options.size, 2).tolist())
    if not dims.is_static(size):
        raise Error(f"input {x} has free sizes, so preprocess needs the option size, as in size=640")
    if any(own != side and dims.is_static([own]) for own, side in zip(image.size, size, strict=True)):
        raise Error(f"preprocess: size is {list(size)}, but the network's input is {x}")
    channels = image.channels if isinstance(image.channels, int) else 3
    return (1,) * (x.rank - 3) + ((channels, *size) if image.channels_first else (*size, channels))


def pinned_shape(graph: Graph, options: Preprocess) -> Shapes:
    """What to read the model with once more, if its input has free sizes."""
    x, shape = chosen_input(graph, options.input), canvas_shape(graph, options)
    return {} if shape == x.shape else {x.name: shape}


def add_preprocessing(graph: Graph, options: Preprocess, frames: Shapes) -> Graph:
    """The input keeps its name, and becomes a frame. `frames` may pin its sizes."""
    x = chosen_input(graph, options.input)
    if not dims.is_static(x.shape):
        raise Error(f"preprocess needs fixed sizes, but the graph's input is {x}")
    if others := frames.keys() - {x.name}:
        raise Error(f"shapes names {min(others)!r}, but the frame is the input {x.name!r}")
    b = Extension(graph, "preprocess")
    frame = _frame(b, x.name, options, frames)
    prepared = _network_input(b, frame, x, options)

    def new(value: Value) -> Value:
        return prepared if value is x else b.new(value)

    for node in graph.nodes:
        b.replace(node, b.keep(node, [new(value) for value in node.inputs]), [])
    return replace(
        b.result(new),
        inputs=[frame if value is x else value for value in graph.inputs],
        conditions=[*graph.conditions, *b.check.undecided.values()],
        metadata=graph.metadata | {"preprocess": x.name, "frame_format": options.frame},
    )


def preprocessing_alone(graph: Graph, options: Preprocess) -> Graph:
    """From `frame` to `input`, which is what the graph takes."""
    b, x = Builder(), replace(chosen_input(graph, options.input), shape=canvas_shape(graph, options))
    return b.finish({"input": _network_input(b, _frame(b, "frame", options, {}), x, options)})


def _frame(b: Builder, name: str, options: Preprocess, frames: Shapes) -> Value:
    channels = CHANNELS[options.frame]
    *sides, given = frames.get(name, ("frame_height", "frame_width", channels))
    holds = all(isinstance(side, str) or (isinstance(side, int | np.integer) and side > 0) for side in sides)
    if given != channels or not holds:
        raise Error(f"a frame in {options.frame} has the shape [height, width, {channels}], not {list(frames[name])}")
    return b.input(name, UINT8, [*(dims.symbol(side) if isinstance(side, str) else side for side in sides), channels])


def _network_input(b: Builder, frame: Value, x: Value, options: Preprocess) -> Value:
    """A value that can stand for `x`, whose sizes are fixed."""
    image = ImageInput.of(x, options.layout)
    height, width = map(dims.as_int, image.size)
    scaled = _scaled(frame_size(options.frame, frame), (height, width), options)
    corner = (height - scaled[0]) // 2, (width - scaled[1]) // 2
    colours = "grey" if image.channels == 1 else options.order
    canvas = b.add(ops.FitImage(options.frame, colours, (height, width), scaled, corner, int(options.fill)), frame)
    elements = _elements(b, canvas, x, options)
    result = b.reshape(b.move_axis(elements, 3, 1) if image.channels_first else elements, x.shape)
    elements.quantization = result.quantization = x.quantization
    return result


def _scaled(frame: tuple[Dim, Dim], canvas: tuple[int, int], options: Preprocess) -> tuple[Dim, Dim]:
    if options.fit == "stretch":
        return canvas
    pick, part = (dims.maximum, options.crop) if options.fit == "crop" else (dims.minimum, 1)
    target = [round(side / part) for side in canvas]

    def side(own: int, other: int) -> Dim:
        # What it comes to, rounded, if the other side meets its target.
        following = (2 * frame[own] * target[other] + frame[other]) // dims.maximum(2 * frame[other], 1)
        return dims.maximum(pick(following, target[own]), 1)

    return side(0, 1), side(1, 0)


def _elements(b: Builder, canvas: Value, x: Value, options: Preprocess) -> Value:
    mean, scale = _normalization(options, dims.as_int(canvas.shape[3]))
    if x.dtype in BYTES and options.mean is None and options.scale is None and not _can_hold(x, mean, scale):
        codes = (np.arange(256) + limits(x.dtype)[0]).astype(x.dtype)
        return b.add(ops.Table(codes), canvas)
    real = b.map("mul", b.map("sub", b.cast(canvas, FLOAT32), mean), scale)
    if x.dtype.kind == "f":
        return b.cast(real, x.dtype)
    if not x.quantization and options.mean is None and options.scale is None:
        return b.cast(canvas, x.dtype)
    if not x.quantization:
        raise Error(f"input {x} has no scale of its own, so a mean and a scale cannot apply to it")
    step, zero = b.constant(x.quantization.scale, FLOAT32), b.constant(x.quantization.zero, x.dtype)
    return b.add(ops.Quantize(), real, step, zero)


def _normalization(options: Preprocess, channels: int) -> list[np.ndarray]:
    results = []
    for name, preset in zip(("mean", "scale"), options.normalizations[options.preset], strict=True):
        preset = np.mean(preset) if channels == 1 else np.flip(preset) if options.order == "bgr" else preset
        numbers = np.array(preset if getattr(options, name) is None else getattr(options, name), np.float32)
        if numbers.size not in (1, channels):
            raise Error(f"preprocess: {name} has {numbers.size} numbers, but the network takes {channels} channels")
        results.append(numbers.reshape(()) if numbers.size == 1 else numbers)
    return results


def _can_hold(x: Value, mean: np.ndarray, scale: np.ndarray) -> bool:
    """Whether a quantized input's range takes the pixels so normalized. If not, the model was made for other ones."""
    if not x.quantization:
        return False
    low, high = ((code - x.quantization.zero) * x.quantization.scale for code in limits(x.dtype))
    dark, light = ((255 * part - mean) * scale for part in (_SLACK, 1 - _SLACK))
    return bool(low <= dark.min() and light.max() <= high)

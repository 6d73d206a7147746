"""Puts before a network the nodes that make its input from a frame."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weebill.formats.size_hints import at_hints
from weebill.ir import ops
from weebill.ir.graph import Dim, Graph, Shape, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BYTES, FLOAT32, UINT8, limits
from weebill.support.errors import Error
from weebill.support.frames import CHANNELS, REGION
from weebill.support.options import Options
from weebill.vision import ultralytics
from weebill.vision.extension import Extension, chosen_input
from weebill.vision.fitting import centred, fixed_region, region_in, scaled_size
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


def load_with_preprocessing(load: Callable[[Shapes], Graph], shapes: Shapes, given: Options) -> Graph:
    """The graph that `load` gives, with a frame for its input. `shapes` may pin the frame's sizes."""
    frames, shapes = _split_shapes(shapes, Preprocess.parse(given))
    graph = load(shapes)
    options = options_for(graph, given)
    _warn_of_unused(given, options)
    x = chosen_input(graph, options.input)
    if others := frames.keys() - {x.name}:
        raise Error(f"shapes names {min(others)!r}, but the frame is the input {x.name!r}")
    frame = _frame_shape(options, frames.get(x.name))
    if (shape := _canvas_shape(graph, options, frame)) != x.shape:
        graph = load({**shapes, x.name: shape})
    return _add_preprocessing(graph, options, frame)


def _warn_of_unused(given: Options, options: Preprocess) -> None:
    needs = {} if options.fit == "crop" else {"crop": "fit=crop"}
    needs |= {} if options.format.is_yuv else dict.fromkeys(("matrix", "range"), "a YUV frame, such as frame=nv12")
    for key, need in needs.items():
        if isinstance(given, Mapping) and given.get(key) is not None:
            warnings.warn(f"preprocess: {key} has no effect without {need}", stacklevel=1)


def options_for(graph: Graph, given: Options) -> Preprocess:
    """What the user leaves open, the `yolo` preset settles as the model's own predictor does."""
    options = Preprocess.parse(given)
    if options.preset != "yolo":
        return options
    defaults = ultralytics.predictor_options(graph.metadata)
    if _is_dynamic(ImageInput.of(chosen_input(graph, options.input), options.layout)):
        defaults["size"] = ultralytics.exported_size(graph.metadata)
    chosen = {key for key, value in given.items() if value is not None} if isinstance(given, Mapping) else set()
    return replace(options, **{key: value for key, value in defaults.items() if key not in chosen})


def preprocessing_alone(graph: Graph, options: Preprocess) -> Graph:
    """From `frame` to `input`, which is what the graph takes."""
    b, shape = Builder(), _frame_shape(options, None)
    x = replace(chosen_input(graph, options.input), shape=_canvas_shape(graph, options, shape))
    return b.finish({"input": _network_input(b, b.input("frame", UINT8, shape), fixed_region(options), x, options)})


def _split_shapes(shapes: Shapes, options: Preprocess) -> tuple[Shapes, Shapes]:
    """Those that are of a frame, and those that are of the network's own inputs."""
    frames = {
        name: shape
        for name, shape in shapes.items()
        if options.input in (None, name) and np.shape(shape) == (3,) and shape[2] in CHANNELS.values()
    }
    return frames, {name: shape for name, shape in shapes.items() if name not in frames}


def _frame_shape(options: Preprocess, pinned: Sequence[int | str] | None) -> Shape:
    channels = options.format.channels
    *sides, given = shape = ("frame_height", "frame_width", channels) if pinned is None else pinned
    holds = all(isinstance(side, str) or (isinstance(side, int | np.integer) and side > 0) for side in sides)
    if given != channels or not holds:
        rows = "height * 3 / 2" if options.format.is_420 else "height"
        raise Error(f"a frame in {options.frame} has the shape [{rows}, width, {channels}], not {list(shape)}")
    return (*(dims.symbol(side) if isinstance(side, str) else int(side) for side in sides), channels)


def _is_dynamic(image: ImageInput) -> bool:
    return not dims.is_static(map(at_hints, image.size))


def _target(options: Preprocess, otherwise: Any) -> Any:
    """The height and the width into which a frame is fitted."""
    return otherwise if options.size is None else tuple(np.broadcast_to(options.size, 2).tolist())


def _canvas_shape(graph: Graph, options: Preprocess, frame: Shape) -> tuple[int, ...]:
    """The shape that the network's input takes, with its free sizes settled."""
    x = chosen_input(graph, options.input)
    image = ImageInput.of(x, options.layout)
    size = _target(options, tuple(map(at_hints, image.size)))
    if not dims.is_static(size):
        raise Error(f"input {x} has free sizes, so preprocess needs the option size, as in size=640")
    if any(own != side and dims.is_static([own]) for own, side in zip(image.size, size, strict=True)):
        raise Error(f"preprocess: size is {list(size)}, but the network's input is {x}")
    picture: Any = fixed_region(options)[2:] or options.format.size(frame)
    is_free = all(isinstance(at_hints(side), dims.Expr) for side in image.size) and not options.takes_region
    if (options.preset, options.fit) == ("yolo", "letterbox") and is_free and dims.is_static(picture):
        scaled = tuple(map(dims.as_int, scaled_size(picture, size, options)))
        size = ultralytics.least_rectangle(scaled, size, graph.metadata)
    channels = image.channels if isinstance(image.channels, int) else 3
    return (1,) * (x.rank - 3) + ((channels, *size) if image.channels_first else (*size, channels))


def _add_preprocessing(graph: Graph, options: Preprocess, shape: Shape) -> Graph:
    """The input keeps its name, and becomes a frame."""
    x = chosen_input(graph, options.input)
    if not dims.is_static(x.shape):
        raise Error(f"preprocess needs fixed sizes, but the graph's input is {x}")
    if options.takes_region and any(value.name == REGION for value in graph.inputs):
        raise Error(f"region=input adds an input named {REGION!r}, but the model has one")
    b = Extension(graph, "preprocess")
    frame = b.input(x.name, UINT8, shape)
    boxes = [b.input(REGION, FLOAT32, [4])] if options.takes_region else []
    region = region_in(b, boxes[0], options.format.size(shape)) if boxes else fixed_region(options)
    prepared = _network_input(b, frame, region, x, options)
    region_note = {"frame_region": ",".join(map(str, options.region))} if fixed_region(options) else {}

    def new(value: Value) -> Value:
        return prepared if value is x else b.new(value)

    for node in graph.nodes:
        b.replace(node, b.keep(node, [new(value) for value in node.inputs]), [])
    return replace(
        b.result(new),
        inputs=[*(frame if value is x else value for value in graph.inputs), *boxes],
        conditions=[*graph.conditions, *b.check.undecided.values()],
        metadata=graph.metadata | {"preprocess": x.name} | options.format.metadata | region_note,
    )


def _network_input(b: Builder, frame: Value, region: Shape, x: Value, options: Preprocess) -> Value:
    """A value that can stand for `x`, whose sizes are fixed."""
    image = ImageInput.of(x, options.layout)
    height, width = map(dims.as_int, image.size)
    picture: Any = region[2:] or options.format.size(frame.shape)
    scaled = scaled_size(picture, _target(options, (height, width)), options)
    op = ops.FitImage(
        frame=options.frame,
        colours="grey" if image.channels == 1 else options.order,
        size=(height, width),
        scaled=scaled,
        corner=centred(scaled, (height, width), options),
        fill=int(options.fill),
        antialias=options.filter == "pillow",
        region=region,
    )
    canvas = b.add(replace(op, matrix=options.matrix, range=options.range) if options.format.is_yuv else op, frame)
    elements = _elements(b, canvas, x, options)
    result = b.reshape(b.move_axis(elements, 3, 1) if image.channels_first else elements, x.shape)
    elements.quantization = result.quantization = x.quantization
    return result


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

"""Sliding windows, which TFLite pads in only two ways; pooling; and resizing."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from tflite import Padding

from weebill.backends.tflite.emitter import Emitter, writes
from weebill.backends.tflite.movement import padded, sliced
from weebill.backends.tflite.tensors import constant
from weebill.formats.terms import Term, along
from weebill.formats.tflite.spatial import nearest_indices
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT32, QUANTIZED, limits
from weebill.ir.ops.window import on_every_axis, same_pads
from weebill.passes.integer.match import codes_behind
from weebill.passes.match import always_sees_input, clamp_behind
from weebill.support.errors import UnsupportedError

_COORDINATES = {"asymmetric": (False, False), "half_pixel": (False, True), "align_corners": (True, False)}


class Geometry(NamedTuple):
    """Of a window on images. One with fewer than two axes gets axes of size 1 before its own."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: list[list[int]]

    @classmethod
    def of(cls, op: ops.Window, kernel: tuple[int, ...]) -> "Geometry":
        kernel = (1,) * (2 - len(kernel)) + kernel
        ones = (1,) * (len(kernel) - len(op.strides))
        pads = [[0, 0]] * len(ones) + [list(map(dims.as_int, pair)) for pair in op.pads]
        return cls(kernel, ones + op.strides, ones + op.dilations, pads)

    @property
    def every_pad(self) -> list[list[int]]:
        return [[0, 0], *self.pads, [0, 0]]

    @property
    def options(self) -> dict[str, int]:
        axes = list(zip("DHW"[-len(self.kernel) :], self.strides, self.dilations, strict=True))
        return {f"Stride{name}": n for name, n, _ in axes} | {f"Dilation{name}Factor": n for name, _, n in axes}

    def output_sizes(self, x: TfliteTensor) -> list[int]:
        axes = zip(x.shape[1:-1], *self, strict=True)
        return [(n + sum(pads) - (taps - 1) * gap - 1) // stride + 1 for n, taps, stride, gap, pads in axes]

    def padding(self, x: TfliteTensor) -> int | None:
        """The kind that puts the windows in the same places. Padding that no window reaches does not matter."""
        same = [list(map(dims.as_int, same_pads(*axis))) for axis in zip(x.shape[1:-1], *self[:3], strict=True)]
        for kind, pads in ((Padding.VALID, [[0, 0]] * len(same)), (Padding.SAME, same)):
            befores = [before for before, _ in pads] == [before for before, _ in self.pads]
            if befores and self._replace(pads=pads).output_sizes(x) == self.output_sizes(x):
                return int(kind)
        return None


def as_images(e: Emitter, x: TfliteTensor, op: ops.Window) -> TfliteTensor:
    """With one axis for the batch, and at least two for space."""
    if len(x.shape) == 4 and not op.strides:
        return x
    first = len(x.shape) - 1 - len(op.strides)
    return e.reshape(x, (math.prod(x.shape[:first]), *[1] * (2 - len(op.strides)), *x.shape[first:]))


def _pooled(e: Emitter, kind: str, geometry: Geometry, x: TfliteTensor, padding: int) -> TfliteTensor:
    height, width = geometry.kernel
    shape = (x.shape[0], *geometry.output_sizes(x), x.shape[-1])
    options = geometry.options | {"FilterHeight": height, "FilterWidth": width, "Padding": padding}
    return e.emit(kind, [x], shape, **options)  # type: ignore[arg-type]


def _among_all_means(e: Emitter, geometry: Geometry, x: TfliteTensor) -> TfliteTensor | None:
    """SAME has a window on each pixel if the strides are 1, and those that are wanted may be among them."""
    pads = [[(taps - 1) // 2, taps // 2] for taps in geometry.kernel]
    starts, counts = np.subtract(pads, geometry.pads)[:, 0], np.array(geometry.output_sizes(x))
    if starts.min() < 0 or (starts + (counts - 1) * geometry.strides >= x.shape[1:3]).any():
        return None
    y = _pooled(e, "AVERAGE_POOL_2D", geometry._replace(strides=(1, 1), pads=pads), x, Padding.SAME)
    for axis, part in enumerate(zip(starts.tolist(), counts.tolist(), geometry.strides, strict=True), 1):
        y = sliced(e, y, axis, *part)
    return y


def _has_kernel(op: ops.Pool) -> bool:
    return len(op.kernel) <= 2 and max(op.dilations, default=1) == 1


def _taps(e: Emitter, op: ops.Pool, x: Value, y: Value, fill: float) -> list[Value]:
    """What each tap of the window sees."""
    b, first = e.b, x.rank - 1 - len(op.kernel)
    x = b.add(ops.Pad(on_every_axis(op.pads, x.rank)), x, b.constant(fill, x.dtype))
    seen = []
    for tap in itertools.product(*map(range, op.kernel)):
        part = x
        for axis, (index, gap, stride) in enumerate(zip(tap, op.dilations, op.strides, strict=True), first):
            part = b.slice(part, axis, index * gap, y.shape[axis], stride)
        seen.append(part)
    return seen


def _is_never_negative(x: Value) -> bool:
    codes = codes_behind(x)
    return clamp_behind(x).low >= 0 or (codes is not None and codes.zero == limits(codes.x.dtype)[0])


@writes(ops.MaxPool)
def max_pool(e: Emitter, node: Node, op: ops.MaxPool, x: Value) -> TfliteTensor | Value:
    lowest = limits(x.dtype)[0]
    if not _has_kernel(op) or x.dtype not in (FLOAT32, *QUANTIZED):
        return functools.reduce(functools.partial(e.b.map, "max"), _taps(e, op, x, node.output, lowest))
    geometry, images = Geometry.of(op, op.kernel), as_images(e, e.get(x) if x.dtype == FLOAT32 else e.codes(x), op)
    if (padding := geometry.padding(images)) is None:  # delegates and NPUs take only zeros, which do after a ReLU
        fill = 0 if x.dtype == FLOAT32 and _is_never_negative(x) and always_sees_input(op) else lowest
        images, padding = padded(e, images, geometry.every_pad, fill), Padding.VALID
        geometry = geometry._replace(pads=[[0, 0]] * 2)
    return e.reshape(_pooled(e, "MAX_POOL_2D", geometry, images, padding), node.output.shape)


@writes(ops.AveragePool)
def average_pool(e: Emitter, node: Node, op: ops.AveragePool, x: Value) -> TfliteTensor | Value:
    """TFLite's counts only what is in its input."""
    b, y, rule = e.b, node.output, op.requantization
    if rule:
        real = b.add(ops.Dequantize(), x, b.constant(rule.scale, FLOAT32), b.constant(op.input_zero, x.dtype))
        mean = b.add(ops.AveragePool(op.strides, op.dilations, op.pads, op.kernel, op.counted_pads), real)
        return b.clip(
            b.add(ops.Quantize(), mean, b.constant(1, FLOAT32), b.constant(rule.zero, y.dtype)), rule.low, rule.high
        )
    if x.dtype != FLOAT32 and op.input_zero:
        raise UnsupportedError("an average of codes less their zero point")
    divisor = op.divisor(tuple(map(dims.as_int, x.shape[-1 - len(op.kernel) : -1])))
    if _has_kernel(op):
        geometry, images = Geometry.of(op, op.kernel), as_images(e, e.get(x) if x.dtype == FLOAT32 else e.codes(x), op)
        counted = np.minimum(np.array([*[(0, 0)] * 2, *(op.counted_pads or [(0, 0)] * 2)][-2:]), geometry.pads)
        whole = padded(e, images, [[0, 0], *counted.tolist(), [0, 0]], 0)
        rest = geometry._replace(pads=(geometry.pads - counted).tolist())
        if (padding := rest.padding(whole)) is not None:
            return e.reshape(_pooled(e, "AVERAGE_POOL_2D", rest, whole, padding), y.shape)
        if means := _among_all_means(e, rest, whole):
            return e.reshape(means, y.shape)
    if x.dtype != FLOAT32:
        raise UnsupportedError("an average of codes with this window and padding")
    if not _has_kernel(op):
        return b.map("div", functools.reduce(functools.partial(b.map, "add"), _taps(e, op, x, y, 0)), divisor)
    mean = b.add(ops.AveragePool(op.strides, op.dilations, op.pads, op.kernel, op.pads), x)
    return b.map("mul", mean, math.prod(op.kernel) / divisor)


@writes(ops.Resize)
def resize(e: Emitter, node: Node, op: ops.Resize, x: Value) -> TfliteTensor | Value:
    if op.mode == "linear" and x.dtype != FLOAT32:  # TFLite's own positions for codes are much coarser
        return Term(e.b, e.b.add(op, e.b.cast(x, FLOAT32))).map("round").cast(x.dtype).value
    y, sources = node.output, list(map(dims.as_int, x.shape[1:3]))
    wanted = [op.samples(axis, source) for axis, source in enumerate(sources, 1)]
    is_nearest = op.mode.startswith("nearest")

    def fits(coordinates: str, axis: int) -> bool:
        (low, _, part), source = wanted[axis - 1], sources[axis - 1]
        if is_nearest:
            return np.array_equal(low, nearest_indices(source, len(low), *_COORDINATES[coordinates]))
        own, _, own_part = ops.Resize(op.sizes, op.mode, coordinates).samples(axis, source)
        return (
            np.allclose(low + part, own + own_part, 1e-6, 1e-5)
            if op.mode == "linear"
            else coordinates == op.coordinates
        )

    for coordinates, (corners, centres) in _COORDINATES.items():
        if fits(coordinates, 1) and fits(coordinates, 2) and x.dtype in (FLOAT32, *QUANTIZED):
            kind = "RESIZE_NEAREST_NEIGHBOR" if is_nearest else "RESIZE_BILINEAR"
            inputs = [e.get(x), constant(op.sizes)]
            return e.emit(kind, inputs, y.shape, AlignCorners=corners, HalfPixelCenters=centres)
    if op.mode == "linear_q10":
        raise UnsupportedError(f"a resize of codes with {op.coordinates} coordinates")
    image = Term(e.b, x)
    for axis, (low, high, part) in enumerate(wanted, 1):
        below, above = (image.take(axis, Term(e.b, e.b.constant(places))) for places in (low, high))
        image = below if is_nearest else below + (above - below) * part.reshape(np.array(along(axis, -1, 4)))
    return image.value

"""Convolutions, pools and resizing, turned channels-first."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from weebill.formats.movement import pad, pad_or_crop
from weebill.formats.onnx.writer.emitter import Emitter, Order, writes
from weebill.formats.terms import positions
from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT64
from weebill.ir.ops.window import Pads

_NEAREST = {
    "nearest_floor": "floor",
    "nearest_ceil": "ceil",
    "nearest_half_down": "round_prefer_floor",
    "nearest_half_up": "round_prefer_ceil",
}


def _channels_first(x: Value) -> Order:
    return (0, x.rank - 1, *range(1, x.rank - 1))


def _write(e: Emitter, node: Node, kind: str, *others: str, **attributes: Any) -> None:
    order = _channels_first(node.output)
    e.put(node.output, e.emit(kind, e.get(node.inputs[0], order), *others, **attributes), order)


def _geometry(op: ops.Window, kernel: tuple) -> dict[str, Any]:
    pads = [pair[side] for side in (0, 1) for pair in op.pads]
    dilations = {"dilations": op.dilations} if max(op.dilations) > 1 or not isinstance(op, ops.Pool) else {}
    return {"kernel_shape": kernel, "strides": op.strides, "pads": pads, **dilations}


def _is_static(pads: Pads) -> bool:
    return all(map(dims.is_static, pads))


def _unpadded(op: ops.Window) -> Any:
    return replace(op, pads=((0, 0),) * len(op.pads))


def _padded(b: Builder, x: Value, pads: Pads, fill: float) -> Value:
    return pad(b, x, ((0, 0), *pads), fill)


def _with_one_batch_axis(b: Builder, node: Node, op: ops.Window) -> Value | None:
    x, kept = node.inputs[0], len(op.strides) + 1
    if x.rank == kept + 1:
        return None
    batched = b.reshape(x, (dims.product(x.shape[:-kept]), *x.shape[-kept:]))
    return b.reshape(b.add(op, batched, *node.inputs[1:]), node.output.shape)


@writes(ops.Conv)
def _conv(e: Emitter, node: Node, op: ops.Conv) -> Value | None:
    x, weights, bias = node.inputs
    if weights.rank == 2:
        return _dense(e, node, op)
    if batched := _with_one_batch_axis(e.b, node, op):
        return batched
    if not _is_static(op.pads):
        return e.b.add(_unpadded(op), _padded(e.b, x, op.pads, 0), weights, bias)
    operands = e.get(weights, _channels_first(weights)), e.get(bias)
    _write(e, node, "Conv", *operands, group=op.groups, **_geometry(op, weights.shape[1:-1]))
    return None


def _dense(e: Emitter, node: Node, op: ops.Conv) -> Value | None:
    b, (x, weights, bias) = e.b, node.inputs
    if x.rank == 2 and op.groups == 1:
        e.put(node.output, e.emit("Gemm", *map(e.get, node.inputs), transB=1))
        return None
    if op.groups == 1 and x.rank != 4 and (x.rank != 3 or e.order(x) != _channels_first(x)):
        product = e.emit("MatMul", e.get(x), e.get(weights, (1, 0)))
        e.put(node.output, e.emit("Add", product, e.get(bias)))
        return None
    x = b.with_rank(x, max(x.rank, 3))
    axes = min(x.rank - 2, 2)
    pointwise = ops.Conv((1,) * axes, (1,) * axes, ((0, 0),) * axes, op.groups)
    return b.reshape(b.add(pointwise, x, _with_unit_taps(b, weights, axes), bias), node.output.shape)


def _with_unit_taps(b: Builder, matrix: Value, axes: int) -> Value:
    """Quantized weights are reshaped as integers, so that their Dequantize stays next to the convolution."""
    node = matrix.producer
    if node and isinstance(node.op, ops.Dequantize):
        return b.add(node.op, *(_with_unit_taps(b, x, axes) for x in node.inputs))
    return b.reshape(matrix, (matrix.shape[0], *[1] * axes, matrix.shape[1])) if matrix.rank else matrix


@writes(ops.ConvTranspose)
def _conv_transpose(e: Emitter, node: Node, op: ops.ConvTranspose) -> Value | None:
    if batched := _with_one_batch_axis(e.b, node, op):
        return batched
    _, weights, bias = node.inputs
    extras = [dims.maximum(-after, 0) for _, after in op.pads]
    sides = zip(op.pads, extras, op.strides, strict=True)
    if not _is_static(op.pads) or any(dims.as_int(pair[0]) < 0 or dims.as_int(n) >= s for pair, n, s in sides):
        return _cropped_afterwards(e.b, node, op)
    (outputs, *kernel, depth), last = weights.shape, weights.rank - 1
    if op.groups == 1:
        arranged = e.get(weights, (last, *range(last)))
    elif op.groups == outputs and depth == 1:
        arranged = e.get(weights, _channels_first(weights))
    else:
        grouped = e.emit("Reshape", e.get(weights), e.sizes([op.groups, -1, depth]))
        shape = e.sizes([op.groups * depth, outputs // op.groups, *kernel])
        arranged = e.emit("Reshape", e.emit("Transpose", grouped, perm=[0, 2, 1]), shape)
    cropping = replace(op, pads=tuple((before, dims.maximum(after, 0)) for before, after in op.pads))
    geometry = _geometry(cropping, tuple(kernel))
    _write(e, node, "ConvTranspose", arranged, e.get(bias), group=op.groups, output_padding=extras, **geometry)
    return None


def _cropped_afterwards(b: Builder, node: Node, op: ops.ConvTranspose) -> Value:
    x, weights, bias = node.inputs
    whole = b.add(_unpadded(op), x, weights, b.constant(np.zeros(dims.as_int(bias.shape[0]), FLOAT32)))
    y = pad_or_crop(b, whole, [(0, 0), *((-before, -after) for before, after in op.pads)])
    return b.map("add", y, bias)


def _has_usual_pads(op: ops.Pool) -> bool:
    """Runtimes refuse padding that is as wide as the kernel."""
    pairs = zip(op.pads, op.kernel, strict=True)
    return _is_static(op.pads) and all(max(map(dims.as_int, pair)) < taps for pair, taps in pairs)


@writes(ops.MaxPool)
def _max_pool(e: Emitter, node: Node, op: ops.MaxPool) -> Value | None:
    if batched := _with_one_batch_axis(e.b, node, op):
        return batched
    if not _has_usual_pads(op):
        return e.b.add(_unpadded(op), _padded(e.b, node.inputs[0], op.pads, -np.inf))
    _write(e, node, "MaxPool", **_geometry(op, op.kernel))
    return None


@writes(ops.AveragePool)
def _average_pool(e: Emitter, node: Node, op: ops.AveragePool) -> Value | None:
    b, x = e.b, node.inputs[0]
    if batched := _with_one_batch_axis(b, node, op):
        return batched
    pairs = zip(op.pads, op.counted_pads or _unpadded(op).pads, strict=True)
    counted = tuple((dims.minimum(pads[0], most[0]), dims.minimum(pads[1], most[1])) for pads, most in pairs)
    if _has_usual_pads(op) and counted in (op.pads, _unpadded(op).pads):
        e.needs(19 if max(op.dilations) > 1 else 0)
        _write(e, node, "AveragePool", count_include_pad=int(counted == op.pads), **_geometry(op, op.kernel))
        return None
    # The same pool, over ones where a tap counts, gives the divisor.
    rest = tuple((pads[0] - used[0], pads[1] - used[1]) for pads, used in zip(op.pads, counted, strict=True))
    ones = b.expand(b.constant(1, FLOAT32), (1, *x.shape[1:-1], 1))
    plain = replace(_unpadded(op), counted_pads=())
    share = b.add(plain, _padded(b, _padded(b, ones, counted, 1), rest, 0))
    mean = b.add(plain, _padded(b, x, op.pads, 0))
    return b.map("div", mean, b.map("max", share, 1 / math.prod(op.kernel)))


def gathered_resize(b: Builder, op: ops.Resize, x: Value) -> Value:
    """Nearest resizing of a type that runtimes cannot resize: the positions are resized, and then looked up."""
    for axis in (1, 2):
        sizes = (op.sizes[0], 1) if axis == 1 else (1, op.sizes[1])
        scales = (op.scales[0], 0.0) if axis == 1 else (0.0, op.scales[1])
        resized = b.add(replace(op, sizes=sizes, scales=scales), positions(b, x.shape[axis], axis, 4, FLOAT32).value)
        x = b.add(ops.Gather(axis), x, b.reshape(b.cast(resized, INT64), [-1]))
    return x


@writes(ops.Resize)
def _resize(e: Emitter, node: Node, op: ops.Resize) -> Value | None:
    x = node.inputs[0]
    if x.dtype != FLOAT32:
        return gathered_resize(e.b, op, x)
    if op.coordinates == "pixel_centre":
        if op.mode != "nearest_floor":
            raise e.refusal(f"ONNX no longer has {op.mode} resizing from pixel centres")
        return e.b.add(replace(op, mode="nearest_half_up", coordinates="half_pixel"), x)
    attributes = {"mode": "nearest", "nearest_mode": _NEAREST[op.mode]} if op.mode in _NEAREST else {"mode": "linear"}
    # Whole scales suit any input size, and more tools than sizes do.
    ratios = [dims.exact_quotient(new, old) for new, old in zip(op.sizes, x.shape[1:3], strict=True)]
    scales = [scale or (ratio if isinstance(ratio, int) else 0) for scale, ratio in zip(op.scales, ratios, strict=True)]
    if all(scales):
        target = [e.constant([1, 1, *scales], FLOAT32)]
    elif any(op.scales):
        first = replace(op, sizes=(op.sizes[0], x.shape[2]), scales=(op.scales[0], 0.0))
        return e.b.add(replace(op, scales=(0.0, op.scales[1])), e.b.add(first, x))
    else:
        target = ["", e.sizes([x.shape[0], x.shape[3], *op.sizes])]
    _write(e, node, "Resize", "", *target, coordinate_transformation_mode=op.coordinates, **attributes)
    return None

"""Convolutions and matrix products."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from tflite import Padding, TensorType

from weebill.backends.tflite import tensors
from weebill.backends.tflite.arithmetic import with_scale
from weebill.backends.tflite.elementwise import stretched
from weebill.backends.tflite.emitter import Emitter, writes
from weebill.backends.tflite.integers import Result
from weebill.backends.tflite.movement import MAX_RANK, padded, sliced, transposed
from weebill.backends.tflite.tensors import constant
from weebill.backends.tflite.windows import Geometry, as_images
from weebill.formats.terms import Term
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT16, INT32, INT64, UINT8, holds_all
from weebill.ir.ops.window import same_pads
from weebill.passes.integer.match import constant_codes
from weebill.passes.match import made_by
from weebill.support.errors import UnsupportedError


class Layout(NamedTuple):
    """A kernel's weights have `shape`, and are then transposed by `order`."""

    shape: tuple[int, ...]
    order: tuple[int, ...]

    @property
    def output_axis(self) -> int:
        return self.order.index(0)

    def of(self, weights: np.ndarray) -> np.ndarray:
        return weights.reshape(self.shape).transpose(self.order)


def _kernel(op: ops.Convolution, x: Value, weights: Value) -> tuple[str, Layout]:
    outputs, *kernel, depth = map(dims.as_int, weights.shape)
    if len(kernel) > 2 + (x.dtype == FLOAT32 and op.groups == 1 and isinstance(op, ops.Conv)):
        raise UnsupportedError(f"this kind of convolution over {len(kernel)} axes")
    if len(kernel) == 3:
        return "CONV_3D", Layout((outputs, *kernel, depth), (1, 2, 3, 4, 0))
    shape = (outputs, *[1] * (2 - len(kernel)), *kernel, depth)
    if isinstance(op, ops.ConvTranspose):
        if op.groups > 1 or max(op.dilations) > 1:
            raise UnsupportedError("a transposed convolution with groups or dilation")
        return "TRANSPOSE_CONV", Layout(shape, (0, 1, 2, 3))
    if op.groups > 1 and depth == 1:
        return "DEPTHWISE_CONV_2D", Layout(shape, (3, 1, 2, 0))
    if not kernel and op.groups == 1 and x.rank != 4:  # on images, the passes have made it of a 1x1 convolution
        return "FULLY_CONNECTED", Layout((outputs, depth), (0, 1))
    return "CONV_2D", Layout(shape, (0, 1, 2, 3))


@writes(ops.Conv, ops.ConvTranspose)
def convolution(e: Emitter, node: Node, op: ops.Convolution, x: Value, weights: Value, bias: Value) -> Any:
    kind, layout = _kernel(op, x, weights)
    y = node.output
    if x.dtype.kind == "f":
        if x.dtype != FLOAT32:
            raise UnsupportedError(f"a convolution in {x.dtype}")
        return _layer(e, kind, op, e.get(x), _real_weights(e, weights, layout), e.get(bias), y)
    if not op.requantization:  # floats hold such sums exactly up to 2^24, and closely beyond
        centred, real = (_centred(e, *pair) for pair in ((x, op.input_zero), (weights, 0)))
        total = e.b.add(replace(op, input_zero=0), centred, real, e.b.cast(bias, FLOAT32))
        return _summed_in_floats(e, total)
    return _integer_layer(e, kind, layout, op, x, weights, bias, y)


def _centred(e: Emitter, x: Value, zero: int) -> Value:
    if x.data is None:
        return (Term(e.b, x).cast(FLOAT32) - zero).value
    return e.b.add(ops.Dequantize(), x, e.b.constant(1, FLOAT32), e.b.constant(zero, x.dtype))  # so it stays small


def _summed_in_floats(e: Emitter, total: Value) -> TfliteTensor:
    y = e.built(Term(e.b, total).map("round").cast(INT32).value)
    e.note_inexact("it sums its integers in floats")
    return y


def _real_weights(e: Emitter, weights: Value, layout: Layout, flip: bool = False) -> TfliteTensor:
    """Those in QDQ form keep their codes. With `flip`, they are a matrix of [inputs, outputs]."""

    def arranged(array: np.ndarray) -> np.ndarray:
        return array.reshape(array.shape[-2:]).T if flip else array.reshape(len(array), -1)

    data, given = e.data(weights), constant_codes(weights)
    if data is None:
        return transposed(e, e.reshape(e.get(weights), layout.shape), layout.order)
    if given and data.size and (fitted := _byte_weights(*map(arranged, given))):
        codes, scales, zero = fitted
        stored = tensors.scaled(layout.of(codes), scales, layout.output_axis, zero, weights.name)
        return e.emit("DEQUANTIZE", [stored], dtype=FLOAT32)
    return constant(layout.of(arranged(data)), FLOAT32, name=weights.name)


def _byte_weights(codes: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray, int] | None:
    """Of a matrix. Only uint8 weights with one scale may have a zero point."""
    if (scales != scales[:, :1]).any() or not ((scales[:, 0] > 0) & np.isfinite(scales[:, 0])).all():
        return None
    has_one = (scales[:, 0] == scales[0, 0]).all()
    if holds_all(INT8, codes):
        return codes.astype(INT8), scales[:1, 0] if has_one else scales[:, 0], 0
    fitted = tensors.as_bytes(codes, UINT8) if has_one else None
    return (fitted[0], scales[:1, 0], fitted[1]) if fitted else None


def _integer_layer(
    e: Emitter, kind: str, layout: Layout, op: ops.Convolution, x: Value, weights: Value, bias: Value, y: Value
) -> TfliteTensor:
    rule, centred, sums = op.requantization, e.data(weights), e.data(bias)
    assert rule
    if centred is None or sums is None:
        raise UnsupportedError("an integer convolution with computed weights")
    if x.dtype == INT16 and (op.input_zero or rule.zero):
        raise UnsupportedError("int16 with a zero point")
    is_narrow = holds_all(INT8, centred)
    is_unsigned = x.dtype != INT16 and np.size(rule.scale) == 1 and (x.dtype == UINT8 or not is_narrow)
    fitted = tensors.as_bytes(centred, UINT8) if is_unsigned else (centred.astype(INT8), 0) if is_narrow else None
    if not fitted:
        raise UnsupportedError("weights that int8 cannot hold")
    source = e.in_type(e.codes(x, op.input_zero), UINT8 if is_unsigned else INT16 if x.dtype == INT16 else INT8)
    result = Result.of(y, rule, source.dtype)
    scales = np.maximum(rule.scale * result.label.scale / source.scale, np.finfo(FLOAT32).tiny).astype(FLOAT32)
    is_wide = x.dtype == INT16 and rule.rounding != "double"
    if not is_wide and not holds_all(INT32, sums):
        raise UnsupportedError("a bias that int32 cannot hold")
    stored = tensors.scaled(layout.of(fitted[0]), scales, layout.output_axis, fitted[1], weights.name)
    offsets = tensors.scaled(sums.astype(INT64 if is_wide else INT32), scales * source.scale32, name=bias.name)
    options = {"QuantizedBiasType": TensorType.INT32} if x.dtype == INT16 and not is_wide else {}

    def check() -> None:
        multipliers = scales.astype(np.float64) * source.scale / result.label.scale
        result.check(e, "wide" if is_wide else "double", (multipliers, rule.scale))

    return result.finish(e, _layer(e, kind, op, source, stored, offsets, y, check, **result.keywords, **options))


def _layer(
    e: Emitter,
    kind: str,
    op: ops.Convolution,
    x: TfliteTensor,
    weights: TfliteTensor,
    bias: TfliteTensor,
    y: Value,
    check: Callable[[], None] = lambda: None,
    **keywords: Any,
) -> TfliteTensor:
    """`check` follows the operator itself, and `keywords` are for `Emitter.emit`."""
    channels = bias.shape[0]
    if kind == "FULLY_CONNECTED":
        keeps = 2 < len(x.shape) <= MAX_RANK
        x = x if keeps else e.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        result = e.emit(kind, [x, weights, bias], (*x.shape[:-1], channels), KeepNumDims=keeps, **keywords)
    elif kind == "TRANSPOSE_CONV":
        result = _spread(e, Geometry.of(op, weights.shape[1:3]), as_images(e, x, op), weights, bias, keywords)
    else:
        geometry = Geometry.of(op, weights.shape[:3] if kind == "CONV_3D" else weights.shape[1:3])
        x = as_images(e, x, op)
        sizes = geometry.output_sizes(x)
        if (padding := geometry.padding(x)) is None:
            x, padding = padded(e, x, geometry.every_pad), Padding.VALID
        keywords |= geometry.options | {"Padding": padding, "DepthMultiplier": channels // x.shape[-1]}
        result = e.emit(kind, [x, weights, bias], (x.shape[0], *sizes, channels), **keywords)
    check()
    return e.reshape(result, y.shape)


def _spread(
    e: Emitter, geometry: Geometry, x: TfliteTensor, weights: TfliteTensor, bias: TfliteTensor, keywords: dict[str, Any]
) -> TfliteTensor:
    """A transposed convolution. Where neither kind of padding fits, it gives more than is needed, and is cropped."""
    strides, kernel, pads = (np.array(numbers) for numbers in (geometry.strides, geometry.kernel, geometry.pads))
    sizes = (np.array(x.shape[1:3]) - 1) * strides + kernel - pads.sum(1)
    axes = zip(sizes.tolist(), geometry.kernel, geometry.strides, strict=True)
    befores = [same_pads(size, taps, stride, 1)[0] for size, taps, stride in axes]
    is_same = (sizes == strides * x.shape[1:3]).all() and befores == pads[:, 0].tolist()
    starts, whole = np.zeros(2, int), sizes
    if not is_same:
        added = -(np.minimum(pads, 0) // strides[:, None])
        x = padded(e, x, [[0, 0], *added.tolist(), [0, 0]])
        starts, whole = pads[:, 0] + added[:, 0] * strides, (np.array(x.shape[1:3]) - 1) * strides + kernel
    shape = (x.shape[0], *whole.tolist(), bias.shape[0])
    keywords = {"dtype": x.dtype, "label": None, "Padding": Padding.SAME if is_same else Padding.VALID} | keywords
    keywords.update(geometry.options)
    y = e.emit("TRANSPOSE_CONV", [constant(shape), weights, x, bias], shape, **keywords)
    for axis, (start, size) in enumerate(zip(starts.tolist(), sizes.tolist(), strict=True), 1):
        y = sliced(e, y, axis, start, size)
    return y


@writes(ops.MatMul)
def matrix_product(e: Emitter, node: Node, op: ops.MatMul, a: Value, b: Value) -> TfliteTensor:
    y, rule = node.output, op.requantization
    if a.dtype.kind != "f" and not rule:
        centred = (_centred(e, *pair) for pair in zip((a, b), op.zeros, strict=True))
        return _summed_in_floats(e, e.b.add(ops.MatMul(), *centred))
    if a.dtype.kind == "f" and a.dtype != FLOAT32:
        raise UnsupportedError(f"a matrix product in {a.dtype}")
    depth, outputs = map(dims.as_int, b.shape[-2:])
    if not rule and e.data(b) is not None and dims.product(b.shape[:-2]) == 1:
        weights = _real_weights(e, b, Layout((outputs, depth), (0, 1)), flip=True)
        return _layer(e, "FULLY_CONNECTED", ops.Conv(), e.get(a), weights, constant(np.zeros(outputs), FLOAT32), y)
    flipped = made_by(b, ops.Transpose) if e.data(b) is None else None
    is_adjoint = bool(flipped and flipped.op.order == (*range(b.rank - 2), b.rank - 1, b.rank - 2))
    b = flipped.x if flipped and is_adjoint else b
    if not rule:
        return _batched(e, e.get(a), e.get(b), y, AdjY=is_adjoint)
    if np.size(rule.scale) > 1:
        raise UnsupportedError("a product of two matrices with a scale for each column")
    dtype = INT16 if a.dtype == INT16 else INT8
    if dtype == INT16 and any((*op.zeros, rule.zero)):
        raise UnsupportedError("int16 with a zero point")
    left, right = (e.in_type(e.codes(x, zero), dtype) for x, zero in zip((a, b), op.zeros, strict=True))
    result = Result.of(y, rule, dtype)
    right = with_scale(e, right, float(np.reshape(rule.scale, ())) * result.label.scale / left.scale)
    product = _batched(e, left, right, y, label=result.label, AdjY=is_adjoint)
    result.check(e, "wide" if dtype == INT16 else "double", (left.scale * right.scale / result.label.scale, rule.scale))
    return result.finish(e, product, can_fuse=False)


def _batched(e: Emitter, a: TfliteTensor, b: TfliteTensor, y: Value, **keywords: Any) -> TfliteTensor:
    shape = y.shape
    if y.rank > MAX_RANK:
        batch = np.array(shape[:-2]).tolist()
        a, b = (stretched(e, x, (*batch, *x.shape[-2:])) for x in (a, b))
        a, b = (e.reshape(x, (math.prod(batch), *x.shape[-2:])) for x in (a, b))
        shape = (math.prod(batch), *shape[-2:])
    return e.reshape(e.emit("BATCH_MATMUL", [a, b], shape, **keywords), y.shape)

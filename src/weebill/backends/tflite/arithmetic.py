"""Sums and products of codes, reductions, and softmax."""

import math

import numpy as np
from tflite import TensorType

from weebill.backends.tflite.elementwise import broadcast
from weebill.backends.tflite.emitter import Emitter, writes
from weebill.backends.tflite.integers import Result
from weebill.backends.tflite.movement import MAX_RANK, around, movable, restored, transposed
from weebill.backends.tflite.tensors import constant, fixed_label, label
from weebill.formats.movement import pad
from weebill.formats.terms import Term
from weebill.formats.tflite.fixed_point import softmax_powers
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir import ops
from weebill.ir.graph import Node, Quantization, Value, dims
from weebill.ir.ops.dtypes import BOOL, FLOAT32, INT16, INT32, INT64, QUANTIZED
from weebill.ir.ops.movement import inverse, with_size
from weebill.support.errors import UnsupportedError

_MAX_SUMMED = 1 << 16  # TFLite adds floats one by one, which loses too much in a longer sum
_MAX_BASIS = 1 << 22  # numbers in the matrix of a Fourier transform

_REDUCTIONS = {"sum": "SUM", "mean": "MEAN", "prod": "REDUCE_PROD", "max": "REDUCE_MAX", "min": "REDUCE_MIN"}


def with_scale(e: Emitter, x: TfliteTensor, scale: float) -> TfliteTensor:
    """Relabelled, unless it has that scale but for float32's rounding."""
    return x if math.isclose(x.scale, scale, rel_tol=1e-6) else e.relabelled(x, label(scale, x.zero))


@writes(ops.QuantizedArithmetic)
def arithmetic(e: Emitter, node: Node, op: ops.QuantizedArithmetic, *inputs: Value) -> TfliteTensor:
    y, rule = node.output, op.requantization
    a, b = (e.in_type(e.codes(x, zero), y.dtype) for x, zero in zip(inputs, op.zeros, strict=True))
    result, ratio = Result.of(y, rule, y.dtype), float(np.reshape(rule.scale, ()))
    if y.dtype == INT16 and any((*op.zeros, rule.zero)):
        raise UnsupportedError("int16 with a zero point")
    if op.function == "mul":
        b = with_scale(e, b, ratio * result.label.scale / a.scale)
        multipliers = [(a.scale * b.scale / result.label.scale, ratio)]
    else:
        unit, shift = ratio * 2**op.left_shift * result.label.scale, 15 if y.dtype == INT16 else 20
        a, b = (with_scale(e, x, scale * unit) for x, scale in zip((a, b), op.scales, strict=True))
        common = 2 * max(a.scale, b.scale)
        multipliers = [(x.scale / common, scale) for x, scale in zip((a, b), op.scales, strict=True)]
        multipliers += [(common / (result.label.scale * 2**shift), ratio), (shift, op.left_shift)]
    total = broadcast(e, op.function.upper(), [a, b], y.shape, PotScaleInt16=False, **result.keywords)
    result.check(e, "double", *multipliers)
    return result.finish(e, total)


@writes(ops.Reduce)
def reduce(e: Emitter, node: Node, op: ops.Reduce, x: Value) -> TfliteTensor | Value:
    y, name, sizes = node.output, op.function, [dims.as_int(x.shape[axis]) for axis in op.axes]
    is_long = x.dtype == FLOAT32 and name in ("sum", "mean") and math.prod(sizes) > _MAX_SUMMED
    if is_long and len(op.axes) == 1:
        return _summed_in_parts(Term(e.b, x), op.axes[0], sizes[0], divides=name == "mean")
    if (is_long or x.rank > MAX_RANK) and len(op.axes) > 1:
        for axis in op.axes:
            x = e.b.reduce(name, x, [axis])
        return x
    source, axes = movable(e, x), op.axes
    if x.rank > MAX_RANK:
        source, axis = around(e, source, axes[0])
        axes = (axis,)
    if name.startswith("arg"):
        if source.dtype == INT64:
            raise UnsupportedError(f"{name} of {x.dtype}")
        source = e.cast(source, INT32) if source.dtype in (BOOL, INT16) else source
        kind, shape = f"ARG_{name[3:].upper()}", with_size(source.shape, axes[0])
        return restored(e, e.emit(kind, [source, constant(axes[0])], shape, INT64, OutputType=TensorType.INT64), y)
    if source.dtype == BOOL or (source.dtype in QUANTIZED and not (name in ("max", "min") and source.has_scale)):
        source = e.cast(source, INT32)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    return restored(e, e.emit(_REDUCTIONS[name], [source, constant(axes)], shape, KeepDims=True), y)


def _summed_in_parts(x: Term, axis: int, size: int, divides: bool) -> Value:
    part = math.isqrt(size)
    whole = x.like(pad(x.b, x.value, [*[(0, 0)] * axis, (0, -size % part)]))
    parts = whole.reshape(with_size(x.value.shape, axis, -1, part)).reduce("sum", [axis + 1], keep=False)
    return (parts.reduce("sum", [axis]) / (size if divides else 1)).value


@writes(ops.CumulativeSum)
def cumulative_sum(e: Emitter, node: Node, op: ops.CumulativeSum, x: Value) -> TfliteTensor:
    return e.emit("CUMSUM", [movable(e, x), constant(op.axis)])


def _along_rows(e: Emitter, x: TfliteTensor, axis: int) -> tuple[TfliteTensor, tuple[int, ...]]:
    """With the axis last, and the order that puts it back."""
    order = (*range(axis), *range(axis + 1, len(x.shape)), axis)
    return transposed(e, x, order), inverse(order)


@writes(ops.Softmax)
def softmax(e: Emitter, node: Node, op: ops.Softmax, x: Value) -> TfliteTensor:
    rows, order = _along_rows(e, e.get(x), op.axis)
    return transposed(e, _softmax(e, rows, Beta=1.0), order)


def _softmax(e: Emitter, rows: TfliteTensor, **keywords: object) -> TfliteTensor:
    few = rows if len(rows.shape) <= MAX_RANK else e.reshape(rows, (math.prod(rows.shape[:-1]), rows.shape[-1]))
    return e.reshape(e.emit("SOFTMAX", [few], **keywords), rows.shape)  # type: ignore[arg-type]


@writes(ops.QuantizedSoftmax)
def quantized_softmax(e: Emitter, node: Node, op: ops.QuantizedSoftmax, x: Value) -> TfliteTensor:
    rows, order = _along_rows(e, e.codes(x), op.axis)
    last = np.flatnonzero(op.powers > 1 << 20)[-1] or 1
    estimate = -math.log(max(op.powers[last], 1) / op.powers[0]) / last / rows.scale
    betas = [float(np.float32(beta)) for beta in (1, *(round(estimate, digits) for digits in range(1, 8)))]
    misses = [np.abs(softmax_powers(rows.scale * beta) / 2**31 - op.powers / 2**31).max() for beta in betas]
    beta, miss = (1.0, misses[0]) if 0 < misses[0] < 1e-5 and min(misses) else (betas[np.argmin(misses)], min(misses))
    if miss > 1e-4:
        raise UnsupportedError("a softmax whose powers are not an exponential's")
    result = Quantization(2.0**-16, -32768) if op.dtype == INT16 else fixed_label("SOFTMAX", x.dtype)
    y = _softmax(e, rows, dtype=INT16 if op.dtype == INT16 else x.dtype, label=result, Beta=beta)
    if miss:
        e.note_inexact("its exponentials are finer than TFLite's")
    return transposed(e, e.in_type(y, op.dtype), order)


@writes(ops.Standardize)
def standardize(e: Emitter, node: Node, op: ops.Standardize, x: Value, *vectors: Value) -> Value:
    y = Term(e.b, x)
    y = y if op.is_rms else y - y.reduce("mean", [op.axis])
    y = y / ((y * y).reduce("mean", [op.axis]) + op.epsilon).map("sqrt")
    for function, vector in zip(("mul", "add"), vectors, strict=False):
        y = y.map(function, e.b.reshape(vector, (-1, *[1] * (x.rank - 1 - op.axis))))
    return y.value


@writes(ops.Fourier)
def fourier(e: Emitter, node: Node, op: ops.Fourier, x: Value) -> TfliteTensor | Value:
    """RFFT2D takes only real signals and powers of two. Any other transform is a matrix."""
    b, samples, rows = e.b, dims.as_int(x.shape[-1]), dims.as_int(dims.product(x.shape[:-1]))
    signal = Term(b, x).cast(FLOAT32).reshape([rows, 1, samples])
    signal = signal if op.window is None else signal * op.window
    if op.is_complex or op.length & op.length - 1:
        if samples * op.length > _MAX_BASIS:
            raise UnsupportedError(f"a Fourier transform of length {op.length} that is complex, or no power of two")
        basis = ops.Fourier(op.length, op.is_complex).evaluate(np.eye(samples))
        parts = Term(b, b.add(ops.MatMul(), signal.value, b.constant(basis[None], FLOAT32)))
    else:
        inputs, shape = [e.built(signal.value), constant([1, op.length])], (rows, 1, op.bins)
        parts = Term(b, b.input("bins", FLOAT32, (*shape, 2)))
        e.held[parts.value] = e.emit("RFFT2D", inputs, shape, np.dtype(np.complex64))
    y = parts.reshape([rows, op.bins, 2])
    y = (y * y).reduce("sum") if op.power else y
    y = (y.map("sqrt") if op.power == 1 else y).reshape([rows, -1])
    spectra = y.value if op.filters is None else b.add(ops.MatMul(), y.value, b.constant(op.filters.T))
    return b.reshape(spectra, node.output.shape)

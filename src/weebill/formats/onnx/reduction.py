"""Reductions, running totals and the Softmax family."""

from collections.abc import Callable, Sequence

import numpy as np

from weebill.formats.layers import log_softmax
from weebill.formats.movement import as_matrix, pad_or_crop
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Value, dims
from weebill.ir.ops import CumulativeSum, Softmax
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT64, INT32


def _mean(x: Term, axes: Sequence[int]) -> Term:
    if x.value.dtype.kind == "f":
        return x.reduce("mean", axes)
    return x.reduce("sum", axes) / dims.product(x.value.shape[axis] for axis in axes)


def _log_sum_exp(x: Term, axes: Sequence[int]) -> Term:
    largest = x.reduce("max", axes)
    shift = largest.where(abs(largest) < np.inf, 0)
    return (x - shift).map("exp").reduce("sum", axes).map("log") + shift


_REDUCTIONS: dict[str, Callable[[Term, Sequence[int]], Term]] = {
    "ReduceL1": lambda x, axes: abs(x).reduce("sum", axes),
    "ReduceL2": lambda x, axes: (x * x).reduce("sum", axes).as_float().map("sqrt"),
    "ReduceLogSum": lambda x, axes: x.reduce("sum", axes).as_float().map("log"),
    "ReduceLogSumExp": lambda x, axes: _log_sum_exp(x.as_float(), axes),
    "ReduceMax": lambda x, axes: x.reduce("max", axes),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, axes: x.reduce("min", axes),
    "ReduceProd": lambda x, axes: x.reduce("prod", axes),
    "ReduceSum": lambda x, axes: x.reduce("sum", axes),
    "ReduceSumSquare": lambda x, axes: (x * x).reduce("sum", axes),
}


def _kept(b: Builder, n: OnnxNode, y: Term, axes: Sequence[int]) -> Value:
    shape = [size for axis, size in enumerate(y.value.shape) if n.get("keepdims") or axis not in axes]
    return b.reshape(y.value, shape)


@converts(*_REDUCTIONS)
def _reduce(b: Builder, n: OnnxNode) -> Value:
    x, given = n[0], n.optional(1)
    axes = [] if given and 0 in given.shape else sorted({b.axis(axis, x.rank) for axis in n.ints("axes", 1, ())})
    if not axes and not n.get("noop_with_empty_axes", 0):
        axes = list(range(x.rank))
    return _kept(b, n, _REDUCTIONS[n.kind](Term(b, x), axes).cast(x.dtype), axes)


@converts("ArgMax", "ArgMin")
def _arg_extreme(b: Builder, n: OnnxNode) -> Value:
    x, axis, last = n[0], b.axis(n.get("axis"), n[0].rank), n.get("select_last_index", 0)
    index = Term(b, b.flip(x, axis) if last else x).reduce(n.kind.lower(), [axis])
    return _kept(b, n, index.like(x.shape[axis] - 1) - index if last else index, [axis])


def _delayed(b: Builder, x: Value, axis: int, steps: int, fill: float) -> Value:
    return pad_or_crop(b, x, [*[(0, 0)] * axis, (steps, -steps)], fill)


@converts("CumSum", "CumProd")
def _cumulative(b: Builder, n: OnnxNode) -> Value:
    x, axis = n[0], b.axis(n.number("axis", 1), n[0].rank)
    x = b.flip(x, axis) if n.get("reverse") else x
    x = _delayed(b, x, axis, 1, n.kind == "CumProd") if n.get("exclusive") else x
    if n.kind == "CumSum":
        x = b.cast(b.add(CumulativeSum(axis), b.cast(x, INT32) if x.dtype.itemsize < 4 else x), x.dtype)
    else:
        # Each round doubles the length of the run that an element is the product of.
        for level in range(max(dims.as_int(x.shape[axis]) - 1, 0).bit_length()):
            x = b.map("mul", x, _delayed(b, x, axis, 1 << level, 1))
    return b.flip(x, axis) if n.get("reverse") else x


def softmax_along(x: Term, axis: int) -> Term:
    if x.value.dtype != FLOAT64:
        return x.like(x.b.add(Softmax(axis), x.value))
    powers = (x - x.reduce("max", [axis])).map("exp")
    return powers / powers.reduce("sum", [axis])


def _hardmax(x: Term, axis: int) -> Term:
    places = positions(x.b, x.value.shape[axis], axis, x.value.rank)
    return x.reduce("argmax", [axis]).map("equal", places).cast(x.value.dtype)


_NORMALIZERS: dict[str, Callable[[Term, int], Term]] = {
    "Hardmax": _hardmax,
    "LogSoftmax": log_softmax,
    "Softmax": softmax_along,
}


@converts(*_NORMALIZERS)
def softmax(b: Builder, n: OnnxNode) -> Value:
    """Before opset 13 it works on all the axes from `axis` on, as one."""
    x, axis = n[0], b.axis(n.get("axis"), n[0].rank)
    if n.opset < 13 and set(x.shape[axis + 1 :]) - {1}:
        x, axis = as_matrix(b, x, axis), 1
    return _NORMALIZERS[n.kind](Term(b, x), axis).reshape(n[0].shape).value

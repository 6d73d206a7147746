"""Pooling, made channels-last."""

import itertools
import math

import numpy as np

from weebill.formats.layers import pool
from weebill.formats.movement import pad_or_crop, scatter
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.onnx.windows import auto_pad, explicit_window, read_window
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import AveragePool, MaxPool, Pool
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import INT64
from weebill.ir.ops.window import Pads
from weebill.support.errors import UnsupportedError


def _geometry(b: Builder, n: OnnxNode) -> tuple[dict, Pads]:
    """The attributes of a Pool, and the padding that the model asks for, to which ceil mode adds."""
    sizes, kernel = n[0].shape[2:], tuple(n.get("kernel_shape"))
    window = read_window(b, n, sizes, kernel)
    pads = list(window.pads)
    if n.get("ceil_mode", 0) and not auto_pad(n).startswith("SAME"):
        for axis, (before, after) in enumerate(window.pads):
            stride, reach = window.strides[axis], (kernel[axis] - 1) * window.dilations[axis] + 1
            most = dims.minimum(after + stride - 1, reach - 1)  # no window may start in the padding
            unused = (sizes[axis] + before + most - reach) % stride
            if isinstance(unused, int):
                most = dims.maximum(most - unused, dims.minimum(after, most))
            pads[axis] = before, most
    return {**window.attributes, "pads": tuple(pads), "kernel": kernel}, window.pads


def _pool(b: Builder, op: Pool, x: Value) -> Value:
    return b.move_axis(pool(b, op, b.move_axis(x, 1, -1)), -1, 1)


@converts("AveragePool")
def average_pool(b: Builder, n: OnnxNode) -> Value:
    geometry, asked = _geometry(b, n)
    counted = asked if n.get("count_include_pad", 0) else ()
    if counted and geometry["pads"] != asked and max(geometry["dilations"]) > 1:
        raise UnsupportedError("dilations with ceil_mode and count_include_pad, on whose divisor runtimes disagree")
    return _pool(b, AveragePool(**geometry, counted_pads=counted), n[0])


@converts("LpPool")
def _lp_pool(b: Builder, n: OnnxNode) -> Value:
    geometry, _ = _geometry(b, n)
    powers = abs(Term(b, n[0])).map("pow", n.get("p"))
    mean = _pool(b, AveragePool(**geometry, counted_pads=geometry["pads"]), powers.value)
    return (Term(b, mean) * math.prod(geometry["kernel"])).map("pow", 1 / n.get("p")).value


@converts("MaxPool")
def _max_pool(b: Builder, n: OnnxNode) -> list[Value]:
    op = MaxPool(**_geometry(b, n)[0])
    y = _pool(b, op, n[0])
    return [y] if n.outputs == 1 else [y, _max_indices(b, op, n[0], y, n.get("storage_order", 0))]


def _max_indices(b: Builder, op: Pool, x: Value, y: Value, column_major: bool) -> Value:
    """Where in the flattened input each window first has its maximum."""
    numbers = positions(b, dims.product(x.shape)).value
    order = [0, 1, *range(2, x.rank)[:: -1 if column_major else 1]]
    numbers = b.transpose(b.reshape(numbers, [x.shape[axis] for axis in order]), order)
    pads: list[tuple[Dim, Dim]] = [(0, 0), (0, 0), *op.pads]
    padded = pad_or_crop(b, x, pads), pad_or_crop(b, numbers, pads, -1)
    found = Term(b, b.constant(-1, INT64))
    for tap in reversed(list(itertools.product(*map(range, op.kernel)))):
        seen, places = padded
        for axis, (offset, stride) in enumerate(zip(np.multiply(tap, op.dilations), op.strides, strict=True), 2):
            seen, places = (b.slice(part, axis, int(offset), y.shape[axis], stride) for part in (seen, places))
        found = Term(b, places).where(Term(b, seen).map("equal", y) & (Term(b, places) >= 0), found)
    return found.value


@converts("MaxUnpool")
def _max_unpool(b: Builder, n: OnnxNode) -> Value:
    x = n[0]
    window = explicit_window(b, n, x.rank - 2)
    axes = zip(x.shape[2:], n.get("kernel_shape"), window.strides, window.pads, strict=True)
    shape = [*x.shape[:2], *((size - 1) * stride + taps - sum(pads) for size, taps, stride, pads in axes)]
    shape = n.any_sizes(b, "output_shape", 2) if n.optional(2) else shape
    return scatter(b, b.expand(b.constant(0, x.dtype), shape), x.rank, n[1], x)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, n: OnnxNode) -> Value:
    return b.reduce("max" if n.kind == "GlobalMaxPool" else "mean", n[0], range(2, n[0].rank))


@converts("GlobalLpPool")
def _global_lp_pool(b: Builder, n: OnnxNode) -> Value:
    powers = abs(Term(b, n[0])).map("pow", n.get("p"))
    return powers.reduce("sum", range(2, n[0].rank)).map("pow", 1 / n.get("p")).value

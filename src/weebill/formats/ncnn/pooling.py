"""Pooling over one to three axes."""

from typing import Any

from weebill.formats.layers import moments, pool
from weebill.formats.ncnn.convolution import automatic_pads
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.param import UNSET
from weebill.formats.ncnn.tensors import at_rank, channels_first, channels_last
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import AveragePool, MaxPool
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.ir.ops.window import Pads
from weebill.support.errors import UnsupportedError

PARAMETERS: dict[str, Any] = {
    "pooling_type": (0, 0),
    "kernel_w": (1, 0),
    "kernel_h": (11, "kernel_w"),
    "kernel_d": (21, "kernel_w"),
    "stride_w": (2, 1),
    "stride_h": (12, "stride_w"),
    "stride_d": (22, "stride_w"),
    "pad_left": (3, 0),
    "pad_right": (14, "pad_left"),
    "pad_top": (13, "pad_left"),
    "pad_bottom": (15, "pad_top"),
    "pad_front": (23, "pad_left"),
    "pad_behind": (16, "pad_front"),
    "global_pooling": (4, 0),
    "pad_mode": (5, 0),
    "count_include_pad": (6, 0),
    "adaptive_pooling": (7, 0),
    "out_w": (8, 0),
    "out_h": (18, "out_w"),
    "out_d": (28, "out_w"),
}
RANKS = {"Pooling1D": 1, "Pooling": 2, "Pooling3D": 3}


@operator(*RANKS, keeps_channels=True, **PARAMETERS)
def pooling(b: Builder, layer: NcnnLayer) -> Value:
    rank, function = RANKS[layer.kind], layer.choice("pooling_type", ("max", "mean"))
    x = channels_last(b, at_rank(b, layer.x, rank + 1))
    if layer.p.global_pooling:
        return b.reduce(function, x, range(rank), keep=False)
    if layer.p.adaptive_pooling:
        sizes = [x.shape[axis] if size == UNSET else size for axis, size in enumerate(layer.per_axis("out", rank))]
        return channels_first(b, _adaptive(b, function, x, sizes))
    kernel, strides = layer.per_axis("kernel", rank), layer.per_axis("stride", rank)
    b.check.require(min(*kernel, *strides) > 0, "expected positive kernel sizes and strides")
    pads, counts_padding = _padding(layer, function, x, kernel, strides)
    return channels_first(b, _sliding(b, function, x, kernel, strides, pads, counts_padding))


def _padding(layer: NcnnLayer, function: str, x: Value, kernel: Any, strides: Any) -> tuple[Pads, bool]:
    """The padding, and whether an average counts it."""
    mode, given = layer.choice("pad_mode", ("full", "valid", "same_upper", "same_lower")), layer.pads(len(kernel))
    axes = list(zip(x.shape[:-1], kernel, strides, given, strict=True))
    counted = bool(layer.p.count_include_pad)
    if mode == "valid":
        return given, counted
    if mode == "full":
        return tuple((before, after + (k - n - before - after) % s) for n, k, s, (before, after) in axes), counted
    # An average leaves out only the padding that the parameters give, never what these modes add.
    if function == "mean" and not counted and max(map(max, given)) > 0:
        raise UnsupportedError("an average with both explicit and automatic padding")
    return automatic_pads(x.shape[:-1], kernel, strides, [1] * len(kernel), upper=mode == "same_upper"), True


def _sliding(b: Builder, function: str, x: Value, kernel: Any, strides: Any, pads: Pads, counted: bool) -> Value:
    window = strides, (1,) * len(kernel), pads, kernel
    op = MaxPool(*window) if function == "max" else AveragePool(*window, pads if counted else ())
    return b.add(op, x) if len(kernel) < 3 else b.select(pool(b, op, b.with_new_axis(x, 0)), 0, 0)


def _adaptive(b: Builder, function: str, x: Value, sizes: list[Dim]) -> Value:
    b.check.require(min(dims.bounds(size)[1] for size in sizes) > 0, "expected positive output sizes")
    x = b.reduce(function, x, [axis for axis, size in enumerate(sizes) if size == 1])
    kernel = tuple(dims.exact_quotient(whole, size) for whole, size in zip(x.shape, sizes, strict=False))
    if set(kernel) != {1} and all(isinstance(taps, int) for taps in kernel):
        return _sliding(b, function, x, kernel, kernel, ((0, 0),) * len(kernel), False)
    for axis, size in enumerate(sizes):
        if size != x.shape[axis]:
            x = _uneven(b, function, x, axis, size)
    return x


def _uneven(b: Builder, function: str, x: Value, axis: int, size: Dim) -> Value:
    """Windows of differing lengths. The shorter ones repeat their last element, to which a mean gives no weight."""
    whole = x.shape[axis]
    scaled = positions(b, size, 0, 2) * whole
    first, last = scaled / size, (scaled + whole - 1) / size
    index = first + positions(b, dims.ceil_divide(whole, size) + 1)
    windows = Term(b, x).take(axis, index.map("min", last))
    if function == "max":
        return windows.reduce("max", [axis + 1], keep=False).value
    inside = (index <= last).cast(FLOAT32)
    shares = (inside / inside.reduce("sum")).reshape(index.value.shape + (1,) * (x.rank - axis - 1))
    return (windows * shares).reduce("sum", [axis + 1], keep=False).value


@operator("StatisticsPooling", include_stddev=(0, 0))
def statistics_pooling(b: Builder, layer: NcnnLayer) -> Value:
    x = b.with_rank(layer.x, 3)
    mean, _, variance = moments(Term(b, x), range(1, x.rank))
    statistics = [mean.value, variance.map("sqrt").value] if layer.p.include_stddev else [mean.value]
    return b.reshape(b.concat(statistics, 0), [-1])

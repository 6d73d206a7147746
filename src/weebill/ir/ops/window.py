"""The sliding window that convolution and pooling share. Tensors are channels-last: [*batch, *spatial, channels]."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from weebill.ir.graph import Conditions, Dim, Op, Shape, Value, dims

Pads = tuple[tuple[Dim, Dim], ...]


class Window(Op):
    """Each attribute has an entry for each spatial axis. `pads` holds (before, after)."""

    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: Pads = ()

    @property
    def is_padded(self) -> bool:
        return any(pair != (0, 0) for pair in self.pads)

    def check_geometry(self, check: Conditions, x: Value, kernel: Shape) -> None:
        rank = len(kernel)
        holds = len(self.strides) == len(self.dilations) == len(self.pads) == rank < x.rank
        check.require(holds, f"strides, dilations, pads and the input must all have {rank} spatial axes")
        positive = all(isinstance(n, int) and n > 0 for n in (*kernel, *self.strides, *self.dilations))
        check.require(positive, "kernel sizes, strides and dilations must be positive")

    def positions(self, check: Conditions, x: Value, kernel: Shape) -> Shape:
        """The output's shape, less its channels."""
        self.check_geometry(check, x, kernel)
        first = x.rank - 1 - len(kernel)
        shape = list(x.shape[:first])
        axes = zip(x.shape[first:-1], kernel, self.strides, self.dilations, self.pads, strict=True)
        for size, taps, stride, dilation, (before, after) in axes:
            reach = (taps - 1) * dilation + 1
            check.at_least(dims.minimum(before, after), 0, "padding")
            # An empty axis may give an empty one.
            slack = stride * (1 - dims.minimum(size, 1))
            check.at_least(size + before + after + slack, reach, "the padded input's size")
            shape.append((size + before + after - reach) // stride + 1)
        return tuple(shape)

    def taps(self, x: np.ndarray, kernel: tuple[int, ...], fill: float) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """Each position in the kernel, with the input element that it sees at every output position."""
        padded = np.pad(x, np.array(on_every_axis(self.pads, x.ndim)), constant_values=fill)
        sizes = padded.shape[x.ndim - 1 - len(kernel) : -1]
        for tap in itertools.product(*map(range, kernel)):
            axes = zip(tap, kernel, sizes, self.strides, self.dilations, strict=True)
            yield tap, spatial_view(padded, (slice(t * d, max(n - (k - 1 - t) * d, 0), s) for t, k, n, s, d in axes))


def on_every_axis(spatial_pads: Iterable[tuple[Dim, Dim]], rank: int) -> Pads:
    """With no padding for the batch or the channels."""
    pads = (*spatial_pads, (0, 0))
    return ((0, 0),) * (rank - len(pads)) + pads


def spatial_view(x: np.ndarray, slices: Iterable[slice]) -> np.ndarray:
    index: Any = (..., *slices, slice(None))
    return x[index]


def same_pads(size: Dim, taps: int, stride: int, dilation: int, extra_after: bool = True) -> tuple[Dim, Dim]:
    """The padding that makes the output `ceil(size / stride)` long."""
    total = dims.maximum((dims.ceil_divide(size, stride) - 1) * stride + (taps - 1) * dilation + 1 - size, 0)
    half = total // 2
    return (half, total - half) if extra_after else (total - half, half)

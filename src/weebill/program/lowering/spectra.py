"""Lowers frames, to views whose rows overlap, and the Fourier transform."""

from dataclasses import replace

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Node, Shape, dims
from weebill.ir.ops.dtypes import FLOAT32
from weebill.ir.ops.movement import with_size
from weebill.program import operations
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.views import View


@lowers(ops.Frames)
def _frames(lowering: Lowering, node: Node, op: ops.Frames) -> View:
    x = lowering.view(node.inputs[0])
    stride = x.strides[op.axis]
    return replace(x, shape=node.output.shape, strides=with_size(x.strides, op.axis, stride * op.step, stride))


def _twiddles(length: int) -> View:
    turns = np.exp(-2j * np.pi * np.arange(length) / length).round(15)  # so that a quarter turn is exact
    return View.of(np.stack([turns.real, turns.imag], 1).astype(FLOAT32))


def _bands(filters: np.ndarray) -> tuple[tuple[int, ...], View]:
    """Each band's first bin and count of bins, and the weights of those."""
    used = (np.flatnonzero(row) for row in filters)
    spans = [(int(bins[0]), int(bins[-1] - bins[0] + 1)) if len(bins) else (0, 0) for bins in used]
    weights = [row[first : first + count] for row, (first, count) in zip(filters, spans, strict=True)]
    return tuple(n for span in spans for n in span), View.of(np.concatenate([*weights, np.zeros(0, FLOAT32)]))


@lowers(ops.Fourier)
def _fourier(lowering: Lowering, node: Node, op: ops.Fourier) -> View:
    x = lowering.view(node.inputs[0])
    shape: Shape = 1, dims.product(x.shape[:-1]), x.shape[-1]
    if x.rank > 2 and x.reshaped(shape) is None:  # the frames of several signals
        shape = dims.product(x.shape[:-2]), *x.shape[-2:]
    source = lowering.shaped(x, *shape, unit_stride=True)
    result, output = lowering.result(node.output, *shape[:2], node.output.shape[-1])
    spans, weights = ((), None) if op.filters is None else _bands(op.filters)
    lowering.emit(
        operations.Fourier(
            input=source,
            output=output,
            twiddles=lowering.once(op.length, _twiddles, op.length),
            is_complex=int(op.is_complex),
            power=op.power,
            window=None if op.window is None else View.of(op.window),
            spans=spans,
            weights=weights,
        )
    )
    return result

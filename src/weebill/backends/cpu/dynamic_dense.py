"""Packs a DynamicDense's weights, which stay bytes on every target."""

from dataclasses import replace

import numpy as np

from weebill.backends.cpu import panels
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import INT8, INT16, narrowed
from weebill.ir.ops.dynamic_dense import byte_offsets
from weebill.program.lowering.requantization import by_channel
from weebill.program.operations import DynamicDense
from weebill.program.views import View
from weebill.program.weight_formats import FORMATS, PANEL, Layout
from weebill.targets import KernelCosts

ROUND_BYTES, SAMPLED_ROUNDS = 16 * PANEL, 256


def any_bytes(costs: KernelCosts) -> Layout:
    """The fastest layout that holds any weights."""
    return Layout.INT8_K8 if costs.has_matrix_products else Layout.INT8


def packed(op: DynamicDense, costs: KernelCosts) -> DynamicDense:
    if op.weights.rank == 1:
        return op
    weights = op.weights.array()[:, None, None]
    offsets = byte_offsets(op.weights.array())
    assert offsets is not None
    layout = any_bytes(costs)
    if not costs.has_byte_products and not offsets.any():
        is_safe = panels.largest_pair_sum(weights, False) <= (FORMATS[Layout.NONSATURATING_INT8].max_pair_sum or 0)
        layout = Layout.NONSATURATING_INT8 if is_safe else layout
    codes = panels.pack_direct(weights, 1, False, FORMATS[layout])
    if offsets.any():
        # Both this and the cast to bytes before it wrap, so what fits a byte at the end is exact.
        codes = codes - np.pad(offsets, (0, -len(offsets) % PANEL)).astype(INT8).reshape(-1, 1, 1, PANEL, 1)
    stored_offsets = View.of(by_channel(offsets[None])) if offsets.any() else None
    op = replace(op, weights=View.of(codes.ravel()), layout=layout, weight_offsets=stored_offsets)
    return replace(op, has_small_weights=FORMATS[layout].step == 4 and _are_mostly_small(codes.ravel()))


def _are_mostly_small(codes: np.ndarray) -> bool:
    """Whether half of a sample of rounds can add up in int16, as byte_rounds_avx2.c has it."""
    rounds = codes[: codes.size // ROUND_BYTES * ROUND_BYTES].reshape(-1, 4, 2 * PANEL, 2)
    sizes = np.abs(rounds[:: len(rounds) // SAMPLED_ROUNDS + 1].astype(INT16)).sum((1, 3)).max(1)
    return bool(2 * np.count_nonzero(sizes < 256) > len(sizes))


def unpacked(op: DynamicDense) -> DynamicDense:
    outputs, depth = dims.as_int(op.output.shape[2]), dims.as_int(op.input.shape[1])
    weights = panels.unpack_direct(op.weights.array(), (outputs, 1, 1, depth), 1, False, FORMATS[op.layout])[:, 0, 0]
    if op.weight_offsets:
        weights = narrowed(weights + op.weight_offsets.array()[0, :outputs, None].astype(INT16))
    return replace(op, weights=View.of(weights), layout=0, weight_offsets=None, has_small_weights=False)

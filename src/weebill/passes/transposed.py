"""A transposed convolution as plain ones, by polyphase decomposition: each computes some phases of the output."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weebill.ir.graph import Dim, Node, Value, dims
from weebill.ir.ops import Conv, ConvTranspose, Gather, Pad
from weebill.ir.ops.folding import PYTHON_STEP, earn_for_constants
from weebill.passes.rewrite import Rewriter


class Phases(NamedTuple):
    """One axis of a plain convolution that computes several neighbouring outputs at each position."""

    taps: np.ndarray  # [phase, new tap]: the old tap, or -1 for none
    dilation: int
    pads: tuple[Dim, Dim]
    positions: Dim
    first_position: Dim = 0


def as_plain_convolutions(b: Rewriter, node: Node, op: ConvTranspose, x: Value, weights: Value, bias: Value) -> Value:
    outputs, *kernel, depth = map(dims.as_int, weights.shape)
    b.budget.spend(PYTHON_STEP * math.prod(op.strides) + max(kernel, default=1) * max(op.dilations, default=1))
    first_axis = x.rank - 1 - len(kernel)
    geometry = zip(x.shape[first_axis:-1], kernel, op.strides, op.dilations, op.pads, strict=True)
    axes, starts = zip(*itertools.starmap(_phases, geometry), strict=True)
    earn_for_constants(b.budget, [x, weights, bias])
    b.budget.spend(math.prod(axis.taps.size for axis in axes) * outputs * (1 if weights.data is None else depth))

    def convolved(chosen: list[Phases]) -> Value:
        """[positions on each axis, group, phases on each axis, channel in the group]; the first has the batch too."""
        if len(chosen) == len(axes):
            return _convolved(b, node, op, x, weights, bias, chosen)
        axis = axes[len(chosen)]
        # A missing tap can be a weight of 0 only in integers: it would spread a NaN.
        parts = _without_missing_taps(axis) if x.dtype.kind == "f" else [axis]
        return b.concat([convolved([*chosen, part]) for part in parts], len(axes) + 1 + len(chosen))

    rank = len(axes)
    order = [*(index for axis in range(rank) for index in (axis, rank + 1 + axis)), rank, 2 * rank + 1]
    grown = [axis.positions * stride for axis, stride in zip(axes, op.strides, strict=True)]
    y = b.reshape(b.transpose(convolved([]), order), (*x.shape[:first_axis], *grown, outputs))
    for index, start in enumerate(starts, first_axis):
        y = b.slice(y, index, start, node.output.shape[index])
    return y


def _phases(size: Dim, taps: int, stride: int, dilation: int, crops: tuple[Dim, Dim]) -> tuple[Phases, Dim]:
    """Also where the wanted output begins, once the phases are interleaved.

    Before cropping, output `q * stride + p` sums input `q - lag` times tap t, where `t * dilation = lag * stride + p`.
    """
    before, after = crops
    lags, phases = np.divmod(np.arange(taps) * dilation, stride)
    longest, spacing = int(lags[-1]), math.gcd(*lags.tolist()) or 1
    table = np.full((stride, longest // spacing + 1), -1)
    table[phases, (longest - lags) // spacing] = np.arange(taps)
    skipped = dims.minimum(before // stride, longest)
    pads = longest - skipped, dims.maximum(((taps - 1) * dilation - after) // stride, 0)
    return Phases(table, spacing, pads, size + pads[0] + pads[1] - longest), before - skipped * stride


def _without_missing_taps(axis: Phases) -> Iterator[Phases]:
    """Each run of phases that have the same new taps. Those are evenly spaced."""
    for columns, rows in itertools.groupby(axis.taps, lambda row: np.flatnonzero(row >= 0).tolist()):
        taps = np.array(list(rows))[:, columns]
        if not columns:
            yield axis._replace(taps=taps)
            continue
        before = axis.pads[0] - columns[0] * axis.dilation
        after = axis.pads[1] - (axis.taps.shape[1] - 1 - columns[-1]) * axis.dilation
        spacing = columns[1] - columns[0] if len(columns) > 1 else 1
        pads = dims.maximum(before, 0), dims.maximum(after, 0)
        yield Phases(taps, axis.dilation * spacing, pads, axis.positions, dims.maximum(-before, 0))


def _convolved(
    b: Rewriter, node: Node, op: ConvTranspose, x: Value, weights: Value, bias: Value, axes: list[Phases]
) -> Value:
    outputs, *kernel, depth = map(dims.as_int, weights.shape)
    phases, new_kernel = zip(*(axis.taps.shape for axis in axes), strict=True)
    count, per_group, first_axis = math.prod(phases), outputs // op.groups, x.rank - 1 - len(axes)
    rows = dims.product((*x.shape[:first_axis], axes[0].positions))
    shape = (rows, *(axis.positions for axis in axes[1:]), op.groups, *phases, per_group)
    if 0 in new_kernel:
        return b.expand(b.reshape(bias, (op.groups, *[1] * len(axes), per_group)), shape)

    # The new output channels run over group, phase and channel in the group.
    channels = np.arange(outputs).reshape(op.groups, 1, per_group).repeat(count, 1).reshape(-1)
    zero = b.constant(0, weights.dtype)
    with_zero_tap = b.folded(Pad(((0, 0), (0, 1), (0, 0))), b.reshape(weights, (outputs, -1, depth)), zero)
    picked = b.folded(Gather(1), with_zero_tap, b.constant(_tap_numbers(axes, kernel)))
    by_phase = b.transpose(b.reshape(picked, (op.groups, per_group, count, -1)), (0, 2, 1, 3))
    new_weights = b.reshape(by_phase, (len(channels), *new_kernel, depth))
    requantization = op.requantization
    if requantization and np.size(requantization.scale) > 1:
        requantization = replace(requantization, scale=requantization.scale[channels])
    dilations, pads = tuple(axis.dilation for axis in axes), tuple(axis.pads for axis in axes)
    conv = Conv((1,) * len(axes), dilations, pads, op.groups, op.input_zero, requantization)
    y = b.redo(node, conv, x, new_weights, b.folded(Gather(0), bias, b.constant(channels)))
    y.quantization = node.output.quantization
    for index, axis in enumerate(axes, first_axis):
        y = b.slice(y, index, axis.first_position, axis.positions)
    return b.reshape(y, shape)


def _tap_numbers(axes: list[Phases], kernel: list[int]) -> np.ndarray:
    """[phase, new tap] over all axes: the number of the old tap, or one past the last for none."""
    numbers = np.pad(np.arange(math.prod(kernel)).reshape(kernel), (0, 1), constant_values=math.prod(kernel))
    return np.array([numbers[np.ix_(*rows)].reshape(-1) for rows in itertools.product(*(axis.taps for axis in axes))])

"""Convolutions that have no kernel of their own, or would waste one, become ones that suit a kernel."""

import itertools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weebill.graph import Dim, Graph, Node, Value, dims
from weebill.ops import Conv, ConvTranspose, Gather, Pad
from weebill.ops.dtypes import FLOAT32
from weebill.ops.folding import PYTHON_STEP, earn_for_constants
from weebill.passes.axes import typical, typical_count
from weebill.passes.match import op_of
from weebill.passes.rewrite import MAX_ROUNDS, Rewriter, rewrite

COPY_COST = 48  # padding an element and adding its bias, in multiplications


def decompose_convolutions(graph: Graph) -> Graph:
    graph = rewrite(graph, [(ConvTranspose, _transposed)])
    graph = rewrite(graph, [(Conv, _over_volumes)], rounds=MAX_ROUNDS)
    return rewrite(graph, [(Conv, _computed_groups), (Conv, _channel_multiplier), (Conv, _padded_pointwise)])


class Phases(NamedTuple):
    """One axis of a transposed convolution, as a plain one that computes `stride` outputs at each position."""

    taps: np.ndarray  # [phase, new tap]: the old tap, or -1 for none
    dilation: int
    pads: tuple[Dim, Dim]
    start: Dim  # where the wanted output begins, once the phases are interleaved


def _phases(taps: int, stride: int, dilation: int, before: Dim, after: Dim) -> Phases:
    """Before cropping, output `q * stride + p` sums input `q - lag` times tap t, where `t * dilation` is
    `lag * stride + p`."""
    lags, phases = np.divmod(np.arange(taps) * dilation, stride)
    longest, spacing = int(lags[-1]), math.gcd(*lags.tolist()) or 1
    table = np.full((stride, longest // spacing + 1), -1)
    table[phases, (longest - lags) // spacing] = np.arange(taps)
    skipped = dims.minimum(before // stride, longest)
    pads = longest - skipped, dims.maximum(((taps - 1) * dilation - after) // stride, 0)
    return Phases(table, spacing, pads, before - skipped * stride)


def _transposed(b: Rewriter, node: Node, inputs: list[Value]) -> Value:
    op, (x, weights, bias) = op_of(node, ConvTranspose), inputs
    outputs, *kernel, depth = map(dims.as_int, weights.shape)
    b.budget.spend(PYTHON_STEP * math.prod(op.strides) + max(kernel, default=1) * max(op.dilations, default=1))
    geometry = zip(kernel, op.strides, op.dilations, op.pads, strict=True)
    axes = [_phases(taps, stride, dilation, *pads) for taps, stride, dilation, pads in geometry]
    earn_for_constants(b.budget, inputs)
    b.budget.spend(math.prod(axis.taps.size for axis in axes) * outputs * (1 if weights.data is None else depth))
    count, per_group = math.prod(op.strides), outputs // op.groups

    # The new output channels run over group, phase and channel in the group.
    channels = np.arange(outputs).reshape(op.groups, 1, per_group).repeat(count, 1).reshape(-1)
    zero = b.constant(0, weights.dtype)
    with_zero_tap = b.folded(Pad(((0, 0), (0, 1), (0, 0))), b.reshape(weights, (outputs, -1, depth)), zero)
    picked = b.folded(Gather(1), with_zero_tap, b.constant(_tap_numbers(axes, kernel)))
    by_phase = b.transpose(b.reshape(picked, (op.groups, per_group, count, -1)), (0, 2, 1, 3))
    new_weights = b.reshape(by_phase, (len(channels), *(axis.taps.shape[1] for axis in axes), depth))
    requantization = op.requantization
    if requantization and np.size(requantization.scale) > 1:
        requantization = replace(requantization, scale=requantization.scale[channels])
    dilations, pads = tuple(axis.dilation for axis in axes), tuple(axis.pads for axis in axes)
    conv = Conv((1,) * len(axes), dilations, pads, op.groups, op.input_zero, requantization)
    y = b.redo(node, conv, x, new_weights, b.folded(Gather(0), bias, b.constant(channels)))
    y.quantization = node.output.quantization

    y = _interleaved(b, y, op.strides, op.groups) if count > 1 else y
    for index, axis in enumerate(axes, y.rank - 1 - len(axes)):
        y = b.slice(y, index, axis.start, node.output.shape[index])
    return y


def _tap_numbers(axes: list[Phases], kernel: list[int]) -> np.ndarray:
    """[phase, new tap] over all axes: the number of the old tap, or one past the last for none."""
    numbers = np.pad(np.arange(math.prod(kernel)).reshape(kernel), (0, 1), constant_values=math.prod(kernel))
    return np.array([numbers[np.ix_(*rows)].reshape(-1) for rows in itertools.product(*(axis.taps for axis in axes))])


def _interleaved(b: Rewriter, y: Value, strides: tuple[int, ...], groups: int) -> Value:
    """Moves each phase from the channels to just after its spatial axis."""
    rank, channels = len(strides), y.shape[-1] // math.prod(strides)
    batch, sizes = y.shape[: -1 - rank], y.shape[-1 - rank : -1]
    split = b.reshape(y, (dims.product((*batch, sizes[0])), *sizes[1:], groups, *strides, channels // groups))
    order = [*(index for axis in range(rank) for index in (axis, rank + 1 + axis)), rank, 2 * rank + 1]
    grown = [size * stride for size, stride in zip(sizes, strides, strict=True)]
    return b.reshape(b.transpose(split, order), (*batch, *grown, channels))


def _over_volumes(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    """The outermost of three or more spatial axes joins the batch, and its taps join each group's channels."""
    op, (x, weights, bias) = op_of(node, Conv), inputs
    if len(op.strides) <= 2:
        return None
    axis, taps = x.rank - 1 - len(op.strides), dims.as_int(weights.shape[1])
    if op.pads[0] != (0, 0):
        pads = tuple(op.pads[0] if index == axis else (0, 0) for index in range(x.rank))
        x = b.add(Pad(pads), x, b.constant(op.input_zero, x.dtype))
    seen = [b.slice(x, axis, tap * op.dilations[0], node.output.shape[axis], op.strides[0]) for tap in range(taps)]
    joined = b.concat([b.reshape(part, (*part.shape[:-1], op.groups, weights.shape[-1])) for part in seen], -1)
    new_weights = b.concat([b.select(weights, 1, tap) for tap in range(taps)], -1)
    flat = replace(op, strides=op.strides[1:], dilations=op.dilations[1:], pads=op.pads[1:])
    return b.redo(node, flat, b.reshape(joined, (*joined.shape[:-2], x.shape[-1] * taps)), new_weights, bias)


def _computed_groups(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    """Weights that the model computes are packed while it runs, a group at a time."""
    op, (x, weights, bias) = op_of(node, Conv), inputs
    if op.groups == 1 or x.dtype != FLOAT32 or (weights.data is not None and bias.data is not None):
        return None

    def part(value: Value, axis: int, group: int) -> Value:
        size = value.shape[axis] // op.groups
        return b.slice(value, axis, group * size, size)

    single = replace(op, groups=1)
    return b.concat(
        [b.add(single, part(x, -1, g), part(weights, 0, g), part(bias, 0, g)) for g in range(op.groups)], -1
    )


def _channel_multiplier(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    """Repeating each input channel gives a plain depthwise convolution."""
    op, (x, weights, bias) = op_of(node, Conv), inputs
    outputs = weights.shape[0]
    if weights.shape[-1] != 1 or op.groups in (1, outputs):
        return None
    repeated = b.expand(b.reshape(x, (*x.shape, 1)), (*x.shape, outputs // op.groups))
    return b.add(replace(op, groups=dims.as_int(outputs)), b.reshape(repeated, (*x.shape[:-1], outputs)), weights, bias)


def _padded_pointwise(b: Rewriter, node: Node, inputs: list[Value]) -> Value | None:
    """The border of a padded 1x1 convolution, such as SqueezeNet's last, is just the bias."""
    op, (x, weights, bias) = op_of(node, Conv), inputs
    if x.dtype != FLOAT32 or {*weights.shape[1:-1], *op.strides} != {1}:
        return None
    inside, everywhere = typical_count(x.shape[:-1]), typical_count(node.output.shape[:-1])
    if (everywhere - inside) * typical(weights.shape[-1]) <= everywhere * COPY_COST:
        return None
    zero = b.constant(0, FLOAT32)
    y = b.redo(node, replace(op, pads=((0, 0),) * len(op.pads)), x, weights, b.expand(zero, bias.shape))
    pads = ((0, 0),) * (x.rank - 1 - len(op.pads)) + (*op.pads, (0, 0))
    return b.map("add", b.add(Pad(pads), y, zero), bias)

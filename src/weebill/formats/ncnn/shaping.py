"""Layers that keep every element and change only its place."""

import itertools
from typing import Any

import numpy as np

from weebill.formats.movement import depth_to_space, flatten, space_to_depth, with_new_axes
from weebill.formats.ncnn import expressions
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.param import UNSET, ArrayParameter
from weebill.formats.ncnn.tensors import at_rank, channels_first, channels_last
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import UnsupportedError

NO_BATCH_AXIS = 233
SIZES: dict[str, Any] = {"w": (0, 0), "h": (1, 0), "d": (11, 0), "c": (2, 0)}


@operator("Split", "DeepCopy", "Packing", keeps_channels=True)
def copies(b: Builder, layer: NcnnLayer) -> list[Value]:
    return [layer.x] * layer.output_count


@operator("Noop", keeps_channels=True)
def noop(b: Builder, layer: NcnnLayer) -> list[Value]:
    return layer.inputs


@operator("MemoryData", load_type=(21, 1), **SIZES)
def memory_data(b: Builder, layer: NcnnLayer) -> Value:
    p = layer.p
    shape = (p.c, p.d, p.h, p.w) if p.d else (p.c, p.h, p.w) if p.c else (p.h, p.w) if p.h else (p.w,)
    if shape == (0,):
        return b.constant(np.zeros(1, FLOAT32))
    return b.constant(layer.choice("load_type", (layer.weights.tagged, layer.weights.raw))(*shape))


@operator("Flatten")
def flatten_layer(b: Builder, layer: NcnnLayer) -> Value:
    return flatten(b, layer.x)


@operator(
    "Reshape",
    w=(0, UNSET),
    h=(1, UNSET),
    d=(11, UNSET),
    c=(2, UNSET),
    shape_expr=(6, ""),
    input_batch_axis=(12, NO_BATCH_AXIS),
    output_batch_axis=(13, NO_BATCH_AXIS),
)
def reshape(b: Builder, layer: NcnnLayer) -> Value:
    """A size of 0 is the input's size along the axis with the same letter."""
    p, x = layer.p, layer.x
    if p.shape_expr:
        sizes = expressions.evaluate(p.shape_expr, layer.inputs)[::-1]
    else:
        sizes = list(itertools.takewhile(lambda size: size != UNSET, (p.w, p.h, p.c)))[::-1]
        sizes[1:1] = [p.d] if len(sizes) == 3 and p.d != UNSET else []
    if (p.input_batch_axis, p.output_batch_axis) != (NO_BATCH_AXIS, NO_BATCH_AXIS):
        return _reshape_batch_of_one(b, layer, sizes)
    b.check.require(1 <= len(sizes) <= 4, f"expected 1 to 4 sizes, but it has {len(sizes)}")
    letters = expressions.LETTERS[len(sizes)]
    return b.reshape(x, [size or expressions.size_of(x, axis) for size, axis in zip(sizes, letters, strict=True)])


def _reshape_batch_of_one(b: Builder, layer: NcnnLayer, sizes: list[Dim]) -> Value:
    """These sizes count the batch axis, and a 0 is the input's size at the same position."""
    p, source = layer.p, list(layer.x.shape)
    if p.input_batch_axis != NO_BATCH_AXIS:
        source.insert(b.axis(p.input_batch_axis, len(source) + 1), 1)
    shape = list(b.reshape(layer.x, [size or source[axis] for axis, size in enumerate(sizes)]).shape)
    if p.output_batch_axis != NO_BATCH_AXIS and shape.pop(b.axis(p.output_batch_axis, len(shape))) != 1:
        raise UnsupportedError("a batch of more than one")
    return b.reshape(layer.x, shape)


@operator("Squeeze", axes=(3, ArrayParameter.INTEGERS), **SIZES)
def squeeze(b: Builder, layer: NcnnLayer) -> Value:
    """An axis that is longer than 1 stays. So does a free one, which must then not be 1."""
    x, p = layer.x, layer.p
    flags = [getattr(p, letter) for letter in expressions.LETTERS[x.rank]]
    axes = {axis + x.rank if axis < 0 else axis for axis in p.axes} or {axis for axis, on in enumerate(flags) if on}
    for axis, size in enumerate(x.shape):
        if axis in axes and not isinstance(size, int):
            b.check.at_least(dims.differs(size, 1), 1, "a free size under Squeeze")
    return b.reshape(x, [size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes] or [1])


@operator("ExpandDims", axes=(3, ArrayParameter.INTEGERS))
def expand_dims(b: Builder, layer: NcnnLayer) -> Value:
    rank = layer.x.rank + len(layer.p.axes)
    b.check.require(rank <= 4, f"expected a result of rank 4 at most, but it would have {rank}")
    return with_new_axes(b, layer.x, layer.p.axes)


@operator("Permute", order_type=(0, 0))
def permute(b: Builder, layer: NcnnLayer) -> Value:
    """order_type numbers the orders alphabetically."""
    if layer.x.rank == 1:
        return layer.x
    return b.transpose(layer.x, layer.choice("order_type", list(itertools.permutations(range(layer.x.rank)))))


@operator("Flip", keeps_channels=True, axes=(0, ArrayParameter.INTEGERS))
def flip_layer(b: Builder, layer: NcnnLayer) -> Value:
    y = layer.x
    for axis in {b.axis(axis, y.rank) for axis in layer.p.axes}:
        y = b.flip(y, axis)
    return y


@operator("Tile", axis=(0, 0), tiles=(1, 1), repeats=(2, ArrayParameter.INTEGERS))
def tile(b: Builder, layer: NcnnLayer) -> Value:
    p, x = layer.p, layer.x
    repeats = p.repeats or [p.tiles if axis == p.axis or x.rank == 1 else 1 for axis in range(x.rank)]
    if x.rank == 3 and len(repeats) == 4:  # the channels stay channels, and the new axis is the depth
        x = b.reshape(x, (x.shape[0], 1, *x.shape[1:]))
    x = b.with_rank(x, len(repeats))
    pairs = list(zip([1] * (x.rank - len(repeats)) + repeats, x.shape, strict=True))
    spaced = b.reshape(x, [n for _, size in pairs for n in (1, size)])
    return b.reshape(b.expand(spaced, list(itertools.chain(*pairs))), [times * size for times, size in pairs])


@operator("ShuffleChannel", keeps_channels=True, group=(0, 1), reverse=(1, 0))
def shuffle_channel(b: Builder, layer: NcnnLayer) -> Value:
    x, groups = channels_last(b, b.with_rank(layer.x, 3)), layer.p.group
    b.check.require(groups > 0, "expected a positive count of groups")
    sizes = (groups, x.shape[-1] // groups)
    grouped = b.reshape(x, x.shape[:-1] + (sizes[::-1] if layer.p.reverse else sizes))
    return b.reshape(channels_first(b, b.reshape(b.move_axis(grouped, -1, -2), x.shape)), layer.x.shape)


@operator("PixelShuffle", upscale_factor=(0, 1), mode=(1, 0))
def pixel_shuffle(b: Builder, layer: NcnnLayer) -> Value:
    x, factor = channels_last(b, at_rank(b, layer.x, 3)), layer.p.upscale_factor
    b.check.require(factor > 0, "expected a positive upscale_factor")
    return channels_first(b, depth_to_space(b, x, factor, by_channel=layer.p.mode == 0))


@operator("Reorg", stride=(0, 1), mode=(1, 0))
def reorg(b: Builder, layer: NcnnLayer) -> Value:
    x, stride = channels_last(b, at_rank(b, layer.x, 3)), layer.p.stride
    b.check.require(stride > 0, "expected a positive stride")
    for axis in (0, 1):
        x = b.slice(x, axis, 0, x.shape[axis] // stride * stride)
    return channels_first(b, space_to_depth(b, x, stride, by_channel=layer.p.mode == 0))

"""Pooling, resizing, and trading space for channels or for batch."""

import numpy as np
from tflite import Padding

from weebill.formats.movement import depth_to_space, space_to_depth
from weebill.formats.terms import Term
from weebill.formats.tflite.fixed_point import round_away
from weebill.formats.tflite.linear import window_pads
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.formats.tflite.quantization import activated, encoded, real, rescaled_to_output
from weebill.formats.tflite.shapes import padded
from weebill.ir.graph import Value, dims
from weebill.ir.ops import AveragePool, Gather, MaxPool, Pool, Resize

_MAX_LISTED_SIZE = 1 << 16  # of an axis whose source indices are worth a table


def _pooled(op: OperatorCall, kind: type[Pool], x: Value) -> Term:
    op.b.check.require(x.rank == 4, "its input must have rank 4")
    kernel = op.options["FilterHeight"], op.options["FilterWidth"]
    strides = op.options["StrideH"], op.options["StrideW"]
    pads = window_pads(op.options["Padding"] == Padding.SAME, x.shape[1:3], kernel, strides, (1, 1))
    return Term(op.b, op.b.add(kind(strides, (1, 1), pads, kernel), x))


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(op: OperatorCall) -> Term:
    return activated(op, _pooled(op, MaxPool if op.kind == "MAX_POOL_2D" else AveragePool, op[0]))


@converts("L2_POOL_2D")
def l2_pool(op: OperatorCall) -> Term:
    x = real(op, 0)
    return encoded(activated(op, _pooled(op, AveragePool, (x * x).value).map("sqrt")), op.output)


@converts("RESIZE_BILINEAR")
def resize_bilinear(op: OperatorCall) -> Value:
    corners, centres = op.options["AlignCorners"], op.options["HalfPixelCenters"]
    op.b.check.require(not (corners and centres), "it cannot both align corners and use half-pixel centres")
    coordinates = "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    height, width = op.sizes(1)
    y = op.b.add(Resize((height, width), "linear" if op[0].dtype.kind == "f" else "linear_q10", coordinates), op[0])
    return rescaled_to_output(op, y, op.tensor(0))


@converts("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(op: OperatorCall) -> Value:
    b, x, (height, width) = op.b, op[0], op.sizes(1)
    corners, centres = bool(op.options["AlignCorners"]), bool(op.options["HalfPixelCenters"])
    coordinates = "align_corners" if corners else "pixel_centre" if centres else "asymmetric"
    resize = Resize((height, width), "nearest_half_up" if corners else "nearest_floor", coordinates)
    y = b.add(resize, x)
    if any(dims.bounds(size)[1] > _MAX_LISTED_SIZE for size in (*x.shape[1:3], height, width)):
        return y
    # TFLite multiplies by a float32 ratio where Resize divides by one, which can pick the neighbour.
    agree = True
    for axis in (1, 2):
        source, size = dims.as_int(x.shape[axis]), dims.as_int(y.shape[axis])
        wanted = nearest_indices(source, size, corners, centres)
        line = Resize((size, 1), resize.mode, coordinates).evaluate(np.arange(source).reshape(1, -1, 1, 1))
        agree = agree and np.array_equal(line.ravel(), wanted)
        x = b.add(Gather(axis), x, b.constant(wanted))
    return y if agree else x


def nearest_indices(source: int, size: int, corners: bool, centres: bool) -> np.ndarray:
    ends = corners and size > 1
    places = (np.arange(size, dtype=np.float32) + 0.5 * centres) * (np.float32(source - ends) / np.float32(size - ends))
    return np.minimum(round_away(places) if corners else np.floor(places), source - 1).astype(np.int32)


@converts("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def shuffle_pixels(op: OperatorCall) -> Value:
    op.b.check.require(op[0].rank == 4, "its input must have rank 4")
    move = depth_to_space if op.kind == "DEPTH_TO_SPACE" else space_to_depth
    return move(op.b, op[0], op.options["BlockSize"])


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(op: OperatorCall) -> Value:
    b, blocks = op.b, op.integers(1)
    count = len(blocks)
    x = padded(op, ((0, 0), *op.pairs(2), *[(0, 0)] * (op[0].rank - 1 - count)))
    batch, rest = x.shape[0], x.shape[1 + count :]
    sizes = [size // block for size, block in zip(x.shape[1 : 1 + count], blocks, strict=True)]
    tiles = b.reshape(x, (batch, *(n for pair in zip(sizes, blocks, strict=True) for n in pair), dims.product(rest)))
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    return b.reshape(b.transpose(tiles, order), (batch * dims.product(blocks), *sizes, *rest))


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(op: OperatorCall) -> Value:
    b, x, blocks = op.b, op[0], op.integers(1)
    count = len(blocks)
    batch, sizes, rest = x.shape[0] // dims.product(blocks), x.shape[1 : 1 + count], x.shape[1 + count :]
    tiles = b.reshape(x, (*blocks, batch, *sizes, dims.product(rest)))
    order = (count, *(n for axis in range(count) for n in (count + 1 + axis, axis)), 2 * count + 1)
    whole = [size * block for size, block in zip(sizes, blocks, strict=True)]
    y = b.reshape(b.transpose(tiles, order), (batch, *whole, *rest))
    for axis, (before, after) in enumerate(op.pairs(2), 1):
        y = b.slice(y, axis, before, y.shape[axis] - before - after)
    return y

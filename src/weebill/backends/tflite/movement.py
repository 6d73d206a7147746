"""Operators that move or choose elements. Most of TFLite's kernels take only a few axes, so others are merged."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from weebill.backends.tflite.emitter import Emitter, writes
from weebill.backends.tflite.tensors import constant, label_of, tensor
from weebill.formats.terms import Term
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, QUANTIZED, UINT16, UINT32
from weebill.ir.ops.movement import permute, with_size
from weebill.passes.axes import keeps_element_order
from weebill.support.errors import UnsupportedError

MAX_RANK = 4  # that every kernel and every NPU takes
MAX_SCATTER_PAIRS = 1 << 22

_WIDER: dict[np.dtype, np.dtype] = {FLOAT16: FLOAT32, UINT16: INT32, UINT32: INT64}


def movable(e: Emitter, x: Value) -> TfliteTensor:
    """In a type that all these kernels take. `restored` undoes it."""
    if x.dtype == FLOAT64:
        raise UnsupportedError("float64")
    return e.cast(e.get(x), _WIDER[x.dtype]) if x.dtype in _WIDER else e.get(x)


def restored(e: Emitter, result: TfliteTensor, y: Value) -> TfliteTensor:
    return e.cast(e.reshape(result, y.shape), y.dtype) if result.dtype != y.dtype else e.reshape(result, y.shape)


def around(e: Emitter, x: TfliteTensor, axis: int) -> tuple[TfliteTensor, int]:
    """With few enough axes, and the place of one among them."""
    if len(x.shape) <= MAX_RANK:
        return x, axis
    return e.reshape(x, (1, math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))), 2


def transposed(e: Emitter, x: TfliteTensor, order: Sequence[int]) -> TfliteTensor:
    shape = permute(x.shape, tuple(order))
    if keeps_element_order(x.shape, order):
        return e.reshape(x, shape)
    if len(order) > MAX_RANK:
        long = [axis for axis, size in enumerate(x.shape) if size != 1]
        places = enumerate(long.index(axis) for axis in order if axis in long)
        runs = [[long[at] for _, at in run] for _, run in itertools.groupby(places, lambda pair: pair[1] - pair[0])]
        x = e.reshape(x, [math.prod(x.shape[axis] for axis in run) for run in sorted(runs)])
        order = list(map(sorted(runs).index, runs))
    return e.reshape(e.emit("TRANSPOSE", [x, constant(order)], permute(x.shape, tuple(order))), shape)


def sliced(e: Emitter, x: TfliteTensor, axis: int, start: int, count: int, step: int = 1) -> TfliteTensor:
    if (start, count, step) == (0, x.shape[axis], 1):
        return x
    if step < 0:
        x = sliced(e, x, axis, start + (count - 1) * step, count, -step)
        return e.emit("REVERSE_V2", [x, constant([axis])]) if count > 1 else x
    rank, stop = len(x.shape), min(start + count * step, x.shape[axis])
    bounds = with_size((0,) * rank, axis, start), with_size(x.shape, axis, stop), with_size((1,) * rank, axis, step)
    return e.emit("STRIDED_SLICE", [x, *map(constant, bounds)], with_size(x.shape, axis, count))


def padded(e: Emitter, x: TfliteTensor, pads: Sequence[Sequence[int]], fill: float | None = None) -> TfliteTensor:
    """By default with the code of 0."""
    if not np.any(pads):
        return x
    shape, label = np.add(x.shape, np.sum(pads, 1)).tolist(), label_of(x)
    if fill is None or fill == (label.zero if label else 0):
        return e.emit("PAD", [x, constant(pads)], shape)
    return e.emit("PADV2", [x, constant(pads), constant([fill], x.dtype, label)], shape)


@writes(ops.Reshape, ops.Squeeze)
def reshape(e: Emitter, node: Node, op: ops.Reshape | ops.Squeeze, x: Value) -> TfliteTensor:
    return _shuffled_pixels(e, node.output) or e.reshape(e.get(x), node.output.shape)


def _shuffled_pixels(e: Emitter, y: Value) -> TfliteTensor | None:
    """DEPTH_TO_SPACE or SPACE_TO_DEPTH, if that is what a Transpose between two Reshapes does."""
    chain, x = [], y
    for kind in (ops.Reshape, ops.Transpose, ops.Reshape):
        if not x.producer or not isinstance(x.producer.op, kind):
            return None
        chain.append(x.producer.op)
        x = x.producer.inputs[0]
    if (x.rank, y.rank) != (4, 4) or x.dtype not in (FLOAT32, *QUANTIZED[:2]):
        return None
    places: np.ndarray = np.arange(dims.as_int(dims.product(x.shape))).reshape(np.array(x.shape))
    moved = places
    for op in reversed(chain):
        moved = op.evaluate(moved)
    deep, wide = sorted((places, moved), key=lambda array: array.shape[1])
    batch, height, width, channels = deep.shape
    block = wide.shape[1] // height
    if block < 2 or wide.shape != (batch, height * block, width * block, channels / block**2):
        return None
    if not np.array_equal(deep.reshape(batch, height, width, block, -1).swapaxes(2, 3).ravel(), wide.ravel()):
        return None
    return e.emit("DEPTH_TO_SPACE" if deep is places else "SPACE_TO_DEPTH", [e.get(x)], y.shape, BlockSize=block)


@writes(ops.Transpose)
def transpose(e: Emitter, node: Node, op: ops.Transpose, x: Value) -> TfliteTensor:
    return restored(e, transposed(e, movable(e, x), op.order), node.output)


@writes(ops.Slice)
def part(e: Emitter, node: Node, op: ops.Slice, x: Value) -> TfliteTensor:
    start, count = dims.as_int(op.start), dims.as_int(op.count)
    return restored(e, sliced(e, *around(e, movable(e, x), op.axis), start, count, op.step), node.output)


@writes(ops.Concat)
def concatenate(e: Emitter, node: Node, op: ops.Concat, *inputs: Value) -> TfliteTensor:
    given = [movable(e, x) for x in inputs if 0 not in x.shape]
    if label := next(filter(None, map(label_of, given)), None):
        given = [e.relabelled(x, label) for x in given]
    parts, (axis, *_) = zip(*(around(e, x, op.axis) for x in given), strict=True)
    shape = with_size(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    return restored(e, e.emit("CONCATENATION", parts, shape, Axis=axis) if parts[1:] else parts[0], node.output)


@writes(ops.Expand)
def expand(e: Emitter, node: Node, op: ops.Expand, x: Value) -> TfliteTensor:
    return restored(e, e.emit("BROADCAST_TO", [movable(e, x), constant(op.shape)], op.shape), node.output)


@writes(ops.Pad)
def pad(e: Emitter, node: Node, op: ops.Pad, x: Value, fill: Value) -> TfliteTensor | Value:
    number, pads = e.data(fill), np.array(op.pads).tolist()
    if number is not None and x.rank <= MAX_RANK and x.dtype != BOOL:
        return restored(e, padded(e, movable(e, x), pads, number.item()), node.output)
    for axis, pair in enumerate(pads):
        borders = [[e.b.expand(fill, with_size(x.shape, axis, count))] * (count > 0) for count in pair]
        x = e.b.concat([*borders[0], x, *borders[1]], axis)
    return x


def _from_start(e: Emitter, indices: Value, size: int) -> Term:
    if (data := e.data(indices)) is not None:
        return Term(e.b, e.b.constant(np.where(data < 0, data + size, data), INT32))
    places = Term(e.b, indices).cast(INT32)
    return (places < 0).choose(places + size, places)


@writes(ops.Gather)
def gather(e: Emitter, node: Node, op: ops.Gather, x: Value, indices: Value) -> TfliteTensor:
    places = e.built(_from_start(e, indices, dims.as_int(x.shape[op.axis])).value)
    places = places if places.shape else e.reshape(places, [1])
    shape = with_size(x.shape, op.axis, *places.shape)
    return restored(e, e.emit("GATHER", [movable(e, x), places], shape, Axis=op.axis), node.output)


@writes(ops.Frames)
def frames(e: Emitter, node: Node, op: ops.Frames, x: Value) -> Value:
    places = ops.Frames(0, op.length, op.step).evaluate(np.arange(dims.as_int(x.shape[op.axis])))
    return e.b.add(ops.Gather(op.axis), x, e.b.constant(places))


@writes(ops.Scatter)
def scatter(e: Emitter, node: Node, op: ops.Scatter, x: Value, indices: Value, updates: Value) -> TfliteTensor | Value:
    """TFLite's SCATTER_ND only adds. To replace is to gather each row from the old ones or the new."""
    b, rows, count = e.b, dims.as_int(x.shape[0]), dims.as_int(indices.shape[0])
    places = _from_start(e, indices, rows)
    if op.combine == "add" and x.dtype in (FLOAT32, INT32, INT64):
        inputs = [e.built(places.reshape([count, 1]).value), e.get(updates), constant(x.shape)]
        return e.emit("ADD", [e.get(x), e.emit("SCATTER_ND", inputs, x.shape, x.dtype)])
    if op.combine != "replace":
        raise UnsupportedError(f"a scatter by {op.combine} of {x.dtype}")
    old, new = np.arange(rows, dtype=INT32), rows + np.arange(count, dtype=INT32)
    if places.value.data is not None:
        old[places.value.data] = new
        sources = b.constant(old)
    elif rows * count <= MAX_SCATTER_PAIRS:
        hits = places.reshape([1, count]).map("equal", old[:, None])
        sources = (hits.cast(INT32) * new).reduce("max", keep=False).map("max", old).value
    else:
        raise UnsupportedError(f"a scatter of {count} rows among {rows}, at places that the data decides")
    return b.add(ops.Gather(0), b.concat([x, updates], 0), sources)


@writes(ops.TopK)
def top_k(e: Emitter, node: Node, op: ops.TopK, x: Value) -> list[TfliteTensor]:
    if not op.largest and x.dtype != FLOAT32:
        raise UnsupportedError(f"the smallest elements of {x.dtype}")
    order = list(range(x.rank))
    order[op.axis], order[-1] = order[-1], order[op.axis]
    rows = transposed(e, movable(e, x), order)
    rows, shape = rows if op.largest else e.emit("NEG", [rows]), (*rows.shape[:-1], op.count)
    best, places = tensor(node.name, rows.dtype, shape, label_of(rows)), tensor(f"{node.name}/places", INT32, shape)
    e.operator("TOPK_V2", [rows, constant(op.count)], [best, places])
    results = best if op.largest else e.emit("NEG", [best]), places
    return [restored(e, transposed(e, result, order), y) for result, y in zip(results, node.outputs, strict=True)]

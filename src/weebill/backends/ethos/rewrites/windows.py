"""Convolutions and pools become ones over images, with the strides and the padding that the NPU has."""

from dataclasses import replace

import numpy as np

from weebill.backends.ethos.shapes import can_read_slice, kernel_of, own_pads, sizes, used_pads
from weebill.formats.movement import pad_or_crop
from weebill.ir import ops
from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops.dtypes import limits
from weebill.ir.ops.window import Pads, on_every_axis
from weebill.passes.rewrite import Rewriter, Rule

MAX_STRIDE = 3


def is_image(node: Node, op: ops.Window) -> bool:
    return len(op.strides) == 2 and node.inputs[0].rank == 4


def _again(b: Rewriter, node: Node, op: ops.Window, *inputs: Value) -> Value:
    y = b.add(op, *inputs)
    y.quantization = node.output.quantization
    return y


def _cropped_or_padded(b: Rewriter, op: ops.Window, x: Value, pads: Pads) -> Value:
    fill = op.input_zero if isinstance(op, ops.Conv) else limits(x.dtype)[0]
    return pad_or_crop(b, x, on_every_axis(pads, 4), fill)


def _in_two_dimensions(b: Rewriter, node: Node, op: ops.Conv | ops.Pool, x: Value, *rest: Value) -> Value | None:
    """Dense layers too: Vela would round the multiplier of a FULLY_CONNECTED to float32."""
    missing = 2 - len(op.strides)
    if missing < 0 or is_image(node, op):
        return None
    ones, shape = (1,) * missing, (1, *x.shape)
    image = (1, dims.product(shape[:-2]), *shape[-2:]) if missing else (dims.product(shape[:-3]), *shape[-3:])
    op = replace(op, strides=ones + op.strides, dilations=ones + op.dilations, pads=((0, 0),) * missing + op.pads)
    if isinstance(op, ops.AveragePool) and op.counted_pads:
        op = replace(op, counted_pads=((0, 0),) * missing + op.counted_pads)
    if isinstance(op, ops.Pool):
        op = replace(op, kernel=ones + op.kernel)
    else:
        rest = b.reshape(rest[0], (rest[0].shape[0], *ones, *rest[0].shape[1:])), rest[1]
    return b.reshape(_again(b, node, op, b.reshape(x, image), *rest), node.output.shape)


def _single_position(b: Rewriter, node: Node, op: ops.Conv | ops.Pool, x: Value, *rest: Value) -> Value | None:
    """Where the window stands only once, it needs no stride."""
    if not is_image(node, op):
        return None
    stays = [size == 1 and stride > MAX_STRIDE for size, stride in zip(node.output.shape[1:3], op.strides, strict=True)]
    if not any(stays):
        return None
    used = used_pads(node, op)
    x = _cropped_or_padded(b, op, x, tuple((0, min(after, 0)) for _, after in used))
    strides = tuple(1 if stay else stride for stay, stride in zip(stays, op.strides, strict=True))
    return _again(b, node, replace(op, strides=strides, pads=tuple((p, max(q, 0)) for p, q in used)), x, *rest)


def _fold_strides(b: Rewriter, node: Node, op: ops.Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    """Space to depth: the pixels of one stride become the channels of one pixel."""
    if not is_image(node, op) or max(op.strides) <= MAX_STRIDE or op.groups > 1 or weights.data is None:
        return None
    (down, across), (outputs, _, _, depth) = [s if s > MAX_STRIDE else 1 for s in op.strides], sizes(weights.shape)
    spans = (np.array(kernel_of(node)) - 1) * op.dilations + 1
    rows, columns = -(-spans // (down, across))
    spread = np.zeros((outputs, rows * down, columns * across, depth), weights.dtype)
    spread[:, : spans[0] : op.dilations[0], : spans[1] : op.dilations[1]] = weights.data
    folded = spread.reshape(outputs, rows, down, columns, -1).swapaxes(2, 3).reshape(outputs, rows, columns, -1)
    growth = (np.array(spread.shape[1:3]) - spans).tolist()
    pads = tuple((before, after + more) for (before, after), more in zip(used_pads(node, op), growth, strict=True))
    batch, height, width, _ = sizes((x := _cropped_or_padded(b, op, x, pads)).shape)
    side_by_side = b.reshape(x, (batch, height // down, down * width // across, across * depth))
    x = b.concat([b.slice(side_by_side, 2, row * width // across, width // across) for row in range(down)], 3)
    plain = replace(op, strides=(op.strides[0] // down, op.strides[1] // across), dilations=(1, 1), pads=((0, 0),) * 2)
    return _again(b, node, plain, x, b.constant(folded), bias)


def _subsample(b: Rewriter, node: Node, op: ops.Conv, x: Value, *rest: Value) -> Value | None:
    """A smaller stride, and then some of its results. Vela itself unrolls a pooling that has no padding."""
    if not is_image(node, op) or max(op.strides) <= MAX_STRIDE:
        return None
    strides = tuple(next(part for part in (3, 2, 1) if stride % part == 0) for stride in op.strides)
    y = _again(b, node, replace(op, strides=strides), x, *rest)
    for axis, (whole, part) in enumerate(zip(op.strides, strides, strict=True), 1):
        y = b.slice(y, axis, 0, node.output.shape[axis], whole // part)
    return y


def _pad_before_maximum(b: Rewriter, node: Node, op: ops.MaxPool, x: Value) -> Value | None:
    if not is_image(node, op) or not op.is_padded or (own_pads(node, op) is None and max(op.strides) <= MAX_STRIDE):
        return None
    return _again(b, node, replace(op, pads=((0, 0),) * 2), _cropped_or_padded(b, op, x, tuple(used_pads(node, op))))


def _split_groups(b: Rewriter, node: Node, op: ops.Conv, x: Value, *constants: Value) -> Value | None:
    """Vela would give each group a slice that it cannot read."""
    rule, groups = op.requantization, dims.as_int(op.groups)
    if not rule or not is_image(node, op) or groups in (1, x.shape[-1]) or can_read_slice(node, op):
        return None
    depth, outputs = (dims.as_int(y.shape[-1]) // groups for y in (x, node.output))

    def group(index: int) -> Value:
        own = replace(rule, scale=np.split(rule.scale, groups)[index]) if rule.scale.size > 1 else rule
        inputs = b.slice(x, 3, index * depth, depth), *(b.slice(c, 0, index * outputs, outputs) for c in constants)
        return _again(b, node, replace(op, groups=1, requantization=own), *inputs)

    return b.concat(list(map(group, range(groups))), 3)


RULES: list[Rule] = [
    _in_two_dimensions,
    _single_position,
    _fold_strides,
    _subsample,
    _pad_before_maximum,
    _split_groups,
]

"""Shapes, views and padding as the NPU has them: four axes, and windows over the middle two."""

from collections.abc import Mapping, Sequence

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Node, Shape, Value, dims
from weebill.ir.ops.window import same_pads
from weebill.passes.match import made_by

_MAX_SIZE, _MAX_SPAN = 1 << 15, 8  # of a tensor's axis and of a window, safely within one operation


def sizes(shape: Shape) -> list[int]:
    return list(map(dims.as_int, shape))


def unshaped(x: Value) -> Value:
    while reshape := made_by(x, ops.Reshape):
        x = reshape.x
    return x


def users(readers: Mapping[Value, Sequence[Node | None]], y: Value) -> list[Node | None]:
    """Its readers, through any Reshape."""
    views = [node for node in readers[y] if node and isinstance(node.op, ops.Reshape)]
    others = [node for node in readers[y] if node not in views]
    return others + [user for view in views for user in users(readers, view.output)]


def kernel_of(node: Node) -> list[int]:
    return list(node.op.kernel) if isinstance(node.op, ops.Pool) else sizes(node.inputs[1].shape[1:-1])


def used_pads(node: Node, op: ops.Window) -> list[tuple[int, int]]:
    """For an image. The padding at the end is only what the last window reaches, and negative if it leaves input."""
    images = (sizes(x.shape[1:3]) for x in (node.inputs[0], node.output))
    axes = zip(*images, kernel_of(node), op.strides, op.dilations, sizes(tuple(p[0] for p in op.pads)), strict=True)
    return [(before, (m - 1) * s + (k - 1) * d + 1 - n - before) for n, m, k, s, d, before in axes]


def own_pads(node: Node, op: ops.Window) -> list[tuple[int, int]] | None:
    """None for what TFLite calls SAME."""
    pads = [(before, max(after, 0)) for before, after in used_pads(node, op)]
    axes = list(zip(sizes(node.inputs[0].shape[1:3]), kernel_of(node), op.strides, op.dilations, strict=True))
    has_same_size = sizes(node.output.shape[1:3]) == [-(-size // stride) for size, _, stride, _ in axes]
    return None if np.any(pads) and has_same_size and pads == [same_pads(*axis) for axis in axes] else pads


def can_read_slice(node: Node, op: ops.Window) -> bool:
    """Where Vela 5.2 must cut a window into several, it loses the padding, and it misplaces a batch's images."""
    shape, spans = sizes(node.inputs[0].shape), (np.array(kernel_of(node)) - 1) * op.dilations + 1
    return shape[0] == 1 and (not op.is_padded or (max(shape) <= _MAX_SIZE and spans.max() <= _MAX_SPAN))


def around(shape: Shape, first: int, last: int) -> tuple[int, int, int, int]:
    """As an image whose width is the axes from `first` to `last`."""
    parts = shape[:first], shape[first : last + 1], shape[last + 1 :]
    before, within, after = (dims.as_int(dims.product(part)) for part in parts)
    return 1, before, within, after


def as_image(shape: Shape) -> tuple[int, ...]:
    """With four axes, into the second of which all the outer ones go."""
    *outer, width, channels = sizes((1, 1, *shape))
    return 1, int(np.prod(outer)), width, channels

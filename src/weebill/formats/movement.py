"""Rearrangements that several formats have. Each reader adds its own defaults and its own way to count axes."""

import itertools
from collections.abc import Sequence

from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Cast, Map, Pad, Reshape, Scatter
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.movement import with_size


def flatten(b: Builder, x: Value) -> Value:
    return b.reshape(x, [dims.product(x.shape)])


def as_matrix(b: Builder, x: Value, axis: int) -> Value:
    """The axes before `axis` make the rows."""
    b.check.require(abs(axis) <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return b.reshape(x, [dims.product(x.shape[:axis]), dims.product(x.shape[axis:])])


def with_new_axes(b: Builder, x: Value, axes: Sequence[int]) -> Value:
    """`axes` are places in the result."""
    shape = list(x.shape)
    for axis in sorted(b.axis(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return b.reshape(x, shape)


def split(b: Builder, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
    *starts, total = itertools.accumulate(sizes, initial=0)
    b.check.same(total, x.shape[axis], "the sum of the parts and the axis")
    return [b.slice(x, axis, start, size) for start, size in zip(starts, sizes, strict=True)]


def tile(b: Builder, x: Value, repeats: Sequence[Dim]) -> Value:
    b.check.require(len(repeats) == x.rank, f"repeats must have {x.rank} elements")
    for axis, (size, times) in enumerate(zip(x.shape, repeats, strict=True)):
        if times != 1:
            outer, inner = dims.product(x.shape[:axis]), dims.product(x.shape[axis:])
            copies = b.expand(b.reshape(x, (outer, 1, inner)), (outer, times, inner))
            x = b.reshape(copies, with_size(x.shape, axis, size * times))
    return x


def pad(b: Builder, x: Value, pads: Sequence[tuple[Dim, Dim]], fill: Value | float = 0) -> Value:
    """Pads the first axes with a scalar."""
    if all(pair == (0, 0) for pair in pads):
        return x
    op = Pad((*pads, *[(0, 0)] * (x.rank - len(pads))))
    return b.add(op, x, fill if isinstance(fill, Value) else b.constant(fill, x.dtype))


def pad_or_crop(b: Builder, x: Value, pads: Sequence[tuple[Dim, Dim]], fill: Value | float = 0) -> Value:
    """A negative amount crops."""
    y = pad(b, x, [(dims.maximum(before, 0), dims.maximum(after, 0)) for before, after in pads], fill)
    for axis, (before, after) in enumerate(pads):
        y = b.slice(y, axis, dims.maximum(-before, 0), x.shape[axis] + before + after)
    return y


def extend(b: Builder, x: Value, axis: int, before: Dim, after: Dim, mode: str) -> Value:
    """Pads an axis with its own elements, as `np.pad` does in this mode. Only `edge` can pass the axis's length."""
    size = x.shape[axis]
    head, tail, step = {
        "edge": (0, size - 1, 0),
        "wrap": (size - before, 0, 1),
        "reflect": (before, size - 2, -1),
        "symmetric": (before - 1, size - 1, -1),
    }[mode]

    def border(start: Dim, count: Dim) -> list[Value]:
        if count == 0:
            return []
        if step == 0:
            return [b.expand(b.slice(x, axis, start, 1), with_size(x.shape, axis, count))]
        return [b.slice(x, axis, start, count, step)]

    return b.concat([*border(head, before), x, *border(tail, after)], axis)


def depth_to_space(b: Builder, x: Value, block: int, by_channel: bool = False) -> Value:
    """Of [..., height, width, channels]. With `by_channel`, each block is made of neighbouring channels."""
    *batch, height, width, channels = x.shape
    depth = channels // block**2
    if by_channel:
        blocks = _transpose_last(b, b.reshape(x, (*batch, height, width, depth, block, block)), (0, 3, 1, 4, 2))
    else:
        blocks = _transpose_last(b, b.reshape(x, (*batch, height, width, block, block, depth)), (0, 2, 1, 3, 4))
    return b.reshape(blocks, (*batch, height * block, width * block, depth))


def space_to_depth(b: Builder, x: Value, block: int, by_channel: bool = False) -> Value:
    """The inverse of `depth_to_space`."""
    *batch, height, width, channels = x.shape
    blocks = b.reshape(x, (*batch, height // block, block, width // block, block, channels))
    blocks = _transpose_last(b, blocks, (0, 2, 4, 1, 3) if by_channel else (0, 2, 1, 3, 4))
    return b.reshape(blocks, (*batch, height // block, width // block, channels * block**2))


def _transpose_last(b: Builder, x: Value, order: Sequence[int]) -> Value:
    kept = x.rank - len(order)
    return b.transpose(x, [*range(kept), *(kept + axis for axis in order)])


def scatter(b: Builder, x: Value, depth: int, rows: Value, updates: Value, combine: str = "replace") -> Value:
    """Updates `x`, whose first `depth` axes are counted as rows."""
    table, rows = as_matrix(b, x, depth), flatten(b, rows)
    updated = b.add(Scatter(combine), table, rows, b.reshape(updates, (*rows.shape, table.shape[1])))
    return b.reshape(updated, x.shape)


def outputs_first(b: Builder, weights: Value, groups: int) -> Value:
    """A transposed convolution's weights, from [inputs, outputs / groups, *kernel] to the graph's order."""
    if groups == 1:
        return b.move_axis(weights, 0, -1)
    inputs, outputs, *kernel = weights.shape
    grouped = b.move_axis(b.reshape(weights, (groups, inputs // groups, outputs, *kernel)), 1, -1)
    return b.reshape(grouped, (groups * outputs, *kernel, inputs // groups))


def is_successor(later: Value, earlier: Value) -> bool:
    """Whether one integer is computed as the other plus 1, as where a loop cuts out a row of a fixed shape."""
    node = _origin(later).producer
    if node is None or not isinstance(node.op, Map) or node.op.function != "add":
        return False
    return any(_origin(x) is _origin(earlier) and step.scalar == 1 for x, step in (node.inputs, node.inputs[::-1]))


def _origin(x: Value) -> Value:
    while x.producer and isinstance(x.producer.op, Reshape | Cast) and x.producer.inputs[0].dtype.kind == "i":
        x = x.producer.inputs[0]
    return x

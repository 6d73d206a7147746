"""Steps that only move elements, and so follow a tensor of any type. Each gives one tensor or a list of them."""

import numpy as np
from support.random_graphs.draft import require

END = 2**63 - 1


def transpose(d, x):
    usual = [(0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2)] if x.rank == 4 else []
    require(x.rank > 1)
    return d.node("Transpose", x, perm=d.pick(d.rng.permutation(x.rank).tolist(), *usual))


def _size(d, x, axis):
    """As exporters write it: a number, or arithmetic on the tensor's shape."""
    if x.shape[axis] and d.chance(0.7):
        return [x.shape[axis]]
    shape = d.node("Shape", x)
    return d.node("Gather", shape, [axis]) if d.chance(0.5) else d.node("Slice", shape, [axis], [axis + 1])


def _reshape(d, x, shape):
    """Without `allowzero`, a size of 0 would stand for the input's."""
    return d.node("Reshape", x, shape, **({"allowzero": 1} if d.allows_empty else {}))


def _reshaped(d, x, sizes):
    require([-1] not in sizes or all(array.size for array in x.arrays))  # beside a 0, it could be any size
    if all(isinstance(size, list) for size in sizes):
        return _reshape(d, x, np.array(sizes, np.int64).reshape(-1))
    return _reshape(d, x, d.node("Concat", *sizes, axis=0))


def merge_axes(d, x):
    require(x.rank > 1)
    axis = d.between(0, x.rank - 2)
    sizes = [_size(d, x, index) for index in range(x.rank)]
    sizes[axis : axis + 2] = [[-1] if d.chance(0.5) else d.node("Mul", *sizes[axis : axis + 2])]
    return _reshaped(d, x, sizes)


def split_axis(d, x):
    axis, part = d.axis(x) % x.rank, d.pick(2, 2, 3, 4)
    require(all(shape[axis] % part == 0 for shape in x.shapes))
    sizes = [_size(d, x, index) for index in range(x.rank)]
    rest = [-1] if d.chance(0.5) else d.node("Div", sizes[axis], [part])
    sizes[axis : axis + 1] = d.pick([[part], rest], [rest, [part]])
    return _reshaped(d, x, sizes)


def reshape_like(d, x):
    counts = [array.size for array in x.arrays]
    others = [y for y in d.tensors if y.rank and [array.size for array in y.arrays] == counts and y.shapes != x.shapes]
    require(others)
    return _reshape(d, x, d.node("Shape", d.pick(*others)))


def change_rank(d, x):
    units = [axis for axis, size in enumerate(x.shape) if size == 1]
    if units and d.chance(0.5):
        return d.node("Squeeze", x, [d.pick(*units)])
    if x.rank > 2 and d.chance(0.4):
        return d.node("Flatten", x, axis=d.axis(x))
    return d.node("Unsqueeze", x, [d.between(-x.rank - 1, x.rank)])


def shuffle_channels(d, x):
    groups = d.pick(2, 2, 3)
    require(x.rank == 4 and x.shape[1] and x.shape[1] % groups == 0)
    batch, channels, *rest = (_size(d, x, axis) for axis in range(4))
    grouped = _reshaped(d, x, [batch, [groups], [x.shape[1] // groups], *rest])
    return _reshaped(d, d.node("Transpose", grouped, perm=[0, 2, 1, 3, 4]), [batch, channels, *rest])


def slice_axes(d, x):
    require(x.rank)
    axes = d.rng.permutation(x.rank)[: d.pick(1, 1, 2)].tolist()
    ranges = []
    for axis in axes:
        choices = [(1, END, 1), (0, -1, 1), (0, END, 2), (1, END, 2), (-1, -END, -1), (-2, -END, -2), (1, -1, 3)]
        if size := x.shape[axis]:
            choices += [(0, size // 2, 1), (size // 2, size, 1), (d.between(0, size), d.between(0, size + 2), 1)] * 2
        ranges.append(d.pick(*choices))
    starts, ends, steps = map(list, zip(*ranges, strict=True))
    return d.node("Slice", x, starts, ends, axes, steps)


def split(d, x):
    axis, size = d.fixed_axis(x)
    require(size > 1)
    cuts = sorted({d.pick(size // 2, d.between(1, size - 1)) for _ in range(d.between(1, 3))})
    return d.node_of_many(len(cuts) + 1, "Split", x, np.diff([0, *cuts, size]), axis=axis)


def concat(d, x):
    axis = d.pick(1, d.axis(x)) % x.rank

    def rest(y):
        return y.dtype, y.rank, [shape[:axis] + shape[axis + 1 :] for shape in y.shapes]

    others = [y for y in d.tensors if rest(y) == rest(x)]
    parts = [x, *(d.pick(x, *others, *others) for _ in range(d.pick(0, 1, 1, 1, 2, 4)))]
    return d.node("Concat", *(parts[index] for index in d.rng.permutation(len(parts))), axis=axis)


def pad(d, x):
    require(x.rank)
    first = d.pick(0, 2, 2) if x.rank > 2 else 0
    pads = [d.pick(0, 1, 1, 2) if axis >= first else 0 for _ in range(2) for axis in range(x.rank)]
    mode = d.pick("constant", "constant", "constant", "reflect", "edge", "wrap")
    require(mode != "wrap" or d.opset >= 19)
    require(mode in ("constant", "edge") or all(np.all(np.less(pads, shape * 2)) for shape in x.shapes))
    if mode != "constant":
        return d.node("Pad", x, pads, mode=mode)
    if d.chance(0.1) and min(map(min, x.shapes)) > 2:
        pads[d.between(0, len(pads) - 1)] = -1
    return d.node("Pad", x, pads, d.pick(None, None, np.array(1, x.dtype)))


def gather(d, x):
    axis = d.axis(x)
    size = min(shape[axis] for shape in x.shapes)
    require(size)
    return d.node("Gather", x, d.rng.integers(-size, size, d.pick((), (1,), (2,), (5,), (2, 3))), axis=axis)


def gather_elements(d, x):
    axis, size = d.fixed_axis(x)
    require(all(x.shape))
    return d.node("GatherElements", x, d.rng.integers(-size, size, x.shape), axis=axis)


def repeat(d, x):
    axis = d.axis(x)
    counts = np.ones(x.rank, np.int64)
    counts[axis] = d.pick(2, 3)
    return d.node("Expand" if x.shape[axis] == 1 else "Tile", x, counts)


def move_blocks(d, x):
    require(x.rank == 4)
    if d.chance(0.5):
        return d.node("SpaceToDepth", x, blocksize=2)
    return d.node("DepthToSpace", x, blocksize=2, mode=d.pick("DCR", "CRD"))


def identity(d, x):
    return d.node("Identity", x)


STEPS = {
    transpose: 4,
    merge_axes: 2,
    split_axis: 3,
    reshape_like: 3,
    change_rank: 2,
    shuffle_channels: 1,
    slice_axes: 4,
    split: 3,
    concat: 6,
    pad: 3,
    gather: 1.5,
    gather_elements: 0.5,
    repeat: 1,
    move_blocks: 2,
    identity: 0.3,
}

"""Steps with a size that the data decides. It comes from an input of its own, which may differ from feed to feed."""

import numpy as np
from support.random_graphs.draft import Tensor, require


def _given(d, values):
    arrays = [np.array(value, np.int64) for value in values]
    x = Tensor(f"x{len(d.inputs)}", arrays, arrays)
    d.inputs[x] = arrays[0].shape
    return x


def _counts(d, low, high):
    return _given(d, [[d.between(low, high)] for _ in d.sizes])


def _among(d, count, place, length, others):
    """A vector of constants, with `count` at one place."""
    before, after = (np.full(size, others, np.int64) for size in (place, length - place - 1))
    return d.node("Concat", *(part for part in (before, count, after) if part is count or part.size), axis=0)


def _long_axis(d, x):
    """Not the channels, which the layers that follow need to be fixed."""
    require(x.rank > 2)
    return d.pick(0, *range(2, x.rank))


def repeat_by_data(d, x):
    axis = _long_axis(d, x)
    return d.node("Expand" if x.shape[axis] == 1 else "Tile", x, _among(d, _counts(d, 1, 3), axis, x.rank, 1))


def pad_by_data(d, x):
    axis = _long_axis(d, x)
    amount = _counts(d, -1 if min(shape[axis] for shape in x.shapes) > 2 else 0, 4)
    return d.node("Pad", x, _among(d, amount, axis + d.pick(0, x.rank), 2 * x.rank, 0))


def stretch_by_data(d, x):
    """As speech is stretched to its durations."""
    axis = _long_axis(d, x)
    require(all(shape[axis] for shape in x.shapes))
    places = d.node("Range", 0, d.node("Squeeze", _counts(d, 1, 20), [0]), 1)
    return d.node("Gather", x, d.node("Mod", places, d.node("Gather", d.node("Shape", x), axis)), axis=axis)


STEPS = {repeat_by_data: 1.5, pad_by_data: 1.5, stretch_by_data: 2}

"""Attention, for a few queries and for many, over one tile of keys and several."""

import itertools

import numpy as np
from support.cases import family

from weebill.ir import ops

LOWEST = np.finfo(np.float32).min

# heads, groups, rows, keys, depth, width
SHAPES = [
    (1, 1, 1, 1, 1, 1),
    (2, 2, 1, 401, 64, 64),
    (6, 2, 2, 37, 19, 70),
    (4, 1, 1, 5, 3, 129),
    (2, 2, 12, 9, 40, 32),
    (2, 2, 13, 16, 8, 16),
    (4, 2, 29, 45, 33, 17),
    (1, 1, 50, 601, 5, 40),
    (3, 1, 260, 70, 4, 3),
    (1, 1, 14, 100, 3, 350),
    (2, 1, 9, 0, 4, 5),
    (2, 2, 1, 0, 4, 5),
    (2, 1, 0, 3, 4, 5),
    (2, 1, 9, 3, 0, 5),
    (2, 1, 1, 3, 0, 5),
]


def heads_of(s, array):
    """At times inside the rows, as a dense layer writes them."""
    return s.transpose(s.viewed(array.swapaxes(1, 2)), (0, 2, 1, 3)) if s.between(0, 1) else s.viewed(array)


def arrays(s, batch, heads, groups, rows, keys, depth, width):
    shapes = (batch, heads, rows, depth), (batch, groups, keys, depth), (batch, groups, keys, width)
    return [s.rng.normal(size=shape).astype(np.float32) for shape in shapes]


def bias(s, *shape):
    return s.tensor([s.pick(1, size, size) for size in shape])


def causal(s, rows, keys, window):
    """The last query sees the last key. Some rows may see none."""
    end = np.arange(keys - rows, keys, dtype=np.int32)[None] + 1
    return s.viewed(end - window), s.viewed(end)


@family(SHAPES)
def attention(s, heads, groups, rows, keys, depth, width):
    batch = s.pick(1, 2)
    inputs = [heads_of(s, x) for x in arrays(s, batch, heads, groups, rows, keys, depth, width)]
    scores = batch, heads, rows, keys
    anywhere = [s.viewed(s.rng.integers(-2, keys + 3, (s.pick(1, batch), rows), np.int32)) for _ in range(2)]
    none, lowest = (s.constant(np.full((1, 1, 1, 1), x), np.float32) for x in (0, LOWEST))
    return [
        s.add(ops.Attention(0.3), *inputs),
        s.add(ops.Attention(0.5, 2.0), *inputs, s.expand(bias(s, *scores), scores)),
        s.add(ops.Attention(0.3), *inputs, bias(s, *scores), *anywhere, bias(s, *scores)),
        s.add(ops.Attention(0.3), *inputs, none, *causal(s, rows, keys, s.pick(9, 1000)), lowest),
    ]


@family(list(itertools.product((2, 60), (LOWEST, -np.inf, -30.0))))
def attention_with_rows_all_masked(s, rows, masked):
    """The first item is padded on the left, so its first queries see only padding."""
    keys = 400
    inputs = [s.fed(x) for x in arrays(s, 2, 2, 1, rows, keys, 8, 8)]
    padding = np.zeros((2, 1, 1, keys), np.float32)
    padding[0, ..., : keys - rows // 2] = masked
    masking = s.fed(padding), *causal(s, rows, keys, 40), s.fed(np.full_like(padding, masked))
    return [s.add(ops.Attention(0.4, zeroes_nan=zeroes), *inputs, *masking) for zeroes in (False, True)]


@family(list(itertools.product((1, 40), (0, 1, 2), (np.nan, np.inf, 1e6))))
def attention_with_an_outlier(s, rows, spoiled, outlier):
    """In a key or a value that a mask of -10,000 hides from every query, it still reaches them."""
    keys = 390
    q, k, v = inputs = arrays(s, 1, 2, 2, rows, keys, 4, 4)
    inputs[spoiled][0, 0, s.pick(0, -1), 1] = outlier
    middle = [s.constant([[key]], np.int32) for key in (100, 140)]
    none, hidden = (s.constant(np.full((1, 1, 1, 1), x), np.float32) for x in (0, -1e4))
    fed = s.fed(q), s.fed(k), s.fed(v)
    return [s.add(ops.Attention(1.0, zeroes_nan=zeroes), *fed, none, *middle, hidden) for zeroes in (False, True)]

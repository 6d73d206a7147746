"""Operations along rows of floats, with rows so short or so many that they take a kernel of their own."""

import itertools

import numpy as np
from support.cases import family

from weebill.ir import ops


@family([1, 3, 8, 15, 16, 40, 257, 4096])
def standardize(s, columns):
    s.relative, s.tolerance = 1e-5, 2e-5
    values = s.rng.normal(s.pick(0, 10), 1, (2, s.pick(1, 19), columns)).astype(np.float32)
    values[1, 0, -1] = s.pick(np.nan, np.inf, 0)
    vectors = s.random(columns), s.tensor((columns,))
    norms = [s.add(ops.Standardize(2, 0.01, s.pick(False, True)), s.viewed(values), *vectors[:n]) for n in range(3)]
    return [
        *norms,
        s.add(ops.Standardize(0, 0.5, s.pick(False, True)), s.tensor((columns, 5)), *vectors[: s.pick(0, 2)]),
    ]


@family([1, 2, 5, 8, 13, 16, 17])
def softmax_of_many_short_rows(s, columns):
    s.relative, s.tolerance = 3e-5, 1e-30
    values = s.rng.normal(0, 10, (150, columns)).astype(np.float32)
    values.flat[s.rng.integers(values.size, size=20)] = s.rng.choice([np.nan, np.inf, -np.inf], 20)
    return s.add(ops.Softmax(1), s.viewed(values))


@family(list(itertools.product((2, 9, 32, 100), (64, 131))))
def reduce_many_short_rows(s, columns, rows):
    """Whole numbers, so that maxima tie."""
    values = s.rng.integers(-3, 4, (rows, columns)).astype(np.float32)
    values.flat[s.rng.integers(values.size, size=20)] = s.rng.choice([np.nan, np.inf, -np.inf], 20)
    return [s.reduce(function, s.viewed(values), [1]) for function in ("sum", "mean", "max", "argmax")]


@family([3, 8, 20, 64])
def multiply_add(s, columns):
    def scaled():
        return s.map("add", s.map("mul", s.tensor((9, columns)), s.tensor((1, columns))), s.tensor((9, 1)))

    return [scaled(), s.map("max", scaled(), 0), s.clip(scaled(), -1, 1), s.map("max", s.map("min", scaled(), 1), 2)]


@family([4, 5, 8, 23])
def every_second_element(s, count):
    s.relative = s.tolerance = 0
    x = s.fed(s.values((3, 2 * count), np.float32))
    return [s.slice(x, 1, start, count, 2) for start in (0, 1)]


@family(list(itertools.product((np.float32, np.uint8, np.int16), (3, 4, 17, 30))))
def interleaved_copies(s, dtype, channels):
    """A channel shuffle, a channel multiplier and two pixel shuffles in one."""
    s.relative = s.tolerance = 0
    shuffled = s.transpose(s.fed(s.values((130, 2, channels), dtype)), (0, 2, 1))
    doubled = s.expand(s.fed(s.values((channels, 1), dtype)), (channels, 2))
    pixels = s.transpose(s.fed(s.values((3, channels, 2, 2, 2, 2), dtype)), (0, 2, 4, 1, 3, 5))
    return [shuffled, doubled, pixels, s.transpose(s.fed(s.values((2, channels), dtype)), (1, 0))]

"""The steps of the integer sound front end, with tables and shifts that no real front end has."""

import numpy as np
from support.cases import family

from weebill.ir import ops


def filters(s, bins, channels):
    counts = s.rng.integers(0, min(bins, 6), channels + 1)
    counts[0] += 1
    slopes = np.stack([s.rng.integers(0, bins - counts, endpoint=True), counts], 1)
    return slopes.astype(np.uint16), s.values((counts.sum(), 2), np.uint16)


def frames(s, count):
    """Loud, quiet and silent ones, and quiet ones with a sample of -32768."""
    rows = s.values((7, count), np.int16) >> np.int16([[0], [0], [5], [14], [9], [9], [0]])
    rows[4, count // 2], rows[5, -1], rows[6] = -32768, -32768, 0
    return s.viewed(rows)


@family([(8, 8), (16, 11), (64, 1), (256, 256), (512, 480)])
def integer_spectrum(s, length, count):
    window = s.pick(s.values((count,), np.int16), np.full(count, 4096, np.int16))
    return [
        *s.add_many(ops.AutoScale(), frames(s, count)),
        s.add(ops.IntegerFft(length), frames(s, count)),
        s.add(ops.FilterBank(*filters(s, length, 3)), s.tensor((2, length), np.uint32)),
        *s.add_many(ops.BandEnergies(window, length, *filters(s, length // 2 + 1, 9)), frames(s, count)),
    ]


def of_every_size(s, shape, dtype):
    bits = 8 * np.dtype(dtype).itemsize
    numbers = s.values(shape, dtype).view(f"u{bits // 8}")
    return (numbers >> s.rng.integers(0, bits, shape).astype(numbers.dtype)).view(dtype)


def near_squares(s):
    """Where a root changes, and where its rounding does."""
    roots = np.uint64([0, 1, 2**16 - 1, 2**16, 2**31, 2**32 - 1, *of_every_size(s, (58,), np.uint32)])
    squares = roots * roots
    return np.stack([squares - 1, squares, squares + roots, squares + roots + 1]).view(np.int64)


@family([(1, 1), (6, 41), (3, 40)])
def integer_features(s, *shape):
    def levels(*sizes):
        return s.viewed(of_every_size(s, sizes, np.uint32))

    shares = s.rng.integers(0, 1 << 14, 5).tolist()
    subtraction = {"subtraction": (*shares, s.pick(14, 3), s.pick(10, 0), shape[1] % 2)}
    gains = {"gains": s.values((125,), np.int16), "gain_shift": s.pick(6, 0, 35)}
    log = {"log_scale": s.pick(64, 1600, 1 << 20), "log_shift": s.pick(0, 3)}
    sums, shifts = s.viewed(of_every_size(s, shape, np.int64)), s.viewed(s.rng.integers(0, 16, shape[0], np.int32))
    return [
        s.add(ops.IntegerFeatures(), s.fed(near_squares(s)), s.constant([0] * 4, np.int32)),
        *s.add_many(ops.IntegerFeatures(**subtraction), levels(*shape), levels(shape[1])),
        s.add(ops.IntegerFeatures(**gains), levels(*shape), levels(shape[1])),
        s.add(ops.IntegerFeatures(**log), levels(*shape)),
        *s.add_many(ops.IntegerFeatures(**subtraction, **gains, **log), sums, shifts, levels(shape[1])),
    ]

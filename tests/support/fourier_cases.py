"""The FFT, with each radix, each form of result, and rows that overlap or do not fill a vector."""

import itertools

import numpy as np
from support.cases import family

from weebill.ir import ops


def banded(s, bands, numbers):
    """Filters with a run of weights in each row, which may be empty."""
    ends, columns = np.sort(s.rng.integers(0, numbers + 1, (2, bands, 1)), 0), np.arange(numbers)
    return (s.rng.random((bands, numbers)) * (ends[0] <= columns) * (columns < ends[1])).astype(np.float32)


@family([*itertools.product((2, 6, 14, 16, 90, 400, 512, 960), (False, True)), (1, True), (77, True)])
def fourier(s, length, is_complex):
    s.tolerance, results = 2e-6, []
    for power in range(3):
        samples = s.pick(length, s.between(1, length)) << is_complex
        numbers = (length if is_complex else length // 2 + 1) * (1 if power else 2)
        window = s.pick(None, s.rng.random(samples, np.float32))
        filters = s.pick(None, banded(s, s.pick(1, 9, 23), numbers)) if power else None
        x = s.tensor((s.pick(1, 2), s.pick(1, 3, 8, 19), samples), s.pick(np.float32, np.float32, np.int16))
        results.append(s.add(ops.Fourier(length, is_complex, power, window, filters), x))
    return results


@family(list(itertools.product((np.float32, np.int16), (1, 7, 40))))
def frames(s, dtype, step):
    signals = s.add(ops.Frames(1, 24, step), s.tensor((2, 170), dtype))
    pairs = s.add(ops.Frames(0, 5, step), s.tensor((50, 2), dtype))
    return [s.add(ops.Fourier(32), signals), s.map("max", pairs, 0), pairs]

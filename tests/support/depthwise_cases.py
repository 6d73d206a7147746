"""Depthwise convolutions that are large or odd enough to reach each part of their kernels."""

import itertools

import numpy as np
from support.cases import family
from support.product_cases import BYTES, float_product, integer_product

from weebill.ir import ops

# The height and width, the channels, the window, the stride, the dilation and the padding.
LAYERS = [
    ((21, 70), 40, (3, 3), 1, 1, (1, 1)),  # several tiles each way
    ((23, 69), 88, (3, 3), 2, 1, (0, 1)),
    ((9, 120), 8, (3, 3), 1, 1, (1, 1)),
    ((3, 3), 136, (3, 3), 1, 1, (1, 1)),
    ((20, 37), 20, (3, 3), 1, 12, (12, 12)),  # most taps are in the padding
    ((17, 18), 16, (3, 3), 2, 3, (3, 2)),
    ((13, 13), 72, (5, 5), 1, 2, (4, 4)),
    ((14, 11), 12, (5, 5), 2, 1, (2, 2)),
    ((7, 7), 24, (7, 7), 1, 1, (3, 3)),
    ((5, 19), 33, (1, 11), 1, 1, (5, 5)),
    ((1, 300), 16, (1, 4), 1, 2, (6, 0)),
    ((16, 15), 9, (2, 2), 4, 1, (0, 3)),  # some inputs are never read
    ((1, 9), 32, (1, 9), 1, 1, (0, 0)),  # one step of a streaming model
]


def shapes_of(sizes, channels, kernel, stride, dilation, pads):
    window = (stride, stride), (dilation, dilation), tuple(pads if taps > 1 else (0, 0) for taps in kernel)
    return window, (1, *sizes, channels), (channels, *kernel, 1)


def weights_less_zero_point(s, shape, zero):
    """As in a model with one scale, few channels use the whole range."""
    codes = s.rng.normal(zero, 30, shape).clip(0, 255)
    codes[1], codes[-1] = 0, 255
    return codes.astype(np.int16) - zero


@family(LAYERS)
def depthwise_of_bytes(s, *layer):
    window, x_shape, shape = shapes_of(*layer)
    weights = weights_less_zero_point(s, shape, s.pick(128, 128, 1, 100, 171, 255))
    return integer_product(s, window, s.tensor(x_shape, s.pick(*BYTES)), weights, len(weights))


@family(list(itertools.product(BYTES, ((3, 1), (3, 2), (5, 1)))))
def depthwise_requantization(s, dtype, taps_and_stride):
    """Each rule that has code of its own, at the scales where it changes form."""
    taps, stride = taps_and_stride
    window, x_shape, shape = shapes_of((6, 5), 24, (taps, taps), stride, 1, (1, 1))
    x, limits, results = s.tensor(x_shape, dtype), np.iinfo(dtype), []
    forms = (9, 60), (1, 1), (0, 1), (-2, 1), (24, 127), (26, 127)
    for rounding, (shift, largest), clamps_negatives in itertools.product(("double", "float"), forms, (False, True)):
        weights = s.constant(s.rng.integers(-largest, largest, shape, endpoint=True), np.int8)
        bias = s.constant(s.rng.integers(-30, 30, 24) * 2 ** min(max(shift, 0), 23), np.int32)
        scale = 2.0**-shift * np.where(s.rng.random(24) < 0.3, 0.5, s.rng.uniform(0.5, 1, 24))
        low, high = s.pick((limits.min, limits.max), (limits.min + 9, limits.max - 70))
        zero = s.pick(low, limits.min) if clamps_negatives else s.between(low + 1, high)
        rule = ops.Requantization(rounding, scale, zero, low, high, np.dtype(dtype))
        results.append(s.add(ops.Conv(*window, 24, s.zero_point(dtype), rule), x, weights, bias))
    return results


@family([(channels, *form) for channels in (4, 24, 32, 48, 60, 64, 144) for form in ((1, 1), (2, 1), (1, 2))])
def depthwise_by_columns(s, channels, stride, dilation):
    """64 bytes of a row start anywhere in a pixel, and reach over its end, the gap after it and the padding."""
    sizes = s.pick(13, 14, 70), s.pick(9, 10, 17)
    pads = s.pick((dilation, dilation), (0, 1), (3, 4))
    window, x_shape, shape = shapes_of(sizes, channels, (3, 3), stride, dilation, pads)
    dense = s.fed(s.values(x_shape, np.uint8))
    with_gaps = s.slice(s.fed(s.values((1, *sizes, channels + 5), np.uint8)), 3, 2, channels, 1)
    rules = (dense, "double"), (dense, "float"), (with_gaps, "double")
    return [integer_product(s, window, x, s.values(shape, np.int8), channels, rounding) for x, rounding in rules]


@family([*LAYERS, ((9, 21), 3, (7, 7), 2, 1, (3, 3)), ((40, 3), 200, (13, 1), 1, 2, (12, 12))])
def depthwise_of_floats(s, *layer):
    window, x_shape, shape = shapes_of(*layer)
    return float_product(s, window, x_shape, shape, shape[0])


@family(list(itertools.product((1, 2), (1, 2, 7, 9, 22))))
def depthwise_that_slides(s, stride, height):
    """Each height of a group of rows, with padding above it, below it or neither."""
    results = []
    for pads in ((1, 1), (4, 3), (0, 1), (0, 0))[: height + 1]:
        channels = s.pick(16, 17, 40)
        window, x_shape, shape = shapes_of((height, s.pick(3, 6, 35)), channels, (3, 3), stride, 1, pads)
        y = s.add(ops.Conv(*window, channels), s.tensor(x_shape), s.random(*shape), s.random(channels))
        results.append(s.clip(y, -1, 1.5) if s.pick(False, True) else s.map("prelu", y, np.float32(0.1)))
    return results


@family(list(itertools.product((4, 9, 11), (1, 2))))
def depthwise_in_pieces(s, taps, stride):
    """A wide window is cut into pieces, and many channels into blocks."""
    window, x_shape, shape = shapes_of((7, 19), 70, (taps, taps), stride, 1, (taps // 2, taps // 2))
    return float_product(s, window, x_shape, shape, 70)

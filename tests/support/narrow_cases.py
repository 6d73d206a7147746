"""Convolutions that take the driver's special paths: offset weights, few outputs, planar images and wide padding."""

import itertools

import numpy as np
from support.cases import family
from support.product_cases import BYTES, direct_shapes, float_product, geometry, integer_product, integer_weights

from weebill.ir import ops


@family(list(itertools.product((0, 1, 100, 127, 129, 255), (False, False, False, True))))
def weights_with_a_zero_point(s, zero, large):
    window, x_shape, shape, groups = direct_shapes(s, large)
    weights = s.values(shape, np.uint8).astype(np.int16) - zero
    return integer_product(s, window, s.tensor(x_shape, s.pick(*BYTES)), weights, groups)


@family([(8, 2, 1), (6, 2, 2), (4, 4, 4), (5, 3, 1), (6, 5, 3), (7, 2, 2), (16, 1, 2)])
def small_groups(s, groups, inputs, outputs):
    window, sizes = geometry(s, (3, 2))
    x_shape, shape = (1, *sizes, groups * inputs), (groups * outputs, 3, 2, inputs)
    weights = integer_weights(s, shape, s.pick("full", "wide"))
    return integer_product(s, window, s.tensor(x_shape, s.pick(*BYTES)), weights, groups)


@family(list(itertools.product((1, 2, 3, 4), (2, 5, 8, 19, 32))))
def few_outputs(s, outputs, inputs):
    kernel = s.pick((1, 1), (3, 3), (2, 3))
    window, sizes = geometry(s, kernel, s.pick(False, True))
    return float_product(s, window, (s.pick(1, 2), *sizes, inputs), (outputs, *kernel, inputs))


@family(list(itertools.product((1, 2, 3, 4), (1, 3, 5))))
def few_outputs_and_few_rows(s, outputs, rows):
    return float_product(s, ((), (), ()), (rows, 21), (outputs, 21))


@family([(1, 1), (1, 3), (3, 1)])
def few_outputs_of_few_windows(s, *sizes):
    return float_product(s, ((1, 1), (1, 1), ((1, 1), (1, 1))), (1, *sizes, 5), (3, 3, 3, 5))


@family(list(itertools.product((np.float32, np.float16), (3, 8, 24, 28, 40, 50))))
def residual_in_a_partial_panel(s, dtype, outputs):
    x, residual = (s.viewed(s.rng.uniform(-1, 1, (211, size)).astype(dtype)) for size in (12, outputs))
    y = s.add(ops.Conv(), x, *(s.constant(s.rng.uniform(-1, 1, size), dtype) for size in ((outputs, 12), outputs)))
    s.tolerance = 1e-2 if dtype == np.float16 else s.tolerance
    return s.clip(s.map("add", y, residual), -1, 2)


@family([(3, 11), (2, 2)])
def few_outputs_keep_nan_local(s, outputs, inputs):
    x = s.values((1, 6, 7, inputs), np.float32)
    x[0, 2, 3, 0], x[0, 5, 6, -1] = np.nan, np.inf
    window = (1, 1), (1, 1), ((1, 0), (0, 1))
    y = s.add(ops.Conv(*window), s.fed(x), s.random(outputs, 2, 2, inputs), s.random(outputs))
    return s.clip(y, -1, 1)


@family(list(itertools.product((np.float32, np.float16, *BYTES), (5, 37, 260))))
def planar_image(s, dtype, width):
    x = s.move_axis(s.fed(s.values((1, 3, 4, width), dtype)), 1, -1)
    window, shape = ((1, 2), (1, 1), ((1, 1), (1, 1))), (8, 3, 3, 3)
    if dtype in BYTES:
        return integer_product(s, window, x, integer_weights(s, shape, "full"))
    s.tolerance = 1e-2 if dtype == np.float16 else s.tolerance
    return s.add(ops.Conv(*window), x, *(s.constant(s.rng.uniform(-1, 1, size), dtype) for size in (shape, 8)))


def _widely_dilated(s, size, outputs):
    dilation, groups, inputs = s.between(size * 3 // 4, size + 1), s.pick(1, 1, 2), s.pick(160, 163)
    window = (s.pick(1, 1, 2), s.pick(1, 1, 2)), (dilation, dilation), ((dilation, dilation),) * 2
    return window, (s.pick(1, 2), size, size + 1, groups * inputs), (groups * outputs, 3, 3, inputs), groups


@family(list(itertools.product(("float", "full", "small"), (5, 17), (5, 16, 40))))
def window_mostly_in_padding(s, kind, size, outputs):
    window, x_shape, shape, groups = _widely_dilated(s, size, outputs)
    if kind == "float":
        return float_product(s, window, x_shape, shape, groups)
    return integer_product(s, window, s.tensor(x_shape, s.pick(*BYTES)), integer_weights(s, shape, kind), groups)


@family(1)
def infinite_weight_meets_padding(s):
    window, x_shape, shape, groups = _widely_dilated(s, 5, 8)
    weights = s.rng.uniform(-0.1, 0.1, shape)
    weights[1, 0, 0, 0] = np.inf
    return s.add(ops.Conv(*window, groups), s.tensor(x_shape), s.constant(weights, np.float32), s.random(shape[0]))

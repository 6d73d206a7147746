"""Pooling, resizing, reductions, softmax and copies."""

import itertools

import numpy as np
from support.cases import family
from support.product_cases import BYTES, CHANNELS, geometry

from weebill.ir import ops
from weebill.ir.ops.dtypes import SUPPORTED
from weebill.ir.ops.reduction import REDUCTIONS
from weebill.ir.ops.resize import COORDINATES, MODES

POOLED = (np.float32, np.float32, *BYTES, np.int16)


@family(list(itertools.product(("max", "average"), POOLED, [False] * 4 + [True])))
def pool(s, kind, dtype, large):
    kernel = s.pick((2, 2), (3, 3), (1, 4), (5, 2), (3,))
    window, sizes = geometry(s, kernel, large)
    x = s.tensor((s.pick(1, 2), *sizes, s.pick(*CHANNELS, 70)), dtype)
    if kind == "max":
        return s.add(ops.MaxPool(*window, kernel), x)
    counted = s.pick((), window[2], ((1, 0),) * len(kernel))
    if dtype == np.float32 or s.pick(False, True):
        return s.add(ops.AveragePool(*window, kernel, counted), x)
    rule = s.rule("float", np.iinfo(dtype).max / 2, s.pick(dtype, np.uint8))
    return s.add(ops.AveragePool(*window, kernel, counted, s.zero_point(dtype), rule), x)


@family(list(itertools.product((*MODES, "linear"), COORDINATES)))
def resize(s, mode, coordinates):
    dtypes = {"linear": POOLED, "linear_q10": POOLED[2:]}.get(mode, SUPPORTED)
    results = []
    for largest in (3, 9, 25):
        source = s.between(1, largest), s.between(1, largest)
        sizes = tuple(s.pick(1, 2 * size, s.between(1, 3 * size)) for size in source)
        scales = s.pick((0.0, 0.0), tuple((size + 0.4) / before for size, before in zip(sizes, source, strict=True)))
        x = s.tensor((s.pick(1, 2), *source, s.pick(*CHANNELS)), s.pick(*dtypes))
        results.append(s.add(ops.Resize(sizes, mode, coordinates, scales), x))
    return results


@family(list(itertools.product(REDUCTIONS, [(0,), (1,), (2,), (0, 2), (0, 1, 2)])))
def reduce(s, function, axes):
    results = []
    dtypes = [dtype for dtype in SUPPORTED if dtype.kind in "iu" and function != "mean"] or [np.float32]
    for dtype in (np.float32, np.float32, s.pick(*dtypes), s.pick(*BYTES) if function != "mean" else np.float32):
        shape = s.pick(1, 3), s.pick(*CHANNELS, 300), s.pick(*CHANNELS, 300)
        values = s.values(shape, dtype)
        if function == "prod":
            values = 1 + values / 1000 if dtype == np.float32 else values | 1
        results.append(s.reduce(function, s.viewed(values), axes[-1:] if function.startswith("arg") else axes))
    s.tolerance = 1e-4
    return results


@family(list(itertools.product((np.float32, np.float16), (3, 8, 21, 70))))
def nan_in_maxima(s, dtype, channels):
    """Infinities of both signs must not be taken for one."""
    x = s.rng.uniform(-2, 2, (2, 7, 9, channels)).astype(dtype)
    x.flat[s.rng.integers(x.size, size=30)] = s.rng.choice([np.nan, np.inf, -np.inf], 30)
    results = [s.add(ops.MaxPool((1, 2), (1, 1), ((1, 1), (0, 1)), (3, 2)), s.viewed(x))]
    functions = ("max", "min", "argmax", "argmin") if dtype == np.float32 else ()
    return results + [s.reduce(function, s.viewed(x), [axis]) for function in functions for axis in (1, 3)]


@family(REDUCTIONS)
def reduce_float64(s, function):
    s.relative, s.tolerance = 1e-13, 0
    x = s.viewed(1 + s.rng.random((3, 40, 9)) * 1e-9)
    return [s.reduce(function, x, [axis]) for axis in (1, 2)]


@family([*CHANNELS, 257, 1000])
def softmax(s, columns):
    s.relative, s.tolerance = 3e-5, 1e-30
    values = s.values((2, s.pick(1, 19), columns), np.float32) * s.pick(1, 10) + s.pick(0, 1000, -1000)
    values[..., 1::5] = -np.inf  # as an attention mask has
    return [s.add(ops.Softmax(2), s.viewed(values)), s.add(ops.Softmax(1), s.tensor((2, columns, 5)))]


@family(list(itertools.product(BYTES, (*BYTES, np.int16), (0.003, 0.1))))
def quantized_softmax(s, dtype, result, scale):
    powers = np.minimum(np.exp(-scale * np.arange(256)) * 2**31, 2**31 - 1).astype(np.int32)
    x = s.tensor((3, s.pick(*CHANNELS), s.pick(*CHANNELS, 1001)), dtype)
    return [s.add(ops.QuantizedSoftmax(axis, powers, np.dtype(result)), x) for axis in (1, 2)]


@family([np.float32, np.float32, np.uint8, np.uint8, np.int16, np.int64] * 4)
def copy(s, dtype):
    s.relative = s.tolerance = 0
    shape = s.pick((s.pick(*CHANNELS), s.pick(*CHANNELS)), (2, s.pick(*CHANNELS), 3, s.pick(*CHANNELS)), (150, 2, 301))
    x = s.tensor(shape, dtype)
    transposed = s.transpose(x, s.rng.permutation(x.rank).tolist())
    return [
        x,
        transposed,
        s.reshape(transposed, [-1]),
        s.transpose(s.tensor((s.between(8, 40), s.between(2, 7)), dtype), [1, 0]),
        s.pad(x, [(s.between(0, 2), s.pick(0, 1, 9)) for _ in shape[:-1]] + [(s.pick(0, 1, 9), 2)], 3),
        s.expand(s.tensor([s.pick(1, size) for size in shape], dtype), shape),
        s.concat([x, s.tensor(shape, dtype), x], s.between(0, x.rank - 1)),
    ]


@family(list(itertools.product((np.float32, np.int8, np.int64), (0, 1, 2))))
def gather(s, dtype, axis):
    x = s.tensor((3, s.pick(*CHANNELS), s.pick(*CHANNELS, 300)), dtype)
    indices = s.rng.integers(-x.shape[axis], x.shape[axis], s.pick((), (5,), (2, 7)), s.pick(np.int32, np.int64))
    return s.add(ops.Gather(axis), x, s.viewed(np.asarray(indices)))


@family(1)
def sequence(s):
    """So long that the builder does not fold it."""
    return s.map("add", s.add(ops.Iota(70000)), s.tensor((), np.int64))


@family([(0, 5), (5, 0)])
def empty(s, rows, columns):
    x = s.fed(np.zeros((rows, columns), np.float32))
    product = s.add(ops.MatMul(), x, s.fed(np.zeros((columns, 3), np.float32)))
    return [s.map("exp", x), s.reduce("sum", x, [1]), s.reduce("max", x, [0]), s.add(ops.Softmax(1), x), product]

"""Elementwise functions, casts, tables and quantized arithmetic."""

import itertools

import numpy as np
from support.cases import family

from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS
from weebill.ir.ops.dtypes import SUPPORTED

BYTES = (np.int8, np.uint8)
INTEGERS = [dtype for dtype in SUPPORTED if dtype.kind != "f"]
# No denormals, which the runtime takes for 0.
SIZES = (0, 1e-20, 1e-3, 0.24, 0.26, 0.49999997, 0.5, 1, 1.5, 2, 2.5, 3, 10, 20, 87, 88.7, 200, 8388609, 3e9, 3e38)
FLOAT_EDGES = np.array([np.nan, np.inf, -np.inf, *SIZES, *(-size for size in SIZES), -0.0], np.float32)


def edges(dtype):
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return FLOAT_EDGES.astype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    return np.array([low, low + 1, high, high - 1, 0, 1, -1, 2, -2, 3, 7, -7, bits - 1, bits, 64, 100]).astype(dtype)


def any_shape(s):
    return s.pick((s.between(1, 70),), (3, s.between(1, 40)), (2, 3, 5, s.pick(1, 3, 8, 16, 19, 33)), (2, 1500), ())


def broadcast_shape(s, shape):
    return s.pick(shape, shape, tuple(s.pick(1, size) for size in shape), ())


def every_pairing(s, dtype, count):
    return [s.viewed(grid) for grid in np.meshgrid(*[edges(dtype)] * count)]


@family([name for name, function in FUNCTIONS.items() if "f" in function.kinds and name != "where"])
def float_function(s, name):
    s.relative, s.tolerance = 1e-5, 1e-6 if name == "gelu" else 1e-30
    arity, shape, dtype = FUNCTIONS[name].arity, any_shape(s), np.dtype(np.float32)
    pairings = every_pairing(s, dtype, arity)
    if name == "hard_swish":  # x / 6 + 0.5 cancels near -3
        s.tolerance = 1e-6
    results = [s.map(name, *pairings), s.map(name, *(s.tensor(broadcast_shape(s, shape)) for _ in range(arity)))]
    if arity == 2:
        for number in (0, 1, -2.5, np.inf, np.nan):
            results += [s.map(name, s.fed(FLOAT_EDGES), number), s.map(name, number, s.fed(FLOAT_EDGES))]
    return results


@family([name for name, function in FUNCTIONS.items() if "u" in function.kinds and name != "where"])
def integer_function(s, name):
    function, results = FUNCTIONS[name], []
    for dtype in (dtype for dtype in INTEGERS if dtype.kind in function.kinds):
        operands = every_pairing(s, dtype, function.arity)
        # A second instruction sees whether the first one's result has wrapped.
        results += [s.map(name, *operands), s.cast(s.map(name, *operands), np.int64)]
    return results


@family(1)
def multiply_q31(s):
    shift = s.fed(s.rng.integers(-31, 31, 3000, np.int32))
    return s.map("multiply_q31", s.tensor((3000,), np.int32), s.tensor((3000,), np.int32), shift)


@family([np.dtype(np.float32), *INTEGERS])
def where(s, dtype):
    s.relative = s.tolerance = 0
    values = edges(dtype)
    return s.map("where", s.tensor((3, len(values)), np.bool_), s.viewed(values), s.tensor((3, 1), dtype))


@family(list(SUPPORTED))
def cast(s, dtype):
    s.relative = s.tolerance = 0
    values = np.concatenate([edges(dtype), s.values((50,), dtype)])
    if dtype == np.float64:
        values = np.concatenate([values.astype(np.float32), [2.0**24 + 1, 1 - 1e-12]])
    results = []
    for target in (target for target in SUPPORTED if target != dtype):
        # A float that no int32 holds has no agreed integer.
        is_defined = np.abs(values.astype(float)) < 2**31 if dtype.kind == "f" and target.kind in "iu" else ...
        results.append(s.cast(s.viewed(values[is_defined]), target))
    return results


@family(1)
def every_half(s):
    s.relative = s.tolerance = 0
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = halves[:0x7C00].astype(np.float32)
    ties = (finite[:-1] + finite[1:]) / 2
    return [s.cast(s.fed(halves), np.float32), s.cast(s.fed(np.append(ties, np.float32([65519, 65520]))), np.float16)]


@family(20)
def chain(s):
    shape = s.pick(any_shape(s), (70, 33, 20))
    values = [s.tensor(shape)]
    for _ in range(s.pick(3, 10, 40)):
        x, number = values[-1], s.pick(0, 0.5, -1, 2)
        other = s.pick(lambda: s.pick(*values), lambda: s.tensor(broadcast_shape(s, shape)), lambda n=number: n)()
        name = s.pick("add", "sub", "min", "max", "prelu", "mul", "tanh", "abs")
        y = s.map(name, x) if FUNCTIONS[name].arity == 1 else s.map(name, *s.pick((x, other), (other, x)))
        values.append(s.clip(y, -4, 4) if name in ("mul", "prelu") else y)
    return values[-1]


@family(list(itertools.product((*BYTES, np.int16, np.uint16), ("even", "away"))))
def quantize(s, dtype, ties):
    s.relative = s.tolerance = 0
    values = np.concatenate([FLOAT_EDGES[1:], np.arange(-600, 600, dtype=np.float32) / 4])
    zero, zeros = s.constant(s.zero_point(dtype), dtype), s.constant(s.values((19,), dtype))
    scales = s.constant(s.rng.uniform(0.01, 0.1, 19), np.float32)
    by_channel = s.elementwise(ops.Quantize(ties), s.tensor((7, 19)), scales, zeros)
    return [
        *(s.add(ops.Quantize(ties), s.viewed(values), s.constant(scale, np.float32), zero) for scale in (0.5, 0.1, 1)),
        s.elementwise(ops.Dequantize(), by_channel, scales, zeros),
        s.dequantize(s.tensor(any_shape(s), dtype), 0.3, s.zero_point(dtype)),
    ]


@family(14)
def table(s):
    dtype = s.pick(*BYTES)
    shape = s.pick(any_shape(s), (3, 17), (200, 300))
    return [s.table(s.tensor(shape, dtype)), s.table(s.viewed(np.arange(256).astype(dtype)))]


@family(list(itertools.product(("add", "sub", "mul"), ("double", "float"), (*BYTES, *BYTES, np.int16))))
def quantized_arithmetic(s, function, rounding, dtype):
    other = s.pick(*BYTES) if dtype in BYTES else dtype
    largest = np.iinfo(dtype).max
    shift = 0 if rounding == "float" or function == "mul" else 20 if dtype in BYTES else 15
    rule = s.rule(rounding, largest**2 if function == "mul" else largest << shift >> 1, other)
    scales = s.pick((0.5, 0.25), (0.5, s.rng.uniform(0.01, 0.5)), (s.rng.uniform(0.01, 0.5), 0.5))
    op = ops.QuantizedArithmetic(function, (s.zero_point(dtype), s.zero_point(other)), rule, scales, shift)
    shapes = (any_shape(s), (3, 17), s.pick((5, 50), (150, 251)))
    return [s.add(op, s.tensor(shape, dtype), s.tensor(broadcast_shape(s, shape), other)) for shape in shapes]


@family([(np.float32, 300), (np.float32, 257), (np.uint8, 512)])
def few_channels_and_many_pixels(s, dtype, pixels):
    x, by_channel = (s.fed(s.values(shape, dtype)) for shape in ((2, pixels, 3), (1, 1, 3)))
    if dtype == np.float32:
        return s.map("mul", s.map("sub", x, by_channel), s.random(3))
    return s.add(ops.QuantizedArithmetic("mul", (3, 128), s.rule("double", 5000, dtype)), x, by_channel)


@family(1)
def float64_functions(s):
    s.relative, s.tolerance = 1e-12, 1e-14
    values, results = np.array([np.nan, 0, 1e-60, 0.1, -0.5, 1, -2.5, 7, 1.7e9 + 0.5]), []
    for name, function in FUNCTIONS.items():
        if "f" in function.kinds and name != "where":
            results.append(s.map(name, *map(s.viewed, np.meshgrid(*[values] * function.arity))))
    x = s.tensor((3, 700), np.float64)
    return [*results, s.map("where", s.map("less", x, 0.1), s.map("add", s.map("mul", x, 0.1), 1.7e9), x)]


@family([(np.float64, 7), (np.float64, 0), (np.float32, 0), (np.int8, 0)])
def float64_and_empty_products(s, dtype, depth):
    s.tolerance = 1e-13
    return s.add(ops.MatMul(), s.tensor((2, 9, depth), dtype), s.tensor((2, depth, 21), dtype))

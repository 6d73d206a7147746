"""The edges of the kernels for bytes: their tiles, bands and strips, and the inputs that they hand back."""

import itertools

import numpy as np
from support.cases import family
from support.product_cases import BYTES

from weebill.ir import ops


@family(list(itertools.product(BYTES, (1, 2, 16, 21, 96, 97, 256, 257))))
def byte_extremes(s, dtype, count):
    """Few values make for ties, of which the first must win."""
    lines = s.pick(1, 15, 16, 33, 64, 70, 300)
    values = s.values((lines, count), dtype) // s.pick(1, 50)
    views = (s.fed(values), 1), (s.fed(values.T), 0), (s.viewed(values), 1)
    return [s.reduce(function, x, [axis]) for function in ("max", "min", "argmax", "argmin") for x, axis in views]


@family(list(itertools.product(BYTES, (1, 3, 16, 17, 1023, 1024))))
def softmax_tiles(s, dtype, columns):
    """A row of equal values has the largest sum, and a lone high value the smallest."""
    powers = np.minimum(np.exp(-s.pick(0.002, 0.05, 0.5) * np.arange(256)) * 2**31, 2**31 - 1).astype(np.int32)
    values = s.values((s.pick(8, 32, 47, 200 if columns < 100 else 33), columns), dtype)
    values[:2] = np.iinfo(dtype).min
    values[1, -1] = np.iinfo(dtype).max
    return s.add(ops.QuantizedSoftmax(1, powers, np.dtype(s.pick(*BYTES))), s.viewed(values))


@family([(16, 16), (17, 31), (15, 40), (64, 200)])
def byte_transposes(s, rows, columns):
    return s.transpose(s.fed(s.values((2, rows, columns), np.uint8)), (0, 2, 1))


@family([("linear", np.float32), *itertools.product(("linear", "linear_q10"), (*BYTES, np.int16))])
def resize_in_bands(s, mode, dtype):
    shapes = [
        ((2, 3, 40, 21), (7, 170)),
        ((1, 5, 500, 5), (2, 33)),
        ((1, 2, 3, 1600), (3, 5)),
        ((1, 2, 9, 1), (5, 1700)),
    ]
    return [s.add(ops.Resize(sizes, mode, "half_pixel"), s.tensor(shape, dtype)) for shape, sizes in shapes]


@family(list(itertools.product((*BYTES, np.int16), ("even", "away"))))
def quantize_in_one_pass(s, dtype, ties):
    """With constants, and with numbers that come while running. The last strip has values that no int32 holds."""
    values = np.concatenate([np.arange(-1500, 1500) / 8, np.nextafter(np.float32([0.25, -0.25]), np.float32(0))])
    values = np.concatenate([values * 101, values])
    x = s.fed(np.append(values, [np.inf, -np.inf, 3e9, -3e9, 1e38]).astype(np.float32))
    one, op = s.constant(1, np.float32), ops.Quantize(ties)
    scales = s.constant(0.5, np.float32), s.constant(0.3, np.float32), s.fed(np.array(0.5, np.float32))
    zeros = s.constant(s.zero_point(dtype), dtype), s.fed(s.values((), dtype))
    pairs = list(itertools.product(scales, zeros))
    return [s.add(op, x, *pair) for pair in pairs] + [s.add(op, s.map("mul", x, m), one, zero) for m, zero in pairs]


@family([1, 5, 8, 19, 40])
def scaled_sums(s, channels):
    s.relative = s.tolerance = 0
    sums = s.fed(s.rng.integers(-(2**26), 2**26, (37, channels), np.int32))
    excess, scales, biases = (s.fed(s.values((1, s.pick(1, channels, channels)), np.float32)) for _ in range(3))
    each = s.fed(s.values((37, channels), np.float32))
    chains = [
        [("sub", excess), ("mul", scales), ("add", biases), ("max", each)],
        [("mul", scales), ("add", biases)],
        [("sub", excess), ("mul", scales), ("mul", scales)],
        [("mul", scales), ("add", each)],
    ]
    results = []
    for chain in chains:
        y = s.cast(sums, np.float32)
        for function, operand in chain:
            y = s.map(function, y, operand)
        results.append(y)
    return results


@family(list(itertools.product(("add", "sub"), ("double", "float"), BYTES)))
def every_pair_of_codes(s, function, rounding, dtype):
    other, shift = s.pick(*BYTES), 20 * (rounding == "double")
    scales = 0.5, s.rng.uniform(0.05, 0.5)
    op = ops.QuantizedArithmetic(
        function, (s.zero_point(dtype), s.zero_point(other)), s.rule(rounding, 64 << shift, dtype), scales, shift
    )
    a, b = np.indices((256, 256))
    return s.add(op, s.fed(a.astype(dtype)), s.fed(b.astype(other)))


@family(list(itertools.product(("add", "mul"), (1, 2, 15))))
def arithmetic_on_narrow_rows(s, function, columns):
    rule, shift = (
        (s.rule("double", 255 << 19, np.int8), 20) if function == "add" else (s.rule("double", 5000, np.int8), 0)
    )
    x = s.fed(s.values((3000, 2 * columns), np.int8))
    halves = [s.slice(x, 1, start, columns, 1) for start in (0, columns)]
    return s.add(ops.QuantizedArithmetic(function, (3, -7), rule, (0.5, 0.3), shift), *halves)


@family([0, 1, 5, 16, 45, 300])
def ranges(s, columns):
    """Infinities of both signs must not be taken for a NaN."""
    s.relative = s.tolerance = 0
    values = s.values((4, 3, columns), np.float32)
    if columns:
        values[1, s.between(0, 2), s.between(0, columns - 1)] = np.nan
        values[2, :2, 0] = np.inf, -np.inf
    dense, sliced = s.fed(values), s.slice(s.fed(np.pad(values, 1, constant_values=9)[1:-1, 1:-1]), 2, 1, columns)
    pairs = (dense, [1, 2]), (dense, [2]), (sliced, [1, 2]), (s.viewed(values), [1, 2])
    ends = [s.reduce(function, x, axes) for x, axes in pairs for function in ("min", "max")]
    return [*ends, s.quantize(s.tensor((3,)), 1)]  # only a graph that quantizes gets a Range


@family([*BYTES, np.int16, np.int32, np.int32])
def programs_in_words(s, dtype):
    """Only the last has a value that needs 64 bits, which it must keep."""
    shape = s.pick((3, 19), (40, 70))
    x, y = (s.tensor(shape, dtype) for _ in range(2))
    wide, words = s.cast(x, np.int32), s.tensor(shape, np.int32)
    shifts = s.fed(s.rng.integers(-31, 8, shape, np.int32))
    product = s.map("mul", s.cast(x, np.int64), s.cast(words, np.int64))
    return [
        s.map("where", s.map("less", x, y), s.map("max", s.map("mul", x, y), 3), s.map("min", s.map("sub", x, y), 90)),
        s.cast(s.map("multiply_q31", s.map("add", wide, s.tensor((1, shape[1]), np.int32)), words, shifts), dtype),
        s.map("multiply_q31", words, s.tensor(shape, np.int32), shifts),
        s.map("shift_right", words, s.fed(s.rng.integers(0, 40, shape, np.int32))),
        s.cast(s.map("shift_right", product, 20), dtype),
    ]


@family(list(itertools.product(BYTES, (1, 3, 12, 15))))
def pools_of_narrow_pixels(s, dtype, channels):
    x = s.fed(s.values((1, 4, s.pick(30, 90), channels), dtype))
    window = (1, s.pick(1, 2)), (1, s.pick(1, 2)), ((1, 1), (1, 1)), (2, 3)
    scaled = ops.AveragePool(*window, (), s.zero_point(dtype), s.rule("float", 64, dtype))
    return [s.add(op, x) for op in (ops.MaxPool(*window), ops.AveragePool(*window), scaled)]


@family([16, 17, 47])
def even_bytes(s, columns):
    return s.slice(s.fed(s.values((3, 2 * columns + 1), np.uint8)), 1, s.pick(0, 2), columns, 2)


@family(list(itertools.product(BYTES, (-127, -2.5, 0, 300))))
def quantize_above_a_floor(s, dtype, floor):
    steps = s.map("max", s.fed(np.arange(-300, 300, 0.5, np.float32)), floor)
    return s.add(ops.Quantize("away"), steps, s.constant(1, np.float32), s.constant(s.zero_point(dtype), dtype))

"""Seeded layers that must all go to an Ethos-U. Each function adds some to a sketch, and gives their results."""

from dataclasses import replace

import numpy as np
from support.cases import Sketch
from support.graph_models import random_array

from weebill.formats.tflite.fixed_point import softmax_powers
from weebill.ir import ops
from weebill.ir.ops.requantization import fixed_point

FAMILIES = {}


def family(function):
    FAMILIES[function.__name__] = function
    return function


def sketched(names, seed=0):
    """One graph, so that Vela starts only once. Gives it with its feed."""
    s, results = Sketch(seed), {}
    for name in names:
        s.source = name
        results |= {f"{name}{index}": y for index, y in enumerate(FAMILIES[name](s))}
    return s.finish(results), s.feed


def image(s, *shape, dtype=np.int8):
    return s.fed(random_array(s.rng, dtype, shape))


def rule(s, spread, dtype, channels=1, rounding="double"):
    """A multiplier for each channel is a float32, as the quantizer's are. A single one has all of Q31's digits."""
    found = s.rule(rounding, spread, dtype, channels)
    scale = found.scale.astype(np.float32).astype(float) if found.scale.ndim else found.scale
    zero = s.pick(found.low, (found.low + found.high) // 2 + s.between(-40, 40)) if dtype != np.int16 else 0
    return ops.Requantization(rounding, scale, zero, found.low, found.high, found.dtype)


def conv(s, x, outputs=5, kernel=(3, 3), strides=None, dilations=None, pads=None, groups=1, dtype=None, offset=0):
    ones, is_wide = (1,) * len(kernel), x.dtype == np.int16
    weights = random_array(s.rng, np.int8, (outputs, *kernel, x.shape[-1] // groups))
    weights = weights.astype(np.int16) + offset if offset else weights
    spread = int(np.sqrt(weights[0].size) * 100 * 2 ** (8 * x.dtype.itemsize - 1))
    zero = s.zero_point(x.dtype)
    centring = weights.reshape(outputs, -1).sum(1) * (zero - 128 * (x.dtype == np.uint8))
    bias = s.constant(s.rng.integers(-spread // 8, spread // 8, outputs) + centring, np.int64 if is_wide else np.int32)
    pads = pads or tuple((s.between(0, taps - 1), s.between(0, taps - 1)) for taps in kernel)
    finish = rule(s, spread, dtype or x.dtype, outputs, "wide" if is_wide else "double")
    op = ops.Conv(strides or ones, dilations or ones, pads, groups, zero, finish)
    return s.add(op, x, s.constant(weights), bias)


def computed(s, *shape, dtype=np.int8):
    """A tensor that a layer of the NPU has made, without which a move would stay on the CPU."""
    return conv(s, image(s, *shape[:-1], 3, dtype=dtype), shape[-1], ())


def rescaled(s, steps, offset, multiplier, shift, dtype):
    scaled = s.map("multiply_q31", s.map("add", steps, offset), multiplier, shift)
    return s.cast(
        s.clip(s.map("add", scaled, s.between(0, 20) * (dtype != np.int16)), np.iinfo(dtype).min, np.iinfo(dtype).max),
        dtype,
    )


def arithmetic(s, function, a, b):
    zeros, dtype = (s.zero_point(a.dtype), s.zero_point(b.dtype)), a.dtype
    if function == "mul":
        finish = rule(s, 2 ** (16 * dtype.itemsize - 3), dtype)
        finish = replace(finish, scale=np.array(float(np.float32(finish.scale)))) if dtype == np.int16 else finish
        return s.add(ops.QuantizedArithmetic(function, zeros, finish), a, b)
    steps, shift = s.rng.uniform(0.2, 0.9, 2), 20 if dtype.itemsize == 1 else 15
    finish, common = rule(s, 1, dtype), 2 * steps.max()
    finish = ops.Requantization("double", common / 2**shift, finish.zero, finish.low, finish.high, dtype)
    return s.add(ops.QuantizedArithmetic(function, zeros, finish, tuple(steps / common), shift), a, b)


@family
def convolutions(s):
    for stride in (1, 2, 3):
        x = image(s, 1, s.between(5, 9), s.between(5, 9), 4)
        yield conv(s, conv(s, x, 6, (s.between(1, 4), s.between(1, 4)), (stride, s.between(1, 3))), 6, (2, 1), groups=6)
    yield conv(s, image(s, 1, 4, 4, 2), pads=((4, 0), (1, 5)))
    yield conv(s, image(s, 1, 5, 5, 6), 4, groups=2)


@family
def large_strides(s):
    yield conv(s, image(s, 1, 16, 12, 3), 4, (4, 4), (4, 4), pads=((0, 0),) * 2)
    yield conv(
        s, image(s, 1, 19, 14, 2), 3, (s.between(1, 7), 3), (s.between(4, 6), s.between(1, 5)), (s.pick(1, 2), 1)
    )
    yield conv(s, image(s, 1, 13, 15, 4), 4, (3, 3), (s.between(4, 6), s.between(1, 5)), groups=4)
    yield conv(s, image(s, 1, 5, 7, 4), 4, (4, 3), (9, 2), groups=4)
    yield s.pool(image(s, 1, 11, 11, 3), size=5, stride=4, pad=2)


@family
def dilations(s):
    yield conv(s, image(s, 1, 12, 14, 3), dilations=(s.between(2, 5), s.between(1, 5)))
    yield conv(s, image(s, 1, 12, 14, 3), 3, dilations=(3, 4), strides=(2, 1), groups=3)


@family
def batches_and_ranks(s):
    yield conv(s, image(s, 2, 5, 4, 3))
    yield conv(s, image(s, 2, 2, 4, 4, 3), 3, groups=3)
    yield conv(s, image(s, 3, 20, 4), kernel=(5,), strides=(s.pick(1, 2, 5),))
    yield from (conv(s, image(s, *shape), 7, ()) for shape in ((9,), (3, 9), (2, 2, 2, 3, 9)))
    yield s.add(ops.MaxPool((2,), (1,), ((0, 1),), (3,)), image(s, 2, 9, 3))


@family
def other_types(s):
    x = image(s, 1, 6, 6, 3, dtype=np.uint8)
    yield s.pool(conv(s, conv(s, x, offset=s.between(-100, 100)), groups=5, offset=90), ops.AveragePool)
    yield conv(s, conv(s, image(s, 1, 5, 5, 3, dtype=np.uint8), dtype=np.int8), dtype=np.uint8, offset=-60)
    yield s.pool(conv(s, conv(s, image(s, 1, 6, 6, 3), dtype=np.int16), groups=5), s.pick(ops.MaxPool, ops.AveragePool))
    for source, target in ((np.int8, np.int16), (np.int16, np.int8)):
        scale = s.rng.uniform(0.5, 2) * np.iinfo(target).max / np.iinfo(source).max
        steps = s.cast(computed(s, 4, 9, dtype=source), np.int32)
        yield rescaled(s, steps, -s.zero_point(source), *map(int, fixed_point(scale)), target)


@family
def tables(s):
    for dtype in (np.int8, np.int8, np.uint8, np.uint8):
        yield conv(s, s.table(s.table(conv(s, image(s, 1, 8, 8, 3, dtype=dtype), 16))), kernel=(1, 1))
    yield s.table(computed(s, 2, 2, 3, 4, 20))


@family
def softmaxes(s):
    for shape, axis, dtype in (((3, 40), 1, np.int8), ((1, 6, 5, 4), 1, np.int8), ((2, 2, 2, 3, 9), 4, np.uint8)):
        scale = s.rng.uniform(0.01, 0.3)
        powers = s.pick(softmax_powers(scale), np.rint(np.exp(-np.arange(256) * scale) * (2**31 - 1)).astype(np.int32))
        yield s.add(
            ops.QuantizedSoftmax(axis, powers, np.dtype(s.pick(np.int8, np.uint8))), computed(s, *shape, dtype=dtype)
        )


@family
def sums_and_products(s):
    for function, dtype in zip(
        ("add", "sub", "mul") * 2, (np.int8, np.uint8, np.int8, np.int16, np.int8, np.int16), strict=True
    ):
        other = random_array(s.rng, dtype, s.pick((1, 5, 6, 7), (1, 1, 1, 7), (1, 5, 1, 7), (1, 1, 1, 1)))
        other = s.pick(s.fed, s.constant)(other)
        yield arithmetic(s, function, *s.pick(list, reversed)([computed(s, 1, 5, 6, 7, dtype=dtype), other]))
    yield s.map("max", computed(s, 4, 6), computed(s, 4, 6))


@family
def matrix_products(s):
    finish = rule(s, 30000, np.int8)
    yield s.add(ops.MatMul((s.zero_point(np.int8), 3), finish), computed(s, 2, 4, 6), computed(s, 2, 6, 5))
    whole = ops.Requantization("double", np.array(2**-8), 0, -128, 127, np.dtype(np.int8))
    product = s.add(ops.MatMul((1, 3), whole), computed(s, 1, 5, 3, 20), computed(s, 1, 5, 20, 3))
    yield s.concat([s.codes(1, 5, 3, 3), product], 1)


@family
def pools(s):
    yield s.pool(image(s, 1, 7, 8, 3), size=3, stride=2, pad=1)
    yield s.pool(image(s, 1, 13, 13, 3), size=13, stride=1, pad=6)
    yield s.pool(image(s, 1, 12, 12, 5), ops.AveragePool, s.between(2, 6), s.between(1, 5))
    yield s.pool(s.pad(computed(s, 1, 5, 5, 3), [(0, 0), (1, 1), (1, 1), (0, 0)], 7), ops.AveragePool, 3, 1)
    yield s.pool(image(s, 1, 7, 8, 3, dtype=s.pick(np.int8, np.uint8)), ops.AveragePool, 3, s.between(1, 2), 1)
    yield s.pool(image(s, 1, 9, 9, 3), ops.AveragePool, 5, s.pick(1, 4), 2, counted_pads=((2, 2), (1, 0)))
    yield s.pool(computed(s, 1, 70, 70, 5), ops.AveragePool, 70, 70)
    yield s.reduce(s.pick("max", "min"), computed(s, 1, 4, 5, 6), s.pick((1, 2), (3,)))


@family
def means(s):
    for shape, axes in (((1, 7, 7, 9), (1, 2)), ((1, 70, 66, 6), (1, 2)), ((2, 30, 5), (1,)), ((3, 4, 37), (2,))):
        zero, count = s.between(-1, 1), int(np.prod([shape[axis] for axis in axes]))
        multiplier, shift = map(int, fixed_point(s.rng.uniform(1, 3) * count**0.3))
        room = count.bit_length() - 1
        like_tflite, whole = ((multiplier << room) // count, shift - room), (2**31 - s.between(9, 2**24), shift - room)
        for scale, dtype in (like_tflite, s.pick(np.int8, np.int16)), (whole, s.pick(np.int8, np.uint8)):
            offset = -count * {np.int8: zero, np.uint8: zero + 128, np.int16: 0}[dtype]
            yield rescaled(s, s.reduce("sum", image(s, *shape, dtype=dtype), axes), offset, *scale, dtype)


@family
def resizes(s):
    def resized(shape, sizes, mode, coordinates, dtype=np.int8):
        return s.add(ops.Resize(sizes, mode, coordinates), image(s, 1, *shape, 3, dtype=dtype))

    yield from (resized((3, 4), sizes, "nearest_floor", "pixel_centre") for sizes in ((6, 8), (12, 16), (9, 8)))
    yield resized((1, 1), (11, 19), "linear_q10", "align_corners")
    yield resized((3, 4), (6, 8), "linear_q10", "half_pixel", s.pick(np.int8, np.uint8))
    yield resized((3, 4), (12, s.pick(4, 8, 16)), "linear_q10", s.pick("half_pixel", "asymmetric"))
    yield resized((3, 4), (17, 25), "linear_q10", "align_corners")


@family
def moves(s):
    x = computed(s, 2, 3, 4, 5, 6)
    yield s.concat([s.slice(x, 2, 1, 2), s.codes(2, 3, 1, 5, 6), x], 2)
    yield s.transpose(computed(s, 2, 3, 1, 4, 2, 5), s.rng.permutation(6).tolist())
    yield s.transpose(computed(s, s.between(1, 2), 4, 5, 6), s.rng.permutation(4).tolist())
    yield s.transpose(computed(s, 4, 6), (1, 0))
    yield conv(s, s.slice(computed(s, 1, 6, 7, 9), s.between(1, 3), 1, 3, 2))
    y = computed(s, 1, 4, 4, 3)
    yield conv(s, s.pad(y, [(0, 0), (1, 1), (1, 1), (0, 0)], y.producer.op.requantization.zero), pads=((0, 0),) * 2)
    yield s.pad(computed(s, 3, 4, 5), [(1, 0), (0, 2), (3, 1)], -5)
    yield s.expand(computed(s, 1, 3, 1, 4), (1, 3, 19, 4))
    yield s.add(ops.Gather(1), computed(s, 4, 9), s.constant([3, -1, 3, 0], np.int32))


@family
def chains(s):
    """Vela fuses and folds neighbours, so each kind of layer meets each."""
    steps = (
        lambda x: conv(s, x, s.between(2, 20), (s.between(1, 3),) * 2, (s.between(1, 2),) * 2, pads=((1, 1),) * 2),
        lambda x: conv(s, x, x.shape[3], pads=((1, 1), (2, 0)), groups=x.shape[3], dtype=s.pick(np.int8, np.uint8)),
        s.table,
        lambda x: s.pool(x, size=3, stride=1, pad=1),
        lambda x: s.pool(s.pad(x, [(0, 0), (0, 1), (1, 0), (0, 0)], s.between(0, 1)), ops.AveragePool, 2, 1),
        lambda x: arithmetic(
            s, s.pick("add", "sub", "mul"), x, s.pick(x, s.transpose(s.transpose(x, (0, 2, 1, 3)), (0, 2, 1, 3)))
        ),
        lambda x: arithmetic(s, "add", conv(s, x, x.shape[3], ()), x),
        lambda x: s.concat([x, conv(s, x, x.shape[3], ())], s.between(1, 3)),
        lambda x: s.slice(x, axis := s.between(1, 3), x.shape[axis] // 3, (x.shape[axis] + 2) // 3, s.between(1, 2)),
        lambda x: s.pad(x, [(0, 0), (1, 2), (0, 1), (0, s.between(0, 1))], s.between(0, 1)),
        lambda x: s.transpose(x, (0, *s.rng.permutation([1, 2, 3]).tolist())),
        lambda x: s.reshape(x, (1, x.shape[2], x.shape[1], x.shape[3])),
        lambda x: s.upsample(x, s.pick("nearest_floor", "linear_q10")),
    )
    for _ in range(6):
        seen = [computed(s, 1, s.between(3, 8), s.between(3, 8), s.pick(3, 16, 20), dtype=s.pick(np.int8, np.uint8))]
        for _ in range(5):
            seen.append(s.pick(*steps)(seen[-1]))
        yield from dict.fromkeys([seen[-1], s.pick(*seen)])


@family
def readers_of_slices(s):
    """Vela folds a slice into its reader, and would get each of these wrong."""

    def part(batch):
        return s.slice(computed(s, batch, 6, 5, 8), s.pick(1, 2), 1, 3)

    yield conv(s, part(2), pads=((1, 1),) * 2)
    yield conv(s, part(2), 8, pads=((2, 0), (1, 1)), groups=8)
    yield s.pool(part(2), size=3, stride=1, pad=1)
    yield s.reduce("max", s.slice(computed(s, 2, 6, 5, 8), 3, 2, 4), (3,))
    yield conv(s, image(s, 2, 4, 4, 6), 4, pads=((1, 1),) * 2, groups=2)
    yield conv(s, image(s, 3, 1, 1, 6), 4, (1, 1), groups=2)


@family
def neighbours(s):
    """Vela would get these wrong too, or refuse them."""
    yield s.reshape(s.map("max", s.reshape(s.reduce("min", computed(s, 1, 9, 8, 1), (2,)), (1, 9)), s.codes(1, 9)), [9])
    yield s.map("min", image(s, 4, 6, dtype=np.uint8), computed(s, 4, 6, dtype=np.uint8))
    yield s.concat([computed(s, 1, 4, 1, 2), s.reduce("max", computed(s, 1, 4, 3, 20), (2, 3))], 3)
    yield s.upsample(computed(s, 3, 2, 4, 5))
    padded = s.pad(computed(s, 1, 4, 4, 3, dtype=np.int16), [(0, 0), (0, 0), (1, 1), (0, 1)])
    yield s.slice(padded, 1, 1, 2)
    yield s.table(s.transpose(computed(s, 2, 19, 1, 11), (2, 1, 3, 0)))
    table = ops.Table(random_array(s.rng, np.int8, (256,)))
    first = s.transpose(s.add(table, s.pool(image(s, 1, 8, 8, 4))), (0, 2, 1, 3))
    yield s.add(table, s.pool(first, stride=1))


@family
def channel_multipliers(s):
    """And a transposed convolution: the passes decompose both."""
    yield conv(s, image(s, 1, 5, 6, 3), 6, groups=3)
    op = ops.ConvTranspose((2, 3), (1, 1), ((1, 0), (0, 1)), 1, 5, rule(s, 30000, np.int8, 4))
    yield s.add(op, image(s, 1, 3, 4, 2), s.codes(4, 3, 4, 2), s.constant([9, -9, 0, 500], np.int32))

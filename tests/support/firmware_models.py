"""Layers that the Cortex-M kernels take, whole networks of them, and TFLite models for tflite-micro to judge."""

import numpy as np
from support.product_cases import geometry, integer_weights
from support.tflite_models import RELU, RELU6, SAME, TANH, VALID, Op, Subgraph, Tensor, variable, weights

from weebill.ir import ops

BYTES = (np.int8, np.int8, np.int8, np.uint8)


def double_rule(s, spread, dtype, channels=1):
    """Half of them end in a ReLU, which the kernels round in fewer instructions."""
    rule = s.rule("double", spread, dtype, channels)
    zero = s.pick(rule.zero, rule.low) if rule.zero < rule.high else rule.low
    return ops.Requantization("double", rule.scale, zero, rule.low, rule.high, rule.dtype)


def layer(s, x, shape, window, groups=1, dtype=np.int8, kind="small"):
    codes = integer_weights(s, shape, kind)
    codes[len(codes) // 2] *= s.pick(0, 1, 1)  # a dead channel
    spread = np.sqrt(codes[0].size) * np.abs(codes.astype(int)).mean() * 2 ** (8 * x.dtype.itemsize - 1)
    bias = s.constant(s.rng.integers(-spread, spread + 1, len(codes)), np.int32)
    op = ops.Conv(*window, groups, s.zero_point(x.dtype), double_rule(s, 2 * spread, dtype, len(codes)))
    return s.add(op, x, s.constant(codes), bias)


def fast_product(s, depth, dtype, kind):
    """The depths end the kernels' loops in every way."""
    kernel = s.pick((1, 1), (3, 3), (2, 3)) if depth < 20 else (1, 1)
    window, sizes = geometry(s, kernel) if kernel != (1, 1) else (((1, 1), (1, 1), ((0, 0),) * 2), (s.between(1, 3), 3))
    x = s.tensor((s.pick(1, 1, 2), *sizes, depth), dtype)
    y = layer(s, x, (s.pick(4, 8, 12, 132, 6, 5), *kernel, depth), window, 1, s.pick(*BYTES), kind)
    return s.pick(lambda: y, lambda: y, lambda: s.table(y))()


def fast_depthwise(s, channels, kernel, dtype, kind):
    window, sizes = geometry(s, kernel)
    x = s.fed(s.values((s.pick(1, 1, 2), *sizes, channels), dtype))
    y = layer(s, x, (channels, *kernel, 1), window, channels, s.pick(*BYTES), kind)
    return s.pick(lambda: y, lambda: y, lambda: s.table(y))()


def added(s, a, b, function="add"):
    rule = double_rule(s, 2**20 * 100, a.dtype)
    zeros, scales = (s.zero_point(a.dtype), s.zero_point(b.dtype)), s.pick((0.5, 0.31), (0.125, 0.5))
    return s.add(ops.QuantizedArithmetic(function, zeros, rule, scales, 20), a, b)


def fast_addition(s, function):
    return added(s, *(s.fed(s.values((3, 200), s.pick(*BYTES))) for _ in "ab"), function)


def tall_network(s):
    """Every kind of layer that can roll, on rows that are narrower than a tile at times."""
    x = s.fed(s.values((1, s.between(20, 40), s.pick(1, 3, 5, 8), s.pick(1, 3, 8)), np.int8))

    def conv(x, outputs, size=3, stride=1, groups=1):
        window = (stride, stride), (1, 1), ((size // 2, size // 2),) * 2
        return layer(s, x, (outputs, size, size, x.shape[3] // groups), window, groups, kind="tiny")

    x = conv(x, 8)
    for _ in range(s.between(3, 6)):
        channels = x.shape[3]
        x = s.pick(
            lambda x=x: conv(x, s.pick(4, 16, 32), s.pick(1, 1, 3, 5), s.pick(1, 1, 2)),
            lambda x=x, c=channels: conv(conv(x, c, 3, s.pick(1, 2), c), 16, 1),
            lambda x=x, c=channels: added(s, x, conv(conv(x, 16), c)),
            lambda x=x: s.concat([conv(x, 4, 1), conv(x, 12)], 3),
            lambda x=x: added(s, x, s.reduce("max", x, [s.pick(2, 3)])),
            lambda x=x: s.pool(x, s.pick(ops.MaxPool, ops.AveragePool), 3, s.pick(1, 2), 1),
            lambda x=x: s.add(ops.Table(s.rng.permutation(256).astype(np.int8)), s.pool(x, size=1, stride=1)),
        )()
    whole = (1, 1), (1, 1), ((0, 0),) * 2, x.shape[1:3]
    return s.pick(lambda: x, lambda: s.add(ops.AveragePool(*whole), x), lambda: s.reduce("sum", x, (1, 2)))()


def _tflite_layer(kind, x, shape, output_shape, scale, axis=0, **options):
    scales = np.linspace(0.002, 0.005, shape[axis]) if len(shape) > 2 else 0.003
    bias = weights([shape[axis]], "int32", scales * x.scale, span=(-900, 900))
    y = Tensor(output_shape, "int8", scale, -128 if options.get("fusedActivationFunction") else 3)
    return Op(kind, [x, weights(shape, "int8", scales, axis=axis, span=(-127, 127)), bias], y, **options)


def keyword_spotter():
    """A first layer of one channel, depthwise and pointwise layers, a residual, an average and a softmax."""
    x, image = Tensor((1, 48, 10, 1), "int8", 0.05, 9, fields={"shapeSignature": [-1, 48, 10, 1]}), (1, 24, 5, 16)
    same = dict(padding=SAME, strideH=1, strideW=1)
    relu = same | dict(fusedActivationFunction=RELU)
    first = _tflite_layer("CONV_2D", x, (16, 5, 4, 1), image, 0.04, **relu | dict(strideH=2, strideW=2))
    wide = _tflite_layer(
        "DEPTHWISE_CONV_2D",
        *first.outputs,
        (1, 3, 3, 16),
        image,
        0.03,
        3,
        **same,
        depthMultiplier=1,
        fusedActivationFunction=RELU6,
    )
    mixed = _tflite_layer("CONV_2D", *wide.outputs, (16, 1, 1, 16), image, 0.05, **same)
    total = Op("ADD", [*first.outputs, *mixed.outputs], Tensor(image, "int8", 0.05, -128), fusedActivationFunction=RELU)
    window = dict(padding=VALID, strideH=24, strideW=5, filterHeight=24, filterWidth=5)
    mean = Op("AVERAGE_POOL_2D", total.outputs, Tensor((1, 1, 1, 16), "int8", 0.05, -128), **window)
    dense = _tflite_layer("FULLY_CONNECTED", *mean.outputs, (12, 16), (1, 12), 0.04)
    softmax = Op("SOFTMAX", dense.outputs, Tensor((1, 12), "int8", 1 / 256, -128), beta=1.0)
    return Subgraph(first, wide, mixed, total, mean, dense, softmax)


def integer_lstm():
    x = Tensor((1, 4, 3), "int8", 0.02, -5)
    matrices = [weights((4, 3 if n < 4 else 4), "int8", 0.01 + n / 900, seed=n) for n in range(8)]
    biases = [weights([4], "int32", x.scale * matrices[n].scale, span=(-5000, 5000), seed=n) for n in range(4)]
    held = [variable((1, 4), "int8", 0.007, 5), variable((1, 4), "int16", 2**-11)]
    inputs = [x, *matrices, *[None] * 3, *biases, None, None, *held, *[None] * 4]
    y = Tensor((1, 4, 4), "int8", 0.007, 5)
    return Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, fusedActivationFunction=TANH, cellClip=10)

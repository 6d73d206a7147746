"""Steps from integers to integers, in QDQ form.

With scales that are powers of two, sums are exact in floats too, so even ties must round as onnxruntime's do. Any other
scale is chosen so that no element is near a tie.
"""

import math

import numpy as np
from support.random_graphs import layers, movement
from support.random_graphs.draft import require

SCALES_TRIED = 24


def _is_power_of_two(scale):
    return math.frexp(scale)[0] == 0.5


def dequantize(d, x):
    return d.node("DequantizeLinear", x, x.scale, np.array(x.zero, x.dtype))


def quantize(d, x, like=None):
    require(x.elements.size)
    dtype = like.dtype if like else d.pick(*[np.int8, np.uint8] * 3, np.int16)
    lowest = 0 if dtype == np.uint8 else -128
    zero = like.zero if like else lowest + d.pick(128, 128, d.between(90, 160), 0 if x.elements.min() >= 0 else 128)
    scales = (max(x.largest, 0.05) / d.rng.uniform(60, 160, SCALES_TRIED)).astype(np.float32)
    if like:
        scales = np.float32([like.scale])
    elif not x.noise and d.chance(0.7):
        scales = 2 ** np.round(np.log2(scales[:1]))
    elements = np.unique(x.elements).astype(float)
    distances = np.abs(elements / scales[:, None] % 1 - 0.5).min(1) * scales
    d.keep_clear(distances.max(), x)
    scale = float(scales[distances.argmax()])
    y = d.node("QuantizeLinear", x, scale, np.array(zero, dtype))
    y.scale, y.zero = scale, zero
    return y


def _exactly(d, operands, build):
    d.sums_exactly = all(_is_power_of_two(x.scale) for x in operands)
    try:
        return build()
    finally:
        d.sums_exactly = False


def _weights(d, x, shape, axis, outputs):
    """Dequantized weights, and a bias at the scale of the sums."""
    limit = d.pick(127, 127, 63, 7)
    count = d.pick((), (shape[axis],)) if shape[axis] == outputs else ()
    scales = d.floats(*count, low=0.5, high=1.5) / np.float32(
        40 * x.scale * limit * math.sqrt(math.prod(shape) / outputs)
    )
    if _is_power_of_two(x.scale):
        scales = 2 ** np.round(np.log2(scales))
    codes = d.rng.integers(-limit, limit, shape, np.int8, endpoint=True)
    zeros = np.zeros(count, np.int8)
    if d.chance(0.15):
        codes, zeros = codes.view(np.uint8) ^ 128, np.full(count, d.pick(128, 121), np.uint8)
    weights = d.node("DequantizeLinear", codes, scales, zeros, axis=axis)
    bias = d.rng.integers(-20 * limit, 20 * limit, outputs, np.int32)
    return weights, d.node("DequantizeLinear", bias, scales * np.float32(x.scale), axis=0)


def _finished(d, y):
    """Quantized, at times after an activation, or else left in floats."""
    if d.chance(0.4):
        y = d.node("Relu", y) if d.chance(0.7) else layers.activation(d, y)
    return [y, quantize(d, y)][d.chance(0.9) :] if d.chance(0.9) else y


def integer_convolution(d, x):
    kind, attributes, shape, outputs = layers.convolution_form(d, x)
    weights, bias = _weights(d, x, shape, int(kind == "ConvTranspose"), outputs)
    operands = [dequantize(d, x), weights, *[bias] * d.chance(0.8)]
    return _finished(d, _exactly(d, [x], lambda: d.node(kind, *operands, **attributes)))


def integer_dense(d, x):
    require(x.rank > 1 and x.shape[-1] and x.shape[-1] < 500)
    outputs = d.pick(1, 5, 16, 33)
    weights, bias = _weights(d, x, (x.shape[-1], outputs), 1, outputs)
    if x.rank == 2:
        return _finished(d, _exactly(d, [x], lambda: d.node("Gemm", dequantize(d, x), weights, bias)))
    return _finished(d, _exactly(d, [x], lambda: d.node("Add", d.node("MatMul", dequantize(d, x), weights), bias)))


def integer_pair(d, x):
    other, kind = d.twin(x), d.pick("Add", "Add", "Add", "Sub", "Mul", "MatMul", "Concat")
    a, b = dequantize(d, x), dequantize(d, other)
    b = layers.with_last_axes_swapped(d, b) if kind == "MatMul" else b
    attributes = {"axis": d.axis(x)} if kind == "Concat" else {}
    return _finished(d, _exactly(d, [x, other], lambda: d.node(kind, a, b, **attributes)))


def integer_function(d, x):
    step = d.pick(*[layers.activation] * 3, layers.function, layers.with_constant, layers.along_axis)
    return quantize(d, step(d, dequantize(d, x)))


def integer_average(d, x):
    return quantize(d, d.pick(layers.average_pool, layers.average_pool, layers.reduction)(d, dequantize(d, x)))


def integer_movement(d, x):
    step = d.pick(*[layers.max_pool, layers.resize, movement.pad] * 3, *movement.STEPS)
    results = step(d, dequantize(d, x))
    return [quantize(d, y, d.pick(x, x, None)) for y in (results if isinstance(results, list) else [results])]


def integer_operator(d, x):
    """The forms that take bytes themselves, and whose sums are exact whatever the scales."""
    kind, attributes, shape, _ = layers.convolution_form(d, x)
    require(kind == "Conv" and x.dtype != np.int16 and _is_power_of_two(x.scale))
    weights = d.rng.integers(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, shape, x.dtype, endpoint=True)
    zeros = np.array(x.zero, x.dtype), np.array(np.iinfo(x.dtype).min + d.pick(128, 125), x.dtype)
    sums = d.node("ConvInteger", x, weights, *zeros, **attributes)
    largest = max(sums.largest, 1)
    if d.chance(0.5):
        return sums
    scale = 2.0 ** -round(math.log2(largest * x.scale * 32 / 100))
    y = d.node("QLinearConv", x, x.scale, zeros[0], weights, scale, zeros[1], 1 / 32, zeros[1], **attributes)
    y.scale, y.zero = 1 / 32, int(zeros[1])
    return y


STEPS = {
    integer_convolution: 24,
    integer_dense: 4,
    integer_pair: 12,
    integer_function: 8,
    integer_average: 5,
    integer_movement: 14,
    integer_operator: 2,
    dequantize: 3,
}

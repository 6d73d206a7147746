"""The graphs that the kept files were made from. What the formats gain needs a new one: the old ones' files stay."""

import itertools

import numpy as np
from support import integer_sound_cases
from support.block_cases import block_constants, half_constants
from support.compatibility import ROOT
from support.fused_runs import inverted_residual
from support.graph_models import cache

from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.ir import ops
from weebill.ir.functions import FUNCTIONS
from weebill.ir.graph import Condition, dims
from weebill.ir.ops.dtypes import SUPPORTED
from weebill.ir.ops.reduction import REDUCTIONS
from weebill.ir.ops.resize import COORDINATES, MODES
from weebill.support.frames import CHANNELS, FrameFormat

SAME = ((1, 1), (1, 1), ((1, 1), (1, 1)))  # the strides, dilations and pads of a 3x3 window
UNEVEN = ((2, 1), (1, 2), ((1, 0), (2, 1)))


def _floats(s, *shape, low=-2, high=2, dtype=np.float32):
    return s.fed(s.rng.uniform(low, high, shape).astype(dtype))


def _integers(s, *shape, dtype=np.int8):
    return s.fed(s.values(shape, dtype))


def _joined(s, results):
    """One output for each type."""
    dtypes = dict.fromkeys(y.dtype for y in results)
    return s.done(*(s.concat([s.reshape(y, [-1]) for y in results if y.dtype == dtype], 0) for dtype in dtypes))


def elementwise(s):
    floats = [_floats(s, 9, low=-0.9, high=0.9), _floats(s, 9, low=0.2, high=0.9)]
    integers = [s.fed(s.rng.integers(low, high, 9, np.int32)) for low, high in ((-99, 99), (1, 5))]
    above_one, results = _floats(s, 9, low=1, high=5), []
    for name, function in FUNCTIONS.items():
        for x, y in [floats] * ("f" in function.kinds) + [integers] * ("i" in function.kinds):
            special = {"where": [s.map("less", x, y), x, y], "multiply_q31": [x, 1 << 30, y], "acosh": [above_one]}
            special |= {"log": [y], "sqrt": [y], "pow": [y, y]}
            results.append(s.map(name, *special.get(name, [x, y][: function.arity])))
    x, whole = floats[0], integers[0]
    results += [
        s.clip(s.map("mul", x, 3), -1, 2),
        s.map("prelu", x, 0.25),
        s.cast(x, np.float16),
        s.cast(x, np.float64),
    ]
    results += [s.add(ops.Quantize(ties), x, s.constant(0.01, "f"), s.constant(3, "b")) for ties in ("even", "away")]
    results += [s.map("div", s.cast(s.map("mul", whole, 1000), np.int16), 3), s.dequantize(whole, 0.01)]
    results += [s.cast(whole, dtype) for dtype in SUPPORTED if dtype.kind != "f"]
    results += [s.cast(s.cast(whole, np.float64), np.int64), s.add(ops.Custom("scale", (x.type,), "1.5"), x)]
    return _joined(s, results)


def _float_convolutions(s, dtype):
    def conv(window, outputs, groups=1):
        arrays = s.rng.uniform(-0.4, 0.4, (outputs, 3, 3, 4 // groups)), s.rng.uniform(-1, 1, outputs)
        return s.add(ops.Conv(*window, groups), x, *(s.constant(array, dtype) for array in arrays))

    x = _floats(s, 1, 5, 6, 4, dtype=dtype)
    return [
        s.map("silu", s.clip(s.map("add", conv(SAME, 16), _floats(s, 1, 5, 6, 16, dtype=dtype)), -1, 2)),
        conv(UNEVEN, 18),
        conv(UNEVEN, 6, groups=2),
        conv(SAME, 4, groups=4),
        s.add(ops.MaxPool(*UNEVEN, (2, 2)), x),
    ]


def float32_convolutions(s):
    product = s.add(ops.MatMul(), _floats(s, 2, 3, 5), _floats(s, 2, 5, 4))
    return s.done(*_float_convolutions(s, np.float32), product)


def float16_convolutions(s):
    return s.done(*_float_convolutions(s, np.float16))


def integer_convolutions(s):
    def conv(x, window, outputs, limit, rounding, groups=1):
        shape = outputs, 3, 3, x.shape[-1] // groups
        weights = s.rng.integers(-limit, limit, shape, np.int8 if limit < 128 else np.int16, endpoint=True)
        is_wide = x.dtype == np.int16
        rule = rounding and s.rule(
            rounding, limit * (30_000 if is_wide else 120) * x.shape[-1] ** 0.5, x.dtype, outputs
        )
        bias = s.rng.integers(-999, 999, outputs, np.int64 if is_wide else np.int32)
        return s.add(ops.Conv(*window, groups, 0 if is_wide else 5, rule), x, s.constant(weights), s.constant(bias))

    signed, unsigned, shorts = (_integers(s, 1, 5, 6, 8, dtype=dtype) for dtype in (np.int8, np.uint8, np.int16))
    results = [
        conv(signed, SAME, 5, 20, "double"),
        s.table(conv(unsigned, UNEVEN, 18, 127, "float")),
        conv(signed, UNEVEN, 4, 127, "single", groups=2),
        conv(unsigned, UNEVEN, 3, 255, None),
        conv(_integers(s, 1, 5, 6, 3), UNEVEN, 4, 127, "double"),
        conv(shorts, UNEVEN, 3, 127, "wide"),
        conv(_integers(s, 1, 3, 3, 160, dtype=np.int16), UNEVEN, 2, 127, "wide"),
        conv(signed, SAME, 8, 127, "double", groups=8),
        conv(unsigned, UNEVEN, 8, 255, "float", groups=8),
    ]
    return s.done(*results)


def depthwise_with_offset_weights(s):
    weights = s.constant(s.rng.integers(-100, 156, (16, 3, 3, 1)), np.int16)
    op = ops.Conv(*SAME, 16, 5, s.rule("double", 20_000, np.uint8, 16))
    return s.done(s.add(op, _integers(s, 1, 3, 4, 16, dtype=np.uint8), weights, s.constant(np.arange(16), np.int32)))


def integer_operations(s):
    x, y = _integers(s, 1, 4, 5, 3), _integers(s, 1, 4, 5, 3)
    results = [s.table(x), s.add(ops.MaxPool(*UNEVEN, (2, 2)), x), s.add(ops.AveragePool(*SAME, (3, 3)), x)]
    results.append(s.add(ops.AveragePool(*SAME, (3, 3), SAME[2], 3, s.rule("float", 64, np.int8)), x))
    for function, rounding in itertools.product(("add", "sub", "mul"), ("double", "float")):
        shift = 20 if rounding == "double" and function != "mul" else 0
        rule = s.rule(rounding, 127**2 if function == "mul" else 127 << shift, np.int8)
        scales = (1.0, 1.0) if function == "mul" else (0.5, 0.375)
        results.append(s.add(ops.QuantizedArithmetic(function, (3, -7), rule, scales, shift), x, y))
    powers = np.minimum(np.exp(-0.03 * np.arange(256)) * 2**31, 2**31 - 1).astype(np.int32)
    results.append(s.add(ops.QuantizedSoftmax(3, powers, np.dtype(np.int8)), x))
    for frame, colours in zip(("rgb", "bgr", "grey", "nv12"), itertools.cycle(("rgb", "bgr", "grey"))):
        pixels = _integers(s, 6 if frame == "nv12" else 4, 6, CHANNELS[frame], dtype=np.uint8)
        table = s.values((256, 1), np.int8) if colours == "bgr" else None
        results.append(s.add(ops.FitImage(frame, colours, (5, 5), (3, 5), (1, 0), 114, table), pixels))
    return _joined(s, results)


def spatial(s):
    x, codes = _floats(s, 1, 3, 4, 2), _integers(s, 1, 3, 4, 2)
    results = [s.reduce(function, x, [2]) for function in REDUCTIONS]
    for mode, coordinates in [*zip(MODES, itertools.cycle(COORDINATES)), *(("linear", name) for name in COORDINATES)]:
        results.append(s.add(ops.Resize((5, 6), mode, coordinates), codes if mode == "linear_q10" else x))
    rows, updates, indices = s.reshape(x, (4, 6)), _floats(s, 3, 6), s.fed(np.int32([2, 0, 2]))
    results += [s.add(ops.Scatter(how), rows, indices, updates) for how in ("replace", "add", "mul", "min", "max")]
    results += [s.add(ops.AveragePool(*UNEVEN, (2, 2)), x), *s.add_many(ops.TopK(2, 3, False), x)]
    return _joined(s, results)


def control_flow(s):
    """With free sizes, counts, state and metadata."""
    graph = text.read(ROOT / "tests/formats/text/version1.wbt", ReadOptions())
    graph.conditions.append(Condition(dims.symbol("width") % 2, 1, equal=True, node="conv"))
    s.feed = {"image": s.rng.uniform(0, 1, (1, 3, 5, 2)).astype(np.float32), "codes": s.values((1, 2, 2, 2), np.int8)}
    return graph


def float64_and_squeezing(s):
    x = s.data(dims.symbol("rows"), 4, dtype=np.float64)
    s.feed = {x.name: s.rng.uniform(-2, 2, (3, 4))}
    product = s.add(ops.MatMul(), s.map("add", x, 0.1), _floats(s, 4, 2, dtype=np.float64))
    return s.done(s.add(ops.Squeeze(), s.add(ops.CumulativeSum(0), product)))


def masks_and_rotated_boxes(s):
    boxes = s.fed(np.float32([[0, 1, 5, 4], [2.5, 0, 9, 6], [3, 3, 3, 3]]))
    grid = s.constant([[0.5, 0.375], [-0.25, -0.25], [0, -1], [3, 1.25], [0, 0.25]], np.float32)
    inputs = _floats(s, 3, 4, 2), _floats(s, 3, 2), boxes, grid
    rotated = s.fed(np.float32([[[5, 5, 8, 2, 0.5], [5, 5, 8, 2, 0.6], [5, 5, 8, 2, 2]]]))
    kept = s.add_many(ops.NonMaxSuppression(3, 0.5, 0.1, True), rotated, s.fed(np.float32([[[0.5, 0.9, 0.7]]])))
    return s.done(*(s.add(ops.Masks((6, 8), form), *inputs) for form in ("each", "map", "any")), *kept)


def integer_sound(s):
    return s.done(*integer_sound_cases.integer_spectrum(s, 16, 11), *integer_sound_cases.integer_features(s, 2, 3))


def tuned_sizes(s):
    s.tuned_sizes = {"block": 12, "strip_sums": 64}
    return s.done(*_float_convolutions(s, np.float32))


def normalization(s):
    standardized = s.add(ops.Standardize(1, 0.01), _floats(s, 3, 10))
    return s.done(s.clip(s.map("add", s.map("mul", standardized, _floats(s, 1, 10)), _floats(s, 1, 10)), -1, 2))


def scaled_normalization(s):
    x = _floats(s, 3, 10)
    layer = s.add(ops.Standardize(1, 0.01), x, s.random(10), s.random(10))
    return s.done(layer, s.add(ops.Standardize(1, 0.01, is_rms=True), x, s.random(10)))


def offset_weights_and_wide_padding(s):
    weights = s.values((5, 3, 3, 6), np.uint8).astype(np.int16) - 90
    conv = ops.Conv(*UNEVEN, 1, 5, s.rule("double", 100_000, np.uint8))
    codes = s.add(conv, _integers(s, 1, 5, 6, 6, dtype=np.uint8), s.constant(weights), s.constant([7] * 5, np.int32))
    dilated = ops.Conv((1, 1), (1, 3), ((0, 0), (3, 3)))
    return s.done(codes, s.add(dilated, _floats(s, 1, 2, 4, 48), s.random(5, 1, 3, 48), s.random(5)))


def winograd_windows(s):
    def conv(x, window, stride):
        geometry, shape = ((stride, stride), (1, 1), ((1, 1), (1, 1))), (3, *window, 2)
        if x.dtype == np.float32:
            return s.add(ops.Conv(*geometry), x, s.random(*shape), s.random(3))
        weights = s.constant(s.rng.integers(-20, 20, shape, np.int8))
        return s.add(ops.Conv(*geometry), x, weights, s.constant([1, 2, 3], np.int32))

    inputs = _floats(s, 1, 9, 10, 2), _integers(s, 1, 9, 10, 2, dtype=np.int8)
    return s.done(*(conv(x, *window) for x in inputs for window in (((3, 3), 2), ((5, 5), 1), ((1, 5), 1))))


def weighted_sum(s):
    op = ops.QuantizedArithmetic("add", (3, -7), s.rule("double", 127 << 20, np.int8), (0.5, 0.3127), 20)
    return s.done(s.add(op, _integers(s, 8, 32), _integers(s, 8, 32)))


def ranges(s):
    x = _floats(s, 2, 3, 5)
    return s.done(s.reduce("min", x, [1, 2]), s.reduce("max", x, [1, 2]), s.quantize(x, 1))


def fused_layers(s):
    s.strip_beats = 2
    return s.done(s.add(ops.MaxPool(*UNEVEN, (2, 2)), inverted_residual(s, _floats(s, 2, 13, 6, 16))))


def attention(s):
    inputs = _floats(s, 1, 4, 3, 5), _floats(s, 1, 2, 6, 5), _floats(s, 1, 2, 6, 2)
    first, end = s.constant([[0, 1, 2]], np.int32), s.constant([[4, 5, 6]], np.int32)
    masking = _floats(s, 1, 1, 1, 6), first, end, _floats(s, 1, 4, 1, 1)
    return s.done(s.add(ops.Attention(0.4), *inputs), s.add(ops.Attention(0.4, 3.0, True), *inputs, *masking))


def dynamic_dense(s):
    weights = s.values((5, 7), np.uint8).astype(np.int16) - 90
    x, zeros = _integers(s, 3, 7, dtype=np.uint8), _integers(s, 3, 1, dtype=np.uint8)
    y = s.add(ops.DynamicDense(), x, _floats(s, 3, 1), zeros, s.constant(weights), s.random(5), s.random(5))
    small = s.constant(s.rng.integers(-9, 9, (9, 16), np.int8)), s.random(9), s.random(9)
    inputs = _integers(s, 24, 16, dtype=np.int8), _floats(s, 1, 1), s.constant(0, np.int8)
    return s.done(y, s.add(ops.DynamicDense(), *inputs, *small))


def small_weights(s):
    x = _floats(s, 3, 40)
    layers = [
        (ops.BlockDense(4, 40, 16, True), block_constants(s, 18, 40, 4, 16, "whole", np.float16)),
        (ops.BlockDense(8, 40, 32), block_constants(s, 5, 40, 8, 32)),
        *((ops.BlockDense(16, 40, 40), half_constants(s, 5, 40, kind)) for kind in ("float16", "bfloat16")),
    ]
    return s.done(*(s.map("tanh", s.add(op, x, *matrix, s.random(matrix[0].shape[0]))) for op, matrix in layers))


def block_lookup(s):
    constants = block_constants(s, 20, 40, 4, 16, "whole")
    return s.done(s.add(ops.BlockGather(4, 40, 16), *constants, s.constant([3, -1, 16], np.int32)))


def growing_cache(s):
    return s.done(cache(s, _floats(s, 2, 40, 3)))


def sliding_cache(s):
    return s.done(cache(s, _floats(s, 2, 300, 1), window=7))


def growing_counts_and_random_numbers(s):
    count = s.data(dtype=np.int64)
    s.feed = {count.name: np.array(5)}
    length = s.growing_size(count)
    return s.done(s.add(ops.Random(2 * length + 1, 3)), s.add(ops.Random(length, 0, 2**32 - 7)))


def camera_frames(s):
    results = []
    for frame, antialias in itertools.product(map(FrameFormat, CHANNELS), (False, True)):
        pixels = _integers(s, *frame.shape(4, 8), dtype=np.uint8)
        colours = {"matrix": "bt709", "range": "full"} if antialias else {"matrix": "bt601"}
        options = {"antialias": antialias, "region": (1, 1, 3, 7)} | (colours if frame.is_yuv else {})
        results.append(s.add(ops.FitImage(frame.name, "rgb", (3, 5), (2, 5), (1, 0), 114, **options), pixels))
    return _joined(s, results)


def spectra(s):
    window, filters = s.rng.random(10, np.float32), np.triu(s.rng.random((3, 7), np.float32))
    bands = s.add(ops.Fourier(12, False, 2, window, filters), s.add(ops.Frames(0, 10, 4), _floats(s, 22)))
    return s.done(bands, s.add(ops.Fourier(20, True), _floats(s, 2, 40)))


SOURCES = [
    elementwise,
    float32_convolutions,
    float16_convolutions,
    integer_convolutions,
    integer_operations,
    spatial,
    control_flow,
    float64_and_squeezing,
    tuned_sizes,
    offset_weights_and_wide_padding,
    winograd_windows,
    depthwise_with_offset_weights,
    normalization,
    scaled_normalization,
    weighted_sum,
    ranges,
    fused_layers,
    attention,
    dynamic_dense,
    block_lookup,
    small_weights,
    growing_cache,
    sliding_cache,
    growing_counts_and_random_numbers,
    camera_frames,
    masks_and_rotated_boxes,
    spectra,
    integer_sound,
]

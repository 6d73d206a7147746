"""Integer operators give tflite-micro's bytes, and use no floats on the way."""

import numpy as np
import pytest
from support.running import run
from support.tflite_models import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Op,
    Tensor,
    assert_same,
    cases,
    check,
    const,
    read,
    run_micro,
    weights,
)

from weebill.ir.ops import Table

IMAGE = (2, 9, 8, 4)
each_width = pytest.mark.parametrize("dtype", ["int8", "int16"])


def codes(dtype, shape=None, reach=6.3, zero=-7):
    """A tensor whose values reach about as far as `reach` on each side."""
    if dtype == "int16":
        return Tensor(shape, dtype, reach / 32768)
    return Tensor(shape, dtype, reach / 128, zero + 128 * (dtype == "uint8"))


def all_codes(dtype, reach=6.3):
    return codes(dtype, (1, 256 ** np.dtype(dtype).itemsize), reach)


def assert_exact(model, folder):
    graph = check(model, folder, run_micro)
    assert all(y.dtype.kind != "f" for node in graph.walk() for y in node.outputs)
    return graph


def parameters(x, shape, axis=0, per_channel=True, bias_type=None):
    scale = np.linspace(0.002, 0.005, shape[axis]) if per_channel else 0.0031
    bias_type = bias_type or ("int64" if x.dtype == "int16" else "int32")
    bias = weights([shape[axis]], bias_type, scale * x.scale, span=(-9000, 9000))
    return weights(shape, "int8", scale, axis=axis, span=(-127, 127)), bias


@each_width
@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize(
    ("kind", "shape", "axis", "options"),
    [
        ("CONV_2D", (5, 3, 3, 4), 0, dict(padding=SAME, strideH=2, strideW=2, fusedActivationFunction=RELU6)),
        ("CONV_2D", (6, 2, 3, 2), 0, dict(padding=VALID, strideH=1, strideW=2, dilationHFactor=2)),
        (
            "DEPTHWISE_CONV_2D",
            (1, 3, 3, 4),
            3,
            dict(strideH=2, strideW=1, depthMultiplier=1, fusedActivationFunction=RELU),
        ),
        ("DEPTHWISE_CONV_2D", (1, 3, 2, 8), 3, dict(strideH=1, strideW=1, depthMultiplier=2, dilationWFactor=3)),
        ("FULLY_CONNECTED", (7, 32), 0, dict(fusedActivationFunction=RELU_N1_TO_1)),
        ("FULLY_CONNECTED", (7, 4), 0, dict(keepNumDims=True)),
    ],
)
def test_layer(kind, shape, axis, options, per_channel, dtype, tmp_path):
    x = codes(dtype, IMAGE)
    assert_exact(Op(kind, [x, *parameters(x, shape, axis, per_channel)], codes(dtype, reach=11), **options), tmp_path)


@pytest.mark.parametrize("with_bias", [True, False])
def test_int16_layer_with_int32_accumulator(with_bias, tmp_path):
    x = codes("int16", IMAGE)
    matrix, bias = parameters(x, (7, 32), bias_type="int32")
    inputs = [x, matrix, bias if with_bias else None]
    assert_exact(Op("FULLY_CONNECTED", inputs, codes("int16", (18, 7), 11), quantizedBiasType=2), tmp_path)


@each_width
@pytest.mark.parametrize(("padding", "taps", "size"), [(SAME, 3, (18, 16)), (SAME, 4, (18, 16)), (VALID, 3, (19, 17))])
def test_transposed_convolution(padding, taps, size, dtype, tmp_path):
    x = codes(dtype, IMAGE)
    kernel, bias = parameters(x, (3, taps, taps, 4))
    options = dict(padding=padding, strideH=2, strideW=2)
    assert_exact(Op("TRANSPOSE_CONV", [[2, *size, 3], kernel, x, bias], codes(dtype), **options), tmp_path)


@each_width
@pytest.mark.parametrize("adjoint", [False, True])
def test_batch_matmul(adjoint, dtype, tmp_path):
    inputs = [codes(dtype, (2, 3, 8, 8)), codes(dtype, (3, 8, 8), 1.7, 12)]
    assert_exact(Op("BATCH_MATMUL", inputs, codes(dtype, reach=30), adjX=adjoint, adjY=not adjoint), tmp_path)


@each_width
@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL"])
@pytest.mark.parametrize("activation", [0, RELU6])
def test_arithmetic(kind, activation, dtype, tmp_path):
    inputs = [codes(dtype, (256, 1)), codes(dtype, (256,), 2.9, 31)]
    assert_exact(Op(kind, inputs, codes(dtype, (256, 256), 7.7, 3), fusedActivationFunction=activation), tmp_path)


@cases(
    {
        "prelu": Op("PRELU", [codes("int8", IMAGE), weights([4], "int8", 0.004, 9)], codes("int8", reach=5)),
        "prelu16": Op("PRELU", [codes("int16", IMAGE), weights([4], "int8", 0.004)], codes("int16", IMAGE, 5)),
        "squared": Op("SQUARED_DIFFERENCE", [codes("int8", IMAGE), codes("int8", (4,), 2)], codes("int8", reach=40)),
        "squared16": Op("SQUARED_DIFFERENCE", [codes("int16", IMAGE), codes("int16", (4,))], codes("int16", IMAGE, 99)),
        "div": Op("DIV", [Tensor((99, 1), "int8", 0.05, -7, span=(9, 107)), Tensor((99,), "int8", 0.1, span=(1, 99))]),
        "div_negative": Op(
            "DIV", [Tensor((99, 1), "int8", 0.05, span=(-128, -30)), Tensor((99,), "int8", 0.1, span=(-99, -1))]
        ),
        "add_n": Op("ADD_N", [codes("int8", IMAGE, zero=0) for _ in range(3)], codes("int8", IMAGE, 11)),
        "maximum": Op("MAXIMUM", [codes("int8", IMAGE), codes("int8", (4,))]),
        "less": Op("LESS", [codes("int8", (256, 1)), codes("int8", (256,), 3, 20)], Tensor(dtype="bool")),
        "l2": Op("L2_NORMALIZATION", [codes("int8", (300, 7))], Tensor(None, "int8", 1 / 128)),
        "l2_small": Op("L2_NORMALIZATION", [Tensor((99, 2), "int8", 0.1, span=(-2, 2))], Tensor(None, "int8", 1 / 128)),
        "pad": Op("PAD", [codes("int8", IMAGE), [[0, 0], [1, 2], [3, 0], [0, 1]]]),
        "argmax": Op("ARG_MAX", [codes("int8", IMAGE), 1], Tensor(dtype="int32"), outputType=2),
        "reduce_max": Op("REDUCE_MAX", [codes("int8", IMAGE), [1, 2]]),
    }
)
def test_other_operators(model, tmp_path):
    assert_exact(model, tmp_path)


@pytest.mark.parametrize("reach", [0.4, 2.9, 8, 11.3, 70])
@pytest.mark.parametrize(
    ("kind", "output"),
    [
        ("LOGISTIC", ("int8", 1 / 256, -128)),
        ("TANH", ("int8", 1 / 128, 0)),
        ("LOGISTIC", ("int16", 1 / 32768, 0)),
        ("TANH", ("int16", 1 / 32768, 0)),
    ],
)
def test_squashing_every_code(kind, output, reach, tmp_path):
    assert_exact(Op(kind, [all_codes(output[0], reach)], Tensor(None, *output)), tmp_path)


@pytest.mark.parametrize("reach", [0.7, 6.3, 41])
@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        *[(kind, "int8", {}) for kind in ("HARD_SWISH", "ELU", "RELU", "ABS", "QUANTIZE")],
        *[(kind, "int16", {}) for kind in ("RELU", "ABS", "QUANTIZE")],
        *[("LEAKY_RELU", dtype, {"alpha": alpha}) for dtype in ("int8", "int16") for alpha in (0.2, -0.3)],
    ],
)
def test_unary_every_code(kind, dtype, options, reach, tmp_path):
    x = all_codes(dtype, reach)
    graph = assert_exact(Op(kind, [x], codes(dtype, x.shape, reach * 0.61, -90), **options), tmp_path)
    assert dtype == "int16" or [type(node.op) for node in graph.nodes] == [Table]


@each_width
def test_relu6(dtype, tmp_path):
    assert_exact(Op("RELU6", [all_codes(dtype, 9)]), tmp_path)


def test_rsqrt(tmp_path):
    assert_exact(Op("RSQRT", [Tensor((256,), "int8", 0.02, -128)], Tensor(None, "int8", 0.013, -128)), tmp_path)


@pytest.mark.parametrize(
    ("source", "target"), [("uint8", "int8"), ("int8", "uint8"), ("int8", "int16"), ("int16", "int8")]
)
def test_requantize(source, target, tmp_path):
    assert_exact(Op("QUANTIZE", [all_codes(source)], codes(target, reach=5)), tmp_path)


@each_width
def test_to_and_from_floats(dtype, tmp_path):
    check(Op("QUANTIZE", [Tensor((999,))], codes(dtype, reach=1.5)), tmp_path, run_micro)
    check(Op("DEQUANTIZE", [all_codes(dtype)], Tensor()), tmp_path, run_micro, tolerance=1e-7)


@pytest.mark.parametrize(
    ("reach", "beta", "depth"), [(0.5, 1, 400), (6.3, 1, 10), (30, 0.7, 33), (300, 1, 5), (4, 1, 1)]
)
@pytest.mark.parametrize(
    ("dtype", "output"),
    [
        ("int8", ("int8", 1 / 256, -128)),
        ("int8", ("int16", 1 / 65536, -32768)),
        ("int16", ("int16", 1 / 32768, 0)),
    ],
)
def test_softmax(dtype, output, reach, beta, depth, tmp_path):
    shape = (60, depth)
    assert_exact(Op("SOFTMAX", [codes(dtype, shape, reach)], Tensor(shape, *output), beta=beta), tmp_path)


@pytest.mark.parametrize(("reach", "depth"), [(0.5, 400), (6.3, 10), (30, 33), (300, 5), (4, 1)])
def test_log_softmax(reach, depth, tmp_path):
    assert_exact(Op("LOG_SOFTMAX", [codes("int8", (500, depth), reach)], Tensor(None, "int8", 1 / 16, 127)), tmp_path)


def test_small_quotients_and_sums_with_a_zero_point(tmp_path):
    """tflite-micro's own results are wrong for these."""
    a, c = Tensor((4,), "int8", 0.5, 10), Tensor((4,), "int8", 0.5, 10)
    feed = {"t0": np.int8([10, 11, 9, 50]), "t1": np.int8([100, 110, -100, 14])}
    assert_same(run(read(Op("DIV", [a, c]), tmp_path), feed).values(), [np.int8([10, 10, 10, 30])])
    assert_same(run(read(Op("ADD_N", [a, c]), tmp_path), feed).values(), [np.int8([100, 111, -101, 54])])


@each_width
@pytest.mark.parametrize(("kind", "reach"), [("MEAN", 6.3), ("MEAN", 2.2), ("SUM", 60)])
@pytest.mark.parametrize(("axes", "keep"), [([1, 2], True), ([1, 2], False), ([-1], False), ([1], True)])
def test_sum_and_mean(kind, reach, axes, keep, dtype, tmp_path):
    assert_exact(Op(kind, [codes(dtype, IMAGE), axes], codes(dtype, reach=reach), keepDims=keep), tmp_path)


@each_width
@pytest.mark.parametrize("kind", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
@pytest.mark.parametrize(("padding", "activation"), [(SAME, 0), (VALID, RELU)])
def test_pool(kind, padding, activation, dtype, tmp_path):
    window = dict(filterHeight=3, filterWidth=2, strideH=2, strideW=1, padding=padding)
    assert_exact(Op(kind, [codes(dtype, IMAGE)], fusedActivationFunction=activation, **window), tmp_path)


@pytest.mark.parametrize("kind", ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"])
@pytest.mark.parametrize("size", [(18, 16), (5, 3), (1, 23), (39, 82)])
@pytest.mark.parametrize("options", [{}, {"alignCorners": True}])
def test_resize(kind, size, options, tmp_path):
    assert_exact(Op(kind, [codes("int8", IMAGE), size], **options), tmp_path)


def test_resize_with_half_pixel_centres(tmp_path):
    assert_exact(Op("RESIZE_BILINEAR", [codes("int8", IMAGE), [20, 5]], halfPixelCenters=True), tmp_path)


def legacy_layer(kind, shape, zero, **options):
    x, axis = codes("uint8", IMAGE), 3 if kind.startswith("DEPTHWISE") else 0
    inputs = [x, weights(shape, "uint8", 0.003, zero), weights([shape[axis]], "int32", 0.003 * x.scale)]
    return Op(kind, inputs, codes("uint8", reach=11), **options)


@cases(
    {
        "conv": legacy_layer("CONV_2D", (5, 3, 3, 4), 128, strideH=1, strideW=1),
        "conv_wide_weights": legacy_layer("CONV_2D", (5, 3, 3, 4), 101, strideH=1, strideW=1),
        "depthwise": legacy_layer("DEPTHWISE_CONV_2D", (1, 3, 3, 4), 150, strideH=1, strideW=1, depthMultiplier=1),
        "add": Op("ADD", [codes("uint8", IMAGE), codes("uint8", IMAGE, 3)], codes("uint8", reach=8)),
        "concat": Op("CONCATENATION", [all_codes("uint8"), all_codes("uint8", 2.2)], codes("uint8", reach=5), axis=1),
        "softmax": Op("SOFTMAX", [codes("uint8", (9, 9))], Tensor(None, "uint8", 1 / 256), beta=1),
        "exp": Op("EXP", [all_codes("int8", 2)], codes("int8")),
        "gelu": Op("GELU", [all_codes("int8")], codes("int8", reach=4, zero=-100)),
    }
)
def test_what_only_litert_runs(model, tmp_path):
    check(model, tmp_path)


@cases(
    {
        "dense_uint8": legacy_layer("FULLY_CONNECTED", (5, 32), 120),
        "logistic_uint8": Op("LOGISTIC", [all_codes("uint8")], Tensor(None, "uint8", 1 / 256)),
        "exp_int16": Op("EXP", [all_codes("int16", 2)], codes("int16", reach=8)),
    }
)
def test_within_a_step_of_litert(model, tmp_path):
    check(model, tmp_path, steps=1)


def test_int4_weights(tmp_path):
    x = codes("int8", (3, 6))
    packed = const(np.arange(15) * 37 % 256, "uint8", scale=0.05, fields={"shape": [5, 6], "type": 17})
    assert_exact(Op("FULLY_CONNECTED", [x, packed, None], codes("int8", (3, 5))), tmp_path)

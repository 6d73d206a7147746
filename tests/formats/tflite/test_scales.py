"""Multipliers to the last bit, scales at the ends of float32, and sums beyond int32."""

import numpy as np
import pytest
from support.running import run
from support.tflite_models import (
    RELU,
    Op,
    Tensor,
    assert_same,
    cases,
    check,
    feeds_for,
    read,
    run_litert,
    run_micro,
    variable,
    weights,
)

from weebill.support.errors import Error

SEEDS = range(8)


def operators(dtype, a, b, gain):
    """Each takes the scales `a` and `b`, and has the multiplier `gain`."""
    zero, weight_type = 128 * (dtype == "uint8"), "uint8" if dtype == "uint8" else "int8"
    small, image, window = (zero - 5, zero + 5), (1, 4, 4, 2), {"strideH": 1, "strideW": 1}

    def codes(shape, scale, span=small):
        return Tensor(shape, dtype, scale, zero, span=span)

    def kernel(*shape):
        return weights(shape, weight_type, b, zero, span=small)

    def bias():
        return weights([2], "int64" if dtype == "int16" else "int32", a * b, span=(-9, 9))

    def result(shape, unit=a * b):
        return Tensor(shape, dtype, unit / gain, zero)

    row, full = (256,), None
    return {
        **{kind: Op(kind, [codes(row, a, full)], result(row, a)) for kind in ("RELU", "ABS", "QUANTIZE")},
        "LEAKY_RELU": Op("LEAKY_RELU", [codes(row, a, full)], result(row, a), alpha=1 / 3),
        **{kind: Op(kind, [codes(row, a, full), codes(row, a / 2, full)], result(row, a)) for kind in ("ADD", "SUB")},
        "MUL": Op("MUL", [codes(row, a), codes(row, b)], result(row)),
        "PRELU": Op("PRELU", [codes(row, a), kernel(*row)], result(row)),
        "SQUARED_DIFFERENCE": Op("SQUARED_DIFFERENCE", [codes(row, a), codes(row, a)], result(row, a * a)),
        **{kind: Op(kind, [codes((64, 2), a), [1]], result((64,), a)) for kind in ("SUM", "MEAN")},
        "FULLY_CONNECTED": Op("FULLY_CONNECTED", [codes((32, 2), a), kernel(2, 2), bias()], result((32, 2))),
        "BATCH_MATMUL": Op("BATCH_MATMUL", [codes((16, 2), a), codes((2, 4), b)], result((16, 4))),
        "CONV_2D": Op("CONV_2D", [codes(image, a), kernel(2, 2, 2, 2), bias()], result(image), **window),
        "DEPTHWISE_CONV_2D": Op(
            "DEPTHWISE_CONV_2D",
            [codes(image, a), kernel(1, 2, 2, 2), bias()],
            result(image),
            depthMultiplier=1,
            **window,
        ),
        "TRANSPOSE_CONV": Op(
            "TRANSPOSE_CONV", [list(image), kernel(2, 2, 2, 2), codes(image, a), bias()], result(image), **window
        ),
    }


KINDS = list(operators("int8", 1, 1, 1))


def random_scales(seed):
    return np.random.default_rng(seed).uniform(0.01, 0.09, 3).astype(np.float32).tolist()


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *[(kind, dtype) for kind in KINDS for dtype in ("int8", "int16")],
        *[(kind, "uint8") for kind in ("RELU", "LEAKY_RELU", "SUB", "MUL", "MEAN", *KINDS[-3:])],
    ],
)
def test_multiplier_beside_a_tie(kind, dtype, tmp_path):
    """With a multiplier that misses 1.5 by a float32 rounding, its last bits decide every other result."""
    for seed in SEEDS:
        a, b, _ = random_scales(seed)
        check(operators(dtype, a, b, 1.5)[kind], tmp_path, run_litert if dtype == "uint8" else run_micro)


@pytest.mark.parametrize("seed", SEEDS)
def test_other_multipliers_beside_a_tie(seed, tmp_path):
    a, b, c = random_scales(seed)
    dividend, divisor = Tensor((99, 1), "int8", a, span=(9, 107)), Tensor((99,), "int8", b, span=(1, 99))
    check(Op("DIV", [dividend, divisor], Tensor((99, 99), "int8", a / b / 3)), tmp_path, run_micro)
    filters = weights((8, 2), "int8", b, span=(-3, 3)), weights((8, 2), "int16", c, span=(-2, 2))
    bias, memory = weights([8], "int32", a * b * c / 1.5, span=(-3, 3)), variable((9, 16), "int16", a * b / 1.5)
    inputs = [Tensor((9, 2), "int8", a, span=(-4, 4)), *filters, bias, memory]
    output = Tensor((9, 8), "int8", a * b * c / 2.25)
    check(Op("SVDF", inputs, output, rank=1, fusedActivationFunction=RELU), tmp_path, run_micro)


@pytest.mark.parametrize(("dtype", "oracle"), [("int8", run_micro), ("uint8", run_litert)])
def test_hard_swish_beside_a_tie_of_its_q15_multiplier(dtype, oracle, tmp_path):
    for seed in range(40):
        scale, zero = random_scales(seed)[0], 128 * (dtype == "uint8")
        output = Tensor((256,), dtype, scale * 2**14 / (16384.5 + 401 * seed), zero)
        check(Op("HARD_SWISH", [Tensor((256,), dtype, scale, zero)], output), tmp_path, oracle)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_roots(dtype, tmp_path):
    top = np.iinfo(dtype).max
    x, y = Tensor((top + 1,), dtype, 5.3 / top, span=(0, top)), Tensor((top + 1,), dtype, 3.1 / top)
    check(Op("SQRT", [x], y), tmp_path)
    check(Op("RSQRT", [x], y), tmp_path, run_micro)


def steps(model, folder):
    (result,) = run(read(model, folder), feeds_for(model)[0]).values()
    return result.astype(int) - model.outputs[0].zero


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("kind", KINDS)
def test_extreme_output_scales_saturate_or_vanish(kind, dtype, tmp_path):
    """The references overflow here. With the multiplier 12, no result but a true 0 rounds to 0."""
    a, b = 2.0**-5, 2.0**-3
    low, high = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max]) - 128 * (dtype == "uint8")
    expected = np.choose(np.sign(steps(operators(dtype, a, b, 12)[kind], tmp_path)) + 1, [low, 0, high])
    assert expected.any()
    for gain in (1e6, 3e30):
        np.testing.assert_array_equal(steps(operators(dtype, a, b, gain)[kind], tmp_path), expected)
    assert not steps(operators(dtype, a, b, 1e-30)[kind], tmp_path).any()


def test_a_large_multiplier_on_a_large_sum(tmp_path):
    """One channel's multiplier is ordinary, and keeps its own rounding."""
    x = Tensor((50, 2), "int8", 0.5)
    matrix, bias = weights((2, 2), "int8", [0.01, 90.0]), weights([2], "int32", [0.0, 45.0])
    bias.data[1] = 2**29
    model = Op("FULLY_CONNECTED", [x, matrix, bias], Tensor((50, 2), "int8", 0.5))
    results = steps(model, tmp_path)
    bias.scale[0], bias.data[1] = 0.005, 0
    np.testing.assert_array_equal(results[:, 0], run_micro(model, feeds_for(model))[0][0][:, 0])
    assert (results[:, 1] == 127).all()


def computed(shape, dtype="int8", zero=10):
    return Tensor(shape, dtype, 0.09 if dtype == "int8" else 3e-4, zero * (dtype == "int8"))


@cases(
    {
        "attention": Op(
            "FULLY_CONNECTED", [computed((9, 32)), computed((7, 32), zero=-128), None], Tensor((9, 7), "int8", 9)
        ),
        "bias": Op(
            "FULLY_CONNECTED",
            [computed((2, 9, 3)), computed((7, 3)), weights([7], "int32", 0.0081, span=(-999, 999))],
            Tensor((2, 9, 7), "int8", 2.1, -12),
            keepNumDims=True,
            fusedActivationFunction=RELU,
        ),
        "pointwise": Op(
            "CONV_2D",
            [computed((1, 3, 3, 4)), computed((5, 1, 1, 4), zero=0), Tensor((5,), "int32", 0.0081)],
            Tensor((1, 3, 3, 5), "int8", 2.9),
            strideH=1,
            strideW=1,
        ),
    }
)
def test_computed_weights(model, tmp_path):
    check(model, tmp_path, run_micro)


def test_batch_matmul_with_a_scale_for_each_column(tmp_path):
    x, y, matrix = computed((9, 4)), Tensor((9, 3), "int8", 0.2), weights((3, 4), "int8", [0.001, 0.002, 0.004])
    dense = Op("FULLY_CONNECTED", [x, matrix, None], y)
    check(Op("BATCH_MATMUL", [x, matrix], y, adjY=True), tmp_path, lambda _, feeds: run_micro(dense, feeds))


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize(
    ("dtype", "shape", "code"),
    [("uint8", (2160, 4096), 255), ("int16", (300, 400), -30000), ("int16", (1, 99999), 30000)],
)
@pytest.mark.parametrize("kind", ["MEAN", "SUM"])
def test_sums_beyond_int32(kind, dtype, shape, code, is_free, tmp_path):
    count = np.prod(shape)
    x = Tensor(shape, dtype, 0.5, fields={"shapeSignature": [-1, -1]} if is_free else {})
    graph = read(Op(kind, [x, [0, 1]], Tensor((), dtype, 0.5 if kind == "MEAN" else 0.5 * count)), tmp_path)
    assert_same(run(graph, {"t0": np.full(shape, code, dtype)}).values(), [np.array(code, dtype)])


def test_mean_of_free_size_keeps_its_rounding(tmp_path):
    x = Tensor((9, 5, 7, 50), "int8", 0.043, 9, fields={"shapeSignature": [9, -1, -1, 50]})
    check(Op("MEAN", [x, [1, 2]], Tensor((9, 50), "int8", 0.011, -3)), tmp_path, run_micro)


def test_mean_of_plain_integers_does_not_wrap(tmp_path):
    check(Op("MEAN", [Tensor((9,), "int32", span=(2**30, 2**31 - 1)), [0]]), tmp_path)


@pytest.mark.parametrize(
    ("kind", "dtype", "output", "code", "expected"),
    [
        ("LOG_SOFTMAX", "int8", (1 / 16, 127), 0, 127 - round(16 * np.log(70_000))),
        ("L2_NORMALIZATION", "int8", (1 / 128, 0), 127, 0),
        ("SOFTMAX", "int16", (2.0**-15, 0), 0, 0),
    ],
)
def test_rows_too_long_for_int32(kind, dtype, output, code, expected, tmp_path):
    shape, options = (1, 70_000), {"beta": 1} if kind == "SOFTMAX" else {}
    x = Tensor(shape, dtype, 0.1, -128 * (dtype == "int8"))
    model, feed = Op(kind, [x], Tensor(shape, dtype, *output), **options), {"t0": np.full(shape, code, dtype)}
    assert (run(read(model, tmp_path), feed)["t1"] == expected).all()
    with pytest.raises(Error, match="cannot take these sizes"):
        run(read(model, tmp_path, shapes={"t0": [1, "n"]}), feed)


@pytest.mark.parametrize(("dtype", "scale", "zero"), [("int8", 0.03, -20), ("int16", 1e-4, 0)])
def test_logarithm_at_and_below_zero(dtype, scale, zero, tmp_path):
    every_code = Tensor((256 ** np.dtype(dtype).itemsize,), dtype, scale, zero)
    check(Op("LOG", [every_code], Tensor(None, dtype, 2 * scale, zero)), tmp_path)

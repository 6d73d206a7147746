import numpy as np
import pytest
from support.graph_models import Net, checked, names

from weebill.ir import ops

INT8 = np.dtype(np.int8)
UNIT = 0.05 * 0.002


def real_input(b, *shape, scale=0.05, zero=-3, dtype=np.int8):
    return b.dequantize(b.data(*shape, dtype=dtype), scale, zero)


def whole_bias(b, count, scale=UNIT):
    return b.dequantize(b.constant(b.rng.integers(-5000, 5000, count), np.int32), scale)


def integer_conv(b):
    requantization = ops.Requantization("double", np.array(0.002), -5, -128, 127, INT8)
    op = ops.Conv((1, 1), (1, 1), ((0, 0), (0, 0)), 1, 7, requantization)
    return lambda x: b.add(op, x, b.codes(4, 3, 3, x.shape[-1]), b.constant([0] * 4, np.int32))


def table(b, x, function):
    codes = np.arange(256, dtype=np.uint8).view(x.dtype).astype(np.int64)
    return b.add(ops.Table(np.clip(function(codes), -128, 127).astype(np.int8)), x)


@pytest.mark.parametrize("kind", [ops.Conv, ops.ConvTranspose])
@pytest.mark.parametrize("bias", ["whole", "other scale", "float"])
def test_a_convolution_with_its_bias_and_clamp_becomes_one_integer_node(kind, bias):
    b = Net()
    scales = np.float32([0.002, 0.003, 0.001, 0.002])
    weights = b.move_axis(b.dequantize(b.codes(4, 5, 3, 3), scales.reshape(4, 1, 1, 1)), 1, 3)
    biases = {"whole": whole_bias(b, 4, np.float32(0.05) * scales), "other scale": whole_bias(b, 4, 3e-4)}
    y = b.conv(real_input(b, 1, 6, 6, 5), 4, kind=kind, weights=weights, bias=biases.get(bias))
    graph = checked(b.done(b.quantize(b.clip(y, 0, 6), 0.04, -100)), steps=1)
    (node,) = graph.nodes
    assert (node.inputs[1].dtype, node.op.requantization.low, node.op.requantization.high) == (np.int8, -100, 50)


@pytest.mark.parametrize(("zero", "dtype"), [(128, np.int8), (100, np.int16)])
@pytest.mark.parametrize("alpha", [1.0, -0.5])
def test_a_matrix_product_with_constant_weights_becomes_a_dense_layer(zero, dtype, alpha):
    b = Net()
    weights = b.dequantize(b.constant(b.rng.integers(1, 256, (20, 6)) | [0, 0, 0, 0, 0, 255], np.uint8), 0.002, zero)
    y = b.add(ops.MatMul(), real_input(b, 9, 20, zero=120, dtype=np.uint8), b.map("mul", weights, alpha))
    y = b.quantize(b.map("add", y, whole_bias(b, 6)), 0.05, 128, np.uint8)
    (node,) = checked(b.done(y), steps=1).nodes
    assert (type(node.op), node.inputs[1].dtype) == (ops.Conv, dtype)


def test_without_a_quantize_the_sum_is_scaled():
    b = Net()
    y = b.conv(real_input(b, 9, 20), 6, (), weights=b.dequantize(b.codes(6, 20), 0.002), bias=whole_bias(b, 6))
    assert names(checked(b.done(y))) == ["Conv", "Cast", "mul"]


@pytest.mark.parametrize(
    ("bias", "expected"),
    [(0.4321, ["Conv"]), (0.125, ["Conv", "Cast", "mul", "add", "Quantize"])],
    ids=["its result is fixed", "its result is on a tie"],
)
def test_a_bias_too_large_for_the_sum(bias, expected):
    b = Net()
    weights = b.dequantize(b.codes(6, 20), 1e-10)
    y = b.add(ops.Conv(), real_input(b, 9, 20), weights, b.constant(np.full(6, bias), np.float32))
    assert names(checked(b.done(b.quantize(y, 0.25)), steps=1)) == expected


@pytest.mark.parametrize(("dtype", "scale"), [(np.int16, 0.002), (np.int8, np.linspace(0.001, 0.002, 2000)[None])])
def test_a_sum_that_could_overflow_or_has_many_scales_stays_float(dtype, scale):
    b = Net()
    y = b.conv(real_input(b, 2, 2000, dtype=dtype), 3, (), weights=b.dequantize(b.codes(3, 2000), scale))
    assert names(checked(b.done(y))) == ["Dequantize", "Conv"]


CASES = {
    "same scale": (lambda b, x, z: x, (0.05, -3), []),
    "other scale": (lambda b, x, z: x, (0.06, 1), ["Table"]),
    "add": (lambda b, x, z: b.map("max", b.map("add", x, z), 0), (0.09, -60), ["QuantizedArithmetic"]),
    "sub": (lambda b, x, z: b.map("sub", x, z), (0.09, 0), ["QuantizedArithmetic"]),
    "mul": (lambda b, x, z: b.map("mul", x, z), (0.13, 2), ["QuantizedArithmetic"]),
    "matmul": (lambda b, x, z: b.add(ops.MatMul(), x, b.move_axis(z, 2, 3)), (0.31, 2), ["Transpose", "MatMul"]),
    "max pool": (lambda b, x, z: b.pool(b.pad(x, [(1, 0)] * 4)), (0.05, -3), ["Pad", "MaxPool"]),
    "odd fill": (lambda b, x, z: b.pad(x, [(1, 0)] * 4, 0.123), (0.05, -3), ["Pad"]),
    "nearest": (lambda b, x, z: b.upsample(x), (0.06, 0), ["Table", "Resize"]),
    "linear": (lambda b, x, z: b.add(ops.Resize((7, 7), "linear", "asymmetric"), x), (0.05, -3), ["Resize"]),
    "concat": (lambda b, x, z: b.concat([x, z], 3), (0.05, -3), ["Table", "Concat"]),
    "gather": (lambda b, x, z: b.add(ops.Gather(1), x, b.constant([2, 0, 1])), (0.05, -3), ["Gather"]),
    "average": (lambda b, x, z: b.pool(x, ops.AveragePool, 3, 1, 1), (0.031, 9), ["AveragePool"]),
    "mean": (lambda b, x, z: b.reduce("mean", x, (1, 2)), (0.011, 0), ["Reduce", "sub", "Cast", "mul", "Quantize"]),
    "softmax": (lambda b, x, z: b.add(ops.Softmax(3), x), (1 / 256, -128), ["QuantizedSoftmax"]),
    "other softmax": (lambda b, x, z: b.add(ops.Softmax(3), x), (0.01, 0), ["Dequantize", "Softmax", "Quantize"]),
}


@pytest.mark.parametrize("case", CASES)
def test_operators_between_dequantize_and_quantize(case):
    (build, numbers, expected), b = CASES[case], Net()
    y = build(b, real_input(b, 2, 6, 6, 5), real_input(b, 2, 6, 6, 5, scale=0.037, zero=11))
    assert names(checked(b.done(b.quantize(y, *numbers)), steps=1)) == expected


def test_silu_is_one_table_with_every_rounding_kept():
    b = Net()
    x = real_input(b, 4000)
    y = b.quantize(b.map("mul", x, b.qdq(b.map("sigmoid", x), 1 / 16, -128)), 0.03, -119)
    assert names(checked(b.done(y))) == ["Table"]


def test_a_table_times_its_own_input_is_one_table():
    b = Net()
    x = b.data(4000, dtype=np.int8)
    product = ops.QuantizedArithmetic(
        "mul", (3, -128), ops.Requantization("double", np.array(0.004), 0, -128, 127, INT8)
    )
    assert names(checked(b.done(b.add(product, x, table(b, x, np.abs))))) == ["Table"]


def test_a_long_chain_of_tables_composes_and_an_identity_vanishes():
    b = Net()
    y = b.data(1000, dtype=np.int8)
    for _ in range(200):
        y = table(b, y, np.invert)
    assert names(checked(b.done(y))) == []


def test_a_table_that_is_stored_anyway_is_not_repeated():
    b = Net()
    shared = table(b, b.data(1000, dtype=np.int8), np.abs)
    first, second = checked(b.done(shared, table(b, shared, np.invert))).nodes
    assert second.inputs == first.outputs


@pytest.mark.parametrize(
    ("function", "expected"),
    [(lambda q: q.clip(-5, 40), ["Conv"]), (lambda q: q + 20, ["Conv"]), (lambda q: q // 2, ["Conv", "Table"])],
)
def test_a_clamp_folds_into_the_requantization(function, expected):
    b = Net()
    y = table(b, integer_conv(b)(b.data(1, 20, 20, 3, dtype=np.int8)), function)
    assert names(checked(b.done(y))) == expected


@pytest.mark.parametrize(
    ("move", "function", "expected"),
    [
        (lambda b, x: b.pool(x), lambda q: q // 2, ["Table", "MaxPool"]),
        (lambda b, x: b.pool(x), np.invert, ["Table", "MaxPool", "Table"]),
        (lambda b, x: b.slice(x, 3, 1, 3), np.invert, ["Table", "Slice"]),
    ],
)
def test_tables_move_up_to_compose(move, function, expected):
    b = Net()
    y = table(b, move(b, table(b, b.data(1, 8, 8, 4, dtype=np.int8), np.abs)), function)
    assert names(checked(b.done(y))) == expected


@pytest.mark.parametrize(("fill", "expected"), [(7, ["Conv"]), (0, ["Pad", "Conv"])])
def test_padding_with_the_zero_point_folds(fill, expected):
    b = Net()
    x = b.pad(b.data(1, 6, 6, 3, dtype=np.int8), [(0, 0), (1, 1), (0, 1), (0, 0)], fill)
    assert names(checked(b.done(integer_conv(b)(x)))) == expected

"""A QDQ model whose output scale is near zero saturates, and keeps its true zeros."""

import numpy as np
import pytest
from support.onnx_models import Input, parse

import weebill

SHAPE = (1, 1, 4, 4)
OPERATORS = {
    "Add(a, b)": np.add,
    "Sub(a, b)": np.subtract,
    "Mul(a, b)": np.multiply,
    "MatMul(a, b)": np.matmul,
    "Conv(a, w)": lambda a, _: -3 * a,
    "AveragePool<kernel_shape=[2, 1]>(a)": lambda a, _: a[:, :, 1:] + a[:, :, :-1],
    "Relu(a)": lambda a, _: a.clip(0),
}


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
@pytest.mark.parametrize(("scale", "output_scale"), [(2**-5, 3e-35), (2**-5, 1e-44), (2**50, 1e-30)])
@pytest.mark.parametrize("operator", OPERATORS)
def test_saturation(operator, scale, output_scale, dtype):
    body = f"""
        a = DequantizeLinear(x, scale, zero) b = DequantizeLinear(u, scale, zero) w = DequantizeLinear(codes, scale)
        real = {operator} y = QuantizeLinear(real, output_scale, zero)"""
    scales = {"scale": np.float32(scale), "output_scale": np.float32(output_scale)}
    constants = {**scales, "zero": dtype(3), "codes": np.int8([[[[-3]]]])}
    model = parse(body, {name: Input(SHAPE, dtype) for name in "xu"}, constants, opset=21)
    a, b = np.random.default_rng(0).integers(-2, 3, (2, *SHAPE))
    result = weebill.Session(model, 1).run({"x": (a + 3).astype(dtype), "u": (b + 3).astype(dtype)})["y"]
    expected = np.choose(np.sign(OPERATORS[operator](a, b)) + 1, [np.iinfo(dtype).min, 3, np.iinfo(dtype).max])
    np.testing.assert_array_equal(result, expected)

"""Normalizations, rotary positions and gated MLPs each take as few runtime operations as they can."""

import numpy as np
import pytest
from support.onnx_models import Input, parse, weights
from support.transformers import checked, sampled

NUMBERS = {"one": 1, "two": 2, "three": 3, "half": 0.5, "root": -0.5, "epsilon": 0.01, "count": 24}
CONSTANTS = {
    **{name: np.float32(number) for name, number in NUMBERS.items()},
    **{f"v{number}": np.int64([number]) for number in range(9)},
    "last": np.int64([-1]),
    "scale": weights(24),
    "bias": weights(24)[::-1].copy(),
}
CENTRED = "mean = ReduceMean(x, last) centred = Sub(x, mean)"
VARIANCE = f"{CENTRED} square = Pow(centred, two) variance = ReduceMean(square, last) sum = Add(variance, epsilon)"
MEAN_SQUARE = "square = Pow(x, two) variance = ReduceMean(square, last) sum = Add(variance, epsilon)"
INVERSE = "deviation = Sqrt(sum) inverse = Reciprocal(deviation)"
NORMS = {
    "LayerNormalization": "y = LayerNormalization(x, scale, bias)",
    "PyTorch's LayerNorm": f"""{VARIANCE} deviation = Sqrt(sum) a = Div(centred, deviation) c = Mul(a, scale)
        y = Add(c, bias)""",
    "Keras's LayerNorm": f"""{VARIANCE} {INVERSE} factor = Mul(inverse, scale) a = Mul(x, factor) c = Mul(mean, factor)
        shift = Sub(bias, c) y = Add(a, shift)""",
    "only a bias": f"{VARIANCE} {INVERSE} a = Mul(centred, inverse) y = Add(a, bias)",
    "Llama's RMSNorm": f"{MEAN_SQUARE} {INVERSE} a = Mul(x, inverse) y = Mul(scale, a)",
    "Gemma's RMSNorm": f"{MEAN_SQUARE} inverse = Pow(sum, root) a = Mul(x, inverse) c = Add(one, scale) y = Mul(a, c)",
    "a sum for a mean": f"""square = Mul(x, x) total = ReduceSum(square, last) variance = Div(total, count)
        sum = Add(variance, epsilon) {INVERSE} y = Mul(x, inverse)""",
}


def operations(body, inputs, pinned=False, **constants):
    return checked(parse(body, inputs, CONSTANTS | constants, opset=23), sampled(inputs), pinned).operations


@pytest.mark.parametrize("name", NORMS)
def test_a_normalization_is_one_operation(name):
    assert operations(NORMS[name], {"x": Input(("n", "t", 24), low=-1, high=3)}) == {"Standardize": 1}


def test_a_centred_tensor_over_its_root_mean_square_is_no_normalization():
    body = f"{CENTRED} {MEAN_SQUARE} {INVERSE} y = Mul(centred, inverse)"
    assert operations(body, {"x": Input(("n", "t", 24), low=-1, high=3)})["Standardize"] == 0


ROTATE = "a = Mul(x, cos) c = Mul(turned, sin) y = Add(a, c)"
HALVES = "low = Slice(x, v0, v4, last) high = Slice(x, v4, v8, last) minus = Neg(high)"
TURNS = {
    "halves": f"{HALVES} turned = Concat<axis=-1>(minus, low)",
    "neighbours": """even = Slice(x, v0, v8, last, v2) odd = Slice(x, v1, v8, last, v2) minus = Neg(odd)
        first = Unsqueeze(minus, last) second = Unsqueeze(even, last) pairs = Concat<axis=-1>(first, second)
        shape = Shape(x) turned = Reshape(pairs, shape)""",
}
HEADS = {"x": ("n", "t", 3, 8)}


@pytest.mark.parametrize("name", TURNS)
def test_rotary_positions_are_one_step(name):
    tables = {"cos": weights(7, 1, 8), "sin": weights(7, 1, 8)[::-1].copy()}
    assert operations(f"{TURNS[name]} {ROTATE}", HEADS, pinned=True, **tables) == {"Elementwise": 1}


@pytest.mark.parametrize(
    "rotation",
    [
        f"wide = Unsqueeze(both, v2) cos = Cos(wide) sin = Sin(wide) {TURNS['halves']} {ROTATE}",
        """cos = Cos(angles) sin = Sin(angles) shape = Constant<value_ints=[0, 0, 24]>() flat = Reshape(x, shape)
        y = RotaryEmbedding<num_heads=3>(flat, cos, sin)""",
    ],
)
def test_computed_angles_need_no_product_and_no_copy(rotation):
    body = f"""places = Cast<to=1>(ids) products = MatMul(frequencies, places)
        angles = Transpose<perm=[0, 2, 1]>(products) both = Concat<axis=-1>(angles, angles) {rotation}"""
    inputs = HEADS | {"ids": Input(("n", 1, "t"), np.int64, 0, 50)}
    assert operations(body, inputs, frequencies=weights(1, 4, 1)).keys() == {"Elementwise"}


def test_another_shuffle_is_no_rotation():
    body = f"low = Slice(x, v0, v3, last) high = Slice(x, v3, v8, last) turned = Concat<axis=-1>(high, low) {ROTATE}"
    assert operations(body, HEADS, cos=weights(8), sin=weights(8) / 2)["Copy"] == 2


GATES = {
    "SiLU": "a = Sigmoid(g) gate = Mul(g, a)",
    "GELU": "gate = Gelu(g)",
    "tanh GELU": 'gate = Gelu<approximate="tanh">(g)',
}


@pytest.mark.parametrize("name", GATES)
def test_a_gated_mlp_is_its_three_products(name):
    body = f"g = MatMul(x, w1) {GATES[name]} up = MatMul(x, w2) h = Mul(gate, up) down = MatMul(h, w3) y = Add(x, down)"
    matrices = {"w1": weights(24, 32) / 4, "w2": weights(24, 32)[::-1] / 4, "w3": weights(32, 24) / 4}
    assert operations(body, {"x": ("n", "t", 24)}, **matrices) == {"Conv": 3}


def test_projections_of_4_bit_weights_are_one_product():
    """The last has zero points of its own, so it stays apart."""
    widths = {"q": 24, "k": 8, "v": 5, "z": 16}
    product = "com.microsoft.MatMulNBits<K=64, N={}, bits=4, block_size=32, accuracy_level=4>"
    body, constants = "", {"zeros": weights(16, dtype=np.uint8, low=0, high=256)}
    for name, width in widths.items():
        body += f"""{name} = {product.format(width)}(x, {name}_codes, {name}_scales{", zeros" * (name == "z")})
            {name}_turned = Transpose({name}) """
        constants[f"{name}_codes"] = weights(width, 2, 16, dtype=np.uint8, low=0, high=256)
        constants[f"{name}_scales"] = weights(2 * width, low=0.002, high=0.01)
    inputs = {"x": ("t", 64)}
    model = parse(body, inputs, constants, [f"{name}_turned" for name in widths])
    assert checked(model, sampled(inputs), tolerance=1e-3).operations["BlockDense"] == 2

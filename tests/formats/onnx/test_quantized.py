"""QDQ, QOperator and dynamic quantization, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from support.onnx_models import Input, assert_matches, case, floats, load, parse, script, single, weights

from weebill.ir.graph import Quantization
from weebill.ir.ops import Conv
from weebill.support.errors import Error


def codes(*shape):
    return Input(shape, np.uint8, 0, 256)


def signed(*shape):
    return weights(*shape, dtype=np.int8, low=-128, high=128)


def unsigned(*shape):
    return weights(*shape, dtype=np.uint8, low=0, high=256)


ROWS, IMAGE = codes("n", 4), codes("n", 4, "h", "w")
FIRST, SECOND, RESULT = ((np.float32(scale), np.uint8(zero)) for scale, zero in [(0.02, 120), (0.03, 90), (0.05, 131)])
BY_CHANNEL, BIAS = (floats(0.004, 0.002, 0.007), np.int8([0, 0, 0])), np.int32([900, -2000, 5])

EXACT = [
    case("QuantizeLinear", ("n", 4), *FIRST),
    case("QuantizeLinear", ("n", 4), np.float32(0.004)),
    case("QuantizeLinear", ("n", 3, "w"), BY_CHANNEL[0], np.int8([1, -5, 9])),
    case("QuantizeLinear", (2, 5), weights(2, 3, low=0.01, high=0.1), unsigned(2, 3), block_size=2, opset=21),
    case("com.microsoft.QuantizeLinear", ("n", 4), np.float32(1e-4), np.int16(7)),
    case("DequantizeLinear", ROWS, *FIRST),
    case("DequantizeLinear", Input((3, "w"), np.int8, -128, 128), *BY_CHANNEL, axis=0),
    case("DynamicQuantizeLinear", ("n", "w"), outputs=3),
    case("DynamicQuantizeLinear", Input((4,), low=0, high=0), outputs=3),
    case("ConvInteger", IMAGE, unsigned(3, 4, 3, 3), np.uint8(7), np.uint8(100), pads=[1] * 4),
    case("ConvInteger", IMAGE, unsigned(4, 2, 2, 2), codes(), np.uint8(128), pads=[1] * 4, group=2),
    case("ConvInteger", IMAGE, unsigned(4, 1, 5, 5), codes(), np.uint8(3), pads=[2] * 4, group=4),
    case("ConvInteger", codes(1, 2, 4, 4, 4), unsigned(3, 2, 2, 2, 2), np.uint8(9), pads=[1] * 6),
    case("MatMulInteger", ROWS, signed(4, 3), codes()),
    case("MatMulInteger", ROWS, unsigned(4, 3), np.uint8(3), unsigned(3)),
    case("MatMulInteger", codes("n", "t", 4), codes("n", 4, 3), np.uint8(3), codes()),
    *(
        script(
            "Gemm on quantized weights",
            f"w = DequantizeLinear<axis={axis}>(q, scale, zero) y = Gemm<alpha=0.5, transB={1 - axis}>(x, w, bias)",
            {"x": ("n", 3)},
            {"q": signed(3, 3), "scale": BY_CHANNEL[0], "zero": BY_CHANNEL[1], "bias": weights(3)},
        )
        for axis in (0, 1)
    ),
]

# onnxruntime rounds these in other ways.
WITHIN_ONE_STEP = [
    # With 8-bit weights, its convolution saturates on AVX2.
    case("QLinearConv", IMAGE, *FIRST, signed(3, 4, 3, 3) // 2, *BY_CHANNEL, *RESULT, BIAS, pads=[1] * 4),
    case("QLinearMatMul", ROWS, *FIRST, signed(4, 3), *BY_CHANNEL, *RESULT),
    case("QLinearMatMul", ROWS, *FIRST, codes(4, "t"), *SECOND, *RESULT),
    case("com.microsoft.QGemm", ROWS, *FIRST, signed(3, 4), *BY_CHANNEL, BIAS, *RESULT, transB=1, alpha=0.5),
    case("com.microsoft.QGemm", ROWS, *FIRST, signed(4, 3), *BY_CHANNEL, BIAS),
    case("com.microsoft.QLinearAdd", ROWS, *FIRST, codes(4), *SECOND, *RESULT),
    case("com.microsoft.QLinearMul", ROWS, *FIRST, ROWS, *SECOND, *RESULT),
    case("com.microsoft.QLinearSigmoid", ROWS, *FIRST, np.float32(1 / 256), np.uint8(0)),
    case("com.microsoft.QLinearLeakyRelu", ROWS, *FIRST, *SECOND, alpha=0.2),
    case("com.microsoft.QLinearAveragePool", IMAGE, *FIRST, *SECOND, kernel_shape=[3, 2], pads=[1, 0, 1, 0]),
    case("com.microsoft.QLinearAveragePool", IMAGE, *FIRST, *SECOND, kernel_shape=[2, 2], channels_last=1),
    *(case("com.microsoft.QLinearGlobalAveragePool", IMAGE, *FIRST, *SECOND, channels_last=last) for last in (0, 1)),
    case("com.microsoft.QLinearConcat", *RESULT, ROWS, *FIRST, ROWS, *SECOND, axis=1),
    case("com.microsoft.QLinearWhere", Input(("n", 4), bool, 0, 2), ROWS, *FIRST, ROWS, *SECOND, *RESULT),
    script(
        "QLinearSoftmax",
        "y = com.microsoft.QLinearSoftmax<axis=1, opset=13>(x, a, b, c, d)",
        {"x": ROWS},
        dict(zip("abcd", (*FIRST, np.float32(1 / 256), np.uint8(0)), strict=True)),
    ),
]


@pytest.mark.parametrize(("model", "inputs"), EXACT)
def test_matches_onnxruntime(model, inputs):
    assert_matches(model, inputs)


@pytest.mark.parametrize(("model", "inputs"), WITHIN_ONE_STEP)
def test_nearly_matches_onnxruntime(model, inputs):
    assert_matches(model, inputs, steps=1)


def test_four_bit_codes_saturate_at_their_own_limits():
    inputs = {"x": ("n", 4)}
    model = parse("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)", inputs, {"s": np.float32(0.1)}, opset=21)
    model.graph.initializer.append(helper.make_tensor("z", TensorProto.INT4, [], [1]))
    assert_matches(model, inputs)


def test_codes_carry_their_scale_and_weights_stay_quantized():
    graph = load(single("QLinearMatMul", ROWS, *FIRST, signed(4, 3), *BY_CHANNEL, *RESULT)[0])
    assert graph.inputs[0].quantization == Quantization(*FIRST)
    assert graph.outputs["y0"].quantization == Quantization(*RESULT)
    (layer,) = (node for node in graph.nodes if isinstance(node.op, Conv))
    assert layer.inputs[1].data is None


@pytest.mark.parametrize("scale", [0, -0.5, np.inf, np.nan])
@pytest.mark.parametrize(("kind", "x"), [("QuantizeLinear", (2, 4)), ("DequantizeLinear", ROWS)])
def test_a_bad_scale_is_refused_by_name(kind, x, scale):
    with pytest.raises(Error, match=r"'the_node'.*scale 'x1' holds"):
        load(single(kind, x, floats(1, 1, scale, 1))[0])


def test_scales_must_match_their_axis():
    with pytest.raises(Error, match=r"'the_node'.*'x1'.*axis 1.*3 and 4"):
        load(single("DequantizeLinear", ROWS, *BY_CHANNEL[:1])[0])

"""What exporters, and onnxruntime's optimizers and quantizers, leave in a model."""

import numpy as np
import pytest
from support.onnx_models import Input, assert_matches, case, floats, parse, script, weights

import weebill

TOKENS, IMAGE = ("n", "t", 8), ("n", 4, "h", "w")
FLAGS = Input(("n", "t"), np.int32, 0.9, 2)
EMBEDDINGS = weights(5, 8), weights(9, 8), weights(2, 8)
SIGNED = {"dtype": np.int8, "low": -60, "high": 60}


def contrib(kind, *operands, **keywords):
    return case(f"com.microsoft.{kind}", *operands, **keywords)


def packed(*shape):
    return weights(*shape, dtype=np.uint8, low=0, high=256)


def scales(*shape):
    return weights(*shape, low=0.002, high=0.01)


def dynamic_lstm(*shape, **attributes):
    matrices = weights(shape[0], 8, 12, **SIGNED), weights(shape[0], 3, 12, **SIGNED)
    parameters = [scales(*shape), np.zeros(shape, np.int8)] * 2
    operands = ("t", 1, 8), *matrices, weights(shape[0], 24), *[None] * 4, *parameters
    return contrib("DynamicQuantizeLSTM", *operands, hidden_size=3, outputs=3, **attributes)


def padded_by(name, formula):
    """`gap` is negative at one of the sizes and positive at the other."""
    body = f"""
        h = Shape<start=2, end=3>(x) w = Shape<start=3>(x) gap = Sub(h, w) {formula}
        pads = Concat<axis=0>(amount, two) y = Pad(x, pads, , axis)
    """
    constants = {"zero": np.int64([0]), "two": np.int64([2]), "axis": np.int64([3]), "half": floats(0.5)}
    return script(name, body, {"x": IMAGE}, constants)


CASES = [
    padded_by("quotient", "amount = Div(gap, two)"),
    padded_by("truncation", "real = Cast<to=1>(gap) part = Mul(real, half) amount = Cast<to=7>(part)"),
    padded_by("remainder", "amount = Mod<fmod=1>(gap, two)"),
    padded_by("magnitude", "size = Abs(gap) way = Sign(gap) amount = Add(size, way)"),
    padded_by("choice", "wide = Less(h, w) amount = Where(wide, two, gap)"),
    padded_by(
        "logic",
        "below = Less(gap, zero) rest = Mod(w, two) odd = Cast<to=9>(rest) even = Not(odd)"
        " both = And(below, even) square = Equal(h, w) any = Or(both, square) amount = Cast<to=7>(any)",
    ),
    contrib("FusedConv", IMAGE, weights(3, 4, 3, 3), weights(3), activation="Clip", activation_params=[0.0, 0.5]),
    contrib("FusedConv", IMAGE, weights(4, 4, 1, 1), weights(4), IMAGE, activation="Relu"),
    contrib("FusedGemm", ("n", 8), weights(8, 3), weights(3), activation="LeakyRelu", activation_alpha=0.2),
    contrib("FusedMatMul", TOKENS, TOKENS, alpha=0.3, transB=1),
    contrib("FusedMatMul", ("t", "n", 8), ("t", "n", 8), transA=1, transBatchA=1, transBatchB=1),
    contrib("Gelu", TOKENS),
    contrib("BiasGelu", TOKENS, weights(8)),
    contrib("FastGelu", TOKENS, weights(8)),
    contrib("QuickGelu", TOKENS, alpha=1.5),
    contrib("SkipLayerNormalization", TOKENS, TOKENS, weights(8), weights(8) * 2, weights(8) / 3, outputs=4),
    contrib("SkipSimplifiedLayerNormalization", TOKENS, TOKENS, weights(8), epsilon=0.1, outputs=4),
    contrib("DynamicQuantizeMatMul", TOKENS, weights(8, 3, **SIGNED), scales(3), None, weights(3)),
    contrib("MatMulIntegerToFloat", Input(TOKENS, np.uint8, 0, 256), packed(8, 3), floats(0.01), scales(3), packed(1)),
    contrib("Attention", TOKENS, weights(8, 24), weights(24), Input(("n",), np.int32, 1, 5), num_heads=2),
    contrib("Attention", TOKENS, weights(8, 24), weights(24), FLAGS, num_heads=4, scale=0.3),
    contrib(
        "Attention", TOKENS, weights(8, 14), weights(14), num_heads=2, unidirectional=1, qkv_hidden_sizes=[4, 4, 6]
    ),
    contrib("EmbedLayerNormalization", FLAGS, FLAGS, *EMBEDDINGS, weights(8), weights(8) / 2, FLAGS, outputs=3),
    dynamic_lstm(1),
    dynamic_lstm(2, 12, direction="bidirectional"),
    case("Conv", IMAGE, (4, 1, 3, 3), group=4),
    case("Conv", IMAGE, (6, 2, 3, 2), weights(6), group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 2, 1]),
    case("Conv", ("n", 2, "w"), (3, 2, 3), (3,)),
    case("ConvTranspose", IMAGE, (4, 3, 3, 2), group=2, strides=[2, 3], pads=[1, 2, 0, 1], output_padding=[1, 0]),
    case("AffineGrid", (1, 2, 3), [1, 1, 4, 5]),
    case("AffineGrid", (1, 3, 4), [1, 1, 2, 4, 5], align_corners=1),
    *(
        script(
            f"{mode} scales from sizes",
            f"""
            own = Shape(x) other = Shape(z) old = Gather(own, axes) new = Gather(other, axes)
            above = Cast<to=1>(new) below = Cast<to=1>(old) ratios = Div(above, below)
            scales = Concat<axis=0>(ones, ratios) y = Upsample<mode="{mode}">(x, scales)
            """,
            {"x": (1, 2, "t", "t"), "z": (1, 1, "h", "w")},
            {"axes": np.int64([2, 3]), "ones": floats(1, 1)},
            opset=9,
        )
        for mode in ("nearest", "linear")
    ),
]


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_matches_onnxruntime(model, inputs):
    assert_matches(model, inputs)


def test_a_free_axis_that_pytorch_squeezes_must_be_one():
    body = """
        height = Shape<start=1, end=2>(x) single = Equal(height, one)
        y = If(single) <then_branch = a () => (r) { r = Squeeze(x, one) },
            else_branch = b () => (s) { s = Identity(x) }>
    """
    session = weebill.Session(weebill.compile(parse(body, {"x": ("n", "h", 3)}, {"one": np.int64([1])})))
    np.testing.assert_array_equal(session.run({"x": weights(2, 1, 3)})["y"], weights(2, 1, 3)[:, 0])
    with pytest.raises(weebill.Error, match=r"axis 1 of input 'x'.* must be 1"):
        session.run({"x": weights(2, 2, 3)})

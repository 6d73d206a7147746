"""float64 is computed as float64, by every operator that takes it."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from support.onnx_models import Input, load, parse, single, weights
from support.running import run

import weebill
from weebill.formats.onnx import write

DOUBLE = np.float64


def doubles(*shape, low=-2, high=2):
    return Input(shape, DOUBLE, low, high)


def stored(*shape, low=-1, high=1):
    return weights(*shape, dtype=DOUBLE, low=low, high=high)


def ints(*values):
    return np.array(values, np.int64)


def case(kind, *operands, **keywords):
    return pytest.param(*single(kind, *operands, **{"opset": 23, **keywords}), id=kind)


X, IMAGE, FRACTIONS = doubles("n", 5), doubles("n", 4, 7, 6), doubles("n", 5, low=0.1, high=0.9)
UNARY = "Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor Log LogSoftmax Mish Neg Reciprocal Relu Round"
UNARY += " Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh Hardmax LpNormalization"
BINARY = "Add Sub Mul Div Pow Min Max Mean Sum PRelu Less LessOrEqual Greater Equal"
REDUCTIONS = "Sum Mean Prod Max Min L1 L2 LogSum LogSumExp SumSquare"
WINDOW = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
CHANNELS = [stored(4, low=low) for low in (-1, -2, -3, 0.5)]

CASES = [
    *(case(kind, FRACTIONS) for kind in UNARY.split()),
    *(case(kind, FRACTIONS, stored(5)) for kind in BINARY.split()),
    *(case(f"Reduce{kind}", FRACTIONS, ints(1)) for kind in REDUCTIONS.split()),
    *(case(kind, X, alpha=0.5) for kind in ("Elu", "LeakyRelu", "ThresholdedRelu")),
    case("Acosh", doubles(5, low=1)),
    case("Sub", X, DOUBLE(0.1)),
    case("Mod", X, DOUBLE(0.3), fmod=1),
    case("Clip", X, DOUBLE(-0.1), DOUBLE(0.3)),
    case("Shrink", X, bias=0.25),
    case("Where", Input(("n", 5), np.bool_, 0, 2), X, DOUBLE(0.1)),
    case("ArgMax", doubles("n", 5, low=1, high=1 + 1e-9), axis=1),
    case("TopK", doubles("n", 5, low=-1e-50, high=1e-50), ints(3), outputs=2),
    case("CumSum", X, np.int64(1)),
    case("MatMul", doubles("n", 3, 5), stored(5, 2)),
    case("MatMul", doubles("n", 1, 3, 5), doubles(4, 5, 2)),
    case("Gemm", X, stored(3, 5), stored(3), transB=1, alpha=0.5, beta=2.0),
    case("Einsum", X, stored(5, 3), equation="ij,jk->ki"),
    case("Conv", IMAGE, stored(6, 2, 3, 2), stored(6), group=2, **WINDOW),
    case("ConvTranspose", IMAGE, stored(4, 3, 3, 2), stored(3), **WINDOW),
    case("MaxPool", IMAGE, **WINDOW),
    case("AveragePool", IMAGE, **WINDOW),
    case("AveragePool", IMAGE, count_include_pad=1, **WINDOW),
    case("GlobalAveragePool", IMAGE),
    case("BatchNormalization", IMAGE, *CHANNELS, epsilon=0.125),
    case("InstanceNormalization", IMAGE, *CHANNELS[:2], epsilon=0.125),
    case("Resize", IMAGE, None, np.float32([1, 1, 2, 2]), mode="linear"),
    case("Resize", IMAGE, None, np.float32([1, 1, 2, 2])),
    case("LSTM", doubles(3, "n", 5), stored(1, 8, 5), stored(1, 8, 2), hidden_size=2, outputs=2),
    case("DFT", doubles("n", 6, 1)),
    case("Pad", X, ints(0, 1, 0, 2), DOUBLE(0.1)),
    case("ScatterND", X, ints([0], [0]), stored(2, 5), reduction="add"),
    case("Range", DOUBLE(1.7e9), DOUBLE(1.7e9 + 1), DOUBLE(0.125)),
    case("Cast", doubles(5, low=1e-60, high=1e-50), to=TensorProto.BOOL),
    case("Cast", doubles(5, low=2**40, high=2**41), to=TensorProto.INT64),
    case("Cast", Input((5,), np.int64, 2**40, 2**41), to=TensorProto.DOUBLE),
]


def assert_precise(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got.astype(DOUBLE), want, 1e-12, 1e-13, equal_nan=False)


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_matches_the_reference(model, inputs):
    """onnxruntime lacks many kernels for float64, so this is ONNX's own reference."""
    rng = np.random.default_rng(0)
    feed = {name: x.sample({"n": 2}, rng) for name, x in inputs.items()}
    assert_precise(run(load(model), feed).values(), ReferenceEvaluator(model).run(None, feed))


ROW = stored(1, 1, 1, 2)
FORMULAS = [
    (single("HardSwish", doubles(1, 1, 1, 2)), ROW * (ROW / 6 + 0.5)),
    (
        single("LayerNormalization", doubles(1, 1, 1, 2), np.ones(2), epsilon=1.0),
        (ROW - ROW.mean()) / (ROW.var() + 1) ** 0.5,
    ),
    (single("GridSample", doubles(1, 1, 1, 2), np.array([[[[0.2, 0]]]]), align_corners=1), ROW @ [[0.4], [0.6]]),
]


@pytest.mark.parametrize(("built", "expected"), FORMULAS)
def test_where_the_reference_itself_uses_float32(built, expected):
    assert_precise(run(load(built[0]), {"x0": ROW}).values(), [expected])


MIXED = parse(
    """seconds = Sub(t, start) short = Cast<to=1>(seconds) mixed = MatMul(short, w) wide = Cast<to=11>(mixed)
    scaled = Mul(wide, tenth) late = Greater(t, middle) later = Add(scaled, t) y = Where(late, later, start)
    total = ReduceSum(y) z = Div(y, total)""",
    {"t": doubles(2, 3)},
    {"start": DOUBLE(1.7e9), "middle": DOUBLE(1.7e9 + 1), "tenth": DOUBLE(0.1), "w": np.eye(3, dtype=np.float32)},
    outputs=["y", "z"],
)
TIMES = {"t": 1.7e9 + np.arange(6).reshape(2, 3) / 2}


@pytest.mark.parametrize("options", [{}, {"optimize": "memory"}, {"precision": "fp16", "target": "rpi5"}])
def test_timestamps_beside_float32(options):
    outputs = weebill.Session(weebill.compile(MIXED, **options)).run(TIMES)
    assert_precise(outputs.values(), ReferenceEvaluator(MIXED).run(None, TIMES))


def test_it_is_written_as_float64():
    assert_precise(ReferenceEvaluator(write(load(MIXED))).run(None, TIMES), ReferenceEvaluator(MIXED).run(None, TIMES))

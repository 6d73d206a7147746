"""Elementwise operators, reductions, normalizations and products, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto
from support.onnx_models import Input, assert_matches, case, floats, weights

ROWS, IMAGE = ("n", 5), ("n", 4, "h", "w")
POSITIVE, UNIT = Input(ROWS, low=1.1, high=4), Input(ROWS, low=-0.9, high=0.9)
WHOLE, BYTES, TRUTH = Input(ROWS, np.int32, -20, 20), Input(ROWS, np.uint8, 0, 256), Input(ROWS, bool, 0, 2)

UNARY = "Abs Acos Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf"
UNARY += " IsNaN LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh"
BINARY = "Add Sub Mul Div Min Max Sum Mean PRelu Less LessOrEqual Greater GreaterOrEqual Equal"

ELEMENTWISE = [
    *(case(kind, UNIT) for kind in UNARY.split()),
    *(case(kind, POSITIVE) for kind in ["Acosh", "Log", "Reciprocal", "Sqrt"]),
    *(case(kind, ROWS, (5,)) for kind in BINARY.split()),
    *(case(kind, TRUTH, TRUTH) for kind in ["And", "Or", "Xor"]),
    *(case(kind, BYTES, BYTES) for kind in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]),
    *(case(kind, WHOLE, np.int32([3, -3, 7, -1, 2])) for kind in ["Div", "Mod"]),
    case("Add", (3, 3), floats(1, 2, 3)),  # a vector adds to each row, even of a square
    case("Add", (2, 3, 4), (3, 1)),
    case("BitShift", BYTES, np.uint8(3), direction="LEFT"),
    case("BitwiseNot", BYTES),
    case("Cast", ROWS, to=TensorProto.INT32),
    case("Cast", WHOLE, to=TensorProto.BOOL),
    case("CastLike", ROWS, np.int64(0)),
    case("Clip", ROWS, min=-1.0, max=0.5, opset=9),
    case("Clip", ROWS, None, np.float32(0.5)),
    case("Clip", ROWS, Input((), low=-1, high=0), Input((), low=0, high=1)),
    case("Clip", WHOLE, np.int32(-3)),
    case("Dropout", ROWS, outputs=2),
    case("Gelu", ROWS, approximate="tanh"),
    case("Mod", ROWS, floats(0.7), fmod=1),
    case("Not", TRUTH),
    case("Pow", ROWS, np.float32(2)),
    case("Pow", POSITIVE, ROWS),
    case("Pow", ROWS, np.int64(3)),
    case("Sum", ROWS, (5,), ("n", 1)),
    case("ThresholdedRelu", ROWS, alpha=0.3),
    case("Where", TRUTH, ROWS, np.float32(7)),
]

REDUCE = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
REDUCTIONS = [
    *(case(f"Reduce{kind}", POSITIVE, [-1], keepdims=0) for kind in REDUCE),
    *(case(kind, IMAGE, opset=opset) for kind in ["Softmax", "LogSoftmax", "Hardmax"] for opset in (11, 13)),
    *(
        case(kind, Input(ROWS, np.int32, 0, 3), select_last_index=last)
        for kind in ["ArgMax", "ArgMin"]
        for last in (0, 1)
    ),
    *(case("CumSum", ROWS, np.int64(0), exclusive=one, reverse=other) for one in (0, 1) for other in (0, 1)),
    case("ReduceMax", IMAGE),
    case("ReduceMean", IMAGE, axes=[0, 2], opset=11),
    case("ReduceMean", WHOLE, [0]),
    case("ReduceSum", ROWS, noop_with_empty_axes=1),
    case("ReduceLogSumExp", Input(ROWS, low=500, high=510), [1]),
    case("Softmax", IMAGE, axis=1),
]

NORMALIZATIONS = [
    case("BatchNormalization", IMAGE, weights(4), floats(1, 2, 3, 4), weights(4) / 2, weights(4, low=0.1)),
    case("BatchNormalization", ROWS, *[weights(5, low=0.1)] * 4, epsilon=0.1, opset=9),
    case("GroupNormalization", IMAGE, weights(4), floats(1, 2, 3, 4), num_groups=2, opset=21),
    case("InstanceNormalization", IMAGE, weights(4), floats(1, 2, 3, 4)),
    case("LayerNormalization", ("n", "t", 6), weights(6), weights(6) / 3, outputs=3),
    case("LayerNormalization", ("n", 3, 6), weights(3, 6), axis=1, opset=14),
    case("LpNormalization", ROWS, p=1),
    case("LpNormalization", IMAGE, axis=1),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("MeanVarianceNormalization", IMAGE),
    case("RMSNormalization", ROWS, weights(5), opset=23),
]

PRODUCTS = [
    case("Gemm", ROWS, weights(5, 3), weights(3)),
    case("Gemm", (3, 5), weights(5, 3), weights(3, 1)),  # a column of biases is not the layer's bias
    case("Gemm", (5, "n"), weights(3, 5), np.float32(2), transA=1, transB=1, alpha=0.5, beta=-2.0),
    case("Gemm", ROWS, (3, 5), ("n", 3), transB=1, alpha=2.0),
    case("Gemm", ROWS, weights(5, 3), (3,)),
    case("MatMul", ("n", "t", 5), weights(5, 3)),
    case("MatMul", ("n", "t", 5), weights(1, 5, 3)),
    case("MatMul", ROWS, weights(2, 5, 3)),
    case("MatMul", weights(4, 5), ("n", 5, "t")),
    case("MatMul", ("n", 1, "t", 5), (3, 5, "w")),
    case("MatMul", (5,), ("n", 5, 3)),
    case("MatMul", ROWS, weights(5)),
    case("MatMul", WHOLE, weights(5, 2, dtype=np.int32, low=-9, high=9)),
    case("Einsum", ("n", 2, "t", 3), ("n", 2, "w", 3), equation="bhqd, bhkd -> bhqk"),
    case("Einsum", ("n", "t", 5), weights(3, 5), equation="...i,ji"),
    case("Einsum", ("n", "t", "t"), equation="...ii->...i"),
    case("Einsum", ROWS, (5, 4), (4, "t"), equation="ij,jk,kl->li"),
    case("Einsum", ROWS, (1, 5), equation="ij,ij->"),
    case("Einsum", ("n",), ("t",), equation="i,j"),
    case("Attention", ("n", 4, "t", 8), ("n", 2, "t", 8), ("n", 2, "t", 6), is_causal=1, opset=23),
    case("Attention", ("n", "t", 8), ("n", "w", 8), ("n", "w", 8), ("t", "w"), q_num_heads=2, kv_num_heads=2, opset=23),
    case("DFT", ("n", 6, 1), opset=17),
    case("DFT", (6, "n", 2), np.int64(8), np.int64(0), inverse=1),
    case("STFT", ("n", 40, 1), np.int64(6), weights(16)),
]


@pytest.mark.parametrize(("model", "inputs"), [*ELEMENTWISE, *REDUCTIONS, *NORMALIZATIONS, *PRODUCTS])
def test_matches_onnxruntime(model, inputs):
    assert_matches(model, inputs)

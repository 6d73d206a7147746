import numpy as np
import pytest
from support.ncnn_models import noise, raw, scales

SHAPES = [(6,), (6, 5), (6, 5, 7), (6, 3, 5, 7)]


@pytest.mark.parametrize(
    "layer",
    [
        *("AbsVal", "BNLL", "CELU 0=0.7", "Clip 0=-0.5 1=2.0", "Clip 1=0.5", "Dropout", "Dropout 0=0.5", "ELU"),
        *("Erf", "Exp", "Exp 0=2.0 1=0.5 2=1.0", "GELU", "GELU 0=1", "HardSigmoid", "HardSwish", "Mish"),
        *("HardSwish 0=1.666667e-01", "Log 2=5.0", "Log 0=3.0 1=0.5 2=4.0", "Power 0=1.5 1=2.0 2=9.0", "Power 0=2.0"),
        *("ReLU", "ReLU 0=0.1", "SELU", "Shrink 0=0.2", "Sigmoid", "Softplus", "Swish", "TanH", "Threshold 0=0.3"),
        *("Noop", "DeepCopy", "Packing", "Cast 0=1 1=1", "BinaryOp 0=2 1=1 2=3"),
    ],
)
def test_activation(check, layer):
    check(layer, noise(3, 5, 7, low=-4, high=4))


@pytest.mark.parametrize("code", range(28))
def test_unary(check, code):
    low, high = {25: (1, 4), **dict.fromkeys((5, 6, 8, 17), (0.1, 4)), **dict.fromkeys((2, 3, 18, 19), (-4, 4))}.get(
        code, (-0.9, 0.9)
    )
    check(f"UnaryOp 0={code}", noise(3, 5, 7, low=low, high=high))


@pytest.mark.parametrize("code", range(19))
def test_binary(check, code):
    x = noise(3, 5, 7, low=0.2 if code in (6, 9) else -3, high=3)
    check(f"BinaryOp 0={code}", x, noise(3, 1, 7, low=0.5, high=2))
    check(f"BinaryOp 0={code} 1=1 2=1.5", x)


@pytest.mark.parametrize(
    ("large", "small"),
    [
        *(((3, 3), (3,)), ((2, 3), (3,)), ((2, 3), (2,)), ((2, 3), (1,)), ((2, 1), (1, 3)), ((3,), (1,))),
        *(((3, 3, 3), (3,)), ((2, 3, 4), (4,)), ((3, 3, 3), (3, 3)), ((2, 3, 4), (1, 3)), ((2, 3, 1), (4,))),
        *(((3, 3, 3, 3), (3,)), ((2, 3, 4, 5), (5,)), ((2, 3, 4, 5), (2, 3)), ((2, 3, 4, 5), (2, 3, 4))),
    ],
)
def test_broadcasting_starts_from_the_first_axis(check, large, small):
    check("BinaryOp 0=1", large, small)
    check("BinaryOp 0=1", small, large)


def test_broadcasting_with_free_sizes(check):
    check("BinaryOp 0=1", (5, 3), (3,), free=[0])
    check("BinaryOp 0=1", (5, 3), (5,), free=[0])
    check("BinaryOp 0=1", (3, 5, 7), (3,), free=[1, 2])


@pytest.mark.parametrize("parameters", ["0=0", "0=1", "0=2", "0=1 -23301=3,1.0,-2.0,0.5", "0=1 1=1.0,-2.0,0.5"])
def test_eltwise(check, parameters):
    check(f"Eltwise {parameters}", *[(3, 5, 7)] * 3)


@pytest.mark.parametrize("code", range(11))
@pytest.mark.parametrize("axes", ["", "4=1", "1=0 -23303=1,1 5=1", "1=0 -23303=2,0,-1 4=1 5=1 2=0.5"])
def test_reduction(check, code, axes):
    check(f"Reduction 0={code} {axes}", noise(2, 3, 4, low=-0.2, high=2), free=[1])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("layer", ["Softmax", "Softmax 0=-1 1=1", "CumulativeSum", "CumulativeSum 0=-1", "GLU"])
def test_along_an_axis(check, layer, shape):
    check(layer, shape, free=[0])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("layer", "weights"),
    [
        ("PReLU 0=6", raw(6)),
        ("PReLU 0=1", raw(1)),
        ("BatchNorm 0=6 1=0.01", raw(24, low=0.1)),
        ("Scale 0=6 1=1", raw(12)),
        ("Scale 0=6", raw(6)),
        ("Bias 0=6", raw(6)),
        ("GroupNorm 0=2 1=6", raw(12)),
        ("GroupNorm 0=3 1=6 3=0", b""),
        ("Quantize", scales(1, 200)),
        ("Quantize 0=6", scales(6, 200)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_by_channel(check, layer, weights, shape):
    check(layer, shape, weights=weights, free=range(1, len(shape)), tolerance=1e-4)


def test_scale_by_another_input(check):
    check("Scale 0=-233", (6, 5, 7), (6,))


@pytest.mark.parametrize(
    ("layer", "count"),
    [
        *(("InstanceNorm 0=6", 12), ("InstanceNorm 0=6 2=0", 0), ("MVN", 0), ("MVN 0=1", 0), ("MVN 0=1 1=1", 0)),
        *(("Normalize 3=6", 6), ("Normalize 0=1 1=1 3=1 9=1", 1), ("Normalize 0=1 4=0 3=6 2=9.0 9=2", 6)),
        *(("LRN", 0), ("LRN 1=4 2=0.5 3=0.6 4=2.0", 0), ("LRN 0=1 1=3", 0), ("LRN 0=1 1=4", 0)),
        *(("StatisticsPooling", 0), ("StatisticsPooling 0=1", 0)),
    ],
)
def test_normalization(check, layer, count):
    check(layer, (6, 5, 7), weights=raw(count), free=[1, 2])


@pytest.mark.parametrize(
    ("shape", "size"),
    [((7,), 7), ((5, 7), 7), ((3, 5, 7), 7), ((3, 5, 7), 35), ((2, 3, 5, 7), 35), ((2, 3, 5, 7), 105)],
)
def test_layer_norm(check, shape, size):
    check(f"LayerNorm 0={size}", shape, weights=raw(2 * size), free=[0][: len(shape) - 1])
    check(f"LayerNorm 0={size} 2=0", shape)
    check(f"RMSNorm 0={size} 1=0.1", shape, weights=raw(size))


def test_from_integers(check):
    x = (noise(6, 5, 7) * 1000).astype(np.int32)
    check("Dequantize 0=6 1=6", x, weights=raw(12), tolerance=1e-4)
    check("Requantize 0=6 1=1 2=6 3=1", x, weights=scales(6, 0.001) + scales(1) + raw(6))

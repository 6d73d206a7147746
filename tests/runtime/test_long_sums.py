"""Every reduction, pool and norm holds over the pixels of a 4K image, under each instruction set."""

from functools import cache

import numpy as np
import pytest
from onnx import helper
from support.instruction_sets import host_isas, session_of
from support.onnx_models import Input, build

import weebill

HEIGHT, WIDTH = 2160, 3840
PIXELS = HEIGHT * WIDTH
SPATIAL = (2, 3)


@cache
def image():
    """A bright, nearly flat one, whose rounding errors all go the same way."""
    x = np.random.default_rng(0).random((1, 1, HEIGHT, WIDTH), np.float32) / 16 + np.float32(0.7)
    x[..., : HEIGHT // 2, :] = 0.7
    return x


def normalized(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def node(kind, *inputs, output="y", **attributes):
    return helper.make_node(kind, inputs, [output], **attributes)


FLAT = node("Reshape", "x", "row", output="flat")
CONSTANTS = {"axes": np.array(SPATIAL), "row": np.array([1, -1]), "column": np.array([-1, 1]), "last": np.array(1)}
CONSTANTS |= {"one": np.ones(1, np.float32), "zero": np.zeros(1, np.float32)}
CASES = {
    "mean": ([node("ReduceMean", "x", "axes")], np.mean),
    "l2": ([node("ReduceL2", "x", "axes")], np.linalg.norm),
    "global pool": ([node("GlobalAveragePool", "x")], np.mean),
    "pool": (
        [node("AveragePool", "x", kernel_shape=[HEIGHT, WIDTH - 1])],
        lambda x: [x[:, :-1].mean(), x[:, 1:].mean()],
    ),
    "instance norm": ([node("InstanceNormalization", "x", "one", "zero")], normalized),
    "layer norm": ([node("LayerNormalization", "x", "one", axis=2)], normalized),
    "mean and variance": ([node("MeanVarianceNormalization", "x")], lambda x: (x - x.mean()) / x.std()),
    "softmax": ([FLAT, node("Softmax", "flat")], softmax),
    "cumulative sum": ([FLAT, node("CumSum", "flat", "last")], np.cumsum),
    "gram matrix": (
        [FLAT, node("Reshape", "x", "column", output="tall"), node("MatMul", "flat", "tall")],
        lambda x: np.square(x).sum(),
    ),
}


def assert_close(got, wanted, where):
    error = np.abs(got.ravel() - wanted).max() / np.abs(wanted).max()
    assert error < 2e-5, f"{where}: {error}"


@pytest.mark.parametrize("name", CASES)
def test_a_4k_image_keeps_its_sum(name):
    nodes, meaning = CASES[name]
    constants = {key: value for key, value in CONSTANTS.items() if any(key in n.input for n in nodes)}
    model = weebill.compile(build(nodes, {"x": Input(image().shape)}, constants, ["y"], 18))
    wanted = np.ravel(meaning(image()[0, 0].astype(np.float64)))
    for isa in host_isas():
        assert_close(session_of(bytes(model), isa, 1).run({"x": image()})["y"], wanted, isa)


def test_a_mean_over_channels_last_pixels_keeps_its_sum():
    x = np.repeat(image().reshape(1, -1, 1)[:, ::4], 8, 2)
    model = weebill.compile(build([node("ReduceMean", "x", axes=[1])], {"x": Input(x.shape)}, {}, ["y"], 13))
    for isa in host_isas():
        assert_close(session_of(bytes(model), isa, 1).run({"x": x})["y"], x[..., 0].mean(dtype=np.float64), isa)

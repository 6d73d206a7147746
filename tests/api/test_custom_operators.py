"""Custom operators: decompositions for each format, and functions that the runtime calls."""

import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import ncnn_models, tflite_models
from support.onnx_models import load, parse

import weebill

X = np.float32([[1, -2, 3], [4, 5, -6]])
C_SOURCE = """
#include <stdlib.h>
#include "weebill.h"
int scale(void *user, const char *options, const wb_tensor_info *const *inputs, int input_count,
          const wb_tensor_info *const *outputs, int output_count) {
  if (input_count != 1 || output_count != 1 || inputs[0]->shape[1] > 4) return 7;
  for (size_t i = 0; i < inputs[0]->bytes / sizeof(float); i++)
    ((float *)outputs[0]->data)[i] = ((const float *)inputs[0]->data)[i] * (float)atof(options);
  return 0;
}
"""


def onnx_model(folder=None):
    return parse("y = local.Share <gain = 3> (x)", {"x": ("n", 3)})


def ncnn_model(folder):
    return ncnn_models.write(folder, ["Input x 0 1 x 0=3 1=2", "Share share 1 1 x y 0=3 -23301=2,0.5,1"])


def tflite_model(folder):
    op = tflite_models.Op("Share", [tflite_models.Tensor((2, 3))], custom=b"3")
    (folder / "model.tflite").write_bytes(tflite_models.pack(op))
    return folder / "model.tflite"


@pytest.mark.parametrize(
    ("source", "kind", "gain"),
    [
        (onnx_model, "local.Share", lambda given: given["gain"]),
        (ncnn_model, "Share", lambda given: given[0] * given[1][1]),
        (tflite_model, "Share", lambda given: int(given["custom_options"])),
    ],
    ids=["onnx", "ncnn", "tflite"],
)
def test_a_decomposition(source, kind, gain, tmp_path):
    def share(node):
        (x,) = node.inputs
        total = node.add("Reduce", x, function="sum", axes=[1])
        return node.add("add", node.add("mul", node.add("div", x, total), gain(node.attributes)), np.float32([0, 1, 2]))

    session = weebill.Session(weebill.compile(source(tmp_path), custom_operators={kind: share}))
    (y,) = session.run(dict.fromkeys(session.inputs, X)).values()
    np.testing.assert_allclose(y, 3 * X / X.sum(1, keepdims=True) + [0, 1, 2], 1e-6, equal_nan=False)
    with pytest.raises(weebill.Error, match="1 operator that weebill cannot run"):
        weebill.compile(source(tmp_path))


@pytest.mark.parametrize(
    ("decomposition", "message"),
    [
        (lambda node: node.attributes["absent"], "raised KeyError"),
        (lambda node: X, "must return results of `node.add`"),
        (lambda node: node.add("Sqrt", *node.inputs), "no operator named 'Sqrt'"),
        (lambda node: node.add("Window", *node.inputs), "no operator named 'Window'"),
        (lambda node: node.add("Softmax", *node.inputs, axis=5), "axis 5 is out of range"),
    ],
)
def test_a_faulty_decomposition_names_its_node(decomposition, message):
    with pytest.raises(weebill.Error, match=rf"\(local.Share\): .*{message}"):
        weebill.compile(onnx_model(), custom_operators={"local.Share": decomposition})


def test_a_graph_takes_no_decomposition():
    with pytest.raises(weebill.Error, match="need the source model"):
        weebill.compile(load(onnx_model()), custom_operators={"local.Share": print})


def calling_scale():
    def call(node):
        x = node.add("Transpose", *node.inputs, order=[1, 0])
        return node.add("Custom", x, kind="scale", types=[("float32", x.shape)], options=str(node.attributes["gain"]))

    return weebill.compile(onnx_model(), custom_operators={"local.Share": call})


def test_a_c_function(tmp_path):
    (tmp_path / "scale.c").write_text(C_SOURCE)
    include = Path(__file__).parents[2] / "runtime" / "include"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{include}", "scale.c", "-o", "scale.so"], cwd=tmp_path, check=True)
    session = weebill.Session(calling_scale(), custom_operators={"scale": ctypes.CDLL(tmp_path / "scale.so").scale})
    with pytest.raises(weebill.Error, match="'scale' returned 7"):
        session.run({"x": np.ones((5, 3))})
    np.testing.assert_array_equal(session.run({"x": X})["y"], 3 * X.T)


def test_a_python_function():
    session = weebill.Session(calling_scale(), custom_operators={"scale": lambda options, x: x * float(options)})
    np.testing.assert_array_equal(session.run({"x": X})["y"], 3 * X.T)


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        (None, "no function named 'scale'"),
        ({"scale": 3}, "dict of functions"),
        ({"scale": lambda options, x: 1 / 0}, "ZeroDivisionError"),
        ({"scale": lambda options, x: x[0]}, r"must return the shape \[3, 2\]"),
        ({"scale": lambda options, x: [x, x]}, "must return 1 arrays"),
    ],
)
def test_a_missing_or_faulty_function_is_an_error(functions, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.Session(calling_scale(), custom_operators=functions).run({"x": X})

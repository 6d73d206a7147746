"""Builds small ONNX models, and compares weebill's answers with onnxruntime's."""

import copy
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support.running import run

from weebill.formats.importer import ReadOptions
from weebill.formats.onnx import read
from weebill.ir.ops import Unknown

# A model with named sizes is read once, and run at both of these.
SIZES = ({"n": 2, "d": 5, "h": 7, "w": 10, "t": 4}, {"n": 3, "d": 6, "h": 12, "w": 9, "t": 7})


@dataclass
class Input:
    """Seeded noise from `low` up to `high`. A plain tuple stands for one of these."""

    shape: tuple
    dtype: type = np.float32
    low: float = -2
    high: float = 2

    def sample(self, sizes, rng):
        values = rng.uniform(self.low, self.high, [sizes.get(size, size) for size in self.shape])
        return np.asarray(values if np.dtype(self.dtype).kind == "f" else np.floor(values)).astype(self.dtype)


def weights(*shape, dtype=np.float32, low=-1, high=1):
    return Input(shape, dtype, low, high).sample({}, np.random.default_rng(shape))


def floats(*values):
    return np.array(values, np.float32)


def build(nodes, inputs, constants=None, outputs=("y",), opset=20, functions=()):
    """`inputs` maps names to Inputs or shapes, and `constants` to arrays."""
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype)), x.shape)
        for name, x in _as_inputs(inputs).items()
    ]
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", infos, [*map(helper.make_empty_tensor_value_info, outputs)], stored)
    opsets = [helper.make_opsetid(*entry) for entry in [("", opset), ("com.microsoft", 1), ("local", 1)]]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions)


def parse(body, inputs, constants=None, outputs=("y",), **keywords):
    """A model whose nodes are written in ONNX's text syntax."""
    return build(onnx.parser.parse_graph(f"test () => () {{ {body} }}").node, inputs, constants, outputs, **keywords)


def single(kind, *operands, outputs=1, opset=20, **attributes):
    """(A model of one node, its inputs). An operand is an input if it is an Input or a tuple, else a constant."""
    domain, _, name = kind.rpartition(".")
    named = {f"x{index}": x for index, x in enumerate(operands) if x is not None}
    inputs = {key: x for key, x in named.items() if isinstance(x, Input | tuple)}
    names = ["" if x is None else f"x{index}" for index, x in enumerate(operands)]
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(name, names, results, name="the_node", domain=domain, **attributes)
    return build([node], inputs, {key: x for key, x in named.items() if key not in inputs}, results, opset), inputs


def case(kind, *operands, **keywords):
    """The arguments of `assert_matches`, for a model of one node."""
    return pytest.param(*single(kind, *operands, **keywords), id=kind)


def script(name, body, inputs, constants=None, outputs=("y",), **keywords):
    """The arguments of `assert_matches`, for a model in text."""
    return pytest.param(parse(body, inputs, constants, outputs, **keywords), inputs, id=name)


def load(source, **options):
    return read(source, ReadOptions(**options))


def refusals(graph):
    return [(node.name, node.op.kind, node.op.reason) for node in graph.walk() if isinstance(node.op, Unknown)]


def reference_session(model, log_level=3):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, log_level
    options.add_session_config_entry("session.x64quantprecision", "1")  # or 8-bit products saturate on AVX2
    return onnxruntime.InferenceSession(_with_unsigned_weights(model).SerializeToString(), options)


def _with_unsigned_weights(model):
    """That setting does not reach these operators, whose products of uint8 with uint8 are exact."""
    zero_points = {"MatMulInteger": 3, "MatMulIntegerToFloat": 5, "DynamicQuantizeMatMul": 3, "QAttention": 7}
    model = copy.deepcopy(model)
    signed = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer if x.data_type == x.INT8}
    signed[""] = np.array(0, np.int8)
    for number, node in enumerate(model.graph.node):
        if (at := zero_points.get(node.op_type)) and node.input[1] in signed:
            names = [*node.input, *[""] * (at + 1 - len(node.input))]
            for index in (1, at) if names[at] in signed else ():
                shifted = np.asarray(signed[names[index]].view(np.uint8) ^ 128)
                names[index] = f"unsigned_{number}_{index}"
                model.graph.initializer.append(numpy_helper.from_array(shifted, names[index]))
            node.input[:] = names
    return model


def reference(model, feed):
    return reference_session(model).run(None, feed)


def assert_close(actual, expected, steps=0):
    """Integers may differ by `steps`."""
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        relative, absolute = {"float32": (1e-4, 2e-5), "float64": (1e-4, 2e-5), "float16": (1e-2, 1e-2)}.get(
            want.dtype.name, (0, steps)
        )
        np.testing.assert_allclose(got.astype(float), want.astype(float), relative, absolute, equal_nan=False)


def assert_matches(model, inputs, steps=0):
    """With free sizes and with pinned ones, which take different paths through a converter."""
    rng, free = np.random.default_rng(0), load(model)
    has_names = any(isinstance(size, str) for x in _as_inputs(inputs).values() for size in x.shape)
    feeds = [{name: x.sample(sizes, rng) for name, x in _as_inputs(inputs).items()} for sizes in SIZES]
    runs = [(free, feed) for feed in feeds[: 1 + has_names]]
    if has_names:
        runs.append((load(model, shapes={name: x.shape for name, x in feeds[0].items()}), feeds[0]))
    for graph, feed in runs:
        assert refusals(graph) == []
        assert_close(run(graph, feed).values(), reference(model, feed), steps)


def _as_inputs(inputs):
    return {name: x if isinstance(x, Input) else Input(x) for name, x in inputs.items()}

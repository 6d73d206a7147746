"""A decoder's layer as LiteRT's converter and Keras write it."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.running import run
from support.tflite_models import (
    Op,
    Subgraph,
    Tensor,
    assert_same,
    check,
    feeds_for,
    pack,
    read,
    run_litert,
    weights,
)
from support.transformers import compiled_to


class Steps(list):
    def __call__(self, kind, *inputs, dtype="float32", **options):
        self.append(Op(kind, inputs, Tensor(None, dtype), **options))
        return self[-1].outputs[0]


def grouped_attention(add, q, k, v, mask, repeat="BROADCAST_TO"):
    """With the heads merged into the batch, and PyTorch's guard against rows that see no key."""
    q, k, v = (add("TRANSPOSE", x, [0, 2, 1, 3]) for x in (q, k, v))
    other = [2, 2, 9, 8] if repeat == "BROADCAST_TO" else np.ones((2, 2, 9, 8), np.float32)
    k, v = (add("RESHAPE", add(repeat, add("RESHAPE", x, [2, 1, 9, 8]), other), [4, 9, 8]) for x in (k, v))
    product = add("BATCH_MATMUL", add("RESHAPE", add("MUL", q, 0.6), [4, 3, 8]), add("MUL", k, 0.6), adjY=True)
    scores = add("ADD", add("RESHAPE", product, [1, 4, 3, 9]), mask)
    is_seen = add("LOGICAL_NOT", add("EQUAL", scores, -np.inf, dtype="bool"), dtype="bool")
    is_blind = add("LOGICAL_NOT", add("REDUCE_ANY", is_seen, [3], dtype="bool", keepDims=True), dtype="bool")
    shares = add("SELECT_V2", is_blind, np.zeros((1, 4, 3, 9), np.float32), add("SOFTMAX", scores, beta=1))
    y = add("BATCH_MATMUL", add("RESHAPE", shares, [4, 3, 9]), v)
    return add("TRANSPOSE", add("RESHAPE", y, [1, 4, 3, 8]), [0, 2, 1, 3])


def attention_inputs():
    return [Tensor((1, 3, 4, 8)), Tensor((1, 9, 2, 8)), Tensor((1, 9, 2, 8)), Tensor((1, 1, 3, 9))]


@pytest.mark.parametrize("repeat", ["BROADCAST_TO", "MUL"])
def test_attention_on_a_cache_that_is_updated_in_slices(repeat, tmp_path):
    add, (q, *caches, mask), start = Steps(), attention_inputs(), Tensor((4,), "int32", span=(0, 5))
    k, v = (add("DYNAMIC_UPDATE_SLICE", cache, Tensor((1, 3, 2, 8)), start) for cache in caches)
    y = grouped_attention(add, q, k, v, mask, repeat)
    compiled = compiled_to(check(Subgraph(*add, outputs=[y, k, v]), tmp_path))
    assert (compiled.kinds["Attention"], compiled.kinds["Softmax"], compiled.kinds["Expand"]) == (1, 0, 0)


def test_attention_as_keras_writes_it(tmp_path):
    """Its einsum has the keys first."""
    add, (q, k, v) = Steps(), (Tensor((2, length, 4, 8)) for length in (3, 9, 9))
    product = add("BATCH_MATMUL", add("TRANSPOSE", k, [0, 2, 1, 3]), add("TRANSPOSE", add("MUL", q, 0.3), [0, 2, 3, 1]))
    mask = add("MUL", add("SUB", 1.0, add("CAST", Tensor((2, 1, 1, 9), "bool"))), -1e9)
    shares = add("SOFTMAX", add("ADD", add("TRANSPOSE", product, [0, 1, 3, 2]), mask), beta=1)
    add("TRANSPOSE", add("BATCH_MATMUL", shares, add("TRANSPOSE", v, [0, 2, 1, 3])), [0, 2, 1, 3])
    assert compiled_to(check(Subgraph(*add), tmp_path)).operations == {"Elementwise": 1, "Attention": 1}


def rms_norm(add, x):
    mean = add("MUL", add("SUM", add("MUL", x, x), [2]), 1 / 16)
    inverse = add("RSQRT", add("ADD", add("RESHAPE", mean, [1, 3, 1]), 1e-3))
    return add("MUL", add("MUL", x, inverse), weights([16]))


def layer_norm(add, x):
    mean = add("MEAN", x, [2], keepDims=True)
    variance = add("MEAN", add("SQUARED_DIFFERENCE", x, mean), [2], keepDims=True)
    factor = add("MUL", add("RSQRT", add("ADD", variance, 1e-3)), weights([16]))
    return add("ADD", add("MUL", x, factor), add("SUB", weights([16], seed=1), add("MUL", mean, factor)))


@pytest.mark.parametrize(
    ("name", "build", "inputs", "operation"),
    [
        ("odml.scaled_dot_product_attention", grouped_attention, attention_inputs(), "Attention"),
        ("odml.rms_norm", rms_norm, [Tensor((1, 3, 16))], "Standardize"),
        ("odml.group_norm", layer_norm, [Tensor((1, 3, 16))], "Standardize"),
    ],
)
def test_a_composite_is_one_operation(name, build, inputs, operation, tmp_path):
    add = Steps()
    build(add, *inputs)
    body = Subgraph(*add, inputs=inputs)

    def describe(model):
        (call,) = model.subgraphs[0].operators
        call.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
        call.builtinOptions2 = schema.StableHLOCompositeOptionsT()
        call.builtinOptions2.name, call.builtinOptions2.decompositionSubgraphIndex = name, 1

    outer = Subgraph(Op("STABLEHLO_COMPOSITE", [Tensor(x.shape) for x in inputs]))
    graph, feeds = read(pack([outer, body], describe), tmp_path), feeds_for(body)
    assert_same(run(graph, feeds[0]).values(), run_litert(body, feeds)[0])
    assert compiled_to(graph).operations == {operation: 1}

"""The pass that finds the codes behind a dequantized matrix, whatever has been done to it since."""

import numpy as np
import pytest
from support.onnx_models import assert_matches, floats, parse, weights
from support.running import run

from weebill.formats.block_matrix import Blocked
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops import subgraphs
from weebill.ir.ops.builder import Builder
from weebill.passes.fold_weights import fold_into_weights
from weebill.passes.keep_blocks import keep_weights_in_blocks


def random_matrix(b, rng):
    """Three axes with blocks of any size, of which two merge. It may then be cut, and scaled."""
    shape = rng.permutation([rng.choice([4, 6]), 64, 160])
    block = tuple(int(rng.choice([1, 1, 16, 24, 32, size, size])) for size in shape)
    grid = -(-shape // block)
    low, high, dtype = [(-8, 8, np.int8), (0, 16, np.uint8), (-128, 128, np.int8), (0, 256, np.uint8)][rng.integers(4)]
    codes, zeros = (rng.integers(low, high, size, dtype) for size in (shape, grid))
    y = b.transpose(Blocked(codes, rng.normal(size=grid), zeros, block).dequantized(b), rng.permutation(3).tolist())
    y = b.reshape(y, [(y.shape[0], -1), (-1, y.shape[2])][rng.integers(2)])
    axis = int(np.argmax(y.shape))
    start = int(rng.choice([0, 0, 5, 32]))
    y = b.slice(y, axis, start, y.shape[axis] - start - int(rng.integers(2)))
    return b.map("mul", y, -0.5) if rng.integers(2) else y


def test_random_forms_keep_their_meaning():
    rng, kept = np.random.default_rng(0), 0
    for _ in range(150):
        b = Builder()
        matrix = random_matrix(b, rng)
        rows = matrix.shape[0]
        x, ids = b.input("x", np.float32, (1, rows)), b.input("ids", np.int32, (3,))
        graph = b.finish({"y": b.add(ops.MatMul(), x, matrix), "z": b.add(ops.Gather(0), matrix, ids)})
        feed = {"x": rng.normal(size=(1, rows)), "ids": rng.integers(-rows, rows, 3)}
        result = keep_weights_in_blocks(graph)
        kept += sum(isinstance(node.op, ops.BlockWeights) for node in result.nodes)
        for found, expected in zip(*(Evaluator(each).run(feed).values() for each in (result, graph)), strict=True):
            np.testing.assert_allclose(found, expected, 0, 1e-5 * abs(expected).max(), equal_nan=False)
    assert kept > 20


def test_inside_a_branch():
    b, rng = Builder(), np.random.default_rng(0)
    x, flag = b.input("x", np.float32, (dims.symbol("n"), 128)), b.input("flag", np.bool_, ())
    matrix = Blocked.of(rng.integers(-8, 8, (128, 128), np.int8), np.float32(0.1), np.int8(0))
    (y,) = subgraphs.branch(b, flag, lambda then: [then.add(ops.MatMul(), x, matrix.dequantized(then))], lambda _: [x])
    graph = keep_weights_in_blocks(b.finish({"y": y}))
    assert [node.op.bits for node in graph.walk() if isinstance(node.op, ops.BlockDense)] == [4]
    found = run(graph, {"x": np.eye(128, dtype=np.float32), "flag": np.array(True)})["y"]
    np.testing.assert_allclose(found, matrix.codes * 0.1, 1e-6)


@pytest.mark.parametrize(("shape", "nodes"), [((128,), 1), ((), 1), ((2, 128), 2)])
def test_a_bias_joins_the_layer(shape, nodes):
    b, bias = Builder(), weights(*shape)
    matrix = Blocked.of(weights(128, 128, dtype=np.int8, low=-8, high=8), np.float32(0.1), np.int8(0))
    y = b.map("add", matrix.matrix().dense(b, b.input("x", np.float32, (2, 128))), bias)
    graph, x = fold_into_weights(b.finish({"y": y})), weights(2, 128)
    assert len(graph.nodes) == nodes
    np.testing.assert_allclose(run(graph, {"x": x})["y"], x @ matrix.codes.T * 0.1 + bias, 0, 1e-5)


@pytest.mark.parametrize("depth", [8, 4096])
@pytest.mark.parametrize(
    "body",
    [
        "y = MatMul(x, m)",
        "q = QuantizeLinear(x, step) r = DequantizeLinear(q, step) p = MatMul(r, m) y = QuantizeLinear(p, step)",
        "q, s, z = DynamicQuantizeLinear(x) r = DequantizeLinear(q, s, z) y = MatMul(r, m)",
    ],
)
def test_a_channel_of_weights_may_have_a_scale_of_zero_or_less(body, depth):
    codes = weights(depth, 4, dtype=np.int8, low=-100, high=100)
    constants = {"w": codes, "scales": floats(1, 0, -1, 2) / 20 / depth, "step": np.float32(0.01)}
    inputs = {"x": ("n", depth)}
    assert_matches(parse(f"m = DequantizeLinear(w, scales) {body}", inputs, constants), inputs, "y = Q" in body)

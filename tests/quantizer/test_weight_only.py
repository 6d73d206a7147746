"""Quantizing only the weights, in blocks."""

import numpy as np
import onnx
import pytest
from support.onnx_models import Input, assert_close, parse, reference, weights

import weebill
from weebill.ir import ops
from weebill.quantizer.block_rounding import round_in_blocks

ROWS, DEPTH = 300, 80
RNG = np.random.default_rng(0)
CONSTANTS = {
    "table": RNG.normal(0, 0.3, (ROWS, DEPTH)).astype(np.float32),
    "mix": RNG.normal(0, 0.1, (DEPTH, DEPTH)).astype(np.float32),
    "bias": weights(DEPTH),
    "angles": weights(ROWS, 1),
}
BODY = """
    e = Gather(table, x) a = Gather(angles, x) m = MatMul(e, mix) s = Add(m, bias) h = Mul(s, a)
    head = Transpose(table) y = MatMul(h, head)
"""
MODEL = parse(BODY, {"x": Input((1, "n"), np.int64)}, CONSTANTS)
TOKENS = RNG.integers(0, ROWS, (4, 6))
FEED = {"x": TOKENS[:1]}


def relative(found, expected):
    return np.sqrt(np.square(found - expected, dtype=float).mean() / np.square(expected, dtype=float).mean())


def real(matrix):
    return ops.BlockGather(*matrix[:3]).dequantized(*matrix[3:])


@pytest.mark.parametrize(("kind", "block", "most"), [("int4", None, 0.16), ("int8", 48, 0.015), ("int8", 128, 0.015)])
def test_each_kind_of_file(kind, block, most, tmp_path):
    graph = weebill.quantize(MODEL, weights=kind, block_size=block, activations="float")
    found = weebill.Session(graph).run(FEED)["y"]
    assert most / 4 < relative(found, reference(MODEL, FEED)[0]) < most
    assert [layer.shape for layer in graph.report.layers] == [(ROWS, DEPTH), (DEPTH, DEPTH)]
    assert graph.report.error is None and len(graph.report.float_nodes) == 1
    for name in ("m.wb", "m.wbt", "m.onnx"):
        graph.save(tmp_path / name)
        assert_close(weebill.Session(tmp_path / name).run(FEED).values(), [found])
    assert_close(reference(onnx.load(tmp_path / "m.onnx"), FEED), [found])
    codes = (ROWS + DEPTH) * DEPTH * int(kind[-1]) // 8  # the tied table counts once
    assert all((tmp_path / name).stat().st_size < 1.6 * codes + 4000 for name in ("m.wb", "m.onnx"))


def test_samples_measure_the_error():
    graph = weebill.quantize(MODEL, TOKENS, weights="int4", block_size=16)
    assert all(node.op.quantizes_input for node in graph.nodes if isinstance(node.op, ops.BlockDense))
    pairs = [(weebill.Session(graph).run({"x": x[None]})["y"], reference(MODEL, {"x": x[None]})[0]) for x in TOKENS]
    assert graph.report.error == pytest.approx(relative(*np.stack(pairs, 1)), rel=0.01)
    assert "Error on 4 samples" in str(graph.report)


def test_the_search_beats_rounding_by_the_largest_weight():
    table = CONSTANTS["table"]
    matrix, error = round_in_blocks(table, 4, 16)
    blocks = table.reshape(-1, 16)
    scales = np.take_along_axis(blocks, abs(blocks).argmax(1)[:, None], 1) / -8
    assert error == pytest.approx(relative(real(matrix), table), rel=1e-3)
    importance = np.sqrt(blocks**2 + np.square(blocks).mean(1, keepdims=True))
    forms = real(matrix).reshape(-1, 16), np.clip(np.rint(blocks / scales), -8, 7) * scales
    searched, plain = (relative(form * importance, blocks * importance) for form in forms)
    assert searched < 0.95 * plain


@pytest.mark.parametrize("size", [1e-30, 1e-6, 1e30])
def test_weights_of_any_size(size):
    table = CONSTANTS["table"] * np.float32(size)
    table[3] = 0
    assert relative(real(round_in_blocks(table, 8, 32)[0]), table) < 0.01


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (MODEL, {"block_size": 24}, "multiple of 16"),
        (MODEL, {"target": "cortex-m4"}, "needs calibration: give --data"),
        (MODEL, {"activations": "int16"}, "need calibration"),
        (MODEL, {"max_error": 0.1}, "needs samples"),
        (MODEL, {"data": TOKENS, "block_size": 32, "weights": "int4", "max_error": 0.01}, "errs by .* --weights int8"),
        (parse("y = Conv(x, w)", {"x": (1, 16, 4, 4)}, {"w": weights(16, 16, 3, 3)}), {}, "in convolutions"),
        (parse("y = MatMul(x, w)", {"x": (1, 16)}, {"w": weights(16, 4)}), {}, "no float dense layer"),
        (parse("y = MatMul(x, w)", {"x": (1, 16)}, {"w": weights(16, 16) * np.inf}), {}, "NaN or infinity"),
    ],
)
def test_refusals(model, keywords, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.quantize(model, **keywords)


def test_the_command(cli):
    onnx.save(MODEL, "float.onnx")
    report = cli.json("quantize", "float.onnx", "--weights", "int4", "-o", "m.wb", "--html", "m.html")
    assert [layer["precision"] for layer in report["layers"]] == ["int4"] * 2 and report["error"] is None
    assert "Rounded 2 matrices in blocks of 32" in cli.text("quantize", "float.onnx", "-o", "m.onnx")
    layouts = {row.operation: row.layout for row in weebill.inspect("m.onnx").operations}
    assert layouts["block_dense"] == layouts["block_gather"] == "8-bit blocks of 32, float16 scales"

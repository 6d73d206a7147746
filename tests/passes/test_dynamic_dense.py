"""Dynamically quantized dense layers, as onnxruntime writes them, become one operation each."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from support.graph_models import Net
from support.instruction_sets import host_isas, session_of
from support.onnx_models import Input, build, parse, reference, weights

import weebill
from weebill.backends.cpu import reader
from weebill.ir.graph import dims
from weebill.program import operations
from weebill.quantizer.qdq import round_trip
from weebill.quantizer.ranges import DYNAMIC

DEPTH, OUTPUTS = 64, 48
FORMS = {
    "MatMulInteger": "q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, z, wz) f = Cast<to=1>(i) "
    "both = Mul(s, ws) p = Mul(f, both) y = Add(b, p)",
    "MatMulIntegerToFloat": "q, s, z = DynamicQuantizeLinear(x) "
    "y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b)",
    "DynamicQuantizeMatMul": "y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)",
    "QDQ": "q, s, z = DynamicQuantizeLinear(x) r = DequantizeLinear(q, s, z) m = DequantizeLinear(w, ws, wz) "
    "p = MatMul(r, m) y = Add(p, b)",
}


def layer(form, dtype, by_channel, shape):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max + 1
    channels = [OUTPUTS] * by_channel
    constants = {
        "w": weights(DEPTH, OUTPUTS, dtype=dtype, low=low, high=high),
        "wz": weights(*channels, dtype=dtype, low=low, high=high) * (dtype == np.uint8 or by_channel),
        "ws": weights(*channels, low=0.001, high=0.002),
        "b": weights(OUTPUTS),
    }
    return parse(FORMS[form], {"x": shape}, constants)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("by_channel", [False, True])
def test_it_is_one_operation_on_bytes(form, dtype, by_channel):
    model = layer(form, dtype, by_channel, ("n", "t", DEPTH))
    file = bytes(weebill.compile(model, target="x86_64-linux"))
    steps = reader.read_packed(file, None).operations
    (dense,) = (op for op in steps if isinstance(op, operations.DynamicDense | operations.Conv))
    assert isinstance(dense, operations.DynamicDense) and dense is steps[-1] and not dense.epilogue.program.code
    assert len(steps) == 5  # after the range, the scale, the zero point and the bytes
    assert dense.weights.array().nbytes == DEPTH * OUTPUTS
    for shape in ((1, 1, DEPTH), (2, 15, DEPTH)):
        feed = {"x": weights(*shape, high=3)}
        for isa in host_isas():
            np.testing.assert_allclose(session_of(file, isa, 1).run(feed)["y"], *reference(model, feed), 1e-5, 1e-5)


def test_it_is_fused_in_a_branch_as_in_a_merged_decoder():
    model = layer("MatMulInteger", np.int8, True, ("n", DEPTH))
    then = helper.make_graph(model.graph.node, "then", [], model.graph.output)
    choice = helper.make_node("If", ["flag"], ["result"], then_branch=then, else_branch=then)
    constants = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    merged = build([choice], {"x": ("n", DEPTH), "flag": Input((), bool)}, constants, ["result"])
    file, feed = weebill.compile(merged), {"x": weights(3, DEPTH)}
    assert sum(isinstance(op, operations.DynamicDense) for op in reader.read_packed(bytes(file)).operations) == 2
    found = weebill.Session(file).run(feed | {"flag": np.array(True)})["result"]
    np.testing.assert_allclose(found, *reference(model, feed), 1e-5, 1e-5)


@pytest.mark.parametrize("shape", [(DEPTH,), (1, 1, DEPTH), (0, DEPTH)])
def test_the_fewest_rows(shape):
    model, x = layer("MatMulInteger", np.int8, True, shape), weights(*shape)
    y = weebill.Session(model).run({"x": x})["y"]
    assert y.shape == (*shape[:-1], OUTPUTS)
    if x.size:
        np.testing.assert_allclose(y, *reference(model, {"x": x}), 1e-5, 1e-5)


def test_sums_past_the_digits_of_a_float_lose_their_zero_point_exactly():
    constants = {"w": np.full((4001, 1), 127, np.int8), "wz": np.int8(0), "ws": np.float32(1), "b": np.float32([0])}
    x = np.zeros((1, 4001), np.float32)
    x[0, :2] = -254, 1
    y = weebill.Session(parse(FORMS["MatMulInteger"], {"x": x.shape}, constants)).run({"x": x})["y"]
    assert y.item() == -253 * 127


@pytest.mark.parametrize("cut", ["last", "slice"])
def test_large_layers_with_a_scale_for_each_row_stay_in_bytes_and_compute_one_position(cut):
    def network(is_sliced):
        net = Net()
        x = net.data(2, dims.symbol("t"), 128)
        for _ in range(2):
            x = net.conv(round_trip(net, x, DYNAMIC), 128, (), weights=net.dequantize(net.codes(128, 128), 0.001))
        return net.done(net.slice(x, 1, x.shape[1] - 1, 1) if is_sliced else x)

    model = weebill.compile(network(cut == "slice"), last=["y0"] if cut == "last" else None)
    steps = reader.read_packed(bytes(model), None, [(2, 5, 128)]).operations
    assert [op.input.shape[0] for op in steps if isinstance(op, operations.DynamicDense)] == [2, 2]
    feed = {"x0": weights(2, 5, 128)}
    expected = weebill.Session(network(False)).run(feed)["y0"][:, -1:]
    np.testing.assert_array_equal(weebill.Session(model).run(feed)["y0"], expected)

"""Recurrent models become integers alone, stay near the float model as they run on, and give one result everywhere."""

import numpy as np
import pytest
from support import firmware, ncnn_models, tflite_models
from support.onnx_models import floats, parse, weights
from support.quantizer_models import Named
from support.tflite_models import Op, Subgraph, Tensor

import weebill
from weebill import compiler
from weebill.backends.firmware.export import ExportOptions
from weebill.execution.firmware import FirmwareExecutor
from weebill.formats.importer import ReadOptions
from weebill.ir import ops
from weebill.passes.pipeline import optimize
from weebill.quantizer.integers import run_on_floats
from weebill.quantizer.running import Runner
from weebill.support.errors import Error

UNITS, DEPTH, STEPS = 8, 6, 5


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def cell(gates, directions=1, depth=DEPTH, name=""):
    shapes = {"w": (gates * UNITS, depth), "r": (gates * UNITS, UNITS), "b": (2 * gates * UNITS,)}
    return {key + name: weights(directions, *shape) / 2 for key, shape in shapes.items()}


def quantized(model, data, **options):
    graph = weebill.quantize(model, data, **{"target": "cortex-m4", "activations": "int16"} | options)
    assert not graph.report.float_nodes
    assert all(x.dtype.kind != "f" for node in graph.walk() for x in (*node.inputs, *node.outputs))
    return graph


def differences(graph, model, steps, **options):
    """Of the first output, in its standard deviations."""
    source = compiler.read(model, ReadOptions(**options))
    feeds = [{source.inputs[0].name: x.reshape(source.inputs[0].shape)} for x in steps]
    wanted, got = (
        np.array([y[0] for y in run]) for run in (Runner(source)(feeds), run_on_floats(graph, source, feeds))
    )
    return (got - wanted) / wanted.std()


def rms(x):
    return np.sqrt(np.mean(np.square(x)))


def packed_lstm(constants=None):
    """One step, with both states in one tensor."""
    body = """h, c = Split<num_outputs=2>(state)
              all, y, cn = LSTM<hidden_size=8>(x, w, r, b, "", h, c)
              state_out = Concat<axis=0>(y, cn)"""
    return parse(body, {"x": (1, 1, DEPTH), "state": (2, 1, UNITS)}, constants or cell(4), ["y", "state_out"])


STACKED = """a = LSTM<hidden_size=8, direction="bidirectional">(x, w, r, b)
             t = Transpose<perm=[0, 2, 1, 3]>(a)
             joined = Reshape(t, shape)
             y = GRU<hidden_size=8, direction="reverse", linear_before_reset=1>(joined, w2, r2, b2)"""
OVER_A_SEQUENCE = {
    "gru": ("y = GRU<hidden_size=8>(x, w, r, b)", cell(3)),
    "rnn": ('y = RNN<hidden_size=8, activations=["Relu"]>(x, w, r, b)', cell(1)),
    "hard": ('y = LSTM<hidden_size=8, activations=["HardSigmoid", "Tanh", "Tanh"]>(x, w, r, b)', cell(4)),
    "stacked": (STACKED, cell(4, 2) | cell(3, 1, 2 * UNITS, "2") | {"shape": [STEPS, 1, -1]}),
}


@pytest.mark.parametrize("name", OVER_A_SEQUENCE)
def test_layers_over_a_sequence(name):
    body, constants = OVER_A_SEQUENCE[name]
    model = parse(body, {"x": (STEPS, 1, DEPTH)}, constants)
    graph = quantized(model, noise(40, STEPS, 1, DEPTH))
    assert any(isinstance(node.op, ops.Loop) for node in graph.nodes)
    assert rms(differences(graph, model, noise(10, STEPS, DEPTH, seed=1))) < 0.015


def test_a_cell_that_counts_far_beyond_its_calibration_does_not_drift():
    constants = cell(4)
    constants["b"][0, 2 * UNITS : 3 * UNITS] = 14  # nothing is forgotten
    constants["b"][0, 3 * UNITS : 4 * UNITS] = constants["r"][0, 3 * UNITS :] = 0
    constants["b"][0, 7 * UNITS :] = 0
    constants["w"][0, 3 * UNITS :] = np.eye(DEPTH)[0]
    constants["w"][0, :UNITS] = constants["r"][0, :UNITS] = 0
    model, steps = packed_lstm(constants), noise(420, DEPTH, seed=1)
    steps[:, 0] = np.repeat([2, -2], [200, 220])  # up for 200 steps, and down through 0
    graph = quantized(model, noise(8, 10, DEPTH), state="auto")
    (state,) = graph.states
    assert state.current.dtype == np.int32 and state.current.quantization == state.next.quantization
    assert np.abs(differences(graph, model, steps, state="auto")).max() < 0.3


def test_a_stream_gives_the_same_bytes_on_a_cortex_m4():
    firmware.require_tools()
    graph = quantized(packed_lstm(), noise(8, 20, DEPTH), state={"state": "state_out"}, activations="int8")
    errors = differences(graph, packed_lstm(), noise(400, DEPTH, seed=1), state="auto")
    assert rms(errors) < 0.03 and rms(errors[-100:]) < 1.5 * rms(errors[:100])
    session, board = weebill.Session(graph), FirmwareExecutor(ExportOptions("cortex-m4"), graph)
    assert not board.firmware().float_layers
    limits = np.iinfo(session.inputs["x"].dtype)
    with board.connected():
        for x in np.random.default_rng(0).integers(limits.min, limits.max + 1, (50, 1, 1, DEPTH), limits.dtype):
            np.testing.assert_array_equal(board.run({"x": x})["y"], session.run({"x": x})["y"])


def test_state_at_the_boundary_goes_out_on_the_scale_that_it_comes_in_on():
    data = {"x": noise(40, 1, 1, DEPTH), "state": noise(40, 2, 1, UNITS) / 50}
    session = weebill.Session(quantized(packed_lstm(), data, activations="int8"))
    assert session.inputs["state"] == session.outputs["state_out"]


@pytest.mark.parametrize("target", ["cortex-m4", None])
def test_an_unrolled_cell_stores_its_weights_once(target):
    step = """x{t} = Gather(x, at{t}) a{t} = MatMul(x{t}, w) b{t} = MatMul(h{t}, r) s{t} = Add(a{t}, b{t})
              z{t} = Sigmoid(s{t}) n{t} = Tanh(b{t}) d{t} = Sub(a{t}, n{t})
              m{t} = Mul(z{t}, d{t}) h{u} = Add(n{t}, m{t})"""
    constants = {"w": weights(20, 24) / 4, "r": weights(24, 24) / 4, "h0": np.zeros((1, 24), np.float32)}
    body = " ".join(step.format(t=t, u=t + 1) for t in range(4))
    model = parse(body, {"x": (4, 1, 20)}, constants | {f"at{t}": t for t in range(4)}, ["h4"])
    graph = weebill.quantize(model, noise(40, 4, 1, 20), target=target)
    layers = [node for node in optimize(graph).nodes if isinstance(node.op, ops.Conv)]
    assert len({node.inputs[1].data.tobytes() for node in layers}) == 2 and len(layers) == 7
    assert rms(differences(graph, model, noise(10, 4, 20, seed=1))) < 0.03


def test_convolutions_before_a_cell_keep_their_bytes():
    body = """c = Conv<pads=[1, 1]>(x, k, bias) a = Relu(c) p = AveragePool<kernel_shape=[2], strides=[2]>(a)
              t = Transpose<perm=[2, 0, 1]>(p) all, h = GRU<hidden_size=8>(t, w, r, b) y = Softmax(h)"""
    model = parse(body, {"x": (1, 3, 10)}, cell(3) | {"k": weights(DEPTH, 3, 3) / 2, "bias": weights(DEPTH)})
    graph = quantized(model, noise(64, 3, 10), activations="int8", max_error=0.3)
    assert [layer.precision for layer in graph.report.layers] == ["int8", "int8", "int16", "int16"]
    assert graph.nodes[[isinstance(node.op, ops.Conv) for node in graph.nodes].index(True)].op.requantization
    assert rms(differences(graph, model, noise(10, 3, 10, seed=1))) < 0.06


SQUARES = "p = Mul(x, x) mel = MatMul(p, filters) e = Add(mel, tiny)"
AROUND = {
    "log mel": f"{SQUARES} f = Log(e)",
    "magnitude": f"{SQUARES} q = Sqrt(e) f = Div(x, q)",
    "compressed": f"{SQUARES} f = Pow(e, third)",
    "layer norm": "n = LayerNormalization(x, slopes, slopes) f = PRelu(n, slopes)",
    "activations": "a = Gelu(x) c = HardSwish(x) d = Softplus(x) e = Elu(x) s = Mish(x) f = Sum(a, c, d, e, s)",
    "log softmax": "a = Neg(x) s = Sin(a) f = LogSoftmax(s)",
    "attention": "t = Transpose<perm=[0, 2, 1]>(x) a = MatMul(t, x) s = Softmax(a) f = MatMul(x, s)",
    "choices": "n = Less(x, third) k = Cast<to=1>(n) a = Abs(x) m = Mul(a, k) f = Where(n, m, slopes)",
}


@pytest.mark.parametrize("name", AROUND)
def test_what_surrounds_a_cell(name):
    """Loud frames and quiet ones, whose features are the output."""
    body = f"""{AROUND[name]} all, h_out = GRU<hidden_size=8>(f, w, r, b, "", h) y = Identity(f)"""
    constants = {"filters": weights(DEPTH, DEPTH, low=0.2), "tiny": floats(1e-6), "third": floats(0.3)}
    inputs = {"x": (1, 1, DEPTH), "h": (1, 1, UNITS)}
    model = parse(body, inputs, cell(3) | constants | {"slopes": weights(DEPTH)}, ["y", "h_out"])
    data = noise(5, 40, DEPTH) * np.geomspace(0.03, 2, 40, dtype=np.float32)[:, None]
    graph = quantized(model, data[1:], state="auto")
    assert rms(differences(graph, model, data[0], state="auto")) < 0.01


def test_a_node_with_no_integer_form_stays_in_float():
    model = parse("a = CumSum(x, axis) y = GRU<hidden_size=8>(a, w, r, b)", {"x": (3, 1, DEPTH)}, cell(3) | {"axis": 0})
    with pytest.warns(UserWarning, match="has no integer form"):
        graph = weebill.quantize(model, noise(40, 3, 1, DEPTH), target="cortex-m4")
    assert rms(differences(graph, model, noise(10, 3, DEPTH, seed=1))) < 0.04


def test_a_tight_budget_gives_the_weights_more_bits_or_fails():
    graph = quantized(packed_lstm(), noise(8, 20, DEPTH), state="auto", max_error=0.0015)
    assert {node.inputs[1].dtype.name for node in graph.nodes if isinstance(node.op, ops.Conv)} == {"int16"}
    with pytest.raises(Error, match="in integers alone, output 'y' errs by"):
        quantized(packed_lstm(), noise(8, 20, DEPTH), state="auto", max_error=1e-6)


def test_a_cell_in_a_while_loop_as_keras_writes_it(tmp_path):
    def carried():
        return [Tensor((), "int32"), Tensor((1, UNITS)), Tensor((STEPS, 1, DEPTH))]

    def add(kind, *inputs, depth=UNITS):
        steps.append(Op(kind, list(inputs), Tensor((1, depth))))
        return steps[-1].outputs[0]

    def dense(x, seed):
        return add("FULLY_CONNECTED", x, tflite_models.weights((UNITS, x.shape[1]), span=(-0.5, 0.5), seed=seed), None)

    index, *_ = arguments = carried()
    condition = Subgraph(Op("LESS", [index, STEPS], Tensor((), "bool")), inputs=arguments)
    index, h, rows = arguments = carried()
    steps = [following := Op("ADD", [index, 1], Tensor((), "int32"))]
    x = add("GATHER", rows, index, depth=DEPTH)
    update, candidate = add("LOGISTIC", dense(x, 0)), add("TANH", add("ADD", dense(x, 1), dense(h, 2)))
    after = add("ADD", candidate, add("MUL", update, add("SUB", h, candidate)))
    body = Subgraph(*steps, inputs=arguments, outputs=[*following.outputs, after, rows])
    start = [tflite_models.const(0), tflite_models.const(np.zeros((1, UNITS), np.float32)), carried()[2]]
    loop = Op("WHILE", start, carried(), condSubgraphIndex=1, bodySubgraphIndex=2)
    model = tflite_models.read([Subgraph(loop, outputs=loop.outputs[1:2]), condition, body], tmp_path)
    graph = quantized(model, noise(40, STEPS, 1, DEPTH))
    assert rms(differences(graph, model, noise(10, STEPS, DEPTH, seed=1))) < 0.015
    with pytest.raises(Error, match=r"inside an If or a Loop.*only the weights"):
        weebill.quantize(model, noise(40, STEPS, 1, DEPTH))


def test_a_bidirectional_lstm_of_ncnn(tmp_path):
    lines = ["Input x 0 1 x 0=3 1=7", "LSTM cell 1 1 x y 0=4 1=96 2=2"]
    model = ncnn_models.write(tmp_path, lines, b"".join(map(ncnn_models.tagged, (96, 32, 128))))
    graph = quantized(model, noise(40, 7, 3), shapes={"x": (7, 3)})
    assert rms(differences(graph, model, noise(10, 7, 3, seed=1), shapes={"x": (7, 3)})) < 0.015


@pytest.mark.parametrize(("units", "options", "rounded"), [(96, {}, 1), (8, {}, 0), (8, {"optimize": "memory"}, 1)])
def test_with_floats_the_matrix_in_a_loop_gets_bytes_where_that_pays(units, options, rounded):
    constants = {"w": weights(1, 4 * units, DEPTH) / 2, "r": weights(1, 4 * units, units) / units**0.5}
    model = parse(f"y = LSTM<hidden_size={units}>(x, w, r)", {"x": ("steps", 1, DEPTH)}, constants)
    graph = weebill.quantize(model, list(noise(24, STEPS, 1, DEPTH)), target="rpi5", **options)
    (loop,) = (node for node in optimize(graph).nodes if isinstance(node.op, ops.Loop))
    (layer,) = (node for node in loop.op.body.nodes if isinstance(node.op, ops.Conv))
    assert (layer.inputs[1].dtype == np.int8) == len(graph.report.dynamic_layers) == rounded
    got, wanted = (weebill.Session(each).run({"x": noise(60, 1, DEPTH, seed=1)})["y"] for each in (graph, model))
    assert rms(got - wanted) < 0.03 * wanted.std()


@pytest.mark.parametrize(
    ("update", "dtype"),
    [("old = Mul(h, keep) new = Mul(a, rest) h_out = Add(old, new)", np.int32), ("h_out = Relu(a)", np.int8)],
)
def test_a_running_average_gets_32_bits_and_a_delay_line_keeps_its_bytes(update, dtype):
    constants = {"w": weights(DEPTH, DEPTH), "keep": floats(0.99), "rest": floats(0.01)}
    model = parse(
        f"a = MatMul(x, w) {update} y = MatMul(h, w)", {"x": (1, DEPTH), "h": (1, DEPTH)}, constants, ["y", "h_out"]
    )
    graph = quantized(model, noise(4, 150, DEPTH), state="auto", activations="int8")
    assert graph.states[0].current.dtype == dtype
    assert rms(differences(graph, model, noise(300, DEPTH, seed=1), state="auto")) < 0.04


def test_int4_weights():
    graph = quantized(packed_lstm(), noise(8, 20, DEPTH), state="auto", weights="int4")
    assert max(np.abs(node.inputs[1].data).max() for node in graph.nodes if isinstance(node.op, ops.Conv)) == 7
    assert rms(differences(graph, packed_lstm(), noise(50, DEPTH, seed=1), state="auto")) < 0.2


def test_only_a_share_of_a_sum_is_taken_to_stay_under_one():
    net = Named()
    powers = net.map("exp", net.conv(net.data(1, DEPTH), UNITS, ()))
    ratio = net.map("div", powers, net.reduce("mean", powers, [1]))
    gate = net.map("mul", net.map("sigmoid", ratio), net.map("tanh", net.map("sub", ratio, 2)))
    assert quantized(net.done(gate), noise(64, DEPTH) / 2).report.error < 0.02

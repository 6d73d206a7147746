"""Recurrent layers, subgraphs and functions, against onnxruntime."""

import numpy as np
import onnx
import pytest
from support.onnx_models import (
    Input,
    assert_close,
    assert_matches,
    case,
    floats,
    load,
    parse,
    reference,
    refusals,
    script,
    single,
    weights,
)
from support.running import run

from weebill.ir.ops import If, Loop
from weebill.support.errors import Error

HIDDEN = 3


def recurrent(kind, direction="forward", steps="t", lengths=None, peepholes=False, **attributes):
    count, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * HIDDEN
    states = [(count, "n", HIDDEN)] * (1 + (kind == "LSTM"))
    parameters = weights(count, gates, 5), weights(count, gates, HIDDEN), weights(count, 2 * gates)
    operands = [(steps, "n", 5), *parameters, lengths, *states, *[weights(count, 3 * HIDDEN)] * peepholes]
    return case(kind, *operands, outputs=1 + len(states), hidden_size=HIDDEN, direction=direction, **attributes)


LENGTHS = Input(("n",), np.int32, 0, 5)
RECURRENT = [
    *(
        recurrent(kind, direction, lengths=lengths)
        for kind in ["RNN", "GRU", "LSTM"]
        for direction, lengths in [
            ("forward", None),
            ("reverse", None),
            ("bidirectional", None),
            ("bidirectional", LENGTHS),
        ]
    ),
    recurrent("GRU", linear_before_reset=1),
    recurrent("GRU", "bidirectional", steps=1, clip=0.7),
    recurrent("LSTM", peepholes=True),
    recurrent("LSTM", input_forget=1),
    recurrent("LSTM", clip=0.5),
    recurrent(
        "LSTM", activations=["HardSigmoid", "LeakyRelu", "Softsign"], activation_alpha=[0.3, 0.1], activation_beta=[0.4]
    ),
    recurrent("RNN", activations=["Relu"]),
    case("LSTM", ("t", "n", 5), (1, 12, 5), (1, 12, 3), hidden_size=3),
]

FLAG = Input((), bool, 0, 2)
GROWING = """y = Loop(trips, , x) <body = b (int64 i, bool go, float[?, ?] kept) => (bool on, float[?, ?] more) {
    on = Identity(go) more = Concat<axis=0>(kept, x) }>"""
LOOPS = [
    script(
        "for",
        """y, all = Loop(trips, , x) <body = b (int64 i, bool go, float[n, 3] h)
            => (bool on, float[n, 3] new, float[n, 3] out) {
            on = Identity(go) p = MatMul(h, w) new = Add(p, x) out = Tanh(new) }>""",
        {"x": ("n", 3)},
        {"trips": 4, "w": weights(3, 3)},
        ["y", "all"],
    ),
    script(
        "while",
        """y, all = Loop(, start, x) <body = b (int64 i, bool go, float h) => (bool on, float new, int64 out) {
            new = Add(h, h) on = Less(new, limit) out = Identity(i) }>""",
        {"x": Input((), low=0.1, high=1)},
        {"start": True, "limit": np.float32(50)},
        ["y", "all"],
    ),
    script(
        "a trip for each row",
        """s = Shape(x) trips = Gather(s, zero)
        y = Loop(trips, start) <body = b (int64 i, bool go) => (bool on, float[1, w] row) {
            on = Identity(go) j = Add(i, one) a = Unsqueeze(i, axes) z = Unsqueeze(j, axes)
            r = Slice(x, a, z) row = Neg(r) }>""",
        {"x": ("t", "w")},
        {"zero": 0, "one": 1, "axes": [0], "start": True},
    ),
    script(
        "a while loop with the largest number of trips",
        """y, all = Loop(trips, start, x) <body = b (int64 i, bool go, float h) => (bool on, float new, float out) {
            new = Add(h, h) on = Less(new, limit) out = Neg(h) }>""",
        {"x": Input((), low=0.1, high=1)},
        {"trips": 2**63 - 1, "start": True, "limit": np.float32(50)},
        ["y", "all"],
    ),
    script(
        "a list that a loop fills",
        """empty = SequenceEmpty() full = Loop(trips, , empty) <body = b (int64 i, bool go, seq(float[n]) some)
            => (bool on, seq(float[n]) more) {
            on = Identity(go) row = Gather<axis=1>(x, i) more = SequenceInsert(some, row) }>
        y = ConcatFromSequence<axis=0>(full)""",
        {"x": ("n", 3)},
        {"trips": 3},
    ),
    script("a carried value that grows", GROWING, {"x": ("n", 2)}, {"trips": 3}),
    script(
        "Scan",
        """y, all = Scan(h, x) <num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            scan_output_axes=[-1],
            body = b (float[n] total, float[n] item) => (float[n] new, float[n] out) {
            new = Add(total, item) out = Neg(new) }>""",
        {"h": ("n",), "x": ("n", "t")},
        outputs=["y", "all"],
    ),
]

SCALE = onnx.parser.parse_function(
    """<domain: "local", opset_import: ["": 20]>
    Scale <slope> (x, low) => (y) { a = LeakyRelu<alpha: float = @slope>(x) y = Clip(a, low) }"""
)
FUNCTIONS = [
    script(
        "a model's own function",
        "a = local.Scale<slope=0.5>(x) y = local.Scale(a, low)",
        {"x": ("n", 3)},
        {"low": np.float32(-0.005)},
        functions=[SCALE],
    )
]


@pytest.mark.parametrize(("model", "inputs"), [*RECURRENT, *LOOPS, *FUNCTIONS])
def test_matches_onnxruntime(model, inputs):
    assert_matches(model, inputs)


def test_batch_first_layout():
    """onnxruntime has only the other layout."""
    x, h, parameters = weights(4, 2, 5), weights(1, 2, 3), (weights(1, 9, 5), weights(1, 9, 3), None, None)
    usual, _ = single("GRU", x.shape, *parameters, h, hidden_size=3, outputs=2)
    swapped, _ = single("GRU", (2, 4, 5), *parameters, h.swapaxes(0, 1), hidden_size=3, outputs=2, layout=1)
    expected = [np.moveaxis(y, -2, 0) for y in reference(usual, {"x0": x})]
    assert_close(run(load(swapped), {"x0": x.swapaxes(0, 1)}).values(), expected)


def test_one_step_needs_no_loop():
    model, _ = recurrent("LSTM", steps=1).values
    assert not any(isinstance(node.op, Loop) for node in load(model).nodes)


def branches(then, otherwise, before="", inputs=None):
    body = f"{before} y = If(c) <then_branch = t () => (a) {{ {then} }}, else_branch = e () => (b) {{ {otherwise} }}>"
    return parse(body, inputs or {"c": FLAG, "x": ("n", 3)}, {"w": weights(3, 3), "three": [3], "two": [2, -1]})


@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("a = MatMul(x, w)", "b = Identity(x)"),
        ("a = Concat<axis=0>(x, x)", "b = Transpose(x)"),
        ("r = Relu(x) a = NonZero(r)", "b = Cast<to=7>(x)"),
    ],
)
@pytest.mark.parametrize("taken", [False, True])
def test_if(then, otherwise, taken):
    model, feed = branches(then, otherwise), {"c": np.array(taken), "x": weights(4, 3)}
    assert_close(run(load(model), feed).values(), reference(model, feed))


@pytest.mark.parametrize("taken", [False, True])
def test_outputs_of_an_if_that_share_a_length(taken):
    body = """p, q = If(c) <then_branch = t () => (a, b) { a = Concat<axis=0>(x, x) b = Neg(a) },
        else_branch = e () => (f, g) { f = Relu(x) g = Abs(x) }> y = Sub(p, q)"""
    model, feed = parse(body, {"c": FLAG, "x": ("n", 3)}), {"c": np.array(taken), "x": weights(4, 3)}
    assert_close(run(load(model), feed).values(), reference(model, feed))


def test_a_loop_of_no_trips_stacks_nothing_of_a_free_size():
    body = "y = Loop(trips, start) <body = b (int64 i, bool go) => (on, out) { on = Identity(go) out = Neg(x) }>"
    graph = load(parse(body, {"x": ("n", 3), "trips": Input((), np.int64)}, {"start": True}))
    assert run(graph, {"x": weights(4, 3), "trips": np.array(0)})["y"].shape == (0, 4, 3)


def test_a_condition_on_shapes_folds():
    model = branches("a = Neg(x)", "b = Foo(x)", "s = Shape<start=1>(x) c = Equal(s, three)", {"x": ("n", 3)})
    graph = load(model)
    assert not any(isinstance(node.op, If) for node in graph.nodes)
    assert_close(run(graph, {"x": floats([1, 2, 3])}).values(), [floats([-1, -2, -3])])


def test_a_branch_for_other_shapes_fails_only_if_taken():
    graph = load(branches("a = Neg(x)", "b = Reshape(x, two)"), shapes={"x": (1, 3)})
    assert_close(run(graph, {"c": np.array(True), "x": floats([1, 2, 3])}).values(), [floats([-1, -2, -3])])
    with pytest.raises(Error):
        run(graph, {"c": np.array(False), "x": floats([1, 2, 3])})


def test_a_branch_takes_quantized_weights_from_around_it():
    body = """w = DequantizeLinear(codes, scale)
        y = If(c) <then_branch = t () => (a) { a = MatMul(x, w) }, else_branch = e () => (b) { b = Neg(x) }>"""
    stored = {"codes": weights(3, 3, dtype=np.int8, low=-99, high=99), "scale": np.float32(0.01)}
    model, feed = parse(body, {"c": FLAG, "x": ("n", 3)}, stored), {"c": np.array(True), "x": weights(4, 3)}
    assert_close(run(load(model), feed).values(), reference(model, feed))


def test_an_unknown_operator_in_a_branch_is_listed():
    assert refusals(load(branches("a = Neg(x)", "b = Foo(x)"))) == [("b", "Foo", "")]


def test_a_loop_that_grows_by_the_data_is_refused():
    ((_, kind, reason),) = refusals(load(parse(GROWING, {"x": (1, 2), "trips": Input((), np.int64)})))
    assert kind == "Loop"
    assert "shapes that change" in reason

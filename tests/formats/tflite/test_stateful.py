"""Recurrent layers, variables, branches and loops, over several runs in a row."""

import pytest
from support.tflite_models import (
    RELU,
    TANH,
    Op,
    Subgraph,
    Tensor,
    check,
    const,
    read,
    run_litert,
    run_micro,
    variable,
    weights,
)

from weebill.ir.graph import dims

BATCH, STEPS, DEPTH, UNITS = 2, 5, 3, 4


def lstm_weights(coupled=False, peepholes=False, outputs=UNITS, seed=0):
    def gates(shape, offset, count=4):
        return [
            None if coupled and n == 0 else weights(shape, span=(-1, 1), seed=seed + offset + n) for n in range(count)
        ]

    projection = [weights((outputs, UNITS)), weights([outputs])] if outputs != UNITS else [None, None]
    looks = gates([UNITS], 8, 3) if peepholes else [None] * 3
    return [*gates((UNITS, DEPTH), 0), *gates((UNITS, outputs), 4), *looks, *gates([UNITS], 12), *projection]


def sequence(time_major, steps=STEPS, *quantization):
    return Tensor((steps, BATCH, DEPTH) if time_major else (BATCH, steps, DEPTH), *quantization)


def states(outputs=UNITS):
    return [variable((BATCH, outputs)), variable((BATCH, UNITS))]


@pytest.mark.parametrize("time_major", [False, True])
@pytest.mark.parametrize("form", [{}, {"coupled": True}, {"peepholes": True}, {"outputs": 2}])
def test_float_lstm(form, time_major, tmp_path):
    inputs = [sequence(time_major), *lstm_weights(**form), *states(form.get("outputs", UNITS))]
    options = dict(fusedActivationFunction=TANH, timeMajor=time_major, cellClip=0.9, projClip=0.8)
    check(Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, **options), tmp_path, runs=3)


def test_single_step_lstm_with_layer_norm(tmp_path):
    norms = [weights([UNITS], seed=20 + gate) for gate in range(4)]
    inputs = [Tensor((BATCH, DEPTH)), *lstm_weights(peepholes=True), *states(), *norms]
    check(Op("LSTM", inputs, fusedActivationFunction=TANH), tmp_path, runs=3)


@pytest.mark.parametrize("merge", [False, True])
def test_bidirectional_lstm(merge, tmp_path):
    """Against two LSTMs of one direction: LiteRT's bidirectional kernel sometimes gives NaN."""
    x, ahead, back = sequence(False), lstm_weights(), lstm_weights(seed=40)
    options = dict(fusedActivationFunction=TANH, timeMajor=False)
    forward = Op("UNIDIRECTIONAL_SEQUENCE_LSTM", [x, *ahead, *states()], **options)
    turned = Op("REVERSE_V2", [x, [1]])
    backward = Op("UNIDIRECTIONAL_SEQUENCE_LSTM", [*turned.outputs, *back, *states()], **options)
    restored = Op("REVERSE_V2", [*backward.outputs, [1]])
    joined = Op("CONCATENATION", [*forward.outputs, *restored.outputs], axis=2)
    pair = Subgraph(forward, turned, backward, restored, joined, outputs=joined.outputs if merge else joined.inputs)
    inputs, outputs = [x, *ahead, *back, *states(), *states(), *[None] * 9], [Tensor() for _ in pair.outputs]
    model = Op("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, outputs, mergeOutputs=merge, **options)
    check(model, tmp_path, lambda _, feeds: run_litert(pair, feeds), runs=2)


@pytest.mark.parametrize(
    ("dtype", "scale", "zero", "bias_type"), [("int8", 2**-7, 5, "int32"), ("int16", 2**-15, 0, "int64")]
)
@pytest.mark.parametrize(("steps", "cell_scale", "clip"), [(1, 2**-12, 0), (9, 2**-11, 10), (9, 2**-15, 0.6)])
def test_integer_lstm(dtype, scale, zero, bias_type, steps, cell_scale, clip, tmp_path):
    x = sequence(False, steps, dtype, 3.1 * scale, -zero)
    matrices = [weights((UNITS, DEPTH if n < 4 else UNITS), "int8", 0.01 + n / 900, seed=n) for n in range(8)]
    biases = [weights([UNITS], bias_type, x.scale * matrices[n].scale, span=(-5000, 5000), seed=n) for n in range(4)]
    held = [variable((BATCH, UNITS), dtype, scale * 0.9, zero), variable((BATCH, UNITS), "int16", cell_scale)]
    inputs = [x, *matrices, *[None] * 3, *biases, None, None, *held, *[None] * 4]
    y = Tensor((BATCH, steps, UNITS), dtype, scale * 0.9, zero)
    model = Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, fusedActivationFunction=TANH, cellClip=clip)
    graph = check(model, tmp_path, run_micro, runs=6)
    assert all(y.dtype.kind != "f" for node in graph.walk() for y in node.outputs)


def rnn_inputs(seed=0):
    shapes = (UNITS, DEPTH), (UNITS, UNITS), (UNITS,)
    return [*(weights(shape, span=(-1, 1), seed=seed) for shape in shapes), variable((BATCH, UNITS))]


def test_rnn(tmp_path):
    check(Op("RNN", [Tensor((BATCH, DEPTH)), *rnn_inputs()], fusedActivationFunction=RELU), tmp_path, runs=3)
    options = dict(fusedActivationFunction=TANH, timeMajor=True)
    check(Op("UNIDIRECTIONAL_SEQUENCE_RNN", [sequence(True), *rnn_inputs()], **options), tmp_path, runs=2)
    inputs = [sequence(True), *rnn_inputs(), *rnn_inputs(1), None, None, None]
    check(Op("BIDIRECTIONAL_SEQUENCE_RNN", inputs, mergeOutputs=True, **options), tmp_path, runs=2)


def test_float_svdf(tmp_path):
    inputs = [Tensor((BATCH, DEPTH)), weights((8, DEPTH)), weights((8, 5)), weights([4]), variable((BATCH, 40))]
    check(Op("SVDF", inputs, rank=2, fusedActivationFunction=RELU), tmp_path, runs=7)


@pytest.mark.parametrize(("dtype", "scale"), [("int16", 0.001), ("int8", 0.05)])
def test_integer_svdf(dtype, scale, tmp_path):
    x, memory = Tensor((BATCH, DEPTH), "int8", 0.02, 4), variable((BATCH, 40), dtype, scale)
    filters = weights((8, DEPTH), "int8", 0.01), weights((8, 5), dtype, 0.01, span=(-127, 127))
    inputs = [x, *filters, weights([4], "int32", scale * 0.01), memory]
    y = Tensor((BATCH, 4), "int8", 0.07, -3)
    check(Op("SVDF", inputs, y, rank=2, fusedActivationFunction=RELU), tmp_path, run_micro, runs=7)


def vector():
    return Tensor((3,))


def handle():
    return Op("VAR_HANDLE", [], Tensor((), "resource"), sharedName="total")


def accumulate(x):
    """Adds to the variable, and ends with the operator that gives the new total."""
    total = handle()
    before = Op("READ_VARIABLE", total.outputs, vector())
    added = Op("ADD", [*before.outputs, x], vector())
    store = Op("ASSIGN_VARIABLE", [*total.outputs, *added.outputs], [])
    return [total, before, added, store, Op("READ_VARIABLE", total.outputs, vector())]


def initializer():
    total = handle()
    return Subgraph(total, Op("ASSIGN_VARIABLE", [*total.outputs, [1.0, 2.0, 3.0]], []))


def call_once():
    return Op("CALL_ONCE", [], [], initSubgraphIndex=1)


def test_resource_variable(tmp_path):
    check([Subgraph(call_once(), *accumulate(vector())), initializer()], tmp_path, runs=4)


def test_cut_drops_unread_state(tmp_path):
    first = Op("ABS", [vector()], Tensor((3,), fields={"name": "early"}))
    graph = read(
        [Subgraph(first, call_once(), *accumulate(*first.outputs)), initializer()], tmp_path, outputs=["early"]
    )
    assert (len(graph.nodes), graph.states) == (1, [])


def test_if_assigns_in_one_branch(tmp_path):
    choice = Op("IF", [Tensor((1,), "bool"), vector()], vector(), thenSubgraphIndex=2, elseSubgraphIndex=3)
    sides = Subgraph(*accumulate(vector())), Subgraph(Op("NEG", [vector()], vector()))
    check([Subgraph(call_once(), choice), initializer(), *sides], tmp_path, runs=8)


def test_while_reads_rows_and_assigns(tmp_path):
    def carried():
        return [Tensor((), "int32"), Tensor((), "int32", span=(0, 4)), Tensor((4, 3)), vector()]

    index, limit, *_ = arguments = carried()
    condition = Subgraph(Op("LESS", [index, limit], Tensor((), "bool")), inputs=arguments)
    index, limit, rows, _ = arguments = carried()
    start = Op("PACK", [index, 0], Tensor((2,), "int32"), valuesCount=2)
    masks = dict(beginMask=2, endMask=2, shrinkAxisMask=1)
    row = Op("STRIDED_SLICE", [rows, *start.outputs, *start.outputs, [1, 1]], vector(), **masks)
    adding, following = accumulate(*row.outputs), Op("ADD", [index, 1], Tensor((), "int32"))
    results = [*following.outputs, limit, rows, *adding[-1].outputs]
    body = Subgraph(start, row, *adding, following, inputs=arguments, outputs=results)
    loop = Op("WHILE", [const(0), *carried()[1:]], carried(), condSubgraphIndex=2, bodySubgraphIndex=3)
    check([Subgraph(call_once(), loop), initializer(), condition, body], tmp_path, runs=8)


def test_while_fills_a_list_as_tensorflow_writes_it(tmp_path):
    def integers(*shape):
        return Tensor(shape, "int32")

    def carried():
        return [integers(), Tensor((4, 3))]

    index, _ = arguments = carried()
    condition = Subgraph(Op("LESS", [index, 3], Tensor((), "bool")), inputs=arguments)
    index, rows = arguments = carried()
    ops = []

    def add(kind, inputs, output, **options):
        ops.append(Op(kind, inputs, output, **options))
        return output

    def some_rows():
        return Tensor((1, 3), fields={"shapeSignature": [-1, 3]})

    def leading(first, rest):
        return add("CONCATENATION", [add("RESHAPE", [first, [1]], integers(1)), [rest]], integers(2))

    following = add("ADD", [index, 1], integers())
    row = add("EXPAND_DIMS", [add("TANH", [add("GATHER", [rows, following], vector())], vector()), 0], Tensor((1, 3)))
    head = add("SLICE", [rows, [0, 0], leading(index, -1)], some_rows())
    tail = add("SLICE", [rows, leading(following, 0), [-1, -1]], some_rows())
    updated = add("CONCATENATION", [head, row, tail], some_rows())
    body = Subgraph(*ops, inputs=arguments, outputs=[following, updated])
    loop = Op("WHILE", [const(0), Tensor((4, 3))], carried(), condSubgraphIndex=1, bodySubgraphIndex=2)
    graph = check([Subgraph(loop), condition, body], tmp_path)
    assert all(dims.is_static(y.shape) for node in graph.walk() for y in node.outputs)

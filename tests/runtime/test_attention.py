"""What attention promises beyond its values, which support/attention_cases.py checks."""

import numpy as np
import pytest
from support.attention_cases import LOWEST
from support.cases import Sketch, packed
from support.graph_models import Net
from support.options import AVX2

import weebill
from weebill.backends.cpu import writer
from weebill.execution.local import LocalExecutor
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator

HEADS, DEPTH = 2, 16


def layer(length, is_causal):
    """As an exporter writes it, with a mask of every position by every other."""
    net = Net()
    x = net.data(1, length, HEADS * DEPTH)

    def heads(order):
        return net.transpose(net.reshape(net.conv(x, HEADS * DEPTH, ()), (1, length, HEADS, DEPTH)), order)

    scores = net.map("mul", net.add(ops.MatMul(), heads((0, 2, 1, 3)), heads((0, 2, 3, 1))), DEPTH**-0.5)
    if is_causal:
        positions = net.add(ops.Iota(length))
        is_later = net.map("less", net.reshape(positions, (length, 1)), positions)
        lowest, zero = (net.constant(bias, np.float32) for bias in (LOWEST, 0))
        scores = net.map("add", scores, net.map("where", is_later, lowest, zero))
    y = net.add(ops.MatMul(), net.add(ops.Softmax(3), scores), heads((0, 2, 1, 3)))
    return net.done(net.conv(net.reshape(net.transpose(y, (0, 2, 1, 3)), x.shape), 8, ()))


def feed_of(length):
    return {"x0": np.random.default_rng(length).normal(size=(1, length, HEADS * DEPTH)).astype(np.float32)}


@pytest.mark.parametrize("is_causal", [False, True])
def test_ten_times_the_length_takes_at_most_twelve_times_the_arena(is_causal):
    model, sizes = weebill.compile(layer(dims.symbol("length"), is_causal)), []
    for length in (30, 300, 3000, 30000):
        session = LocalExecutor(model, 1)
        session.resize({"x0": (1, length, HEADS * DEPTH)})
        sizes.append(session.arena_bytes)
    assert max(np.divide(sizes[1:], sizes[:-1])) <= 12


@pytest.mark.parametrize(("optimize", "precision"), [("speed", "fp32"), ("memory", "fp32"), ("speed", "fp16")])
def test_no_head_is_copied_and_the_work_is_counted(optimize, precision):
    graph, feed = layer(40, is_causal=False), feed_of(40)
    session = LocalExecutor(weebill.compile(graph, optimize=optimize, precision=precision), 1)
    tolerance = 1e-5 if precision == "fp32" else 1e-2
    np.testing.assert_allclose(session.run(feed)["y0"], Evaluator(graph).run(feed)["y0"], 0, tolerance, False)
    work = {step.operation: step.multiply_adds for step in session.steps()}
    assert "copy" not in work and work["attention"] == 2 * HEADS * 40 * 40 * DEPTH


def test_threads_do_not_change_the_result():
    model = weebill.compile(layer(dims.symbol("length"), is_causal=True))
    sessions = [weebill.Session(model, threads) for threads in (1, 3)]
    for length in (1, 5, 70, 203, 600):
        one, three = (session.run(feed_of(length))["y0"] for session in sessions)
        assert np.isfinite(one).all() and one.tobytes() == three.tobytes()


@pytest.mark.parametrize("field", ["queries", "keys", "values", "output", "mask", "first", "end", "hidden"])
def test_a_file_whose_shapes_disagree_is_refused(field):
    s = Sketch(0)
    floats = [s.fed(s.values(shape, np.float32)) for shape in [(3, 4, 5, 6)] * 3 + [(3, 4, 5, 5)]]
    ends = s.fed(np.zeros((3, 5), np.int32))
    program = packed(s.done(s.add(ops.Attention(1.0), *floats, ends, ends, floats[-1])), AVX2)
    record = program.operations[0]
    whole = getattr(record, field)
    for axis, size in enumerate(whole.shape):
        setattr(record, field, whole.sliced(axis, 0, size - 1))
        with pytest.raises(weebill.Error, match="damaged"):
            weebill.Session(weebill.Model(writer.write({"main": program})))

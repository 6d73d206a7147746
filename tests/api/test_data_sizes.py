"""A session of a model whose sizes the data decides: its results, its memory and its limits."""

import ctypes
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support.cases import Sketch
from support.graph_models import Net
from support.onnx_models import Input, assert_close, parse, reference, weights
from support.speech_models import speech_feed, tiny_voice

import weebill
from weebill import compiler
from weebill.backends.cpu import reader
from weebill.execution.local import LocalExecutor
from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.formats.onnx import save as write_onnx
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator
from weebill.native import binding

WB_ERROR_MEMORY = 6
FEEDS = [speech_feed(*case) for case in [(9, 1), (9, 40), (9, 3), (1, 1), (30, 2, 0, 3), (9, 1)]]


@pytest.fixture(scope="module")
def voice():
    return weebill.compile(tiny_voice())


def assert_speaks(session, feeds=FEEDS):
    for feed in feeds:
        assert_close(session.run(feed).values(), reference(tiny_voice(), feed))


@pytest.mark.parametrize("threads", [1, 3])
def test_each_run_has_its_own_length(voice, threads):
    assert_speaks(weebill.Session(voice, threads))


def test_the_least_memory_gives_the_same():
    assert_speaks(weebill.Session(weebill.compile(tiny_voice(), optimize="memory")))


@pytest.mark.parametrize(("name", "write"), [("m.wbt", text.write), ("m.onnx", write_onnx)])
def test_a_written_graph_gives_the_same(name, write, tmp_path):
    write(compiler.read(tiny_voice(), ReadOptions()), tmp_path / name)
    assert_speaks(weebill.Session(tmp_path / name), FEEDS[:2])


def test_the_arena_follows_the_real_size(voice):
    session, needs = LocalExecutor(voice), {}
    for pace in (100, 1000, 1):
        frames = session.run(speech_feed(pace=pace))["output"].shape[-1]
        needs[pace] = session.arena_bytes, frames
    assert needs[1][0] < 300_000
    assert 5 < needs[1000][0] / needs[100][0] <= needs[1000][1] / needs[100][1]


def test_steps_after_the_size_take_the_kernels_of_a_fixed_one(voice):
    session = LocalExecutor(voice)
    frames = session.run(speech_feed(pace=30))["output"].shape[-1] // 4
    fixed = LocalExecutor(tiny_voice(), inputs=["latent"], shapes={"latent": (1, 32, frames)})

    def work(executor):
        return [(step.operation, step.kernel, step.multiply_adds) for step in executor.steps() if step.multiply_adds]

    assert work(session)[-4:] == work(fixed)


@pytest.mark.parametrize(
    ("pace", "message"),
    [(1e6, "past the limit of 1048576: compile with a larger --max-size"), (1e17, "past the limit")],
)
def test_past_the_limit_comes_an_error_and_the_session_goes_on(voice, pace, message):
    session = weebill.Session(voice)
    with pytest.raises(weebill.Error, match=f"node 'frames'.*{message}"):
        session.run(speech_feed(pace=pace))
    assert_speaks(session, FEEDS[:2])


def filling(**keywords):
    body = "[fill] y = ConstantOfShape(n)  fixed = Neg(n)"
    return weebill.compile(parse(body, {"n": Input((2,), np.int64)}, outputs=["y", "fixed"]), **keywords)


def test_the_user_sets_the_limit():
    session = weebill.Session(filling(max_size=10))
    assert session.run({"n": [10, 2]})["y"].shape == (10, 2)
    with pytest.raises(weebill.Error, match="size of 11, past the limit of 10"):
        session.run({"n": [2, 11]})
    assert weebill.Session(filling(max_size=2**21)).run({"n": [2**21, 0]})["y"].shape == (2**21, 0)
    for wrong in (0, 2**31, 1.5, "9"):
        with pytest.raises(weebill.Error, match="max_size must be a whole number"):
            filling(max_size=wrong)


@pytest.mark.parametrize(
    ("sizes", "message"), [([-1, 2], "negative"), ([2**20, 2**19], "over 2147483647 elements|range")]
)
def test_sizes_that_no_tensor_can_have_are_errors(sizes, message):
    session = LocalExecutor(filling())
    with pytest.raises(weebill.Error, match=f"node 'fill'.*({message})"):
        session.run({"n": sizes})
    assert session.arena_bytes < 300_000
    assert session.run({"n": [3, 2]})["y"].shape == (3, 2)


def test_an_output_of_a_fixed_size_is_read_from_the_grown_arena():
    session = weebill.Session(filling())
    for size in (1, 1, 900, 2):
        assert session.run({"n": np.array([size, size])})["fixed"].tolist() == [-size, -size]


def test_a_condition_on_the_size_is_checked():
    model = parse("[fold] y = Reshape(x, n)", {"x": (12,), "n": Input((2,), np.int64)})
    session, x = weebill.Session(model), np.zeros(12, np.float32)
    with pytest.raises(weebill.Error, match="node 'fold' cannot take these sizes"):
        session.run({"x": x, "n": [5, 2]})
    assert session.run({"x": x, "n": [6, 2]})["y"].shape == (6, 2)


def test_the_callers_arena_fails_says_its_need_and_then_serves(voice):
    session, runtime, feed = LocalExecutor(voice), binding.runtime(), speech_feed(pace=20, noise=0.5)
    expected = weebill.Session(voice).run(feed)["output"]

    def give_arena(size):
        memory = np.zeros(size + 64, np.uint8)
        start = ctypes.c_void_p(memory.ctypes.data + -memory.ctypes.data % 64)
        binding.check(runtime.wb_set_arena(session._handle, start, ctypes.c_size_t(size)))
        return memory

    run = session.bound(feed)
    arenas = [give_arena(session.arena_bytes)]
    assert runtime.wb_run(session._handle) == WB_ERROR_MEMORY
    assert f"an arena of {session.arena_bytes} bytes" in binding.text(runtime.wb_error_message())
    arenas.append(give_arena(session.arena_bytes))
    run()
    np.testing.assert_array_equal(binding.copy_of(session._outputs["output"]), expected)  # with the same noise


def test_firmware_refuses_by_name(cli):
    onnx.save(tiny_voice(), "voice.onnx")
    shapes = "--shape", "input=1,9", "--shape", "input_lengths=1"
    assert "the data decides" in cli.error("export", "voice.onnx", "--target", "cortex-m4", *shapes, "-o", "out")


def test_the_commands_take_it(cli):
    onnx.save(tiny_voice(), "voice.onnx")
    np.savez("feed.npz", **speech_feed(noise=0.5))
    assert "past the limit of 5" in cli.error("run", "voice.onnx", "feed.npz", "--max-size", 5)
    shapes = "--shape", "input=1,9", "--shape", "input_lengths=1"
    assert "set_count" in str(cli.json("inspect", "voice.onnx", *shapes, "--max-size", 5000)).lower()


def test_layers_are_fused_after_the_size():
    body = """s = Concat<axis=0>(head, n)  r = Resize(x, , , s)  a = Conv(r, expand)  b = Relu(a)
        c = Conv<group=96, pads=[1, 1, 1, 1]>(b, spatial)  y = Conv(c, project)"""
    constants = {"expand": weights(96, 16, 1, 1), "spatial": weights(96, 1, 3, 3) / 9, "project": weights(16, 96, 1, 1)}
    model = parse(body, {"x": (1, 16, 8, 8), "n": Input((2,), np.int64)}, constants | {"head": [1, 16]})
    session = LocalExecutor(model, 2, target="x86_64-linux")
    assert reader.read_packed(session.contents).fused_runs()
    for sizes in ([150, 90], [1, 1], [7, 200]):
        feed = {"x": weights(1, 16, 8, 8), "n": np.array(sizes)}
        assert_close(session.run(feed).values(), reference(model, feed))


def test_a_run_past_the_limit_leaves_the_state_as_it_was():
    body = "h_out = Add(h, n)  y = Range(zero, h_out, one)"
    scalar = Input((), np.int64)
    model = parse(body, {"h": scalar, "n": scalar}, {"zero": 0, "one": 1}, ["y", "h_out"])
    session = weebill.Session(weebill.compile(model, state={"h": "h_out"}, max_size=9000))
    assert len(session.run({"n": 3})["y"]) == 3
    with pytest.raises(weebill.Error, match="size of 9003"):
        session.run({"n": 9000})
    assert session.run({"n": 8000})["y"].tolist() == list(range(8003))


def test_a_size_of_0_is_proved_like_any_other():
    """It is also the value of a size that is not known yet. A damaged file need not have the compiler's conditions."""
    net, batch = Net(), dims.symbol("batch")
    x = net.expand(net.data(batch, 1), (batch, net.growing_size(net.data(dtype=np.int64))))
    graph = net.done(net.reduce("sum", net.slice(net.map("exp", x), 1, 1, x.shape[1] - 2), [1]))
    session = weebill.Session(weebill.compile(replace(graph, conditions=[])))
    assert session.run({"x0": np.zeros((1, 1)), "x1": 9000})["y0"].item() == 8998
    with pytest.raises(weebill.Error, match="negative size"):
        session.run({"x0": np.zeros((2, 1)), "x1": 0})


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_fewer_rows_than_the_capacity_may_take_larger_blocks(is_dynamic):
    s = Sketch(0)
    x, keeps = s.data(257, 41, dtype=np.uint8 if is_dynamic else np.float32), s.data(257, dtype=np.bool_)
    places, count = s.add_many(ops.NonZero(), keeps)
    rows = s.add(ops.Gather(0), x, s.trim(places, 0, count))
    if is_dynamic:
        rounding = s.constant(1e-4, np.float32), s.constant(3, np.uint8)
        graph = s.done(s.add(ops.DynamicDense(), rows, *rounding, s.codes(70, 41), s.random(70), s.random(70)))
    else:
        graph = s.done(s.conv(s.reshape(rows, (1, 1, *rows.shape)), 70, (1, 1)))
    session = LocalExecutor(graph, 1)
    planned = session.arena_bytes
    for kept in (257, 256, 190, 3, 0):
        feed = {"x0": s.values(x.shape, x.dtype), "x1": np.arange(257) < kept}
        assert_close(session.run(feed).values(), Evaluator(graph).run(feed).values())
    assert session.arena_bytes == planned or not is_dynamic

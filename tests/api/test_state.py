"""`state=`, `max_cache=` and `last=`, against onnxruntime with the state passed by hand."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support import tflite_models as tf
from support.decoder_models import POSITIONS, VOCABULARY, WIDTH, Peer, decoder, token_feed
from support.graph_equality import assert_same_graph
from support.onnx_models import Input, assert_close, parse, reference_session, weights

import weebill
from weebill import compiler
from weebill.backends.cpu import reader
from weebill.execution.local import LocalExecutor
from weebill.formats import text
from weebill.formats.importer import ReadOptions
from weebill.ir.graph.evaluate import Evaluator

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def small_capacities(monkeypatch):
    monkeypatch.setattr("weebill.program.lowering.state.FIRST_BYTES", 0)


@cache
def compiled(crosses=False, is_merged=False, **keywords):
    return weebill.compile(decoder(crosses, is_merged), state="auto", **keywords)


def turns(counts, batch=1, past=0):
    for count in counts:
        yield token_feed(RNG.integers(0, VOCABULARY, (batch, count)), past)
        past += count


def assert_follows(run, peer, feeds, rows=slice(None)):
    for feed in feeds:
        np.testing.assert_allclose(run(feed)["logits"], peer.logits(feed)[:, rows], 0, 2e-3, False, strict=True)


def largest_write(executor, feed):
    """In bytes, of the next run."""
    sizes = []
    with executor.hooked(lambda *seen: sizes.append(seen[3].contents.bytes)):
        executor.run(feed)
    return max(sizes)


@pytest.mark.parametrize("keywords", [{}, {"is_merged": True}, {"optimize": "memory"}], ids=str)
def test_a_cache_grows_past_its_capacities_and_starts_again(keywords):
    session = weebill.Session(compiled(**keywords), 2)
    assert [*session.inputs, *session.outputs] == ["input_ids", "attention_mask", "position_ids", "logits"]
    for batch, counts in ((2, [62, 1, 1, 1, 70, 1]), (1, [1, 3, 1])):
        assert session.cache_length == 0
        assert_follows(session.run, Peer(decoder()), turns(counts, batch))
        assert session.cache_length == sum(counts)
        session.reset()


@pytest.mark.parametrize("is_merged", [False, True])
def test_a_step_writes_only_its_own_position(is_merged):
    executor = LocalExecutor(compiled(is_merged=is_merged))
    prompt, step = turns([40, 1])
    executor.run(prompt)
    largest = largest_write(executor, step)
    assert largest < 4 * 40 * WIDTH


def test_attention_that_is_not_fused_reads_the_cache_too(monkeypatch):
    monkeypatch.setattr(compiler, "_runtime_passes", lambda _: [])
    executor = LocalExecutor(decoder(), state="auto")
    assert_follows(executor.run, Peer(decoder()), turns([63, 1, 1, 5]))
    assert "softmax" in {step.operation for step in executor.steps()}


def test_the_explicit_form_starts_from_an_empty_cache():
    session, peer = weebill.Session(decoder()), Peer(decoder())
    held = {name: np.zeros((1, 2, 0, 4), np.float32) for name in session.inputs if "past" in name}
    assert session.cache_length is None
    for feed in turns([5, 1, 1]):
        outputs = session.run(feed | held)
        held = {name: outputs[name.replace("past_key_values", "present")] for name in held}
        assert_follows(lambda _, outputs=outputs: outputs, peer, [feed])
        assert_close(held.values(), map(peer.cache.get, held))


def test_a_failed_run_leaves_the_cache_as_it_was():
    session, peer = weebill.Session(compiled(max_cache=70)), Peer(decoder())
    assert_follows(session.run, peer, turns([60]))
    late = token_feed([1] * 9, 60)
    for feed, message in (
        (token_feed([1] * 11, 60), "limit of 70 positions.*--max-cache"),
        (late | {"position_ids": late["position_ids"] + POSITIONS}, "out of range"),
        (token_feed([1], 30), "must equal axis 1 of input 'attention_mask'.*the cache's length"),
        (token_feed([[1], [2]], 60), "axis 0 of state 'past_key_values.0.key': reset"),
    ):
        with pytest.raises(weebill.Error, match=message):
            session.run(feed)
        assert session.cache_length == 60
    assert_follows(session.run, peer, turns([9, 1], past=60))
    session.reset()
    with pytest.raises(weebill.Error, match=r"axis 1 of input 'attention_mask' must equal past \+ sequence, where"):
        session.run(token_feed([1], 40))


def test_a_cache_can_be_cut_back():
    session, peer = weebill.Session(compiled()), Peer(decoder())
    assert_follows(session.run, peer, turns([10]))
    session.run(token_feed([3] * 100, 10))
    for length in (111, -1, 1.5):
        with pytest.raises(weebill.Error, match=r"cannot be cut to 111|whole number"):
            session.truncate_cache(length)
    session.truncate_cache(10)
    assert_follows(session.run, peer, turns([2, 1], past=10))


def test_asking_for_outputs_in_turn_is_one_run():
    session, peer = weebill.Session(compiled(outputs=("logits", "x1"))), Peer(decoder())
    for feed in turns([3, 1]):
        assert session.run(feed, ["x1"])["x1"].shape == (*feed["input_ids"].shape, WIDTH)
        assert_follows(lambda feed: session.run(feed, ["logits"]), peer, [feed])
    assert session.cache_length == 4


@pytest.mark.parametrize("last", [(), ("logits",)])
def test_cross_attention_is_computed_once(last):
    executor = LocalExecutor(compiled(crosses=True, is_merged=True, last=last))
    assert list(executor.inputs) == ["input_ids", "encoder_hidden_states"]
    for frames in (50, 7):
        heard = {"encoder_hidden_states": weights(1, frames, WIDTH)}
        feeds = [{"input_ids": feed["input_ids"], **heard} for feed in turns([3, 1, 1, 2])]
        executor.reset()
        assert_follows(executor.run, Peer(decoder(True, True)), feeds, slice(-1 if last else 0, None))
        largest = largest_write(executor, feeds[1])
        assert largest < 4 * 50 * WIDTH
        assert executor.run(feeds[1])["a0_2"].shape == (1, 2, 1, 9)


def test_the_last_position_alone_is_computed():
    whole, last = LocalExecutor(compiled()), LocalExecutor(compiled(last=("logits",)))
    assert_follows(last.run, Peer(decoder()), turns([1, 20], batch=2), slice(-1, None))
    for feed in turns([1, 20], batch=2):
        whole.run(feed)
    saved = sum(step.multiply_adds for step in whole.steps()) - sum(step.multiply_adds for step in last.steps())
    assert saved == 2 * 19 * WIDTH * (VOCABULARY + 2 * WIDTH + 2 * 21)  # the queries, and their 21 keys and values


def test_the_last_position_is_found_in_merged_rows_and_after_a_mean_of_all():
    body = """mean = ReduceMean(x, one)  centred = Sub(x, mean)  flat = Reshape(centred, rows)  dense = Gemm(flat, w)
        shape = Shape(x)  y = Reshape(dense, shape)"""
    model = parse(body, {"x": ("n", "t", 4)}, {"one": [1], "rows": [-1, 4], "w": weights(4, 4)})
    executor, feed = LocalExecutor(model, last=["y"]), {"x": weights(3, 5, 4)}
    assert_close(executor.run(feed).values(), [reference_session(model).run(None, feed)[0][:, -1:]])
    assert sum(step.multiply_adds for step in executor.steps()) == 3 * 4 * 4
    with pytest.raises(weebill.Error):
        executor.run({"x": weights(3, 0, 4)})


def test_text_and_numpy_keep_a_cache(tmp_path):
    graph = compiler.read(decoder(), ReadOptions(state="auto", max_cache=99))
    text.write(graph, tmp_path / "m.wbt")
    assert ": float32[batch, 2, past, 4] grows along 2 up to 99" in (tmp_path / "m.wbt").read_text()
    assert_same_graph(*(replace(g, conditions=[]) for g in (text.read(tmp_path / "m.wbt", ReadOptions()), graph)))
    pinned = weebill.compile(
        graph, shapes={"input_ids": [1, "n"], "attention_mask": [1, "m"], "position_ids": [1, "n"]}
    )
    for run in (Evaluator(graph).run, weebill.Session(tmp_path / "m.wbt").run, weebill.Session(pinned).run):
        assert_follows(run, Peer(decoder()), turns([4, 1]))


@pytest.mark.parametrize(
    "line, message",
    [
        ("state k: float32[m, 2]", "an input to give the size 'm'"),
        ("state k: float32[m, 2] grows along 2 up to 9", "an axis below 2"),
        ("state k: float32[m, 2] grows along 1 up to 9", "a name for the size that grows"),
        ("state k: float32[m] grows along 0 up to 0", "a limit from 1"),
    ],
)
def test_wrong_states_in_text(line, message, tmp_path):
    (tmp_path / "m.wbt").write_text(f"weebill 1\ninput x: float32[n]\n{line}\noutput x\n")
    with pytest.raises(weebill.Error, match=f"line 3: .*{message}"):
        weebill.compile(tmp_path / "m.wbt")


def recurrent(before="h", after="h_out", batch=None):
    model = parse("a = MatMul(x, w) s = Add(a, h) new = Tanh(s) y = MatMul(new, w)", {}, {"w": weights(8, 8)})
    named = parse("", {"x": (batch, 8), before: (batch, 8)}, outputs=["y", after])
    named.graph.initializer.extend(model.graph.initializer)
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [{"h": before, "new": after}.get(name, name) for name in names]
        named.graph.node.append(node)
    return named


def assert_carries(run, model, pairs, feeds, first, **tolerance):
    peer, held = reference_session(model), dict(first)
    for feed in feeds:
        expected = dict(zip([y.name for y in peer.get_outputs()], peer.run(None, feed | held), strict=True))
        held = {name: expected.pop(after) for name, after in pairs.items()}
        outputs = run(feed)
        assert outputs.keys() == expected.keys()
        for name, y in outputs.items():
            np.testing.assert_allclose(y, expected[name], 0, tolerance.get("atol", 1e-4), False, strict=True)


NAMES = "h h_out, h0 hn, h_0 h_n, c cn, state stateN, past_k present_k, in1 out1, input_3 tf_op_layer_stack_2"


@pytest.mark.parametrize("before, after", [pair.split() for pair in NAMES.split(",")])
def test_usual_names_pair_and_a_free_batch_starts_as_zeros(before, after):
    model = recurrent(before, after)
    session = weebill.Session(weebill.compile(model, state="auto"))
    for batch in (3, 1, 1):
        feeds = [{"x": weights(batch, 8) * step} for step in (1, 2, -1)]
        assert_carries(session.run, model, {before: after}, feeds, {before: np.zeros((batch, 8), np.float32)})
        session.reset()


def test_names_decide_between_states_of_one_shape():
    inputs = {"audio_in": (2,), "raw_inputs/init_c": (2,), "conv_cache": (2,)}
    body = 'conv_cache_out = Add(audio_in, conv_cache) "raw_outputs/c" = Neg(audio_in) audio_out = Abs(audio_in)'
    model = parse(body, inputs, outputs=["audio_out", "conv_cache_out", "raw_outputs/c"])
    states = compiler.read(model, ReadOptions(state="auto")).states
    assert [(s.current.name, s.next.name) for s in states] == [
        *zip(list(inputs)[1:], ["raw_outputs/c", "conv_cache_out"], strict=True)
    ]


TWO = parse("y = Add(a, b) z = Mul(a, x) v = Neg(b)", {"x": (2,), "a": (2,), "b": (2,)}, outputs=["y", "z", "v"])
GROWS = parse("z = Concat<axis=0>(h, x) y = ReduceSum(z)", {"x": (2,), "h": (3,)}, outputs=["y", "z"])


@pytest.mark.parametrize(
    "model, keywords, message",
    [
        (TWO, {"state": "auto"}, "'a' with 'y' or 'z' or 'v'.*--state b=v"),
        (GROWS, {"state": "auto"}, "No output has the type and shape"),
        (TWO, {"state": {"c": "y"}}, "no input named 'c'"),
        (TWO, {"state": {"a": "w"}}, "no output named 'w'"),
        (TWO, {"state": ["a"]}, 'must be "auto" or a dict'),
        (TWO, {"state": {"a": "y", "b": "z", "x": "v"}}, "every output is state"),
        (GROWS, {"state": {"h": "z"}}, r"output 'z', float32\[5\], cannot be the next value of input h"),
        (parse("y = Neg(x) z = Neg(h)", {"x": (2,), "h": ("n",)}, outputs="yz"), {"state": {"h": "z"}}, "--shape h=1"),
        (TWO, {"max_cache": 5}, "the model keeps none"),
        (TWO, {"max_cache": 0}, "whole number from 1"),
        (TWO, {"last": ["y"]}, r"'y' is \[2\]"),
        (TWO, {"last": ["logits"]}, "no output named 'logits'"),
        (decoder(), {"state": "auto", "last": ["present.0.key"]}, "'present.0.key' is state"),
        (decoder(), {"state": "auto", "target": "cortex-m4"}, "grows, and a microcontroller needs fixed sizes"),
    ],
)
def test_wrong_requests(model, keywords, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(model, **keywords)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("start", [-5, 0])
def test_a_window_slides_or_grows(dtype, start):
    body = "all = Concat<axis=1>(past, x) y = ReduceMax(all, axis) present = Slice(all, start, end, axis)"
    inputs = {"x": Input((2, "n", 3), dtype), "past": Input((2, "m", 3), dtype)}
    model = parse(body, inputs, {"axis": [1], "start": [start], "end": [2**62]}, ["y", "present"])
    for output in model.graph.output:
        output.type.tensor_type.elem_type = model.graph.input[0].type.tensor_type.elem_type
    session = weebill.Session(weebill.compile(model, state={"past": "present"}))
    feeds = [{"x": RNG.normal(size=(2, count, 3)).astype(dtype)} for count in (2, 1, 70, 1, 1, 0, 2, 1, 1, 1)]
    assert_carries(session.run, model, {"past": "present"}, feeds, {"past": np.zeros((2, 0, 3), dtype)})
    assert session.cache_length == (5 if start else 80)
    if start:
        with pytest.raises(weebill.Error, match="can only be reset"):
            session.truncate_cache(2)
    else:
        session.truncate_cache(2)


@pytest.mark.parametrize("fails_later", [False, True])
def test_a_scatter_is_in_place_unless_a_later_step_can_fail(fails_later):
    body = "cache_out = ScatterND(cache, at, x) sums = ReduceSum(cache_out, one) "
    body += "y = Gather(sums, row)" if fails_later else "y = Neg(sums)"
    inputs = {"x": (2, 3), "at": Input((2, 1), np.int64), "row": Input((1,), np.int64), "cache": (50, 3)}
    model = parse(body, inputs, {"one": [1]}, ["y", "cache_out"])
    file = weebill.compile(model, state="auto")
    operations = reader.read_packed(bytes(file)).operations
    assert any(type(op).__name__ == "Copy" and 150 in op.output.shape for op in operations) == fails_later
    session = weebill.Session(file)

    def feed(*rows, row=4):
        return {"x": weights(2, 3), "at": np.array(rows)[:, None], "row": np.array([row])}

    for bad in [feed(4, 50), *[feed(4, 5, row=50)] * fails_later]:
        with pytest.raises(weebill.Error, match="index 50 is out of range"):
            session.run(bad)
    first = {"cache": np.zeros((50, 3), np.float32)}
    assert_carries(session.run, model, {"cache": "cache_out"}, [feed(0, 1), feed(-1, 4)], first)


def test_tflite_pairs_by_the_names_in_its_signature_and_updates_in_place(tmp_path):
    x, position = tf.Tensor((1, 1, 4)), tf.Tensor((3,), "int32")
    updates = [tf.Op("DYNAMIC_UPDATE_SLICE", [tf.Tensor((1, 9, 4)), x, position], tf.Tensor((1, 9, 4))) for _ in "kv"]
    difference = tf.Op("SUB", [update.outputs[0] for update in updates])
    caches, results = (
        [ends[0] for ends in side] for side in zip(*((u.inputs, u.outputs) for u in updates), strict=True)
    )
    total = tf.Op("ADD", [difference.outputs[0], results[0]])
    graph = tf.Subgraph(
        *updates, difference, total, inputs=[x, position, *caches], outputs=[*results[::-1], *total.outputs]
    )

    def sign(packed):
        def ends(names, indices):
            return [tf._table("TensorMap", name=n, tensorIndex=i) for n, i in zip(names.split(), indices, strict=True)]

        main = packed.subgraphs[0]
        inputs, outputs = (
            ends("x at kv_cache_k_0 kv_cache_v_0", main.inputs),
            ends("kv_cache_v_0 kv_cache_k_0 y", main.outputs),
        )
        packed.signatureDefs = [tf._table("SignatureDef", signatureKey="decode", inputs=inputs, outputs=outputs)]

    (tmp_path / "m.tflite").write_bytes(tf.pack(graph, sign))
    executor, expected = LocalExecutor(tmp_path / "m.tflite", state="auto"), np.zeros((1, 9, 4), np.float32)
    for at in (0, 5, 2):
        expected[0, at] = at + 1
        (y,) = executor.run({"t0": expected[:, at : at + 1], "t1": np.int32([0, at, 0])}).values()
        np.testing.assert_array_equal(y, expected)
    assert "copy" not in {step.operation for step in executor.steps()}


def test_each_network_has_its_own_state():
    model = recurrent(batch=1)
    file = weebill.compile({"kept": {"model": model, "state": {"h": "h_out"}}, "passed": model})
    assert [list(weebill.Session(file, network=name).inputs) for name in ("kept", "passed")] == [["x"], ["x", "h"]]


def test_bench_and_compare_start_from_an_empty_cache():
    (feed,) = turns([6])
    for layers in (False, True):
        assert weebill.bench(compiled(max_cache=70), feed, repeat=20, layers=layers).runs == 20
    for keywords in ({}, {"last": ["logits"]}):
        assert weebill.compare(decoder(), feed=feed, state="auto", **keywords).first_difference is None


@pytest.mark.parametrize("length", [1400, "m"])
def test_a_large_window_slides_in_place(length):
    body = "all = Concat<axis=1>(past, x) y = ReduceSum(all, axis) present = Slice(all, start, end, axis)"
    constants = {"axis": [1], "start": [-1400], "end": [2**62]}
    model = parse(body, {"x": (2, "n", 6), "past": (2, length, 6)}, constants, ["y", "present"])
    executor = LocalExecutor(model, state={"past": "present"})
    feeds = [{"x": RNG.integers(-9, 9, (2, count, 6)).astype(np.float32)} for count in (1399, 255, 1, 1, 700, 0, 3, 3)]
    first = {"past": np.zeros((2, 0 if length == "m" else length, 6), np.float32)}

    for _ in range(2):
        assert_carries(executor.run, model, {"past": "present"}, feeds, first)
        largest = largest_write(executor, feeds[-1])
        assert largest == feeds[-1]["x"].nbytes
        executor.reset()


def test_large_outputs_are_new_arrays_in_each_run():
    body = "y = Neg(x) same = Identity(y) part = Slice(y, start, end) places = NonZero(x)"
    model = parse(body, {"x": ("n",)}, {"start": [3], "end": [9]}, ["y", "same", "part", "places"])
    session, feeds = (
        weebill.Session(model),
        [{"x": weights(size).clip(0) * sign} for size in (40000, 50000) for sign in (1, -2)],
    )
    runs = [session.run(feed) for feed in feeds] + [session.run(feeds[-1], ["part"])]
    assert not np.shares_memory(runs[0]["y"], runs[0]["same"])
    for feed, outputs in zip(feeds, runs, strict=False):
        assert_close(outputs.values(), reference_session(model).run(None, feed))
    assert_close([runs[-1]["part"]], [runs[-2]["part"]])

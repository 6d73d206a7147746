"""Free sizes, partial runs, state and metadata, as a Session shows them."""

import itertools
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.graph_models import Net
from support.onnx_models import parse, weights

import weebill
from weebill.ir import ops
from weebill.ir.graph import TensorType, dims
from weebill.ir.ops import subgraphs

H, W = dims.symbol("h"), dims.symbol("w")


def test_a_compiled_file_runs_without_the_compiler(tmp_path):
    weebill.compile(parse("y = Neg(x)", {"x": (1,)})).save(tmp_path / "m.wb")
    script = "import sys, weebill; weebill.Session(sys.argv[1]).run({'x': [1.0]}); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "m.wb"], check=True, capture_output=True, text=True)
    loaded = {name.split(".")[1] for name in done.stdout.split() if name.startswith("weebill.")}
    assert "session" in loaded
    assert loaded.isdisjoint({"compiler", "formats", "graph", "ops", "passes", "program"})
    assert "onnx" not in done.stdout.split()


def test_metadata_is_the_source_models():
    model, notes = parse("y = Neg(x)", {"x": (1,)}), {"": "no key", "names": "{0: 'é'}", "empty": ""}
    onnx.helper.set_model_props(model, notes)
    assert weebill.Session(model).metadata == notes


def test_inputs_may_be_read_only_or_strided():
    session, x = weebill.Session(parse("y = Neg(x)", {"x": (2,)})), np.float32([1, 2, 3, 4])
    for given in (x[::2], np.frombuffer(x[::2].tobytes(), np.float32)):
        assert session.run({"x": given})["y"].tolist() == [-1, -3]


@pytest.mark.parametrize(
    "keywords", [{"threads": "2"}, {"threads": 0}, {"backend": np.ones(2)}, {"network": 3}, {"custom_operators": [1]}]
)
def test_a_wrong_keyword_is_an_error(keywords):
    with pytest.raises(weebill.Error):
        weebill.Session(parse("y = Neg(x)", {"x": (1,)}), **keywords)


@pytest.mark.parametrize("outputs", [3, ["z"], [["y"]], b"y"])
def test_wrong_outputs_are_an_error(outputs):
    with pytest.raises(weebill.Error, match="no output named"):
        weebill.Session(parse("y = Neg(x)", {"x": (1,)})).run({"x": [1.0]}, outputs)


def pyramid(net, x, **halving):
    levels = [x]
    for _ in range(5):
        levels.append(net.pool(levels[-1], **halving))
    y = levels.pop()
    for skip in reversed(levels[halving.get("pad", 0) * 3 :]):
        y = net.map("add", net.upsample(y), skip)
    return y


HEIGHT, WIDTH = "height (axis 1 of input 'x0')", "width (axis 2 of input 'x0')"
RULES = {
    "multiple": (pyramid, (48, 64), (64, 32), f"{HEIGHT} must be a multiple of 32"),
    "rounded_up": (
        lambda net, x: pyramid(net, x, size=3, pad=1),
        (32, 40),
        (25, 64),
        f"{WIDTH} must be a multiple of 32, or up to 7 less",
    ),
    "least": (
        lambda net, x: net.conv(net.conv(x, 2, pad=0), 2, (5, 5), pad=0),
        (2, 9),
        (7, 7),
        f"{HEIGHT} must be at least 7",
    ),
    "most": (
        lambda net, x: net.map("add", x, net.slice(net.random(512, 2), 0, 0, W)),
        (1, 513),
        (1, 512),
        "axis 2 of input 'x0' must be at most 512",
    ),
    "exactly": (lambda net, x: net.reshape(x, (H, 10)), (3, 4), (3, 5), "axis 2 of input 'x0' must be 5"),
    "square": (
        lambda net, x: net.map("add", x, net.transpose(x, (0, 2, 1, 3))),
        (3, 4),
        (4, 4),
        "axis 1 of input 'x0' must equal axis 2 of input 'x0', unless one of them is 1",
    ),
    "area": (
        lambda net, x: net.reshape(x, (24,)),
        (3, 3),
        (2, 6),
        "2*h*w must equal 24, where h is axis 1 of input 'x0' and w is axis 2 of input 'x0'",
    ),
}


@pytest.mark.parametrize(("build", "bad", "good", "rule"), RULES.values(), ids=RULES)
def test_a_wrong_size_names_the_rule_and_leaves_the_session_usable(build, bad, good, rule):
    net = Net()
    net.source = "the_node"
    session = weebill.Session(net.done(build(net, net.data(1, H, W, 2))), threads=1)
    answers = []
    for _ in range(2):
        with pytest.raises(weebill.Error) as caught:
            session.run({"x0": weights(1, *bad, 2)})
        assert str(caught.value) == f"node 'the_node' cannot take these sizes: {rule}"
        answers.append(session.run({"x0": weights(1, *good, 2)})["y0"])
    assert np.array_equal(*answers)


def cascade():
    """Three heads on one stem. Each stage reports that it ran."""
    net, ran = Net(), []

    def stage(name, x):
        return net.add(ops.Custom("stage", (TensorType(x.dtype, x.shape),), name), x)

    def report(name, x):
        ran.append(name)
        return x + 1

    stem = stage("stem", net.data(W))
    deep = stage("deep", net.map("mul", stem, 2))
    (looped,) = subgraphs.scan(net, 3, [deep], lambda b, trip, carried: [b.map("add", carried[0], stem)])
    places, count = net.add_many(ops.NonZero(), net.map("less", 2, stage("filter", stem)))
    graph = net.done(stage("early", net.map("neg", stem)), looped, net.map("neg", net.trim(places, 0, count)))
    return weebill.Session(graph, threads=1, custom_operators={"stage": report}), ran


@pytest.mark.parametrize("order", list(itertools.permutations(["y0", "y1", "y2"])), ids="".join)
def test_a_cascade_runs_each_stage_once_and_only_when_needed(order):
    (session, ran), heads = cascade(), {"y0": "early", "y1": "deep", "y2": "filter"}
    for x in (np.float32([1, -1, 2]), np.linspace(-5, 5, 200, dtype=np.float32)):
        expected = {"y0": -(x + 1) + 1, "y1": 5 * (x + 1) + 1, "y2": -np.flatnonzero(x > 0)}
        ran.clear()
        for asked, name in enumerate(order, 1):
            (y,) = session.run({"x0": x}, [name]).values()
            np.testing.assert_allclose(y, expected[name], 1e-5, 1e-5, equal_nan=False)
            assert ran == ["stem", *map(heads.get, order[:asked])]


def test_a_changed_input_starts_a_cascade_again():
    (session, ran), x = cascade(), np.float32([1, 2])
    session.run({"x0": x}, ["y0"])
    x += 1
    assert session.run({"x0": x}, ["y1"])["y1"].tolist() == [16, 21]
    assert ran == ["stem", "early", "stem", "deep"]


def test_state_outlives_runs_and_resizes_until_a_reset():
    net = Net()
    total = net.state("total", np.float32([10]))
    total.next = net.map("add", total.current, net.reduce("sum", net.data(W), [0]))
    session = weebill.Session(net.done(total.next))
    assert [session.run({"x0": np.ones(n)})["y0"].item() for n in (1, 500, 2)] == [11, 511, 513]
    session.reset()
    assert session.run({"x0": np.ones(2)})["y0"].item() == 12


@pytest.mark.parametrize("size", [3, "n"])
def test_repeated_small_runs_give_new_arrays_and_check_each_feed(size):
    session = weebill.Session(parse("y = Sub(a, b)", {"a": (size,), "b": (size,)}, outputs=("y", "a")))
    feeds = [{"a": np.float32([n, 2, 3]), "b": np.float32([1, n, 1])} for n in range(6)]
    feeds[3]["b"] = feeds[3]["b"].astype(np.float64)
    if size == "n":
        feeds[4] = {name: x[:2] for name, x in feeds[4].items()}
    results = [session.run(feed) for feed in feeds]
    assert session.run(feeds[0], ["y"])["y"].tolist() == [-1, 2, 2]
    results += [session.run(feed) for feed in feeds]
    for feed, result in zip(feeds * 2, results, strict=True):
        assert (result["y"].tolist(), result["a"].tolist()) == ((feed["a"] - feed["b"]).tolist(), feed["a"].tolist())
    for wrong in ({"b": np.ones((3, 1), np.float32)}, {"b": np.ones(3, np.int32)}, {"c": np.ones(3, np.float32)}):
        with pytest.raises(weebill.Error):
            session.run({"a": feeds[0]["a"]} | wrong)

"""The random operators: their generator, their distributions and their seeds."""

import math
import subprocess

import numpy as np
import onnx
import pytest
from support.deployment import host_runner
from support.instruction_sets import host_isas, session_of
from support.onnx_models import floats, load, parse
from support.running import run_in_turn
from support.speech_models import speech_feed, tiny_voice

import weebill
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops.random import philox

COUNT = 40_001  # enough for several threads, and no whole number of blocks
X = {"x": floats(0)}


def drawing(body, outputs=("y",), **constants):
    return parse(body, {"x": (1,)}, constants, outputs)


def drawn(body, **constants):
    return run_in_turn(load(drawing(body, **constants)), [X])[0]["y"]


# From the file kat_vectors of Random123, by the generator's authors.
@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [
        ([0] * 4, [0] * 2, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([2**32 - 1] * 4, [2**32 - 1] * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            [0xA4093822, 0x299F31D0],
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_generator_is_philox(counter, key, words):
    assert philox(counter, key).tolist() == words


def test_every_processor_and_thread_count_draws_what_numpy_does():
    graph, seed = load(drawing(f"y = RandomUniform<shape=[{COUNT}]>()")), 2**63 + 5
    meaning, model = Evaluator(graph), bytes(weebill.compile(graph))
    meaning.draw.seed = seed
    expected = [meaning.run(X)["y"] for _ in range(2)]
    for isa in host_isas():
        for threads in (1, 3):
            session = session_of(model, isa, threads)
            session.set_seed(seed)
            np.testing.assert_array_equal([session.run(X)["y"] for _ in range(2)], expected)


def largest_gap(samples, distribution):
    """Kolmogorov's statistic, scaled: a true sample passes 1.95 once in a thousand times."""
    return np.abs(distribution(np.sort(samples)) - np.linspace(0, 1, len(samples))).max() * len(samples) ** 0.5


def test_uniform_numbers_are_uniform():
    y = drawn(f"y = RandomUniform<shape=[{COUNT}], low=-2.0, high=6.0, dtype=11>()")
    assert y.dtype == np.float64 and largest_gap(y, lambda x: (x + 2) / 8) < 1.95


def test_normal_numbers_are_normal():
    y = drawn("y = RandomNormalLike<mean=3.0, scale=0.5>(like)", like=np.zeros((COUNT, 1), np.float32))
    erf = np.vectorize(math.erf)
    assert y.shape == (COUNT, 1) and largest_gap(y[:, 0], lambda x: (1 + erf((x - 3) / 0.5 / 2**0.5)) / 2) < 1.95


def test_bernoulli_and_multinomial_follow_their_probabilities():
    chances = floats(0, 0.1, 0.6, 0.3, 0)
    coins = drawn("y = Bernoulli<dtype=9>(p)", p=np.tile([*chances, 1], (COUNT, 1)))
    np.testing.assert_allclose(coins.mean(0), [*chances, 1], rtol=0.05)
    with np.errstate(divide="ignore"):
        logits = np.log([chances, chances[::-1]]) + 500
    classes = drawn(f"y = Multinomial<sample_size={COUNT}, dtype=7>(logits)", logits=logits)
    for row, expected in zip(classes, (chances, chances[::-1]), strict=True):
        np.testing.assert_allclose(np.bincount(row, minlength=5) / COUNT, expected, rtol=0.05)


def test_runs_differ_and_a_seed_repeats_them():
    model = weebill.compile(drawing("y = RandomNormal<shape=[8]>()"))

    def runs(session):
        return [tuple(session.run(X)["y"]) for _ in range(3)]

    session = weebill.Session(model, seed=7)
    first = runs(session)
    assert len({*first, *runs(session), *runs(weebill.Session(model))}) == 9
    session.set_seed(7)
    assert runs(session) == first
    for wrong in (-1, 2**64, 0.5, None):
        with pytest.raises(weebill.Error, match="seed must be a whole number"):
            session.set_seed(wrong)


def test_a_nodes_own_seed_stands_for_the_sessions():
    body = " ".join(
        f"{y} = RandomUniform<shape=[8], seed={seed}>()" for y, seed in zip("abc", (0.0, 0.0, 0.5), strict=True)
    )
    model = weebill.compile(drawing(body, "abc"))
    session = weebill.Session(model)
    first, second, elsewhere = session.run(X), session.run(X), weebill.Session(model, seed=9).run(X)
    assert (first["a"] == first["b"]).all() and (first["a"] == elsewhere["a"]).all()
    assert (first["a"] != first["c"]).all() and (first["a"] != second["a"]).all()


def test_equal_nodes_are_not_merged_and_none_becomes_a_constant():
    body = "a = RandomUniform<shape=[1]>()  b = RandomUniform<shape=[1]>()  y = Sub(a, b)"
    assert drawn(body) != 0
    body = "u = RandomUniform<shape=[1], high=1000.0>()  n = Cast<to=7>(u)  y = ConstantOfShape(n)"
    assert len({len(outputs["y"]) for outputs in run_in_turn(load(drawing(body)), [X] * 3)}) == 3


def test_each_trip_of_a_loop_draws_anew():
    body = """y = Loop(trips, ) <body = a (int64 i, bool go) => (on, row) {
        row = RandomUniform<shape=[3]>()  on = Identity(go) }>"""
    assert len(np.unique(drawn(body, trips=5))) == 15


@pytest.mark.parametrize("against", [None, "numpy"])
def test_compare_gives_both_sides_the_same_noise(against):
    report = weebill.compare(tiny_voice(), feed=speech_feed(noise=0.5), against=against)
    assert report.first_difference is None
    assert ("NumPy" if against else "onnxruntime") in report.reference


def test_compare_turns_to_numpy_for_noise_in_a_branch():
    body = """c = Less(x, two)  y = If(c) <then_branch = a () => (t) { t = RandomNormalLike(x) },
        else_branch = b () => (e) { e = Neg(x) }>"""
    model = drawing(body, two=floats(2))
    report = weebill.compare(model, feed=X)
    assert report.first_difference is None and "NumPy" in report.reference
    with pytest.raises(weebill.Error, match="other random numbers"):
        weebill.compare(model, feed=X, against="runtime")


def test_run_and_wb_run_take_a_seed(cli):
    model = drawing("y = RandomUniform<shape=[8]>()")
    onnx.save(model, "m.onnx")
    weebill.compile(model).save("m.wb")
    np.save("x.npy", X["x"])
    cli.text("run", "m.onnx", "x.npy", "--seed", 3, "-o", "first")
    subprocess.run([host_runner(), "m.wb", "x.npy", "--seed", "3", "-o", "second"], check=True, capture_output=True)
    expected = weebill.Session(model, seed=3).run(X)["y"]
    np.testing.assert_array_equal([np.load("first/0.npy"), np.load("second/0.npy")], [expected] * 2)

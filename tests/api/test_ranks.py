"""Inputs whose rank each feed chooses."""

import gc

import numpy as np
import onnxruntime
import pytest
from support.onnx_models import Input, parse, weights

import weebill

ANY = Input(None)
LAYER = "p = MatMul(x, w)\n s = Softmax(p)\n t = Transpose(s)\n y = Shape(t)"
SHAPES = {"x": [(64,), ("n", 64), ("b", "n", 64)]}


def layer():
    return parse(LAYER, {"x": ANY}, {"w": weights(64, 512)}, outputs=("t", "y"))


def assert_agrees(session, model, feed):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for found, wanted in zip(session.run(feed).values(), expected, strict=True):
        assert found.shape == wanted.shape
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-7, equal_nan=False)


def test_the_feed_picks_the_rank(tmp_path):
    weebill.compile(layer(), shapes=SHAPES).save(tmp_path / "m.wb")
    session = weebill.Session(tmp_path / "m.wb")
    assert session.inputs["x"].shape == (64,)
    for shape in [(3, 64), (64,), (64,), (2, 5, 64), (1, 64), (3, 64), (3, 64), (64,)]:
        assert_agrees(session, layer(), {"x": weights(*shape)})
        gc.collect()
    assert list(session.run({"x": weights(2, 64)}, outputs=["y"])["y"]) == [512, 2]
    assert weebill.Session(tmp_path / "m.wb", network="main:3").inputs["x"].shape == (None, None, 64)


def test_another_rank_follows_a_resize_of_the_first():
    session = weebill.Session(weebill.compile(layer(), shapes={"x": SHAPES["x"][1:]}))
    for shape in [(3, 64), (2, 5, 64)]:
        assert_agrees(session, layer(), {"x": weights(*shape)})


def test_the_ranks_share_their_weights():
    one, three = (len(bytes(weebill.compile(layer(), shapes=shapes))) for shapes in ({"x": (64,)}, SHAPES))
    assert three < 1.1 * one


def test_another_rank_is_refused_and_the_session_goes_on():
    session = weebill.Session(weebill.compile(layer(), shapes=SHAPES))
    with pytest.raises(weebill.Error, match=r"ranks of 'x' must be \[1\] or \[2\] or \[3\], not \[4\]"):
        session.run({"x": weights(1, 1, 1, 64)})
    with pytest.raises(weebill.Error, match=r"must have shape \[any, 64\], not \[2, 63\]"):
        session.run({"x": weights(2, 63)})
    with pytest.raises(weebill.Error, match="takes 'x', but was given 'z'"):
        session.run({"z": weights(2, 64)})
    assert_agrees(session, layer(), {"x": weights(2, 64)})


def test_several_inputs_get_the_combinations_that_the_model_takes():
    model = parse("y = Concat<axis = 0>(a, b)", {"a": ANY, "b": ANY})
    shapes = {"a": [("i",), ("i", 3)], "b": [("j", 3), ("j",)]}
    session = weebill.Session(weebill.compile({"join": model}, shapes=shapes))
    assert_agrees(session, model, {"a": weights(2, 3), "b": weights(4, 3)})
    assert_agrees(session, model, {"a": weights(2), "b": weights(4)})
    with pytest.raises(weebill.Error, match=r"must be \[1, 1\] or \[2, 2\], not \[1, 2\]"):
        session.run({"a": weights(3), "b": weights(4, 3)})


def test_the_seed_reaches_every_rank():
    model = parse("y = RandomUniformLike(x)", {"x": ANY})
    session = weebill.Session(weebill.compile(model, shapes={"x": [("n",), ("h", "w")]}), seed=5)

    def draw():
        return session.run({"x": weights(2, 8)})["y"]

    first, second = draw(), draw()
    session.set_seed(5)
    assert np.array_equal(draw(), first) and not np.array_equal(first, second)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"shapes": {"x": [(64,), ("n",)]}}, "have the same rank"),
        ({"shapes": {"x": [(64,), (64, 3)]}}, r"with input 'x' as \[64, 3\]: node"),
        ({"shapes": {"z": [(64,), (3, 64)], "x": (64,)}}, "no input named 'z'"),
        ({"shapes": SHAPES, "state": "auto"}, "state needs one shape for each input"),
        ({"shapes": dict.fromkeys("xyz", SHAPES["x"])}, "over 16 combinations"),
    ],
)
def test_bad_alternatives(keywords, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(layer(), **keywords)


def test_the_commands(cli, save_model):
    model = save_model("y = Transpose(x)", {"x": ANY})
    cli.text("compile", model, "--shape", "x=n", "--shape", "x=h,w", "-o", "m.wb")
    for shape in [(4,), (2, 3)]:
        np.save("x.npy", weights(*shape))
        assert cli.json("run", "m.wb", "x.npy")["outputs"][0]["shape"] == list(shape[::-1])
    assert cli.json("bench", "m.wb", "x.npy", "--network", "main:2", "--repeat", 1)["runs"] == 1
    assert "gives 'x' twice" in cli.error("run", model, "x.npy", "--shape", "x=n", "--shape", "x=h,w")

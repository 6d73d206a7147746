"""The sizes on an Input layer are a hint: programs get them by default, and any others run too."""

import numpy as np
import pytest
from support.ncnn_models import compare, noise, raw, run_ncnn, tagged, write

import weebill
from weebill.execution.feeds import sample_feed
from weebill.execution.local import LocalExecutor

CONVOLUTION = "Convolution conv 1 1 x c 0=2 1=3 5=1 6=54"
WEIGHTS = tagged(54) + raw(2)


def model(folder, hint="0=7 1=5 2=3", *more, weights=b""):
    return write(folder, [f"Input data 0 1 x {hint}", CONVOLUTION, *more], WEIGHTS + weights)


@pytest.mark.parametrize(
    ("hint", "shape"),
    [
        ("0=7 1=5 2=3", (3, 5, 7)),
        ("0=-1 1=5 2=3", (3, 5, None)),
        ("-23330=4,3,7,5,3", (3, 5, 7)),
        ("0=2 1=2 2=3", (3, None, None)),
        ("0=7 1=5 2=1", (3, None, None)),
        ("0=7 1=5", (3, None, None)),
    ],
)
def test_any_size_runs(tmp_path, hint, shape):
    path = model(tmp_path, hint)
    session = weebill.Session(path)
    assert session.inputs["x"].shape == shape
    for x in (noise(3, 5, 7), noise(3, 9, 4)):
        (expected,) = run_ncnn(path, {"x": x}, ["c"])
        np.testing.assert_allclose(session.run({"x": x})["c"], expected, atol=1e-5, equal_nan=False, strict=True)


@pytest.mark.parametrize(
    ("layer", "weights", "other"),
    [
        ("InnerProduct last 1 1 c y 0=2 2=60", tagged(60), None),
        ("Reshape last 1 1 c y 0=-1 1=3 2=2", b"", (3, 5, 12)),
        ("Pooling last 1 1 c y 0=1 4=1", b"", (3, 8, 12)),
        ("LayerNorm last 1 1 c y 0=5", raw(2, 5), (3, 9, 7)),
        ("LayerNorm last 1 1 c y 0=5 2=0", b"", (3, 9, 7)),
        ("Interp last 1 1 c y 0=2 1=2.0 2=1.05", b"", (3, 9, 7)),
    ],
    ids=["dense", "reshape", "pooling", "norm", "bare norm", "slight resize"],
)
def test_sizes_that_layers_depend_on_are_kept(tmp_path, layer, weights, other):
    path = model(tmp_path, "0=7 1=5 2=3", layer, weights=weights)
    for shape in filter(None, [(3, 5, 7), other]):
        compare(path, {"x": noise(*shape)}, shapes={})


def test_an_axis_that_the_hint_squeezes_away(tmp_path):
    path = model(tmp_path, "0=7 1=3 2=3", "Squeeze last 1 1 c y 1=1")
    for width in (7, 11):
        compare(path, {"x": noise(3, 3, width)}, shapes={})


def test_weights_that_are_an_input(tmp_path):
    lines = ["Input a 0 1 x 0=7 1=5 2=3", "Input b 0 1 w 0=2 1=2 11=3 2=4", "Convolution conv 2 1 x w y 19=1"]
    compare(write(tmp_path, lines), {"x": noise(3, 5, 7), "w": noise(4, 3, 2, 2)}, shapes={})


def test_the_hint_serves_where_no_shape_is_given(tmp_path):
    path = model(tmp_path)
    probe = LocalExecutor(path, 1)
    assert probe.arena_bytes  # as a C program finds it, with no resize
    assert sample_feed(probe.ports, {})["x"].shape == (3, 5, 7)
    assert sample_feed(probe.ports, {"x": (3, 6, 6)})["x"].shape == (3, 6, 6)
    frame = {"x": np.zeros((20, 20, 3), np.uint8)}
    for size, shape in ((None, (2, 3, 5)), (8, (2, 6, 6))):
        session = weebill.Session(weebill.compile(path, preprocess={"size": size}))
        assert session.run(frame)["c"].shape == shape
    for keywords in ({"target": "cortex-m4"}, {"optimize": "memory"}):
        assert weebill.Session(weebill.compile(path, **keywords)).outputs["c"].shape == (2, 3, 5)


def test_compare_takes_another_size(tmp_path):
    report = weebill.compare(model(tmp_path), feed={"x": noise(3, 9, 4)})
    assert report.layers and report.first_difference is None


@pytest.mark.parametrize("layer", ["BinaryOp sum 2 1 a b y 0=0", "Eltwise sum 2 1 a b y 0=1"])
def test_two_hinted_inputs_that_meet_take_other_sizes(layer, tmp_path):
    path = write(tmp_path, [*(f"Input {name} 0 1 {name} 0=8 1=8 2=3" for name in "ab"), layer])
    compare(path, {"a": noise(3, 5, 6), "b": noise(3, 5, 6, seed=1)}, shapes={})


def test_a_squeeze_never_keeps_an_axis_that_ncnn_drops(tmp_path):
    path, feed = model(tmp_path, "", "Squeeze last 1 1 c y 1=1"), {"x": noise(3, 3, 7)}
    compare(path, feed)
    compare(path, {"x": noise(3, 4, 7)}, shapes={})
    with pytest.raises(weebill.Error, match="'last' cannot take these sizes"):
        weebill.Session(path).run(feed)

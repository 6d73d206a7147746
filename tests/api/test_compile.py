"""The keywords of `weebill.compile`, and what it says of bad ones."""

import numpy as np
import onnx
import pytest
from support.onnx_models import load, parse

import weebill

X = np.float32([[1, -2, 3]])


def chain():
    return parse("a = Neg(x) b = Relu(a) y = Add(b, z)", {"x": ("n", 3), "z": (3,)})


def with_unknown():
    body = "a = Relu(x) [odd] b = local.Mystery(a) c = Abs(x) [other] d = local.Riddle(c) y = Add(b, d)"
    return parse(body, {"x": (1, 3)})


def test_unknown_operators_are_listed_with_a_way_out(tmp_path):
    onnx.save(with_unknown(), tmp_path / "my model.onnx")
    with pytest.raises(weebill.Error) as caught:
        weebill.compile(tmp_path / "my model.onnx")
    assert str(caught.value).splitlines() == [
        "my model.onnx has 2 operators that weebill cannot run",
        "  odd     local.Mystery",
        "  other   local.Riddle",
        "To stop before them: --outputs a,c",
    ]
    session = weebill.Session(weebill.compile(with_unknown(), outputs=["a", "c"]))
    assert [y.tolist() for y in session.run({"x": X}).values()] == [[[1, 0, 3]], [[1, 2, 3]]]


def test_a_model_with_unknown_operators_is_dumped_mended_and_compiled(tmp_path):
    with pytest.raises(weebill.Error, match="2 operators"):
        weebill.compile(with_unknown(), dump=tmp_path / "new" / "folder")
    (path,) = (tmp_path / "new" / "folder").glob("*.wbt")
    path.write_text("\n".join(line for line in path.read_text().splitlines() if "Unknown(" not in line))
    assert weebill.Session(path).run({"x": X})["y"].tolist() == [[2, 2, 6]]


def test_each_dumped_graph_computes_the_same(tmp_path):
    weebill.compile(chain(), dump=tmp_path)
    paths = sorted(tmp_path.glob("*.wbt"))
    assert (paths[0].name, paths[3].name) == ("00-read.wbt", "03-simplify.wbt")
    for path in paths[::6]:
        assert weebill.Session(path, threads=1).run({"x": X, "z": X[0]})["y"].tolist() == [[1, 0, 3]]


@pytest.mark.parametrize("source", [chain, lambda: load(chain())], ids=["proto", "graph"])
def test_shapes_constants_and_ends_are_honoured(source):
    session = weebill.Session(weebill.compile(source(), shapes={"x": (1, 3)}, constants={"z": [1, 1, 1]}))
    assert {name: port.shape for name, port in session.inputs.items()} == {"x": (1, 3)}
    assert session.run({"x": X})["y"].tolist() == [[1, 3, 1]]
    middle = weebill.Session(weebill.compile(source(), inputs=["a"], outputs="b"))
    assert {name: y.tolist() for name, y in middle.run({"a": X}).items()} == {"b": [[1, 0, 3]]}
    with pytest.raises(weebill.Error, match=r"^the model has no tensor named 'q'"):
        weebill.compile(source(), outputs=["q"])


def test_several_networks_share_a_file_and_their_equal_weights(tmp_path):
    shift = np.arange(30000, dtype=np.float32).reshape(-1, 3)
    source = parse("a = Add(x, w) y = Neg(a)", {"x": (1, 3)}, {"w": shift})
    weebill.compile({"whole": source, "half": {"model": source, "outputs": ["a"]}}).save(tmp_path / "both.wb")
    assert (tmp_path / "both.wb").stat().st_size < 1.1 * shift.nbytes
    np.testing.assert_array_equal(weebill.Session(tmp_path / "both.wb").run({"x": X})["y"], -(X + shift))
    np.testing.assert_array_equal(weebill.Session(tmp_path / "both.wb", network="half").run({"x": X})["a"], X + shift)
    with pytest.raises(weebill.Error, match="no network named 'third'; it has 'whole', 'half'"):
        weebill.Session(tmp_path / "both.wb", network="third")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (None, "must be a path, an onnx.ModelProto or a weebill.Graph, not NoneType"),
        (b"bytes", "not bytes"),
        (onnx.GraphProto(), "not GraphProto"),
        ("a\0.onnx", "must be a path"),
        ("model.WB", "compiled already"),
        (weebill.Model(b""), "compiled already"),
        ("model.caffemodel", "expected .onnx, .tflite"),
        *((f"absent{suffix}", f"absent{suffix}") for suffix in (".onnx", ".tflite", ".param", ".wbt")),
        ({}, "empty"),
        ({"../up": "a.onnx"}, "a network's name"),
        ({"a": {"shapes": {}}}, "needs 'model'"),
        ({"a": {"model": "a.onnx", "speed": 1}}, "may have network, target, shapes"),
        ({"a": 3}, "network 'a': the model must be a path"),
    ],
)
def test_a_wrong_model_is_an_error(model, message):
    with pytest.raises(weebill.Error, match=message):
        weebill.compile(model)


@pytest.mark.parametrize(
    "keyword", ["target", "shapes", "constants", "inputs", "outputs", "optimize", "custom_operators"]
)
@pytest.mark.parametrize(
    "value", [3, "?", [1], b"x", {"x": 1.5j}, {"x": "13"}, {1: (1, 3)}, {"x": [[1], [1, 3]]}, np.ones((2, 2))], ids=repr
)
def test_a_wrong_keyword_is_an_error(keyword, value):
    if keyword in ("inputs", "outputs") and isinstance(value, dict):
        value = [value]
    with pytest.raises(weebill.Error):
        weebill.compile(chain(), **{keyword: value})


def test_a_wrong_place_to_write_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    for place in (3, "a\0", tmp_path / "file" / "below"):
        with pytest.raises(weebill.Error):
            weebill.compile(chain(), dump=place)
        with pytest.raises(weebill.Error):
            weebill.compile(chain()).save(place)

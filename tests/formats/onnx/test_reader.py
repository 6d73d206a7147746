"""Whole models: files good and bad, inputs and outputs, and the user's options."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support.onnx_models import Input, assert_close, build, floats, load, parse, reference, refusals, single, weights
from support.running import run

from weebill.ir.ops import Cast
from weebill.support.errors import Error

FEED = {"x": weights(2, 3)}


@pytest.fixture
def model():
    return parse("p = MatMul(x, w) r = Relu(p) y = Add(r, b)", {"x": ("n", 3)}, {"w": weights(3, 4), "b": weights(4)})


@pytest.fixture
def external(model, tmp_path):
    path = tmp_path / "my models" / "net.onnx"
    path.parent.mkdir()
    onnx.save(
        onnx.ModelProto.FromString(model.SerializeToString()),
        path,
        save_as_external_data=True,
        location="net.data",
        size_threshold=0,
    )
    return path


def test_external_data(model, external):
    assert_close(run(load(external), FEED).values(), reference(model, FEED))


def test_external_data_that_is_missing_or_cut_short(external):
    data = external.with_suffix(".data")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(Error, match=r"'b'.*net\.data.*cut short"):
        load(external)
    data.unlink()
    with pytest.raises(Error, match=r"net\.data.*missing"):
        load(external)
    with pytest.raises(Error, match="give the model's path"):
        load(onnx.load(external, load_external_data=False))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_in_the_folder(external, tmp_path, way):
    outside = external.with_suffix(".data").rename(tmp_path / "net.data")
    external.with_name("link").symlink_to(outside)
    proto = onnx.load(external, load_external_data=False)
    location = {"relative": "../net.data", "absolute": str(outside), "link": "link"}[way]
    proto.graph.initializer[0].external_data[0].value = location
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(Error, match="outside the model's folder"):
        load(external)


def test_a_model_and_its_data_may_both_be_links(model, external, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for index, file in enumerate(list(external.parent.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(file.with_name(f"blob{index}")))
    assert_close(run(load(snapshot / external.name), FEED).values(), reference(model, FEED))


def test_unreadable_files(tmp_path):
    (tmp_path / "text.onnx").write_text("version https://git-lfs.github.com/spec/v1\n")
    for name, cause in [("absent.onnx", "cannot read"), ("", "cannot read"), ("text.onnx", "not an ONNX model")]:
        with pytest.raises(Error, match=cause):
            load(tmp_path / name)


def test_a_file_cut_anywhere_is_refused(model, tmp_path):
    del model.opset_import[1:]
    whole, path = model.SerializeToString(), tmp_path / "cut.onnx"
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(Error, match="cut short"):
            load(path)


def test_a_damaged_byte_raises_nothing_but_an_error(tmp_path):
    body = "c = Conv<strides=[2], pads=[1, 1]>(x, w) s = Shape(c) e = Reshape(c, s) y = Softmax<axis=1>(e)"
    whole = parse(body, {"x": ("n", 1, 5)}, {"w": weights(2, 1, 2)}).SerializeToString()
    path, refused = tmp_path / "damaged.onnx", 0
    for place in range(len(whole)):
        for byte in (0, whole[place] ^ 1, 0x7F, 0xFF):
            path.write_bytes(whole[:place] + bytes([byte]) + whole[place + 1 :])
            try:
                load(path)
            except Error:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: setattr(m.opset_import[0], "version", 6), "opset 6; expected 7 to"),
        (lambda m: setattr(m.opset_import[0], "version", 999), "opset 999"),
        (lambda m: setattr(m, "ir_version", 999), "IR version 999"),
        (lambda m: setattr(m.graph.initializer[0], "raw_data", b"1234"), "tensor 'w' does not fit"),
        (lambda m: setattr(m.graph.input[0].type.tensor_type, "elem_type", TensorProto.STRING), "'x'.*string"),
        (lambda m: m.graph.input[0].type.tensor_type.ClearField("shape"), "shape of input 'x'"),
        (lambda m: m.graph.node.pop(1), "'y' reads tensor 'r'"),
        (lambda m: m.graph.node[0].input.pop(), r"'p' \(MatMul\): input 1 is missing"),
        (lambda m: m.graph.node[0].input.append("y"), "depends on its own output"),
        (lambda m: m.graph.node[1].output.append("p"), "'p' is the output of two nodes"),
        (lambda m: m.graph.initializer[0].dims.reverse(), r"'p' \(MatMul\).*3 and 4"),
    ],
)
def test_a_faulty_model_names_the_cause(model, damage, message):
    damage(model)
    with pytest.raises(Error, match=message):
        load(model)


def test_every_unsupported_operator_is_listed():
    body = '[first] a = Foo(x) r = Relu(a) [second] y = Pad<mode="mirror">(r, pads)'
    assert refusals(load(parse(body, {"x": (3,)}, {"pads": [1, 1]}))) == [
        ("first", "Foo", ""),
        ("second", "Pad", 'mode "mirror" (supported: constant, reflect, edge, wrap)'),
    ]


def test_weights_that_are_inputs_can_be_frozen():
    model, _ = single("ConvInteger", Input((1, 1, 4), np.uint8), Input((1, 1, 2), np.uint8))
    assert "weights must be constant" in refusals(load(model))[0][2]
    feed = {"x0": np.uint8([[[1, 2, 3, 4]]]), "x1": np.uint8([[[5, 6]]])}
    graph = load(model, constants={"x1": feed["x1"]})
    assert_close(run(graph, {"x0": feed["x0"]}).values(), reference(model, feed))


def test_nodes_out_of_order(model):
    expected = reference(model, FEED)
    model.graph.node.reverse()
    assert_close(run(load(model), FEED).values(), expected)


def test_a_stored_tensor_that_is_also_an_input(model):
    model.graph.input.append(helper.make_tensor_value_info("b", TensorProto.FLOAT, [4]))
    assert [x.name for x in load(model).inputs] == ["x"]
    other = floats(1, 2, 3, 4)
    assert_close(run(load(model, constants={"b": other}), FEED).values(), reference(model, {**FEED, "b": other}))


def test_any_tensor_to_any_tensor(model):
    graph = load(model, inputs=["p"], outputs=["r"])
    assert_close(run(graph, {"p": floats([-1, 2, -3, 4])}).values(), [floats([0, 2, 0, 4])])
    with pytest.raises(Error, match="no tensor named 'rr'"):
        load(model, outputs=["rr"])


@pytest.mark.parametrize("size", ["?", "", -1, None, "-1", "dynamic"])
def test_unnamed_sizes_are_independent(size):
    graph = load(parse("y = Relu(x)", {"x": (size, size)}))
    assert run(graph, FEED)["y"].shape == (2, 3)
    assert len(set(graph.inputs[0].shape)) == 2


@pytest.mark.parametrize(("names", "sizes"), [(["图像", "掩码"], [None, None]), (["a", "b"], ["n+1", "n-1"])])
def test_sizes_whose_names_differ_only_in_odd_characters_are_independent(names, sizes):
    inputs = {name: (size,) for name, size in zip(names, sizes, strict=True)}
    model = build([helper.make_node("Concat", names, ["y"], axis=0)], inputs)
    feed = dict(zip(names, [weights(2), weights(5)], strict=True))
    assert_close(run(load(model), feed).values(), reference(model, feed))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_tensor(indices):
    model = parse("y = Add(x, w)", {"x": (2, 3)})
    values, places = numpy_helper.from_array(floats(7, 9), "w"), numpy_helper.from_array(np.array(indices))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    assert_close(run(load(model), FEED).values(), [FEED["x"] + floats([0, 7, 0], [0, 0, 9])])


def test_pinning_a_named_size_pins_it_everywhere():
    graph = load(parse("y = Add(a, b)", {"a": ("n", 3), "b": ("n", 1)}), shapes={"a": (5, 3)})
    assert [x.shape for x in graph.inputs] == [(5, 3), (5, 1)]


def test_metadata(model):
    helper.set_model_props(model, {"names": "{0: 'cat'}"})
    assert load(model).metadata == {"names": "{0: 'cat'}"}


@pytest.mark.parametrize(("dtype", "casts"), [(np.float16, 2), (np.float64, 0)])
def test_float16_is_cast_only_at_the_boundary_and_float64_never(dtype, casts):
    model = parse("a = Mul(x, x) y = Div(a, k)", {"x": Input((2,), dtype)}, {"k": dtype(1000)})
    model.graph.output[0].CopyFrom(model.graph.input[0])
    model.graph.output[0].name = "y"
    graph = load(model)
    assert sum(isinstance(node.op, Cast) for node in graph.nodes) == casts
    assert_close(run(graph, {"x": np.array([1000, 3], dtype)}).values(), [np.array([1000, 0.009], dtype)])


def test_a_cast_to_float16_rounds():
    graph = load(parse("h = Cast<to=10>(x) y = Cast<to=1>(h)", {"x": (1,)}))
    assert run(graph, {"x": floats(2049)})["y"].tolist() == [2048]


@pytest.mark.parametrize(
    ("body", "given", "expected"),
    [
        ("y = Cast<to=7>(x)", [2.0**40 + 1, 1 - 1e-12, -7.9], [2**40 + 1, 0, -7]),
        ("y = Cast<to=11>(x)", [2**40 + 1, -(2**24) - 1], [2.0**40 + 1, -(2.0**24) - 1]),
        ("a = Cast<to=11>(x) y = Cast<to=7>(a)", [2**40 + 1, 2**53 + 1], [2**40 + 1, 2**53]),
        ("a = Cast<to=1>(x) y = Cast<to=7>(a)", [2.0**24 + 1], [2**24]),
        ("a = Cast<to=1>(x) y = Cast<to=11>(a)", [2.0**24 + 1], [2.0**24]),
        ("a = Cast<to=1>(x) y = Cast<to=11>(a)", [2**24 + 1], [2.0**24]),
    ],
)
def test_casts_of_float64_round_only_where_the_model_does(body, given, expected):
    x, y = np.array(given), np.array(expected)
    model = parse(body, {"x": Input(x.shape, x.dtype)})
    model.graph.output[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(y.dtype)
    np.testing.assert_array_equal(run(load(model), {"x": x})["y"], y, strict=True)

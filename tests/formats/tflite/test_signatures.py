"""Each signature is a network."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from support.tflite_models import Op, Subgraph, Tensor, const, pack

import weebill

X = np.float32([1, -2, 3])


def named(name, **fields):
    return Tensor((3,), fields={"name": name, **fields})


def scaling(name, factor):
    return Subgraph(Op("MUL", [named(f"{name}_x", shapeSignature=[-1]), [factor]], named(f"{name}_y")))


def save(folder, subgraphs, **indices):
    def add_signatures(model):
        model.signatureDefs = []
        for key, index in indices.items():
            graph = model.subgraphs[index]
            inputs = [schema.TensorMapT("in", tensor) for tensor in graph.inputs]
            outputs = [schema.TensorMapT("out", tensor) for tensor in graph.outputs]
            model.signatureDefs.append(schema.SignatureDefT(inputs, outputs, key, index))

    path = folder / "model.tflite"
    path.write_bytes(pack(subgraphs, add_signatures))
    return path


@pytest.fixture
def codec(tmp_path):
    return save(tmp_path, [scaling("encode", 2.0), scaling("decode", 0.5)], decode=1, encode=0)


@pytest.mark.parametrize("name", ["encode", "decode"])
def test_each_gives_what_litert_gives(name, codec):
    expected = Interpreter(str(codec)).get_signature_runner(name)(**{"in": X})["out"]
    weebill.compile(codec).save(codec.with_suffix(".wb"))
    for source in (codec, codec.with_suffix(".wb"), weebill.compile(codec, network=name)):
        results = weebill.Session(source, network=name).run({f"{name}_x": X})
        assert {key: y.tolist() for key, y in results.items()} == {f"{name}_y": expected.tolist()}


@pytest.mark.parametrize("name", ["encode", "decode"])
def test_compare_takes_the_same_network_of_a_compiled_file(name, codec):
    whole, feed = weebill.compile(codec), {f"{name}_x": X}
    for models in ((codec, whole), (whole, whole), (whole, None), (codec, weebill.compile(codec, network=name))):
        report = weebill.compare(*models, feed, network=name)
        assert (report.first_difference, report.outputs[0].tensor) == (None, f"{name}_y")


def test_the_default_is_serving_default_or_else_the_first(codec, tmp_path):
    assert list(weebill.Session(codec).inputs) == ["decode_x"]
    path = save(tmp_path, [scaling("a", 2.0), scaling("b", 3.0)], first=0, serving_default=1)
    assert list(weebill.Session(weebill.compile(path)).inputs) == ["b_x"]
    assert list(weebill.Session(weebill.compile(path, outputs=["b_y"])).inputs) == ["b_x"]


def test_an_only_signature_keeps_its_name(tmp_path):
    path = save(tmp_path, [scaling("a", 2.0)], serving_default=0)
    assert list(weebill.Session(weebill.compile(path), network="serving_default").inputs) == ["a_x"]


def test_shapes_and_constants_go_to_the_signature_that_has_the_input(codec):
    model = weebill.compile(codec, shapes={"encode_x": [5]}, constants={"decode_x": X})
    assert weebill.Session(model, network="encode").inputs["encode_x"].shape == (5,)
    assert weebill.Session(model).run({})["decode_y"].tolist() == (X / 2).tolist()
    for shapes, message in (({"absent": [5]}, "no input named 'absent'"), ({"encode_x": [5, 5]}, "has rank 1")):
        with pytest.raises(weebill.Error, match=message):
            weebill.compile(codec, shapes=shapes)


def test_an_entry_of_a_dict_is_one_signature(codec):
    model = weebill.compile({"a": codec, "b": {"model": codec, "network": "encode"}})
    assert [list(weebill.Session(model, network=name).inputs) for name in "ab"] == [["decode_x"], ["encode_x"]]


def test_an_unknown_name_lists_the_others(codec):
    with pytest.raises(weebill.Error, match="no network named 'train'; it has 'decode', 'encode'"):
        weebill.Session(codec, network="train")


def test_one_that_cannot_run_does_not_cost_the_rest(tmp_path):
    subgraphs = [scaling("infer", 2.0), Subgraph(Op("FlexSave", [named("x")], named("y")))]
    with pytest.warns(UserWarning, match="'save' is left out"):
        model = weebill.compile(save(tmp_path, subgraphs, infer=0, save=1))
    assert list(weebill.Session(model).inputs) == ["infer_x"]
    with pytest.raises(weebill.Error, match=r"(?s)FlexSave.*add --network infer"):
        weebill.compile(save(tmp_path, subgraphs, save=1, infer=0))


def with_variable(name, writes):
    def handle():
        return Op("VAR_HANDLE", [], Tensor((), "resource"), sharedName=name)

    own, initial = handle(), handle()
    held = Op("READ_VARIABLE", own.outputs, Tensor((3,)))
    total = Op("ADD", [named("x"), *held.outputs], named("y"))
    assignment = [Op("ASSIGN_VARIABLE", [*own.outputs, *total.outputs], [])] if writes else []
    start = Subgraph(initial, Op("ASSIGN_VARIABLE", [*initial.outputs, const(X)], []), outputs=[])
    return [own, held, total, *assignment], total.outputs, start


def two_with_variables(folder, first, second):
    parts = [with_variable(*first), with_variable(*second)]
    mains = [
        Subgraph(Op("CALL_ONCE", [], [], initSubgraphIndex=2 + index), *ops, outputs=outputs)
        for index, (ops, outputs, _) in enumerate(parts)
    ]
    return save(folder, [*mains, *(start for *_, start in parts)], a=0, b=1)


@pytest.mark.parametrize(("first", "second"), [(True, False), (False, True), (True, True)])
def test_talking_through_a_variable_is_refused(first, second, tmp_path):
    path = two_with_variables(tmp_path, ("v", first), ("v", second))
    with pytest.raises(weebill.Error, match="'b' and 'a' share a variable"):
        weebill.compile(path, network="b")


@pytest.mark.parametrize(("other", "writes"), [("v", False), ("w", True)])
def test_variables_that_are_constant_or_apart_are_fine(other, writes, tmp_path):
    session = weebill.Session(two_with_variables(tmp_path, ("v", writes), (other, writes)), network="b")
    assert [session.run({"x": X})["y"][0] for _ in range(2)] == [2, 2 + writes]

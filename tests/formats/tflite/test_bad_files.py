"""A faulty file gives an Error that names the cause."""

import contextlib

import numpy as np
import pytest
from support.tflite_models import Op, Subgraph, Tensor, check, const, pack, read, run_micro, weights

from weebill.formats import tflite
from weebill.formats.importer import ReadOptions
from weebill.ir.graph.verify import verify
from weebill.ir.ops import Unknown
from weebill.support.errors import Error


def layer(input_scale=0.1, kernel=None, bias=None, output=None):
    kernel = kernel or weights((3, 2, 2, 2), "int8", [0.01, 0.02, 0.03])
    inputs = [Tensor((1, 4, 4, 2), "int8", input_scale), kernel, bias or weights([3], "int32", 0.001)]
    return Op("CONV_2D", inputs, output or Tensor((1, 4, 4, 3), "int8", 0.5), strideH=1, strideW=1)


@pytest.mark.parametrize("scale", [0.0, -0.5, np.inf, np.nan])
def test_bad_scale(scale, tmp_path):
    kernel, output = weights((3, 2, 2, 2), "int8", [0.1, scale, 0.1]), Tensor(None, "int8", scale)
    for name, model in {"t0": layer(scale), "t1": layer(kernel=kernel), "t3": layer(output=output)}.items():
        with pytest.raises(Error, match=f"tensor '{name}' has the scale {scale}"):
            read(model, tmp_path)


def calling_itself():
    def call():
        return Subgraph(Op("IF", [const(True, "bool"), Tensor((1,))], thenSubgraphIndex=1, elseSubgraphIndex=1))

    return [call(), call()]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (layer(kernel=weights((3, 2, 2, 2), "int8", [0.1, 0.2])), "'t1' has 2 scales for axis 0"),
        (layer(kernel=weights((3, 2, 2, 2), "int8", [0.1] * 3, axis=7)), "'t1' has 3 scales for axis 7"),
        (layer(kernel=weights((3, 2, 2, 2), "int8", [0.1, 0.2], axis=3)), "'t1' has scales for axis 3"),
        (layer(kernel=weights((3, 2, 2, 2), "int8", [0.1] * 3, [0, 0])), "3 scales, but 2 zero points"),
        (layer(output=Tensor(None, "int8", 0.1, 200)), "zero point 200"),
        (layer(input_scale=None), "has no scale"),
        (layer(bias=const([0, 2**31 - 9, 0], scale=0.001)), "channel 1 could reach .* overflows int32"),
        (layer(bias=const([1, 2], fields={"shape": [3]})), "'t2' holds 8 bytes"),
        (Op("ADD", [Tensor((2, 3)), Tensor((4,))]), r"'t2' \(ADD\).*3 and 4"),
        (Op("ADD", [Tensor((2,))]), "input 1 is missing"),
        (Op("ABS", [Tensor((2,))], Tensor(dtype="int32")), "declares int32"),
        (Op("ABS", [Tensor((2,), "string")]), "'t0' has the type string"),
        (Subgraph(Op("ABS", [Tensor((2,))]), inputs=[]), "nothing before it defines it"),
        (Op("IF", [Tensor((), "bool")], thenSubgraphIndex=4), "subgraph 4"),
        (calling_itself(), "nested more than 16 deep"),
        (Op("TFLite_Detection_PostProcess", [Tensor((1,))], custom=b"\xff"), "options are damaged"),
        (Subgraph(Op("Print", [Tensor((2,))], []), Op("ABS", [Tensor((2,))])), "Print"),
        (b"", "not a TFLite model"),
        (b"version https://git-lfs", "not a TFLite model"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_refused(model, message, tmp_path):
    with pytest.raises(Error, match=message):
        read(model, tmp_path)


def test_missing_file(tmp_path):
    with pytest.raises(Error, match=r"cannot read .*absent"):
        tflite.read(tmp_path / "absent.tflite", ReadOptions())


def test_bias_may_name_any_axis(tmp_path):
    check(
        layer(bias=weights([3], "int32", [0.001, 0.002, 0.003], axis=3)),
        tmp_path,
        lambda _, feeds: run_micro(layer(), feeds),
    )


def test_custom_operator_is_kept_by_name_and_can_be_cut_off(tmp_path):
    first = Op("ABS", [Tensor((2,))], Tensor((2,)))
    model = Subgraph(first, Op("MyOperator", first.outputs, Tensor((5,))))
    last = read(model, tmp_path).nodes[-1]
    assert isinstance(last.op, Unknown)
    assert (last.op.kind, last.name, last.output.shape) == ("MyOperator", "t2", (5,))
    assert len(read(model, tmp_path, outputs=["t1"]).nodes) == 1


def test_stripped_names_become_distinct(tmp_path):
    a, b, y = (Tensor((2,), fields={"name": name}) for name in ("", "x", "x"))
    graph = read(Op("ADD", [a, b], y), tmp_path)
    assert [*(x.name for x in graph.inputs), *graph.outputs] == ["tensor_0", "x", "x_2"]


def test_cut_short(tmp_path):
    content = pack(layer())
    for length in range(0, len(content) - 8, 3):
        with pytest.raises(Error):
            read(content[:length], tmp_path)


def test_any_damaged_byte_gives_an_error_or_a_valid_graph(tmp_path):
    content = pack(layer())
    for position, byte in enumerate(np.random.default_rng(0).choice([0, 1, 9, 127, 255], len(content))):
        with contextlib.suppress(Error):
            verify(read(content[:position] + bytes([byte]) + content[position + 1 :], tmp_path))

"""What changes a file's meaning is read, or refused by name."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi import _pybind_state as runtime_schemas
from support.onnx_models import load, parse, refusals, single, weights
from support.running import run

import weebill
from weebill.formats import onnx as reader
from weebill.formats.onnx.registry import CONVERTERS

# They choose among answers that are all valid, or apply only to forms that are refused.
WITHOUT_EFFECT = {
    "k_norm_epsilon",
    "kv_cache_bit_width",
    "mask_index_type",
    "q_norm_epsilon",
    "qk_norm_epsilon",
    "round_mode",
    "softmax_precision",
    "spatial",
}
# Their names are put together by the converters.
COMPOSED = re.compile(r"activation_(alpha|beta|gamma)|trans(Batch)?[AB]|(sparse_)?value_?.*")


def test_each_attribute_of_each_version_is_read():
    from weebill.formats.onnx.coverage import CONTRIBUTED, NEWEST_OPSET

    files = [path for path in Path(reader.__file__).parent.glob("*.py") if path.stem != "coverage"]
    read = set(re.findall(r'"(\w+)"', "".join(path.read_text() for path in files)))
    kinds = [kind for kind in CONVERTERS if onnx.defs.has(kind)]
    names = {name for _, attributes in CONTRIBUTED.values() for name in attributes.split()}
    for kind in kinds:
        for opset in range(7, NEWEST_OPSET + 1):
            names.update(onnx.defs.get_schema(kind, opset).attributes if onnx.defs.has(kind, opset) else ())
    assert {name for name in names - read if not COMPOSED.fullmatch(name)} == WITHOUT_EFFECT


def test_contributed_operators_are_listed_as_onnxruntime_defines_them():
    from weebill.formats.onnx.coverage import CONTRIBUTED

    theirs = {f"{s.domain}.{s.name}".lstrip("."): s for s in runtime_schemas.get_all_operator_schema()}
    for kind in (kind for kind in CONVERTERS if not onnx.defs.has(kind)):
        most, attributes = CONTRIBUTED[theirs[kind].name]
        assert (most, set(attributes.split())) == (theirs[kind].max_input, set(theirs[kind].attributes)), kind


PACKED = (weights(2, 1, 8, dtype=np.uint8, low=0), weights(2))
OLD = '<domain: "local", opset_import: ["": 6]> Old (a) => (b) { b = Softmax(a) }'


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (single("Add", (2, 2), (2,), broadcast=1, axis=0)[0], "an attribute 'axis'"),
        (single("Softmax", (2,), temperature=2.0)[0], "an attribute 'temperature'"),
        (single("MeanVarianceNormalization", (2, 2, 2, 2), across_channels=1)[0], "an attribute 'across_channels'"),
        (single("com.microsoft.QuickGelu", (2,), beta=2.0)[0], "an attribute 'beta'"),
        (single("com.microsoft.FastGelu", (2,), (2,), (2,))[0], "3 inputs (supported: up to 2)"),
        (single("Relu", (2,), (2,))[0], "2 inputs (supported: up to 1)"),
        (
            single("com.microsoft.MatMulNBits", (1, 16), *PACKED, K=16, N=2, block_size=16, weight_prepacked=1)[0],
            "weight_prepacked",
        ),
        (parse("y = local.Old(x)", {"x": (2,)}, functions=[onnx.parser.parse_function(OLD)]), "opset 6"),
    ],
)
def test_what_is_not_read_is_refused(model, reason):
    ((_, _, found),) = refusals(load(model))
    assert reason in found


def test_a_newer_version_of_a_domain_is_refused():
    model = single("com.microsoft.Gelu", (2,))[0]
    model.opset_import[1].version = 2
    assert refusals(load(model))[0][2] == "version 2 of com.microsoft (supported: 1)"


def test_a_form_from_another_opset_and_a_tools_note_pass():
    model = single("ReduceSum", (2, 3), axes=[1], _note="kept by a tool")[0]
    assert load(model).outputs["y0"].shape == (2, 1)


def test_a_zero_point_from_a_constant_node_gives_its_range():
    model = parse("q = QuantizeLinear(x, one, zero) y = DequantizeLinear(q, one)", {"x": (2,)}, {"one": np.float32(1)})
    zero = helper.make_tensor("zero", TensorProto.INT4, [], [0])
    model.graph.node.insert(0, helper.make_node("Constant", [], ["zero"], value=zero))
    assert run(load(model), {"x": np.float32([-100, 100])})["y"].tolist() == [-8, 7]


def test_quantize_divides_in_the_precision_that_it_names():
    model = single("QuantizeLinear", (1,), np.float32(1), precision=TensorProto.FLOAT16, opset=23)[0]
    assert run(load(model), {"x0": np.float32([2.5001])})["y0"].tolist() == [2]


def test_statistics_in_float64_on_request():
    model = single("RMSNormalization", (2,), np.ones(2, np.float32), stash_type=TensorProto.DOUBLE, opset=23)[0]
    assert run(load(model), {"x0": np.float32([1e30, -1e30])})["y0"].tolist() == [1, -1]


def test_external_nibbles_need_no_length(tmp_path):
    model = parse("c = DequantizeLinear(codes, x) y = Identity(c)", {"x": ()})
    codes = model.graph.initializer.add(name="codes", data_type=TensorProto.UINT4, dims=[3])
    codes.data_location = TensorProto.EXTERNAL
    codes.external_data.add(key="location", value="codes.bin")
    (tmp_path / "codes.bin").write_bytes(bytes([0x21, 0x03]))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert run(load(tmp_path / "model.onnx"), {"x": np.float32(1)})["y"].tolist() == [1, 2, 3]


def test_a_sparse_tensor_needs_a_value_for_each_index():
    model = parse("y = Add(x, s)", {"x": (4,)})
    values, indices = numpy_helper.from_array(np.float32([1]), "s"), numpy_helper.from_array(np.int64([0, 2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    with pytest.raises(weebill.Error, match="sparse tensor 's'"):
        load(model)

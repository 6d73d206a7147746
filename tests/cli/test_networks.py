"""--network picks a signature of a .tflite file."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.tflite_models import Op, Subgraph, Tensor, pack

import weebill


@pytest.fixture(autouse=True)
def _codec(cli, tmp_path):
    def scaling(name, factor):
        x, y = (Tensor((3,), fields={"name": f"{name}_{end}"}) for end in "xy")
        return Subgraph(Op("MUL", [x, [factor]], y))

    def add_signatures(model):
        model.signatureDefs = [
            schema.SignatureDefT([schema.TensorMapT("in", *g.inputs)], [schema.TensorMapT("out", *g.outputs)], key, i)
            for i, (key, g) in enumerate(zip(("half", "twice"), model.subgraphs, strict=True))
        ]

    (tmp_path / "m.tflite").write_bytes(pack([scaling("half", 0.5), scaling("twice", 2.0)], add_signatures))
    np.save("x.npy", np.float32([1, 2, 3]))


@pytest.mark.parametrize(("flags", "mean"), [((), 1), (("--network", "twice"), 4)])
def test_a_signature_runs_and_converts(cli, flags, mean):
    assert cli.json("run", "m.tflite", "x.npy", *flags)["outputs"][0]["mean"] == mean
    for name in ("m.wb", "m.wbt", "m.onnx"):
        cli.text("compile", "m.tflite", "-o", name, *flags)
        assert cli.json("run", name, "x.npy")["outputs"][0]["mean"] == mean
    cli.text("npu", "m.tflite", "--input", "x.npy", "-o", "out", *flags)
    assert np.load("out/0.npy").mean() == mean


def test_the_reports_are_of_that_signature(cli):
    chosen = "m.tflite", "--network", "twice"
    assert cli.json("inspect", *chosen)["inputs"][0]["name"] == "twice_x"
    assert list(cli.json("bench", *chosen, "--repeat", 1)["inputs"]) == ["twice_x"]
    assert cli.json("compare", *chosen)["outputs"][0]["tensor"] == "twice_y"
    assert "'half', 'twice'" in cli.error("run", "m.tflite", "x.npy", "--network", "other")


def test_a_comparison_takes_that_network_of_a_file_too(cli):
    cli.text("compile", "m.tflite", "-o", "both.wb")
    cli.text("compile", "m.tflite", "-o", "twice.wbt", "--network", "twice")
    cli.text("compile", "twice.wbt", "-o", "lone.wb")
    for models in ("m.tflite both.wb", "m.tflite lone.wb", "both.wb", "both.wb lone.wb"):
        report = cli.json("compare", *models.split(), "--network", "twice")
        assert (report["first_difference"], report["outputs"][0]["tensor"]) == (None, "twice_y")
    with pytest.raises(weebill.Error, match="'half', 'twice'"):
        weebill.compare("both.wb", network="other")

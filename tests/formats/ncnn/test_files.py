import numpy as np
import pytest
from support.ncnn_models import compare, noise, raw, tagged, write
from support.running import run

import weebill
from weebill.formats.importer import ReadOptions
from weebill.formats.ncnn import read
from weebill.ir.ops import Unknown
from weebill.support.errors import Error

LINES = [
    "Input data 0 1 x",
    "BinaryOp scale 1 1 x scaled 0=2 1=1 2=0.5",
    "Convolution conv 1 1 scaled c 0=2 1=3 5=1 6=54",
    "ReLU relu 1 1 c y",
]
WEIGHTS = tagged(54) + raw(2)


def shapes_of(path, **options):
    return [[size if isinstance(size, int) else str(size) for size in x.shape] for x in load(path, **options).inputs]


def load(path, **options):
    return read(path, ReadOptions(**options))


def test_an_input_without_sizes_takes_any(tmp_path):
    path = write(tmp_path, LINES, WEIGHTS)
    assert shapes_of(path) == [[3, "height", "width"]]
    for shape in ((3, 5, 7), (3, 8, 4)):
        compare(path, {"x": noise(*shape)}, shapes={})


def test_parameters_that_change_nothing(tmp_path):
    lines = [*LINES[:2], f"{LINES[2]} 7=1 17=2 31=127 -23330=4,3,5,3,2", "Reshape flat 1 1 c y 0=-1 3=0"]
    compare(write(tmp_path, lines, WEIGHTS), {"x": noise(3, 5, 7)})


def test_ultralytics_metadata(tmp_path):
    path = write(tmp_path, LINES, WEIGHTS)
    notes = "task: pose\nimgsz:\n- 5\n- 7\nnames:\n  0: špic\n  1: '1'\nend2end: false\n"
    (tmp_path / "metadata.yaml").write_text(notes, "utf-8-sig", newline="\r\n")
    assert load(path).metadata == {
        "task": "pose",
        "imgsz": "[5, 7]",
        "names": "{0: 'špic', 1: '1'}",
        "end2end": "False",
    }
    assert weebill.Session(path).inputs["x"].shape == (3, 5, 7)


@pytest.mark.parametrize(
    "notes",
    [
        "- a list",
        "task: another tool's",
        "names: [unclosed",
        "names: !!python/object/apply:os.getcwd []",
        "names: &all [*all]",
        "names: &n0 [a, a]\n" + "".join(f"n{n + 1}: &n{n + 1} [*n{n}, *n{n}]\n" for n in range(60)),
        "names: &n0 {a: 1}\n" + "".join(f"n{n + 1}: &n{n + 1} {{<<: [*n{n}, *n{n}]}}\n" for n in range(60)),
    ],
    ids=lambda notes: notes[:16],
)
def test_other_metadata_is_passed_over(tmp_path, notes):
    (tmp_path / "metadata.yaml").write_text(notes)
    assert load(write(tmp_path, LINES, WEIGHTS)).metadata == {}


def test_asks_for_a_shape_that_nothing_tells(tmp_path):
    with pytest.raises(Error, match=r"line 3: .*input 'x'.*--shape"):
        load(write(tmp_path, ["Input data 0 1 x", "Flatten flat 1 1 x y"]))


def test_from_any_blob_to_any(tmp_path):
    path, x = write(tmp_path, LINES, WEIGHTS), noise(3, 5, 7)
    whole = run(load(path, outputs=["scaled", "c"]), {"x": x})
    part = run(load(path, inputs=["scaled"], outputs=["c"]), {"scaled": whole["scaled"]})
    np.testing.assert_array_equal(part["c"], whole["c"])


def test_as_windows_saves_it(tmp_path):
    path, feed = write(tmp_path, LINES, WEIGHTS), {"x": noise(3, 5, 7)}
    text = "\n" + path.read_text().replace(" ", " \t ").replace("\n", " \n\n")
    (tmp_path / "MY NET.PARAM").write_text(text, "utf-8-sig", newline="\r\n")
    (tmp_path / "MY NET.BIN").write_bytes(WEIGHTS)
    np.testing.assert_array_equal(run(load(tmp_path / "MY NET.PARAM"), feed)["y"], run(load(path), feed)["y"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7767517", "7767516", "line 1: expected 7767517"),
        ("4 4\n", "4\n", "line 2: expected the count of layers"),
        ("4 4\n", "5 4\n", "line 2: expected 5 layers"),
        ("relu 1 1", "relu one 1", "line 6: expected a layer's type"),
        ("conv 1 1", "conv 2 1", "line 5: expected the names of 2 inputs and 1 outputs"),
        ("1=3", "1:3", "line 5: expected a parameter"),
        ("1=3", "1=3.5", r"line 5: parameter 1 \(kernel_w\) of Convolution: expected a 32-bit integer"),
        ("2=0.5", "2=0,5", "line 4: .*expected a number"),
        ("5=1", "5=1 -23310=2,0.1", "line 5: expected an array's length"),
        ("5=1", "5=1 9=3", "line 5: .*expected 2 activation_params"),
        ("5=1", "5=1 3=0", "line 5: .*expected positive strides"),
        ("6=54", "6=55", "line 5: .*expected weight_data_size to be a multiple of 18"),
        ("1 1 c y", "1 1 d y", "line 6: tensor 'd' is used, but nothing before it defines it"),
        ("1 1 c y", "1 1 c x", "line 6: expected a new name"),
        ("1 1 c y", "1 2 c y z", "line 6: .*expected at most 1 outputs"),
        ("1=1 2=0.5", "", "line 4: .*expected at least 2 inputs"),
        ("5=1", "5=1 25=1", r"line 5: node 'conv' \(Convolution\): weebill does not know parameter 25"),
        ("5=1", "5=1 7=2", "line 5: .*does not know parameter 7"),
        ("5=1", "5=1 -23327=1,0", "line 5: .*does not know parameter 27"),
        ("0 1 x", "0 1 x 3=2", "line 3: .*does not know parameter 3"),
        ("ReLU relu 1 1 c y", "Reshape r 1 1 c y 0=-1 3=1", "line 6: .*does not know parameter 3"),
        ("ReLU relu 1 1 c y", "Packing p 1 1 c y 0=4 1=1", "line 6: .*does not know parameter 1"),
        ("ReLU relu 1 1 c y", "Reduction r 1 1 c y 1=0.0", "line 6: .*expected a 32-bit integer"),
        ("ReLU relu 1 1 c y", "Gemm g 1 1 c y 18=4", "line 6: .*quantized in blocks"),
        ("ReLU relu 1 1 c y", "Gemm g 1 1 c y 18=400", "line 6: .*quantized in blocks"),
        ("ReLU relu 1 1 c y", "Softmax s 1 1 c y 0=1", "line 6: .*convert it again"),
        ("ReLU relu 1 1 c y", 'Reshape r 1 1 c y 6="+(1w)"', "line 6: .*but found '1w'"),
    ],
)
def test_faults_in_the_text(tmp_path, old, new, message):
    path = write(tmp_path, LINES, WEIGHTS)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(Error, match=f"model.param, {message}"):
        load(path)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (None, "it needs weights, but cannot read"),
        (WEIGHTS[:-4], "too short: it has 224 bytes"),
        (WEIGHTS * 2, "too long"),
    ],
    ids=["missing", "short", "long"],
)
def test_faults_in_the_weights(tmp_path, weights, message):
    path = write(tmp_path, LINES, weights or b"")
    if weights is None:
        path.with_suffix(".bin").unlink()
    with pytest.raises(Error, match=message):
        load(path)


def test_unknown_layers_are_kept_and_later_weights_stay_aligned(tmp_path):
    lines = [LINES[0], "Mystery odd 1 1 x scaled 0=1", f"{LINES[2]} 9=77", "Bias bias 1 1 c y 0=3"]
    graph = load(write(tmp_path, lines, WEIGHTS + raw(3)), shapes={"x": (3, 5, 7)})
    unknown = {node.name: node.op.reason for node in graph.nodes if isinstance(node.op, Unknown)}
    assert unknown == {"odd": "", "conv": "activation_type 77 (supported: 0 to 6)"}
    np.testing.assert_array_equal(graph.nodes[-1].inputs[1].data.reshape(-1), noise(3))

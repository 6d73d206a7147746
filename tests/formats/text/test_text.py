import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support.graph_equality import assert_same_graph
from support.running import run, run_in_turn

from weebill.formats.importer import ReadOptions
from weebill.formats.text import read, schema, write
from weebill.formats.text.literals import Literals
from weebill.formats.text.syntax import Cursor
from weebill.ir.graph import Quantization, TensorType, dims
from weebill.ir.ops import Conv, Unknown
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, SUPPORTED
from weebill.support.errors import Error

VERSION_1 = Path(__file__).with_name("version1.wbt")
DOCS = Path(__file__).parents[3] / "docs/text-form.md"
WEIGHTS = np.arange(20, dtype=np.float32).reshape(5, 4)
X = np.array([[1, -2, 3, -4]], np.float32)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my model.wbt"


def load(path, **options):
    return read(path, ReadOptions(**options))


def round_trip(graph, path):
    write(graph, path)
    text, again = path.read_text("utf-8"), load(path)
    assert_same_graph(graph, again)
    write(again, path)
    assert path.read_text("utf-8") == text
    return again


def edit(path, old, new):
    text, count = re.subn(old, new, path.read_text())
    assert count
    path.write_text(text)


def dense(unknown=False, weights=WEIGHTS):
    b = Builder()
    x = b.input("x", FLOAT32, [dims.symbol("batch"), 4])
    if unknown:
        x = b.add(Unknown("Mystery", (x.type,)), x)
        x.name = b.graph.nodes[-1].name = "odd"
    b.source = "dense"
    hidden = b.add(Conv(), x, b.constant(weights), b.constant(np.zeros(5, FLOAT32)))
    y = b.map("max", hidden, 0)
    hidden.name, y.name = "hidden", "y"
    return b.finish({"y": y})


def test_version_1_keeps_its_meaning(path):
    graph = round_trip(load(VERSION_1), path)
    feed = {
        "image": np.array([[[[0.5, 1.5], [-3, 0.5]]]], np.float32),
        "codes": np.array([0, 1, 2, 3, -4, -2, 126, 127], np.int8).reshape(1, 2, 2, 2),
    }
    first, second = run_in_turn(graph, [feed, feed])
    # `rows` is [[1, 2], [0, 1]], so `gram` is [[1, 2], [2, 5]] and `flat` is [3, 7].
    expected = {
        "total": [4, 9],
        "best": [9, 7],
        "running": [7, 10, 19],
        "steps": [0, 1],
        "sizes": [1, 0, 2],
        "scattered": [1, 2, 8, 19],
        "boxes": [0, 0, 1, 0, 0, 0],
        "again": [1, 1, 2, 2, -2, -1, 64, 64],
        "twice": [2, 4, 6, 8, -6, -2, 127, 127],
        "dense": [5, 8, 0, 127],
        "wide": [7] * 8,
        "doubled": [12, 28],
    }
    assert {name: y.reshape(-1).tolist() for name, y in first.items()} == expected
    assert second["total"].tolist() == [7, 16]


@pytest.mark.parametrize(
    "name",
    [
        "",
        "a b",
        "7",
        "input",
        "output",
        "float32",
        "none",
        "min",
        "nan",
        "__metadata__",
        "x~2",
        "#",
        'q"\\',
        "é\n\u2028\ud800",
    ],
)
def test_any_name(path, name):
    b = Builder()
    b.source, b.graph.metadata = name, {name: name}
    size = dims.symbol(name)
    x = b.input(name, FLOAT32, [size, 4])
    weights = b.constant(WEIGHTS)
    y = b.add(Conv(), b.reshape(x, [2 * (size // 2), 4]), weights, b.constant(WEIGHTS[:, 0]))
    y.name = weights.name = name
    y.quantization = weights.quantization = Quantization(1 / 3, -7)
    round_trip(b.finish({name: y, "same": y, "through": x, "weights": weights}), path)


@pytest.mark.parametrize("dtype", SUPPORTED, ids=str)
def test_any_bits(path, dtype):
    rng, b = np.random.default_rng(0), Builder()
    outputs = {}
    for index, shape in enumerate([(), (0, 3), *[(16,)] * 30, (5, 7)]):
        data = rng.integers(0, 2 if dtype.kind == "b" else 256, (*shape, dtype.itemsize), np.uint8).view(dtype)
        outputs[f"y{index}"] = b.constant(data.reshape(shape).T)
    if dtype.kind == "f":
        outputs["special"] = b.constant([0.0, -0.0, np.inf, -np.inf, np.nan], dtype)
        outputs["zeros"] = b.constant([0.0, -0.0], dtype)
    round_trip(b.finish(outputs), path)


def test_any_size(path):
    b, rng = Builder(), np.random.default_rng(0)
    sizes = list(b.input("x", FLOAT32, [dims.symbol("h"), dims.symbol("w")]).shape)
    rules = [dims.minimum, dims.maximum, lambda a, b: a * b, lambda a, b: a - 3 * b, lambda a, b: (a + 1) // 3 - b]
    rules += [lambda a, b: a // dims.maximum(b, 1), lambda a, b: -a % 4]
    for _ in range(60):
        sizes.append(rules[rng.integers(len(rules))](*(sizes[i] for i in rng.integers(min(len(sizes), 12), size=2))))
    round_trip(b.finish({"sizes": b.sizes(sizes)}), path)


def test_reads_plainly(path):
    write(dense(), path)
    assert path.read_text().splitlines()[2:] == [
        "input x: float32[batch, 4]",
        "hidden = Conv(x, float32[5, 4](from dense.1), float32[5](0.0)) @ dense  # float32[batch, 5]",
        "y = max(hidden, 0.0) @ dense  # float32[batch, 5]",
        "output y",
    ]


def test_shared_weights_stay_shared(path):
    b = Builder()
    x, weights = b.input("x", FLOAT32, [5, 4]), b.constant(WEIGHTS)
    first, second = round_trip(b.finish({"y": b.map("mul", b.map("add", x, weights), weights)}), path).nodes
    assert first.inputs[1] is second.inputs[1]


@pytest.mark.parametrize(("line", "meaning"), [("", X), ("odd = abs(x)", abs(X))])
def test_mending_an_unknown_operator(path, line, meaning):
    assert round_trip(dense(unknown=True), path).nodes[0].op.types == (TensorType(FLOAT32, (dims.symbol("batch"), 4)),)
    edit(path, "odd = Unknown.*", line)
    np.testing.assert_array_equal(run(load(path), {"x": X})["y"], np.maximum(meaning @ WEIGHTS.T, 0))


def test_options(path):
    write(dense(), path)
    assert load(path, shapes={"x": (3, 4)}).outputs["y"].shape == (3, 5)
    np.testing.assert_array_equal(run(load(path, outputs=["hidden"]), {"x": X})["hidden"], X @ WEIGHTS.T)
    assert [x.name for x in load(path, inputs=["hidden"]).inputs] == ["hidden"]
    assert not load(path, constants={"x": X}).inputs
    with pytest.raises(Error, match="for node 'conv', a size must be at least 2"):
        load(VERSION_1, shapes={"image": (1, 1, 1, 2)})


def test_as_windows_saves_it(path):
    write(dense(), path)
    text = "\n" + path.read_text().replace(", ", " ,\t").replace("\n", " \n\n  ")
    path.write_text(text, "utf-8-sig", newline="\r\n")
    assert_same_graph(load(path), dense())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weebill 1", "weevil", "line 1: expected `weebill 1`"),
        ("weebill 1", "weebill 2", "line 1: .*needs a newer weebill"),
        ('weights "', 'weights "../', "line 2: expected the name of a file beside this one"),
        ('weights "', 'weights "lost ', "line 2: cannot read the weights"),
        ("weights .*", "", "line 4: expected a `weights` line"),
        ("input x", "inptu x", "line 3: expected .*one of weights, metadata, input"),
        ("x: float32", "x: float", "line 3: expected an element type"),
        ("batch, 4", "2*batch, 4", "line 3: expected the new size 'batch' to be a whole dimension"),
        ("batch, 4", "batch, 3", r"line 4: Conv of float32\[batch, 3\].*channels must be equal"),
        ("batch, 4", "4//0", "line 3: a size is divided by zero"),
        ("batch, 4", "(" * 999, "line 3: a size is nested more than 64 deep"),
        ("Conv", "Convo", "line 4: expected an operator, but found 'Convo'; did you mean 'Conv'"),
        ("from dense.1", "from dense.9", "line 4: .*has no tensor 'dense.9'"),
        (r"\[5, 4\]", "[4, 5]", r"line 4: expected 'dense.1' to be float32\[4, 5\]"),
        (r"\(0.0\)", "(0.0, 1.0)", "line 4: expected 5 elements"),
        (r"\(0.0\)", "(0.0), group=1", r"line 4: expected an attribute of Conv \(strides"),
        (r"\(0.0\)", '(0.0), groups="1"', "line 4: in groups, expected a whole number"),
        (r"\(0.0\)", "(0.0), pads=[[1]]", "line 4: in pads, expected a list of 2"),
        (r", float32\[5\]\(0.0\)", "", "line 4: .*expected other inputs"),
        ("hidden = .*", "", "line 5: .*put `hidden = INPUT` in its place"),
        ("y = max.*", "y = Softmax(hidden)", "line 5: expected Softmax to be given axis"),
        ("y = max.*", "y = Reshape(hidden, shape=[bach, 5])", "line 5: .*did you mean 'batch'"),
        ("y = max.*", "y = abs(hidden", "line 5: expected ',' or '\\)', but found the end of the line"),
        ("y = max", "y, z = max", "line 5: expected 1 names"),
        ("y = max", "x = max", "line 5: expected a new name"),
        ("output y", "graph g {", "line 6: expected a '}'"),
        ("output y", "graph g {\n" * 99, "line 38: graphs are nested more than 32 deep"),
    ],
    ids=lambda text: text[:20],
)
def test_faults(path, old, new, message):
    write(dense(), path)
    edit(path, old, new)
    with pytest.raises(Error, match=f"my model.wbt, {message}"):
        load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("scale=float64(0.5)", "scale=float64[3](0.5)", "one scale"),
        ("dtype=int8", "dtype=float32", "cannot requantize to float32"),
    ],
)
def test_faults_in_a_requantization(path, old, new, message):
    rule = '{rounding="double", scale=float64(0.5), zero=1, low=-128, high=127, dtype=int8}'.replace(old, new)
    path.write_text(f"weebill 1\ninput x: int8[2]\ny = Conv(x, int8[1, 2](1), int32[1](3), requantization={rule})")
    with pytest.raises(Error, match=f"line 3: .*{message}"):
        load(path)


def test_an_unknown_rounding_is_refused(path):
    path.write_text(VERSION_1.read_text().replace('"double"', '"triple"'))
    with pytest.raises(Error, match="in requantization, expected a rounding"):
        load(path)


def test_weights_of_another_text_are_refused_but_edited_ones_are_not(path):
    write(dense(), path)
    text, weights = path.read_text(), Path(f"{path}.safetensors")
    write(dense(weights=-WEIGHTS), path)
    path.write_text(text)
    with pytest.raises(Error, match="was written with another text"):
        load(path)
    safetensors.numpy.save_file({"dense.1": 2 * WEIGHTS}, weights)
    assert_same_graph(load(path), dense(weights=2 * WEIGHTS))
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(Error, match="cannot read the weights"):
        load(path)


def test_the_example_in_the_manual(path):
    path.write_text(re.search(r"```text\n(.*?)```", DOCS.read_text(), re.DOTALL)[1])
    y = run(load(path), {"x": X})["y"]
    np.testing.assert_allclose(y, [[0.5, 0.5]])


def test_documented_operators_keep_their_attributes_and_defaults():
    rows = re.findall(r"^\| `([A-Z]\w+)` \|.*\| `(.*)` \|$", DOCS.read_text(), re.MULTILINE)
    assert len(rows) > 25
    for name, attributes in rows:
        fields = dict(schema.fields(schema.operators()[name]))
        for attribute, _, default in (text.partition("=") for text in attributes.split()):
            field = fields.pop(attribute)
            if default:
                given = {}
                Literals().field(Cursor(f"{attribute}={default}"), schema.operators()[name], given)
                assert given == {attribute: field.default}
        assert all(field.default is not schema.REQUIRED for field in fields.values())

"""Small files that ask for too much. Each is refused, or leaves the work to the runtime, under the caps."""

import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image
from support import ncnn_models
from support import tflite_models as lite
from support.caps import capped
from support.graph_models import Net
from support.onnx_models import Input, parse, weights

import weebill
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops import subgraphs
from weebill.support import limits

X = {"x": (1,)}
EXPANDS, NODES, NESTED = "expands past the limit", r"over the limit of \d+ nodes", r"nested more than \d+ deep"


def chain(first, step, last, count):
    """`step` makes {b} from {a}, and `last` uses the final {a}."""
    steps = (step.format(a=f"v{index}", b=f"v{index + 1}") for index in range(count))
    return "\n".join([first, *steps, last.format(a=f"v{count}")])


def function(name, body):
    return onnx.parser.parse_function(
        f'<domain: "local", opset_import: ["local": 1, "": 20]> {name} (x) => (y) {{ {body} }}'
    )


def calls_that_multiply():
    bodies = (chain("v0 = Identity(x)", f"{{b}} = local.F{level + 1}({{a}})", "y = Neg({a})", 9) for level in range(12))
    functions = [function(f"F{level}", body) for level, body in enumerate([*bodies, "y = Neg(x)"])]
    return parse("y = local.F0(x)", X, functions=functions)


def constant_in_a_function():
    nodes = [helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(weights(2**20)))]
    nodes.append(helper.make_node("Max", ["x", "w"], ["y"]))
    body = helper.make_function("local", "F", ["x"], ["y"], nodes, [helper.make_opsetid("", 20)])
    return parse(chain("", "{b} = local.F({a})", "y = Neg({a})", 500), {"v0": (1,)}, functions=[body])


def nested_branches(depth):
    body = "y0 = Neg(x)"
    for level in range(depth):
        sides = f"then_branch = t () => (y{level}) {{ {body} }}, else_branch = e () => (z) {{ z = Abs(x) }}"
        body = f"y{level + 1} = If<{sides}>(c)"
    return parse(body, {**X, "c": Input((), np.bool_)}, outputs=[f"y{depth}"])


def sparse():
    model, values = parse("y = Add(x, w)", X), numpy_helper.from_array(weights(1), "w")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64([0])), [2**30])
    )
    return model


def cut_and_joined():
    """The formula of the size doubles at each step."""
    step = "{a}p = Slice({a}, one, before) {a}q = Slice({a}, two, before) {b} = Concat<axis=0>({a}p, {a}q)"
    return parse(chain("", step, "y = Neg({a})", 40), {"v0": ("n",)}, {"one": [1], "two": [2], "before": [-2]})


ONNX_BOMBS = {
    "doubling": (
        parse(chain("", "{b} = Concat<axis=0>({a}, {a})", "y = Add(x, {a})", 29), X, {"v0": weights(2)}),
        EXPANDS,
    ),
    "huge setting": (
        parse("w = Expand(one, n) s = ReduceMax(w) y = Reshape(x, s)", X, {"one": [1], "n": [2**30]}),
        EXPANDS,
    ),
    "long setting": (parse("s = Expand(one, n) y = Reshape(x, s)", X, {"one": [1], "n": [2**24]}), "entries"),
    "sparse": (sparse(), EXPANDS),
    "strides": (
        parse("y = ConvTranspose<strides=[40000, 40000]>(x, w)", {"x": (1,) * 4}, {"w": weights(1, 1, 1, 1)}),
        EXPANDS,
    ),
    "taps": (parse("v, y = MaxPool<kernel_shape=[3, 65537]>(x)", {"x": (1, 3, 3, 70000)}), "the operator is over"),
    "elements": (parse("y = Expand(x, n)", X, {"n": [2**16, 2**16]}), "2147483647 elements"),
    "rank": (parse("y = Expand(x, n)", X, {"n": [1] * 9}), "the limit is 8"),
    "functions": (calls_that_multiply(), NODES),
    "constant in a function": (constant_in_a_function(), EXPANDS),
    "recursion": (parse("y = local.F(x)", X, functions=[function("F", "y = local.F(x)")]), NESTED),
    "subgraphs": (nested_branches(17), NESTED),
    "formula": (
        cut_and_joined(),
        "formula of a size",
    ),
}


@pytest.mark.parametrize(("model", "message"), ONNX_BOMBS.values(), ids=ONNX_BOMBS)
def test_onnx_is_refused(model, message):
    with capped(), pytest.raises(weebill.Error, match=message):
        weebill.compile(model)


LEFT_TO_THE_RUNTIME = {
    "fill": parse("w = Expand(one, n) y = Add(x, w)", X, {"one": weights(1), "n": [2**30]}),
    "window": parse(
        "w = MaxPool<kernel_shape=[60001, 60001], pads=[30000, 30000, 30000, 30000]>(one) y = Add(x, w)",
        X,
        {"one": weights(1, 1, 1, 1)},
    ),
    "powers": parse(
        chain("s = Shape(x) v0 = Add(s, one)", "{b} = Mul({a}, {a})", "y = Neg({a})", 40), {"x": ("n",)}, {"one": [1]}
    ),
    "repeated size": parse("s = Shape(x) y = Pad(s, n)", {"x": ("n",)}, {"n": [2**28, 0]}),
}


@pytest.mark.parametrize("model", LEFT_TO_THE_RUNTIME.values(), ids=LEFT_TO_THE_RUNTIME)
def test_the_compiler_does_not_compute(model):
    with capped():
        assert len(bytes(weebill.compile(model))) < 20000


def test_numpy_stops_an_endless_loop(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EVALUATED_TRIPS", 50)
    net = Net()
    trips, go = net.data(dtype=np.int64), net.constant(True)
    counted = subgraphs.loop(net, trips, go, [net.constant(0)], lambda b, _, held: [go, b.map("add", held[0], 1)], 0)
    evaluator = Evaluator(net.done(counted[0]))
    assert evaluator.call([np.array(50)]) == [50]
    with pytest.raises(weebill.Error, match="limit of 50 trips"):
        evaluator.call([np.array(2**62)])


def test_the_deepest_nesting_runs():
    assert weebill.Session(nested_branches(16)).run({"x": [2.0], "c": True})["y16"] == -2


def calling(index):
    first = lite.Op("IF", [lite.const(True, "bool"), lite.Tensor((1,))], thenSubgraphIndex=index)
    return lite.Subgraph(first, lite.Op("IF", [first.inputs[0], *first.outputs], thenSubgraphIndex=index))


def endless_initializer():
    count = lite.Tensor((), "int32")
    loop = lite.Op("WHILE", [lite.const(0)], count, condSubgraphIndex=2, bodySubgraphIndex=3)
    handle = lite.Op("VAR_HANDLE", [], lite.Tensor((), "resource"), sharedName="v")
    return [
        lite.Subgraph(lite.Op("CALL_ONCE", [], [], initSubgraphIndex=1), lite.Op("ABS", [lite.Tensor((1,))])),
        lite.Subgraph(loop, handle, lite.Op("ASSIGN_VARIABLE", [*handle.outputs, count], [])),
        lite.Subgraph(lite.Op("EQUAL", [lite.Tensor((), "int32"), 0], lite.Tensor((), "bool"))),
        lite.Subgraph(lite.Op("NEG", [lite.Tensor((), "int32")])),
    ]


TFLITE_BOMBS = {
    "variable": (lite.Op("ADD", [lite.Tensor((1,)), lite.variable((2**15, 2**15))]), EXPANDS),
    "calls": ([*map(calling, range(1, 16)), lite.Subgraph(lite.Op("ABS", [lite.Tensor((1,))]))], NODES),
    "initializer": (endless_initializer(), "CALL_ONCE"),
}


@pytest.mark.parametrize(("model", "message"), TFLITE_BOMBS.values(), ids=TFLITE_BOMBS)
def test_tflite_is_refused(model, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 2000)
    (tmp_path / "bomb.tflite").write_bytes(lite.pack(model))
    with capped(), pytest.raises(weebill.Error, match=message):
        weebill.compile(tmp_path / "bomb.tflite")


def graphs_that_each_use_the_last(count):
    inputs = "input c: bool[]\ninput x: float32[1]\n"
    use = inputs + "graph same {{\n" + inputs + "output x\n}}\ny = If(c, c, x, then={a}, otherwise=same)\noutput y\n"
    return chain(f"graph v0 {{\n{inputs}output x\n}}", "graph {b} {{\n" + use + "}}", use, count)


GROUPS = """input x: float32[1, 1000000]
input w: float32[1000000, 1]
y = Conv(x, w, float32[1000000](0.0), groups=1000000)
output y"""
TEXT_BOMBS = {
    "fill": ("input x: float32[1]\ny = add(x, float32[1000000000](1.0))\noutput y", EXPANDS),
    "doubling": (chain("v0 = float32[2](1.0, 2.0)", "{b} = Concat({a}, {a}, axis=0)", "output {a}", 29), EXPANDS),
    "groups": (GROUPS, NODES),
    "deep graphs": (graphs_that_each_use_the_last(2000), NESTED),
}


@pytest.mark.parametrize(("body", "message"), TEXT_BOMBS.values(), ids=TEXT_BOMBS)
def test_text_is_refused(body, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 2000)
    (tmp_path / "bomb.wbt").write_text(f"weebill 1\n{body}\n")
    with capped(), pytest.raises(weebill.Error, match=message):
        weebill.compile(tmp_path / "bomb.wbt")


def test_external_data_that_many_tensors_name(tmp_path):
    (tmp_path / "data").write_bytes(bytes(1 << 20))
    model = parse("y = Neg(x)", X)
    for index in range(5000):
        tensor = model.graph.initializer.add(name=f"w{index}", data_type=1, dims=[1 << 18], data_location="EXTERNAL")
        tensor.external_data.add(key="location", value="data")
    (tmp_path / "bomb.onnx").write_bytes(model.SerializeToString())
    with capped(), pytest.raises(weebill.Error, match=EXPANDS):
        weebill.compile(tmp_path / "bomb.onnx")


@pytest.mark.parametrize("suffix", [".param", ".wbt"])
def test_weights_are_no_link_to_outside_the_folder_and_no_pipe(suffix, tmp_path, cli):
    (folder := tmp_path / "folder").mkdir()
    model = ncnn_models.write(folder, ["Input x 0 1 x 0=20", "InnerProduct y 1 1 x y 0=1 2=20"], ncnn_models.tagged(20))
    cli.text("compile", model, "-o", model.with_suffix(".wbt"))
    stored = folder / {".param": "model.bin", ".wbt": "model.wbt.safetensors"}[suffix]
    stored.symlink_to(stored.rename(tmp_path / "elsewhere"))
    with pytest.raises(weebill.Error, match="outside"):
        weebill.compile(model.with_suffix(suffix))
    stored.unlink()
    os.mkfifo(stored)
    with pytest.raises(weebill.Error, match="regular file"):
        weebill.compile(model.with_suffix(suffix))


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".param", ".wbt"])
def test_a_model_is_no_device(suffix, tmp_path):
    (tmp_path / f"model{suffix}").symlink_to("/dev/zero")
    with capped(), pytest.raises(weebill.Error, match="not a regular file"):
        weebill.compile(tmp_path / f"model{suffix}")


def test_compressed_inputs(cli, save_model, monkeypatch):
    model = save_model("y = Conv(x, w)", {"x": (1, 3, 8, 8)}, {"w": weights(2, 3, 1, 1)})
    monkeypatch.setattr(limits, "FREE_ELEMENTS", 1 << 16)
    np.savez_compressed("bomb.npz", x=np.zeros((5000, 3, 8, 8), np.float32))
    with zipfile.ZipFile("bomb.npz") as archive:
        assert archive.infolist()[0].file_size > 500 * Path("bomb.npz").stat().st_size
    for name, side in {"large.ppm": 10000, "huge.ppm": 50000}.items():
        Path(name).write_text(f"P6 {side} {side} 255 ")
    assert Image.MAX_IMAGE_PIXELS < 10000**2 < 2 * Image.MAX_IMAGE_PIXELS  # where Pillow only warns
    with capped():
        assert EXPANDS in cli.error("run", model, "bomb.npz")
        assert EXPANDS in cli.error("quantize", model, "--data", "bomb.npz", "-o", "out.wb")
        for name in ("large.ppm", "huge.ppm"):
            assert "67108864 pixels" in cli.error("run", model, name)
            assert "67108864 pixels" in cli.error(
                "quantize", model, "--data", name, "--preprocess", "yolo", "-o", "out.wb"
            )


def test_damaged_numpy_files(cli, save_model):
    model = save_model("y = Neg(x)", X)
    np.save("open.npy", weights(1))
    Path("open.npy").write_bytes(Path("open.npy").read_bytes().replace(b"}", b"("))
    np.savez("odd.npz", x=weights(1))
    content = bytearray(Path("odd.npz").read_bytes())
    content[content.index(b"PK\1\2") + 10] = 99  # the method of compression
    Path("odd.npz").write_bytes(content)
    for name in ("open.npy", "odd.npz"):
        assert "is not a valid" in cli.error("run", model, name)


INTERRUPTED = """
import os, signal, sys
from weebill.__main__ import main
event, argument, number = sys.argv[1:4]
del sys.argv[1:4]
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda name, given: name == event and argument in str(given[0]) and signal.raise_signal(int(number)))
sys.exit(main())
"""


@pytest.mark.parametrize(
    "moment",
    [("import", "typer", signal.SIGINT), *(("os.rename", ".partial", n) for n in (signal.SIGINT, signal.SIGTERM))],
)
def test_a_signal_leaves_no_traceback_and_no_file(moment, save_model, tmp_path):
    model = save_model("y = Add(x, w)", X, {"w": weights(99)})
    command = [sys.executable, "-c", INTERRUPTED, *map(str, moment), "compile", model, "-o", tmp_path / "out.wbt"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (128 + moment[2], "", "")
    assert list(tmp_path.iterdir()) == [model]


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[1] / "docs/limits.md").read_text()
    stated = {int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", page)}
    assert stated >= {value for name, value in vars(limits).items() if name.isupper()}

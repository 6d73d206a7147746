"""Each flag that an error suggests works when it is pasted into a shell."""

import re
import subprocess

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from PIL import Image
from support.onnx_models import build, weights

NAMES = [
    "a,b",
    "a b",
    "it's",
    'a"b',
    "a=b",
    "a:0",
    "$HOME",
    "a;b",
    "-a",
    "--json",
    "a\\",
    "a\\,b",
    ",",
    "a\nb\t1",
    "é*",
]


def pasted(message, option):
    """The words that bash makes of the message's line from this option on."""
    flags = re.search(f"{option} .*", message)[0]
    return subprocess.check_output(["bash", "-c", f"printf '%s\\0' {flags}"], text=True).split("\0")[:-1]


def save(nodes, inputs):
    onnx.save(build(nodes, inputs), "m.onnx")


@pytest.fixture
def unknown(cli):
    """Also the parts of a name with a comma are names."""
    nodes = [make_node("Neg", ["x"], [name]) for name in ["a", "b", *NAMES]]
    save([*nodes, make_node("Mystery", NAMES, ["y"], domain="local")], {"x": (1, 3)})
    np.save("x.npy", weights(1, 3))


def test_outputs_with_any_name(cli, unknown):
    flags = pasted(cli.error("run", "m.onnx", "x.npy"), "--outputs")
    assert [y["name"] for y in cli.json("run", "m.onnx", "x.npy", *flags)["outputs"]] == NAMES
    assert [y["name"] for y in cli.json("run", "m.onnx", "x.npy", "--outputs", "a,b")["outputs"]] == ["a", "b"]


@pytest.mark.parametrize(
    "command",
    [
        "compile -o m.wb",
        "bench --repeat 1",
        "inspect",
        "npu",
        "quantize --data x.npy -o q.wb",
        "compare --against numpy",
    ],
)
def test_each_command_takes_the_suggested_outputs(cli, command):
    nodes = [make_node("Gemm", ["x", "w"], ["a,b c"]), make_node("Mystery", ["a,b c"], ["y"], domain="local")]
    onnx.save(build(nodes, {"x": (1, 3)}, {"w": weights(3, 3)}), "m.onnx")
    np.save("x.npy", weights(64, 3))
    name, *rest = command.split()
    _, _, message = cli._run([name, "m.onnx", *rest])
    cli.text(name, "m.onnx", *rest, *pasted(message, "--outputs"))


def test_a_name_that_was_cut_at_its_comma(cli):
    save([make_node("Neg", ["x"], ["left,right"]), make_node("Neg", ["left,right"], ["y"])], {"x": (1, 3)})
    flags = pasted(cli.error("inspect", "m.onnx", "--outputs", "left,right"), "--outputs")
    assert [y["name"] for y in cli.json("inspect", "m.onnx", *flags)["outputs"]] == ["left,right"]


@pytest.mark.parametrize("command", ["bench --repeat 1", "npu", "export --target cortex-m0 -o out"])
def test_one_line_gives_every_free_shape(cli, command):
    save([make_node("Sum", NAMES, ["y"])], {name: (f"n{i}", f"w{i}") for i, name in enumerate(NAMES)})
    name, *rest = command.split()
    cli.text(name, "m.onnx", *rest, *pasted(cli.error(name, "m.onnx", *rest), "--shape"))


def test_the_shape_for_the_source_of_an_export(cli):
    save([make_node("Neg", ["it's"], ["y"])], {"it's": ("n", "w")})
    cli.text("compile", "m.onnx", "-o", "m.wb")
    flags = pasted(cli.error("export", "m.wb", "--target", "cortex-m0", "-o", "out"), "--shape")
    assert cli.json("inspect", "m.onnx", *flags)["inputs"][0]["shape"] == [1, 32]


@pytest.mark.parametrize(
    "command", ["bench --repeat 1", "npu --input", "export --target cortex-m0 -o out --self-test --sample"]
)
def test_each_command_that_asks_for_a_layout_takes_one(cli, command):
    save([make_node("Neg", ["x"], ["y"])], {"x": (1, 3, 4, 3)})
    Image.new("RGB", (4, 4)).save("photo.png")
    name, *rest = command.split()
    flags = pasted(cli.error(name, "m.onnx", *rest, "photo.png"), "--layout")[:2]
    cli.text(name, "m.onnx", *rest, "photo.png", *flags)


def test_several_models_cannot_share_the_flag(cli, unknown):
    assert "convert this one to .wbt" in cli.error("compile", "a=m.onnx", "b=m.onnx", "-o", "both.wb")

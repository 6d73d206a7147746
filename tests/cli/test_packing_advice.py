"""bench and inspect say when a file is packed for another processor, and only then."""

import re

import pytest
from support import deployment
from support.cases import Sketch
from support.dynamic_cases import dynamic_dense
from support.graph_models import Net
from support.npu_models import bottleneck
from support.quantizer_models import network

import weebill
from weebill.execution.local import LocalExecutor
from weebill.formats import text
from weebill.native import binding
from weebill.targets import TARGETS

OWN_TARGETS = {
    "avx2": "x86_64-linux",
    "avx512": "x86_64-linux",
    "avxvnni": "x86_64-vnni-linux",
    "avx512vnni": "x86_64-vnni-linux",
    "neon": "rpi4",
    "neonhalf": "rpi4",
    "neondot": "aarch64-linux",
    "neoni8mm": "aarch64-i8mm-linux",
    "neon32": "armv7-linux",
    "rvv": "riscv64-linux",
}


def layers(net, x):
    return net.conv(net.relu(net.conv(x, 32)), 32)


FLOAT = network(layers)


@pytest.fixture(scope="module")
def integers():
    return bottleneck(6, 64)[0]


def advice(model, instruction_set):
    from weebill.analysis.mismatch import packing_advice

    executor = LocalExecutor(model)
    return packing_advice(executor.contents, None, instruction_set)


def flags_in(said):
    return re.search("--target .*", said)[0].split()


@pytest.mark.parametrize(("instruction_set", "target"), OWN_TARGETS.items())
def test_a_file_suits_its_own_target(integers, instruction_set, target):
    for graph in (FLOAT, integers):
        for optimize in ("speed", "memory"):
            assert advice(weebill.compile(graph, target=target, optimize=optimize), instruction_set) is None


@pytest.mark.parametrize(
    ("target", "instruction_set"),
    [
        ("x86_64-linux", "avx512vnni"),
        ("x86_64-linux", "neondot"),
        ("x86_64-vnni-linux", "avx2"),
        ("rpi5", "avx2"),
        ("rpi5", "neoni8mm"),
        ("aarch64-i8mm-linux", "neondot"),
        ("aarch64-i8mm-linux", "rvv"),
        ("cortex-m4", "avx2"),
    ],
)
def test_the_advice_names_the_processors_target(integers, target, instruction_set):
    said = advice(weebill.compile(integers, target=target), instruction_set)
    assert flags_in(said) == ["--target", OWN_TARGETS[instruction_set]]


def test_float16_needs_its_arithmetic():
    model = weebill.compile(FLOAT, target="rpi5", precision="fp16")
    assert flags_in(advice(model, "neon")) == ["--target", "rpi4", "--precision", "fp32"]
    assert advice(model, "neondot") is advice(model, "neonhalf") is None


def test_layouts_that_suit_both_get_no_advice():
    net = Net()
    graph = net.done(net.conv(net.data(1, 8, 8, 16), 16, (1, 1)))
    for target in TARGETS:
        assert advice(weebill.compile(graph, target=target), "avx2") is None


def test_the_commands_give_a_flag_that_ends_the_advice(cli, integers):
    text.write(integers, "m.wbt")
    other = "x86_64-linux" if binding.instruction_set() == "neoni8mm" else "aarch64-i8mm-linux"
    cli.text("compile", "m.wbt", "-o", "m.wb", "--target", other)
    said = cli.json("bench", "m.wb", "--repeat", 1)["advice"]
    assert said in cli.text("bench", "m.wb", "--repeat", 1) and said in cli.text("inspect", "m.wb")
    cli.text("compile", "m.wbt", "-o", "m.wb", *flags_in(said))
    assert cli.json("bench", "m.wb", "--repeat", 1)["advice"] is cli.json("inspect", "m.wb")["advice"] is None


def test_the_advice_is_about_the_processor_that_runs(cli, integers):
    deployment.require_zig()
    deployment.emulator("rpi4")
    text.write(integers, "m.wbt")
    command = "bench", "m.wbt", "--repeat", 1, "--warmup", 0, "--on", "qemu", "--cpu", "max"
    flags = flags_in(cli.json(*command)["advice"])
    assert flags == ["--target", "aarch64-i8mm-linux"] and cli.json(*command, *flags)["advice"] is None


def test_dynamically_quantized_layers_count():
    s = Sketch(0)
    graph = s.done(dynamic_dense(s, (9,), 32, 32, "small"))
    assert flags_in(advice(weebill.compile(graph, target="aarch64-i8mm-linux"), "neondot"))[1] == "aarch64-linux"
    for instruction_set, target in OWN_TARGETS.items():
        assert advice(weebill.compile(graph, target=target), instruction_set) is None

"""`weebill export`, and the other commands with a Cortex-M target."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.builds import tool
from support.firmware import WARNINGS, require_tools
from support.firmware_models import keyword_spotter
from support.graph_models import Net
from support.tflite_models import feeds_for, run_micro

from weebill.formats import text
from weebill.ir import ops
from weebill.ir.graph import dims

M4 = "--target", "cortex-m4"
APPLICATION = """
#include "first.h"
#include "second.h"
alignas(FIRST_ARENA_ALIGNMENT) static unsigned char first[FIRST_ARENA_BYTES], second[SECOND_ARENA_BYTES];
int main() {
  if (first_run(first + 1) != 1 || first_input(first, 1) || first_output(first, -1)) return 9;
  return first_self_test(first) || second_self_test(second);
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(application C CXX)
add_subdirectory("my models")
add_executable(application main.cpp)
target_link_libraries(application first second)
"""


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def save(net, *outputs):
    text.write(net.done(*outputs), Path("model.wbt"))
    return "model.wbt"


def self_test_status(folder, *flags):
    main = "static _Alignas(8) char arena[NET_ARENA_BYTES];\nint main(void) { return net_self_test(arena); }"
    Path(folder, "main.c").write_text(f'#include "net.h"\n{main}\n')
    output_of("cc", *WARNINGS, "-std=c11", *flags, f"{folder}/main.c", f"{folder}/net.c", "-lm", "-o", "main")
    return subprocess.run("./main").returncode


def test_two_models_in_one_cpp_program_by_cmake(cli, spotter, no_gcc):
    net = Net()
    net.source = 'a */ name\n#error "\\ ??/'
    x = net.input("x */ é", np.float32, (1, 6, 6, 2))
    model = save(net, net.add(ops.Softmax(3), net.conv(x, 3)))
    np.save("x.npy", np.ones((1, 6, 6, 2), np.float32))
    cli.text("export", spotter, *M4, "--name", "first", "--self-test", "-o", "my models")
    report = cli.text("export", model, *M4, "--name", "second", "--self-test", "--sample", "x.npy", "-o", "my models")
    assert "install no-such-gcc" in report and "*/ name" in report
    Path("main.cpp").write_text(APPLICATION)
    Path("CMakeLists.txt").write_text(PROJECT)
    output_of(tool("cmake", "cmake"), "-B", "build", "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror")
    output_of("cmake", "--build", "build")
    output_of("build/application")


def test_the_self_test_fails_on_a_wrong_weight(cli, spotter, no_gcc):
    cli.text("export", spotter, *M4, "--kernels", "plain", "--self-test", "-o", "out")
    source = Path("out/net.c")
    source.write_text(re.sub(r"(layer5_bias\[12\] = \{\s+)-?\d+", r"\g<1>90000", source.read_text()))
    assert self_test_status("out") == 255


def test_an_empty_output_and_one_with_nans(cli, no_gcc):
    net = Net()
    empty, roots = net.add(ops.Transpose((1, 0)), net.data(0, 3)), net.map("sqrt", net.map("sub", net.data(16), 0.5))
    cli.text("export", save(net, empty, roots), *M4, "--self-test", "-o", "out")
    source = Path("out/net.c")
    assert "NAN," in source.read_text() and self_test_status("out") == 0
    source.write_text(source.read_text().replace("NAN,", "1.0f,"))
    assert self_test_status("out") == 255


@pytest.mark.parametrize(("dtype", "alignment"), [(np.int8, 4), (np.float32, 4), (np.int64, 8)])
def test_the_arena_asks_for_no_more_alignment_than_it_needs(cli, no_gcc, dtype, alignment):
    net = Net()
    cli.text("export", save(net, net.map("abs", net.data(3, dtype=dtype))), *M4, "-o", "out")
    assert f"#define NET_ARENA_ALIGNMENT {alignment}\n" in Path("out/net.h").read_text()


def test_the_header_says_what_memory_the_kernels_need(cli, spotter, no_gcc):
    cli.text("export", spotter, *M4, "-o", "out")
    comment = Path("out/net.h").read_text().partition("*/")[0]
    for need in ("NET_ARENA_ALIGNMENT", "Normal memory", "unaligned", "Device", "UNALIGN_TRP", "weights"):
        assert need in comment


def test_the_report_agrees_with_the_linker_and_the_emulator(cli, spotter):
    require_tools()
    report = cli.json("export", spotter, "--target", "cortex-m0", "--optimize", "memory", "-o", "out")
    flags = "arm-none-eabi-gcc", "-mcpu=cortex-m0", "-O2"
    output_of(*flags, "-c", "out/net.c")
    output_of(*flags, "-nostartfiles", "-Wl,-e,net_run", "net.o", "-o", "net.elf")
    code, data, zeroed = map(int, output_of("arm-none-eabi-size", "net.elf").split()[6:9])
    assert report["flash_bytes"] == pytest.approx(code, rel=0.02) and data == zeroed == report["static_ram_bytes"] == 0
    needed = {line.split()[-1] for line in output_of("arm-none-eabi-nm", "-u", "net.o").splitlines()}
    assert all(re.fullmatch(r"mem(cpy|set)|__gnu_thumb1_\w+|__aeabi_[uil]+[a-z]+", name) for name in needed)
    assert f"#define NET_ARENA_BYTES {report['arena_bytes']}\n" in Path("out/net.h").read_text()
    assert report["arena_bytes"] < 24 * 5 * 16 and report["peak"]["sources"] and not report["float_sources"]

    timed = cli.json("bench", spotter, "--on", "qemu", "--target", "cortex-m0", "--optimize", "memory")
    assert 0 < timed["stack_bytes"] <= report["stack_bytes"] < 2000 and timed["arena_bytes"] == report["arena_bytes"]
    first = timed["layers"][0]["instructions"] / (24 * 5 * 16 * 20)
    assert 2 < first < 20 and timed["instructions"] == sum(row["instructions"] for row in timed["layers"])
    assert timed["instructions"] == sum(total["instructions"] for total in timed["by_operation"])
    assert timed["layers"][timed["slowest"][0]]["instructions"] == max(row["instructions"] for row in timed["layers"])


def test_run_and_bench_under_qemu(cli, spotter):
    require_tools()
    (feed,) = feeds_for(keyword_spotter())
    np.save("x.npy", feed["t0"])
    cli.text("compile", spotter, *M4, "-o", "spotter.wb")
    cli.text("run", "spotter.wb", "x.npy", "--on", "qemu", *M4, "-o", "results")
    np.testing.assert_array_equal(np.load("results/0.npy"), run_micro(keyword_spotter(), [feed])[0][0])
    net = Net()
    model = save(net, net.map("abs", net.data(dims.symbol("n"), 9)))
    table = cli.text("bench", model, "--shape", "x0=1,9", "--on", "qemu", *M4, "--layers")
    assert re.search(r"Elementwise to float32 \[1, 9\] +plain +\d+ +100.0%", table)
    assert "No difference" in cli.text("compare", "model.wbt", "--on", "qemu", *M4)
    assert "under QEMU" in cli.error("run", spotter, "x.npy", "--on", "ssh://board", *M4)


def test_max_ram(cli, spotter, no_gcc):
    def arena(*options):
        return cli.json("export", spotter, *M4, "-o", "out", *options)["arena_bytes"]

    message = cli.error("export", spotter, *M4, "--max-ram", "0.5K", "-o", "refused")
    needed = int(re.search(r"needs an arena of (\d+) bytes, and --max-ram allows 512", message)[1])
    assert not Path("refused").exists()
    assert arena("--max-ram", needed) == needed < arena() == arena("--max-ram", "1 MB")
    report = cli.text("export", spotter, *M4, "--optimize", "memory", "-o", "out")
    assert "rolling rows" in report and "plain C" not in report


def test_max_flash(cli):
    require_tools()
    net = Net()
    rule = ops.Requantization("double", np.array(0.001), 0, -128, 127, np.dtype(np.int8))
    operands = net.data(9, 28, dtype=np.int8), net.codes(64, 28), net.constant(np.zeros(64), np.int32)
    model = save(net, net.add(ops.Conv(requantization=rule), *operands))
    message = cli.error("export", model, *M4, "--max-flash", "1kB", "-o", "out")
    needed = int(re.search(r"needs (\d+) bytes of flash, 1792 of them for weights", message)[1])
    report = cli.text("export", model, *M4, "--max-flash", needed, "-o", "out")
    assert f"{needed:,} bytes, of which" in report and "this is plain C" in report
    assert "smlad" not in Path("out/net.c").read_text()


def test_packages(cli, spotter, no_gcc):
    files = cli.json("export", spotter, *M4, "--name", "wake", "--package", "zephyr", "-o", "module")["files"]
    assert sorted(files) == ["wake.c", "wake.h", "zephyr/CMakeLists.txt", "zephyr/Kconfig", "zephyr/module.yml"]
    assert "config WEEBILL_WAKE\n" in Path("module/zephyr/Kconfig").read_text()
    cli.text("export", spotter, *M4, "--name", "wake", "--package", "arduino", "-o", "library")
    assert "includes=wake.h" in Path("library/library.properties").read_text()
    board = "struct { void begin(int); template <class T> void print(T); void println(long); } extern Serial;"
    Path("Arduino.h").write_text(f"unsigned long micros();\n{board.replace('struct', 'struct Port')}\n")
    sketch = "library/examples/run_wake/run_wake.ino"
    output_of("c++", "-fsyntax-only", "-include", "Arduino.h", "-Ilibrary/src", "-x", "c++", sketch)
    Path("CMakeLists.txt").write_text("mine")
    cli.text("export", spotter, *M4, "-o", ".")
    assert Path("CMakeLists.txt").read_text() == "mine" and Path("net.cmake").exists()


def test_cmsis_nn(cli, spotter):
    report = cli.json("export", spotter, *M4, "--kernels", "cmsis-nn", "--self-test", "-o", "out")
    assert [row["kernel"].startswith("arm_") for row in report["layers"]] == [True] * 6 + [False]
    assert ".input_offset = -9, .output_offset = -128" in Path("out/net.c").read_text()
    assert self_test_status("out", f"-I{Path(__file__).parent / 'c'}") == 0


def test_cmsis_nn_in_int16(cli):
    net = Net()
    rule = ops.Requantization("wide", np.array(0.75 / 64), 0, -32768, 32767, np.dtype(np.int16))
    operands = net.data(1, 4, 4, 2, dtype=np.int16), net.codes(3, 1, 1, 2), net.constant([1, 2, 3], np.int64)
    y = net.pool(net.add(ops.Conv((1, 1), (1, 1), ((0, 0),) * 2, requantization=rule), *operands))
    report = cli.json("export", save(net, y), *M4, "--kernels", "cmsis-nn", "--self-test", "-o", "out")
    assert self_test_status("out", f"-I{Path(__file__).parent / 'c'}") == 0
    assert [row["kernel"] for row in report["layers"]] == ["arm_convolve_wrapper_s16", "arm_max_pool_s16"]
    source = Path("out/net.c").read_text()
    assert "s64 layer0_bias[3]" in source and f"{3 << 29}," in source and "-6, -6, -6," in source


def test_inspect_layout(cli, spotter):
    rows = {row["name"]: row for row in cli.json("inspect", spotter, "--layout", "--kernels", "cmsis-nn")["constants"]}
    first, depthwise = (op.inputs[1].data for op in keyword_spotter().ops[:2])
    assert (rows["layer0_weights"]["order"], rows["layer0_weights"]["alignment"]) == ("OHWI [16, 5, 4, 1]", 4)
    assert rows["layer0_weights"]["first_values"] == first.ravel()[:8].tolist()
    assert rows["layer1_weights"]["order"] == "1HWC [1, 3, 3, 16]"
    assert rows["layer1_weights"]["first_values"] == depthwise.ravel()[:8].tolist()
    assert "[4 outputs][16 inputs]" in cli.text("inspect", spotter, "--layout", "--target", "cortex-m55")
    assert "must be a microcontroller" in cli.error("inspect", spotter, "--layout", "--target", "rpi5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--name", "9lives"), "must be a C identifier"),
        (("--name", "a;b"), "must be a C identifier"),
        (("--name", "net\n"), "must be a C identifier"),
        (("--name", "int"), "must be a C identifier"),
        (("--name", "Math"), "would hide the C library's own math.h"),
        (("--target", "toaster"), "expected cortex-m0, cortex-m0plus"),
        (("--kernels", "fast"), "--kernels must be one of"),
        (("--package", "make"), "--package must be one of"),
        (("--optimize", "size"), "optimize must be"),
        (("--max-ram", "-4"), "must be a number of bytes"),
        (("--max-flash", "1K"), "needs an estimated"),
        (("--max-flash", "9K", "--kernels", "cmsis-nn"), "cannot count CMSIS-NN's own code"),
        (("--sample", "x.npy"), "the input of --self-test"),
    ],
)
def test_bad_options(cli, spotter, no_gcc, options, message):
    assert message in cli.error("export", spotter, *M4, "-o", "out", *options)
    assert not Path("out").exists()


def test_what_a_microcontroller_cannot_run(cli, save_model):
    def refusal(model, *options):
        return cli.error("export", model, *M4, "-o", "out", *options)

    assert "use `weebill export`" in cli.error("build", "model.wbt", *M4, "-o", "out")
    free = save_model("y = Relu(x)", {"x": ("n", 3)})
    assert "input 'x' has free sizes, [n, 3]" in refusal(free) and "--shape x=1,3" in refusal(free)
    cli.text("compile", free, "-o", "free.wb")
    assert "input 'x' has free sizes" in refusal("free.wb")
    net = Net()
    net.source = "/head/Best"
    message = refusal(save(net, net.add_many(ops.NonZero(), net.data(9, dtype=bool))[0]))
    assert "/head/Best   NonZero" in message and "--outputs" in message
    net = Net()
    assert "float64" in refusal(save(net, net.cast(net.data(2), np.float64)))
    net = Net()
    assert "--target cortex-m4" in refusal(save(net, net.conv(net.data(1, 3, 3, 2), 2)), "--kernels", "cmsis-nn")

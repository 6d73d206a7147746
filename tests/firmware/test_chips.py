"""Cores, chips and boards as targets: their names, their memory, and their packages."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.builds import tool
from support.firmware import GCC, WARNINGS, require_riscv_tools, require_tools
from support.firmware_models import keyword_spotter
from support.graph_models import Net
from support.tflite_models import feeds_for, run_micro

from weebill import targets
from weebill.formats import text
from weebill.ir import ops

# As much of the Pico SDK as the example uses.
PICO_SDK = {
    "external/pico_sdk_import.cmake": """
        macro(pico_sdk_init)
          add_library(pico_stdlib INTERFACE)
          target_include_directories(pico_stdlib INTERFACE "${PICO_SDK_PATH}")
        endmacro()
        function(pico_enable_stdio_usb)
        endfunction()
        function(pico_add_extra_outputs)
          message("platform ${PICO_PLATFORM}")
        endfunction()""",
    "pico/stdlib.h": """
        #include <stdint.h>
        #include <stdlib.h>
        #define stdio_init_all()
        #define time_us_32() 0
        #define sleep_ms(time) exit(0)""",
}


def save(net, *outputs):
    text.write(net.done(*outputs), Path("my model.wbt"))
    return "my model.wbt"


def dense(inputs, outputs):
    net = Net()
    rule = ops.Requantization("double", np.array(0.001), 0, -128, 127, np.dtype(np.int8))
    operands = net.data(1, inputs, dtype=np.int8), net.codes(outputs, inputs), net.constant(np.zeros(outputs), np.int32)
    return save(net, net.add(ops.Conv(requantization=rule), *operands))


def pasted(cli, message, word):
    """Runs the first suggested line with this word, and gives the report of its export."""
    line = next(line for line in message.splitlines() if line.startswith("  weebill ") and word in line)
    return [cli.json(*shlex.split(command)[1:]) for command in line.split(" && ")][-1]


@pytest.mark.parametrize(
    ("given", "name", "core"),
    [
        ("Cortex-M0+", "cortex-m0plus", "cortex-m0plus"),
        ("RP2040", "rp2040", "cortex-m0plus"),
        ("Pico 2 W", "rp2350", "cortex-m33"),
        ("STM32F407VGT6", "stm32f407xg", "cortex-m4"),
        ("STM32F407", "stm32f407xe", "cortex-m4"),
        ("stm32f103", "stm32f103x8", "cortex-m3"),
        ("STM32F4DISCOVERY", "stm32f407xg", "cortex-m4"),
        ("stm32f746g_disco", "stm32f746xg", "cortex-m7"),
        ("NUCLEO-H743ZI2", "stm32h743xi", "cortex-m7"),
        ("NUCLEO-U575ZI-Q", "stm32u575xi", "cortex-m33"),
        ("blackpill_f411ce", "stm32f411xe", "cortex-m4"),
        ("nRF5340", "nrf5340", "cortex-m33"),
        ("nano33ble", "arduino-nano-33-ble", "cortex-m4"),
        ("esp32c3", "esp32-c3", "riscv32"),
        ("ESP32-S3", "esp32-s3", "generic"),
    ],
)
def test_names(given, name, core):
    found = targets.microcontroller(given)
    assert (found.name, found.core, found.kernels) == (name, core, targets.CORES[core].kernels)


def test_each_row_is_found_by_its_own_name():
    assert all(targets.find(name) is row for name, row in (targets.TARGETS | targets.CHIPS).items())


@pytest.mark.parametrize(
    ("given", "meant"),
    [("rp2400", "rp2040"), ("m33", "cortex-m33"), ("nrf5280", "nrf52840"), ("STM32F411RCT6", "stm32f411xe")],
)
def test_a_near_miss_gets_a_suggestion(cli, spotter, given, meant):
    for command in ("export -o out", "compile -o m.wb", "bench --on qemu"):
        assert re.search(f"did you mean (one of )?{meant}", cli.error(*command.split(), spotter, "--target", given))


@pytest.mark.parametrize("target", ["Pico", "bluepill", "nrf5340", "cortex-m85", "riscv32"])
def test_each_core_gives_the_bytes_of_tflite_micro(cli, spotter, target):
    require_riscv_tools() if target == "riscv32" else require_tools()
    (feed,) = feeds_for(keyword_spotter())
    np.save("x.npy", feed["t0"])
    cli.text("compile", spotter, "--target", target, "-o", "spotter.wb")
    cli.text("run", "spotter.wb", "x.npy", "--on", "qemu", "--target", target, "-o", "results")
    np.testing.assert_array_equal(np.load("results/0.npy"), run_micro(keyword_spotter(), [feed])[0][0])


def test_riscv32_is_measured_and_counted(cli):
    require_riscv_tools()
    model = dense(64, 32)
    report = cli.json("export", model, "--target", "esp32-c3", "-o", "out")
    counts = cli.json("bench", model, "--on", "qemu", "--target", "riscv32")
    assert 2 < counts["instructions"] / (64 * 32) < 8 and counts["stack_bytes"] <= report["stack_bytes"] < 512
    assert 100 < report["flash_bytes"] - report["weight_bytes"] < 4000 and report["static_ram_bytes"] == 0
    assert "--target riscv32" in cli.error("bench", model, "--on", "qemu", "--target", "esp32")


@pytest.mark.parametrize(
    ("target", "flags", "is_fast"),
    [
        ("cortex-m33", "-mcpu=cortex-m33+nodsp+nofp", False),
        ("cortex-m33", "-mcpu=cortex-m33+nofp", True),
        ("cortex-m85", "-mcpu=cortex-m55 -mfloat-abi=soft", False),
    ],
)
def test_it_builds_without_an_optional_extension(cli, monkeypatch, target, flags, is_fast):
    require_tools()
    monkeypatch.setattr("weebill.deploy.footprint.has_gcc", lambda: False)
    cli.text("export", dense(16, 8), "--target", target, "-o", "out")
    subprocess.run([*GCC, *flags.split(), "-c", "out/net.c"], check=True)
    assert (b"product_" in Path("net.o").read_bytes()) == is_fast


def test_the_estimate_is_near_the_build_and_not_below_it(cli, spotter, monkeypatch):
    require_tools()
    measured = cli.json("export", spotter, "--target", "rp2350", "-o", "out")
    assert (measured["chip_ram_bytes"], measured["estimated_flash_bytes"]) == (512 << 10, None)
    monkeypatch.setattr("weebill.deploy.footprint.GCC", "no-such-gcc")
    report = cli.text("export", spotter, "--target", "rp2350", "-o", "out")
    estimate = int(re.search(r"about ([\d,]+) bytes, of .* the code is estimated", report)[1].replace(",", ""))
    assert measured["flash_bytes"] <= estimate < 2 * measured["flash_bytes"] and "left for the rest" in report


def test_a_larger_chip_is_offered_for_flash(cli, no_gcc):
    model = dense(256, 260)
    message = cli.error("export", model, "--target", "NUCLEO-G031K8", "--name", "big", "--self-test", "-o", "my out")
    assert "needs an estimated" in message and "stm32g031x8 has 65536" in message and not Path("my out").exists()
    report = pasted(cli, message, "stm32g071xb")
    assert f"about {report['estimated_flash_bytes']:,} bytes of flash" in message
    assert "big_self_test" in Path("my out/big.h").read_text()
    board = cli.text("export", model, "--target", "stm32g031k8", "--max-flash", "1M", "-o", "out")
    assert "the board must have more" in board


def test_int8_and_a_larger_chip_are_offered_for_ram(cli, no_gcc):
    net = Net()
    model = save(net, net.conv(net.data(1, 24, 24, 4), 4))
    message = cli.error("export", model, "--target", "stm32f030r8", "-o", "out")
    assert "stm32f030x8 has RAM for 7168" in message and "--optimize memory is not enough" in message
    assert not Path("out").exists()
    Path("samples").mkdir()
    for index, sample in enumerate(np.random.default_rng(0).random((100, 1, 24, 24, 4), np.float32)):
        np.save(f"samples/{index}.npy", sample)
    for word in ("quantize", "stm32f072xb"):
        assert f"an arena of {pasted(cli, message, word)['arena_bytes']:,} bytes" in message


def test_memory_optimization_is_offered_where_it_is_enough(cli, no_gcc):
    """For speed, a depthwise layer takes a sequence as one row, which cannot roll."""
    net = Net()
    wide = net.conv(net.data(1, 128, 1, 1), 16, (1, 1))
    model = save(net, net.conv(net.conv(wide, 16, (3, 1), groups=16), 1, (1, 1)))
    message = cli.error("export", model, "--target", "stm32f030r8", "-o", "out")
    assert "Optimized for memory, it fits" in message
    assert f"an arena of {pasted(cli, message, '--optimize memory')['arena_bytes']:,} bytes" in message


def test_a_float_wb_file_is_sent_back_to_its_source(cli, no_gcc):
    net = Net()
    cli.text("compile", save(net, net.conv(net.data(1, 24, 24, 4), 4)), "-o", "floats.wb")
    message = cli.error("export", "floats.wb", "--target", "stm32f030r8", "-o", "out")
    assert "can make a source's layers int8" in message and "--optimize memory" not in message
    assert f"an arena of {pasted(cli, message, 'stm32f072xb')['arena_bytes']:,} bytes" in message


def test_a_model_that_fits_nothing(cli, no_gcc):
    net = Net()
    message = cli.error("export", save(net, net.map("abs", net.data(1 << 20))), "--target", "pico", "-o", "out")
    assert "fits no chip" in message and "weebill export" not in message


def test_a_board_with_more_flash_is_offered(cli, no_gcc):
    message = cli.error("export", dense(1024, 2100), "--target", "pico", "-o", "out")
    assert "--target rp2350\n" in message and "--target pico --max-flash 4M" in message


def test_the_plan_leaves_ram_to_the_program(cli, no_gcc):
    net = Net()
    model = save(net, net.pool(net.conv(net.conv(net.data(1, 16, 16, 1), 7), 1)))
    fastest = cli.json("export", model, "--target", "cortex-m0", "-o", "out")["arena_bytes"]
    assert cli.json("export", model, "--target", "stm32f030", "-o", "out")["arena_bytes"] <= 6 << 10 < fastest


def test_the_pico_sdk_example(cli, spotter, no_gcc):
    for name, contents in PICO_SDK.items():
        Path("sdk", name).parent.mkdir(parents=True)
        Path("sdk", name).write_text(contents + "\n")
    cli.text("export", spotter, "--target", "pico2", "--package", "pico-sdk", "--name", "wake", "-o", "out")
    configure = [
        tool("cmake", "cmake"),
        "-S",
        "out/examples/run_wake",
        "-B",
        "build",
        f"-DPICO_SDK_PATH={Path.cwd()}/sdk",
    ]
    assert "platform rp2350-arm-s" in subprocess.run(configure, check=True, capture_output=True, text=True).stderr
    subprocess.run(["cmake", "--build", "build"], check=True, capture_output=True)
    assert subprocess.check_output("build/run_wake", text=True) == "status 0 after 0 microseconds\n"
    Path("out/examples/run_wake/main.c").write_text("mine")
    cli.text("export", spotter, "--target", "pico", "--package", "pico-sdk", "--name", "wake", "-o", "out")
    assert Path("out/examples/run_wake/main.c").read_text() == "mine"
    assert "PICO_PLATFORM rp2040" in Path("out/examples/run_wake/CMakeLists.txt").read_text()


def test_platformio_and_esp_idf(cli, spotter):
    options = "export", spotter, "--target", "esp32", "--name", "wake", "--package"
    assert sorted(cli.json(*options, "platformio", "-o", "a")["files"]) == ["library.json", "src/wake.c", "src/wake.h"]
    assert json.loads(Path("a/library.json").read_text())["headers"] == "wake.h"
    files = cli.json(*options, "esp-idf", "-o", "b")["files"]
    assert sorted(files) == ["CMakeLists.txt", "idf_component.yml", "wake.c", "wake.h"]
    assert "idf_component_register(" in Path("b/CMakeLists.txt").read_text()
    subprocess.run(["cc", *WARNINGS, "-fsyntax-only", "b/wake.c"], check=True)

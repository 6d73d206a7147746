"""`weebill export` for an Ethos-U: the driver's calls, the arena, the report and the options."""

import csv
import ctypes
import importlib.util
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.cases import Sketch
from support.ethos import DRIVER, Board, StandInExecutor
from support.ethos_cases import arithmetic, computed, conv, image
from support.firmware import CLANG, GCC, require_tools
from support.firmware_models import keyword_spotter
from support.graph_models import Net
from support.sound_models import noise
from support.tflite_models import Op, Subgraph, Tensor, feeds_for, pack, run_micro

import weebill
from weebill.analysis.comparison.driver import Comparer
from weebill.backends.ethos.vela import NpuOptions
from weebill.backends.firmware.export import DoesNotFitError
from weebill.deploy import footprint
from weebill.formats import text
from weebill.ir.graph.evaluate import Evaluator
from weebill.targets import NPUS

U55 = "--target", "ethos-u55-128"


@pytest.fixture
def spotter(tmp_path):
    (tmp_path / "spotter.tflite").write_bytes(pack(keyword_spotter()))
    return tmp_path / "spotter.tflite"


@pytest.fixture
def no_gcc(monkeypatch):
    monkeypatch.setattr(footprint, "GCC", "no-such-gcc")


def with_a_cpu_layer():
    """The keyword spotter, with a normalization between its layers that a residual goes around."""
    first, wide, mixed, *rest = keyword_spotter().ops
    normalize = Op("L2_NORMALIZATION", wide.outputs, Tensor(wide.outputs[0].shape, "int8", 1 / 128, 0))
    mixed.inputs[0] = normalize.outputs[0]
    mixed.inputs[2].scale = mixed.inputs[1].scale / 128
    return Subgraph(first, wide, normalize, mixed, *rest)


def velas_own_ram(path):
    settings = "--config=Arm/vela.ini", "--system-config=Ethos_U55_High_End_Embedded", "--memory-mode=Shared_Sram"
    command = [sys.executable, "-m", "ethosu.vela", path, "--accelerator-config=ethos-u55-128", *settings]
    subprocess.run([*command, f"--output-dir={path.parent}"], check=True, capture_output=True)
    with next(path.parent.glob("*.csv")).open() as file:
        return float(next(csv.DictReader(file))["sram_memory_used"]) * 1024


@pytest.mark.parametrize(("build", "parts"), [(keyword_spotter, 1), (with_a_cpu_layer, 2)])
def test_the_bytes_of_tflite_micro_in_the_ram_of_vela(build, parts, tmp_path):
    require_tools()
    (path := tmp_path / "model.tflite").write_bytes(pack(model := build()))
    npu, feeds = StandInExecutor(path), feeds_for(model, 3)
    for feed, wanted in zip(feeds, run_micro(model, feeds), strict=True):
        np.testing.assert_array_equal(*npu.run(feed).values(), *wanted)
    firmware, report = npu.board.firmware, npu.report
    sizes = footprint.measure(firmware)
    assert report.parts == parts and bool(report.cpu_layers) == (parts > 1)
    assert firmware.layout.size + sizes.stack + sizes.static_ram <= velas_own_ram(path) + 2000
    assert sizes.flash - report.stream_bytes - report.npu_weight_bytes < 8000
    assert parts > 1 or "memmove(AT" not in firmware.files["net.c"]
    for name, contents in firmware.files.items():
        (tmp_path / name).write_text(contents)
    for compiler in GCC, CLANG:
        subprocess.run([*compiler, *firmware.target.flags, DRIVER[0], "-c", "net.c"], cwd=tmp_path, check=True)


def test_tensors_and_state_that_pass_between_many_parts():
    s = Sketch(1)
    state = s.state("memory", np.full((1, 6, 5, 8), 7, np.int8))
    seen = [state.current, image(s, 1, 6, 5, 8), computed(s, 1, 6, 5, 8)]
    for _ in range(3):
        fresh = [arithmetic(s, "add", a, s.pick(*seen)) for a in seen[-3:]]
        seen += [s.pick(*fresh), *(s.flip(s.reshape(s.reshape(x, (30, 8)), x.shape), 1) for x in fresh)]
    state.next = s.pick(*seen[3:])
    graph = s.done(*seen[-4:], seen[1], s.reshape(seen[2], [-1]))
    npu, reference = StandInExecutor(graph), Evaluator(graph)
    assert npu.report.parts == 3
    for run in range(3):
        if run == 2:
            npu.reset()
            reference.state = []
        feed = {name: s.rng.permuted(array) for name, array in s.feed.items()}
        np.testing.assert_equal(npu.run(feed), reference.run(feed))


def test_compare_judges_it_by_layer(spotter):
    report = Comparer(spotter, None, None, {}, partial(StandInExecutor, target="ethos-u55-256"), fixes_sizes=True).run(
        None
    )
    assert report.first_difference is None and len(report.layers) >= 7


def test_a_run_returns_the_drivers_failures(spotter):
    s = Sketch(0)
    npu = StandInExecutor(s.done(conv(s, conv(s, image(s, 1, 8, 8, 16), 32))), "ethos-u65-256")
    board, fast = npu.board, npu.report.fast_memory_bytes
    assert fast and f"#define NET_FAST_MEMORY_BYTES {fast} " in board.firmware.files["net.h"]
    cases = (None, fast, 4), (board.interpret, 0, 5), (board.interpret, fast - 1, 5), (lambda *_: -1, fast, 6)
    for job, size, status in (*cases, (board.interpret, fast, 0)):
        board.start_driver(job, size)
        assert board.call("run") == status
    assert board.library.net_run(ctypes.c_void_p(board.arena.ctypes.data + 16)) == 1


def test_the_self_test_sees_a_cache_that_is_not_maintained(spotter):
    npu = StandInExecutor(spotter, options={"name": "ear"})
    test = npu.self_test(feeds_for(keyword_spotter())[0], is_noise=False)
    assert Board(npu.firmware(test)).call("self_test") == 0
    for macro in "WEEBILL_CLEAN_CACHE", "WEEBILL_INVALIDATE_CACHE":
        firmware = npu.firmware(test)
        firmware.files["ear.c"] = firmware.files["ear.c"].replace(f"{macro}(scratch, scratch_bytes);", "")
        assert Board(firmware).call("self_test") == -1


def test_a_stream_of_sound():
    s, options = Sketch(0), {"preset": "micro_speech"}
    graph = s.done(conv(s, image(s, 1, 5, 40), 12, (5,), pads=((0, 0),)))
    npu, clip, got = StandInExecutor(graph, preprocess=options), noise(5000), []
    answer = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: got.append(npu.board.outputs()[0]))
    assert npu.board.call("push", ctypes.c_void_p(clip.ctypes.data), ctypes.c_size_t(len(clip)), answer, None) == 0
    wanted = [outputs["y0"] for _, outputs in weebill.Stream(weebill.compile(graph, preprocess=options)).push(clip)]
    assert len(wanted) > 3 and npu.report.parts == 1
    np.testing.assert_array_equal(got, wanted)


def test_a_limit_of_ram_is_met_by_slower_schedules():
    s = Sketch(0)
    same = ((1, 1),) * 2
    graph = s.done(conv(s, conv(s, conv(s, image(s, 1, 48, 48, 3), 16, pads=same), 16, pads=same), 2, pads=same))
    npu = StandInExecutor(graph, options={"max_ram": 40_000})
    assert npu.board.firmware.layout.size <= 40_000 < 2 * 48 * 48 * 16
    np.testing.assert_equal(npu.run(s.feed), Evaluator(graph).run(s.feed))
    with pytest.raises(DoesNotFitError, match="--max-ram allows 9000"):
        StandInExecutor(graph, options={"max_ram": 9000})


def qdq_network():
    net = Net()
    x = net.qdq(net.data(1, 8, 8, 3), 0.03, 128, np.uint8)
    for net.source in "first", "second":
        weights = net.dequantize(net.codes(6, 3, 3, x.shape[3]), 0.002)
        x = net.qdq(net.conv(x, 6, weights=weights), 0.05, 100, np.uint8)
    return net.done(net.qdq(net.reduce("mean", x, (1, 2)), 0.01, 128, np.uint8))


def test_the_rounding_of_onnx_is_changed_aloud_or_kept():
    graph, feed = qdq_network(), {"x0": np.random.default_rng(0).uniform(-3, 3, (1, 8, 8, 3)).astype(np.float32)}
    with pytest.warns(UserWarning, match="first, second round as TFLite does"):
        npu = StandInExecutor(graph)
    assert not npu.is_exact and {row.reason for row in npu.report.cpu_layers} == {"the NPU has no floats"}
    np.testing.assert_allclose(npu.run(feed)["y0"], weebill.Session(graph).run(feed)["y0"], atol=0.011)
    with pytest.raises(weebill.Error, match=r"(?s)none of the model's layers.*otherwise than ONNX.*cortex-m55"):
        StandInExecutor(graph, npu=NpuOptions(is_exact=True))


def test_a_float_model_is_quantized_as_the_error_says(cli, no_gcc):
    net = Net()
    x = net.pool(net.map("max", net.conv(net.silu(net.conv(net.data(1, 8, 8, 3), 8)), 8), 0))
    text.write(net.done(net.reduce("mean", net.map("add", x, net.conv(x, 8)), (1, 2))), Path("float.wbt"))
    np.save("samples.npy", net.rng.uniform(-1, 1, (20, 8, 8, 3)).astype(np.float32))
    advice = cli.error("export", "float.wbt", *U55, "-o", "out").splitlines()[-1].replace("samples", "samples.npy")
    quantize, export = (command.split()[1:] for command in advice.split("&&"))
    assert not Path("out").exists() and ".wb file" in cli.error(*quantize[:-1], "int8.wb")
    cli.text(*quantize)
    assert "no layer" in cli.text(*export)
    npu, feed = StandInExecutor(quantize[-1]), {"x0": net.rng.integers(-128, 128, (1, 8, 8, 3), np.int8)}
    assert npu.is_exact and npu.report.cpu_layers == []
    np.testing.assert_equal(npu.run(feed), weebill.Session(quantize[-1]).run(feed))


def test_the_report_and_the_packages(cli, no_gcc):
    Path("model.tflite").write_bytes(pack(with_a_cpu_layer()))
    report = cli.text("export", "model.tflite", *U55, "-o", "out")
    assert "by Vela's estimate" in report and "the NPU does not do that in int32" in " ".join(report.split())
    assert "target_link_libraries(net PUBLIC ethosu_core_driver)" in Path("out/net.cmake").read_text()
    own = "[System_Config.Mine]\r\ncore_clock=1e8 ; slow\r\naxi0_port=Sram\r\naxi1_port=Dram\r\n"
    own += "Sram_clock_scale=1\r\nDram_clock_scale=0.5\r\n[Memory_Mode.Only]\r\n"
    Path("my chip.cfg").write_bytes(
        f"\ufeff{own}const_mem_area=Axi1\r\narena_mem_area=Axi0\r\ncache_mem_area=Axi0".encode()
    )
    found = cli.json("export", "model.tflite", *U55, "--vela-config", "my chip.cfg", "--package", "zephyr", "-o", "own")
    npu = found["npu"]
    assert (npu["system_config"], npu["memory_mode"], npu["clock_hz"], npu["parts"]) == ("Mine", "Only", 10**8, 2)
    assert npu["cycles"] > 0 and npu["cpu_layers"][0]["reason"] and found["core"] == "cortex-m55"
    assert "depends on ETHOS_U" in Path("own/zephyr/Kconfig").read_text()


def test_the_layout_of_the_constants(cli, spotter):
    constants = cli.json("inspect", spotter, "--layout", *U55)["constants"]
    assert [(row["name"], row["alignment"]) for row in constants] == [("layer0_payload", 32), ("layer0_weights", 32)]


def test_refusals(cli, spotter, monkeypatch):
    export = "export", spotter, "-o", "out"
    Path("bad.ini").write_text("core_clock=1")
    Path("odd.ini").write_text("[System_Config.A]\naxi0_port=Tape\n[Memory_Mode.B]")
    areas = "const_mem_area=Axi1\narena_mem_area=Axi0\ncache_mem_area=Axi0"
    Path("bare.ini").write_text(f"[System_Config.A]\naxi0_port=Sram\naxi1_port=Dram\n[Memory_Mode.B]\n{areas}")
    weebill.compile(spotter).save("spotter.wb")
    for expected, arguments in {
        "can be Sram_Only, Shared_Sram": (*export, *U55, "--memory-mode", "sram"),
        "no System_Config named 'x'": (*export, *U55, "--system-config", "x"),
        "is no configuration of Vela's": (*export, *U55, "--vela-config", "bad.ini"),
        "Vela cannot use A with B: KeyError: 'Tape'": (*export, *U55, "--vela-config", "odd.ini"),
        "Vela cannot use A with B:": (*export, *U55, "--vela-config", "bare.ini"),
        "cannot read none.ini": (*export, *U55, "--vela-config", "none.ini"),
        "are for an Ethos-U": (*export, "--target", "cortex-m55", "--exact"),
        "has an Ethos-U": (*export, *U55, "--package", "pico-sdk"),
        "ethos-u55-32, ethos-u55-64": (*export, "--target", "ethos-u55"),
        "needs the source model": ("export", "spotter.wb", *U55, "-o", "out"),
        "cannot hold": ("compile", spotter, *U55, "-o", "other.wb"),
        "QEMU has no Ethos-U": ("run", spotter, "--on", "qemu", *U55),
    }.items():
        assert expected in cli.error(*arguments)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "pip install '.[ethos]'" in cli.error(*export, *U55) and not Path("out").exists()


def test_the_targets_are_velas():
    from ethosu.vela.architecture_features import Accelerator

    assert set(NPUS) == set(Accelerator.member_list())

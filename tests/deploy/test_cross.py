"""Builds for other machines, run under QEMU."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from support import builds, deployment
from support.vision_models import mirror

import weebill
from weebill.execution.executor import ExecutorOptions
from weebill.execution.remote import RemoteExecutor
from weebill.support.files import Folder

PROCESSORS = [
    ("aarch64-linux", "cortex-a53"),
    ("aarch64-linux", "cortex-a76"),
    ("aarch64-linux", "max"),
    ("armv7-linux", None),
    ("riscv64-linux", None),
]


@pytest.fixture
def tiny(cli, save_model):
    np.save("x.npy", np.float32([-1, 2]))
    return save_model("y = Relu(x)", {"x": (2,)})


@pytest.mark.parametrize(("target", "cpu"), PROCESSORS)
def test_whole_models(target, cpu):
    emulator, builder = deployment.emulator(target, cpu), deployment.builder(target)
    options = ExecutorOptions("qemu", runner=builder.runner())
    assert not builder.warnings
    for quantized in (False, True):
        model, photo, boxes = deployment.detector(target, quantized)
        executor = RemoteExecutor(emulator, options, model, threads=2)
        (found,) = executor.run(dict.fromkeys(executor.ports.inputs, photo)).values()
        np.testing.assert_allclose(found, boxes, rtol=1e-4, atol=1e-3)

    x = np.random.default_rng(0).uniform(-2, 2, (1, 3, 20, 24)).astype(np.float32)
    (expected,) = weebill.Session(deployment.integer_network()).run({"x0": x}).values()
    (found,) = RemoteExecutor(emulator, options, deployment.integer_network()).run({"x0": x}).values()
    assert expected.dtype == np.int8 and len(np.unique(expected)) > 50
    np.testing.assert_array_equal(found, expected, strict=True)

    planes = tuple(np.random.default_rng(0).integers(0, 256, shape, np.uint8) for shape in ((90, 150), (45, 150)))
    preprocess = {"preset": "yolo", "frame": "nv21", "region": "input"}
    model = weebill.compile(mirror(1, 3, 40, 70), preprocess=preprocess)
    feed = {"x0": planes, "region": np.float32([3, 5, 140, 88])}
    found = RemoteExecutor(emulator, options, model).run(feed)["y0"]
    np.testing.assert_array_equal(found, weebill.Session(model).run(feed)["y0"])


def test_build_gives_a_small_static_program(cli, tiny):
    deployment.require_zig()
    emulator = deployment.emulator("rpi5")
    built = cli.json("build", tiny, "--target", "rpi5", "--no-minimal", "-o", "my board")
    assert built["file_bytes"]["wb-run"] <= 450_000
    described = subprocess.check_output(["readelf", "--segments", "--sections", "my board/wb-run"], text=True)
    assert "LOAD" in described and "INTERP" not in described and ".symtab" not in described
    subprocess.run([*emulator.command(Path("my board/wb-run")), "my board/model.wb", "x.npy", "-o", "."], check=True)
    assert np.load("0.npy").tolist() == [0, 2]


def test_a_minimal_build_runs_its_model_and_refuses_another(cli, tiny):
    deployment.require_zig()
    deployment.emulator("rk3588")
    model, photo, boxes = deployment.detector("rk3588", quantized=True)
    model.save("m.wb")
    np.save("photo.npy", photo)
    assert cli.json("build", "m.wb", "--target", "rk3588", "--minimal", "-o", ".")["file_bytes"]["wb-run"] <= 200_000
    cli.text("run", "m.wb", "photo.npy", "--on", "qemu", "--runner", "wb-run", "-o", ".")
    np.testing.assert_allclose(np.load("0.npy"), boxes, rtol=1e-4, atol=1e-3)
    assert "only the kernels of another model" in cli.error("run", tiny, "x.npy", "--on", "qemu", "--runner", "wb-run")


@pytest.mark.parametrize(("cpu", "instruction_set"), [("cortex-a53", "neon"), ("cortex-a76", "neondot")])
def test_bench_under_qemu(cli, tiny, cpu, instruction_set):
    deployment.require_zig()
    deployment.emulator("aarch64-linux")
    report = cli.json("bench", tiny, "--on", "qemu", "--cpu", cpu, "--repeat", 4, "--layers")
    assert (report["instruction_set"], report["runs"]) == (instruction_set, 4)
    assert [step["operation"] for step in report["layers"]] == ["elementwise"]


def test_gdb_takes_over_on_a_socket(cli, tiny, tmp_path_factory):
    deployment.emulator(deployment.HOST)
    debugger, runner = builds.tool("gdb-multiarch", "gdb-multiarch"), deployment.host_runner()
    socket = tmp_path_factory.mktemp("gdb") / "1234"
    arguments = ["run", tiny, "x.npy", "--on", "qemu", "--runner", runner, "--gdb", socket, "-o", "."]
    with subprocess.Popen([sys.executable, "-m", "weebill", *arguments], stderr=subprocess.PIPE, text=True) as run:
        assert str(socket) in run.stderr.readline()
        while not socket.exists() and run.poll() is None:
            time.sleep(0.05)
        assert not Path("0.npy").exists()
        steps = [f"target remote {socket}", "break wb_run", "continue", "delete", "continue"]
        command = [debugger, "-nx", "-batch", "-iex=set debuginfod enabled off", *(f"-ex={s}" for s in steps), runner]
        assert "in wb_run" in subprocess.check_output(command, text=True, timeout=120)
    assert (run.returncode, np.load("0.npy").tolist(), socket.exists()) == (0, [0, 2], False)


def test_missing_tools_name_their_install_command(cli, tiny, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    build = "build", tiny, "--target", "rpi4", "-o", "out"
    assert "pip install ziglang" in cli.error(*build)
    assert "apt install gcc-aarch64-linux-gnu" in cli.error(*build, "--cc", "no-such-gcc")
    assert "apt install qemu-user" in cli.error("run", tiny, "x.npy", "--on", "qemu")
    assert not Path("out").exists()


def test_the_wrong_processor_is_named(cli, tiny):
    run = "run", tiny, "x.npy", "--on", "qemu", "--target", "riscv64-linux"
    assert f"wrong processor: it is built for {deployment.HOST}" in cli.error(
        *run, "--runner", deployment.host_runner()
    )
    build = "build", tiny, "--target", "riscv64-linux", "-o", "out"
    assert f"gcc compiles for {deployment.HOST}, the wrong processor" in cli.error(*build, "--cc", "gcc")
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--on mars", "--on must be qemu or ssh://"),
        ("--cpu max", "need --on qemu"),
        ("--target rpi5", "need --on"),
        ("--on qemu --target z80", "'z80'"),
        ("--on qemu --runner x.npy", "x.npy is not a binary"),
    ],
)
def test_wrong_options(cli, tiny, options, message):
    assert message in cli.error("run", tiny, "x.npy", *options.split())


def test_a_full_disk_leaves_the_folder_as_it_was(tmp_path):
    Folder(tmp_path / "old").write({"wb-run": b"old", "notes": b"kept"}, programs=["wb-run"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        for name in ("old", "new"):
            with pytest.raises(weebill.Error, match="cannot write"):
                Folder(tmp_path / name).write({"wb-run": b"new", "lib/large": bytes(2 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [".weebill-written", "notes", "old", "wb-run"]
    assert (tmp_path / "old/wb-run").read_bytes() == b"old" and os.access(tmp_path / "old/wb-run", os.X_OK)

"""--backend in each command, and in wb-run."""

import json
import subprocess

import numpy as np
import pytest
from support import builds, deployment

from weebill.deploy.cross import CrossBuilder

X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)
REASON = {"step": 1, "operation": "elementwise", "reason": "no shader has one of its functions"}


@pytest.fixture
def model(cli, save_model):
    np.save("x.npy", X)
    return save_model("s = Softmax(x)\ny = Atan(s)", {"x": X.shape})


def expected():
    return np.arctan(np.exp(X) / np.exp(X).sum(1, keepdims=True))


def test_devices(cli):
    (device,) = cli.json("devices")["devices"]
    assert (device["backend"], device["kind"]) == ("vulkan:0", "cpu")
    assert device["name"] in cli.text("devices")


def test_run_and_compare(cli, model, lavapipe, loader):
    cli.text("run", model, "x.npy", "--backend", lavapipe, "-o", "out")
    np.testing.assert_allclose(np.load("out/0.npy"), expected(), 1e-5)
    assert loader.submissions == 1
    assert f"weebill on {lavapipe}" in cli.text("compare", model, "--backend", lavapipe)
    assert loader.submissions > 1


def test_inspect_and_bench_name_what_runs_on_the_cpu(cli, model, lavapipe):
    bench = ("bench", model, "--backend", lavapipe, "--repeat", 2, "--layers", "--trace", "t.json", "--html", "b.html")
    for command, steps in ((("inspect", model, "--backend", lavapipe), "operations"), (bench, "layers")):
        report = cli.json(*command)
        assert report["device"].startswith("llvmpipe") and report["on_cpu"] == [REASON]
        assert report[steps][0]["kernel"] == "vulkan_softmax"
        text = cli.text(*command)
        assert report["device"] in text and REASON["reason"] in text
    assert report["layers"][0]["seconds"] > 0


def test_a_model_that_stays_on_the_cpu_gets_a_warning(cli, save_model, lavapipe):
    code, _, errors = cli._run(
        ["bench", save_model("y = Atan(x)", {"x": X.shape}), "--backend", lavapipe, "--repeat", 1]
    )
    assert code == 0 and errors.startswith("warning: most of this model runs on the CPU")


def test_wrong_backends(cli, model):
    assert "expected 'cpu', 'vulkan' or" in cli.error("run", model, "x.npy", "--backend", "metal")
    assert "QEMU has no GPU" in cli.error("run", model, "x.npy", "--backend", "vulkan", "--on", "qemu")


def test_a_static_build_says_how_to_get_vulkan(cli, model):
    cli.text("compile", model, "-o", "m.wb")
    runner, qemu = deployment.builder("aarch64-linux").runner(), builds.tool("qemu-aarch64", "qemu-user")
    done = subprocess.run([qemu, runner, "m.wb", "x.npy", "--backend", "vulkan"], capture_output=True, text=True)
    assert done.returncode == 1 and "built without Vulkan" in done.stderr and "the flag --backend vulkan" in done.stderr


def test_build_links_to_glibc_and_not_to_vulkan(cli, model):
    """A whole build takes long, so what does not depend on Vulkan comes from the installed library."""
    builder = CrossBuilder(deployment.HOST, cc="gcc", vulkan=True)
    builder.sources.library = [path for path in builder.sources.library if path.parent.name in ("core", "vulkan")]
    builder._link_flags = (str(builds._installed_library()), *builder._link_flags)
    cli.text("compile", model, "-o", "m.wb")
    command = [builder.runner(), "m.wb", "x.npy", "--backend", "vulkan:0", "-o", "out"]
    assert "on the Vulkan device llvmpipe" in subprocess.run(command, capture_output=True, text=True).stdout
    np.testing.assert_allclose(np.load("out/0.npy"), expected(), 1e-5)
    linked = subprocess.run(["ldd", command[0]], capture_output=True, text=True, check=True).stdout
    assert "libc.so.6" in linked and "libvulkan" not in linked
    assert not builder.warnings


def test_build_names_a_missing_shader_compiler(cli, model, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "glslang-tools" in cli.error("build", model, "--target", "rpi5", "--backend", "vulkan", "-o", "b")


def test_wb_run(cli, model):
    def call(*words):
        done = subprocess.run([deployment.host_runner(), *words], capture_output=True, text=True, check=True)
        assert done.stderr in ("", "wrote out/0.npy\n") and "Validation" not in done.stdout
        return done.stdout

    cli.text("compile", model, "-o", "m.wb")
    assert call("--devices").startswith("vulkan:0  llvmpipe")
    running = ("m.wb", "x.npy", "--backend", "vulkan:0", "--pipeline-cache", "shaders")
    assert f"step 1 (elementwise) runs on the CPU: {REASON['reason']}" in call(*running, "-o", "out")
    np.testing.assert_allclose(np.load("out/0.npy"), expected(), 1e-5)
    assert json.loads(call(*running, "--json"))["on_cpu"] == [REASON]

"""Every way to run a model answers the same protocol alike."""

import subprocess
import sys

import numpy as np
import pytest
from support.firmware import require_tools
from support.npu_models import bottleneck
from support.onnx_models import load, parse

import weebill
from weebill.execution.choice import executor_for
from weebill.execution.executor import ExecutorOptions
from weebill.execution.local import LocalExecutor
from weebill.execution.profiles import TimingOptions
from weebill.execution.reference import NumpyExecutor

WAYS = {
    "local": (lambda: executor_for(ExecutorOptions()), "median_ms"),
    "numpy": (lambda: NumpyExecutor, "median_ms"),
    "firmware": (lambda: require_tools() or executor_for(ExecutorOptions("qemu", "cortex-m4")), "instructions"),
    "npu": (lambda: executor_for(ExecutorOptions(), hardware="edge"), "cycles"),
}


@pytest.mark.parametrize("way", WAYS)
def test_ports_run_and_profile(way):
    (graph, feed), (choose, cost) = bottleneck(4), WAYS[way]
    executor, local = choose()(graph), LocalExecutor(graph)
    assert (executor.ports.inputs, executor.ports.outputs) == (local.inputs, local.outputs)
    np.testing.assert_equal(executor.run(feed), local.run(feed))
    assert getattr(executor.profile(feed, TimingOptions(repeat=1, warmup=0)), cost) > 0
    with pytest.raises(weebill.Error, match="the model takes"):
        executor.run({})


def test_a_graph_has_the_ports_of_its_file():
    graph = load(parse("y = Relu(x)", {"x": ("n", "width_usually_7", 3)}))
    ours, theirs = NumpyExecutor(graph).ports, LocalExecutor(graph).ports
    assert (ours.inputs, ours.accepted) == (theirs.inputs, theirs.accepted)
    assert ours.inputs["x"].shape == (None, 7, 3)


def test_a_comparison_with_firmware_fixes_free_sizes_and_writes_no_file(cli, save_model):
    require_tools()
    model = save_model("y = Relu(x)", {"x": ("n", 3)})
    report = cli.json("compare", model, "--on", "qemu", "--target", "cortex-m0")
    assert report["first_difference"] is None and "written" not in report


def test_a_compiled_file_runs_as_firmware_in_a_comparison(cli, save_model):
    require_tools()
    model = save_model("y = Relu(x)", {"x": (2, 3)})
    cli.text("compile", model, "-o", "model.wb")
    assert "No difference" in cli.text("compare", model, "model.wb", "--on", "qemu", "--target", "cortex-m0")


def test_running_a_file_imports_none_of_the_compiler(tmp_path):
    weebill.compile(parse("y = Relu(x)", {"x": (2,)})).save(tmp_path / "model.wb")
    np.save(tmp_path / "x.npy", np.ones(2, np.float32))
    script = "import sys, weebill.cli.main as cli; assert cli.main(sys.argv[1:]) == 0; print(*sys.modules)"
    command = [sys.executable, "-c", script, "run", tmp_path / "model.wb", tmp_path / "x.npy"]
    modules = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert not {"weebill.compiler", "weebill.ir", "weebill.program", "weebill.backends", "onnx"}.intersection(modules)

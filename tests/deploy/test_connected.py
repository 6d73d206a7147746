"""Many runs over one connection, or of one build."""

import numpy as np
import pytest
from support import deployment, firmware
from support.onnx_models import Input, parse

import weebill
from weebill.execution.choice import executor_for
from weebill.execution.executor import ExecutorOptions

SIZE = 40_000  # more than a pipe holds


def summing():
    """It adds up the rows of a table that it is asked for."""
    body = "row = Gather(table, index)\n more = Add(x, row)\n h_out = Add(h, more)\n y = Neg(h_out)"
    inputs = {"x": (SIZE,), "index": Input((1,), np.int32), "h": (SIZE,)}
    return parse(body, inputs, {"table": np.float32([1, 10])}, ("y", "h_out"))


def assert_state_carries(where):
    executor = executor_for(where)(summing(), state={"h": "h_out"})
    x = np.arange(SIZE, dtype=np.float32)

    def run(index):
        return -executor.run({"x": x, "index": np.int32([index])})["y"]

    with executor.connected():
        assert np.array_equal(run(0), x + 1) and np.array_equal(run(1), 2 * x + 11)
        executor.reset()
        assert np.array_equal(run(1), x + 10)
        with pytest.raises(weebill.Error, match="out of range"):
            run(2)
        executor.reset()
        assert np.array_equal(run(0), x + 1)
    assert np.array_equal(run(0), x + 1)


def on_qemu():
    deployment.emulator(deployment.HOST)
    return ExecutorOptions("qemu", runner=deployment.host_runner())


def test_under_qemu():
    assert_state_carries(on_qemu())


def test_as_firmware():
    firmware.require_tools()
    assert_state_carries(ExecutorOptions("qemu", "cortex-m4"))


def test_the_seed_reaches_a_remote_target():
    model = weebill.compile(parse("y = RandomNormalLike(x)", {"x": (4,)}))
    executor, feed = executor_for(on_qemu())(model), {"x": np.zeros(4, np.float32)}
    executor.set_seed(7)
    with executor.connected():
        first, second = executor.run(feed)["y"], executor.run(feed)["y"]
        executor.set_seed(8)
        third = executor.run(feed)["y"]
    np.testing.assert_allclose(first, weebill.Session(model, seed=7).run(feed)["y"], rtol=1e-5)
    np.testing.assert_allclose(third, weebill.Session(model, seed=8).run(feed)["y"], rtol=1e-5)
    assert not np.allclose(first, second)

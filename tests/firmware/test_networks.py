"""Whole networks: tflite-micro's bytes on each processor, and the same results under every plan of memory."""

import numpy as np
import pytest
from support.firmware import CLANG, GCC, check_together, emulated, make_case, on_this_machine, require_tools
from support.firmware_models import integer_lstm, keyword_spotter, tall_network
from support.graph_models import Net
from support.onnx_models import Input, parse
from support.tflite_models import feeds_for, pack, run_micro

import weebill
from weebill.backends.cpu import reader
from weebill.backends.firmware.export import ExportOptions, export
from weebill.backends.firmware.planning import Planner
from weebill.execution import emulator
from weebill.ir import ops


def exported(model, target="cortex-m4", **options):
    return export(reader.read(bytes(weebill.compile(model, target=target))), ExportOptions(target, **options))


@pytest.mark.parametrize(
    ("build", "target", "saves_memory", "compiler"),
    [
        (keyword_spotter, "cortex-m0", True, GCC),
        (keyword_spotter, "cortex-m4", False, (*GCC, "-O0")),
        (keyword_spotter, "cortex-m7", True, GCC),
        (keyword_spotter, "cortex-m55", True, CLANG),
        (integer_lstm, "cortex-m4", False, GCC),
    ],
)
def test_tflite_micros_bytes(build, target, saves_memory, compiler, tmp_path):
    model, path = build(), tmp_path / "model.tflite"
    feeds = feeds_for(model, 3)
    expected = np.array(run_micro(model, feeds))
    path.write_bytes(pack(model))
    firmware = exported(path, target, saves_memory=saves_memory)
    assert len(np.unique(expected)) > 8 and not firmware.float_layers
    assert any(layer.rolls for layer in firmware.layers.values()) == saves_memory
    np.testing.assert_array_equal(emulated(compiler)(firmware, [list(feed.values()) for feed in feeds]), expected)


@pytest.mark.parametrize("seed", range(6))
def test_rolling_rows_change_nothing(seed):
    case = make_case(f"tall {seed}", tall_network)
    fast, small = (check_together([case], on_this_machine, target="cortex-m0", saves_memory=saves) for saves in (0, 1))
    assert small.layout.size <= fast.layout.size


def test_a_result_may_lie_over_the_rows_of_its_input_that_are_used():
    net = Net()
    x = net.data(1, 64, 4, 8)
    firmware = exported(net.done(net.conv(net.conv(x, 8), 8)))
    assert not any(layer.rolls for layer in firmware.layers.values())
    assert firmware.layout.size < 1.2 * 64 * 4 * 8 * 4


def test_less_ram_costs_more_rolling():
    net = Net()
    x = net.data(1, 40, 8, 1)
    for channels in (8, 32, 16, 16, 8):
        x = net.conv(x, channels)
    planner = Planner(reader.read(bytes(weebill.compile(net.done(x), target="cortex-m4"))), "dsp")
    most, least = planner.fastest(), planner.smallest()
    between = planner.fastest(2 * least.size)
    assert least.size < between.size <= 2 * least.size < most.size
    assert len(least.segments) < len(between.segments) < len(most.segments)
    assert planner.fastest(least.size // 2) is None


def test_state_and_branches():
    net = Net()
    state, x = net.state("total", np.array([1.5, -2, 3], np.float32)), net.data(3)
    branches = []
    for function in ("add", "mul"):
        branch = Net()
        branches.append(branch.done(branch.map(function, branch.data(3), branch.data(3))))
    state.next = net.add(ops.If(*branches), net.map("less", net.select(x, 0, 0), 0), state.current, x)
    feeds = np.array([[[-1, 2, 3]], [[2, 2, 2]], [[-4, 0, 1]]], np.float32)
    outputs = on_this_machine(exported(net.done(state.next)), feeds)
    np.testing.assert_array_equal(outputs, [[[0.5, 0, 6]], [[1, 0, 12]], [[-3, 0, 13]]])


def test_state_that_is_tied_when_compiling():
    body = "h_out = Add(h, x) cache_out = ScatterND(cache, at, h_out) y = ReduceSum(cache_out, zero)"
    inputs = {"x": (1, 2), "at": Input((1, 1), np.int64), "h": (1, 2), "cache": (3, 2)}
    model = weebill.compile(
        parse(body, inputs, {"zero": [0]}, ["y", "h_out", "cache_out"]), state="auto", target="cortex-m4"
    )
    feeds = [[np.float32([[1, 10]]), np.array([[at]])] for at in (0, 2, 0)]
    outputs = on_this_machine(export(reader.read(bytes(model)), ExportOptions("cortex-m4")), feeds)
    np.testing.assert_array_equal(outputs, [[[[1, 10]]], [[[3, 30]]], [[[5, 50]]]])


def test_an_index_out_of_range_ends_the_run():
    require_tools()
    net = Net()
    firmware = exported(net.done(net.add(ops.Gather(0), net.random(5, 2), net.data(1, dtype=np.int32))), "cortex-m0")
    with pytest.raises(weebill.Error, match="index in the data is out of range"):
        emulator.run(firmware, [[np.array([5], np.int32)]])

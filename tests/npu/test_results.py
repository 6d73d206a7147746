"""The simulator gives the CPU runtime's bytes."""

import dataclasses

import numpy as np
import pytest
from support import all_cases  # noqa: F401
from support.cases import FAMILIES, Sketch
from support.npu_models import (
    EDGE,
    MICRO,
    TINY,
    IntegerNet,
    agrees_with_cpu,
    bottleneck,
    check,
    compiled,
    random_hardware,
    random_network,
)

import weebill
from weebill.backends.npu.compiler.driver import OPTIMIZATIONS, compile_graph
from weebill.backends.npu.compiler.partition import partition
from weebill.execution.npu import open_simulator
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator
from weebill.support.errors import Error

KERNEL_FAMILIES = [
    *("byte_convolution", "extreme_scales", "depthwise", "matmul", "pool", "resize", "reduce", "quantized_softmax"),
    *("quantize", "quantized_arithmetic", "table", "cast", "integer_function", "copy"),
]


@pytest.mark.parametrize("seed", range(32))
def test_random_graphs_on_random_hardware(seed):
    rng = np.random.default_rng(seed)
    off = [name for name in OPTIMIZATIONS if rng.random() < 0.15]
    agrees_with_cpu(*random_network(seed), random_hardware(rng), off)


@pytest.mark.parametrize("name", KERNEL_FAMILIES)
def test_the_runtimes_kernel_cases(name):
    """Those that the NPU runs alone, as they are written: no pass changes them."""
    build, variants = FAMILIES[name]
    ran = 0
    for seed in np.random.default_rng(0).permutation(len(variants) * 2):
        s = Sketch(seed)
        results = build(s, *variants[seed % len(variants)])
        whole = s.done(*(results if isinstance(results, list) else [results]))
        for output in whole.outputs.items():
            graph = dataclasses.replace(whole, outputs=dict([output]))
            graph.remove_dead_nodes()
            if graph.nodes and not partition(graph)[1] and sum(x.size for x in s.feed.values()) < 5000:
                check(compile_graph(graph, s.pick(EDGE, MICRO)).stream, s.feed, Evaluator(graph).run(s.feed))
                ran += 1
        if ran >= 12:
            break
    assert ran


@pytest.mark.parametrize("described", [EDGE, MICRO, TINY])
def test_a_whole_network_runs_on_the_npu(described):
    report = agrees_with_cpu(*bottleneck(), described)
    assert (report.npu_mac_share, report.fallbacks, report.transfer_bytes) == (1, [], 0)
    assert report.macs == 144 * (8 * 32 + 9 * 32 + 32 * 8) + 36 * 8 * 10


def test_a_qdq_model_runs_from_its_float_input_to_its_float_output():
    s = IntegerNet()
    x = s.qdq(s.fed(s.values((1, 3, 9, 9), np.float32)), 0.01, 128, np.uint8)
    weights = s.dequantize(s.constant(s.values((8, 3, 3, 3), np.int8)), 0.004)
    y = s.qdq(s.nchw_conv(x, 8, weights=weights, bias=s.constant(np.zeros(8, np.float32))), 0.03, 100, np.uint8)
    assert not agrees_with_cpu(s.done(s.qdq(s.reduce("mean", y, [2, 3]), 0.02)), s.feed, EDGE).fallbacks


def test_softmax_of_a_row_larger_than_sram():
    s = IntegerNet()
    row = np.full((2, 30_000), -128, np.int8)
    row[0, ::3000], row[1] = np.arange(10) * 9, 100  # the second row's sum passes 32 bits
    graph = s.done(s.softmax(s.fed(row)))
    assert len(np.unique(Evaluator(graph).run(s.feed)[next(iter(graph.outputs))])) > 5
    assert not agrees_with_cpu(graph, s.feed, TINY).fallbacks


def test_int4_weights_take_half_the_bytes():
    def weight_bytes(limit):
        s = IntegerNet()
        graph = s.done(s.convolution(s.fed(s.values((1, 255), np.int8)), 64, (), limit=limit))
        return agrees_with_cpu(graph, s.feed, MICRO).dram_bytes

    assert weight_bytes(127) - weight_bytes(7) == pytest.approx(255 * 64 / 2, rel=0.02)


def test_the_cpu_runs_what_the_npu_cannot_and_the_transfers_count():
    s = IntegerNet()
    x = s.convolution(s.fed(s.values((1, 8, 8, 4), np.int8)), 16)
    report = agrees_with_cpu(s.done(s.convolution(s.on_cpu(x), 4)), s.feed, EDGE)
    assert [layer.kind for layer in report.layers] == ["convolution", "cpu", "convolution"]
    assert [node.operator for node in report.fallbacks] == ["Cast", "CumulativeSum", "Cast"]
    assert report.fallbacks[1].reason == "the NPU has no such operation"
    assert report.transfer_bytes == 2 * 8 * 8 * 16
    assert max(report.npu_cycles, report.cpu_cycles) < report.cycles <= report.npu_cycles + report.cpu_cycles
    assert report.pipelined_frames_per_second == pytest.approx(1e9 / report.cpu_cycles)


def test_float_layers_and_sizes_from_the_data_stay_on_the_cpu():
    s = IntegerNet()
    codes = s.convolution(s.fed(s.values((1, 6, 6, 4), np.int8)), 4)
    indices, count = s.add_many(ops.NonZero(), s.map("less", s.reshape(codes, [-1]), 0))
    found = s.trim(indices, 0, count)
    graph = s.done(s.conv(s.map("exp", s.dequantize(codes, 0.01)), 2), s.map("add", found, 1))
    report = agrees_with_cpu(graph, s.feed, MICRO)
    assert 0 < report.npu_mac_share < 1
    assert {"the NPU multiplies 8-bit integers, not float32", "sizes here depend on the data"} <= {
        node.reason for node in report.fallbacks
    }


def test_state_and_outputs_that_nothing_computes():
    s = IntegerNet()
    x, state = s.fed(s.values((1, 16), np.int8)), s.state("sum", s.values((1, 16), np.int8))
    state.next = s.convolution(s.arithmetic(x, state.current), 16, ())
    graph = s.done(state.next, x, s.constant([True, False]))
    simulator, session = open_simulator(compiled(graph, s.feed, MICRO)), weebill.Session(graph, threads=1)
    runs = [(simulator.run(s.feed).outputs, session.run(s.feed)) for _ in range(2)]
    for got, wanted in runs:
        np.testing.assert_equal(got, wanted)
    assert any((runs[0][0][name] != runs[1][0][name]).any() for name in graph.outputs)
    with pytest.raises(Error, match=r"must be int8 \[1, 16\], not int8 \[16\]"):
        simulator.run({x.name: np.zeros(16, np.int8)})
    with pytest.raises(Error, match="the model takes"):
        simulator.run({})


def test_a_layer_that_cannot_fit_says_what_it_needs():
    s = IntegerNet()
    graph = s.done(
        s.convolution(s.fed(s.values((1, 60, 60, 1), np.int8)), 2, (60, 60), ((1, 1), (1, 1), ((0, 0),) * 2))
    )
    with pytest.raises(Error, match=r"needs 7,2\d\d bytes of SRAM .* sram.kib is 4, and must be at least 8"):
        compiled(graph, s.feed, TINY)
    agrees_with_cpu(graph, s.feed, TINY.changed({"sram.kib": 8}))

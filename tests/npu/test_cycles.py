"""Cycles against figures worked out from the description, and what each optimization gains."""

import numpy as np
import pytest
from support.npu_models import EDGE, MICRO, IntegerNet, agrees_with_cpu, bottleneck, compiled

from weebill.backends.npu import lanes
from weebill.backends.npu.assembly import assemble
from weebill.backends.npu.compiler import modulo
from weebill.backends.npu.compiler.driver import OPTIMIZATIONS
from weebill.backends.npu.compiler.elementwise import narrowed, scaled
from weebill.backends.npu.compiler.layers import NpuLayer
from weebill.backends.npu.compiler.tensors import NpuTensor
from weebill.backends.npu.machine import pipeline
from weebill.backends.npu.machine.timeline import Bandwidth, play
from weebill.backends.npu.sweep import timed
from weebill.execution.npu import open_simulator
from weebill.ir.graph.evaluate import Evaluator


def played(text, described=EDGE):
    return play(*assemble(enumerate(text.splitlines())), described)


def matmul(pixels, depth, outputs):
    return (
        f"matmul layer=0 strip=0 input=sram:i8@0[{pixels},{depth}] window=1x1@0+1 input_zero=0 weight_zero=0 bits=8 "
        f"weights=sram:i8@0[{depth},{outputs}] sums=acc:i32@0[{pixels},{outputs}] accumulate=0\n"
    )


def load(source, shape):
    return f"load layer=0 strip=0 sources={source} targets=sram:i8@0[{shape}]\n"


@pytest.mark.parametrize(
    ("text", "cycles"),
    [
        (matmul(200, 128, 128), 128 + 200 + 255),  # load the weights, stream the rows, drain
        (matmul(200, 256, 256), 128 + 4 * 200 + 255),  # the next weights load meanwhile
        (matmul(200, 128, 128) * 2, 128 + 2 * 200 + 255),  # also between instructions
        (matmul(1, 384, 128), 3 * 128 + 1 + 255),  # with few rows, loading binds
        (load("dram:i8@0[5120]", 5120), 100 + 100),
        (load("dram:i8@0[5120]", 5120) * 2, 200 + 100),
        (load("dram:i8@0[80,1]/[128,1]", "80,1"), 100 + 100),  # a whole line for each byte
        (load("dram:i8@63[40,2]/[256,1]", "40,2"), 100 + 100),  # two lines for each pair
        (load("dram:i8@0[320,8]/[16,1]", "320,8"), 100 + 100),  # four runs share a line
        (
            load("dram:i8@0[5120]", 5120) + "store layer=0 strip=0 sources=sram:i8@0[5120] targets=dram:i8@0[5120]",
            200 + 100,
        ),
        (load("dram:i8@0[5120]", 5120) + "wait engine=matrix until=load count=1\n" + matmul(200, 128, 128), 200 + 583),
    ],
)
def test_costs_follow_from_the_description(text, cycles):
    assert played(text).cycles == cycles


def test_few_bursts_in_flight_and_few_banks_bind():
    assert played(load("dram:i8@0[5120]", 5120), EDGE.changed({"dma.outstanding": 8})).cycles == 80 * 100 / 8 + 100
    timeline = played(matmul(200, 128, 128), EDGE.changed({"sram.banks": 2}))
    assert +timeline.stalls["matrix"] == {"loading weights": 128, "SRAM banks": (200 + 128) * 128 / 64 - 200}


def test_a_later_claim_gets_what_is_left():
    bandwidth = Bandwidth()
    assert [bandwidth.claim(0, 50, 100), bandwidth.claim(0, 25, 50), bandwidth.claim(0, 50, 50)] == [100, 50, 125]


def test_a_large_convolution_is_near_its_floor():
    s = IntegerNet()
    graph = s.done(s.convolution(s.fed(s.values((1, 56, 56, 64), np.int8)), 128, rounding="double"))
    report = agrees_with_cpu(graph, s.feed, EDGE)
    assert (report.macs, report.floor_cycles) == (231_211_008, 14_112)
    assert report.unavoidable_dram_bytes == 56 * 56 * (64 + 128) + 9 * 64 * 128
    assert report.cycles <= 1.5 * 14_112
    assert report.layers[0].bound == "compute"


def test_a_dense_layer_is_bound_by_memory():
    s = IntegerNet()
    report = timed(s.done(s.convolution(s.data(1, 1024, dtype=np.int8), 1024, ())), EDGE)
    assert report.layers[0].bound == "memory"
    assert 1024 * 1024 / 51.2 < report.floor_cycles < report.cycles < 1.1 * report.floor_cycles


@pytest.mark.parametrize("name", OPTIMIZATIONS)
def test_each_optimization_gains(name):
    graph, _ = bottleneck(32, 16)
    described = MICRO.changed({"dram.gb_per_s": 2})
    assert timed(graph, described, [name]).cycles > 1.05 * timed(graph, described).cycles


def test_strips_keep_a_tensor_larger_than_sram_on_chip():
    graph, feed = bottleneck(40, 8)
    described = MICRO.changed({"sram.kib": 40})  # each wide tensor has 50 KiB
    report = agrees_with_cpu(graph, feed, described)
    assert "strips" in report.layers[0].tiling
    assert report.dram_bytes < 50 * 1024 + report.unavoidable_dram_bytes
    assert report.macs == timed(graph, EDGE).macs  # halos that are computed twice count once

    results = {}
    Evaluator(graph).run(feed, lambda node, arrays: results.update({node.output.name: arrays[0]}))
    for index, array in open_simulator(compiled(graph, feed, described)).run(feed, range(4)).layers.items():
        np.testing.assert_array_equal(array, results[report.layers[index].sources[-1]], strict=True)


def test_a_residual_block_needs_room_for_only_two_tensors():
    s = IntegerNet()
    x = s.convolution(s.fed(s.values((1, 1024, 1), np.int8)), 16, ())
    block = s.arithmetic(s.convolution(s.convolution(x, 16, (3,)), 16, (3,)), x)
    report = agrees_with_cpu(s.done(s.convolution(block, 1, ())), s.feed, MICRO.changed({"sram.kib": 40}))
    assert report.dram_bytes < 16 * 1024  # the size of each of the three


def test_the_next_layers_weights_load_while_this_one_computes():
    timeline = open_simulator(compiled(*bottleneck(32, 16), MICRO)).timeline
    first_load = min(event.start for event in timeline.by_engine["load"] if event.work.layer == 2)
    assert first_load < max(event.start for event in timeline.by_engine["vector"] if event.work.layer == 1)
    assert any(a.start < b.start < a.end for a in timeline.by_engine["vector"] for b in timeline.by_engine["matrix"])


def test_pixels_side_by_side_fill_the_columns():
    s = IntegerNet()
    graph = s.done(s.convolution(s.fed(s.values((1, 50, 61, 3), np.int8)), 16))
    assert agrees_with_cpu(graph, s.feed, EDGE).layers[0].matrix_cycles < 50 * 61 / 2


def test_the_interval_rises_from_its_bound_until_the_registers_fit():
    layer, rule = NpuLayer("a", "", [], (9, 8), (9, 8)), IntegerNet(1).rule("double", 100, np.int8)
    total = layer.do("add", layer.do("load", layer.stream(None)), layer.number(np.arange(8)))
    layer.finish(narrowed(layer, scaled(layer, total, rule), rule), NpuTensor.dense(np.dtype(np.int8), (9, 8)))
    intervals = []
    for registers in (32, 6, 4):
        vector = EDGE.changed({"vector.registers": registers, "vector.wide_multiply_cycles": 1}).vector
        loop = modulo.loop_of(layer, layer.passes[0], vector)
        pipeline.dataflow(loop, vector, 1)
        intervals.append(loop.interval)
        assert lanes.length(loop) > loop.interval  # iterations overlap
    assert intervals == sorted(intervals) and intervals[0] == 1 < intervals[-1]

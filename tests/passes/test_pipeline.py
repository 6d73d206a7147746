"""The pipeline as a whole."""

import cProfile
import pstats

import numpy as np
from support.graph_models import Net, checked, names

from weebill.ir import ops
from weebill.ir.ops import subgraphs
from weebill.passes.pipeline import PASSES, optimize
from weebill.passes.rewrite import KEPT_NAMES


def test_subgraphs_and_states_are_optimized():
    b = Net()
    x, state = b.data(1, 4, 5, 5), b.state("memory", np.ones((1, 4, 5, 5), np.float32))
    state.next = b.map("add", b.nchw_conv(x, 4), state.current)
    weights, bias = b.random(4, 3, 3, 4), b.random(4)

    def step(inner, trip, carried):
        y = inner.add(ops.Conv((1, 1), (1, 1), ((1, 1),) * 2), inner.move_axis(carried[0], 1, 3), weights, bias)
        return [inner.map("mul", inner.move_axis(y, 3, 1), 0.25)]

    graph = checked(b.done(*subgraphs.scan(b, 3, [state.next], step)))
    assert names(graph.nodes[-1].op.body) == ["Transpose", "Conv", "Transpose"]
    assert graph.states[0].next.producer in graph.nodes


def test_each_pass_is_observed_and_source_names_stay():
    b = Net()
    b.source = "conv"
    y = b.nchw_conv(b.data(1, 4, 5, 5), 4)
    b.source = "norm"
    y = b.map("mul", y, b.random(1, 4, 1, 1))
    seen = []
    graph = optimize(b.done(y), lambda name, graph: seen.append(name))
    assert seen[1:] == [step.__name__ for step in PASSES]
    assert [(node.name, node.absorbed) for node in graph.nodes if isinstance(node.op, ops.Conv)] == [
        ("conv", ("norm",))
    ]


def test_a_node_keeps_the_first_and_last_names_of_a_long_fold():
    b = Net()
    y = b.conv(b.data(1, 4), 4, ())
    for index in range(3 * KEPT_NAMES):
        b.source = str(index)
        y = b.map("add", y, b.random(1, 4))
    (node,) = optimize(b.done(y)).nodes
    assert node.absorbed == tuple(map(str, [*range(KEPT_NAMES), *range(2 * KEPT_NAMES, 3 * KEPT_NAMES)]))


def test_work_is_linear():
    def calls(blocks):
        b = Net()
        y = b.data(1, 4, 5, 5)
        for _ in range(blocks):
            y = b.map("add", y, b.silu(b.map("mul", b.nchw_conv(y, 4), b.random(1, 4, 1, 1))))
        profile = cProfile.Profile()
        assert len(profile.runcall(optimize, b.done(y)).nodes) == 3 * blocks + 2
        return pstats.Stats(profile).total_calls

    assert calls(100) < 12 * calls(10)

"""The arena's planner, and the separate check of its plan."""

import itertools

import numpy as np
import pytest
from support.graph_models import Net
from support.options import AVX2

import weebill
from weebill.backends.cpu import writer
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator
from weebill.program import arena
from weebill.program.arena import ArenaPlan, plan_arena
from weebill.program.arena_check import InvalidPlanError, check_arena
from weebill.program.lifetimes import lifetimes, mark_needs
from weebill.program.lowering import lower
from weebill.program.tables import ALIGNMENT, Place
from weebill.program.views import Buffer, typical


def planned(graph):
    program = lower(graph, AVX2)
    mark_needs(program)
    return program, plan_arena(lifetimes(program))


def branching(seed, rows=7):
    """Dense layers that read earlier results at random, with three outputs along the way."""
    net = Net(seed)
    values = [net.data(rows, 16)]
    for _ in range(12):
        parts = [values[index] for index in net.rng.integers(max(len(values) - 4, 0), len(values), 2)]
        values.append(net.conv(net.concat(parts, 1), int(net.rng.integers(1, 40)), kernel=()))
    return net.done(*(values[index] for index in net.rng.choice(range(4, 13), 3, replace=False)))


@pytest.mark.parametrize("max_pairs", [arena.MAX_PAIRS_A_BUFFER, 0])
@pytest.mark.parametrize("seed", range(10))
def test_buffers_that_live_together_never_overlap(seed, max_pairs, monkeypatch):
    monkeypatch.setattr(arena, "MAX_PAIRS_A_BUFFER", max_pairs)
    rng, n = np.random.default_rng(seed), dims.symbol("n")
    sizes = [int(size) * (1, n, n * n)[kind] for size, kind in rng.integers((0, 0), (3000, 3), (40, 2))]
    spans = {Buffer(Place.ARENA, size): tuple(sorted(rng.integers(0, 30, 2))) for size in sizes}
    plan = plan_arena(spans)
    for size in (1, 5, 256, 4000):
        offsets = plan.offsets(size)
        assert all(offset % ALIGNMENT == 0 for offset in offsets.values())
        for a, b in itertools.combinations(spans, 2):
            if spans[a][0] <= spans[b][1] and spans[b][0] <= spans[a][1]:
                ends = [offsets[buffer] + typical(buffer.size, size) for buffer in (a, b)]
                assert min(ends) <= max(offsets[a], offsets[b])


@pytest.mark.parametrize("span", [lambda index: (index, 4000 - index), lambda index: (index, index + 999)])
def test_a_crowd_of_buffers_has_a_short_and_tight_plan(span):
    spans = {Buffer(Place.ARENA, 256): span(index) for index in range(2000)}
    plan = plan_arena(spans)
    assert sum(map(len, plan.below.values())) <= 2 * len(spans)
    assert plan.size() == 256 * sum(first <= 1999 <= last for first, last in spans.values())


def test_a_chain_needs_room_for_two_tensors():
    net = Net()
    x = net.data(10, 32)
    for _ in range(9):
        x = net.conv(x, 32, kernel=())
    _, plan = planned(net.done(x))
    assert max(offset + buffer.size for buffer, offset in plan.offsets().items()) <= 2 * 10 * 32 * 4


@pytest.mark.parametrize("rows", [7, dims.symbol("rows")])
def test_the_check_rejects_an_input_that_lies_under_its_output(rows):
    program, plan = planned(branching(0, rows))
    check_arena(program, plan)
    pairs = [{view.buffer for view, _ in op.tensors()} & plan.below.keys() for op in program.operations]
    pairs = [pair for pair in pairs if len(pair) == 2]
    assert pairs
    for pair in pairs:
        stack = [*pair, *(buffer for buffer in plan.below if buffer not in pair)]
        apart = {buffer: stack[:index] for index, buffer in enumerate(stack)}
        check_arena(program, ArenaPlan(apart))
        with pytest.raises(InvalidPlanError):
            check_arena(program, ArenaPlan(apart | {stack[1]: []}))


def test_the_check_rejects_a_plan_that_only_a_whole_run_can_use():
    net = Net()
    x = net.data(4, 16)
    program, _ = planned(net.done(net.conv(net.conv(x, 16, kernel=()), 16, kernel=()), net.conv(x, 16, kernel=())))
    inner, first, second = (op.output.buffer for op in program.operations)
    check_arena(program, ArenaPlan({inner: [], first: [inner], second: [first]}))
    with pytest.raises(InvalidPlanError):
        check_arena(program, ArenaPlan({inner: [], first: [inner], second: []}))


@pytest.mark.parametrize(("seed", "rows"), list(itertools.product(range(5), [7, dims.symbol("rows")])))
def test_outputs_can_be_asked_for_in_any_order(seed, rows):
    graph = branching(seed, rows)
    session = weebill.Session(weebill.Model(writer.write({"main": lower(graph, AVX2)})), threads=1)
    for turn, order in enumerate(itertools.permutations(graph.outputs)):
        feed = {"x0": np.random.default_rng(turn).random((dims.substitute(rows, {"rows": 9**turn % 500}), 16), "f")}
        expected = Evaluator(graph).run(feed)
        for name in order:
            np.testing.assert_allclose(session.run(feed, [name])[name], expected[name], atol=1e-4, equal_nan=False)

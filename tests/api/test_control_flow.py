"""Blocks, lengths that the data decides, and the operations that select, on graphs built by hand."""

import numpy as np
import pytest
from support.graph_models import Net
from support.options import AVX2
from support.running import run, run_in_turn

import weebill
from weebill import compiler
from weebill.backends.cpu import writer
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.ops import subgraphs
from weebill.program import arena, lifetimes, operations
from weebill.program.arena_check import InvalidPlanError, check_arena
from weebill.program.views import View

N = dims.symbol("n")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def positive_part(b, x):
    places, count = b.add_many(ops.NonZero(), b.map("less", 0, x))
    return b.add(ops.Gather(0), x, b.trim(places, 0, count))


def any_positive(b, x):
    return b.map("less", 0, b.reduce("sum", x, range(x.rank), keep=False))


BODIES = {
    "swap": lambda b, p, q, x: [q, p, p],
    "one_result_twice": lambda b, p, q, x: [b.map("add", p, q)] * 3,
    "old_value_is_scanned": lambda b, p, q, x: [b.map("add", p, x), b.map("sub", q, x), p],
    "old_value_is_read_later": lambda b, p, q, x: [b.map("tanh", p), b.add(ops.Softmax(1), p), q],
    "old_value_is_carried": lambda b, p, q, x: [b.map("mul", p, x), p, q],
    "transposed": lambda b, p, q, x: [b.map("add", b.transpose(p, (1, 0)), x), b.transpose(q, (1, 0)), q],
    "product": lambda b, p, q, x: [b.map("tanh", b.add(ops.MatMul(), p, q)), x, b.concat([p, q], 1)],
    "branch": lambda b, p, q, x: [
        *subgraphs.branch(b, any_positive(b, p), lambda t: [t.map("sub", p, 1), p], lambda e: [q, e.map("neg", p)]),
        p,
    ],
    "inner_loop": lambda b, p, q, x: [
        *subgraphs.scan(b, 3, [p, q], lambda i, _, c: [i.map("tanh", i.map("add", c[1], p)), i.map("mul", c[0], x)]),
        q,
    ],
    "inner_length": lambda b, p, q, x: [
        b.map(
            "sub",
            p,
            b.reduce("max", b.concat([positive_part(b, b.reshape(p, [-1])), b.constant([0.1], "float32")], 0), [0]),
        ),
        q,
        p,
    ],
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_carried_values_survive_every_kind_of_body(body):
    net = Net()
    p, q, xs = net.data(19, 19), net.data(19, 19), net.data(N, 19, 19)
    results = subgraphs.scan(net, N, [p, q], lambda b, trip, c: body(b, *c, b.add(ops.Gather(0), xs, trip)))
    feeds = [{"x0": noise(19, 19), "x1": noise(19, 19, seed=1), "x2": noise(n, 19, 19, seed=2)} for n in (4, 1, 5)]
    assert [len(outputs["y2"]) for outputs in run_in_turn(net.done(*results), feeds)] == [4, 1, 5]


def doubling(capacity):
    """Doubles x until it passes 100, at most `trips` times, and gives each value."""
    net = Net()
    x, trips = net.data(), net.data(dtype=np.int64)

    def body(b, trip, carried):
        doubled = b.map("mul", carried[0], 2)
        return [b.map("less", doubled, 100), doubled, doubled]

    last, stacked, made = subgraphs.loop(net, trips, net.map("less", x, 100), [x], body, capacity)
    return net.done(last, net.trim(stacked, 0, made))


@pytest.mark.parametrize(
    ("x", "trips", "expected"), [(10, 9, [20, 40, 80, 160]), (10, 2, [20, 40]), (200, 9, []), (1, 0, []), (1, -1, [])]
)
def test_a_loop_ends_by_its_condition_or_its_count(x, trips, expected):
    last, each = run(doubling(8), {"x0": np.float32(x), "x1": np.int64(trips)}).values()
    assert (last, each.tolist()) == ([x, *expected][-1], expected)


def test_too_many_trips_fail_and_leave_the_session_usable():
    session = weebill.Session(doubling(3), threads=1)
    with pytest.raises(weebill.Error, match="out of range for an axis of 3"):
        session.run({"x0": 1.0, "x1": 9})
    assert session.run({"x0": 30.0, "x1": 9})["y1"].tolist() == [60, 120]


def test_the_compiler_and_the_runtime_allow_the_same_nesting():
    def nested(levels):
        def inner(b, left):
            return subgraphs.branch(b, go, lambda t: inner(t, left - 1), lambda e: [x]) if left else [b.map("neg", x)]

        net = Net()
        x, go = net.data(2), net.data(dtype=bool)
        return net.done(*inner(net, levels))

    assert weebill.Session(nested(32), threads=1).run({"x0": [1.0, 2.0], "x1": True})["y0"].tolist() == [-1, -2]
    with pytest.raises(weebill.Error, match="nested more than 32 deep"):
        weebill.compile(nested(33))


def recurrent_program():
    net = Net()
    h, xs = net.data(1, 16), net.data(5, 1, 16)

    def step(b, trip, carried):
        x = b.add(ops.Gather(0), xs, trip)
        return [b.map("tanh", b.map("add", b.map("mul", carried[0], x), x))] * 2

    return compiler.build(net.done(*subgraphs.scan(net, 5, [h], step)), AVX2)


def test_a_trip_does_not_copy_its_state():
    (block,) = [group for group in recurrent_program().top_level() if len(group) > 1]
    assert [type(op).__name__ for op in block] == ["Block", "Gather", "Elementwise", "Scatter", *["Elementwise"] * 2]


def test_the_arena_check_sees_a_plan_that_forgets_the_next_trip():
    net = Net()
    x = net.data(1, 64)
    outer = net.map("exp", x)

    def step(b, trip, carried):
        return [b.add(ops.CumulativeSum(1), b.add(ops.Softmax(1), b.map("add", carried[0], outer)))]

    program = compiler.build(net.done(*subgraphs.scan(net, 3, [x], step)), AVX2)
    lifetimes.mark_needs(program)
    check_arena(program, arena.plan_arena(lifetimes.lifetimes(program)))
    block = next(op for op in program.operations if isinstance(op, operations.Block))
    block.repeats = False
    forgetful = arena.plan_arena(lifetimes.lifetimes(program))
    block.repeats = True
    with pytest.raises(InvalidPlanError):
        check_arena(program, forgetful)


def test_a_size_may_fall_as_a_length_grows():
    net = Net()
    x = net.data(N)
    found = positive_part(net, x).shape[0]
    graph = net.done(net.map("neg", net.slice(x, 0, found, N - found)))
    runs = run_in_turn(graph, [{"x0": np.float32(x)} for x in ([1, -2, -3], [1, 2], [-1] * 40)])
    assert [outputs["y0"].tolist() for outputs in runs] == [[2, 3], [], [1] * 40]


def test_a_length_is_found_before_everything_that_uses_it():
    net = Net()
    x = net.data(6)
    early = net.map("exp", x)
    found = positive_part(net, x).shape[0]
    graph = net.done(net.map("neg", net.slice(early, 0, 0, found)), net.sizes([found]), net.add(ops.Iota(found)))
    runs = run_in_turn(graph, [{"x0": noise(6, seed=seed)} for seed in range(4)])
    assert len({outputs["y1"].item() for outputs in runs}) > 1


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8", "int32", "int64"])
@pytest.mark.parametrize("largest", [False, True])
def test_top_k_keeps_the_order_of_equal_values(dtype, largest):
    net = Net()
    x = np.random.default_rng(0).integers(-9, 9, (2, 300, 3)).astype(dtype)
    if dtype == "float32":
        x[0, :5, 0] = np.nan, np.inf, -np.inf, -0.0, np.nan
    graph = net.done(*net.add_many(ops.TopK(1, N, largest), net.data(2, N, 3, dtype=dtype)))
    values, indices = run(graph, {"x0": x}).values()
    np.testing.assert_array_equal(values, np.take_along_axis(x, indices, 1))


@pytest.mark.parametrize("combine", ["replace", "add", "mul", "min", "max"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_scatter_combines_in_order(combine, dtype):
    net = Net()
    inputs = net.data(4, 70, dtype=dtype), net.data(3, dtype=np.int32), net.data(3, 70, dtype=dtype)
    session = weebill.Session(graph := net.done(net.add(ops.Scatter(combine), *inputs)), threads=1)
    feed = {"x0": (noise(4, 70) * 9).astype(dtype), "x2": (noise(3, 70, seed=1) * 9).astype(dtype)}
    np.testing.assert_array_equal(run(graph, feed | {"x1": np.int32([3, 0, -1])})["y0"][1:3], feed["x0"][1:3])
    with pytest.raises(weebill.Error, match="index 4 is out of range"):
        session.run(feed | {"x1": np.int32([0, 1, 4])})


@pytest.mark.parametrize("limit", [0, 3, 10**9])
def test_suppression_of_many_boxes(limit):
    net = Net()
    rows, count = net.add_many(ops.NonMaxSuppression(limit, 0.3, 0.1), net.data(2, N, 4), net.data(2, 3, N))
    feeds = [{"x0": noise(2, n, 4), "x1": noise(2, 3, n, seed=1).round(1)} for n in (400, 30)]
    for outputs in run_in_turn(net.done(net.trim(rows, 0, count)), feeds):
        assert min(6 * limit, 19) <= len(outputs["y0"]) <= 6 * limit


def tensor(dtype, *shape):
    return View.new(np.dtype(dtype), shape)


F, L = "float32", "int64"
DAMAGED = {
    "wide_updates": operations.Scatter(indices=tensor(L, 2), updates=tensor(F, 2, 9), output=tensor(F, 4, 8)),
    "few_indices": operations.Scatter(indices=tensor(L, 1), updates=tensor(F, 2, 8), output=tensor(F, 4, 8)),
    "short_sums": operations.CumulativeSum(input=tensor(F, 1, 9, 1), output=tensor(F, 1, 8, 1)),
    "narrow_sums": operations.CumulativeSum(input=tensor(L, 1, 9, 1), output=tensor(F, 1, 9, 1)),
    "few_places": operations.NonZero(input=tensor(bool, 9), output=tensor(L, 8), count=tensor(L)),
    "large_k": operations.TopK(input=tensor(F, 1, 2, 1), values=tensor(F, 1, 3, 1), indices=tensor(L, 1, 3, 1)),
    "few_rows": operations.NonMaxSuppression(
        boxes=tensor(F, 1, 5, 4), scores=tensor(F, 1, 2, 5), output=tensor(L, 9, 3), count=tensor(L), limit=5
    ),
    "few_angles": operations.NonMaxSuppression(
        boxes=tensor(F, 1, 5, 4), scores=tensor(F, 1, 1, 5), output=tensor(L, 5, 3), count=tensor(L), limit=5, rotated=1
    ),
    "small_masks": operations.Masks(
        prototypes=tensor(F, 2, 2, 3),
        weights=tensor(F, 2, 3),
        boxes=tensor(F, 2, 4),
        grid=tensor(F, 10),
        output=tensor("uint8", 1, 4, 4),
        height=4,
        width=4,
    ),
    "long_frames": operations.Fourier(input=tensor(F, 1, 2, 9), output=tensor(F, 1, 2, 10), twiddles=tensor(F, 8, 2)),
    "few_bins": operations.Fourier(input=tensor(F, 1, 2, 8), output=tensor(F, 1, 2, 8), twiddles=tensor(F, 8, 2)),
    "wide_band": operations.Fourier(
        input=tensor(F, 1, 2, 8),
        output=tensor(F, 1, 2, 1),
        twiddles=tensor(F, 8, 2),
        spans=(8, 3),
        weights=tensor(F, 3),
    ),
    "few_weights": operations.Fourier(
        input=tensor(F, 1, 2, 8),
        output=tensor(F, 1, 2, 1),
        twiddles=tensor(F, 8, 2),
        spans=(0, 4),
        weights=tensor(F, 3),
    ),
    "long_block": operations.Block(condition=View.of(np.array(True)), length=99),
    "no_count": operations.SetCount(value=View.of(np.array(1)), count=3),
}


@pytest.mark.parametrize("operation", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_record_is_refused(operation, monkeypatch):
    net = Net()
    program = compiler.build(net.done(net.map("neg", net.data(2))), AVX2)
    program.operations.append(operation)
    for op in program.operations:
        op.origin.needed_by = 1
    monkeypatch.setattr(writer, "mark_needs", lambda program: None)
    with pytest.raises(weebill.Error, match="the file is damaged"):
        weebill.Session(weebill.Model(writer.write({"main": program})), threads=1).run({"x0": noise(2)})

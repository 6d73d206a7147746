"""Whole sessions on the device: sizes, state, control flow, steps on the CPU, and what is recorded."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import vulkan
from support.graph_models import Net, cache

import weebill
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.ops import subgraphs
from weebill.support.frames import CHANNELS, FrameFormat

N = dims.symbol("n")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def doubled(b, x):
    return b.map("mul", x, 2)


def softmax(b, x):
    return b.add(ops.Softmax(x.rank - 1), x)


def on_cpu(b, x):
    return b.map("atan", x)


def agree(graph, backend, feeds, **keywords):
    """Returns the session on the device."""
    model = weebill.compile(graph, **keywords)
    session, reference = vulkan.on_device(model, backend), weebill.Session(model, 1)
    for feed in feeds:
        assert_close(session.run(feed), reference.run(feed))
    return session


def assert_close(outputs, expected):
    assert list(outputs) == list(expected)
    for name, y in outputs.items():
        np.testing.assert_allclose(y, expected[name], 1e-4, 1e-6, equal_nan=False, strict=True)


@pytest.mark.parametrize("frame", list(map(FrameFormat, CHANNELS)), ids=str)
def test_frames_with_padded_rows_and_a_region(either, frame):
    b = Net()
    graph = b.done(b.nchw_conv(b.data(1, 3, 8, 8), 4, (3, 3), 1, 1))
    pixels = np.random.default_rng(0).integers(0, 256, frame.shape(120, 320), np.uint8)[:, :300]
    feeds = [{"x0": pixels, "region": np.float32(box)} for box in ((0, 0, 300, 120), (11, 5, 40, 90))]
    session = agree(graph, either, feeds, preprocess={"preset": "yolo", "frame": frame.name, "region": "input"})
    assert any(step.operation == b"conv" and not step.why_on_cpu for step in session._steps)


def test_free_sizes_are_recorded_once_each_and_need_no_new_pipeline(lavapipe, loader):
    net = Net()
    session = agree(net.done(softmax(net, softmax(net, net.data(N, 40)))), lavapipe, [{"x0": noise(3, 40)}])
    loader.reset()
    for rows, seed in [(500, 0), (500, 1), (500, 2), (2, 3), (2, 4)]:
        x = noise(rows, 40, seed=seed)
        assert_close(session.run({"x0": x}), weebill.Session(net.graph, 1).run({"x0": x}))
    assert (loader.recordings, loader.submissions, loader.pipelines) == (2, 5, 0)


def test_barriers_stand_only_between_steps_that_depend_on_each_other(lavapipe, loader):
    net = Net()
    apart = net.done(*(softmax(net, net.data(8, 40)) for _ in range(3)))
    agree(apart, lavapipe, [{f"x{i}": noise(8, 40, seed=i) for i in range(3)}])
    assert (loader.dispatches, loader.barriers) == (3, 1)  # the last is for the CPU


def test_validation_would_see_a_missing_barrier(lavapipe, loader, capfd):
    net = Net()
    loader.drops_barriers = 1
    vulkan.on_device(net.done(softmax(net, softmax(net, net.data(8, 40)))), lavapipe).run({"x0": noise(8, 40)})
    assert "SYNC-HAZARD-READ-AFTER-WRITE" in vulkan.messages(capfd).replace("_", "-")


@pytest.mark.parametrize("rows", [3, 700])
def test_the_cpu_and_the_device_write_between_each_others_channels(either, rows):
    net = Net()
    x = softmax(net, net.data(rows, 9))
    mixed = net.concat([softmax(net, x), on_cpu(net, x), softmax(net, on_cpu(net, softmax(net, net.data(rows, 5))))], 1)
    feeds = [{"x0": noise(rows, 9, seed=seed), "x1": noise(rows, 5, seed=seed)} for seed in range(2)]
    session = agree(net.done(softmax(net, mixed), mixed), either, feeds)
    assert vulkan.reasons(session) == ["no shader has one of its functions"] * 2


def test_state_outlives_runs_and_resizes_until_a_reset(either):
    net = Net()
    state = net.state("memory", noise(4, 8))
    state.next = doubled(net, state.current)
    graph = net.done(softmax(net, state.current), softmax(net, net.data(N, 8)))
    feeds = [{"x0": noise(rows, 8)} for rows in (2, 2, 3000, 2)]
    session = agree(graph, either, feeds)
    assert vulkan.reasons(session) == []
    session.reset()
    assert_close(session.run(feeds[0]), weebill.Session(graph).run(feeds[0]))


def test_caches_grow_and_slide(either):
    net = Net()
    new = softmax(net, net.data(2, N, 8))
    graph = net.done(*(softmax(net, cache(net, new, window, 2000)) for window in (None, 9)))
    session = agree(graph, either, [{"x0": noise(2, rows, 8, seed=rows)} for rows in (3, 1, 70, 1, 1000, 2)])
    assert vulkan.reasons(session) == [] and session.cache_length == 1077


def test_loops_and_branches_replay_their_bodies(lavapipe):
    def body(b, trip, carried):
        row = b.add(ops.Gather(0), xs, trip)
        is_positive = b.map("less", 0, b.reduce("sum", row, [0, 1], keep=False))
        (y,) = subgraphs.branch(b, is_positive, lambda t: [softmax(t, carried[0])], lambda e: [doubled(e, carried[0])])
        return [y, softmax(b, row)]

    net = Net()
    x, xs = net.data(4, 8), net.data(N, 4, 8)
    feeds = [{"x0": noise(4, 8), "x1": noise(trips, 4, 8, seed=trips)} for trips in (6, 1, 6)]
    session = agree(net.done(*subgraphs.scan(net, N, [x], body)), lavapipe, feeds)
    assert [step.kernel for step in session.steps()].count("vulkan_softmax") == 2


def test_lengths_that_the_data_decides_stay_on_the_cpu(lavapipe):
    net = Net()
    x = doubled(net, net.data(40))
    places, count = net.add_many(ops.NonZero(), net.map("less", 0, x))
    graph = net.done(doubled(net, net.add(ops.Gather(0), x, net.trim(places, 0, count))))
    session = agree(graph, lavapipe, [{"x0": noise(40, seed=seed)} for seed in range(3)])
    assert "the data decides its sizes" in vulkan.reasons(session)


def test_a_later_call_goes_on_from_the_outputs_so_far(either):
    net = Net()
    trunk = softmax(net, net.data(300, 8))
    graph = net.done(softmax(net, trunk), softmax(net, doubled(net, trunk)), on_cpu(net, trunk))
    session = vulkan.on_device(graph, either)
    for seed, order in enumerate([("y0", "y1", "y2"), ("y2", "y1", "y0"), ("y1", "y0")]):
        feed = {"x0": noise(300, 8, seed=seed)}
        expected = weebill.Session(graph).run(feed)
        for name in order:
            assert_close(session.run(feed, [name]), {name: expected[name]})


def assert_steps_are_timed(session, feed, count):
    with session.profiling(feed) as run:
        run()
        assert [0 < step.seconds < 60 for step in session.steps()] == [True] * count


def test_each_step_is_timed_with_timestamps_or_without(either):
    net = Net()
    session = vulkan.on_device(net.done(softmax(net, on_cpu(net, softmax(net, net.data(300, 8))))), either)
    assert_steps_are_timed(session, {"x0": noise(300, 8)}, 3)


def test_a_grid_of_workgroups_serves_where_one_row_cannot(discrete, loader):
    net = Net()
    rows = 64 * 65535 + 100
    y = vulkan.on_device(net.done(softmax(net, net.data(rows, 1))), discrete).run({"x0": np.zeros((rows, 1), "f")})
    assert (y["y0"] == 1).all()
    assert 30000 < loader.most_groups <= 65535


def test_one_huge_layer_is_cut_into_submissions(lavapipe, loader):
    """It has 2^29 multiply-adds, in 512 workgroups. A submission may have 2^28."""
    net = Net()
    graph = net.done(net.conv(net.data(1, 64, 128, 256), 256, (1, 1), pad=0))
    model, feed = weebill.compile(graph), {"x0": noise(1, 64, 128, 256)}
    (y,), (expected,) = (s.run(feed).values() for s in (vulkan.on_device(model, lavapipe), weebill.Session(model, 1)))
    np.testing.assert_allclose(y, expected, 1e-4, 1e-4, equal_nan=False)
    assert loader.submissions == 3 and loader.most_submitted_groups <= 256


def test_a_long_run_of_layers_is_cut_into_submissions_that_are_replayed(lavapipe, loader):
    net = Net()
    x = net.data(30_001, 33)
    for _ in range(12):
        x = softmax(net, x)
    session = agree(net.done(x), lavapipe, [{"x0": noise(30_001, 33, seed=seed)} for seed in range(2)])
    assert loader.submissions == 2 * loader.recordings and 4 <= loader.recordings <= 12
    assert_steps_are_timed(session, {"x0": noise(30_001, 33)}, 12)


def test_teams_stay_whole_in_the_parts_of_a_layer(lavapipe, loader):
    net = Net()
    agree(net.done(softmax(net, net.data(1001, 3000))), lavapipe, [{"x0": noise(1001, 3000)}])
    assert loader.submissions == 2


def test_no_binding_is_longer_than_the_device_allows(loader):
    loader.binding_bytes = 20_000
    net = Net()
    graph = net.done(*(softmax(net, net.data(rows, 8)) for rows in (600, 600, 700)))
    session = agree(graph, "vulkan:0", [{f"x{i}": noise(rows, 8) for i, rows in enumerate((600, 600, 700))}])
    assert vulkan.reasons(session) == ["its tensors are larger than the device can bind"]
    assert 19_200 <= loader.largest_binding <= 20_000


def test_operands_that_lie_far_apart_take_other_bindings(loader):
    loader.binding_bytes = 20_000
    net = Net()
    a, b, c = (net.data(600, 8) for _ in range(3))
    feed = {f"x{i}": noise(600, 8, seed=i) for i in range(3)}
    session = agree(net.done(net.map("add", net.map("mul", a, b), c)), "vulkan:0", [feed])
    assert (vulkan.reasons(session), loader.dispatches) == ([], 1)
    assert loader.largest_binding <= 20_000


def test_copies_that_are_larger_than_the_staging_buffer(discrete):
    net = Net()
    agree(net.done(doubled(net, net.data(1_100_000))), discrete, [{"x0": noise(1_100_000)}])


def test_transposed_convolution(lavapipe):
    net = Net()
    y = net.conv(net.data(1, 5, 6, 8), 8, (2, 2), stride=2, pad=0, kind=ops.ConvTranspose)
    assert vulkan.reasons(agree(net.done(y), lavapipe, [{"x0": noise(1, 5, 6, 8)}])) == []


def test_a_model_that_leaves_the_device_idle_is_warned_of(loader):
    loader.half_level = 0
    net = Net()
    with pytest.warns(RuntimeWarning, match="most of this model runs on the CPU.*: the device has no float16"):
        vulkan.on_device(weebill.compile(net.done(net.conv(net.data(1, 4, 4, 8), 8)), precision="fp16"))


def test_threads_share_a_device(lavapipe):
    def work(seed):
        session, x = vulkan.on_device(vulkan.doubling(), lavapipe), noise(8, seed=seed)
        return all(np.array_equal(session.run({"x0": x})["y0"], 2 * x) for _ in range(20))

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(work, range(6)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_of_fork_gets_an_error(lavapipe):
    session = vulkan.on_device(vulkan.doubling(), lavapipe)
    if not (child := os.fork()):
        try:
            session.run({"x0": noise(8)})
        except weebill.Error as error:
            del session
            os._exit("does not survive fork" not in str(error))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0

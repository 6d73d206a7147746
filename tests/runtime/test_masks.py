"""Instance masks and the suppression of rotated boxes, against their meanings in NumPy."""

import itertools

import numpy as np
import pytest
from support.graph_models import Net
from support.instruction_sets import host_isas, session_of

import weebill
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator
from weebill.ir.ops.selection import probiou

COUNT, ROWS, COLUMNS, DEPTH, HEIGHT, WIDTH = map(dims.symbol, ("n", "rows", "columns", "depth", "height", "width"))


def masks_graph():
    b = Net()
    inputs = b.data(ROWS, COLUMNS, DEPTH), b.data(COUNT, DEPTH), b.data(COUNT, 4), b.data(5, 2)
    b.data(HEIGHT, WIDTH, dtype=np.uint8)
    return b.done(*(b.add(ops.Masks((HEIGHT, WIDTH), form), *inputs) for form in ("each", "map", "any")))


def masks_feed(seed):
    """The numbers are exact in float32, so that even a logit of 0 has one answer."""
    rng = np.random.default_rng(seed)
    rows, columns, depth, count = rng.integers(1, [12, 40, 36, 7])
    gains = rng.choice([1 / 8, 1 / 4, 1, 2], 2)
    width, height = np.maximum([columns, rows] / gains + rng.integers(-3, 9, 2), 1).astype(int)
    boxes = np.sort(rng.uniform(-0.3, 1.3, (count, 2, 2)), 1) * [width, height]
    arrays = rng.integers(-2, 3, (rows, columns, depth)), rng.integers(-1, 2, (count, depth)), boxes.reshape(-1, 4)
    low, high = rng.integers(-8, 9, 2) / 8, np.array([columns, rows]) + rng.integers(-8, 8, 2) / 8
    arrays += ([gains, rng.integers(-8, 4, 2) / 8, low, np.maximum(low, high), rng.choice([0, 1 / 8, 1 / 4], 2)],)
    return {f"x{i}": np.float32(x) for i, x in enumerate(arrays)} | {"x4": np.zeros((height, width), np.uint8)}


def test_masks_under_every_instruction_set():
    graph, feeds = masks_graph(), list(map(masks_feed, range(40)))
    file, wanted = bytes(weebill.compile(graph)), [Evaluator(graph).run(feed) for feed in feeds]
    assert {flag for outputs in wanted for flag in outputs["y2"]} == {False, True}
    for isa, threads in itertools.product(host_isas(), (1, 3)):
        session = session_of(file, isa, threads)
        for feed, outputs in zip(feeds, wanted, strict=True):
            np.testing.assert_equal(session.run(feed), outputs)


@pytest.mark.parametrize("wild", [np.nan, np.inf, -np.inf, 3e38, 0, -1])
def test_wild_numbers_paint_only_inside_the_boxes(wild):
    session = weebill.Session(masks_graph())
    for seed, name in itertools.product(range(8), ("x0", "x1", "x2", "x3")):
        feed = masks_feed(seed)
        feed[name].flat[seed % 4 :: 5] = wild
        masks = session.run(feed)["y0"]
        objects, y, x = masks.nonzero()
        x1, y1, x2, y2 = feed["x2"][objects].T
        assert masks.max() <= 1 and not ((x < x1) | (x >= x2) | (y < y1) | (y >= y2)).any()


def test_probiou_is_one_less_the_hellinger_distance():
    boxes = np.array([[0, 0, 8, 3, 0.4], [1, -0.5, 5, 4, 2]])
    points = np.stack(np.meshgrid(*[np.arange(-15, 15, 0.1)] * 2), -1)
    densities = []
    for x, y, width, height, angle in boxes:
        along = (points - [x, y]) @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        density = np.exp(-6 * ((along / [width, height]) ** 2).sum(-1))
        densities.append(density / density.sum())
    assert probiou(*boxes) == pytest.approx(1 - np.sqrt(1 - np.sqrt(np.prod(densities, 0)).sum()))


@pytest.mark.parametrize(("limit", "max_overlap"), [(300, 0.2), (300, 0.7), (5, 0.5), (300, 1)])
def test_rotated_suppression(limit, max_overlap):
    b, rng = Net(), np.random.default_rng(0)
    op = ops.NonMaxSuppression(limit, max_overlap, 0.1, rotated=True)
    rows, count = b.add_many(op, b.data(2, COUNT, 5), b.data(2, 2, COUNT))
    graph = b.done(b.trim(rows, 0, count))
    feed = {"x0": rng.uniform([0, 0, 2, 2, -1], [30, 30, 20, 9, 3], (2, 150, 5)), "x1": rng.random((2, 2, 150))}
    feed = {name: np.float32(x) for name, x in feed.items()}
    wanted = Evaluator(graph).run(feed)["y0"]
    assert len(wanted) >= 20 and (len(wanted) == (feed["x1"] > 0.1).sum()) == (max_overlap == 1)
    np.testing.assert_array_equal(weebill.Session(graph).run(feed)["y0"], wanted)

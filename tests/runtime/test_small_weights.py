"""Dense layers with small weights, in what the kernels' cases leave out: changing rows, and the passes."""

import numpy as np
import pytest
from support.block_cases import block_constants
from support.cases import Sketch

import weebill
from weebill.ir import ops
from weebill.ir.graph import dims
from weebill.ir.graph.evaluate import Evaluator


@pytest.mark.parametrize("quantizes_input", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
def test_the_data_decides_the_rows(quantizes_input, threads):
    """Two bands of the most rows are each smaller than one band of a few less."""
    s = Sketch(0)
    x, keeps = s.data(257, 40), s.data(257, dtype=np.bool_)
    places, count = s.add_many(ops.NonZero(), keeps)
    rows = s.add(ops.Gather(0), x, s.trim(places, 0, count))
    layer = ops.BlockDense(4, 40, 16, quantizes_input)
    graph = s.done(s.add(layer, rows, *block_constants(s, 70, 40, 4, 16, "whole"), s.random(70)))
    session = weebill.Session(weebill.compile(graph), threads)
    for kept in (257, 256, 95, 3, 2, 1, 0):
        feed = {"x0": s.values((257, 40), np.float32), "x1": np.arange(257) < kept}
        np.testing.assert_allclose(session.run(feed)["y0"], Evaluator(graph).run(feed)["y0"], 0, 1e-4, equal_nan=False)


@pytest.mark.parametrize("options", [{}, {"optimize": "memory"}, {"precision": "fp16"}])
def test_between_transposes_with_a_free_batch(options):
    s = Sketch(0)
    x = s.move_axis(s.data(dims.symbol("n"), 32, 3, 5), 1, -1)
    y = s.add(ops.BlockDense(8, 32, 16, True), x, *block_constants(s, 18, 32, 8, 16), s.random(18))
    graph = s.done(s.map("max", s.move_axis(y, -1, 1), 0))
    feed = {"x0": s.values((2, 32, 3, 5), np.float32)}
    got = weebill.Session(weebill.compile(graph, **options)).run(feed)["y0"]
    np.testing.assert_allclose(got, Evaluator(graph).run(feed)["y0"], 0, 1e-4, equal_nan=False)

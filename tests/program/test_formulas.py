import numpy as np
import pytest
from support.cases import Sketch

import weebill
from weebill.ir import ops
from weebill.ir.graph.evaluate import Evaluator


@pytest.mark.parametrize("function", ["silu", "gelu"])
def test_a_quantized_activation_is_rounded_to_the_nearest_code(function):
    s = Sketch(0)
    y = s.map(function, s.fed(np.linspace(-9, 12, 4001, dtype=np.float32)))
    graph = s.done(s.add(ops.Quantize(), y, s.constant(0.037, np.float32), s.constant(3, np.uint8)))
    (found,), (wanted,) = (runner.run(s.feed).values() for runner in (weebill.Session(graph), Evaluator(graph)))
    assert (found.min(), found.max()) == (0, 255)
    assert np.abs(found.astype(int) - wanted).max() <= 1 and np.count_nonzero(found != wanted) <= 2

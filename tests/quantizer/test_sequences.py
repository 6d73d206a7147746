"""The data of a model with state: which steps form a sequence, and which are held out."""

import numpy as np
import pytest

from weebill.ir.ops.builder import Builder
from weebill.quantizer import splitting
from weebill.quantizer.data import Samples
from weebill.quantizer.running import Runner
from weebill.quantizer.splitting import Split
from weebill.support.errors import Error


def running_total(inputs="x"):
    b = Builder()
    state = b.state("total", np.zeros((1, 1, 3), np.float32))
    for name in inputs:
        state.next = b.map("add", state.next, b.input(name, np.float32, (1, 1, 3)))
    return b.finish({"y": state.next})


GRAPH = running_total()


def totals(feeds):
    return [int(y[0, 0, 0]) for (y,) in Runner(GRAPH)(feeds)]


def ones(*shape):
    return np.ones(shape, np.float32)


def test_each_sequence_starts_from_reset_state(tmp_path):
    for name in "ab":
        np.save(tmp_path / name, ones(3, 3))
    step = {"x": ones(1, 1, 3)}
    arrays = [ones(2, 3, 3), ones(2, 3, 1, 3), ones(2, 3, 1, 1, 3), {"x": ones(2, 3, 3)}]
    for data in [*arrays, [ones(3, 3), ones(3, 1, 1, 3)], [[step] * 3] * 2, [[ones(3)] * 3] * 2, tmp_path]:
        assert totals(Samples(data, GRAPH, None)) == [1, 2, 3, 1, 2, 3]
    for data in [ones(4, 3), ones(1, 4, 3), ones(4, 1, 1, 3), [step] * 4]:
        assert totals(Samples(data, GRAPH, None)) == [1, 2, 3, 4]
    assert totals(Samples(ones(3, 1, 1, 1, 3), GRAPH, None)) == [1, 1, 1]


def test_inputs_must_agree_on_the_sequences():
    with pytest.raises(Error, match="as many sequences for each input"):
        list(Samples({"x": ones(2, 4, 3), "z": ones(3, 4, 3)}, running_total("xz"), None))
    with pytest.raises(Error, match="neither one sample"):
        list(Samples(ones(2, 4, 5), GRAPH, None))


@pytest.mark.parametrize(
    ("shape", "calibrating", "held_out"),
    [((13, 5), [5] * 11, [5, 5]), ((2, 30), [30], [30]), ((1, 40), [30], [10]), ((1, 20), [20], [])],
)
def test_whole_sequences_are_held_out(shape, calibrating, held_out):
    split = Split(Samples(ones(*shape, 3), GRAPH, None), GRAPH)
    for feeds, lengths in (split.calibration(), calibrating), (split.held_out, held_out):
        assert totals(feeds) == [step + 1 for length in lengths for step in range(length)]
    assert split.calibrated == sum(calibrating)


def test_a_long_sequence_goes_on_after_the_held_out_steps(monkeypatch):
    monkeypatch.setattr(splitting, "HELD_OUT_STEPS", 5)
    split = Split(Samples(ones(50, 3), GRAPH, None), GRAPH)
    assert totals(split.held_out) == [1, 2, 3, 4, 5]
    assert totals(split.calibration()) == [*range(1, 36), *range(1, 11)]

"""PyTorch's atan2 of a spectrum, as in Kokoro's vocoder."""

import numpy as np
import pytest
from support.onnx_models import assert_matches, load, parse, weights
from support.running import run

SPECTRUM = "bins = STFT(x, step, window) re = Gather<axis=3>(bins, first) im = Gather<axis=3>(bins, second)"
ANGLE = """slope = Div(im, re) angle = Atan(slope) up = Greater(im, zero) left = Less(re, zero)
    upper = Add(angle, pi) lower = Sub(angle, pi) turned = Where(up, upper, lower) y = Where(left, turned, angle)"""
CONSTANTS = {"step": np.int64(4), "window": np.ones(4, np.float32), "first": np.int64(0), "second": np.int64(1)}
CONSTANTS |= {"zero": np.float32(0), "one": np.float32(1), "pi": np.float32(np.pi)}


def test_bins_on_the_axes_have_the_phase_that_pytorch_gives():
    frames = np.float32([[-1] * 4, [0] * 4, weights(4)])
    graph = load(parse(f"{SPECTRUM} {ANGLE}", {"x": (1, "n")}, CONSTANTS))
    expected = [[np.pi, 0, 0], [0, 0, 0], np.angle(np.fft.rfft(frames[2]) + 0j)]
    np.testing.assert_allclose(run(graph, {"x": frames.reshape(1, -1)})["y"][0], expected, 0, 1e-5)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        ("(im, zero)", "(im, one)"),
        ("Less(re", "Less(im"),
        ("Sub(angle, pi", "Sub(angle, one"),
        ("Sub", "Add"),
    ],
)
def test_other_formulas_stay_as_they_are_written(old, new):
    parts, inputs = "both = MatMul(x, w) re, im = Split<axis=1, num_outputs=2>(both)", {"x": ("n", 8)}
    assert_matches(parse(f"{parts} {ANGLE.replace(old, new)}", inputs, CONSTANTS | {"w": weights(8, 32)}), inputs)

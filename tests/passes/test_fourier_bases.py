"""An STFT that was exported as a convolution."""

import numpy as np
import pytest
from support.graph_models import Net
from support.options import CORTEX_M
from support.running import run

from weebill import compiler
from weebill.ir import ops
from weebill.passes.fourier_bases import recognize_fourier_bases

BASIS = np.fft.rfft(np.eye(64), axis=0)[:, :50] * np.hanning(50)


def convolved(rows, bias=0, pads=(0, 0)):
    net = Net()
    weights, biases = net.constant(rows[..., None], np.float32), net.constant(np.full(len(rows), bias), np.float32)
    return net.done(net.add(ops.Conv((16,), (1,), (pads,)), net.data(2, 200, 1), weights, biases))


@pytest.mark.parametrize(
    "graph",
    [
        convolved(np.vstack([BASIS.real, BASIS.imag])),
        convolved(np.vstack([BASIS.real, -BASIS.imag]), 0.5, (7, 30)),
        convolved(BASIS.real),
        convolved(-BASIS.imag),
    ],
)
def test_windowed_sinusoids_become_an_fft_in_firmware(graph):
    feed = {"x0": np.random.default_rng(0).normal(size=(2, 200, 1)).astype(np.float32)}
    np.testing.assert_allclose(run(recognize_fourier_bases(graph), feed)["y0"], run(graph, feed)["y0"], 0, 2e-5)
    assert compiler.build(graph, CORTEX_M).weight_bytes() < 1500


@pytest.mark.parametrize("change", [1e-4, np.nan])
def test_weights_that_training_has_moved_stay(change):
    rows = BASIS.real.copy()
    rows[5, 20] += change
    assert [type(node.op) for node in recognize_fourier_bases(convolved(rows)).nodes] == [ops.Conv]

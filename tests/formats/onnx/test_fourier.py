"""DFT and STFT in every form, at lengths that take the matrix and lengths that take the FFT."""

import itertools

import numpy as np
import onnx
import pytest
from support.firmware import require_tools
from support.onnx_models import assert_matches, case, load, parse, weights

import weebill
from weebill import compiler
from weebill.formats.importer import ReadOptions
from weebill.ir import ops


@pytest.mark.parametrize(
    ("length", "is_fft"), [(6, False), (7, False), (74, False), (64, True), (135, True), (400, True)]
)
def test_transforms_agree_with_numpy(length, is_fft):
    rng = np.random.default_rng(length)
    for inverse, one_sided, parts, extra in itertools.product((0, 1), (0, 1), (1, 2), (-2, 3)):
        x = rng.normal(size=(3, (length // 2 + 1 if inverse and one_sided else length) + extra, parts))
        model, _ = case("DFT", x.shape, np.int64(length), inverse=inverse, onesided=one_sided).values
        graph, signal = load(model), x @ [1, 1j][:parts]
        y = (np.fft.fft, np.fft.irfft if one_sided else np.fft.ifft)[inverse](signal, length)
        y = y[:, : length // 2 + 1] if one_sided and not inverse else y
        expected = np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y], -1)
        (got,) = weebill.Session(graph).run({graph.inputs[0].name: x.astype(np.float32)}).values()
        np.testing.assert_allclose(got, expected, 0, 2e-6 * np.abs(expected).max())
        assert any(isinstance(node.op, ops.Fourier) for node in graph.nodes) == is_fft


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        case("STFT", ("n", 300, 1), np.int64(24), weights(64)),
        case("STFT", (2, 300, 1), np.int64(70), (64,), onesided=0),
    ],
)
def test_stft_matches_onnxruntime(model, inputs):
    assert_matches(model, inputs)


def test_a_long_transform_needs_small_factors():
    x = np.random.default_rng(0).normal(size=(1, 48000, 1)).astype(np.float32)
    graph = load(case("DFT", x.shape, onesided=1).values[0])
    (y,) = weebill.Session(graph).run({graph.inputs[0].name: x}).values()
    np.testing.assert_allclose(y[0] @ [1, 1j], np.fft.rfft(x.ravel()), 0, 1e-3)
    with pytest.raises(weebill.Error, match="a transform of 4099 points"):
        weebill.compile(case("DFT", (1, 4099, 1)).values[0])


def spectrogram_network():
    body = """bins = STFT(x, step, window) energy = ReduceSumSquare<keepdims=0>(bins, last)
        mixed = MatMul(energy, w) y = Relu(mixed)"""
    constants = {"step": np.int64(256), "window": weights(512), "last": np.int64([3]), "w": weights(257, 16)}
    return parse(body, {"x": (1, 2048, 1)}, constants)


def test_the_fft_stays_float_in_a_quantized_model_and_in_its_text(tmp_path):
    feeds = [{"x": x} for x in np.random.default_rng(0).normal(size=(100, 1, 2048, 1)).astype(np.float32)]
    quantized = weebill.quantize(spectrogram_network(), feeds)
    quantized.save(tmp_path / "model.wbt")
    (transform,) = (
        node for node in compiler.read(tmp_path / "model.wbt", ReadOptions()).nodes if isinstance(node.op, ops.Fourier)
    )
    assert transform.inputs[0].dtype == np.float32 and transform.op.window.shape == (512,)
    got, wanted = (weebill.Session(m).run(feeds[0])["y"] for m in (tmp_path / "model.wbt", spectrogram_network()))
    np.testing.assert_allclose(got, wanted, 0, 0.03 * wanted.max())


def test_an_stft_of_512_points_takes_under_12_kb_of_flash(cli, tmp_path):
    require_tools()
    onnx.save(case("STFT", (1, 2048, 1), np.int64(256), weights(512)).values[0], tmp_path / "stft.onnx")
    report = cli.json("export", tmp_path / "stft.onnx", "--target", "cortex-m4", "-o", tmp_path / "firmware")
    assert report["weight_bytes"] < report["flash_bytes"] < 12000

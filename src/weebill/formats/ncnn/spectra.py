"""The short-time Fourier transform and its inverse, as convolutions with windowed sinusoids."""

from typing import Any

import numpy as np

from weebill.formats.fourier import check_length, fourier_matrix
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.slicing import BORDERS, bordered
from weebill.formats.ncnn.tensors import at_rank
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Conv, ConvTranspose
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32

FRAMES: dict[str, Any] = {
    "n_fft": (0, 0),
    "hoplen": (2, 0),
    "winlen": (3, "n_fft"),
    "window_type": (4, 0),
    "center": (5, 1),
    "normalized": (7, 0),
}


def _window(b: Builder, layer: NcnnLayer) -> tuple[np.ndarray, float]:
    """The window, and the divisor that normalizes the spectrum."""
    p = layer.p
    b.check.require(0 < p.winlen <= p.n_fft, "expected a window of 1 to n_fft samples")
    check_length(p.n_fft)
    level = layer.choice("window_type", (1.0, 0.5, 0.54))  # none, Hann, Hamming
    window = level - (1 - level) * np.cos(2 * np.pi * np.arange(p.winlen) / p.winlen)
    spare = p.n_fft - p.winlen
    divisor = layer.choice("normalized", (1, np.sqrt(p.n_fft), np.linalg.norm(window)))
    return np.pad(window, (spare // 2, spare - spare // 2)), float(divisor)


def _hop(p: Any) -> tuple[int]:
    return (p.hoplen or p.n_fft // 4,)


def _apply(b: Builder, op: Conv | ConvTranspose, x: Value, weights: np.ndarray) -> Value:
    return b.add(op, x, b.constant(weights, FLOAT32), b.constant(np.zeros(len(weights), FLOAT32)))


@operator("Spectrogram", expects=lambda p: ["length"], power=(1, 0), pad_type=(6, 2), onesided=(8, 1), **FRAMES)
def spectrogram(b: Builder, layer: NcnnLayer) -> Value:
    p, x = layer.p, b.reshape(layer.x, (layer.x.shape[-1], 1))
    window, divisor = _window(b, layer)
    if p.center:
        x = bordered(b, x, [(p.n_fft // 2,) * 2], layer.choice("pad_type", BORDERS))
    waves = fourier_matrix(p.n_fft, inverse=False, one_sided=p.onesided)[..., 0] * (window / divisor).astype(FLOAT32)
    weights = waves.reshape(-1, p.n_fft, 1)
    y = _apply(b, Conv(_hop(p), (1,), ((0, 0),)), x, weights)
    y = b.transpose(b.reshape(y, (y.shape[0], len(waves), 2)), (1, 0, 2))
    result = layer.choice("power", ("complex", "magnitude", "power"))
    if result == "complex":
        return y
    power = b.reduce("sum", b.map("mul", y, y), [2], keep=False)
    return b.map("sqrt", power) if result == "magnitude" else power


@operator("InverseSpectrogram", returns=(1, 0), **FRAMES)
def inverse_spectrogram(b: Builder, layer: NcnnLayer) -> Value:
    p, x = layer.p, at_rank(b, layer.x, 3)
    window, divisor = _window(b, layer)
    frequencies, frames = dims.as_int(x.shape[0]), x.shape[1]
    b.check.require(frequencies in (p.n_fft, p.n_fft // 2 + 1), "expected n_fft frequencies, or n_fft / 2 + 1")
    matrix = fourier_matrix(p.n_fft, inverse=True, one_sided=frequencies < p.n_fft)
    parts = np.moveaxis(matrix, 1, 0)[layer.choice("returns", ([0, 1], [0], [1]))]
    weights = parts.reshape(len(parts), p.n_fft, -1) * (window * divisor).astype(FLOAT32)[:, None]
    overlap_add = ConvTranspose(_hop(p), (1,), ((p.n_fft // 2 if p.center else 0,) * 2,))
    y = _apply(b, overlap_add, b.reshape(b.transpose(x, (1, 0, 2)), (frames, 2 * frequencies)), weights)
    cover = _apply(b, overlap_add, b.expand(b.constant(1, FLOAT32), (frames, 1)), window.reshape(1, -1, 1) ** 2)
    y = b.map("div", y, b.map("where", b.map("equal", cover, 0), 1, cover))
    return y if len(weights) == 2 else b.reshape(y, y.shape[:1])

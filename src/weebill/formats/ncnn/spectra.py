"""The short-time Fourier transform and its inverse."""

from typing import Any

import numpy as np

from weebill.formats.fourier import check_length, magnitudes, transform
from weebill.formats.movement import pad
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.slicing import BORDERS, bordered
from weebill.formats.ncnn.tensors import at_rank
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Frames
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


def _hop(p: Any) -> int:
    return p.hoplen or p.n_fft // 4


@operator("Spectrogram", expects=lambda p: ["length"], power=(1, 0), pad_type=(6, 2), onesided=(8, 1), **FRAMES)
def spectrogram(b: Builder, layer: NcnnLayer) -> Value:
    p, x = layer.p, b.reshape(layer.x, (layer.x.shape[-1], 1))
    window, divisor = _window(b, layer)
    if p.center:
        x = bordered(b, x, [(p.n_fft // 2,) * 2], layer.choice("pad_type", BORDERS))
    y = transform(b, b.add(Frames(0, p.n_fft, _hop(p)), x), p.n_fft, one_sided=p.onesided, window=window / divisor)
    power = layer.choice("power", (0, 1, 2))
    return b.move_axis(magnitudes(b, y, power) if power else y, 0, 1)


@operator("InverseSpectrogram", returns=(1, 0), **FRAMES)
def inverse_spectrogram(b: Builder, layer: NcnnLayer) -> Value:
    p, x = layer.p, b.move_axis(at_rank(b, layer.x, 3), 0, 1)
    window, divisor = _window(b, layer)
    frames, frequencies = x.shape[0], dims.as_int(x.shape[1])
    b.check.require(frequencies in (p.n_fft, p.n_fft // 2 + 1), "expected n_fft frequencies, or n_fft / 2 + 1")
    if missing := p.n_fft - frequencies:
        x = b.concat([x, b.map("mul", b.slice(x, 1, missing, missing, -1), np.array([1, -1]))], 1)
    first, parts = layer.choice("returns", ((0, 2), (0, 1), (1, 1)))
    waves = b.slice(transform(b, x, p.n_fft, inverse=True), 2, first, parts)
    y = _overlap_add(b, b.map("mul", waves, (window * divisor)[:, None]), p)
    cover = _overlap_add(b, b.expand(b.constant(window[:, None] ** 2, FLOAT32), (frames, p.n_fft, 1)), p)
    y = b.map("div", y, b.map("where", b.map("equal", cover, 0), 1, cover))
    return y if parts == 2 else b.reshape(y, y.shape[:1])


def _overlap_add(b: Builder, waves: Value, p: Any) -> Value:
    """From [frames, n_fft, parts] to [samples, parts]."""
    (frames, _, parts), hop = waves.shape, _hop(p)
    b.check.require(hop > 0, "expected a hop of 1 or more")
    hops, margin = dims.ceil_divide(p.n_fft, hop), p.n_fft // 2 if p.center else 0
    pieces = b.reshape(pad(b, waves, [(0, 0), (0, hops * hop - p.n_fft)]), (frames, hops, hop * parts))
    # Read again with rows that are one shorter, each row starts a hop later than the one before.
    rows = b.reshape(pad(b, b.move_axis(pieces, 0, 1), [(0, 0), (0, hops)]), (hops * (frames + hops), hop * parts))
    total = frames + hops - 1
    shifted = b.reshape(b.slice(rows, 0, 0, hops * total), (hops, total * hop, parts))
    return b.slice(b.reduce("sum", shifted, [0], keep=False), 0, margin, (frames - 1) * hop + p.n_fft - 2 * margin)

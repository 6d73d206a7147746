"""A convolution whose weights are windowed sinusoids, as exporters write an STFT, becomes an FFT."""

from collections.abc import Iterator

import numpy as np

from weebill.formats.fourier import suits_fft
from weebill.formats.movement import pad
from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops import Conv, Fourier, Frames
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.rewrite import Rewriter, everywhere, rewrite

TOLERANCE = 1e-6  # of the largest weight: a few roundings of float32


@everywhere
def recognize_fourier_bases(graph: Graph) -> Graph:
    return rewrite(graph, [_windowed_sinusoids])


def _windowed_sinusoids(b: Rewriter, node: Node, op: Conv, x: Value, weights: Value, bias: Value) -> Value | None:
    if x.dtype != FLOAT32 or weights.data is None or weights.rank != 3 or x.shape[-1] != 1 or op.dilations != (1,):
        return None
    rows = weights.data[..., 0]
    for length, parts, sign in _forms(*rows.shape):
        if (window := _window(rows, length, parts, sign)) is None:
            continue
        signal = b.reshape(x, x.shape[:-1])
        signal = pad(b, signal, [*[(0, 0)] * (signal.rank - 1), op.pads[0]])
        frames = b.add(Frames(signal.rank - 1, len(window), op.strides[0]), signal)
        bins = b.reshape(b.redo(node, Fourier(length, window=window), frames), (*frames.shape[:-1], length // 2 + 1, 2))
        y = b.reshape(b.slice(b.move_axis(bins, -1, -2), -2, parts[0], len(parts)), node.output.shape)
        y = y if sign == 1 else b.map("mul", y, np.repeat([1, sign], length // 2 + 1))
        return y if bias.data is not None and not bias.data.any() else b.map("add", y, bias)
    return None


def _forms(outputs: int, taps: int) -> Iterator[tuple[int, tuple[int, ...], int]]:
    """The transform's length, which of the real and the imaginary parts follow each other, and the sign of the last."""
    for parts, sign in ((0, 1), 1), ((0, 1), -1), ((0,), 1), ((1,), 1):
        length = 2 * (outputs // len(parts) - 1)
        if outputs % len(parts) == 0 and 0 < taps <= length <= 2 * taps and suits_fft(length):
            yield length, parts, sign


def _window(rows: np.ndarray, length: int, parts: tuple[int, ...], sign: int) -> np.ndarray | None:
    """By least squares, if that leaves only the rounding."""
    angles = 2 * np.pi / length * np.outer(np.arange(length // 2 + 1), np.arange(rows.shape[1]))
    waves = np.concatenate([-sign * np.sin(angles) if part else np.cos(angles) for part in parts])
    window = (rows * waves).sum(0) / np.maximum(np.square(waves).sum(0), 1)
    fits = np.abs(rows - waves * window).max() <= TOLERANCE * np.abs(rows).max() < np.inf
    return window.astype(FLOAT32) if fits else None

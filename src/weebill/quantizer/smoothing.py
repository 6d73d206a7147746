"""SmoothQuant (Xiao et al., 2022) for the dense layers of a transformer, whose inputs have a few outlier channels.

Each channel is centred, the wide ones are shrunk, and the layers that read them make up for both in their weights and
biases. The graph computes the same as before.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import MAX_DEPTH, affine_behind, per_channel
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer.data import Feed
from weebill.quantizer.running import Runner
from weebill.quantizer.structure import is_dense, parameters

STRENGTHS = (0, 0.25, 0.5, 0.75, 1)  # the power of a channel's width that it is divided by
KEPT_ELEMENTS = 1 << 18  # of each tensor, over all the samples
MIN_GAIN = 1.3  # by which the noise's power must fall


class Smoothing(NamedTuple):
    """A tensor becomes `(x - centres) / widths`."""

    centres: np.ndarray
    widths: np.ndarray


def smooth(graph: Graph, feeds: Sequence[Feed], by_row: bool) -> Graph:
    """`by_row` says that each row will get a scale of its own."""
    readers: defaultdict[Value, list[Node]] = defaultdict(list)
    for layer in filter(is_dense, graph.nodes):
        readers[layer.inputs[0]].append(layer)
    if not readers or len(feeds) < 2:
        return graph
    rng = np.random.default_rng(0)
    runs = Runner(graph, list(readers))(feeds)
    samples = [[_some_rows(x, KEPT_ELEMENTS // len(feeds), rng) for x in arrays] for arrays in runs]
    chosen: dict[Node, Smoothing] = {}
    for own, *rows in zip(readers.values(), *samples, strict=True):
        weights = np.concatenate([parameters(layer)[0] for layer in own])
        if smoothing := _best(np.concatenate(rows[::2]), np.concatenate(rows[1::2]), weights, by_row):
            chosen |= dict.fromkeys(own, smoothing)
    return _apply(graph, chosen)


def _some_rows(array: np.ndarray, elements: int, rng: np.random.Generator) -> np.ndarray:
    """The row with the largest number is always among them."""
    rows = array.reshape(-1, array.shape[-1])
    count = max(elements // rows.shape[1], 1)
    if len(rows) <= count:
        return rows
    return rows[np.append(rng.choice(len(rows), count, replace=False), np.abs(rows).max(1).argmax())]


def _best(even: np.ndarray, odd: np.ndarray, weights: np.ndarray, by_row: bool) -> Smoothing | None:
    """A strength is judged on the samples that did not give its widths, since a rare feature only looks narrow."""
    rows = np.concatenate([even, odd])
    if not len(even) or not len(odd) or not np.isfinite(rows).all():
        return None
    noises = {strength: _noise(odd, weights, _smoothing(even, strength), by_row) for strength in STRENGTHS}
    strength = min(noises, key=noises.__getitem__)
    unchanged = Smoothing(np.zeros(1, FLOAT32), np.ones(1, FLOAT32))
    return _smoothing(rows, strength) if MIN_GAIN * noises[strength] < _noise(odd, weights, unchanged, by_row) else None


def _smoothing(rows: np.ndarray, strength: float) -> Smoothing:
    """No channel is stretched: one that is quiet here may not be so on other data."""
    centres = rows.mean(0)
    reach = np.abs(rows - centres).max(0)
    usual = np.median(reach[reach > 0]) if reach.any() else 1
    return Smoothing(centres, (np.maximum(reach / usual, 1) ** strength).astype(FLOAT32))


def _noise(rows: np.ndarray, weights: np.ndarray, smoothing: Smoothing, by_row: bool) -> float:
    """In proportion to the power of the error that rounding both the inputs and the weights leaves in the outputs."""
    x, w = (rows - smoothing.centres) / smoothing.widths, weights * smoothing.widths
    axis = 1 if by_row else None
    spans = np.maximum(x.max(axis), 0) - np.minimum(x.min(axis), 0)
    of_inputs = np.square(spans, dtype=np.float64).mean() * np.square(w).sum(dtype=np.float64)
    # The mean of the weights' error goes into the bias.
    of_weights = np.square(2 * np.abs(w).max(1), dtype=np.float64).sum() * x.var(0, np.float64).sum()
    return float(of_inputs + of_weights)


def _apply(graph: Graph, chosen: dict[Node, Smoothing]) -> Graph:
    smoothed: dict[Value, Value] = {}

    def rescale(b: Rewriter, node: Node, op: ops.Conv, x: Value, *_: Value) -> Value | None:
        if node not in chosen:
            return None
        (centres, widths), (weights, bias) = chosen[node], parameters(node)
        if x not in smoothed:
            is_only_theirs = all(reader in chosen for reader in b.readers[node.inputs[0]])
            smoothed[x] = _scaled(b, x, 1 / widths, -centres / widths, folds=is_only_theirs)
        return b.redo(node, op, smoothed[x], b.constant(weights * widths), b.constant(bias + weights @ centres))

    return rewrite(graph, [rescale])


def _scaled(b: Rewriter, x: Value, factor: np.ndarray, offset: np.ndarray, folds: bool) -> Value:
    """`x * factor + offset`, which takes the place of a normalization's own scale and bias where it can."""
    for _ in range(MAX_DEPTH):
        step = affine_behind(x) if folds else None
        vectors = [per_channel(constant, x.shape[-1]) for constant in step[1:]] if step else [None]
        if not step or vectors[0] is None or vectors[1] is None:
            break
        x, factor, offset, folds = step.x, factor * vectors[0], offset + factor * vectors[1], b.sole(step.x)
    return b.map("add", b.map("mul", x, factor), offset)

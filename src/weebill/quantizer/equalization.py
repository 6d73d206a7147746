"""Cross-layer equalization: narrow channels are stretched to fill their tensor's range, and the layers that read them
shrink their weights to match. The graph computes the same as before."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Op, Value
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import op_of
from weebill.passes.rewrite import Rewriter, rewrite
from weebill.quantizer.channel_groups import ChannelGroup, channel_groups
from weebill.quantizer.data import Feed
from weebill.quantizer.running import Runner
from weebill.quantizer.structure import ModelStructure, is_dense, is_layer, parameters

MAX_STRETCH = 64
# Never all the way, since a channel may be wider on other data, and the weights must share a range too.
STRENGTHS = (0.3, 0.5, 0.7, 0.85)
# By how much the noise's power must fall: to be believed, and to be worth a float step where the factors cannot go into
# an earlier layer.
MIN_GAIN, MIN_PAID_GAIN = 1.05, 2
WEIGHT_STEPS = 140  # of a row's largest weight: about 100, and error compensation is worth the rest


class Spread(NamedTuple):
    """Of each channel of a tensor. The extremes are [2, channels], each of every other sample."""

    lows: np.ndarray
    highs: np.ndarray
    variances: np.ndarray


def equalize(graph: Graph, feeds: Sequence[Feed], skips_dense: bool = False, all_integer: bool = False) -> Graph:
    structure = ModelStructure(graph)
    groups = channel_groups(graph, dict.fromkeys(x for x in structure.layers if not (skips_dense and is_dense(x))))
    if not groups or len(feeds) < 2:
        return graph
    spreads = _spreads(graph, [x for group in groups for x in group.indices if not structure.only_activated(x)], feeds)
    given: dict[Value, np.ndarray] = {}
    taken: dict[Node, np.ndarray] = {}
    for group in groups:
        if (factors := _best_factors(group, spreads, may_pay=not all_integer)) is not None:
            given |= {y: factors[group.indices[y]] for y in group.sources}
            taken |= {layer: factors[group.indices[layer.inputs[0]]] for layer in group.readers}
    return _apply(graph, given, taken)


def _spreads(graph: Graph, tensors: list[Value], feeds: Sequence[Feed]) -> dict[Value, Spread]:
    b, tables = Rewriter(graph), []
    for x in tensors:
        rows = b.reshape(x, (-1, x.shape[-1]))
        parts = [b.reduce(function, rows, [0]) for function in ("min", "max", "mean")]
        tables.append(b.concat([*parts, b.reduce("mean", b.map("mul", rows, rows), [0])], 0))
    runs = Runner(replace(graph, nodes=graph.nodes + b.graph.nodes), tables)(feeds)
    spreads = {}
    for x, arrays in zip(tensors, zip(*runs, strict=True), strict=True):
        lows, highs, means, squares = np.nan_to_num(np.array(arrays, np.float64), posinf=0, neginf=0).swapaxes(0, 1)
        spreads[x] = Spread(
            np.array([lows[half::2].min(0, initial=0) for half in (0, 1)]),
            np.array([highs[half::2].max(0, initial=0) for half in (0, 1)]),
            np.maximum(squares.mean(0) - means.mean(0) ** 2, 0),
        )
    return spreads


def _best_factors(group: ChannelGroup, spreads: dict[Value, Spread], may_pay: bool) -> np.ndarray | None:
    """A strength is judged on the samples that did not give its factors, since a rare feature only looks narrow."""
    shares = _shares(group, spreads)
    layers = [_LayerNoise(layer, spreads[layer.inputs[0]], group.indices[layer.inputs[0]]) for layer in group.readers]
    free = shares.copy()
    for y in group.sources:
        if not (y.producer and is_layer(y.producer)):
            free[:, group.indices[y]] = 1
    options = [(free, MIN_GAIN)] * bool((free < 1).any()) + [(shares, MIN_PAID_GAIN)] * (
        may_pay and bool((free > shares).any())
    )
    least, best = 1.0, None
    for (own, min_gain), strength in itertools.product(options, STRENGTHS):
        noise = min_gain * float(np.mean([layer.beside_unscaled(own**-strength) for layer in layers]))
        if noise < least:
            least, best = noise, (own.max(0) ** -strength).astype(FLOAT32)
    return best


def _shares(group: ChannelGroup, spreads: dict[Value, Spread]) -> np.ndarray:
    """[2, factors]: the largest share of a tensor's range that each channel takes, in each half of the samples."""
    reaches = {x: np.maximum(-spreads[x].lows, spreads[x].highs) for x in group.indices if x in spreads}
    read = {layer.inputs[0] for layer in group.readers}
    widest = max(reaches[x].max() for x in read)
    shares = np.tile(np.where(group.is_fixed, 1, 1 / MAX_STRETCH), (2, 1))
    for x, reach in reaches.items():
        whole = reach.max() if x in read else max(reach.max(), widest)  # a small term of a sum has steps to spare
        np.maximum.at(shares.T, group.indices[x], reach.T / (whole or 1))
    return shares


class _LayerNoise:
    """The power of the error that rounding a layer's input and weights leaves in its outputs, over that of those."""

    def __init__(self, layer: Node, spread: Spread, indices: np.ndarray) -> None:
        weights, groups = parameters(layer)[0], op_of(layer, ops.Convolution).groups
        by_tap = weights.reshape(groups, len(weights) // groups, -1, weights.shape[-1])
        self._spread, self._indices, self._taps = spread, indices, by_tap.shape[2]
        self._largest, powers = np.abs(by_tap).max(2), np.square(by_tap, dtype=np.float64).sum(2)
        floor = spread.variances.max() / MAX_STRETCH**2 + 1e-30
        self._variances = np.maximum(spread.variances, floor).reshape(groups, 1, -1)
        signals = (powers * self._variances).sum(2)
        self._importance = 1 / np.where(signals > 0, signals, np.inf)  # [groups, outputs]
        self._input_importance = (powers * self._importance[..., None]).sum(1).reshape(-1)
        self._unscaled = self._noise(np.ones((2, len(indices))))

    def beside_unscaled(self, factors: np.ndarray) -> float:
        return self._noise(factors[:, self._indices]) / self._unscaled if self._unscaled > 0 else 1

    def _noise(self, halves: np.ndarray) -> float:
        lows, highs, _ = self._spread
        span = (highs[::-1] * halves).max() - (lows[::-1] * halves).min()
        factors = halves.min(0)
        of_inputs = (span / 255) ** 2 * (self._input_importance / factors**2).sum()
        by_group = factors.astype(FLOAT32).reshape(self._variances.shape)
        steps = (self._largest / by_group).max(2) / WEIGHT_STEPS
        of_weights = self._taps * (steps**2 * self._importance * (self._variances * by_group**2).sum(2)).sum()
        return float(of_inputs + of_weights)


def _apply(graph: Graph, given: dict[Value, np.ndarray], taken: dict[Node, np.ndarray]) -> Graph:
    given = {y: factors for y, factors in given.items() if (factors != 1).any()}

    def rescale(b: Rewriter, node: Node, op: Op, *inputs: Value) -> list[Value] | None:
        if node not in taken and given.keys().isdisjoint(node.outputs):
            return None
        if not is_layer(node):
            pairs = zip(node.outputs, b.keep(node, inputs), strict=True)
            return [b.map("mul", _renamed(y), given[old]) if old in given else y for old, y in pairs]
        weights, bias = parameters(node)
        if node in taken:
            grouped = weights.reshape(op_of(node, ops.Convolution).groups, -1, weights.shape[-1])
            weights = (grouped / taken[node].reshape(len(grouped), 1, -1)).reshape(weights.shape)
        if node.output in given:
            weights, bias = (weights.T * given[node.output]).T, bias * given[node.output]
        return [b.redo(node, op, inputs[0], b.constant(weights), b.constant(bias))]

    return rewrite(graph, [rescale])


def _renamed(y: Value) -> Value:
    y.name += "_unscaled"
    return y

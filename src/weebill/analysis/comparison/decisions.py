"""Operators that decide: they rank, or hold a value against a threshold. Rounding can tip a near tie either way."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from weebill.analysis.comparison.differences import finite, rms, subtract
from weebill.analysis.comparison.pairing import Pair
from weebill.analysis.comparison.replay import Piece, Replayer, cut_piece
from weebill.ir import ops
from weebill.ir.graph import Dim, Node, Op, Value
from weebill.ir.ops.dtypes import QUANTIZED

ROUNDING = 1e-6  # of a float, such as an overlap of boxes that is worked out in another order
_SEEDS = 4
_JUMP = 0.1  # of a tensor's level
_REACH = 4  # ties that fall in other ways may do so many times what those of the replays do
STEPPED = {"less", "less_equal", "equal", "sign", "floor", "ceil", "round", "round_away", "mod", "fmod"}


def decides(node: Node) -> bool:
    """Indices and flags are exact, so what is done with them alone decides nothing."""
    op = node.op
    if op.subgraphs:
        return any(decides(inner) for graph in op.subgraphs for inner in graph.nodes)
    if not any(_is_measured(x) for x in node.inputs):
        return False
    if isinstance(op, ops.Map):
        return op.function in STEPPED
    if isinstance(op, ops.Cast):
        return node.output.dtype.kind == "b" or (node.inputs[0].dtype.kind == "f" and node.output.dtype.kind != "f")
    return _ranks(op) or (isinstance(op, ops.Reduce) and op.function.startswith("arg"))


def _ranks(op: Op) -> bool:
    """Runtimes differ in the order that these give even to equal values."""
    return isinstance(op, ops.TopK | ops.NonMaxSuppression)


def _is_measured(x: Value) -> bool:
    return x.data is None and (x.dtype.kind == "f" or x.dtype in QUANTIZED)


def _computes(node: Node) -> bool:
    """Whether two right versions of it can round differently."""
    op = node.op
    selects = isinstance(op, ops.Reduce) and op.function in ("max", "min")
    copies = op.moves_only or isinstance(op, ops.Trim | ops.Dequantize | ops.Cast)
    return any(map(_is_measured, node.outputs)) and not (selects or copies or _ranks(op))


@dataclass(frozen=True)
class Doubt:
    """How far a value may be off, if it was computed where neither side shows it."""

    share: float  # of a float
    steps: int  # of an integer
    is_general: bool = False  # so may those that the sides do show


class _Nudged(Op):
    """A decision on inputs that are a little off. The same seed with the other sign tips the other ties."""

    decision: Op
    doubts: tuple[Doubt | None, ...]
    seed: int
    sign: int

    def with_dims(self, change: Callable[[Dim], Dim]) -> Self:
        return replace(self, decision=self.decision.with_dims(change))

    def evaluate(self, *inputs: np.ndarray) -> object:
        results = self.decision.evaluate(*map(self._nudged, inputs, self.doubts))
        if isinstance(self.decision, ops.TopK):
            results[0] = np.take_along_axis(inputs[0], results[1], self.decision.axis)
        return results

    def _nudged(self, x: np.ndarray, doubt: Doubt | None) -> np.ndarray:
        if doubt is None:
            return x
        noise = self.sign * np.random.default_rng(self.seed).uniform(-1, 1, x.shape)
        if not _ranks(self.decision):
            noise = np.sign(noise)
        if x.dtype.kind == "f":
            size = np.abs(finite(x)) + rms(finite(x).astype(np.float64))
            return (x + noise * doubt.share * size).astype(np.float32)
        return (x + noise * (doubt.steps + 0.4 * _ranks(self.decision))).astype(np.float32)


del Op.registry[_Nudged.__name__]  # it is no part of any model


def beyond_near_ties(
    difference: np.ndarray,
    pair: Pair,
    piece: Piece,
    arrays: Mapping[Value, np.ndarray],
    replayer: Replayer,
    doubt: Doubt,
) -> np.ndarray:
    """The difference, less its elements that hang on a near tie when the piece gets these arrays."""
    versions = list(_nudged_versions(piece, replayer.in_order(piece), doubt))
    settled = pair.like_expected(replayer.run(piece, arrays)) if versions else None
    if settled is None:
        return difference
    results = (pair.like_expected(replayer.run(piece, arrays, nodes)) for nodes in versions)
    changes = [np.where(np.isnan(y) & np.isnan(settled), 0, subtract(y, settled)) for y in results if y is not None]
    spread = np.abs(changes).max(0, initial=0)
    # A small change, as from a value that is rounded the other way, excuses only a small difference.
    jump = 0 if pair.is_discrete else _JUMP * rms(finite(settled))
    return np.where((spread > jump) | (_REACH * spread >= np.abs(difference)), 0, difference)


def _nudged_versions(piece: Piece, nodes: Sequence[Node], doubt: Doubt) -> Iterator[list[Node]]:
    """The piece's nodes, again and again, with its near ties tipped in other ways."""

    def doubt_of(node: Node, x: Value) -> Doubt | None:
        if not _is_measured(x):
            return None
        is_hidden = x not in piece.inputs and any(map(_computes, cut_piece(x, piece.inputs).nodes))
        if is_hidden or doubt.is_general or node.op.subgraphs:
            return doubt if x.dtype.kind == "f" or not node.op.subgraphs else None
        return Doubt(ROUNDING, 0) if _ranks(node.op) else None

    doubts = {node: tuple(doubt_of(node, x) for x in node.inputs) for node in nodes if decides(node)}
    for seed in range(_SEEDS if any(map(any, doubts.values())) else 0):
        for sign in (1, -1):
            yield [_with_op(n, _Nudged(n.op, doubts[n], seed, sign)) if n in doubts else n for n in nodes]


def _with_op(node: Node, op: Op) -> Node:
    """Unlike a new node, a copy leaves its outputs' producer as it is."""
    twin = copy.copy(node)
    twin.op = op
    return twin

"""Tells the error that each layer adds from what it inherits.

A layer of the reference is replayed twice: on the reference's inputs, and on the subject's. The two results differ by
the inherited error, and the rest of the error is the layer's own. So a side only has to show its tensors.

Where a layer decides, further replays tip its near ties. The elements that this changes are not held against it.
"""

from collections.abc import Callable, Collection, Mapping

import numpy as np

from weebill.analysis.comparison.decisions import ROUNDING, Doubt, beyond_near_ties, decides
from weebill.analysis.comparison.differences import LayerDifference, describe, finite, relative, rms, subtract
from weebill.analysis.comparison.layers import encoded
from weebill.analysis.comparison.pairing import Pair
from weebill.analysis.comparison.replay import Piece, Replayer, cut_piece
from weebill.analysis.comparison.verdicts import Tolerance, is_rescaled, judge
from weebill.ir import ops
from weebill.ir.graph import Graph, Node, Value

HEALING = 1.5
MILD = 0.3
JUMP = 2  # a tipped decision has so many times the error of its inputs

Run = Callable[[list[Pair]], dict[Pair, np.ndarray]]  # asks the subject for these layers alone


class Examiner:
    """Without the reference's graph, it knows only each layer's whole error."""

    def __init__(
        self,
        graph: Graph | None,
        feed: Mapping[str, np.ndarray],
        tolerance: Tolerance,
        channel_axis: int,
        same_model: bool,
    ) -> None:
        self.rows: dict[Pair, LayerDifference] = {}
        self.tolerance, self._channel_axis, self._same_model = tolerance, channel_axis, same_model
        graph = graph or Graph([], [], {})
        self._replayer = Replayer(graph, feed)
        self._sizes: dict[str, int] = {}
        for x in graph.inputs:
            self._sizes.update(zip(map(str, x.shape), feed[x.name].shape, strict=True))
        self._known: dict[Value, Pair] = {}
        self._tainted: set[Pair] = set()  # at fault, or after one that is
        self._clipped: set[Pair] = set()  # at fault only for a few values beyond their calibrated range
        self._pieces: dict[Pair, Piece] = {}
        self._tipped: list[str] = []  # the nodes where a near tie has first fallen the other way
        self._after_ties: set[Pair] = set()  # their layers, and all that follow those

    def examine(self, pairs: list[Pair], progress: Callable[[str], None]) -> None:
        for index, pair in enumerate(pairs):
            progress(f"Comparing layer {index + 1} of {len(pairs)}")
            row = self.rows[pair] = describe(pair, pair.found, self._channel_axis, self._sizes)
            if pair.a.value:
                self._split(pair, row)
            else:
                row.covers = pair.a.fused or row.covers
                row.fault = self._judge_total(pair, row, is_last=bool(pair.a.outputs) and not pair.a.fused)
        # A NaN that both sides have, and that the model itself masks, is part of its design.
        if not any(np.isnan(row.found).any() for pair, row in self.rows.items() if pair.a.outputs or pair.b.outputs):
            for row in self.rows.values():
                if row.not_finite and np.allclose(row.found, row.expected, self.tolerance.total, 1e-5, equal_nan=True):
                    row.fault = None

    def culprit(self) -> Pair | None:
        """The first at fault. Any calibration cuts off a few values, so a worse fault goes before that."""
        faults = [pair for pair, row in self.rows.items() if row.fault]
        return min(faults, key=lambda pair: pair in self._clipped, default=None)

    def _judged(self, pair: Pair, found: np.ndarray) -> LayerDifference:
        """By its whole error."""
        row = describe(pair, found, self._channel_axis, self._sizes)
        row.fault = self._judge_total(pair, row, is_last=True)
        return row

    def outputs(self) -> dict[Pair, LayerDifference]:
        rows = {}
        for pair in (pair for pair in self.rows if pair.b.outputs or pair.a.outputs):
            found = pair.found if pair.deployed is None else pair.arranged(pair.b.real(pair.deployed))
            rows[pair] = self._judged(pair, found)
            rows[pair].tensor = (pair.b.outputs or pair.a.outputs)[0]
        return rows

    def is_wrong(self, pair: Pair, found: np.ndarray, run: Run) -> bool:
        """By its whole error. One near tie can change all that follows it, so there the layers before are judged."""
        if not self._judged(pair, found).fault:
            return False
        if not self._judged(pair, pair.expected + subtract(found, pair.found)).fault:
            # It is as in the run that showed every layer, where each decision was examined.
            if pair not in self._after_ties:
                return True
            return any(self._judged(given, given.found).fault for given in self._entrances(pair, self._after_ties))
        decided = self._decided()
        if pair not in decided:
            return True
        before = self._entrances(pair, decided)
        arrays = {given: given.found for given in before} | run(before)
        is_wrong_before = any(self._judged(given, array).fault for given, array in arrays.items())
        return is_wrong_before or not self._follows_from(pair, found, arrays)

    def excuse_ties(self, outputs: Mapping[Pair, LayerDifference], run: Run) -> list[str]:
        """Clears the faults that are only near ties, and gives the nodes that have them."""
        for pair, row in outputs.items():
            if row.fault and not self.is_wrong(pair, row.found, run):
                row.fault = None
                if pair.a.value and pair not in self._after_ties:  # only fusion has tipped it
                    self._tipped += self._deciding_nodes(cut_piece(pair.a.value, ()))[-1:]
        return list(dict.fromkeys(self._tipped))

    def _entrances(self, pair: Pair, inside: Collection[Pair]) -> list[Pair]:
        """The nearest layers before this one that are not inside, going back through those that are."""
        outside = {value for value, given in self._known.items() if given not in inside}
        return [self._known[x] for x in cut_piece(self._pieces[pair].output, outside).inputs]

    def _decided(self) -> set[Pair]:
        """The layers that decide, or follow one that does."""
        found: set[Pair] = set()
        for pair in self.rows:
            piece = self._pieces[pair]
            if any(map(decides, piece.nodes)) or any(self._known.get(x) in found for x in piece.inputs):
                found.add(pair)
        return found

    def _deciding_nodes(self, piece: Piece) -> list[str]:
        return [node.name for node in self._replayer.in_order(piece) if decides(node)]

    def _follows_from(self, pair: Pair, found: np.ndarray, given: Mapping[Pair, np.ndarray]) -> bool:
        """Whether, near ties apart, the layer is what these real numbers for the layers before it must give."""
        assert pair.a.value
        arrays = {
            x.a.value: encoded(real, x.a.stored.dtype, x.a.quantization) for x, real in given.items() if x.a.value
        }
        piece = cut_piece(pair.a.value, arrays)
        replayed = pair.like_expected(self._replayer.run(piece, arrays))
        if replayed is None:
            return False
        rest = beyond_near_ties(subtract(found, replayed), pair, piece, arrays, self._replayer, self._doubt(True))
        return not self._judged(pair, pair.expected + rest).fault

    def _judge_total(self, pair: Pair, row: LayerDifference, is_last: bool) -> str | None:
        tolerance, step = self.tolerance, max(pair.a.step, pair.b.step)
        if not np.isfinite(row.max_error):
            return _not_finite_text(row)
        limit = tolerance.total if is_last or tolerance.is_lossy else tolerance.added
        slack = 0 if tolerance.is_exact and not is_last else step
        return judge(pair, row, subtract(row.found, row.expected), slack, limit)

    def _split(self, pair: Pair, row: LayerDifference) -> None:
        assert pair.a.value
        piece = cut_piece(pair.a.value, self._known)
        self._weigh(pair, row, piece)
        if not self._same_model and self._drop_false_matches(pair, row, piece):
            piece = cut_piece(pair.a.value, self._known)
            self._weigh(pair, row, piece)
        nodes = self._replayer.in_order(piece)
        row.covers = list(dict.fromkeys(node.name for node in nodes if _varies(node.inputs))) or row.covers
        row.node = _responsible(pair, nodes)
        if row.fault or any(self._known[x] in self._tainted for x in piece.inputs):
            self._tainted.add(pair)
        self._pieces[pair] = piece
        if any(self._known[x] in self._after_ties for x in piece.inputs):
            self._after_ties.add(pair)
        elif self._has_tipped(pair, row, piece):
            self._after_ties.add(pair)
            self._tipped += self._deciding_nodes(piece)[:1]
        if not pair.has_free_length:
            self._known[pair.a.value] = pair

    def _has_tipped(self, pair: Pair, row: LayerDifference, piece: Piece) -> bool:
        if row.fault or not row.max_error or not any(map(decides, piece.nodes)):
            return False
        if pair.is_discrete:
            return not row.added
        before = max((self.rows[self._known[x]].error for x in piece.inputs), default=0)
        # A layer with weights may round its own input, which is only noise.
        least = self.tolerance.total if any(map(_has_weights, piece.nodes)) else self.tolerance.added
        return row.error > max(least, JUMP * before)

    def _weigh(self, pair: Pair, row: LayerDifference, piece: Piece) -> None:
        inputs = [self._known[x] for x in piece.inputs]
        if any(np.isnan(given.found).any() for given in inputs if self.rows[given].not_finite):
            return  # whatever comes of a NaN is inherited
        differs = any(self.rows[given].max_error for given in inputs)
        inherited = self._inherited(pair, piece, piece.inputs) if differs else np.zeros_like(pair.expected)
        follows_tie = not self._after_ties.isdisjoint(inputs)
        if not np.isfinite(row.max_error):
            is_inherited = any(not np.isfinite(self.rows[given].max_error) for given in inputs)
            if not is_inherited and (follows_tie or any(map(decides, piece.nodes))):  # such as a mask of infinities
                is_inherited = self._follows_from(pair, row.found, {given: given.found for given in inputs})
            row.fault = None if is_inherited else _not_finite_text(row)
        elif inherited is None:
            row.added = row.inherited = None
            is_excused = follows_tie or self._tainted.intersection(inputs)
            row.fault = None if is_excused else self._judge_total(pair, row, is_last=True)
        else:
            added, level = subtract(row.found, pair.expected) - inherited, rms(finite(pair.expected))
            if (pair.is_discrete and added.any()) or rms(added) > ROUNDING * level:
                for arrays in self._both_inputs(piece, piece.inputs)[: 1 + differs]:
                    added = beyond_near_ties(added, pair, piece, arrays, self._replayer, self._doubt())
            row.added, row.inherited = (float(relative(rms(part), level)) for part in (added, inherited))
            # Each of the two sides and the two replays rounds by half a step.
            slack = 1.01 * (pair.b.step / 2 + pair.a.step * (1.5 if differs else 0.5))
            limit = self.tolerance.added
            if self.tolerance.is_exact and pair.a.step and not differs and all(given.a.step for given in inputs):
                slack = limit = 0
            # After a fault, a layer's values can be far larger than the reference's, and so can their rounding.
            limit *= max(1, row.inherited)
            for part in row.slices:
                part.added = float(relative(rms(part.of(added)), rms(finite(part.of(pair.expected)))))
                part.dead &= not follows_tie or bool(np.ptp(part.of(pair.expected + inherited)) > slack)
            row.fault = judge(pair, row, added, slack, limit)
            if row.fault and self.tolerance.is_lossy and row.saturation and row.added < MILD:
                within_range = (pair.found > pair.found.min()) & (pair.found < pair.found.max())
                if not judge(pair, row, added * within_range, slack, limit):
                    self._clipped.add(pair)

    def _inherited(self, pair: Pair, piece: Piece, sources: list[Value]) -> np.ndarray | None:
        """What the errors of these inputs do to the layer."""
        right, wrong = (pair.like_expected(self._replayer.run(piece, x)) for x in self._both_inputs(piece, sources))
        if right is None or wrong is None:
            return None
        inherited = subtract(wrong, right)
        return inherited if np.isfinite(inherited).all() else None

    def _both_inputs(self, piece: Piece, sources: Collection[Value]) -> list[dict[Value, np.ndarray]]:
        """The reference's, and the same with the subject's for these."""
        right = {x: self._known[x].a.stored for x in piece.inputs}
        wrong = {x: encoded(self._known[x].found, x.dtype, self._known[x].a.quantization) for x in sources}
        return [right, right | wrong]

    def _doubt(self, is_general: bool = False) -> Doubt:
        """Between like types, rounding stays far below the tolerance."""
        tolerance = self.tolerance
        return Doubt(tolerance.added / (1 if tolerance.is_lossy else 10), int(not tolerance.is_exact), is_general)

    def _drop_false_matches(self, pair: Pair, row: LayerDifference, piece: Piece) -> bool:
        """A tensor can keep its name and change its meaning: a batch norm is folded in, or its channels are rescaled.

        It then looks wrong, but unlike after a true fault, replaying the next layer on it does not explain that layer.
        """
        heals = row.added is not None and row.added > HEALING * row.error
        may_be_rescaled = row.fault is not None and self.tolerance.is_lossy

        def is_false(x: Value) -> bool:
            given = self._known[x]
            if given not in self._tainted or given.a.outputs or given.a.is_input:
                return False
            if may_be_rescaled and is_rescaled(self.rows[given]):
                return True
            predicted = self._inherited(pair, piece, [x]) if heals else None
            return predicted is not None and bool(rms(predicted) > HEALING * row.error * rms(finite(pair.expected)))

        count = len(self._known)
        while false := [x for x in piece.inputs if is_false(x)]:
            for x in false:
                del self.rows[self._known.pop(x)]
            piece = cut_piece(piece.output, self._known)
        return len(self._known) < count


def _varies(inputs: list[Value]) -> bool:
    """Not so for a node that only dequantizes weights."""
    return any(
        x.data is None and (x.producer is None or any(y.data is None for y in x.producer.inputs)) for x in inputs
    )


def _not_finite_text(row: LayerDifference) -> str:
    count = row.not_finite or int(np.count_nonzero(~np.isfinite(row.expected)))
    return f"it gives {count} values that are NaN or infinite{'' if row.not_finite else ' in the reference'}"


def _has_weights(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.MatMul | ops.BlockDense)


def _responsible(pair: Pair, nodes: list[Node]) -> str:
    """Where one tensor stands for several nodes: the one that has weights, unless the tensor is a Concat's."""
    is_concat = pair.a.producer and isinstance(pair.a.producer.op, ops.Concat)
    weighted = [node.name for node in nodes if _has_weights(node)]
    return weighted[-1] if weighted and not is_concat else pair.a.node

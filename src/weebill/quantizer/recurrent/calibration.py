"""The range of every float tensor and the moments of every matrix's input, also inside loops."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from weebill.ir.graph import Graph, Value
from weebill.ir.ops import Loop
from weebill.ir.ops.dtypes import FLOAT32
from weebill.passes.match import op_of
from weebill.passes.rewrite import Rewriter
from weebill.quantizer.recurrent.loops import graphs_within, trips_of
from weebill.quantizer.running import Runner
from weebill.quantizer.sequences import Feed
from weebill.quantizer.statistics import Histogram, Observer, shared_moments
from weebill.quantizer.structure import is_layer
from weebill.support.errors import Error

BATCH_STEPS, BATCH_BYTES = 64, 1 << 25


class Observations:
    """Only the `detailed` values get a histogram. The `observers` see the model's outputs for each feed."""

    def __init__(
        self, graph: Graph, feeds: Iterable[Feed], detailed: Collection[Value], observers: Sequence[Observer]
    ) -> None:
        self.layers = [node for own in graphs_within(graph) for node in own.nodes if is_layer(node)]
        self.moments = shared_moments(self.layers)
        self.histograms = {x: Histogram() for x in detailed}
        self.ends: dict[Value, tuple[float, float]] = {}  # the lowest and the highest
        self._log_sizes: dict[Value, np.ndarray] = defaultdict(lambda: np.zeros(2))  # their sum and their count
        probe, shown = _exposed(graph, [*graph.inputs, *(state.current for state in graph.states)])
        runs, rng = Runner(probe, [*shown.values(), *probe.outputs.values()])(feeds), np.random.default_rng(0)
        for first in runs:
            count = min(BATCH_STEPS, BATCH_BYTES // max(sum(array.nbytes for array in first), 1))
            batch = [first, *itertools.islice(runs, count)]
            for results, observe in itertools.product(batch, observers):
                observe(results[len(shown) :])
            self._add({x: np.stack(steps) for x, steps in zip(shown, zip(*batch, strict=True), strict=False)}, rng)
        for moments in self.moments.values():
            moments.flush()

    def reach(self, *values: Value) -> float:
        return max((max(-self.ends[x][0], self.ends[x][1]) for x in values if x in self.ends), default=0)

    def usual_size(self, x: Value) -> float:
        """The geometric mean over the runs, in which quiet ones count as much as loud ones."""
        total, count = self._log_sizes[x]
        return float(np.exp(total / count)) if count else np.inf

    def _add(self, arrays: dict[Value, np.ndarray], rng: np.random.Generator) -> None:
        for x, array in arrays.items():
            low, high = self.ends.get(x, (np.inf, -np.inf))
            self.ends[x] = (float(array.min(initial=low)), float(array.max(initial=high))) if array.size else (0, 0)
            if not np.isfinite(self.ends[x]).all():
                raise Error(f"the float model computes NaN or infinity in {x.name!r} on the calibration data")
            sizes = np.abs(array).reshape(len(array), array[0].size).sum(1) / max(array[0].size, 1)
            self._log_sizes[x] += np.log(sizes[sizes > 0]).sum(), np.count_nonzero(sizes)
            if x in self.histograms:
                self.histograms[x].add(array, rng, 1)
        for layer, moments in self.moments.items():
            moments.add(arrays[layer.inputs[0]], rng, 1)


def _exposed(graph: Graph, inputs: Sequence[Value]) -> tuple[Graph, dict[Value, Value]]:
    """A copy in which loops also stack their inner tensors, and which of its values shows each tensor."""
    b, shown = Rewriter(graph), {x: x for x in inputs}
    for node in graph.nodes:
        given = [b.new(x) for x in node.inputs]
        if trips := trips_of(node):
            op = op_of(node, Loop)
            # An argument is often the whole sequence, and would be stacked once for each step.
            read = {x for step in op.body.nodes if not step.op.moves_only for x in step.inputs}
            body, inner = _exposed(op.body, [x for x in op.body.inputs if x in read])
            outputs = body.outputs | {f"shown{index}": y for index, y in enumerate(inner.values())}
            results = b.redo_many(node, replace(op, body=replace(body, outputs=outputs), capacity=trips), *given)
            own = len(node.outputs) - 1
            shown.update(zip(inner, results[own:-1], strict=True))
            results = [*results[:own], results[-1]]
        else:
            results = b.keep(node, given)
        b.replace(node, results, ())
        shown.update(zip(node.outputs, results, strict=True))
    return b.result(b.new), {x: y for x, y in shown.items() if x.dtype == FLOAT32}

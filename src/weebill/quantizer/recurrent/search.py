"""Tries a recurrent model in ever more bits, until it meets the budget when it runs freely on held-out sequences."""

import contextlib
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from weebill.compiler.state_pairs import find_pairs
from weebill.ir.graph import Graph, Node
from weebill.passes.pipeline import optimize
from weebill.quantizer.budget import Budget
from weebill.quantizer.integers import run_on_floats
from weebill.quantizer.labelled import Labelled
from weebill.quantizer.plan import Precision
from weebill.quantizer.recurrent.calibration import Observations
from weebill.quantizer.recurrent.conversion import Conversion
from weebill.quantizer.recurrent.formats import Formats, Groups, Pairs, Width
from weebill.quantizer.recurrent.layers import Matrices, smallest
from weebill.quantizer.recurrent.structure import decomposed
from weebill.quantizer.running import Outputs
from weebill.quantizer.search import Outcome, within_budget
from weebill.quantizer.sequences import Feed
from weebill.quantizer.statistics import Observer
from weebill.support.errors import Error

AMPLE = 0.25  # of the budget. More bits cost little time, and a stream meets more than its calibration did
WORTH_MORE_BITS = 1.5  # times less error
FINE_SHARE = 0.25  # of the weights, that may get more than 8 bits while the budget holds without


class FixedPointSearch:
    def __init__(self, graph: Graph, feeds: Iterable[Feed], observers: Sequence[Observer], weight_bits: int) -> None:
        self._source = graph
        graph = decomposed(graph)
        self._groups = groups = Groups(graph, _untied_pairs(graph))
        detailed = [x for group in groups.suit_bytes for x in groups.members[group]]
        self._observations = Observations(graph, feeds, detailed, observers)
        self._matrices = Matrices(self._observations, weight_bits)
        self._has_fine_weights = weight_bits == 8

    def run(
        self, narrow: Precision, checks: Sequence[Feed], answers: list[Outputs], budget: Budget, known: Labelled | None
    ) -> Outcome:
        """`answers` are the float model's, for the `checks`."""

        def trial(width: Width, fine: Collection[Node]) -> Outcome:
            conversion = Conversion(Formats(self._groups, self._observations, width), self._matrices, fine)
            graph = optimize(conversion.graph)
            for name, y in graph.outputs.items():  # not every pass carries it along
                y.quantization = conversion.graph.outputs[name].quantization
            chosen = {layer: Precision[dtype.name.upper()] for layer, dtype in conversion.input_types.items()}
            comparison = budget.compare(answers, run_on_floats(graph, self._source, checks))
            labelled = cache(lambda: known.figure(graph, budget.max_drop) if known else None)
            return Outcome(chosen, graph, None, comparison, labelled, [])

        def excess(outcome: Outcome) -> float:
            return budget.excess(outcome.comparison)

        layers, tried = self._observations.layers, []
        plans: list[tuple[Width, Collection[Node]]] = [(Width.BYTES, ())] * (narrow == Precision.INT8)
        plans += [(Width.HALFWORDS, ()), (Width.WORDS, smallest(layers, FINE_SHARE) if self._has_fine_weights else ())]
        for width, fine in plans:
            tried.append(trial(width, fine))
            if excess(tried[-1]) <= AMPLE:
                break
        if min(map(excess, tried)) > 1 and self._has_fine_weights:
            tried.append(trial(Width.WORDS, layers))
        best = min(map(excess, tried))
        enough = max(min(WORTH_MORE_BITS * best, 1), best, AMPLE)
        return within_budget(next(outcome for outcome in tried if excess(outcome) <= enough), budget, [])


def _untied_pairs(graph: Graph) -> Pairs:
    """State that stays at the boundary must come in on the scale that it went out on."""
    inputs = {x.name: x for x in graph.inputs}
    with contextlib.suppress(Error):
        return [(inputs[before], graph.outputs[after]) for before, after in find_pairs(graph, {}).items()]
    return []

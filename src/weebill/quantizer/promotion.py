"""Mixed-precision search: meets an error budget by giving the most sensitive layers more precision."""

import bisect
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from weebill.ir.graph import Graph, Node
from weebill.quantizer import integers, qdq
from weebill.quantizer.accuracy import OutputError, Reference
from weebill.quantizer.bias_correction import mean_input_errors
from weebill.quantizer.data import Feed
from weebill.quantizer.plan import Calibration, Plan, Precision
from weebill.quantizer.running import Runner

Precisions = Mapping[Node, Precision]


class Trial(NamedTuple):
    graph: Graph
    errors: list[OutputError]


class Trials:
    """Builds and runs each choice of precisions, once. `feeds` correct the biases, and `reference` judges."""

    def __init__(self, calibration: Calibration, feeds: Sequence[Feed], reference: Reference) -> None:
        self._calibration, self._feeds, self._reference = calibration, feeds, reference
        self._made: dict[frozenset, Trial] = {}

    def __call__(self, layers: Precisions) -> Trial:
        key = frozenset(layers.items())
        if key not in self._made:
            plan = Plan(self._calibration, layers)
            graph = qdq.build(plan, mean_input_errors(plan, self._feeds))
            if self._calibration.structure.all_integer:
                graph = integers.in_integers(graph)
                results = integers.run_on_floats(graph, self._calibration.structure.graph, self._reference.feeds)
            else:
                results = Runner(graph)(self._reference.feeds)
            self._made[key] = Trial(graph, self._reference.compare(results))
        return self._made[key]


def promote(start: Precisions, ranked: Sequence[Node], suffices: Callable[[Precisions], bool]) -> Precisions:
    """The fewest of the `ranked` layers that must change, and of those the fewest that need float and not int16."""

    def promoted(count: int, floats: int) -> Precisions:
        wide = dict.fromkeys(ranked[:count], Precision.INT16)
        return {**start, **wide, **dict.fromkeys(ranked[:floats], Precision.FLOAT)}

    def passes(count: int, floats: int) -> bool:
        return suffices(promoted(count, floats))

    count = _fewest(len(ranked), lambda count: passes(count, count))
    return promoted(count, _fewest(count, lambda floats: passes(count, floats)))


def _fewest(most: int, passes: Callable[[int], bool]) -> int:
    """A number that passes while the one below does not, or `most`. Small answers take few trials."""
    low, high = 0, 0
    while high < most and not passes(high):
        low, high = high + 1, min(2 * high + 1, most)
    return bisect.bisect_left(range(high), True, lo=low, key=passes) if low < high else high

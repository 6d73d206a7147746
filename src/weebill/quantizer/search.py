"""From a calibration to the model that meets the budget at the least cost, or to the reason why none does."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple, NoReturn

import numpy as np
from rich.progress import Progress

from weebill.ir.graph import Graph, Node
from weebill.quantizer import costs, integers, qdq
from weebill.quantizer.accuracy import Comparison
from weebill.quantizer.bias_correction import mean_input_errors
from weebill.quantizer.budget import Budget
from weebill.quantizer.destination import Destination
from weebill.quantizer.labelled import Labelled
from weebill.quantizer.plan import Calibration, Plan, Precision, Precisions
from weebill.quantizer.promotion import Powers, cheapest_at, promote
from weebill.quantizer.recurrent.loop_matrices import LoopMatrices, with_byte_matrices
from weebill.quantizer.report import LabelledFigure
from weebill.quantizer.running import Outputs, Runner
from weebill.quantizer.sensitivity import NODES_PER_PROBE, affordable_samples, rounded_alone
from weebill.quantizer.splitting import Split
from weebill.quantizer.tables import with_byte_tables
from weebill.support.errors import Error
from weebill.targets import KernelCosts

SMALL_MODEL = 5e6  # multiply-adds. With fewer, the time is mostly overhead that no precision changes
GAIN_FOR_BUDGET = 0.3  # the share of the time that int8 saves which is worth the whole budget, even when that is met
MAX_LABELLED_EXCESS = 1.5  # a figure from labels is too noisy to say by how much the error must fall
MEASURED_SHARE = 0.5  # of the budget's power
INT16_SHARE = 0.25  # of a layer's error power in int8, where it is not measured
LOOP_EXCESS = 0.7  # the most of the budget that the matrices in loops take, before any other layer
MAX_POWER = 1e6  # of one node's error, in budgets


class Outcome(NamedTuple):
    chosen: Precisions
    graph: Graph
    runner: Runner | None
    comparison: Comparison
    labelled: Callable[[], LabelledFigure | None]  # it takes long, so it is found only for a trial that may be the one
    tables: list[str]
    modelled_speedup: float = 1
    loop_layers: Sequence[Node] = ()  # in int8


class Search:
    """`answers` are the float model's outputs for the samples that the split has kept."""

    def __init__(
        self,
        calibration: Calibration,
        narrow: Precision,
        destination: Destination,
        split: Split,
        floats: Runner,
        answers: Sequence[Outputs],
        budget: Budget,
        labelled: Labelled | None,
        bar: Progress,
    ) -> None:
        self._destination = destination
        self._calibration, self._structure, self._narrow = calibration, calibration.structure, narrow
        self._kept, self._answers, self._budget, self._bar = split.kept, answers, budget, bar
        self._checks = split.held_out or split.kept
        self._expected = list(floats(split.held_out)) if split.held_out else answers
        self._labelled = labelled
        self._loop_layers: list[Node] = []
        self._tried: dict[frozenset, Outcome] = {}
        self._start = Plan(calibration, {layer: self._first_precision(layer) for layer in self._structure.layers})
        self._choices = self._start.choices()
        self._input_errors = mean_input_errors(self._start, self._kept)
        needs_mixers = not (self._structure.all_integer or budget.is_unlimited)
        rounded = [node for node, own in self._choices.items() if own[0] != Precision.FLOAT]
        # Each node's error, and the share of the budget's power that it takes.
        self.alone = self._sensitivities(self._start, [x for x in rounded if needs_mixers or x in self._start.layers])
        self._progress = bar.add_task("Checking", total=None)

    def run(self, target: KernelCosts, is_for_speed: bool, with_tables: bool) -> Outcome:
        narrowest = {node: own[0] for node, own in self._choices.items()}
        if self._structure.all_integer:
            ways = ["--activations int16"] * (self._narrow == Precision.INT8 and self._destination.takes_int16)
            return within_budget(self._try(narrowest), self._budget, ways)
        times, powers = costs.times(self._start, target), self._powers()
        loops = LoopMatrices(self._structure.graph, target)
        times.fixed += loops.in_floats
        self._loop_layers = next(filter(self._suit_bytes, loops.candidates(is_for_speed)), [])
        cost, price = costs.sizes(self._start, self._narrow), 0.0
        if is_for_speed and times.in_floats >= SMALL_MODEL:
            if self._has_integers(fastest := cheapest_at(0, times, powers)):
                cost, price = times, GAIN_FOR_BUDGET * (times.in_floats - times.total(fastest))
            elif self._loop_layers:
                cost = times
            else:
                warnings.warn("int8 makes no layer of this model faster on this target, only smaller", stacklevel=3)
        price = price if self._has_integers(cheapest_at(price, cost, powers)) else 0
        first = self._try(cheapest_at(price, cost, powers))
        if self._budget.is_unlimited:
            self._refuse_dead(first)
        for is_cautious in (True, False):
            chosen = promote(cost, powers, price, partial(self._excess_of, is_cautious))
            if self._has_integers(chosen) or self._loop_layers:
                break
        else:
            self._refuse_dead(first)
            ways = ["--optimize memory"] * (cost is times)
            _refuse("no layer can be quantized within the budget. In the cheapest model", first, self._budget, ways)
        outcome = self._try(chosen)
        smaller, tables = with_byte_tables(outcome.graph) if with_tables else (outcome.graph, [])
        if tables and self._excess(with_bytes := self._outcome(chosen, smaller, tables), is_cautious) <= 1:
            outcome = with_bytes
        time = times.total(chosen) - sum(map(loops.savings.__getitem__, self._loop_layers))
        return outcome._replace(modelled_speedup=times.in_floats / time, loop_layers=self._loop_layers)

    def _suit_bytes(self, loop_layers: Sequence[Node]) -> bool:
        trial = self._outcome({}, with_byte_matrices(self._structure.graph, loop_layers), [])
        return self._budget.excess(trial.comparison) <= LOOP_EXCESS

    def _first_precision(self, layer: Node) -> Precision:
        structure = self._structure
        if structure.all_integer:
            return self._narrow
        if structure.is_not_worth_it(layer):
            return Precision.FLOAT
        return Precision.INT16 if structure.is_classifier(layer) else self._narrow

    def _has_integers(self, chosen: Precisions) -> bool:
        return any(chosen[layer] != Precision.FLOAT for layer in self._structure.layers)

    def _sensitivities(self, plan: Plan, nodes: Sequence[Node]) -> dict[Node, tuple[float, float]]:
        """On the samples that show the most, unless state ties them together."""
        budget, is_sequence = self._budget, bool(self._structure.graph.states)
        interests = [0 if is_sequence else -budget.tasks[0].interest(outputs) for outputs in self._answers]
        picked = np.argsort(interests, kind="stable")[: affordable_samples(plan, len(self._choices))]
        input_errors = self._input_errors if plan is self._start else {}
        results = rounded_alone(plan, nodes, [self._kept[index] for index in picked], input_errors)
        found = {}
        for outputs, node in zip(
            self._bar.track(results, len(nodes), description="Rounding layers"), nodes, strict=True
        ):
            comparison = budget.compare((self._answers[index] for index in picked), outputs)
            is_dead = budget.dead_output(comparison) is not None
            error = math.inf if is_dead else max(output.error for output in budget.errors(comparison))
            share = math.inf if is_dead else min(budget.excess(comparison), MAX_POWER) ** 2
            found[node] = error, 0 if budget.is_unlimited else min(share, MAX_POWER)
        return found

    def _powers(self) -> Powers:
        """In int16 a layer keeps the error of its weights. That is measured for the layers that must leave int8."""
        shares = {node: self.alone.get(node, (0, 0))[1] for node in self._choices}
        widened = [layer for layer, own in self._start.layers.items() if own == Precision.INT8]
        worst = sorted((x for x in widened if shares[x] > MEASURED_SHARE), key=shares.__getitem__)[-NODES_PER_PROBE:]
        wide = Plan(self._calibration, {**self._start.layers, **dict.fromkeys(worst, Precision.INT16)})
        measured = self._sensitivities(wide, [layer for layer in widened if layer in worst]) if worst else {}
        powers = {node: {own[0]: shares[node], Precision.FLOAT: 0.0} for node, own in self._choices.items()}
        for layer in widened:
            powers[layer][Precision.INT16] = measured[layer][1] if layer in measured else INT16_SHARE * shares[layer]
        return powers

    def _try(self, chosen: Precisions) -> Outcome:
        if (key := frozenset(chosen.items())) not in self._tried:
            self._bar.advance(self._progress)
            plan = Plan(self._calibration, chosen)
            is_start = all(chosen[node] == own[0] for node, own in self._choices.items())
            graph = qdq.build(plan, self._input_errors if is_start else mean_input_errors(plan, self._kept))
            graph = with_byte_matrices(graph, self._loop_layers) if self._loop_layers else graph
            self._tried[key] = self._outcome(chosen, graph, [])
        return self._tried[key]

    def _outcome(self, chosen: Precisions, graph: Graph, tables: list[str]) -> Outcome:
        source, graph, runner = self._structure.graph, self._destination.finished(graph), None
        if self._destination.has_integer_ends:
            results = integers.run_on_floats(graph, source, self._checks)
        else:
            results = (runner := Runner(graph))(self._checks)
        labelled = cache(lambda: self._labelled.figure(graph, self._budget.max_drop) if self._labelled else None)
        return Outcome(chosen, graph, runner, self._budget.compare(self._expected, results), labelled, tables)

    def _excess_of(self, is_cautious: bool, chosen: Precisions) -> float:
        return self._excess(self._try(chosen), is_cautious)

    def _excess(self, outcome: Outcome, is_cautious: bool) -> float:
        if self._budget.dead_output(outcome.comparison):
            return math.inf
        excess = self._budget.excess(outcome.comparison, is_cautious)
        return excess if excess > 1 else max(excess, min(_labelled_excess(outcome, self._budget), MAX_LABELLED_EXCESS))

    def _refuse_dead(self, outcome: Outcome) -> None:
        if output := self._budget.dead_output(outcome.comparison):
            way = "Set an error budget, so that the layers at fault get more precision"
            raise Error(
                f"quantization killed {len(output.dead)} of the {len(output.channels)} channels of output "
                f"{output.name!r}, the first being {output.dead[0]}: they vary in float, and no longer do. "
                + (way if self._budget.is_unlimited else "Check the data, or keep the model in float")
            )


def within_budget(outcome: Outcome, budget: Budget, ways: list[str]) -> Outcome:
    """For integers alone, with no more precision to give. A channel may be constant, as a rare class's score is."""
    comparison, has_labels = outcome.comparison, budget.max_drop and outcome.labelled()
    excess = _labelled_excess(outcome, budget) if has_labels else budget.excess(comparison, False)
    if max(excess, budget.error_excess(comparison)) > 1:
        cut = "--decoder or --outputs, to stop before parts of different sizes are joined"
        _refuse("in integers alone", outcome, budget, ways + [cut] * budget.joins_unlike_parts(comparison))
    return outcome


def _labelled_excess(outcome: Outcome, budget: Budget) -> float:
    figure = outcome.labelled() if budget.max_drop else None
    return round(figure.drop / figure.max_drop, 9) if figure and figure.max_drop else 0


def _refuse(when: str, outcome: Outcome, budget: Budget, ways: list[str]) -> NoReturn:
    labelled = outcome.labelled() if _labelled_excess(outcome, budget) > 1 else None
    fault, way = budget.shortfall(outcome.comparison, labelled)
    raise Error(f"{when}, {fault}: try {', or '.join([*ways, way])}")

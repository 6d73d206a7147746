"""The steps of quantization with calibration, in order."""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from rich.progress import Progress

from weebill.ir import ops
from weebill.ir.graph import Graph
from weebill.program.options import CompileOptions
from weebill.quantizer.budget import Budget, Limits
from weebill.quantizer.data import Feed, Samples
from weebill.quantizer.equalization import equalize
from weebill.quantizer.integers import with_rounded_ends
from weebill.quantizer.labelled import Labelled
from weebill.quantizer.plan import Calibration, Precision
from weebill.quantizer.recurrent.search import FixedPointSearch
from weebill.quantizer.recurrent.structure import needs_fixed_point
from weebill.quantizer.report import Layer, Report, Sizes
from weebill.quantizer.running import Outputs, Runner
from weebill.quantizer.search import Outcome, Search
from weebill.quantizer.smoothing import smooth
from weebill.quantizer.speed import speed_of
from weebill.quantizer.splitting import Split
from weebill.quantizer.statistics import Statistics
from weebill.quantizer.structure import ModelStructure, content_of, is_transformer
from weebill.quantizer.subject import Subject

FEW_SAMPLES = 16


class Wishes(NamedTuple):
    narrow: Precision
    weight_bits: int
    scales: str
    limits: Limits
    compiling: CompileOptions


class _Found(NamedTuple):
    outcome: Outcome
    layers: list[Layer]
    dynamic_layers: list[str]


class Calibrator:
    def __init__(
        self, subject: Subject, samples: Samples, labelled: Labelled | None, wishes: Wishes, bar: Progress
    ) -> None:
        self._subject, self._samples, self._labelled, self._wishes, self._bar = subject, samples, labelled, wishes, bar
        self._destination = subject.destination
        self._split = Split(samples, subject.graph)
        self._floats = Runner(subject.graph, decode=subject.decode)
        self._answers = list(self._floats(self._split.kept))
        all_integer, shown = self._destination.all_integer, len(subject.source.outputs)
        self._tasks = subject.recognizer.tasks(subject.judged, self._answers, all_integer and not subject.cut)
        drop = labelled.default_drop if labelled else None
        self._budget = Budget(subject.judged, shown, self._tasks, wishes.limits, drop, subject.decode, all_integer)

    def run(self) -> tuple[Graph, Report]:
        feeds = self._bar.track(self._split.calibration(), self._samples.expected or None, description="Calibrating")
        is_wide = self._wishes.narrow == Precision.INT16
        is_recurrent = self._destination.is_firmware and needs_fixed_point(self._subject.graph, is_wide)
        found = self._in_fixed_point(feeds) if is_recurrent else self._in_qdq_form(feeds)
        self._bar.stop()  # its drawing would disturb the timing
        result = self._subject.restored(found.outcome.graph)
        return result, self._report(found, result)

    def _in_fixed_point(self, feeds: Iterable[Feed]) -> _Found:
        search = FixedPointSearch(self._subject.graph, feeds, [self._observe], self._wishes.weight_bits)
        self._warn_of_few()
        checks = self._split.held_out or self._split.kept
        outcome = search.run(self._wishes.narrow, checks, list(self._floats(checks)), self._budget, self._labelled)
        return _Found(outcome, [Layer(x.name, own.name.lower(), None) for x, own in outcome.chosen.items()], [])

    def _in_qdq_form(self, feeds: Iterable[Feed]) -> _Found:
        narrow, bits, scales, _, compiling = self._wishes
        destination, cut = self._destination, self._subject.cut
        smooths = scales == "dynamic" or (not destination.all_integer and is_transformer(self._subject.graph))
        structure = self._balanced(smooths, is_dynamic=smooths and scales != "static" and narrow == Precision.INT8)
        statistics = Statistics(structure, feeds, self._samples.expected or 0, [self._observe])
        calibration = Calibration(structure, statistics, bits, cut.logits() if cut else {})
        self._warn_of_few()
        judging = self._split, self._floats, self._answers, self._budget, self._labelled
        search = Search(calibration, narrow, destination, *judging, self._bar)
        is_for_speed = narrow == Precision.INT8 and bits == 8 and not compiling.saves_memory
        outcome = search.run(compiling.target.costs, is_for_speed, with_tables=smooths)
        chosen = outcome.chosen
        layers = [Layer(x.name, chosen[x].name.lower(), *search.alone.get(x, (None, None))) for x in structure.layers]
        layers += [Layer(x.name, "int8", None) for x in outcome.loop_layers]
        dynamic = [x for x in structure.layers if x in structure.dynamic_layers and chosen[x] == Precision.INT8]
        return _Found(outcome, layers, [x.name for x in (*dynamic, *outcome.loop_layers)])

    def _balanced(self, smooths: bool, is_dynamic: bool) -> ModelStructure:
        """The same floats, from channels whose ranges are more alike."""
        graph, split, all_integer = self._subject.graph, self._split, self._destination.all_integer
        graph = smooth(graph, split.kept, is_dynamic) if smooths else graph
        graph = equalize(graph, split.first, smooths, all_integer)
        graph = with_rounded_ends(graph) if all_integer else graph
        return ModelStructure(graph, all_integer, is_dynamic, split.kept[0], self._destination.is_tflite)

    def _observe(self, outputs: Outputs) -> None:
        decoded = self._subject.decode(outputs)
        for task in self._tasks:
            task.observe(decoded)

    def _warn_of_few(self) -> None:
        if (count := self._split.calibrated + len(self._split.held_out)) < FEW_SAMPLES:
            warnings.warn(f"{count} samples are too few to calibrate well: give 100 or more", stacklevel=2)

    def _report(self, found: _Found, result: Graph) -> Report:
        outcome, split, all_integer = found.outcome, self._split, self._destination.all_integer
        in_float, layers = _float_nodes(self._destination.as_computed(result)), {x.name for x in found.layers}
        if all_integer and in_float:
            first, count = in_float[0], len(in_float)
            message = f"{count} nodes have no integer form and stay in float, such as {first!r}"
            message = message if count > 1 else f"node {first!r} has no integer form and stays in float"
            warnings.warn(message, stacklevel=2)
        return Report(
            split.calibrated,
            len(split.held_out),
            self._samples.skipped,
            self._budget.errors(outcome.comparison),
            found.layers,
            [name for name in in_float if name not in layers],
            self._budget.figure(outcome.comparison),
            outcome.labelled(),
            None if all_integer else speed_of(self._floats, outcome, split.kept[0], self._wishes.compiling.target),
            Sizes(_weight_bytes(self._subject.graph), _weight_bytes(result)),
            found.dynamic_layers,
            outcome.tables,
        )


def _weight_bytes(graph: Graph) -> int:
    """Equal constants are stored once."""
    constants = {x for node in graph.walk() for x in node.inputs}
    return sum({content_of(x.data): x.data.nbytes for x in constants if x.data is not None}.values())


def _float_nodes(graph: Graph) -> list[str]:
    kinds = ops.Quantize | ops.Dequantize
    computing = [node for node in graph.walk() if not node.op.moves_only and not isinstance(node.op, kinds)]
    return list(dict.fromkeys(node.name for node in computing if any(x.dtype.kind == "f" for x in node.inputs)))

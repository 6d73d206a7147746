"""Chooses the two sides, runs them, and names the first node at fault."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from weebill.analysis.comparison import fusion, runtimes, sides, steps, ties
from weebill.analysis.comparison.blame import Examiner
from weebill.analysis.comparison.edits import edited_node
from weebill.analysis.comparison.layers import ComparedLayer, find_layers
from weebill.analysis.comparison.pairing import Pair, check_outputs, not_lined_up, pair_layers
from weebill.analysis.comparison.report import Comparison, LayerDifference
from weebill.analysis.comparison.sides import Arrays, Side
from weebill.analysis.comparison.step_ties import tipped_steps
from weebill.analysis.comparison.subjects import Subject, translated
from weebill.analysis.comparison.verdicts import Tolerance, choose_tolerance
from weebill.analysis.samples import sample_feed
from weebill.formats.importer import ReadOptions
from weebill.support.errors import Error
from weebill.support.files import remembers_inputs

_READING = ("shapes", "constants", "inputs", "outputs", "custom_operators", "network")


@remembers_inputs
def compare(
    a: Any,
    b: Any = None,
    feed: Mapping[str, Any] | None = None,
    *,
    against: str | None = None,
    tolerance: float | None = None,
    **keywords: Any,
) -> Comparison:
    """Compares two models layer by layer, or one with another way of running it.

    a, b       whatever `Session` takes; `a` is the reference, unless `b` is the more precise or the only source
    feed       the inputs, by name; by default seeded noise
    against    for one model: "runtime" (the default, if it is installed), "numpy" or "plain"
    tolerance  the error that a layer may add beyond its rounding; the default suits the models' types
    keywords   those of `compile`; `target`, `optimize` and `precision` apply to the side that is judged
    """
    return Comparer(a, b, against, keywords).run(feed, tolerance)


class Comparer:
    """`side` runs the model that is judged. `door` describes the inputs that `run` takes."""

    def __init__(
        self, a: Any, b: Any, against: str | None, keywords: Mapping[str, Any], side: Side | None = None
    ) -> None:
        for name in keywords.keys() - {*_READING, *sides.TUNING, "preprocess"}:
            raise Error(f"compare takes no {name}: it compares the networks themselves")
        self._options = ReadOptions(**{name: keywords[name] for name in _READING if name in keywords})
        tuning = sides.tuning_of(keywords)
        self.a = Subject(a, self._options)
        self.b = self.a if b is None else Subject(b, self._options)
        if self.b.graph and (not self.a.graph or (self.a.is_quantized and not self.b.is_quantized)):
            self.a, self.b = self.b, self.a
        for name in keywords.keys() - {"shapes"} if not self.a.graph else () if self.b.graph else tuning:
            raise Error(f"{self.b.title} is compiled already, so {name} cannot apply to it")
        self._uses_halves = tuning.get("precision") == "fp16"
        self._subject_side = side or sides.compiled(tuning)
        self._reference_side = self._choose_reference(against, is_elsewhere=side is not None)
        self.door = self.a.entrance(keywords["preprocess"]) if "preprocess" in keywords else self.a.door

    def _choose_reference(self, against: str | None, is_elsewhere: bool) -> Side:
        a = self.a
        if against is None:
            if self.b is not a or is_elsewhere:
                return sides.compiled({})
            can_follow = runtimes.is_installed(a.suffix) and not self._options.inputs
            against = "runtime" if can_follow else "numpy" if a.graph else "plain"
        match against:
            case "runtime":
                if self._options.inputs:
                    raise Error("the model's own runtime cannot start from inner tensors: use --against numpy")
                return runtimes.own_runtime(a.source, a.suffix, self._frozen_inputs(), self._options.network)
            case "numpy":
                return sides.NUMPY
            case "plain":
                return sides.compiled({}, plain=True)
        raise Error(f"against must be runtime, numpy or plain, not {against!r}")

    def _frozen_inputs(self) -> Arrays:
        if not self._options.constants or not self.a.graph:
            return {}
        ports = Subject(self.a.source, replace(self._options, constants={})).door.inputs
        return {name: np.asarray(array, ports[name].dtype) for name, array in self._options.constants.items()}

    def run(
        self,
        feed: Mapping[str, Any] | None,
        tolerance: float | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> Comparison:
        if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
            raise Error(f"the tolerance must be a fraction, such as 0.05, not {tolerance!r}")
        feeds = self._feeds(self._noise() if feed is None else feed)
        first, second = self._observe(*feeds, progress)
        pairs = pair_layers(first, second)
        check_outputs(first, second, pairs)
        progress("Running it as it is deployed")
        deployed = self._subject_side.run(self.b.graph, feeds[1]) if self.b.graph else {}
        pairs = [replace(pair, deployed=deployed.get(pair.b.outputs[0])) if pair.b.outputs else pair for pair in pairs]
        limits = self._tolerance(pairs, tolerance)
        examiner = Examiner(self.a.graph, feeds[0], limits, self.a.channel_axis, same_model=self.a is self.b)
        with np.errstate(all="ignore"):
            examiner.examine(pairs, progress)
            outputs = self._outputs(examiner)
            near_ties = self._excuse_ties(examiner, outputs, feeds[1])
            node, reason = self._blame(examiner, outputs, feeds[1], first, second)
        matched = {pair.a for pair in examiner.rows}
        return Comparison(
            reference=f"{self.a.title} ({self._reference_side.name})",
            subject=f"{self.b.title} ({self._subject_side.name})",
            first_difference=node,
            reason=reason,
            tolerance=limits.added,
            outputs=list(outputs.values()),
            layers=list(examiner.rows.values()),
            unmatched=[layer.names[0] for layer in first if layer not in matched],
            near_ties=near_ties,
        )

    def _noise(self) -> Arrays:
        """Over the range of a quantized input, if only one of the two has one."""
        a, b = ([port.scale for port in subject.door.inputs.values()] for subject in (self.a, self.b))
        knows_range = any(b) and not any(a) and self.door is self.a.door
        return sample_feed(self.b.door if knows_range else self.door, self._options.shapes)

    def _feeds(self, given: Mapping[str, Any]) -> tuple[Arrays, Arrays]:
        a, b = self.a.door, self.b.door
        takes_frames = any(map(b.frame_format, b.inputs)) and self.a.graph
        if takes_frames and self.door is a:
            raise Error(f"{self.b.title} takes photos: give the same --preprocess for {self.a.title}")
        is_for_b = self.door is a and not a.accepts(given) and b.accepts(given) and not takes_frames
        given = (b if is_for_b else self.door).checked(given)
        first = given if self.door is a else dict(zip(a.inputs, self.door.run(given).values(), strict=True))
        try:
            if is_for_b:
                return translated(given, b.inputs, a), given
            return first, given if takes_frames else translated(first, a.inputs, b)
        except Error as error:
            raise not_lined_up(str(error), self._alike_tensors()) from error

    def _alike_tensors(self) -> list[str]:
        ours, theirs = (
            {name: layer.value.shape for layer in find_layers(graph) if layer.value for name in layer.names}
            if graph
            else {}
            for graph in (self.a.graph, self.b.graph)
        )
        return [name for name, shape in ours.items() if theirs.get(name) == shape]

    def _observe(
        self, ours: Arrays, theirs: Arrays, progress: Callable[[str], None]
    ) -> tuple[list[ComparedLayer], ...]:
        progress(f"Running {self.a.title} with {self._reference_side.name}")
        first = self.a.layers(self._reference_side, ours)
        progress(f"Running {self.b.title} with {self._subject_side.name}")
        second = self.b.layers(self._subject_side, theirs)
        if self.b.graph:
            return first, second
        written = self.b.steps(self._subject_side, theirs)
        if self.a.graph:
            inner = steps.like_source(first, self.a.steps(sides.compiled({}), ours), written)
            return first, [*second, *inner]
        inner, counterparts = steps.of_two_files(self.a.steps(self._reference_side, ours), written)
        return sorted(
            [*first, *inner], key=lambda layer: (bool(layer.outputs), not layer.is_input)
        ), second + counterparts

    def _tolerance(self, pairs: list[Pair], given: float | None) -> Tolerance:
        rounded = [pair for pair in pairs if (pair.a.step or pair.b.step) and not pair.a.is_input]
        alike = sum(pair.a.step == pair.b.step for pair in rounded)
        is_lossy = 2 * alike < len(rounded) or bool(self.b.graph and self.a.is_quantized != self.b.is_quantized)
        has_halves = self._uses_halves or any(np.float16 in (p.a.stored.dtype, p.b.stored.dtype) for p in pairs)
        added, total = choose_tolerance(is_lossy, has_halves, bool(rounded) or self.a.is_quantized)
        is_exact = self._reference_side.is_exact and self._subject_side.is_exact and not is_lossy
        if given is None:
            return Tolerance(added, total, is_lossy, is_exact)
        return Tolerance(given, max(total, 3 * given), is_lossy)

    def _outputs(self, examiner: Examiner) -> dict[Pair, LayerDifference]:
        rows = {}
        for pair in (pair for pair in examiner.rows if pair.b.outputs or pair.a.outputs):
            found = pair.found if pair.deployed is None else pair.arranged(pair.b.real(pair.deployed))
            rows[pair] = examiner.output(pair, found)
            rows[pair].tensor = (pair.b.outputs or pair.a.outputs)[0]
        return rows

    def _excuse_ties(self, examiner: Examiner, outputs: dict[Pair, LayerDifference], feed: Arrays) -> list[str]:
        """Clears the faults that are only near ties, and gives the nodes that have them."""
        if self.a.graph:
            return ties.excuse_outputs(examiner, outputs, lambda pairs: self._deployed(pairs, feed))
        nodes, changed = tipped_steps(self.a.program, self.b.program, examiner.rows)
        for pair in changed:
            for row in filter(None, (examiner.rows[pair], outputs.get(pair))):
                row.fault = None
        return nodes if any(row.error > examiner.tolerance.added for row in outputs.values()) else []

    def _deployed(self, pairs: Sequence[Pair], feed: Arrays) -> dict[Pair, np.ndarray]:
        """As real numbers, from a run that asks for these layers alone. The side may leave some out."""
        if not self.b.graph:
            return {}
        inner = [pair for pair in pairs if pair.b.value and pair.b.value.producer]
        arrays = self._subject_side.run(fusion.ending_at(self.b.graph, inner), feed) if inner else {}
        return {pair: pair.arranged(pair.b.real(arrays[pair.b.tensor])) for pair in inner if pair.b.tensor in arrays}

    def _blame(
        self,
        examiner: Examiner,
        outputs: dict[Pair, LayerDifference],
        feed: Arrays,
        first: Sequence[ComparedLayer],
        second: Sequence[ComparedLayer],
    ) -> tuple[str | None, str | None]:
        rows, graph = examiner.rows, self.b.graph
        if pair := examiner.culprit():
            edited = None if examiner.tolerance.is_lossy else edited_node(pair, rows, first, second)
            return edited or rows[pair].node, rows[pair].fault
        bad = next((pair for pair, row in outputs.items() if row.fault), None)
        if bad is None:
            return None, None
        symptom = f"in output {outputs[bad].tensor}, {outputs[bad].fault}"
        if graph and not ties.is_wrong(examiner, bad, bad.found, lambda _: {}):

            def is_wrong_alone(pair: Pair) -> bool:
                found = self._deployed([pair], feed).get(pair)
                return found is not None and ties.is_wrong(examiner, pair, found, lambda x: self._deployed(x, feed))

            culprit = fusion.bisect(bad, list(rows), is_wrong_alone)
            return culprit.a.node, f"it is right alone, but wrong when it is fused with the nodes before it: {symptom}"
        worst = max(rows.values(), key=lambda row: row.added or 0)
        return worst.node, f"no layer is over the tolerance, but their errors add up, and this adds most: {symptom}"

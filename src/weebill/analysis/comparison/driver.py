"""Chooses the two executors, runs them, and names the first node at fault."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weebill.analysis.comparison.blame import Examiner, Run
from weebill.analysis.comparison.differences import LayerDifference
from weebill.analysis.comparison.layers import ComparedLayer, find_layers
from weebill.analysis.comparison.models import ComparedModel, translated
from weebill.analysis.comparison.pairing import Pair, check_outputs, not_lined_up, pair_layers
from weebill.analysis.comparison.report import Comparison
from weebill.analysis.comparison.steps import excuse_steps, like_source, of_two_files
from weebill.analysis.comparison.suspects import bisect, edited_node
from weebill.analysis.comparison.verdicts import MAX_TOTAL, Tolerance
from weebill.execution.executor import Arrays, Executor, OpenExecutor
from weebill.execution.feeds import sample_feed
from weebill.execution.format_runtimes import FormatRuntimeExecutor, has_runtime, shares_random_numbers
from weebill.execution.local import LocalExecutor
from weebill.execution.reference import LOWERING_KEYWORDS, NumpyExecutor
from weebill.formats.importer import ReadOptions
from weebill.ir.graph import Graph, Shape
from weebill.support.errors import Error
from weebill.support.files import remembers_inputs
from weebill.support.sound_notes import STREAM_NOTE

_READING = ("shapes", "constants", "inputs", "outputs", "custom_operators", "network", "state", "max_cache", "last")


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
    """`subject` opens the model that is judged; by default it runs on this processor. With `fixes_sizes`, it is given
    the feed's shapes. `ports` describes the inputs that `run` takes."""

    def __init__(
        self,
        a: Any,
        b: Any,
        against: str | None,
        keywords: Mapping[str, Any],
        subject: OpenExecutor | None = None,
        fixes_sizes: bool = False,
    ) -> None:
        for name in keywords.keys() - {*_READING, *LOWERING_KEYWORDS, "preprocess"}:
            raise Error(f"compare takes no {name}: it compares the networks themselves")
        self._options = ReadOptions(**{name: keywords[name] for name in _READING if name in keywords})
        lowering = {name: keywords[name] for name in LOWERING_KEYWORDS if name in keywords}
        self.a = ComparedModel(a, self._options)
        stream = None if self.a.graph or self._options.network else self.a.ports.metadata.get(STREAM_NOTE)
        if stream and fixes_sizes and b is None:  # firmware holds the stream
            self.a = ComparedModel(a, replace(self._options, network=stream))
        self.b = self.a if b is None else ComparedModel(b, self._options)
        if self.b.graph and (not self.a.graph or (self.a.is_quantized and not self.b.is_quantized)):
            self.a, self.b = self.b, self.a
        if not self.b.graph:
            applying = {"shapes", "network"} if self.a.network or self.b.network else {"shapes"}
            for name in lowering if self.a.graph else keywords.keys() - applying:
                raise Error(f"{self.b.title} is compiled already, so {name} cannot apply to it")
        self._uses_halves = lowering.get("precision") == "fp16"
        self._open_subject: OpenExecutor = partial(subject or LocalExecutor, **lowering)
        self._fixes_sizes = fixes_sizes
        self._open_reference = self._choose_reference(against, has_own_subject=subject is not None)
        self._preprocessor = self.a.preprocessor(keywords["preprocess"]) if "preprocess" in keywords else None
        self.ports = (self._preprocessor or self.a).ports

    def _choose_reference(self, against: str | None, has_own_subject: bool) -> OpenExecutor:
        a = self.a
        if against is None:
            if self.b is not a or has_own_subject:
                return LocalExecutor
            can_follow = has_runtime(a.source) and not self._options.inputs and not self._options.last
            can_follow = can_follow and a.graph is not None and shares_random_numbers(a.source, a.graph)
            against = "runtime" if can_follow else "numpy" if a.graph else "plain"
        match against:
            case "runtime":
                return partial(FormatRuntimeExecutor, a.source, self._options)
            case "numpy":
                return NumpyExecutor
            case "plain":
                return partial(LocalExecutor, plain=True)
        raise Error(f"against must be runtime, numpy or plain, not {against!r}")

    def run(
        self,
        feed: Mapping[str, Any] | None,
        tolerance: float | None = None,
        progress: Callable[[str], None] = lambda _: None,
    ) -> Comparison:
        if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
            raise Error(f"the tolerance must be a fraction, such as 0.05, not {tolerance!r}")
        feeds = self._feeds(self._noise() if feed is None else feed)
        if self._fixes_sizes and self.b.graph:
            shapes = {name: array.shape for name, array in feeds[1].items()}
            self._open_subject = partial(self._open_subject, shapes=shapes)
        progress(f"Running {self.a.title} as the reference")
        reference, first = self.a.observe(self._open_reference, feeds[0])
        progress(f"Running {self.b.title} against {reference.name}")
        subject, second = self.b.observe(self._open_subject, feeds[1])
        if not self.b.graph:
            first, second = self._with_steps(first, second, reference, subject, feeds)
        pairs = pair_layers(first, second)
        check_outputs(first, second, pairs)
        progress("Running it as it is deployed")
        deployed = self._open_subject(self.b.graph).run(feeds[1]) if self.b.graph else {}
        pairs = [replace(pair, deployed=deployed.get(pair.b.outputs[0])) if pair.b.outputs else pair for pair in pairs]
        limits = self._tolerance(pairs, tolerance, reference.is_exact and subject.is_exact)
        examiner = Examiner(self.a.graph, feeds[0], limits, self.a.channel_axis, same_model=self.a is self.b)
        with np.errstate(all="ignore"):
            examiner.examine(pairs, progress)
            outputs = examiner.outputs()
            alone = partial(self._deployed, feeds[1])
            if self.a.graph:
                near_ties = examiner.excuse_ties(outputs, alone)
            else:
                near_ties = excuse_steps(self.a.program, self.b.program, examiner.rows, outputs, limits.added)
            node, reason = self._blame(examiner, outputs, alone, first, second)
        matched = {pair.a for pair in examiner.rows}
        return Comparison(
            reference=f"{self.a.title} ({reference.name})",
            subject=f"{self.b.title} ({subject.name})",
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
        a, b = self.a.ports, self.b.ports
        first, second = (any(port.scale for port in ports.inputs.values()) for ports in (a, b))
        knows_range = second and not first and not self._preprocessor
        return sample_feed(b if knows_range else self.ports, self._options.shapes)

    def _feeds(self, given: Mapping[str, Any]) -> tuple[Arrays, Arrays]:
        a, b, preprocessor = self.a.ports, self.b.ports, self._preprocessor
        takes_frames = (any(map(b.frame_format, b.inputs)) or b.sound) and self.a.graph
        if takes_frames and not preprocessor:
            media = "sound" if b.sound else "photos"
            raise Error(f"{self.b.title} takes {media}: give the same --preprocess for {self.a.title}")
        is_for_b = not preprocessor and not a.accepts(given) and b.accepts(given)
        given = (b if is_for_b else self.ports).checked(given)
        if (sound := self.ports.sound) and sound.longest and preprocessor and len(given[sound.input]) > sound.longest:
            seconds = sound.longest / sound.rate
            warnings.warn(f"one run is compared, which hears only the clip's first {seconds:.3g} s", stacklevel=2)
            given = {**given, sound.input: given[sound.input][: sound.longest]}
        first = dict(zip(a.inputs, preprocessor.run(given).values(), strict=True)) if preprocessor else given
        try:
            if is_for_b:
                return translated(given, b.inputs, a), given
            return first, given if takes_frames else translated(first, a.inputs, b)
        except Error as error:
            raise not_lined_up(str(error), self._alike_tensors()) from error

    def _alike_tensors(self) -> list[str]:
        def shapes(graph: Graph | None) -> dict[str, Shape]:
            layers = find_layers(graph) if graph else []
            return {name: layer.value.shape for layer in layers if layer.value for name in layer.names}

        theirs = shapes(self.b.graph)
        return [name for name, shape in shapes(self.a.graph).items() if theirs.get(name) == shape]

    def _with_steps(
        self,
        first: list[ComparedLayer],
        second: list[ComparedLayer],
        reference: Executor,
        subject: Executor,
        feeds: tuple[Arrays, Arrays],
    ) -> tuple[list[ComparedLayer], list[ComparedLayer]]:
        """Adds the inner layers of a compiled model, which only this machine's runtime shows."""
        if not isinstance(subject, LocalExecutor):
            return first, second
        subject.reset()
        written = subject.step_outputs(feeds[1])
        if self.a.graph:
            twin = LocalExecutor(self.a.graph).step_outputs(feeds[0])
            return first, second + like_source(first, twin, written)
        assert isinstance(reference, LocalExecutor)
        reference.reset()
        inner, counterparts = of_two_files(reference.step_outputs(feeds[0]), written)
        in_order = sorted(first + inner, key=lambda layer: (bool(layer.outputs), not layer.is_input))
        return in_order, second + counterparts

    def _tolerance(self, pairs: list[Pair], given: float | None, both_are_exact: bool) -> Tolerance:
        rounded = [pair for pair in pairs if (pair.a.step or pair.b.step) and not pair.a.is_input]
        alike = sum(pair.a.step == pair.b.step for pair in rounded)
        is_lossy = 2 * alike < len(rounded) or bool(self.b.graph and self.a.is_quantized != self.b.is_quantized)
        has_halves = self._uses_halves or any(np.float16 in (p.a.stored.dtype, p.b.stored.dtype) for p in pairs)
        if is_lossy:
            added, total = 0.1, MAX_TOTAL
        elif has_halves:
            added, total = 0.02, 0.1
        else:
            added, total = (0.01, MAX_TOTAL) if rounded or self.a.is_quantized else (0.001, 0.01)
        if given is None:
            return Tolerance(added, total, is_lossy, both_are_exact and not is_lossy)
        return Tolerance(given, max(total, 3 * given), is_lossy)

    def _deployed(self, feed: Arrays, pairs: list[Pair]) -> dict[Pair, np.ndarray]:
        """As real numbers, from a run that asks for these layers alone. The executor may leave some out."""
        wanted = {pair.b.tensor: pair.b.value for pair in pairs if pair.b.value and pair.b.value.producer}
        if not self.b.graph or not wanted:
            return {}
        arrays = self._open_subject(replace(self.b.graph, outputs=wanted)).run(feed)
        return {pair: pair.arranged(pair.b.real(arrays[pair.b.tensor])) for pair in pairs if pair.b.tensor in arrays}

    def _blame(
        self,
        examiner: Examiner,
        outputs: dict[Pair, LayerDifference],
        alone: Run,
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
        if graph and not examiner.is_wrong(bad, bad.found, lambda _: {}):

            def is_wrong_alone(pair: Pair) -> bool:
                found = alone([pair]).get(pair)
                return found is not None and examiner.is_wrong(pair, found, alone)

            culprit = bisect(bad, list(rows), is_wrong_alone)
            return culprit.a.node, f"it is right alone, but wrong when it is fused with the nodes before it: {symptom}"
        worst = max(rows.values(), key=lambda row: row.added or 0)
        return worst.node, f"no layer is over the tolerance, but their errors add up, and this adds most: {symptom}"

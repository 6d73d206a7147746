"""Parts the samples into those that calibrate and those that judge."""

import itertools
from collections.abc import Iterable, Iterator

from weebill.ir.graph import Graph
from weebill.quantizer.data import Feed, Samples
from weebill.quantizer.sequences import FirstStep, separated, sequence
from weebill.support.errors import Error

KEPT_SAMPLES = 16  # in memory, of each of the calibration and the held-out samples
MAX_FIRST_SAMPLES, FIRST_BYTES = 64, 1 << 26  # the ranges of single channels need more samples
HOLD_OUT_EVERY = 8
HELD_OUT_STEPS = 1000  # of a model with state, whose errors take time to build up


class Split:
    """Reads the samples once. It holds some out, and keeps the first of the others for the steps that need reruns."""

    def __init__(self, samples: Samples, graph: Graph) -> None:
        self.held_out: list[Feed] = []
        self.calibrated = 0
        has_cache = any(state.axis is not None for state in graph.states)
        feeds = self._without_sequences(iter(samples), has_cache) if graph.states else self._without_samples(samples)
        self._rest = self._counted(feeds)
        self.kept = list(itertools.islice(self._rest, KEPT_SAMPLES))
        size = max(map(_bytes, self.kept), default=0)
        more = min(MAX_FIRST_SAMPLES, FIRST_BYTES // max(size, 1)) - KEPT_SAMPLES
        self.first = self.kept + list(itertools.islice(self._rest, max(more, 0)))
        if graph.states and not has_cache:
            self.kept = self.first
        if not self.kept:
            skipped = f" (skipped {len(samples.skipped)}, such as {samples.skipped[0]})" if samples.skipped else ""
            raise Error(f"the calibration data has no samples{skipped}")

    def calibration(self) -> Iterator[Feed]:
        return itertools.chain(self.first, self._rest)

    def _counted(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        for feed in feeds:
            self.calibrated += 1
            yield feed

    def _without_samples(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        for index, feed in enumerate(feeds):
            if index % HOLD_OUT_EVERY == HOLD_OUT_EVERY // 2 and len(self.held_out) < KEPT_SAMPLES:
                self.held_out.append(feed)
            else:
                yield feed

    def _without_sequences(self, feeds: Iterator[Feed], has_cache: bool) -> Iterator[Feed]:
        """Whole sequences are held out of the first steps, or else the end of the only one, which a cache forbids."""
        first = list(itertools.islice(feeds, 1))
        most = min(HOLD_OUT_EVERY * HELD_OUT_STEPS, FIRST_BYTES // max(sum(map(_bytes, first)), 1))
        sequences = separated([*first, *itertools.islice(feeds, max(most, 2 * KEPT_SAMPLES) - 1)])
        following = list(itertools.islice(feeds, 1))
        if len(sequences) == 1 and len(sequences[0]) >= 2 * KEPT_SAMPLES and not has_cache:
            cut = len(sequences[0]) - min(len(sequences[0]) // 4, HELD_OUT_STEPS)
            sequences = [sequences[0][:cut], list(sequence(sequences[0][cut:]))]
        held = range(min(HOLD_OUT_EVERY // 2, max(len(sequences) - 1, 1)), len(sequences), HOLD_OUT_EVERY)
        for index, steps in enumerate(sequences):
            if index in held and len(self.held_out) < HELD_OUT_STEPS:
                self.held_out += steps[:HELD_OUT_STEPS]
                sequences[index] = []
        if following and not sequences[-1]:  # it may go on, and its start is gone
            rest = itertools.chain(following, feeds)
            return itertools.chain(*sequences, itertools.dropwhile(_goes_on, rest) if has_cache else sequence(rest))
        return itertools.chain(*sequences, following, feeds)


def _goes_on(feed: Feed) -> bool:
    return not isinstance(feed, FirstStep)


def _bytes(feed: Feed) -> int:
    return sum(array.nbytes for array in feed.values())

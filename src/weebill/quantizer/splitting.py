"""Parts the samples into those that calibrate and those that judge."""

import itertools
from collections.abc import Iterable, Iterator

from weebill.ir.graph import Graph
from weebill.quantizer.data import Feed, Samples
from weebill.support.errors import Error

KEPT_SAMPLES = 16  # in memory, of each of the calibration and the held-out samples
MAX_FIRST_SAMPLES, FIRST_BYTES = 64, 1 << 26  # the ranges of single channels need more samples
HOLD_OUT_EVERY = 8


class Split:
    """Reads the samples once. It holds some out, and keeps the first of the others for the steps that need reruns."""

    def __init__(self, samples: Samples, graph: Graph) -> None:
        self._states = graph.states
        self.held_out: list[Feed] = []
        self.calibrated = 0
        self._rest = self._without_held_out(samples)
        self.kept = list(itertools.islice(self._rest, KEPT_SAMPLES))
        size = max((sum(array.nbytes for array in feed.values()) for feed in self.kept), default=0)
        more = min(MAX_FIRST_SAMPLES, FIRST_BYTES // max(size, 1)) - KEPT_SAMPLES
        self.first = self.kept + list(itertools.islice(self._rest, max(more, 0)))
        if not self.kept:
            skipped = f" (skipped {len(samples.skipped)}, such as {samples.skipped[0]})" if samples.skipped else ""
            raise Error(f"the calibration data has no samples{skipped}")

    def calibration(self) -> Iterator[Feed]:
        return itertools.chain(self.first, self._rest)

    def _may_hold_out(self, index: int) -> bool:
        """State needs steps that follow each other, and a cache needs them from the start of the sequence."""
        if not self._states:
            return index % HOLD_OUT_EVERY == HOLD_OUT_EVERY // 2
        return index >= 2 * KEPT_SAMPLES and all(state.axis is None for state in self._states)

    def _without_held_out(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        for index, feed in enumerate(feeds):
            if self._may_hold_out(index) and len(self.held_out) < KEPT_SAMPLES:
                self.held_out.append(feed)
            else:
                self.calibrated += 1
                yield feed

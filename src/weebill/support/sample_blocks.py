"""Cuts a stream of samples into the overlapping blocks that its network takes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .sound_notes import EDGES, StreamNotes


class Block(NamedTuple):
    samples: np.ndarray
    end: int | None  # the samples that the stream has had by then, or None if the run only warms up


class SampleBlocks:
    """The same rule as `wb_push_samples` and a firmware's `net_push` follow."""

    def __init__(self, notes: StreamNotes, size: int) -> None:
        self._notes, self._size = notes, size
        self._waiting = np.zeros(notes.lead, np.int16)
        self._latest = np.zeros(0, np.int16)  # to mirror at the end
        self._runs = self._count = 0

    def push(self, samples: np.ndarray) -> Iterator[Block]:
        self._count += len(samples)
        kept = self._notes.after + 1
        self._latest = np.concatenate([self._latest, samples[-kept:]])[-kept:]
        return self._cut(samples)

    def finish(self) -> Iterator[Block]:
        """Pads the end as a whole clip's is, until each of the clip's windows has been part of an answer."""
        notes, count = self._notes, self._count
        end = self._size - notes.lead + notes.warmup * notes.step
        end += max(0, (count - notes.slack - end) // notes.step + 1) * notes.step
        if not 0 < count < end:
            return iter(())
        zeros = max(count, min(notes.length, end), end - notes.after - notes.spare) - count
        clip = np.pad(np.pad(self._latest, (0, zeros)), (0, notes.after), EDGES[notes.edges])  # type: ignore[call-overload]
        return self._cut(np.pad(clip, (0, notes.spare))[len(self._latest) :][: end - count])

    def of_clip(self, pieces: Iterable[np.ndarray]) -> Iterator[Block]:
        for piece in pieces:
            yield from self.push(piece)
        yield from self.finish()

    def _cut(self, samples: np.ndarray) -> Iterator[Block]:
        self._waiting = np.concatenate([self._waiting, samples])
        notes = self._notes
        while len(self._waiting) >= self._size:
            block, self._waiting = self._waiting[: self._size], self._waiting[notes.step :]
            end = min(self._size - notes.lead + self._runs * notes.step, self._count)
            self._runs += 1
            yield Block(block, end if self._runs > notes.warmup else None)

"""The schedule of depth-first execution: how far each layer has come at each moment, and the rows that it must keep.

It knows only heights and receptive fields. The runtime unrolls it into strips, and firmware runs it as a loop.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from weebill.program.memory.receptive_field import ReceptiveField

# Progress counts fractions of a row, so that a tall tensor moves on evenly while a short one waits for its next row.
_ROW = 256
_NEVER = 1 << 40


class RowInput(NamedTuple):
    """`path` leads from a layer's rows, through any views, to those of `source`, with the height after each field."""

    source: Hashable
    path: list[tuple[ReceptiveField, int]]

    @property
    def axis(self) -> int | None:
        return self.path[-1][0].axis if self.path else None


class Progress(NamedTuple):
    """In rows of one layer's result, at the end of each moment."""

    done: np.ndarray
    kept: np.ndarray  # the last of those, which a reader has yet to use


class _RowLayer(NamedTuple):
    height: int
    inputs: Sequence[RowInput]
    progress: Progress


class RowLoop:
    """Layers are added from the last to the first. In each moment they run from the first to the last.

    It is worked out for several counts of strips at once, whose moments follow each other. A layer that sets the pace
    moves on by one strip a moment. It starts late, so that the layers before it can gain their lead a strip at a time.
    """

    def __init__(self, counts: Sequence[int]) -> None:
        self.moments = np.concatenate([np.arange(-count, count + 1) for count in counts])
        self._counts = np.repeat(counts, 2 * np.array(counts) + 1)
        self.firsts = np.flatnonzero(self.moments == -self._counts)
        self._layers: dict[Hashable, _RowLayer] = {}
        self._wanted: dict[Hashable, np.ndarray] = {}
        self._unread: dict[Hashable, np.ndarray] = {}

    def before(self, rows: np.ndarray) -> np.ndarray:
        """The same at the start of each moment."""
        earlier = np.empty_like(rows)
        earlier[1:] = rows[:-1]
        earlier[self.firsts] = 0
        return earlier

    def is_read(self, result: Hashable) -> bool:
        return result in self._wanted

    def prepend(
        self, result: Hashable, height: int, inputs: Sequence[RowInput], sets_pace: bool, granule: int = 1
    ) -> Progress:
        """Unless it sets the pace, a layer computes only what its readers need, in multiples of `granule` rows."""
        progress = self._wanted.get(result, -_NEVER)
        if sets_pace:
            even = self.moments * height * _ROW // self._counts
            progress = np.maximum(progress, np.where(self._counts <= height, even // _ROW * _ROW, even))
        if granule > 1:
            progress = -(-(progress // _ROW) // granule) * granule * _ROW
        done = np.maximum(progress // _ROW, 0)
        for source, path in inputs:
            self._ask(source, path, np.asarray(progress), np.where(done == height, _NEVER, done))
        kept = np.maximum(done - self._unread.get(result, _NEVER), 0)
        self._layers[result] = _RowLayer(height, inputs, Progress(done, kept))
        return self._layers[result].progress

    def hastened(self, result: Hashable) -> np.ndarray:
        """A layer's rows done, if each comes as soon as its inputs are there and its line buffer has room.

        A strided shortcut then lets go of its input before the longer branch has caught up. No line buffer grows.
        """
        height, inputs, (done, kept) = self._layers[result]
        first_kept = self.before(done - kept)
        possible = first_kept + (done - first_kept).max()
        for source, path in inputs:
            needed = np.arange(1, height + 1)
            for field, rows in path:
                needed = np.minimum(field.stop(needed), rows)
            there = self._layers[source].progress.done
            possible = np.minimum(possible, np.searchsorted(needed, there, side="right"))
        return np.maximum(done, possible) if inputs else done

    def _ask(
        self, source: Hashable, path: list[tuple[ReceptiveField, int]], progress: np.ndarray, unread: np.ndarray
    ) -> None:
        for field, height in path:
            if field.divisor > 1:
                progress = field.stop(progress // _ROW) * _ROW
            else:
                progress = progress * field.stride + field.last * _ROW
            progress = np.minimum(np.maximum(progress, -_NEVER), height * _ROW)
            unread = np.maximum(field.start(np.minimum(unread, _NEVER)), 0)
            unread[unread >= height] = _NEVER
        self._wanted[source] = np.maximum(self._wanted.get(source, progress), progress)
        self._unread[source] = np.minimum(self._unread.get(source, unread), unread)

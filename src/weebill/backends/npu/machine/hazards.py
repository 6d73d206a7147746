"""Finds, to the byte, the accesses that no chain of waits puts in order. Lucky timing hides none."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from weebill.backends.npu.isa import Engine, MemoryView, Space, Work
from weebill.backends.npu.machine.timeline import Clock


@functools.lru_cache(1 << 14)
def _bytes_of(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, list[int], list[int]]:
    """The offset of a view's lowest byte, and the shape and strides that reach all of its bytes from there."""
    lowest = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True) if stride < 0)
    sizes, steps = [itemsize], [1]
    for stride, size in sorted(zip(map(abs, strides), shape, strict=True)):
        if stride == sizes[0] * steps[0]:
            sizes[0] *= size
        elif stride and size > 1:
            sizes.insert(0, size)
            steps.insert(0, stride)
    return lowest, sizes, steps


def extent(view: MemoryView) -> tuple[int, int]:
    """Its lowest address, and one past its highest."""
    lowest, sizes, steps = _bytes_of(view.shape, view.strides, view.itemsize)
    start = view.address + lowest
    return start, start + 1 + sum((size - 1) * step for size, step in zip(sizes, steps, strict=True))


class Marks:
    """A number for each byte of the memories that can be written."""

    def __init__(self, sizes: Mapping[Space, int], dtype: type = np.int32) -> None:
        self._sizes, self._dtype = sizes, np.dtype(dtype)
        self.arrays: dict[Space, np.ndarray] = {}

    def under(self, view: MemoryView) -> np.ndarray:
        if view.space not in self.arrays:
            self.arrays[view.space] = np.zeros(self._sizes[view.space], self._dtype)
        lowest, sizes, steps = _bytes_of(view.shape, view.strides, view.itemsize)
        unit, array = self._dtype.itemsize, self.arrays[view.space]
        return np.ndarray(sizes, self._dtype, array.data, (view.address + lowest) * unit, [s * unit for s in steps])


def accesses(work: Work, sizes: Mapping[Space, int]) -> Iterator[tuple[MemoryView, bool]]:
    """Each view with whether it is written, reads first. Constants, which lie past `sizes`, are left out."""
    yield from ((view, False) for view in work.reads if view.address < sizes[view.space])
    yield from ((view, True) for view in work.writes)


class Hazard(NamedTuple):
    kind: str
    view: MemoryView
    engine: Engine
    count: int  # type: ignore[assignment]  # the other instruction's number in its queue, from 1


class History:
    """For each engine and byte, the last instruction that wrote it, and the last that touched it."""

    def __init__(self, sizes: Mapping[Space, int]) -> None:
        self._sizes = sizes
        self._marks: dict[Engine, tuple[Marks, Marks]] = {}
        self._latest: dict[tuple[Engine, Space], int] = {}

    def hazards(self, work: Work, clock: Clock) -> Iterator[Hazard]:
        for view, writes in accesses(work, self._sizes):
            for engine, (written, touched) in self._marks.items():
                if engine == work.engine or self._latest.get((engine, view.space), 0) <= clock[engine]:
                    continue
                if not writes and view.space not in written.arrays:
                    continue
                count = int((touched if writes else written).under(view).max())
                if count > clock[engine]:
                    before = "write" if not writes or written.under(view).max() == count else "read"
                    yield Hazard(f"{'write' if writes else 'read'} after {before}", view, engine, count)

    def record(self, work: Work, count: int) -> None:
        if work.engine not in self._marks:
            self._marks[work.engine] = Marks(self._sizes), Marks(self._sizes)
        written, touched = self._marks[work.engine]
        for view, writes in accesses(work, self._sizes):
            self._latest[work.engine, view.space] = count
            touched.under(view).fill(count)
            if writes:
                written.under(view).fill(count)

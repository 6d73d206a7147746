"""Tensors as views of buffers that have no address yet."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from weebill.backends.npu.isa import ELEMENTS, MemoryView, Space
from weebill.program.tables import Place
from weebill.program.views import Buffer, View

Sizes = tuple[int, ...]


@dataclass(eq=False)
class NpuBuffer(Buffer):
    size: int
    shared: bool = False  # with the host, so it must be in DRAM
    space: Space = "dram"
    address: int = 0

    @property
    def may_stay_on_chip(self) -> bool:
        return self.data is None and not self.shared


class NpuTensor(View):
    """A view whose sizes are all fixed."""

    buffer: NpuBuffer
    shape: Sizes
    strides: Sizes
    offset: int

    @staticmethod
    def dense(dtype: np.dtype, shape: Sizes, data: np.ndarray | None = None) -> NpuTensor:
        buffer = NpuBuffer(Place.ARENA if data is None else Place.WEIGHTS, math.prod(shape) * dtype.itemsize, data)
        return NpuTensor(buffer, dtype, (math.prod(shape),), (1,)).as_shape(*shape)

    @staticmethod
    def constant(array: np.ndarray) -> NpuTensor:
        return NpuTensor.dense(array.dtype, array.shape, np.ascontiguousarray(array))

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def view(self) -> MemoryView:
        """In bytes, once the buffer is placed."""
        buffer, item = self.buffer, self.dtype.itemsize
        strides = tuple(stride * item for stride in self.strides)
        return MemoryView(buffer.space, ELEMENTS[self.dtype], buffer.address + self.offset * item, self.shape, strides)

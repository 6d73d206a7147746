"""Tensors as strided views of buffers that have no address yet."""

import math
from dataclasses import dataclass, replace

import numpy as np

from weebill.backends.npu.isa import ELEMENTS, MemoryView, Space, dense_strides

Sizes = tuple[int, ...]


@dataclass(eq=False)
class NpuBuffer:
    size: int
    data: np.ndarray | None = None  # a constant's, contiguous
    shared: bool = False  # with the host, so it must be in DRAM
    space: Space = "dram"
    address: int = 0

    @property
    def may_stay_on_chip(self) -> bool:
        return self.data is None and not self.shared


@dataclass(frozen=True)
class NpuTensor:
    """Strides are in bytes. That of an axis of size 1 is always 0, so equal views are equal tensors."""

    buffer: NpuBuffer
    dtype: np.dtype
    offset: int
    shape: Sizes
    strides: Sizes

    def __post_init__(self) -> None:
        strides = tuple(stride * (size > 1) for size, stride in zip(self.shape, self.strides, strict=True))
        object.__setattr__(self, "strides", strides)

    @classmethod
    def new(cls, dtype: np.dtype, shape: Sizes) -> "NpuTensor":
        return cls(NpuBuffer(math.prod(shape) * dtype.itemsize), dtype, 0, shape, dense_strides(shape, dtype.itemsize))

    @classmethod
    def constant(cls, array: np.ndarray) -> "NpuTensor":
        tensor = cls.new(array.dtype, array.shape)
        tensor.buffer.data = np.ascontiguousarray(array)
        return tensor

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        return self == replace(self, strides=dense_strides(self.shape, self.dtype.itemsize))

    @property
    def array(self) -> np.ndarray:
        """A constant's elements."""
        assert self.buffer.data is not None
        return np.ndarray(self.shape, self.dtype, self.buffer.data.data, self.offset, self.strides)

    @property
    def view(self) -> MemoryView:
        """Once the buffer is placed."""
        buffer = self.buffer
        return MemoryView(buffer.space, ELEMENTS[self.dtype], buffer.address + self.offset, self.shape, self.strides)

    def sliced(self, axis: int, start: int, count: int, step: int = 1) -> "NpuTensor":
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return NpuTensor(
            self.buffer, self.dtype, self.offset + start * self.strides[axis], tuple(shape), tuple(strides)
        )

    def transposed(self, order: Sizes) -> "NpuTensor":
        return replace(self, shape=tuple(self.shape[a] for a in order), strides=tuple(self.strides[a] for a in order))

    def expanded(self, shape: Sizes) -> "NpuTensor":
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def reshaped(self, shape: Sizes) -> "NpuTensor | None":
        """None if that takes a copy."""
        axes = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        strides, left, stride = [], 1, 0
        for size in reversed(shape):
            if left == 1 and size > 1:
                left, stride = axes.pop()
            while left % size:
                outer, outer_stride = axes.pop()
                if outer_stride != left * stride:
                    return None
                left *= outer
            strides.append(stride)
            left, stride = left // size, stride * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def split(self, shape: Sizes) -> "NpuTensor":
        """A reshape that joins no axes, which never takes a copy."""
        tensor = self.reshaped(shape)
        assert tensor
        return tensor

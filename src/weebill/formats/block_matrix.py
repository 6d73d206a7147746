"""A matrix of quantized weights, however a source stores it, as the operands of BlockDense and BlockGather."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from weebill.ir.graph import Value
from weebill.ir.ops import BlockDense, BlockGather, Dequantize
from weebill.ir.ops.blocks import BLOCK_STEP, packed_nibbles
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BYTES, FLOAT16, FLOAT32, UINT8

MIN_WEIGHTS = 1 << 14  # a smaller matrix saves too little


class BlockMatrix(NamedTuple):
    """The fields are those of BlockWeights, except that scales and zero points need only broadcast to their grid."""

    bits: int
    depth: int
    block: int
    codes: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray

    def dense(self, b: Builder, x: Value, bias: Value | None = None, quantizes_input: bool = False) -> Value:
        """`x @ matrix.T + bias`, with any bias that broadcasts."""
        inner = b.constant(np.zeros(len(self.codes), FLOAT32))
        if bias and bias.data is not None and bias.type == inner.type:
            inner, bias = bias, None
        y = b.add(BlockDense(self.bits, self.depth, self.block, quantizes_input), x, *self.operands(b), inner)
        return b.map("add", y, bias) if bias else y

    def rows(self, b: Builder, indices: Value) -> Value:
        return b.add(BlockGather(self.bits, self.depth, self.block), *self.operands(b), indices)

    def operands(self, b: Builder) -> list[Value]:
        grid = len(self.codes), -(-self.depth // self.block)
        scales, zeros = self.scales, self.zeros
        floats = [scales] if zeros.dtype == UINT8 else [scales, zeros]
        dtype = FLOAT16 if all(map(_is_half, floats)) else FLOAT32
        scales, zeros = scales.astype(dtype, copy=False), zeros if zeros.dtype == UINT8 else zeros.astype(dtype)
        return [b.constant(self.codes), *(b.constant(_once_if_equal(x, grid)) for x in (scales, zeros))]


class Blocked(NamedTuple):
    """Integers of any rank. `scales` and `zeros` have that rank too, and an element for each `block` of them."""

    codes: np.ndarray
    scales: np.ndarray
    zeros: np.ndarray
    block: tuple[int, ...]

    @staticmethod
    def of(codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray) -> Blocked:
        """From scales and zero points that broadcast against the codes."""
        scales, zeros, _ = np.broadcast_arrays(scales, zeros, np.empty([1] * codes.ndim))
        block = tuple(size if count == 1 else 1 for size, count in zip(codes.shape, scales.shape, strict=True))
        return Blocked(codes, scales, zeros, block)

    @property
    def bits(self) -> int:
        """4 if that holds them."""
        low, high = min(self.codes.min(), self.zeros.min()), max(self.codes.max(), self.zeros.max())
        return 4 if (low >= -8 and high < 8) or (low >= 0 and high < 16) else 8

    def matrix(self) -> BlockMatrix | None:
        """None unless it is a matrix whose blocks the operators can take."""
        if self.codes.ndim != 2 or self.codes.dtype not in BYTES or not self.codes.size:
            return None
        (rows, depth), (height, block) = self.codes.shape, self.block
        if block % BLOCK_STEP and block < depth:
            return None
        bits = self.bits
        offset = np.uint8(2 ** (bits - 1) if min(self.codes.min(), self.zeros.min()) < 0 else 0)
        codes, zeros = (np.add(x.view(UINT8), offset, order="C") for x in (self.codes, self.zeros))  # it wraps
        scales, zeros = (x if len(x) == 1 else x.repeat(height, 0)[:rows] for x in (self.scales, zeros))
        return BlockMatrix(bits, depth, min(block, depth), packed_nibbles(codes) if bits == 4 else codes, scales, zeros)

    def dequantized(self, b: Builder) -> Value:
        """As nodes, from which a pass gets the blocks back. Each axis becomes two: the blocks, and what is in one."""
        sizes = [
            (-(-size // block), min(block, size)) for size, block in zip(self.codes.shape, self.block, strict=True)
        ]
        whole = [count * block for count, block in sizes]
        missing = [(0, full - size) for full, size in zip(whole, self.codes.shape, strict=True)]
        codes = np.pad(self.codes, missing) if np.any(missing) else self.codes
        split, grid = [n for pair in sizes for n in pair], [count for count, _ in sizes]
        scales, zeros = (
            np.broadcast_to(x, grid).reshape([n for count in grid for n in (count, 1)])
            for x in (self.scales.astype(FLOAT32), self.zeros.astype(codes.dtype))
        )
        y = b.reshape(b.add(Dequantize(), *map(b.constant, (codes.reshape(split), scales, zeros))), whole)
        for axis, size in enumerate(self.codes.shape):
            y = b.slice(y, axis, 0, size)
        return y


def _is_half(numbers: np.ndarray) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(numbers, numbers.astype(FLOAT16))


def _once_if_equal(numbers: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    first = numbers.flat[:1].reshape(1, 1)
    return first if (numbers == first).all() else np.ascontiguousarray(np.broadcast_to(numbers, grid))

"""Weights that stay small: 4-bit or 8-bit codes with a scale for each block of a row, or 16-bit floats."""

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value
from weebill.ir.ops.dtypes import FLOAT16, FLOAT32, INT32, INT64, UINT8, UINT16
from weebill.ir.ops.indexing import in_range

BLOCK_STEP = 16  # a block is a multiple of this, or a whole row
CHUNK_ELEMENTS = 1 << 22  # weights become floats only this many at a time


class BlockWeights(Op):
    """The base of operators on a matrix [rows, depth] that three constants give as `(codes - zeros) * scales`.

    codes   uint8 [rows, bytes], unsigned. Of two 4-bit codes the first is the low one. Bytes past the depth are unused.
            With 16 bits they are [rows, depth]: float16, or uint16 for bfloat16. The scale is then 1, and the zero 0.
    scales  float32 or float16, [rows, blocks] or [1, 1]. The last block of a row may be short.
    zeros   uint8 or the scales' type, [rows, blocks] or [1, 1].
    """

    bits: int
    depth: int
    block: int
    folds_on_import = False

    @property
    def blocks(self) -> int:
        return -(-self.depth // self.block)

    def check_weights(self, check: Conditions, codes: Value, scales: Value, zeros: Value) -> None:
        check.require(self.bits in (4, 8, 16), f"its codes cannot have {self.bits} bits (supported: 4, 8, 16)")
        check.require(self.depth > 0 and self.block > 0, "the depth and the block size must be positive")
        is_regular = self.block % BLOCK_STEP == 0 or self.block >= self.depth
        check.require(is_regular, f"a block must be a multiple of {BLOCK_STEP} or a whole row, not {self.block}")
        is_constant = all(x.data is not None and x.rank == 2 for x in (codes, scales, zeros))
        check.require(is_constant, "the codes, scales and zero points must be constants of rank 2")
        assert codes.data is not None
        check.require(codes.dtype in ((FLOAT16, UINT16) if self.bits == 16 else (UINT8,)), "the codes' type is wrong")
        holds = len(codes.data) > 0 and codes.data[0].nbytes * 8 >= self.depth * self.bits
        check.require(holds, f"the codes must have rows of {self.depth} weights of {self.bits} bits")
        check.require(scales.dtype in (FLOAT32, FLOAT16), "the scales must be float32 or float16")
        check.require(zeros.dtype in (UINT8, scales.dtype), "the zero points must be uint8, or of the scales' type")
        grid = codes.shape[0], self.blocks
        check.require({scales.shape, zeros.shape} <= {grid, (1, 1)}, f"scales and zero points must be {list(grid)}")
        is_unscaled = (scales.scalar, zeros.scalar) == (1, 0)
        check.require(self.bits < 16 or is_unscaled, "16-bit weights need a scale of 1 and a zero point of 0")

    def dequantized(
        self, codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray, rows: slice | np.ndarray = slice(None)
    ) -> np.ndarray:
        """Some rows of the matrix, in float32."""
        grid = len(codes), self.blocks

        def spread(by_block: np.ndarray) -> np.ndarray:
            chosen = np.broadcast_to(by_block, grid)[rows].astype(FLOAT32)
            return chosen.repeat(min(self.block, self.depth), -1)[..., : self.depth]

        return (unpacked(codes[rows], self.bits)[..., : self.depth].astype(FLOAT32) - spread(zeros)) * spread(scales)


class BlockDense(BlockWeights):
    """(x, codes, scales, zeros, bias): a dense layer on the last axis, in float32. Each row of weights is an output.

    With `quantizes_input`, x is first rounded to int8 in the same blocks, as onnxruntime does at accuracy level 4.
    """

    quantizes_input: bool = False

    def infer(self, check: Conditions, x: Value, codes: Value, scales: Value, zeros: Value, bias: Value) -> TensorType:
        self.check_weights(check, codes, scales, zeros)
        check.require(x.dtype == bias.dtype == FLOAT32 and x.rank >= 1, "the input and the bias must be float32")
        check.require(self.bits < 16 or not self.quantizes_input, "16-bit weights are multiplied in floats")
        check.same(x.shape[-1], self.depth, "the input's and the weights' depth")
        is_one_each = bias.data is not None and bias.shape == codes.shape[:1]
        check.require(is_one_each, f"the bias must be a constant of {codes.shape[0]} elements")
        return TensorType(FLOAT32, (*x.shape[:-1], codes.shape[0]))

    def evaluate(
        self, x: np.ndarray, codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray, bias: np.ndarray
    ) -> np.ndarray:
        x = self._rounded(x) if self.quantizes_input else x
        parts = [x @ self.dequantized(codes, scales, zeros, rows).T for rows in row_chunks(len(codes), self.depth)]
        return np.concatenate(parts, -1) + bias

    def _rounded(self, x: np.ndarray) -> np.ndarray:
        """The largest magnitude of each block becomes 127. A block with NaN or infinity becomes NaN."""
        block = min(self.block, self.depth)
        largest = np.maximum.reduceat(np.abs(x), range(0, self.depth, block), -1).repeat(block, -1)[..., : self.depth]
        factor = np.minimum(127 / largest, np.finfo(FLOAT32).max)
        return np.rint(x * factor) * (largest / 127)


class BlockGather(BlockWeights):
    """(codes, scales, zeros, indices): the matrix's rows at these indices, in float32. They count as Gather's do."""

    def infer(self, check: Conditions, codes: Value, scales: Value, zeros: Value, indices: Value) -> TensorType:
        self.check_weights(check, codes, scales, zeros)
        check.require(indices.dtype in (INT32, INT64), "indices must be int32 or int64")
        return TensorType(FLOAT32, (*indices.shape, self.depth))

    def evaluate(self, codes: np.ndarray, scales: np.ndarray, zeros: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return self.dequantized(codes, scales, zeros, in_range(indices, len(codes)))


def row_chunks(rows: int, depth: int, multiple: int = 1) -> list[slice]:
    """Ranges of rows that are each small enough to widen."""
    step = max(CHUNK_ELEMENTS // depth // multiple, 1) * multiple
    return [slice(first, min(first + step, rows)) for first in range(0, rows, step)]


def unpacked(codes: np.ndarray, bits: int) -> np.ndarray:
    """An element for each weight."""
    if codes.dtype == UINT16:
        return (codes.astype(np.uint32) << 16).view(FLOAT32)
    if bits > 4:
        return codes
    return np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], 2 * codes.shape[-1])


def packed_nibbles(codes: np.ndarray) -> np.ndarray:
    """Codes from 0 to 15, two in each byte."""
    packed, second = codes[..., ::2].astype(UINT8), codes[..., 1::2].astype(UINT8)
    packed[..., : second.shape[-1]] |= second << 4
    return packed

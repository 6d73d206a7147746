"""onnxruntime's operators on weights that are quantized in blocks. Their codes stay packed."""

import numpy as np

from weebill.formats.block_matrix import Blocked, BlockMatrix
from weebill.formats.onnx import linear
from weebill.formats.onnx.files import sub_byte_limits, type_name
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Gather
from weebill.ir.ops.blocks import BLOCK_STEP, packed_nibbles, unpacked
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import BYTES, FLOAT32, UINT8
from weebill.support.errors import UnsupportedError

INT8_ACCURACY = 4  # the accuracy_level that lets the input be rounded


@converts("com.microsoft.MatMulNBits")
def _matmul_n_bits(b: Builder, n: OnnxNode) -> Value:
    if n.get("weight_prepacked", 0):
        raise UnsupportedError("weight_prepacked (supported: weights in their plain order)")
    (bits, block), rows, depth = _bits_and_block(b, n), n.get("N"), n.get("K")
    grid = rows, -(-depth // block)
    stored = n.array("weights", 1)
    b.check.require(stored.dtype == UINT8, "its weights must be uint8")
    if not stored.size:  # a projection that is left out, such as an adapter's
        return b.expand(n.optional(5) or b.constant(0, FLOAT32), (*n[0].shape[:-1], rows))
    stored, scales = stored.reshape(rows, grid[1] * block * bits // 8), n.array("scales", 2).reshape(grid)
    matrix = _matrix(stored, bits, depth, block, scales, _zero_points(n, bits, grid))
    if n.optional(4):
        return _in_groups(b, n, matrix)
    # onnxruntime multiplies in floats if the zero points are floats.
    quantizes_input = n.get("accuracy_level", 0) == INT8_ACCURACY and matrix.zeros.dtype == UINT8
    return matrix.dense(b, n[0], n.optional(5), quantizes_input)


def _in_groups(b: Builder, n: OnnxNode, matrix: BlockMatrix) -> Value:
    """GPTQ's activation order names each column's block. If the blocks are of one size, sorting makes them ordinary."""
    x, depth, blocks = n[0], matrix.depth, matrix.scales.shape[1]
    codes, groups = unpacked(matrix.codes, matrix.bits)[:, :depth], n.array("g_idx", 4)[:depth]
    fits = groups.shape == (depth,) and ((groups >= 0) & (groups < blocks)).all()
    b.check.require(fits, f"its g_idx must have {depth} numbers from 0 to {blocks - 1}")
    b.check.same(x.shape[-1], depth, "the input's and the weights' depth")
    order, columns = np.argsort(groups, kind="stable"), np.arange(depth)
    if not np.array_equal(groups[order], columns // matrix.block):
        zeros = np.broadcast_to(matrix.zeros, matrix.scales.shape)
        weights = (codes.astype(FLOAT32) - zeros[:, groups]) * matrix.scales[:, groups]
        return linear.dense(b, x, b.constant(weights), n.optional(5))
    if not np.array_equal(order, columns):
        x, codes = b.add(Gather(x.rank - 1), x, b.constant(order)), codes.take(order, 1)
        matrix = matrix._replace(codes=packed_nibbles(codes) if matrix.bits == 4 else codes)
    return matrix.dense(b, x, n.optional(5))


@converts("com.microsoft.GatherBlockQuantized")
def _gather_block_quantized(b: Builder, n: OnnxNode) -> Value:
    """An index that is out of range gives zeros."""
    data, (bits, block) = n.array("data", 0), _bits_and_block(b, n)
    if data.dtype not in BYTES:
        raise UnsupportedError(f"a table of {type_name(n.source_type(0)).lower()} (supported: int4, uint4, uint8)")
    axis, across = b.axis(n.get("gather_axis", 0), data.ndim), b.axis(n.get("quantize_axis", 1), data.ndim)
    size, scales, given = data.shape[axis], n.array("scales", 2), Term(b, n[1])
    indices = given.clip(-size, size - 1).value
    is_packed = not sub_byte_limits(n.source_type(0))
    zeros = _zero_points(n, bits, scales.shape) if is_packed else n.array("zero points", 3, 0)
    shape = (*data.shape[:-1], data.shape[-1] * 8 // bits) if is_packed else data.shape
    blocks = tuple(block if index == across else 1 for index in range(data.ndim))
    grid = tuple(map(dims.ceil_divide, shape, blocks))
    b.check.require(scales.shape == grid, f"its scales must have the shape {list(grid)}")
    if is_packed and (data.ndim, axis, across) == (2, 0, 1):
        rows = _matrix(data, bits, shape[1], block, scales, zeros).rows(b, indices)
    else:
        table = Blocked(_fields(data, bits) if is_packed else data, scales, zeros, blocks)
        rows = b.add(Gather(axis), table.dequantized(b), indices)
    is_inside = given.map("equal", indices).reshape((*indices.shape, *[1] * (data.ndim - 1 - axis)))
    return Term(b, rows).where(is_inside, 0).value


def _bits_and_block(b: Builder, n: OnnxNode) -> tuple[int, int]:
    bits, block = n.get("bits", 4), n.get("block_size", 128)
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"{bits} bits (supported: 2, 4, 8)")
    b.check.require(block > 0 and block % BLOCK_STEP == 0, f"its block_size must be a multiple of {BLOCK_STEP}")
    return bits, block


def _zero_points(n: OnnxNode, bits: int, grid: tuple[int, ...]) -> np.ndarray:
    """Each row of packed ones starts in a byte of its own."""
    if not n.optional(3):
        return np.full([1] * len(grid), 2 ** (bits - 1), UINT8)
    zeros: np.ndarray = n.array("zero points", 3).reshape(*grid[:-1], -1)
    return (_fields(zeros, bits)[..., : grid[-1]] if zeros.dtype == UINT8 else zeros).reshape(grid)


def _matrix(
    stored: np.ndarray, bits: int, depth: int, block: int, scales: np.ndarray, zeros: np.ndarray
) -> BlockMatrix:
    """There are no kernels for 2 bits, which are widened to 4."""
    codes = packed_nibbles(_fields(stored, bits)) if bits == 2 else stored
    return BlockMatrix(max(bits, 4), depth, block, codes, scales, zeros)


def _fields(stored: np.ndarray, bits: int) -> np.ndarray:
    """A byte for each code. The first is in the lowest bits."""
    fields = (stored[..., None] >> np.arange(0, 8, bits, dtype=UINT8)) & (2**bits - 1)
    return fields.reshape(*stored.shape[:-1], -1)

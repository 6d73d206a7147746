"""Rounds a matrix to 4-bit or 8-bit codes, with a scale for each block of a row and no zero point."""

import numpy as np

from weebill.formats.block_matrix import BlockMatrix
from weebill.ir.ops.blocks import packed_nibbles
from weebill.ir.ops.dtypes import FLOAT16, FLOAT32, UINT8

CHUNK_WEIGHTS = 1 << 16  # the search stays in the cache
# How far beyond the lowest code a block's largest weight is put, in steps. With 8 bits a search gains next to nothing.
OVERSHOOTS = {4: (0, -1, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1), 8: (0,)}
HALF_SCALES = 2.0**-18, 2.0**15  # between these, float16 holds a scale well enough


def round_in_blocks(weights: np.ndarray, bits: int, block: int) -> tuple[BlockMatrix, float]:
    """The matrix, and the root mean square of its error over that of the weights."""
    rows, depth = weights.shape
    block, zero, step = min(block, depth), 2 ** (bits - 1), max(CHUNK_WEIGHTS // depth, 1)
    chunks = [slice(first, first + step) for first in range(0, rows, step)]
    scales = np.concatenate([_best_scales(_by_block(weights[chunk], block), bits) for chunk in chunks])
    sizes = np.abs(scales[scales != 0])
    if ((sizes >= HALF_SCALES[0]) & (sizes <= HALF_SCALES[1])).all():
        scales = scales.astype(FLOAT16).astype(FLOAT32)
    scales, parts, noise, power = scales.reshape(rows, -1), [], 0.0, 0.0
    for chunk in chunks:
        blocks, own = _by_block(weights[chunk], block), scales[chunk].ravel()
        steps = _nearest(blocks / np.where(own == 0, 1, own), zero)
        noise += np.square(blocks - steps * own, dtype=np.float64).sum()
        power += np.square(blocks, dtype=np.float64).sum()
        codes = (steps + zero).astype(UINT8).T.reshape(len(scales[chunk]), -1)
        parts.append(packed_nibbles(codes) if bits == 4 else codes)
    matrix = BlockMatrix(bits, depth, block, np.concatenate(parts), scales, np.full((1, 1), zero, UINT8))
    return matrix, float(np.sqrt(noise / (power or 1)))


def _by_block(weights: np.ndarray, block: int) -> np.ndarray:
    """A column for each block, so that NumPy works along long rows."""
    padded = np.pad(weights, [(0, 0), (0, -weights.shape[1] % block)])
    return np.ascontiguousarray(padded.reshape(-1, block).T)


def _nearest(steps: np.ndarray, zero: int) -> np.ndarray:
    return np.clip(np.rint(steps, out=steps), -zero, zero - 1, out=steps)


def _best_scales(blocks: np.ndarray, bits: int) -> np.ndarray:
    """Each trial rounds the blocks, and fits their scales to those codes by least squares.

    Large weights count for more: with the plain squared error the search clips them, and a language model gains
    nothing from it. A scale's sign puts the largest weight on the negative side, which has one more code.
    """
    zero, low, high = 2 ** (bits - 1), blocks.min(0), blocks.max(0)
    unit = np.where(high > -low, -high, -low)
    unit_blocks = blocks / np.where(unit == 0, 1, unit)
    importance = np.square(unit_blocks)
    importance += importance.mean(0)
    best_scale, best_gain = np.zeros((2, blocks.shape[1]), FLOAT32)
    for overshoot in OVERSHOOTS[bits]:
        steps = _nearest(unit_blocks * (zero + overshoot), zero)
        weighted = steps * importance
        product, power = (np.einsum("ij,ij->j", weighted, other) for other in (unit_blocks, steps))
        scale = product / np.maximum(power, 1)
        gain = scale * product  # what it takes off the squared error
        best_scale, best_gain = np.where(gain > best_gain, scale, best_scale), np.maximum(gain, best_gain)
    return best_scale * unit

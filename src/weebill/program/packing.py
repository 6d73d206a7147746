"""Puts weights in the layouts that the kernels read. Weights come as [outputs, height, width, inputs]."""

import numpy as np

from weebill.ir.ops.linear import signed_sums
from weebill.program.operations import PANEL, Layout
from weebill.program.winograd_matrices import TRANSFORMS

ELEMENT_TYPES: dict[Layout, np.dtype] = {
    Layout.FLOAT32: np.dtype(np.float32),
    Layout.FLOAT16: np.dtype(np.float16),
    Layout.INT16: np.dtype(np.int16),
    Layout.INT8: np.dtype(np.int8),
    Layout.NONSATURATING_INT8: np.dtype(np.int8),
    Layout.INT8_K8: np.dtype(np.int8),
}


def panels(weights: np.ndarray, dtype: np.dtype, word_bytes: int = 4) -> np.ndarray:
    """[groups, outputs, segments, depth] to [groups][panels][segments][words][16][elements of a word]."""
    groups, outputs, segments, depth = weights.shape
    in_word = 1 if dtype.kind == "f" else word_bytes // dtype.itemsize
    panel_count, words = -(-outputs // PANEL), -(-depth // in_word)
    padded = np.zeros((groups, panel_count * PANEL, segments, words * in_word), dtype)
    padded[:, :outputs, :, :depth] = weights
    split = padded.reshape(groups, panel_count, PANEL, segments, words, in_word)
    return np.ascontiguousarray(split.transpose(0, 1, 3, 4, 2, 5))


def direct(weights: np.ndarray, groups: int, joins_rows: bool, layout: Layout) -> np.ndarray:
    outputs, height, width, inputs = weights.shape
    segments, depth = (height, width * inputs) if joins_rows else (height * width, inputs)
    word_bytes = 8 if layout == Layout.INT8_K8 else 4
    return panels(weights.reshape(groups, outputs // groups, segments, depth), ELEMENT_TYPES[layout], word_bytes)


def pairs_are_small(packed: np.ndarray) -> bool:
    """Whether two neighbouring int8 weights, times any two unsigned bytes, always fit int16."""
    pairs = packed.reshape(-1, 2).astype(np.int16)
    return bool(np.abs(pairs[:, 0] + pairs[:, 1]).max(initial=0) <= 128)


def winograd(weights: np.ndarray, tile: int) -> np.ndarray:
    """Floats are divided by the transforms' factor here. Integers keep it, and the runtime divides exactly."""
    transforms = TRANSFORMS[tile]
    is_float = weights.dtype.kind == "f"
    matrix = np.array(transforms.weights, np.float64) / (transforms.divisor if is_float else 1)
    # Positions go column by column, as the runtime's transforms leave them.
    both = np.einsum("ry,cx->cryx", matrix, matrix).reshape((tile + 2) ** 2, 9)
    transformed = both @ weights.reshape(len(weights), 9, -1).astype(np.float64)
    return panels(transformed[None], weights.dtype if is_float else ELEMENT_TYPES[Layout.INT16])


def winograd_is_exact(weights: np.ndarray, tile: int) -> bool:
    """Whether the transformed weights fit int16, and the sums survive the bits that the division shifts out."""
    transforms = TRANSFORMS[tile]
    growth = max(sum(map(abs, row)) for row in transforms.weights) ** 2
    lost_bits = 2 * ((transforms.divisor & -transforms.divisor).bit_length() - 1)
    largest = int(np.abs(weights.astype(np.int32)).max())
    return largest * growth < 1 << 15 and 255 * one_sided_sum(weights) < 1 << (31 - lost_bits)


def one_sided_sum(weights: np.ndarray) -> int:
    """The largest sum, for one output, of its positive weights or of the sizes of its negative ones."""
    return int(max(np.abs(side).max(initial=0) for side in signed_sums(weights)))


def by_channel(rows: np.ndarray) -> np.ndarray:
    """Kernels read a value for each channel in whole panels, from any channel on."""
    return np.pad(rows, ((0, 0), (0, PANEL - 1)))

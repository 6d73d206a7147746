"""Logical weights, [outputs, height, width, inputs], to the panels that the micro-kernels read, and back."""

import numpy as np

from weebill.backends.cpu.winograd import Tiling
from weebill.program.weight_formats import PANEL, WeightFormat

WeightShape = tuple[int, ...]


def pack_direct(
    weights: np.ndarray, groups: int, joins_rows: bool, format: WeightFormat, offset: int = 0
) -> np.ndarray:
    packed = _to_panels(weights.reshape(_segmented(weights.shape, groups, joins_rows)), format)
    # Both this and the cast to bytes before it wrap, so what fits a byte at the end is exact.
    return packed - np.int16(offset).astype(packed.dtype) if offset else packed


def byte_offset(weights: np.ndarray) -> int | None:
    """What to take from integer weights, and from 0, so that all fit int8. That undoes a zero point of uint8."""
    least, most = int(weights.min(initial=0)) + 128, int(weights.max(initial=0)) - 127
    return None if most > least else min(max(most, 0), least)


def unpack_direct(
    packed: np.ndarray, shape: WeightShape, groups: int, joins_rows: bool, format: WeightFormat
) -> np.ndarray:
    return _from_panels(packed, _segmented(shape, groups, joins_rows), format).reshape(shape)


def pack_winograd(weights: np.ndarray, tiling: Tiling, format: WeightFormat) -> np.ndarray:
    return _to_panels(tiling.transformed(weights)[None], format)


def unpack_winograd(packed: np.ndarray, shape: WeightShape, tiling: Tiling, format: WeightFormat) -> np.ndarray:
    return tiling.restored(_from_panels(packed, (1, shape[0], tiling.weights, shape[3]), format)[0])


def largest_pair_sum(weights: np.ndarray, joins_rows: bool) -> int:
    """In size, of the pairs that a segment falls into."""
    segments = weights.reshape(_segmented(weights.shape, 1, joins_rows))
    sums, second = segments[..., ::2].astype(np.int16), segments[..., 1::2]
    sums[..., : second.shape[-1]] += second
    return int(np.abs(sums).max(initial=0))


def _segmented(shape: WeightShape, groups: int, joins_rows: bool) -> WeightShape:
    """[groups, outputs of a group, segments, depth]"""
    outputs, height, width, inputs = shape
    segments, depth = (height, width * inputs) if joins_rows else (height * width, inputs)
    return groups, outputs // groups, segments, depth


def _to_panels(weights: np.ndarray, format: WeightFormat) -> np.ndarray:
    """[groups, outputs, segments, depth] to [groups][panels][segments][steps][16][elements of a step]."""
    groups, outputs, segments, depth = weights.shape
    panels, steps = -(-outputs // PANEL), -(-depth // format.step)
    missing = [(0, 0), (0, panels * PANEL - outputs), (0, 0), (0, steps * format.step - depth)]
    padded = np.pad(weights, missing) if np.any(missing) else weights
    split = padded.reshape(groups, panels, PANEL, segments, steps, format.step)
    return split.transpose(0, 1, 3, 4, 2, 5).astype(format.element.name.lower(), "C")


def _from_panels(packed: np.ndarray, shape: WeightShape, format: WeightFormat) -> np.ndarray:
    groups, outputs, segments, depth = shape
    panels, steps = -(-outputs // PANEL), -(-depth // format.step)
    split = packed.reshape(groups, panels, segments, steps, PANEL, format.step).transpose(0, 1, 4, 2, 3, 5)
    return split.reshape(groups, panels * PANEL, segments, steps * format.step)[:, :outputs, :, :depth]

"""Chooses between direct convolution and Winograd's, by a model of their time."""

import numpy as np

from weebill.program import packing
from weebill.program.operations import PANEL
from weebill.program.options import CompileOptions

MIN_INPUTS = 16
# For each transformed element, in the time of one float32 multiply-add with AVX2.
INPUT_TRANSFORM = 5.0
OUTPUT_TRANSFORM = 6.0


def winograd_tile(weights: np.ndarray, batch: int, height: int, width: int, options: CompileOptions) -> int | None:
    """For a 3x3 convolution of stride 1 with this output: 2, 4, or None if direct is faster."""
    times = estimated_times(weights, batch, height, width, options)
    return min(times, key=times.__getitem__)


def estimated_times(
    weights: np.ndarray, batch: int, height: int, width: int, options: CompileOptions
) -> dict[int | None, float]:
    """By tile, for those that the layer can take."""
    outputs, inputs = len(weights), weights.shape[3]
    is_float = weights.dtype.kind == "f"
    if options.saves_memory or inputs < MIN_INPUTS or (not is_float and inputs % 2):
        return {None: 0}
    padded = -(-outputs // PANEL) * PANEL

    def time(arithmetic: float, weight_bytes: int) -> float:
        """Weights stream in during the arithmetic, but not quite for free."""
        shorter, longer = sorted((arithmetic, options.target.costs.weight_byte_time * weight_bytes))
        return longer + 0.25 * shorter

    products = 9 * inputs * padded
    rate = 4 / weights.itemsize if is_float else options.target.costs.int8_rate
    times: dict[int | None, float] = {None: time(batch * height * width * products / rate, products * weights.itemsize)}
    for tile in (2, 4):
        if is_float or packing.winograd_is_exact(weights, tile):
            positions, tiles = (tile + 2) ** 2, batch * -(-height // tile) * -(-width // tile)
            element_bytes, rate = (
                (weights.itemsize, 4 / weights.itemsize) if is_float else (2, options.target.costs.int16_rate)
            )
            transforms = inputs * INPUT_TRANSFORM * element_bytes / 4 + padded * OUTPUT_TRANSFORM
            arithmetic = tiles * positions * (inputs * padded / rate + transforms)
            times[tile] = time(arithmetic, positions * inputs * padded * element_bytes)
    return times

"""Estimates a convolution's time from its arithmetic and from the weights that it streams. The unit is the time of one
float32 multiply-add, and the rates are the target's."""

from dataclasses import dataclass

import numpy as np

from weebill.backends.cpu.winograd import Tiling
from weebill.program.weight_formats import FORMATS, PANEL, Layout
from weebill.targets import NEON_DOT, KernelCosts

# About what the runtime multiplies by each panel in turn.
BLOCK_PIXELS, BLOCK_TILES = 96, 32
UNHIDDEN_SHARE = 0.25  # weights stream in during the arithmetic, but not quite for free
WINOGRAD_HANDICAP = 1.04  # its weights are larger, so it should win clearly
# Rough ratios of time.
PLAIN_C = 10.0  # to a vector kernel
WITHOUT_BYTE_PRODUCTS = 1.25  # of int8 weights, to weights that are stored as int16


def product_rate(layout: Layout, costs: KernelCosts) -> float:
    """Multiply-adds in the time of one in float32, by the target's best micro-kernel for the format."""
    dot_rate = NEON_DOT.int8_rate if costs.has_matrix_products else costs.int8_rate
    return {
        Layout.FLOAT32: 1,
        Layout.FLOAT16: 2,
        Layout.INT16: costs.int16_rate,
        Layout.INT8: dot_rate if costs.has_byte_products else costs.int16_rate / WITHOUT_BYTE_PRODUCTS,
        Layout.NONSATURATING_INT8: dot_rate,
        Layout.INT8_K8: costs.int8_rate if costs.has_matrix_products else costs.int8_rate / PLAIN_C,
    }[layout]


@dataclass(frozen=True)
class LayerCost:
    batch: int
    height: int
    width: int
    taps: int
    inputs: int
    outputs: int
    weight_type: np.dtype

    def direct_time(self, layout: Layout, costs: KernelCosts) -> float:
        size, rate = FORMATS[layout].bits // 8, product_rate(layout, costs)
        pixels, weights = self.height * self.width, self.taps * self.inputs * self._padded_outputs
        return self._with_traffic(pixels * weights / rate, weights * size, pixels / BLOCK_PIXELS, costs)

    def winograd_time(self, tiling: Tiling, costs: KernelCosts) -> float:
        is_float = self.weight_type.kind == "f"
        size = self.weight_type.itemsize if is_float else 2
        rate, sum_size = (4 / size, size) if is_float else (costs.int16_rate, 4)
        tiles = -(-self.height // tiling.down.tile) * -(-self.width // tiling.across.tile)
        products = self.inputs * self._padded_outputs
        transforms = costs.transform_time * (self.inputs * size + self._padded_outputs * sum_size) / 4
        arithmetic = tiles * tiling.positions * (products / rate + transforms)
        weight_bytes = tiling.weights * products * size
        download = costs.added_byte_time * (weight_bytes - self.taps * products * size)
        return WINOGRAD_HANDICAP * self._with_traffic(arithmetic, weight_bytes, tiles / BLOCK_TILES, costs) + download

    @property
    def _padded_outputs(self) -> int:
        return -(-self.outputs // PANEL) * PANEL

    def _with_traffic(self, arithmetic: float, weight_bytes: int, blocks: float, costs: KernelCosts) -> float:
        """Weights come from memory once, or for each block if the cache cannot keep them."""
        reads = self.batch * max(round(blocks), 1) if weight_bytes > costs.cache_bytes else 1
        shorter, longer = sorted((self.batch * arithmetic, reads * weight_bytes * costs.weight_byte_time))
        return longer + UNHIDDEN_SHARE * shorter

"""Convolutions of bytes in C, for cores with no SIMD. runtime/firmware/paired_sums.h has the product."""

from collections.abc import Callable

import numpy as np

from weebill.backends.firmware.c_text import loop, plus
from weebill.backends.firmware.layers.epilogue import EpilogueWriter
from weebill.backends.firmware.layers.parameters import bias_of
from weebill.backends.firmware.layers.windows import MAX_UNROLLED, SlidingWindow
from weebill.backends.firmware.unit import LayerFunction
from weebill.ir.ops.dtypes import BYTES, INT8, INT32
from weebill.program.operations import Convolution
from weebill.program.tables import Place

PIXELS, CHANNELS = 2, 4


def suits(layer: LayerFunction, op: Convolution, epilogue: EpilogueWriter, weights: np.ndarray | None) -> bool:
    has_bytes = weights is not None and weights.dtype == INT8 and op.input.dtype in BYTES and not epilogue.is_wide
    has_bias = op.epilogue.bias is not None and op.epilogue.bias.buffer.place == Place.WEIGHTS
    return layer.unit.kernels == "paired" and has_bytes and has_bias


def product(
    layer: LayerFunction, op: Convolution, epilogue: EpilogueWriter, weights: np.ndarray | None, step: int, count: int
) -> tuple[int, Callable[[str, int], str]] | None:
    """As `fast_convolution.product`."""
    if weights is None or not suits(layer, op, epilogue, weights) or count < PIXELS or len(weights) < CHANNELS:
        return None
    channels, depth, flip = len(weights), weights[0].size, 128 * (op.input.dtype == INT8)
    matrix = weights.reshape(channels, depth)
    padded = np.pad(matrix, ((0, -channels % CHANNELS), (0, -depth % 4))).view(np.uint8) ^ 128
    tiles = padded.reshape(-1, CHANNELS, padded.shape[1]).transpose(0, 2, 1)
    name = layer.constant("weights", tiles, f"[{len(tiles)} tiles][{tiles.shape[1]} inputs][4 outputs], plus 128")
    bias = (bias_of(op) - flip * matrix.sum(1, dtype=np.int64)).astype(INT32)
    pairs, sums = layer.scratch("pairs", INT32, padded.shape[1]), layer.scratch("sums", INT32, PIXELS * len(padded))
    layer.kernel_name = "paired"

    def compute(source: str, pixels: int) -> str:
        inputs = (f"(const uint8_t *){plus((source, 1), (pixel, step))}" for pixel in (0, pixels - 1))
        scratch = f"(paired_word *){pairs}, (paired_word *){sums}"
        call = f"paired_sums({', '.join(inputs)}, {depth}, {flip}, {name}, {channels}, {scratch});"
        total = f"(uint32_t){sums}[2 * c + p] + (uint32_t){layer.number('bias', bias, 'c')}"
        return f"{call}\n{loop('c', channels, loop('p', pixels, epilogue.store(total, 'p', 'c'), unrolled=True))}"

    return PIXELS, compute


def depthwise(
    layer: LayerFunction, op: Convolution, epilogue: EpilogueWriter, weights: np.ndarray, slide: SlidingWindow
) -> Callable[[int], str] | None:
    """As `fast_convolution.depthwise`. A channel goes along the row, so its weights and its scale are loaded once."""
    (channels, taps, inputs), x, window = weights.shape, slide.input, op.window
    is_simple = inputs == 1 and channels == x.shape[3] and op.input.has_unit_stride and x.strides[2] > 0
    if not suits(layer, op, epilogue, weights) or not is_simple or taps > MAX_UNROLLED or len(slide.inner) < PIXELS:
        return None
    name = layer.constant("weights", weights, f"[{channels} outputs][{taps} taps]")
    layer.kernel_name = "paired"

    def run(pixels: int) -> str:
        if pixels == 1:
            factors = [f"taps[{tap}][c] * {name}[c * {taps} + {tap}]" for tap in range(taps)]
            return loop(
                "c", channels, epilogue.store(epilogue.biased(f"(uint32_t)({' + '.join(factors)})", "c"), 0, "c")
            )
        places = [
            f"row{i}[{plus(('p', window.stride_x * x.strides[2]), (j, window.dilation_x * x.strides[2]))}]"
            for i in range(window.height)
            for j in range(window.width)
        ]
        total = f"bias + (uint32_t)({' + '.join(f'{place} * w{tap}' for tap, place in enumerate(places))})"
        channel = f"""
            const {x.type} {", ".join(f"*row{i} = taps[{i * window.width}] + c" for i in range(window.height))};
            const int32_t {", ".join(f"w{tap} = {name}[c * {taps} + {tap}]" for tap in range(taps))};
            const uint32_t bias = {epilogue.biased("0", "c")};
            {loop("p", pixels, epilogue.store(total, "p", "c"))}"""
        return loop("c", channels, channel)

    return run

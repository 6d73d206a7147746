"""Calls of the generated kernels, and the order in which each wants its constants."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from weebill.backends.firmware.c_text import loop, plus
from weebill.backends.firmware.kernels import cortex_dsp, helium
from weebill.backends.firmware.kernels.cortex_m import Product, Taps
from weebill.backends.firmware.layers.epilogue import EpilogueWriter
from weebill.backends.firmware.layers.parameters import Integers, integers_of
from weebill.backends.firmware.layers.windows import SlidingWindow
from weebill.backends.firmware.memory.row_accesses import TILE_PIXELS
from weebill.backends.firmware.unit import LayerFunction
from weebill.ir.ops.dtypes import BYTES, INT8, INT16, INT32
from weebill.program.operations import Convolution

MAX_TAPS = 64
MAX_WIDENED = 1024
_PRODUCT = "const void *x, void *output, const void *weights, const void *scales, void *scratch"
_DEPTHWISE = "const void *taps, void *output, int pixels, const void *weights, const void *scales"

Packed = tuple[np.ndarray, str]


def _suits(layer: LayerFunction, epilogue: EpilogueWriter) -> bool:
    return layer.unit.kernels in ("dsp", "helium") and not epilogue.is_float and not epilogue.is_wide


def product(
    layer: LayerFunction, op: Convolution, epilogue: EpilogueWriter, weights: np.ndarray | None, step: int, count: int
) -> tuple[int, Callable[[str, int], str]] | None:
    """The pixels of a tile, and the C for some that lie `step` elements apart. None if plain C must do it."""
    if weights is None or not _suits(layer, epilogue) or step < 0:
        return None
    family = helium if layer.unit.kernels == "helium" else cortex_dsp
    channels = len(weights)
    numbers = integers_of(op, weights, may_round=channels % family.CHANNELS == 0)
    strides = step * op.input.dtype.itemsize, epilogue.pixel_stride
    kernel = Product(
        1, weights[0].size, channels, op.input.dtype.name, weights.dtype.name, *strides, numbers.kernel_epilogue
    )
    if family is helium:
        tile, (packed, scales) = helium.PIXELS, _for_helium(kernel, numbers)
    else:
        tile = min(TILE_PIXELS, 1 + cortex_dsp.MAX_OFFSET // max(*strides, 1))
        # Widening a lone pixel is not worth its RAM if few channels use it, or if it is long.
        is_lone = min(tile, count) == 1 and op.input.dtype in BYTES and (channels <= 4 or kernel.depth > MAX_WIDENED)
        kernel = replace(kernel, shares_products=_may_share(numbers), widens=not is_lone)
        packed, scales = _for_dsp(kernel, numbers)
    tile, layer.kernel_name = min(tile, count), layer.unit.kernels
    constants = f"{layer.constant('weights', *packed)}, {layer.constant('scales', *scales)}"
    widened = tile * -(-kernel.depth // 4) * 4
    scratch = layer.scratch("widened", INT16, widened) if family is cortex_dsp and kernel.widens else "NULL"
    lanes = family.CHANNELS
    target = "out" if numbers.kernel_epilogue else layer.scratch("sums", INT32, tile * -(-channels // lanes) * lanes)

    def compute(source: str, pixels: int) -> str:
        lines = family.product(replace(kernel, pixels=pixels))
        name = layer.unit.kernel(f"product_{pixels}x{kernel.depth}x{channels}", _PRODUCT, lines)
        call = f"{name}({source}, {target}, {constants}, {scratch});"
        if numbers.kernel_epilogue:
            return f"{call}\n{_look_up(epilogue, pixels)}"
        total = f"sums[{plus((f'c / {lanes}', pixels * lanes), ('p', lanes), (f'c % {lanes}', 1))}]"
        return f"{call}\n{loop('c', channels, loop('p', pixels, epilogue.store(total, 'p', 'c')))}"

    return tile, compute


def _look_up(epilogue: EpilogueWriter, pixels: int) -> str:
    if not epilogue.steps.table:
        return ""
    element = epilogue.element("out", "p", "c")
    return loop("p", pixels, loop("c", epilogue.channels, f"{element} = {epilogue.looked_up(element)};", unrolled=True))


def _tiles(array: np.ndarray, *sizes: int) -> np.ndarray:
    """Each axis is padded with zeros, and split in two."""
    padded = np.pad(array, [(0, -length % size) for length, size in zip(array.shape, sizes, strict=True)])
    return padded.reshape([n for length, size in zip(padded.shape, sizes, strict=True) for n in (length // size, size)])


def _words(*parts: np.ndarray) -> np.ndarray:
    """Each part has a row for each tile."""
    return np.concatenate([part.reshape(len(part), -1) for part in parts], 1).astype(np.int32)


def _may_share(numbers: Integers) -> bool:
    """The second channel's sum must survive its eight bits of shift, and the joined weights must fit a halfword."""
    return (
        numbers.weights.dtype == np.int8
        and numbers.reach[1::2].max(initial=0) < 1 << 23
        and (numbers.weights[1::2].min(initial=0) > -128)
    )


def _dsp_scales(numbers: Integers) -> np.ndarray:
    """[channels, 3]"""
    assert numbers.kernel_epilogue and numbers.shifts is not None
    offsets = (
        2 * (numbers.kernel_epilogue.zero - cortex_dsp.origin(numbers.kernel_epilogue)) + 1 << numbers.shifts
    ) >> 1
    return np.stack([np.asarray(numbers.multipliers), offsets, numbers.shifts], 1)


def _for_dsp(kernel: Product, numbers: Integers) -> tuple[Packed, Packed]:
    tiles = _tiles(numbers.weights.reshape(kernel.channels, -1), cortex_dsp.CHANNELS, cortex_dsp.DEPTH)
    depths = [0, 1, 2, 3] if kernel.input_type == "int16" else [0, 2, 1, 3]
    weights, bias = tiles[..., depths].transpose(0, 2, 3, 1).copy(), _tiles(numbers.bias, cortex_dsp.CHANNELS)
    order = f"[{len(weights)} pairs][{weights.shape[1]} rounds][inputs {', '.join(map(str, depths))}][2 outputs]"
    if kernel.shares_products:
        weights[..., 1] -= weights[..., 0] < 0
        bias[:, 1] = 256 * bias[:, 1] + bias[:, 0]
        order += ", a halfword being 256 times the second plus the first"
    elif kernel.weight_type == "int16":
        weights = weights.reshape(len(weights), -1, 2, 2).swapaxes(2, 3)
        order = f"[{len(weights)} pairs][{weights.shape[1]} half rounds][2 outputs][2 inputs]"
    if not numbers.kernel_epilogue:
        return (weights, order), (_words(bias), "the biases")
    scales = _words(bias, _dsp_scales(numbers).reshape(len(bias), -1))
    return (weights, order), (scales, f"[{len(bias)} pairs][2 biases, then multiplier, offset and shift of each]")


def _for_helium(kernel: Product, numbers: Integers) -> tuple[Packed, Packed]:
    depth, lanes = helium.depth(kernel.input_type, kernel.weight_type), helium.CHANNELS
    weights = _tiles(numbers.weights.reshape(kernel.channels, -1), lanes, depth).transpose(0, 2, 1, 3)
    packed = weights, f"[{len(weights)} tiles][{weights.shape[1]} steps][{lanes} outputs][{depth} inputs]"
    if not numbers.kernel_epilogue:
        return packed, (_words(_tiles(numbers.bias, lanes)), "the biases")
    rows = numbers.bias, np.asarray(numbers.multipliers), -np.asarray(numbers.shifts)
    order = f"[{len(weights)} tiles][biases, multipliers, left shifts][{lanes}]"
    return packed, (_words(*(_tiles(row, lanes) for row in rows)), order)


def depthwise(
    layer: LayerFunction, op: Convolution, epilogue: EpilogueWriter, weights: np.ndarray, slide: SlidingWindow
) -> Callable[[int], str] | None:
    """The C for a run of pixels from `taps` to `out`. None if plain C must do it."""
    x, (channels, taps, inputs) = slide.input, weights.shape
    fits = x.dtype in BYTES and x.strides[3] == 1 and x.strides[2] >= 0 and (channels, inputs) == (x.shape[3], 1)
    if not _suits(layer, epilogue) or not fits or taps > MAX_TAPS or channels % cortex_dsp.LANES:
        return None
    numbers = integers_of(op, weights)
    if not numbers.kernel_epilogue or np.abs(weights, dtype=np.int32).max() >= 1 << 14:
        return None
    strides = x.strides[2] * op.window.stride_x, epilogue.pixel_stride
    kernel = Taps(taps, channels, x.dtype.name, weights.dtype.name, *strides, numbers.kernel_epilogue)
    if layer.unit.kernels == "helium" and channels % helium.LANES == 0:
        takes_bytes = x.dtype == weights.dtype == INT8 and weights.min() > -128 and channels % helium.BYTE_LANES == 0
        lanes = helium.BYTE_LANES if takes_bytes else helium.LANES
        layer.kernel_name, lines = "helium", helium.depthwise(kernel, lanes)
        packed, scales = _taps_for_helium(numbers, lanes)
    else:
        layer.kernel_name, lines, (packed, scales) = "dsp", cortex_dsp.depthwise(kernel), _taps_for_dsp(numbers)
    name = layer.unit.kernel(f"depthwise_{taps}x{channels}", _DEPTHWISE, lines)
    constants = f"{layer.constant('weights', *packed)}, {layer.constant('scales', *scales)}"
    return lambda pixels: f"{name}(taps, out, {pixels}, {constants});\n{_look_up(epilogue, pixels)}"


def _taps_for_dsp(numbers: Integers) -> tuple[Packed, Packed]:
    lanes, taps = cortex_dsp.LANES, numbers.weights.shape[1]
    doubled = 2 * numbers.weights.astype(np.int16).reshape(-1, lanes, taps)
    groups, even = len(doubled), taps // 2 * 2
    pairs = doubled[:, :, :even].reshape(groups, lanes, even // 2, 2).swapaxes(1, 2).reshape(groups, even * lanes)
    weights = np.concatenate([pairs, doubled[:, :, even:].reshape(groups, taps % 2 * lanes)], 1)
    order = f"[{groups} groups][{even // 2} pairs][{lanes} channels][2 taps], doubled; an odd tap ends each group"
    scales = _words(2 * numbers.bias.reshape(groups, -1), _dsp_scales(numbers).reshape(groups, -1))
    return (weights, order), (scales, f"[{groups} groups][4 doubled biases, then multiplier, offset and shift of each]")


def _taps_for_helium(numbers: Integers, lanes: int) -> tuple[Packed, Packed]:
    taps = numbers.weights.shape[1]
    weights = numbers.weights.reshape(-1, lanes, taps).swapaxes(1, 2)
    rows = numbers.bias, np.asarray(numbers.multipliers), -np.asarray(numbers.shifts)
    bias, multipliers, shifts = (row.reshape(-1, 4, lanes // 4).swapaxes(1, 2) for row in rows)
    scales = _words(bias, np.stack([multipliers, shifts], 2))
    order = f"[{len(weights)} groups][biases, then multipliers and left shifts, of every {lanes // 4} channels][4]"
    return (weights, f"[{len(weights)} groups][{taps} taps][{lanes} channels]"), (scales, order)

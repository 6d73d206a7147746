"""Dense layers whose weights stay small: every encoding, in floats and with the input rounded to int8."""

import itertools

import numpy as np
from support.cases import family

from weebill.ir import ops
from weebill.ir.ops.blocks import packed_nibbles


def block_constants(s, outputs, depth, bits, block, zeros="none", scale_type=np.float32):
    """The codes, the scales and the zero points. A third of the codes are at their limits."""
    codes = s.values((outputs, depth), np.uint8) >> (8 - bits)
    grid = outputs, -(-depth // block)
    scales = s.rng.uniform(-2, 2, grid if zeros != "lone" else (1, 1)) / 2**bits / depth**0.5
    points = {
        "none": np.full((1, 1), 2 ** (bits - 1), np.uint8),
        "lone": np.full((1, 1), s.pick(0, 3, 2**bits - 1), np.uint8),
        "whole": s.values(grid, np.uint8) >> (8 - bits),
        "floats": s.rng.uniform(0, 2**bits, grid).astype(scale_type),
    }[zeros]
    return list(map(s.constant, (packed_nibbles(codes) if bits == 4 else codes, scales.astype(scale_type), points)))


def half_constants(s, outputs, depth, kind):
    """Some of the float16 weights are subnormal."""
    weights = (s.rng.normal(size=(outputs, depth)) * 10.0 ** s.rng.integers(-6, 0, (outputs, 1))).astype(np.float32)
    codes = weights.astype(np.float16) if kind == "float16" else (weights.view(np.uint32) >> 16).astype(np.uint16)
    return [s.constant(codes), s.constant([[1]], np.float32), s.constant([[0]], np.uint8)]


def _with_epilogue(s, y):
    kind = s.pick("none", "none", "residual", "gate", "signs")
    if kind == "signs":
        return s.cast(s.map("sign", y), np.int8)
    if kind == "gate":
        return s.map("mul", s.silu(y), s.tensor(y.shape))
    return y if kind == "none" else s.map("add", y, s.tensor(y.shape))


@family(list(itertools.product((4, 8), (False, True), ("none", "lone", "whole", "floats"))))
def quantized_blocks(s, bits, quantizes_input, zeros):
    results = []
    for rows in (1, 2, 3, 9):
        depth, block = s.pick((64, 16), (96, 32), (75, 32), (192, 128), (512, 256), (144, 48), (1, 16), (131, 131))
        outputs = s.pick(1, 16, 23, 48, 70)
        constants = block_constants(s, outputs, depth, bits, block, zeros, s.pick(np.float32, np.float16))
        op = ops.BlockDense(bits, depth, block, quantizes_input)
        results.append(_with_epilogue(s, s.add(op, s.tensor((1, rows, depth)), *constants, s.random(outputs))))
    return results


@family(["float16", "bfloat16"])
def half_weights(s, kind):
    results = []
    for rows, depth, outputs in ((1, 64, 48), (2, 37, 17), (3, 1, 5), (11, 50, 70)):
        x, constants = s.tensor((rows, depth)), half_constants(s, outputs, depth, kind)
        results.append(_with_epilogue(s, s.add(ops.BlockDense(16, depth, depth), x, *constants, s.random(outputs))))
    return results


@family([(4, 270, 32, 40), (8, 1, 16, 2100), (4, 40, 32, 150)])
def blocks_in_bands_and_strips(s, bits, rows, depth, outputs):
    x, constants = s.tensor((rows, depth)), block_constants(s, outputs, depth, bits, 32)
    return [s.add(ops.BlockDense(bits, depth, 32, flag), x, *constants, s.random(outputs)) for flag in (False, True)]


@family(list(itertools.product((4, 8), (1, 5))))
def blocks_at_their_limits(s, bits, rows):
    """Every product has the largest size and the same sign, which would overflow a narrow sum that ran too long."""
    results = []
    for code, zero in ((255, 0), (0, 2**bits - 1)):
        x = s.fed(np.resize(np.float32([1, -1]), (rows, 1)).repeat(512, 1))
        constants = np.full((16, 64 * bits), code, np.uint8), np.float32([[0.01]]), np.uint8([[zero]])
        results.append(s.add(ops.BlockDense(bits, 512, 512, True), x, *map(s.constant, constants), s.random(16)))
    return results


@family(list(itertools.product((False, True), (2, 6))))
def blocks_of_odd_numbers(s, quantizes_input, rows):
    """A NaN or an infinity spoils only its own row, and a block of zeros or of tiny numbers spoils nothing."""
    results = []
    for odd in (np.nan, np.inf, 0, 1e-37):
        x = s.values((rows, 96), np.float32)
        x[1, 32:64] = odd if odd < 1 else x[1, 32:64]
        x[1, 37] = odd
        op = ops.BlockDense(4, 96, 32, quantizes_input)
        results.append(s.add(op, s.fed(x), *block_constants(s, 20, 96, 4, 32), s.random(20)))
    return results


@family([(4, "none"), (4, "whole"), (8, "lone"), (8, "floats"), (16, "float16"), (16, "bfloat16")])
def block_lookups(s, bits, kind):
    results = []
    for rows, depth, block in ((1, 1, 16), (37, 75, 32), (16, 64, 64)):
        if bits == 16:
            block, constants = depth, half_constants(s, rows, depth, kind)
        else:
            constants = block_constants(s, rows, depth, bits, block, kind, s.pick(np.float32, np.float16))
        indices = s.fed(s.rng.integers(-rows, rows, (2, 5), s.pick(np.int32, np.int64)))
        results.append(s.add(ops.BlockGather(bits, depth, block), *constants, indices))
    return results


@family(list(itertools.product((4, 8), (np.float32, np.float16))))
def lone_rows_by_stored_parameters(s, bits, scale_type):
    """Where each block is one group, the kernel reads the scales and the zero points itself."""
    results = []
    for rows, zeros in ((1, "whole"), (2, "none"), (2, "whole")):
        constants = block_constants(s, 37, 96, bits, 32, zeros, scale_type)
        results.append(s.add(ops.BlockDense(bits, 96, 32, True), s.tensor((rows, 96)), *constants, s.random(37)))
    return results

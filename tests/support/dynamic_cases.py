"""Dynamic quantization: dense layers of bytes with computed scales and zero points, and rounding row by row."""

import itertools

import numpy as np
from support.cases import family

from weebill.ir import ops


def weights_of(s, kind, outputs, depth):
    if kind == "small":  # with some large ones, so that AVX2 takes each of its three ways
        weights = s.rng.integers(-31, 32, (outputs, depth)).astype(np.int8)
        weights[0, :16], weights[-1, 16:32] = 31, -31
        weights[0, 32:48], weights[-1, 48:50] = 64, s.pick(-128, 127)
        return weights
    if kind == "int8":
        return s.values((outputs, depth), np.int8)
    return s.values((outputs, depth), np.uint8).astype(np.int16) - s.values((outputs, 1), np.uint8)


def dynamic_dense(s, rows, depth, outputs, kind):
    dtype, by_row = s.pick(np.int8, np.uint8), s.pick((), (*rows, 1))
    scales = s.fed(s.rng.uniform(0.5, 2, by_row).astype(np.float32) / np.float32(3000 * depth**0.5))
    zeros = s.pick(s.fed(s.values(by_row, dtype)), s.constant(s.zero_point(dtype), dtype))
    parameters = s.constant(weights_of(s, kind, outputs, depth)), s.random(outputs), s.random(outputs)
    return s.add(ops.DynamicDense(), s.tensor((*rows, depth), dtype), scales, zeros, *parameters)


SHAPES = [((), 1, 1), ((1,), 37, 2100), ((2, 3), 64, 48), ((29,), 187, 25), ((300,), 176, 33), ((2, 70), 21, 80)]


@family([(*shape, kind) for shape, kind in itertools.product(SHAPES, ("small", "int8", "uint8"))])
def dynamic_dense_layers(s, rows, depth, outputs, kind):
    return dynamic_dense(s, rows, depth, outputs, kind)


@family([7, 32])
def dynamic_dense_epilogues(s, outputs):
    def layer():
        return dynamic_dense(s, (70,), 12, outputs, "int8")

    def with_residual():
        return s.map("add", layer(), s.tensor((70, outputs)))

    gated = s.map("mul", s.map("silu", with_residual()), s.tensor((70, outputs)))
    return [with_residual(), s.clip(with_residual(), -0.5, 1), s.map("max", layer(), 0), gated]


@family(list(itertools.product((np.int8, np.uint8), (5, 16, 50))))
def quantizing_by_row(s, dtype, columns):
    def rounded(scale_shape, zero_shape):
        scales = s.fed(s.rng.uniform(0.005, 0.05, scale_shape).astype(np.float32))
        return s.add(ops.Quantize(s.pick("even", "away")), s.tensor((9, columns)), scales, s.tensor(zero_shape, dtype))

    return [rounded((9, 1), (9, 1)), rounded((9, 1), ()), rounded((), (9, 1))]


@family([1e-30, 3e-7, 0.0137, 1 - 2**-24, 3, 7e25])
def quantizing_around_ties(s, scale):
    """The kernels divide by way of the inverse."""
    scales = (scale * np.append(1, s.rng.uniform(1, 2, 15)))[:, None].astype(np.float32)
    ties = ((np.arange(-128, 128) + 0.5) * scales).astype(np.float32)
    x = np.hstack([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    return s.add(ops.Quantize(), s.fed(x), s.fed(scales), s.constant(0, np.int8))

"""A convolution's constants, out of the layouts that lowering packed them in."""

from dataclasses import dataclass

import numpy as np

from weebill.backends.firmware.kernels.cortex_m import KernelEpilogue
from weebill.backends.firmware.layers.rounding import scales_of
from weebill.backends.firmware.memory.row_accesses import shape_of
from weebill.backends.firmware.unit import data_of
from weebill.ir.functions import multiply_double_rounding
from weebill.ir.ops.dtypes import INT8
from weebill.ir.ops.linear import extreme_sums
from weebill.program.fields import Type
from weebill.program.operations import PANEL, Conv, Convolution, Layout, Rounding
from weebill.program.tables import Place

MAX_RIGHT_SHIFT = 22  # the zero point, shifted left by as much, must leave room for the sum


def weights_of(op: Convolution) -> np.ndarray | None:
    """[outputs, taps, inputs of a group], as int8 where that holds them. None if the model computes them."""
    if op.weights.buffer.place != Place.WEIGHTS:
        return None
    packed, w, outputs = data_of(op.weights)[0], op.window, shape_of(op.output)[2]
    taps = w.height * w.width
    if isinstance(op, Conv):
        inputs, segments = shape_of(op.input)[3] // op.groups, w.height if op.joins_rows else taps
        in_word = 1 if packed.dtype.kind == "f" else (8 if op.layout == Layout.INT8_K8 else 4) // packed.itemsize
        panels = packed.reshape(op.groups, -(-outputs // op.groups // PANEL), segments, -1, PANEL, in_word)
        padded = panels.transpose(0, 1, 4, 2, 3, 5).reshape(op.groups, panels.shape[1] * PANEL, segments, -1)
        weights = padded[:, : outputs // op.groups, :, : taps * inputs // segments].reshape(outputs, taps, inputs)
    else:
        weights = packed.reshape(taps, outputs).T[:, :, None]
    if op.input.dtype.kind == "f":
        return weights
    return weights.astype(np.int8 if (weights == weights.astype(np.int16).astype(np.int8)).all() else np.int16)


def bias_row(op: Convolution) -> int:
    """The one for reading the input as its own type."""
    return int(op.input.dtype == INT8)


def bias_of(op: Convolution) -> np.ndarray:
    """With the input's zero point folded in."""
    assert op.epilogue.bias is not None
    return data_of(op.epilogue.bias)[bias_row(op), : 1 - PANEL]


@dataclass
class Integers:
    """For the fast kernels. With no kernel_epilogue, they leave the rounding to C."""

    weights: np.ndarray
    bias: np.ndarray
    reach: np.ndarray  # the largest size of each sum
    kernel_epilogue: KernelEpilogue | None = None
    multipliers: np.ndarray | None = None
    shifts: np.ndarray | None = None  # to the right


def integers_of(op: Convolution, weights: np.ndarray, may_round: bool = True) -> Integers:
    bias, rule = bias_of(op).astype(np.int64), op.epilogue.requantization
    extremes = extreme_sums(weights, bias, op.input.dtype, 0)
    unfused = Integers(weights, bias, np.abs(extremes).max(0))
    result_type = Type(op.epilogue.requantized_type)
    is_double = rule.rounding == Rounding.DOUBLE and rule.has_headroom
    if not may_round or not is_double or result_type not in (Type.INT8, Type.UINT8):
        return unfused
    multipliers, left, right = scales_of(rule).astype(np.int64)
    steps = multiply_double_rounding(extremes, multipliers, left - right).clip(
        rule.low - rule.zero, rule.high - rule.zero
    )
    # A channel that training killed has one result, and an extreme scale. A quarter of a bias gives the same.
    dead = steps[0] == steps[1]
    kernel_epilogue, right = (
        KernelEpilogue(rule.zero, rule.low, rule.high, result_type == Type.UINT8),
        np.where(dead, 1, right),
    )
    if left[~dead].any() or right.max() > MAX_RIGHT_SHIFT or (kernel_epilogue.rounds_negatives and not right.all()):
        return unfused
    bias, reach = np.where(dead, 4 * steps[0], bias), np.where(dead, 4 * np.abs(steps[0]), unfused.reach)
    return Integers(
        weights * ~dead[:, None, None], bias, reach, kernel_epilogue, np.where(dead, 1 << 30, multipliers), right
    )

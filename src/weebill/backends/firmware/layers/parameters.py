"""A convolution's constants, as the firmware's kernels take them."""

from dataclasses import dataclass

import numpy as np

from weebill.backends.firmware.kernels.cortex_m import KernelEpilogue
from weebill.backends.firmware.layers.rounding import scales_of
from weebill.backends.firmware.memory.row_accesses import shape_of
from weebill.ir.functions import multiply_double_rounding
from weebill.ir.ops.dtypes import INT8, narrowed
from weebill.ir.ops.linear import extreme_sums
from weebill.program.fields import Type
from weebill.program.operations import Convolution, Rounding
from weebill.program.weight_formats import PANEL

MAX_RIGHT_SHIFT = 22  # the zero point, shifted left by as much, must leave room for the sum


def weights_of(op: Convolution) -> np.ndarray | None:
    """[outputs, taps, inputs of a group], as int8 where that holds them. None if the model computes them."""
    if not op.has_logical_weights:
        return None
    outputs, height, width, inputs = shape_of(op.weights)
    weights = op.weights.array().reshape(outputs, height * width, inputs)
    return weights if weights.dtype.kind == "f" else narrowed(weights)


def bias_row(op: Convolution) -> int:
    """The one for reading the input as its own type."""
    return int(op.input.dtype == INT8)


def bias_of(op: Convolution) -> np.ndarray:
    """With the input's zero point folded in."""
    assert op.epilogue.bias is not None
    return op.epilogue.bias.array()[bias_row(op), : 1 - PANEL]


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

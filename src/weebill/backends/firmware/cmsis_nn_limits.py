"""What CMSIS-NN's functions assume and do not check. Beyond it they report success, and give wrong results."""

from typing import NamedTuple

import numpy as np

from weebill.backends.firmware.memory.row_accesses import is_pointwise, shape_of
from weebill.ir.functions import Opcode
from weebill.ir.graph import dims
from weebill.ir.ops.dtypes import INT8, INT16
from weebill.ir.ops.linear import extreme_sums
from weebill.program.operations import Convolution, Pool, QuantizedArithmetic, Rounding

DENSE, GENERAL = "arm_fully_connected_per_channel_s8", "arm_convolve_s8"
_MAX_COUNT, _MAX_POSITION = 65535, 32767  # its kernels hold these in 16 bits
_NARROW_DEPTH = 512  # so many products of int16 are summed in 32 bits
_WIDE_SHIFTS = range(-31, 8)


class _Axis(NamedTuple):
    """Of a window over its input."""

    size: int
    outputs: int
    taps: int
    stride: int
    dilation: int
    pad: int

    @property
    def last_start(self) -> int:
        return (self.outputs - 1) * self.stride - self.pad

    @property
    def always_sees_input(self) -> bool:
        return self.pad < self.taps and self.last_start < self.size

    @property
    def only_samples(self) -> bool:
        """One tap, and no padding at either end."""
        return (self.taps, self.dilation, self.pad, self.outputs) == (1, 1, 0, -(-self.size // self.stride))


def _axes(op: Convolution | Pool) -> tuple[_Axis, _Axis]:
    w, (_, height, width, _) = op.window, shape_of(op.input)
    rows = _Axis(height, dims.as_int(w.output_height), w.height, w.stride_y, w.dilation_y, dims.as_int(w.top))
    return rows, _Axis(width, dims.as_int(w.output_width), w.width, w.stride_x, w.dilation_x, dims.as_int(w.left))


def can_count(op: Convolution | Pool) -> bool:
    numbers = (number for axis in _axes(op) for number in axis)
    return 0 not in shape_of(op.input) and max(*shape_of(op.input), *shape_of(op.output), *numbers) <= _MAX_COUNT


def convolution_function(op: Convolution, is_depthwise: bool, suffix: str) -> str | None:
    """A wrapper where the kernel that it picks is right on every processor, and otherwise the general kernel."""
    rows, columns = _axes(op)
    if is_depthwise:
        if any(max(axis.pad, axis.last_start) > _MAX_POSITION for axis in (rows, columns)):
            return None
        # The kernel for 3x3 takes each window's middle column to lie in the image.
        misses_middle = suffix == "s8" and rows.taps == columns.taps == 3 and columns.last_start + 1 >= columns.size
        # The others overrun their scratch for a window that lies above or below the image.
        return f"arm_depthwise_conv_{'wrapper_' * (rows.always_sees_input and not misses_middle)}{suffix}"
    if suffix == "s8" and is_pointwise(op) and rows.size == columns.size == 1:
        return DENSE
    if rows.taps * columns.taps * shape_of(op.input)[3] > _MAX_COUNT:
        return None
    if suffix == "s16" or (rows.only_samples and columns.only_samples):
        return f"arm_convolve_wrapper_{suffix}"
    # The kernels for 1x1 know of no padding at the far ends, and Helium's for one row gets most padding wrong.
    return GENERAL if rows.taps == 1 and 1 in (columns.taps, rows.size) else "arm_convolve_wrapper_s8"


def can_sum(
    op: Convolution, weights: np.ndarray, bias: np.ndarray, multipliers: np.ndarray, shifts: np.ndarray, is_wide: bool
) -> bool:
    """Whether no input can overflow its 32 bits where the model's own rule would not. Shifts are to the left."""
    reach = np.abs(extreme_sums(weights, bias, op.input.dtype, op.input_zero)).max(0)
    if not is_wide:
        wraps_alike = op.epilogue.requantization.rounding == Rounding.DOUBLE
        return wraps_alike or bool((reach * 2.0 ** np.maximum(shifts, 0) < 2**31).all())
    # Without Helium it takes pixels in pairs, and sums the whole of a last, odd one in 32 bits.
    narrow = weights.reshape(len(weights), -1)[:, : None if shape_of(op.output)[1] % 2 else _NARROW_DEPTH]
    narrow_reach = np.abs(narrow, dtype=np.int64).sum(1) << 15
    doubled_results = reach * (multipliers * 2.0 ** (shifts - 30))
    fits = (narrow_reach < 2**31) & (doubled_results < 2**31 - 2**17) & (reach < 2**47)
    return bool(fits.all() and np.isin(shifts, _WIDE_SHIFTS).all())


def can_pool(op: Pool) -> bool:
    rows, columns = _axes(op)
    counts_padding = any((op.counted_top, op.counted_bottom, op.counted_left, op.counted_right))
    overflows = op.average and rows.taps * columns.taps * (np.iinfo(op.input.dtype).max + 2) >= 2**31
    is_simple = all(axis.dilation == 1 and axis.always_sees_input for axis in (rows, columns))
    return is_simple and not (counts_padding or overflows or op.requantization.rounding)


def can_combine(op: QuantizedArithmetic) -> bool:
    rule, dtype = op.requantization, op.output.dtype
    if op.opcode == Opcode.SUB or rule.rounding != Rounding.DOUBLE:
        return False
    # The DSP version leaves it to the shift to bring a halfword's sign to the top.
    loses_sign = dtype == INT8 and op.opcode == Opcode.ADD and op.left_shift < 16
    return not loses_sign and not (dtype == INT16 and (op.zero_a or op.zero_b or rule.zero))

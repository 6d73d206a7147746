"""tflite-micro's Signal operators that make spectra and features. The same graph operators serve `micro_speech`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from weebill.formats import fourier
from weebill.formats.terms import Term
from weebill.formats.tflite.operation import OperatorCall, converts
from weebill.ir import ops
from weebill.ir.graph import Value, dims
from weebill.ir.ops import integer_fft
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT16, INT32, INT64, UINT16, UINT32, limits
from weebill.ir.ops.integer_features import GAIN_ENTRIES
from weebill.ir.ops.integer_spectrum import has_kernel
from weebill.support.errors import UnsupportedError


def settings(op: OperatorCall, *names: str) -> list[int]:
    """Of its custom options. No Signal operator has a negative one."""
    options = op.named_options()
    for name in names:
        holds = isinstance(options.get(name), int) and 0 <= options[name] < 2**31
        op.b.check.require(holds, f"its option {name} is missing or out of range")
    return [int(options[name]) for name in names]


def rows_of(op: OperatorCall, index: int, *dtypes: np.dtype) -> Value:
    """An input as [rows, its last axis]."""
    x = op[index]
    op.b.check.require(x.dtype in dtypes and x.rank > 0, f"it takes {' or '.join(map(str, dtypes))} of rank 1 or more")
    op.b.check.require(dims.as_int(x.shape[-1]) > 0, "its input is empty")
    return op.b.reshape(x, (dims.product(x.shape[:-1]), x.shape[-1]))


def like_input(op: OperatorCall, rows: Value) -> Value:
    return op.b.reshape(rows, (*op[0].shape[:-1], *rows.shape[1:]))


def add_state(op: OperatorCall, role: str, shape: Sequence[Any], dtype: np.dtype, initial: int = 0) -> Value:
    """What the operator kept from its last run. `keep` gives the next."""
    if op.scope.depth:
        raise UnsupportedError("it keeps state inside a branch, a loop or a called subgraph")
    sizes = [dims.as_int(size) for size in shape]
    op.b.budget.spend(dims.as_int(dims.product(sizes)))
    op.scope.add_state((op.output, role), f"{op.output.name}/{role}", np.full(sizes, initial, dtype))
    return op.scope.variables[op.output, role]


def keep(op: OperatorCall, role: str, value: Value) -> None:
    op.scope.assign((op.output, role), value)


def _vector(op: OperatorCall, index: int, dtype: np.dtype) -> Value:
    op.b.check.require(op[index].rank == 1, f"its input {index} must have rank 1")
    return rows_of(op, index, dtype)


def _table(op: OperatorCall, index: int) -> np.ndarray:
    if (data := op[index].data) is None:
        raise UnsupportedError(f"its input {op.tensor(index).name!r} must be a constant")
    op.b.check.require(data.dtype == INT16 and data.ndim == 1, f"its input {index} must be a vector of int16")
    return data


@converts("SignalWindow")
def window(op: OperatorCall) -> Term:
    (shift,), weights = settings(op, "shift"), _vector(op, 1, INT16)
    x = Term(op.b, rows_of(op, 0, INT16)).reshape((-1, weights.shape[1]))
    op.b.check.require(shift < 32, "its shift is out of range")
    product = x.cast(INT32) * op.b.cast(weights, INT32) >> shift
    return product.clip(*limits(INT16)).cast(INT16).reshape(op[0].shape)


@converts("SignalFftAutoScale")
def auto_scale(op: OperatorCall) -> list[Value]:
    scaled, shifts = op.b.add_many(ops.AutoScale(), _vector(op, 0, INT16))
    return [like_input(op, scaled), op.b.reshape(shifts, ())]


class _Nodes(integer_fft.Arrays):
    """For the transforms that have no kernel."""

    def __init__(self, b: Builder) -> None:
        self.b = b

    def shape(self, x: Term) -> Any:
        return x.value.shape

    def cast(self, x: Term, dtype: np.dtype) -> Term:
        return x.cast(dtype)

    def slice(self, x: Term, axis: int, start: int, count: int, step: int = 1) -> Term:
        return Term(self.b, self.b.slice(x.value, axis, start, count, step))

    def concat(self, parts: Sequence[Term], axis: int) -> Term:
        return Term(self.b, self.b.concat([part.value for part in parts], axis))


def _integer_fft(op: OperatorCall, length: int) -> integer_fft.FixedPointFft:
    if not 6 <= length <= integer_fft.MAX_LENGTH or not integer_fft.radices(length // 2):
        raise UnsupportedError(
            f"an integer transform of {length} points (supported: 6 to {integer_fft.MAX_LENGTH}, no factor above 5)"
        )
    return integer_fft.FixedPointFft(length, op[0].dtype, _Nodes(op.b))


def _fft_operands(op: OperatorCall) -> tuple[Value, int]:
    (length,) = settings(op, "fft_length")
    op.b.check.require(length % 2 == 0, "its fft_length must be even")
    return rows_of(op, 0, INT16, INT32, FLOAT32), length


@converts("SignalRfft")
def rfft(op: OperatorCall) -> Value:
    b, (x, length) = op.b, _fft_operands(op)
    if x.dtype == INT16 and has_kernel(length):
        return like_input(op, b.add(ops.IntegerFft(length), x))
    b.check.at_least(length, x.shape[1], "its fft_length")
    x = b.add(ops.Pad(((0, 0), (0, length - x.shape[1]))), x, b.constant(0, x.dtype))
    if x.dtype != FLOAT32:
        return like_input(op, _integer_fft(op, length).forward(Term(b, x)).value)
    spectrum = fourier.transform(b, b.with_new_axis(x, -1), length, one_sided=True)
    return like_input(op, b.reshape(spectrum, (x.shape[0], length + 2)))


@converts("SignalIrfft")
def irfft(op: OperatorCall) -> Value:
    b, (x, length) = op.b, _fft_operands(op)
    b.check.require(x.shape[1] == length + 2, f"a spectrum of {length} samples has {length + 2} numbers")
    if x.dtype != FLOAT32:
        return like_input(op, _integer_fft(op, length).inverse(Term(b, x)).value)
    samples = fourier.transform(b, b.reshape(x, (x.shape[0], length // 2 + 1, 2)), length, inverse=True, one_sided=True)
    return like_input(op, b.reshape(samples, (x.shape[0], length)))


@converts("SignalEnergy")
def energy(op: OperatorCall) -> Value:
    """The bins outside its range, which tflite-micro leaves unwritten, are 0."""
    b, x, (start, end) = op.b, _vector(op, 0, INT16), settings(op, "start_index", "end_index")
    bins = x.shape[1] // 2
    b.check.require(start <= end <= dims.as_int(bins), f"bins {start} to {end} do not lie in its input")
    re, im = (Term(b, b.slice(x, 1, 2 * start + part, end - start, 2)).cast(INT64) for part in (0, 1))
    energies = (re * re + im * im).cast(UINT32).value
    return like_input(op, b.add(ops.Pad(((0, 0), (start, bins - end))), energies, b.constant(0, UINT32)))


@converts("SignalFilterBank")
def filter_bank(op: OperatorCall) -> Value:
    """The file pads each slope with weights of 0, which are left out here."""
    (channels,), x = settings(op, "num_channels"), _vector(op, 0, UINT32)
    falling, rising, *columns = (_table(op, index) for index in range(1, 6))
    holds = len(falling) == len(rising) and min(map(len, columns)) > channels > 0
    op.b.check.require(holds, f"its tables are too short for {channels} channels")
    if min(table.min(initial=0) for table in (falling, rising, *columns)) < 0:
        raise UnsupportedError("its tables hold negative numbers")
    op.b.budget.spend(int(columns[2].sum()))
    table, slopes, weights = np.stack([falling, rising], 1), [], []
    for first_bin, start, count in zip(*(column[: channels + 1].tolist() for column in columns), strict=True):
        op.b.check.require(start + count <= len(table), "a channel reaches past its weights")
        used = np.flatnonzero(table[start : start + count].any(1))
        first, end = (used[0], used[-1] + 1) if used.size else (0, 0)
        slopes.append((first_bin + first, end - first))
        weights.append(table[start + first : start + end])
    bank = ops.FilterBank(np.array(slopes, UINT16), np.concatenate(weights).astype(UINT16))
    return like_input(op, op.b.add(bank, x))


@converts("SignalFilterBankSquareRoot")
def square_root(op: OperatorCall) -> Value:
    return like_input(op, op.b.add(ops.IntegerFeatures(), _vector(op, 0, INT64), op.b.reshape(op[1], (1,))))


@converts("SignalFilterBankSpectralSubtraction")
def spectral_subtraction(op: OperatorCall) -> list[Value]:
    shares = "smoothing", "one_minus_smoothing", "alternate_smoothing", "alternate_one_minus_smoothing"
    others = "min_signal_remaining", "spectral_subtraction_bits", "smoothing_bits", "clamping"
    x, (channels, *rule) = _vector(op, 0, UINT32), settings(op, "num_channels", *shares, *others)
    op.b.check.require(x.shape[1] == channels, f"its input must have {channels} channels")
    signal, noise = op.b.add_many(ops.IntegerFeatures(tuple(rule)), x, add_state(op, "noise", [channels], UINT32))
    keep(op, "noise", noise)
    return [like_input(op, signal), noise]


@converts("SignalPCAN")
def pcan(op: OperatorCall) -> Value:
    (shift,) = settings(op, "snr_shift")
    steps = ops.IntegerFeatures(gains=_table(op, 2)[:GAIN_ENTRIES], gain_shift=shift)
    return like_input(op, op.b.add(steps, _vector(op, 0, UINT32), op[1]))


@converts("SignalFilterBankLog")
def logarithm(op: OperatorCall) -> Value:
    scale, shift = settings(op, "output_scale", "input_correction_bits")
    y = op.b.add(ops.IntegerFeatures(log_scale=scale, log_shift=shift), _vector(op, 0, UINT32))
    return like_input(op, op.b.cast(op.b.map("min", y, limits(INT16)[1]), INT16))

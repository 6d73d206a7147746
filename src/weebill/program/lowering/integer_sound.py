"""Lowers the integer sound front end, and lays out the tables of its FFT."""

from functools import cache

import numpy as np

from weebill.ir import ops
from weebill.ir.graph import Node
from weebill.ir.ops import integer_fft
from weebill.ir.ops.dtypes import INT16, INT64, UINT16
from weebill.ir.ops.integer_features import LOG_CORRECTIONS
from weebill.program import operations
from weebill.program.lowering.context import Lowering, lowers
from weebill.program.views import View


@cache
def _fft_tables(points: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each pair of samples goes, and the twiddle factors of each stage but the first and then of the split."""
    first, *others = integer_fft.radices(points) or []
    places = np.arange(points).reshape(*others[::-1], first).T.ravel()
    spans = [first * 4**stage for stage in range(len(others))]
    stages = [np.stack([integer_fft.stage_angles(points, 4, span, leg) for leg in (1, 2, 3)], 1) for span in spans]
    angles = np.concatenate([*stages, integer_fft.split_angles(points)], axis=None)
    return places.astype(UINT16), np.stack(integer_fft.rotations(angles, INT16), 1).astype(INT16).ravel()


def _operands(lowering: Lowering, node: Node) -> tuple[list[View], list[View], list[View]]:
    """The inputs, the results, and those as the operation writes them."""
    inputs = [lowering.shaped(lowering.view(x), *x.shape, unit_stride=True) for x in node.inputs]
    pairs = [lowering.result(y, *y.shape) for y in node.outputs]
    return inputs, [result for result, _ in pairs], [output for _, output in pairs]


@lowers(ops.AutoScale, ops.IntegerFft, ops.FilterBank, ops.BandEnergies)
def _spectrum(
    lowering: Lowering, node: Node, op: ops.AutoScale | ops.IntegerFft | ops.FilterBank | ops.BandEnergies
) -> list[View]:
    (x,), results, (output, *shifts) = _operands(lowering, node)
    record = operations.IntegerSpectrum(input=x, output=output, shifts=next(iter(shifts), None))
    if isinstance(op, ops.BandEnergies):
        record.taper = View.of(op.window)
    if isinstance(op, ops.IntegerFft | ops.BandEnergies):
        record.places, record.twiddles = map(View.of, _fft_tables(op.length // 2))
    if isinstance(op, ops.FilterBank | ops.BandEnergies):
        record.slopes, record.weights = tuple(op.slopes.ravel().tolist()), View.of(op.weights.ravel())
    lowering.emit(record)
    return results


@lowers(ops.IntegerFeatures)
def _features(lowering: Lowering, node: Node, op: ops.IntegerFeatures) -> list[View]:
    (x, *others), results, (output, *next_noise) = _operands(lowering, node)
    lowering.emit(
        operations.IntegerFeatures(
            input=x,
            output=output,
            shifts=others[0] if x.dtype == INT64 else None,
            noise=others[-1] if op.takes_noise else None,
            next_noise=next(iter(next_noise), None),
            subtraction=op.subtraction,
            gains=None if op.gains is None else View.of(op.gains),
            gain_shift=op.gain_shift,
            logs=None if op.log_scale is None else View.of(LOG_CORRECTIONS),
            log_scale=op.log_scale or 0,
            log_shift=op.log_shift,
        )
    )
    return results

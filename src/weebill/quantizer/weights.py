"""GPTQ-style rounding (Frantar et al., 2022), which keeps a layer's output, not each weight, close to the float's."""

from typing import NamedTuple

import numpy as np

from weebill.ir.graph import Node
from weebill.ir.ops import Convolution
from weebill.ir.ops.dtypes import FLOAT32, INT8, UINT8, reach
from weebill.passes.integer.linear import MAX_SUM
from weebill.passes.match import op_of
from weebill.quantizer.ranges import MIN_SCALE, Format
from weebill.quantizer.statistics import Moments
from weebill.quantizer.structure import parameters

# AVX2 adds two products of a byte and a weight in 16 bits, which is safe if the two weights sum to no more than this.
MAX_PAIR = 128
BATCH = 64  # columns whose errors are passed on in one matrix product


class Rounded(NamedTuple):
    codes: np.ndarray  # int8, in the weights' shape
    scales: np.ndarray  # for each output channel
    bias: np.ndarray  # float, corrected for the mean error of the codes


def round_weights(layer: Node, moments: Moments, x: Format, bits: int) -> Rounded:
    weights, bias = parameters(layer)
    rows, limit = weights.reshape(len(weights), -1), 2 ** (bits - 1) - 1
    partners = _partners(rows.shape[1], weights.shape[-1], op_of(layer, Convolution).groups)
    if x.dtype != UINT8:  # for a microcontroller, or in int16, where no pair can overflow
        partners = np.full((1, rows.shape[1]), rows.shape[1])
    scales = _best_scales(rows, limit, partners)
    # Tiny weights get a coarser scale, or the bias and the sum would not fit 32 bits.
    largest_sum = np.abs(rows).sum(1, np.float64) * reach(x.dtype, x.zero) + np.abs(bias) / np.float64(x.scale)
    scales = np.maximum(scales, np.maximum(largest_sum / (0.8 * MAX_SUM), MIN_SCALE)).astype(FLOAT32)

    groups = len(moments.mean)
    steps = (rows / scales[:, None]).reshape(groups, -1, rows.shape[1]).transpose(2, 0, 1)
    codes = np.zeros((len(steps) + 1, *steps.shape[1:]), FLOAT32)  # the last column is the partner of the unpaired
    for index, block in enumerate(moments.blocks):
        order, feedback = _error_feedback(moments.covariance(index), moments.count)
        _gptq(steps, codes, block.start + order, feedback, limit, partners)
    correction = np.einsum("kgo,gk->go", steps - codes[:-1], moments.mean).reshape(-1) * scales
    return Rounded(codes[:-1].transpose(1, 2, 0).reshape(weights.shape).astype(INT8), scales, bias + correction)


def _partners(depth: int, channels: int, groups: int) -> np.ndarray:
    """[1 or 2, depth]: the columns that a kernel may pair each one with, or `depth` for none."""
    columns = np.arange(depth)
    if channels == 1 and groups > 1:
        return np.full((1, depth), depth)
    if channels % 2:
        return np.array([(columns - 1) % (depth + 1), columns + 1])
    return np.array([columns ^ 1])


def _best_scales(rows: np.ndarray, limit: int, partners: np.ndarray) -> np.ndarray:
    scales = np.abs(rows).max(1) / limit
    if 2 * limit > MAX_PAIR:
        padded = np.pad(rows, ((0, 0), (0, 1)))
        return np.maximum(scales, np.abs(rows + padded[:, partners[0]]).max(1) / MAX_PAIR)
    # With few codes it pays to clip the largest weights.
    candidates = np.maximum(np.outer(np.linspace(1, 0.4, 13, dtype=FLOAT32), scales), MIN_SCALE)[..., None]
    errors = [np.square(np.rint(rows / scale).clip(-limit, limit) * scale - rows).sum(1) for scale in candidates]
    return candidates[np.argmin(errors, 0), np.arange(len(rows)), 0]


def _error_feedback(covariance: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The order of the columns, the liveliest first; and [group, i, j]: how much of i's error j should make up for."""
    variances = np.maximum(np.einsum("gii->gi", covariance), 0)
    rising = np.argsort(variances.sum(0), kind="stable")
    matrix, variances = covariance.take(rising, 1).take(rising, 2), variances[:, rising]
    typical = variances.mean(1, keepdims=True)
    # The fewer the patches, the less their correlations are trusted.
    damping = (0.002 + 0.3 * len(rising) / max(count, 1)) * variances + 0.005 * np.where(typical > 0, typical, 1)
    np.einsum("gii->gi", matrix)[...] = variances + damping
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:  # data that is constant but for float32's noise
        return rising, np.zeros(matrix.shape, FLOAT32)
    factor /= np.einsum("gii->gi", factor)[:, None, :].copy()
    return rising[::-1], factor[:, ::-1, ::-1].astype(FLOAT32)


def _gptq(
    steps: np.ndarray, codes: np.ndarray, order: np.ndarray, feedback: np.ndarray, limit: int, partners: np.ndarray
) -> None:
    """Fills these columns of `codes`. It and `steps` are [column, group, output]."""
    exact = steps[order].transpose(1, 0, 2)
    errors = np.zeros(exact.shape, FLOAT32)
    for start in range(0, len(order), BATCH):
        batch = slice(start, start + BATCH)
        wanted = exact[:, batch] + feedback[:, :start, batch].transpose(0, 2, 1) @ errors[:, :start]
        for at, column in enumerate(order[batch], start):
            recent = feedback[:, None, start:at, at] @ errors[:, start:at]
            code = np.rint(wanted[:, at - start] + recent[:, 0])
            for other in codes[partners[:, column]]:
                code = np.minimum(np.maximum(code, -MAX_PAIR - other), MAX_PAIR - other)
            codes[column] = np.minimum(np.maximum(code, -limit), limit)
            errors[:, at] = exact[:, at] - codes[column]

"""The discrete Fourier transform in all its forms, as the graph's FFT, or as a matrix where that is faster.

A signal or a spectrum is [..., length, 1 or 2], where 2 is a real and an imaginary part.
"""

from dataclasses import replace

import numpy as np

from weebill.formats.terms import Term
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Conv, Fourier, MatMul, Reshape
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32
from weebill.ir.ops.spectra import MAX_FOURIER_LENGTH
from weebill.support.errors import UnsupportedError

FFT_TERM_COST = 8  # a term of a butterfly takes about as long as this many of a matrix's weights
MAX_MATRIX_LENGTH = 4096  # the matrix grows with its square


def suits_fft(length: int, dtype: np.dtype = FLOAT32) -> bool:
    """A matrix is faster for a short length, or one with a large prime factor."""
    if not 1 < length <= MAX_FOURIER_LENGTH or dtype != FLOAT32:
        return False
    rest = points = length if length % 2 else length // 2
    terms, factor = 0, 2
    while rest > 1:
        while rest % factor:
            factor += 1
        terms, rest = terms + factor, rest // factor
    return FFT_TERM_COST * points * max(terms, 1) <= length**2


def check_length(length: int, dtype: np.dtype = FLOAT32) -> None:
    if not 0 < length <= MAX_MATRIX_LENGTH and not suits_fft(length, dtype):
        raise UnsupportedError(
            f"a transform of {length} points (supported: up to {MAX_MATRIX_LENGTH}, and in float32 up to "
            f"{MAX_FOURIER_LENGTH} unless it is nearly a prime)"
        )


def transform(
    b: Builder, x: Value, length: int, inverse: bool = False, one_sided: bool = False, window: np.ndarray | None = None
) -> Value:
    """Of x times the window, cut or padded to the length.

    A one-sided spectrum has only the first `length // 2 + 1` bins. Its inverse is real.
    """
    b.check.require(x.rank > 1 and x.shape[-1] in (1, 2), "the last axis must hold a real number or a complex pair")
    check_length(length, x.dtype)
    half = length // 2 + 1
    samples = min(dims.as_int(x.shape[-2]), half if inverse and one_sided else length)
    x, parts = b.slice(x, -2, 0, samples), dims.as_int(x.shape[-1])
    factors = np.ones((samples, parts)) * (1 if window is None else window[:samples, None])
    if inverse:  # the conjugate of the transform of the conjugate
        factors *= np.array([1, -1][:parts]) / length
    if inverse and one_sided:
        factors[1 : (length + 1) // 2] *= 2  # these bins stand for their conjugates too
    bins, signs = half if one_sided and not inverse else length, [1] if inverse and one_sided else [1, -1]
    if not suits_fft(length, x.dtype) or not samples:
        return _by_matrix(b, x, length, factors, bins, signs if inverse else [1, 1])
    y = _by_fft(b, x, length, factors, bins)
    if not inverse:
        return y
    return b.slice(y, -1, 0, 1) if one_sided else b.map("mul", y, np.array(signs))


def _by_fft(b: Builder, x: Value, length: int, factors: np.ndarray, bins: int) -> Value:
    if x.shape[-1] == 1 and (length % 2 or bins == length):
        x, factors = b.concat([x, b.expand(b.constant(0, FLOAT32), x.shape)], -1), factors.repeat(2, 1)
    window = None if np.all(factors == 1) else factors.astype(FLOAT32).ravel()
    op = Fourier(length, x.shape[-1] == 2, window=window)
    y = b.add(op, b.reshape(x, (*x.shape[:-2], factors.size)))
    return b.slice(b.reshape(y, (*x.shape[:-2], op.bins, 2)), -2, 0, bins)


def _by_matrix(b: Builder, x: Value, length: int, factors: np.ndarray, bins: int, signs: list[int]) -> Value:
    """`signs` has a factor for each part of the result."""
    angles = 2 * np.pi * np.arange(length) / length
    cosines, sines = np.cos(angles).round(15), np.sin(angles).round(15)
    rotations = np.array([[cosines, sines], [-sines, cosines]])[: len(signs), : factors.shape[1]]
    rotations = (rotations * np.array(signs)[:, None, None]).astype(x.dtype)
    turns = np.outer(np.arange(bins), np.arange(len(factors))) % length
    matrix = rotations[:, :, turns].transpose(2, 0, 3, 1) * factors.astype(x.dtype)
    matrix, rows = matrix.reshape(bins * len(signs), factors.size), b.reshape(x, (*x.shape[:-2], factors.size))
    if x.dtype == FLOAT32 and 0 not in x.shape:
        y = b.add(Conv(), rows, b.constant(matrix), b.constant(np.zeros(len(matrix), FLOAT32)))
    else:
        y = b.add(MatMul(), b.reshape(rows, (dims.product(x.shape[:-2]), factors.size)), b.constant(matrix.T))
    return b.reshape(y, (*x.shape[:-2], bins, len(signs)))


def magnitudes(b: Builder, pairs: Value, power: int = 1) -> Value:
    """Of [..., 2], or with a `power` of 2 their squares. An FFT gives them by itself."""
    node = pairs.producer
    while node and isinstance(node.op, Reshape):
        node = node.inputs[0].producer
    if node and isinstance(node.op, Fourier) and not node.op.power and node.op.filters is None:
        return b.reshape(b.add(replace(node.op, power=power), *node.inputs), pairs.shape[:-1])
    real, imaginary = (Term(b, pairs).select(-1, part) for part in (0, 1))
    energy = real * real + imaginary * imaginary
    return (energy.map("sqrt") if power == 1 else energy).value

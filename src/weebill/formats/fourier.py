"""The discrete Fourier transform as a real matrix, to serve as the weights of a dense layer or a convolution."""

import numpy as np

from weebill.ir.ops.dtypes import FLOAT32
from weebill.support.errors import UnsupportedError

MAX_LENGTH = 4096  # the matrix grows with its square


def check_length(length: int) -> None:
    if not 0 < length <= MAX_LENGTH:
        raise UnsupportedError(f"a transform of {length} points (supported: up to {MAX_LENGTH})")


def fourier_matrix(length: int, inverse: bool, one_sided: bool, dtype: np.dtype = FLOAT32) -> np.ndarray:
    """[outputs, 2, inputs, 2], where each 2 is a real and an imaginary part.

    A one-sided spectrum, which is the inverse's input, has only the first `length // 2 + 1` bins.
    """
    check_length(length)
    angles = 2 * np.pi * np.arange(length) / length
    cosines, sines = (wave(angles).round(15) / (length if inverse else 1) for wave in (np.cos, np.sin))
    sines = sines if inverse else -sines
    rotations = np.array([[cosines, -sines], [sines, cosines]], dtype)
    bins, samples = np.arange(length // 2 + 1 if one_sided else length), np.arange(length)
    matrix = rotations[:, :, (np.outer(samples, bins) if inverse else np.outer(bins, samples)) % length]
    if inverse and one_sided:
        mirrored = slice(1, (length + 1) // 2)  # these bins stand for their conjugates too
        matrix[0, :, :, mirrored] *= 2
        matrix[1, :, :, mirrored] = 0
    return matrix.transpose(2, 0, 3, 1)

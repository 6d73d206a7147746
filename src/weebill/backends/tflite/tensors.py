"""Makes the tensors of a file. A tensor's label is its one scale and zero point."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from weebill.formats.tflite.tensors import TfliteTensor
from weebill.ir.graph import Dim, Quantization, dims
from weebill.ir.ops.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, limits

_NOTHING = np.zeros(0, UINT8)


def label(scale: Any, zero: Any) -> Quantization:
    """As the file will hold it."""
    return Quantization(float(np.float32(scale)), int(zero))


def label_of(x: TfliteTensor) -> Quantization | None:
    return x.quantization if x.has_scale and x.scales.size == 1 else None


def in_type(given: Quantization, old: np.dtype, new: np.dtype) -> Quantization:
    """The label under which the other type of bytes stands for the same numbers."""
    return Quantization(given.scale, given.zero + int(limits(new)[0] - limits(old)[0]))


def fixed_label(kind: str, dtype: np.dtype) -> Quantization:
    """The only one that LOGISTIC, TANH or SOFTMAX can give."""
    if dtype == INT16:
        return Quantization(2.0**-15, 0)
    return in_type(Quantization(2.0**-7, 0) if kind == "TANH" else Quantization(2.0**-8, -128), INT8, dtype)


def tensor(name: str, dtype: np.dtype | str, shape: Sequence[Dim], given: Quantization | None = None) -> TfliteTensor:
    sizes = tuple(map(dims.as_int, shape))
    scales, zeros = np.array([given.scale] if given else [], FLOAT32), np.array([given.zero if given else 0])
    return TfliteTensor(name, str(dtype), sizes, sizes, _NOTHING, False, scales, zeros, 0, None)


def constant(data: Any, dtype: np.dtype = INT32, given: Quantization | None = None, name: str = "") -> TfliteTensor:
    array = np.asarray(data, dtype, order="C")
    result = tensor(name, dtype, array.shape, given)
    result.stored = array.reshape(-1).view(UINT8)
    return result


def scaled(codes: np.ndarray, scales: np.ndarray, axis: int = 0, zero: int = 0, name: str = "") -> TfliteTensor:
    """A constant with one scale, or one for each index of an axis."""
    result = constant(codes, codes.dtype, name=name)
    result.scales, result.quantized_axis = np.asarray(scales, FLOAT32).reshape(-1), axis * (np.size(scales) > 1)
    result.zeros = np.full(result.scales.size, zero)
    return result


def as_bytes(centred: np.ndarray, prefers: np.dtype = INT8) -> tuple[np.ndarray, int] | None:
    """Codes and a zero point for whole numbers, if a byte can hold them."""
    low, high = int(centred.min(initial=0)), int(centred.max(initial=0))
    if high - low > 255:
        return None
    zero = 128 if low >= -128 and high <= 127 else -low
    zero += int(limits(prefers)[0])
    return (centred.astype(INT16) + zero).astype(prefers), zero

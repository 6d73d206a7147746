"""Element types. No reader computes in float16: such arithmetic comes only from `precision="fp16"`."""

import numpy as np

BOOL = np.dtype(np.bool_)
INT8, UINT8 = np.dtype(np.int8), np.dtype(np.uint8)
INT16, UINT16 = np.dtype(np.int16), np.dtype(np.uint16)
INT32, UINT32 = np.dtype(np.int32), np.dtype(np.uint32)
INT64 = np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)

FLOATS = (FLOAT32, FLOAT16)  # those that have vector kernels
BYTES = (INT8, UINT8)
QUANTIZED = (INT8, UINT8, INT16)
SUPPORTED = (FLOAT32, FLOAT16, FLOAT64, INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, BOOL)


def limits(dtype: np.dtype) -> tuple[float, float]:
    """The lowest and highest values of a type."""
    if dtype.kind == "f":
        return -np.inf, np.inf
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def reach(dtype: np.dtype, zero: int) -> int:
    """The largest magnitude of a code less the zero point."""
    return int(max(abs(limit - zero) for limit in limits(dtype)))


def holds_all(dtype: np.dtype, numbers: np.ndarray) -> bool:
    low, high = limits(dtype)
    return bool(low <= numbers.min(initial=0) and numbers.max(initial=0) <= high)


def have_same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """Most arrays that differ do so in their first rows, which spares a look at the rest."""
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    a, b = a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")
    return np.array_equal(a[:1], b[:1]) and np.array_equal(a, b)


def narrowed(weights: np.ndarray) -> np.ndarray:
    """Whole numbers within int16, as int8 if that holds them."""
    return weights.astype(INT8 if holds_all(INT8, weights) else INT16, copy=False)


def every_code(dtype: np.dtype) -> np.ndarray:
    """An 8-bit type's values, in the order of a Table's entries."""
    return np.arange(256, dtype=UINT8).view(dtype)

"""Scales that another tensor holds: one for each block of a constant, or for each place along several axes."""

import math
from typing import Any

import numpy as np

from weebill.formats.tflite.flatbuffer import integer_field, integers_field, unknown_field
from weebill.formats.tflite.tensors import TfliteTensor
from weebill.support.errors import Error

_CUSTOM, _BLOCKWISE, _MULTI_AXIS = 1, 2, 3  # the members of the union QuantizationDetails
_SCALES, _ZERO_POINTS, _BLOCK_SIZE, _AXES = range(4)  # their fields; the last is block_shape or quantized_dimensions


def read_details(tensor: TfliteTensor, quantization: Any, tensors: dict[int, TfliteTensor]) -> None:
    """They take the place of the tensor's own scales."""
    number, details = quantization.DetailsType(), quantization.Details()
    if number not in (_BLOCKWISE, _MULTI_AXIS):
        tensor.unsupported = "CustomQuantization" if number == _CUSTOM else f"quantization details of kind {number}"
        return
    kind = "BlockwiseQuantization" if number == _BLOCKWISE else "MultiAxisQuantization"
    size, listed = integer_field(details, _BLOCK_SIZE), integers_field(details, _AXES)
    if unknown := unknown_field(details, kind, _AXES + 1):
        tensor.unsupported = unknown
    elif tensor.sparsity or not tensor.stored.size:
        tensor.unsupported = f"{kind} without being a dense constant"
    elif number == _MULTI_AXIS and size:
        tensor.unsupported = "MultiAxisQuantization with a block_size"
    elif number == _MULTI_AXIS:
        if listed != sorted(set(listed) & set(range(len(tensor.shape)))):
            raise Error(f"tensor {tensor.name!r} has scales for the axes {listed} of the shape {list(tensor.shape)}")
        _attach(tensor, [1 if axis in listed else n for axis, n in enumerate(tensor.shape)], details, tensors)
    else:  # LiteRT's blocks lie along the last axis, whatever quantized_dimension says
        _attach(tensor, listed or [*[1] * (len(tensor.shape) - 1), size], details, tensors)


def _attach(tensor: TfliteTensor, block: list[int], details: Any, tensors: dict[int, TfliteTensor]) -> None:
    if len(block) != len(tensor.shape) or any(n < 1 or size % n for size, n in zip(tensor.shape, block, strict=True)):
        raise Error(f"tensor {tensor.name!r} has blocks of {block}, which do not divide its shape {list(tensor.shape)}")
    if math.prod(tensor.shape) > 4 * tensor.stored.size:
        raise Error(f"tensor {tensor.name!r} holds too few bytes for its shape")
    grid = [size // n for size, n in zip(tensor.shape, block, strict=True)]

    def one_for_each_block(field: int, kinds: str) -> np.ndarray:
        holder = tensors[integer_field(details, field)]
        data = None if holder.sparsity else holder.data
        fits = data is not None and data.dtype.kind in kinds and data.size == math.prod(grid)
        if data is None or not fits or np.squeeze(data).shape not in ((data.size,), tuple(n for n in grid if n != 1)):
            what = "floats" if kinds == "f" else "integers"
            raise Error(f"tensor {tensor.name!r} needs {holder.name!r} to be constant {what} of the shape {grid}")
        return data.reshape(grid)

    tensor.block, tensor.scales = tuple(block), one_for_each_block(_SCALES, "f")
    has_zeros = integer_field(details, _ZERO_POINTS) >= 0
    tensor.zeros = one_for_each_block(_ZERO_POINTS, "iu") if has_zeros else np.zeros(1, np.int64)

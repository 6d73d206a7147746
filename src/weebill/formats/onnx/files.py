"""Opens an ONNX file, and decodes its element types and its stored tensors."""

import math
import os
import re
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from weebill.ir.ops.dtypes import FLOAT32, INT8, SUPPORTED, UINT8
from weebill.support.errors import Error, UnsupportedError
from weebill.support.files import is_beside, read_file
from weebill.support.limits import Budget

# Integers of less than a byte are held in one. They are named, as older onnx packages lack some.
_SUB_BYTE = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1), "UINT2": (0, 3)}


def load_model(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(read_file(path))
    except DecodeError as error:
        raise Error(f"{path} is not an ONNX model, or is damaged or cut short") from error


def type_name(code: int) -> str:
    return TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else f"type {code}"


def element_type(code: int) -> np.dtype:
    """The NumPy type that is exactly this ONNX type."""
    for dtype in SUPPORTED:
        if helper.np_dtype_to_tensor_dtype(dtype) == code:
            return dtype
    raise UnsupportedError(f"tensors of {type_name(code).lower()} are not supported")


def sub_byte_limits(code: int) -> tuple[int, int] | None:
    return _SUB_BYTE.get(type_name(code))


def _bits(code: int) -> int:
    width = re.search("[0-9]+", type_name(code))
    return int(width[0]) if width else 8 * helper.tensor_dtype_to_np_dtype(code).itemsize


def working_type(code: int) -> np.dtype:
    """The type in which the graph holds numbers of this ONNX type."""
    if limits := sub_byte_limits(code):
        return INT8 if limits[0] < 0 else UINT8
    return FLOAT32 if "FLOAT" in type_name(code) else element_type(code)


def read_tensor(tensor: TensorProto | onnx.SparseTensorProto, file: Path | None, budget: Budget) -> np.ndarray:
    """A stored tensor, in its working type. External data is looked for beside the model's `file`."""
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tensor, file, budget)
    try:
        dtype = working_type(tensor.data_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"tensor {tensor.name!r}: {error}") from error
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = _external_bytes(tensor, file, budget)
            if helper.np_dtype_to_tensor_dtype(dtype) == tensor.data_type:
                return np.frombuffer(raw, dtype).reshape(tuple(tensor.dims))  # protobuf would copy it twice
            tensor = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
        with np.errstate(over="ignore"):
            return numpy_helper.to_array(tensor).astype(dtype, copy=False)
    except (ValueError, TypeError) as error:
        raise Error(f"the data of tensor {tensor.name!r} does not fit its shape {list(tensor.dims)}") from error


def _dense(tensor: onnx.SparseTensorProto, file: Path | None, budget: Budget) -> np.ndarray:
    values, indices = read_tensor(tensor.values, file, budget), read_tensor(tensor.indices, file, budget)
    budget.earn(tensor.values.name, values.size)
    budget.spend(abs(math.prod(tensor.dims)))
    try:
        if values.shape != indices.shape[:1] or indices.min(initial=0) < 0:
            raise ValueError("each value needs one index, which is not negative")
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        np.put(dense, indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape), values)
    except (ValueError, TypeError, IndexError) as error:
        raise Error(f"sparse tensor {tensor.values.name!r} does not fit its shape {list(tensor.dims)}") from error
    return dense


def _external_bytes(tensor: TensorProto, file: Path | None, budget: Budget) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    where = f"tensor {tensor.name!r} is stored in {location!r}"
    if file is None:
        raise Error(f"{where}: give the model's path, so that the file can be found")
    if not is_beside(file, file.parent / location):
        raise Error(f"{where}, which is outside the model's folder")
    path = Path(os.path.realpath(file.parent / location))
    if not os.path.isfile(path):
        raise Error(f"{where}, which is missing from {file.parent}")
    whole = -(-math.prod(tensor.dims) * _bits(tensor.data_type) // 8)
    offset, length, size = int(entries.get("offset", 0)), int(entries.get("length", 0)) or whole, path.stat().st_size
    if offset < 0 or length < 0 or offset + length > size:
        raise Error(f"{where}, which is cut short: expected {length} bytes at offset {offset}")
    budget.earn(path, size)  # any number of tensors can name the same bytes
    budget.spend(length)
    return read_file(path, offset, length)

"""Opens an ONNX file, and decodes its element types and its stored tensors."""

import math
import os
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from weebill.errors import Error, UnsupportedError
from weebill.ops.dtypes import FLOAT32, INT8, SUPPORTED, UINT8

# Integers of less than a byte are held in one. They are named, as older onnx packages lack some.
_SUB_BYTE = {"INT4": (-8, 7), "UINT4": (0, 15), "INT2": (-2, 1), "UINT2": (0, 3)}


def load_model(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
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


def working_type(code: int) -> np.dtype:
    """The type in which the graph holds numbers of this ONNX type."""
    if limits := sub_byte_limits(code):
        return INT8 if limits[0] < 0 else UINT8
    return FLOAT32 if "FLOAT" in type_name(code) or code == TensorProto.DOUBLE else element_type(code)


def read_tensor(tensor: TensorProto | onnx.SparseTensorProto, file: Path | None) -> np.ndarray:
    """A stored tensor, in its working type. External data is looked for beside the model's `file`."""
    if isinstance(tensor, onnx.SparseTensorProto):
        return _dense(tensor, file)
    try:
        dtype = working_type(tensor.data_type)
    except UnsupportedError as error:
        raise UnsupportedError(f"tensor {tensor.name!r}: {error}") from error
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = _external_bytes(tensor, file)
            tensor = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=raw)
        with np.errstate(over="ignore"):
            return numpy_helper.to_array(tensor).astype(dtype, copy=False)
    except (ValueError, TypeError) as error:
        raise Error(f"the data of tensor {tensor.name!r} does not fit its shape {list(tensor.dims)}") from error


def _dense(tensor: onnx.SparseTensorProto, file: Path | None) -> np.ndarray:
    values, indices = read_tensor(tensor.values, file), read_tensor(tensor.indices, file)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        np.put(dense, indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape), values)
    except (ValueError, TypeError, IndexError, MemoryError) as error:
        raise Error(f"sparse tensor {tensor.values.name!r} does not fit its shape {list(tensor.dims)}") from error
    return dense


def _external_bytes(tensor: TensorProto, file: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    where = f"tensor {tensor.name!r} is stored in {location!r}"
    if file is None:
        raise Error(f"{where}: give the model's path, so that the file can be found")
    path = Path(os.path.realpath(file.parent / location))
    # In Hugging Face's cache the model and its data are both links into one other folder.
    if not path.is_relative_to(file.parent.resolve()) and path.parent != file.resolve().parent:
        raise Error(f"{where}, which is outside the model's folder")
    if not path.is_file():
        raise Error(f"{where}, which is missing from {file.parent}")
    whole = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or whole
    try:
        if offset < 0 or length < 0 or offset + length > path.stat().st_size:
            raise Error(f"{where}, which is cut short: expected {length} bytes at offset {offset}")
        with path.open("rb") as stream:
            stream.seek(offset)
            return stream.read(length)
    except OSError as error:
        raise Error(f"{where}, which cannot be read: {error.strerror}") from error

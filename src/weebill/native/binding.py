"""The runtime's public C API, through ctypes."""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from functools import cache, partial

import numpy as np

from ..support.errors import Error

MAX_RANK = 8
ALIGNMENT = 64
TYPES = ("float32", "float16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "bool")
DTYPES = tuple(map(np.dtype, TYPES))
PACKAGE = __name__.partition(".")[0]  # weebill, or weebill_runtime, as which the light package installs this code
_LIBRARY = {"win32": "weebill.dll", "darwin": "libweebill.dylib"}.get(sys.platform, "libweebill.so")


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("type", c_int),
        ("rank", c_int),
        ("shape", c_int64 * MAX_RANK),
        ("free_axes", c_uint32),
        ("scale", c_float),
        ("zero_point", c_int32),
    )


_TensorList = POINTER(POINTER(TensorInfo))
CustomFunction = ctypes.CFUNCTYPE(c_int, c_void_p, c_char_p, _TensorList, c_int, _TensorList, c_int)
StepHook = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_int, POINTER(TensorInfo), POINTER(c_int64))
StopCheck = ctypes.CFUNCTYPE(c_int, c_void_p)


class Memory(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t))


class Plane(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_size_t), ("row_stride", c_size_t), ("pixel_stride", c_size_t))


class CustomOperator(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("function", c_void_p), ("user", c_void_p))


class SessionOptions(ctypes.Structure):
    _fields_ = (
        ("struct_bytes", c_size_t),
        ("threads", c_int),
        ("callers_arena", c_int),
        ("network", c_char_p),
        ("custom_operators", POINTER(CustomOperator)),
        ("custom_operator_count", c_size_t),
        ("affinity", c_char_p),
        ("backend", c_char_p),
        ("pipeline_cache", c_char_p),
    )


class StepInfo(ctypes.Structure):
    _fields_ = (
        ("source", c_char_p),
        ("operation", c_char_p),
        ("kernel", c_char_p),
        ("multiply_adds", c_double),
        ("seconds", c_double),
        ("why_on_cpu", c_char_p),
    )


class DeviceInfo(ctypes.Structure):
    _fields_ = (
        ("index", c_int),
        ("name", c_char_p),
        ("kind", c_char_p),
        ("memory_bytes", ctypes.c_uint64),
        ("float16_storage", c_int),
        ("float16_arithmetic", c_int),
    )


DeviceFunction = ctypes.CFUNCTYPE(None, c_void_p, POINTER(DeviceInfo))


_SIGNATURES = {
    "wb_error_message": (c_char_p,),
    "wb_instruction_set": (c_char_p,),
    "wb_processor_count": (c_int,),
    "wb_model_load": (c_int, c_char_p, POINTER(c_void_p)),
    "wb_model_map": (c_int, c_char_p, POINTER(c_void_p)),
    "wb_model_contents": (c_void_p, c_void_p, POINTER(c_size_t)),
    "wb_model_load_memory": (c_int, c_void_p, c_size_t, POINTER(c_void_p)),
    "wb_model_free": (None, c_void_p),
    "wb_model_network": (c_char_p, c_void_p, c_int),
    "wb_session_create": (c_int, c_void_p, POINTER(SessionOptions), POINTER(c_void_p)),
    "wb_session_free": (None, c_void_p),
    "wb_input": (POINTER(TensorInfo), c_void_p, c_int),
    "wb_output": (POINTER(TensorInfo), c_void_p, c_int),
    "wb_metadata": (c_char_p, c_void_p, c_char_p),
    "wb_metadata_key": (c_char_p, c_void_p, c_int),
    "wb_set_input": (c_int, c_void_p, c_int, c_void_p, c_size_t),
    "wb_set_frame": (c_int, c_void_p, c_int, c_int, POINTER(Plane), c_int),
    "wb_run": (c_int, c_void_p),
    "wb_run_into": (c_int, c_void_p, POINTER(Memory)),
    "wb_run_outputs": (c_int, c_void_p, POINTER(c_int), c_int),
    "wb_set_stop_check": (None, c_void_p, StopCheck, c_void_p),
    "wb_reset": (None, c_void_p),
    "wb_set_seed": (None, c_void_p, ctypes.c_uint64),
    "wb_cache_length": (c_int64, c_void_p),
    "wb_truncate_cache": (c_int, c_void_p, c_int64),
    "wb_resize": (c_int, c_void_p, POINTER(POINTER(c_int64)), POINTER(c_size_t)),
    "wb_arena_bytes": (c_size_t, c_void_p),
    "wb_list_devices": (c_int, DeviceFunction, c_void_p),
    "wb_session_device": (POINTER(DeviceInfo), c_void_p),
    "wb_set_profiling": (None, c_void_p, c_int),
    "wb_step": (POINTER(StepInfo), c_void_p, c_int),
    "wb_set_trace": (c_int, c_void_p, c_void_p, c_size_t),
    "wb_set_step_hook": (None, c_void_p, StepHook, c_void_p),
}


@cache
def runtime() -> ctypes.CDLL:
    """WEEBILL_LIBRARY names another build, such as one with sanitizers."""
    # An editable install has two folders, of which one holds the library.
    built = (os.path.join(folder, "lib", _LIBRARY) for folder in sys.modules[PACKAGE].__path__)
    path = os.environ.get("WEEBILL_LIBRARY") or next(filter(os.path.exists, built), None)
    if not path:
        raise Error("the runtime is not built: install weebill with pip, or run `make runtime` in its checkout")
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise Error(f"the runtime cannot be loaded: {error}") from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


@cache
def bare_run(library: ctypes.CDLL, keeps_interpreter_lock: bool) -> Callable[[c_void_p], int]:
    """`wb_run`, with no declared types to check. Letting other threads in costs more than a brief run does."""
    return (ctypes.PyDLL if keeps_interpreter_lock else ctypes.CDLL)(library._name)["wb_run"]


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def copy_of(info: TensorInfo) -> np.ndarray:
    array = np.empty(info.shape[: info.rank], DTYPES[info.type])
    if size := info.bytes:
        ctypes.memmove(address_of(array), info.data, size)
    return array


def offer_room(info: TensorInfo, offer: Memory) -> np.ndarray:
    """New bytes that `wb_run_into` can compute the output in."""
    room = np.empty(info.bytes + ALIGNMENT, np.uint8)
    address = address_of(room)
    offer.data, offer.bytes = address + -address % ALIGNMENT, info.bytes
    return room[-address % ALIGNMENT :]


def take_output(info: TensorInfo, offer: Memory, room: np.ndarray) -> np.ndarray:
    return np.ndarray(info.shape[: info.rank], DTYPES[info.type], room) if info.data == offer.data else copy_of(info)


def reader_of(info: TensorInfo, data_decides_sizes: bool) -> Callable[[], np.ndarray]:
    """A quicker `copy_of`, for later runs on the same input memory."""
    if data_decides_sizes or not info.bytes:  # such sizes can move the whole arena
        return partial(copy_of, info)
    memory = (ctypes.c_char * info.bytes).from_address(info.data)
    return np.ndarray(info.shape[: info.rank], DTYPES[info.type], memory).copy


def address_of(array: np.ndarray) -> int:
    """Of a contiguous array. The first way is several times faster, but needs one that is writable and not empty."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return array.ctypes.data


def check(status: int) -> None:
    if status:
        raise Error(text(runtime().wb_error_message()))


def instruction_set() -> str:
    name = runtime().wb_instruction_set()
    check(name is None)
    return text(name)

"""A compiled model."""

import os
from typing import Any

import numpy as np

from ..support.errors import Error

_ALIGNMENT = 64


class Model:
    """The contents of a .wb file. `weebill.compile` makes one, and `bytes(model)` gives them."""

    def __init__(self, contents: bytes) -> None:
        if not isinstance(contents, bytes):
            raise Error(f"a Model holds the bytes of a .wb file, not a {type(contents).__name__}")
        self._memory = _aligned(np.frombuffer(contents, np.uint8))

    def __bytes__(self) -> bytes:
        return self._memory.tobytes()

    def save(self, path: str | os.PathLike[str]) -> None:
        from ..support.files import job, write_atomically  # their imports take longer than all that a session needs

        if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
            raise Error(f"expected a path to save the model to, not {path!r}")
        if os.fsdecode(path).lower().endswith(".tflite"):
            raise Error(
                f"a compiled model is a .wb file: to write {os.fsdecode(path)}, give the source to weebill.convert"
            )
        with job(self):
            write_atomically(os.fsdecode(path), self._memory.data)


def memory_of(model: Model) -> np.ndarray:
    """The bytes, where the runtime can use them as they lie, so that all the model's sessions share them."""
    return _aligned(model._memory)  # an unpickled model may have moved


def _aligned(contents: np.ndarray) -> np.ndarray:
    if contents.ctypes.data % _ALIGNMENT == 0:
        return contents
    memory = np.empty(contents.size + _ALIGNMENT, np.uint8)
    aligned = memory[-memory.ctypes.data % _ALIGNMENT :][: contents.size]
    aligned[:] = contents
    return aligned


def is_compiled(model: Any) -> bool:
    """Whether it is a Model, or the path of a .wb file."""
    if isinstance(model, str | os.PathLike):
        path = os.fsdecode(model)
        return path.lower().endswith(".wb") and "\0" not in path
    return isinstance(model, Model)


def title_of(model: Any) -> str:
    return os.path.basename(os.fsdecode(model)) if isinstance(model, str | os.PathLike) else "the model"

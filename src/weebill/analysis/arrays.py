"""Writes NumPy's files."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from weebill.support.files import Folder


def npy_bytes(array: np.ndarray) -> memoryview:
    np.save(contents := io.BytesIO(), array)
    return contents.getbuffer()


def write_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> list[Path]:
    """By the files' names."""
    return Folder(folder).write({name: npy_bytes(array) for name, array in arrays.items()})

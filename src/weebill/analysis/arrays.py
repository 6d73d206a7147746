"""Writes NumPy's files."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from weebill.errors import Error
from weebill.files import write_atomically


def write_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> list[Path]:
    """By the files' names."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}") from error
    for name, array in arrays.items():
        contents = io.BytesIO()
        np.save(contents, array)
        write_atomically(folder / name, contents.getbuffer())
    return [folder / name for name in arrays]

"""Writes NumPy's files."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from weebill.errors import Error
from weebill.files import write_together


def write_arrays(folder: Path, arrays: Mapping[str, np.ndarray]) -> list[Path]:
    """By the files' names."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}") from error
    files = {str(folder / name): io.BytesIO() for name in arrays}
    for contents, array in zip(files.values(), arrays.values(), strict=True):
        np.save(contents, array)
    write_together({path: contents.getbuffer() for path, contents in files.items()})
    return [folder / name for name in arrays]

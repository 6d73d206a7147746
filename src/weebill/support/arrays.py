"""Reads and writes NumPy's files."""

import io
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from weebill.support.decompression import NUMPY_DAMAGE, check_archive
from weebill.support.errors import Error
from weebill.support.files import Contents, Folder, current_job, note_inputs

NUMBERED = r"[0-9]+(\.[0-9]+)?\.npy"  # outputs, and the steps that wb-run dumps


def load_array(path: Path) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        return np.lib.format.read_array(file)


def load_archive(path: Path) -> dict[str, np.ndarray]:
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        assert archive.zip
        check_archive(path, archive.zip)
        return dict(archive)


def npy_bytes(array: np.ndarray) -> memoryview:
    np.save(contents := io.BytesIO(), array)
    return contents.getbuffer()


def numbered_files(arrays: Iterable[np.ndarray]) -> dict[str, Contents]:
    """0.npy, 1.npy, ...: a tensor's name need not be a safe name for a file."""
    return {f"{index}.npy": npy_bytes(array) for index, array in enumerate(arrays)}


def warn_of_strays(folder: Folder, files: Collection[str]) -> None:
    """Of the numbered files that are left among these new ones, because they are the user's."""
    for name in folder.names(NUMBERED):
        if name not in files and not current_job().input_at(folder.path / name):
            warnings.warn(f"{folder.path / name} is not an output of this run", stacklevel=2)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    note_inputs(path)
    try:
        yield
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error
    except NUMPY_DAMAGE as error:
        raise Error(f"{path} is not a valid {path.suffix} file: {error}") from error

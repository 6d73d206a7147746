"""Reads and writes NumPy's files."""

import io
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from weebill.errors import Error
from weebill.files import write_atomically


def load_array(path: Path) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        return np.lib.format.read_array(file)


def load_archive(path: Path) -> dict[str, np.ndarray]:
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        return dict(archive)


def save_numbered(folder: Path, arrays: Iterable[np.ndarray]) -> list[Path]:
    """0.npy, 1.npy, ...: a tensor's name need not be a safe name for a file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}") from error
    paths = []
    for index, array in enumerate(arrays):
        contents = io.BytesIO()
        np.save(contents, array)
        paths.append(folder / f"{index}.npy")
        write_atomically(paths[-1], contents.getbuffer())
    return paths


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Error(f"{path} is not a valid {path.suffix} file: {error}") from error

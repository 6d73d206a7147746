"""Reads and writes NumPy's files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from weebill.analysis.arrays import write_arrays
from weebill.errors import Error
from weebill.unpacking import NUMPY_DAMAGE, check_archive


def load_array(path: Path) -> np.ndarray:
    with _reading(path), path.open("rb") as file:
        return np.lib.format.read_array(file)


def load_archive(path: Path) -> dict[str, np.ndarray]:
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        assert archive.zip
        check_archive(path, archive.zip)
        return dict(archive)


def save_numbered(folder: Path, arrays: Iterable[np.ndarray]) -> list[Path]:
    """0.npy, 1.npy, ...: a tensor's name need not be a safe name for a file."""
    return write_arrays(folder, {f"{index}.npy": array for index, array in enumerate(arrays)})


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from error
    except NUMPY_DAMAGE as error:
        raise Error(f"{path} is not a valid {path.suffix} file: {error}") from error

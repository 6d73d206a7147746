"""Reads files, and lists folders."""

import io
import os
import stat
import sys
import warnings
from pathlib import Path

from ..errors import Error
from .jobs import note_inputs


def read_file(path: Path, offset: int = 0, length: int = -1) -> bytes:
    """Only a regular one: a device or a pipe may never end."""
    note_inputs(path)
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Error(f"cannot read {path}: it is not a regular file")
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(length)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error


def read_text(path: Path, errors: str = "strict") -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_file(path)), "utf-8-sig", errors).read()
    except UnicodeError as error:
        raise Error(f"cannot read {path}: expected UTF-8 text") from error


def files_under(folder: Path, hidden: bool = False) -> list[Path]:
    """By name, a folder's own before those of its subfolders. Links to folders are followed, each once."""
    files, seen = [], set()
    for parent, subfolders, names in os.walk(folder, onerror=_warn_of_unlisted, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        for listed in subfolders, names:
            listed[:] = sorted(name for name in listed if hidden or not name.startswith("."))
        files += [Path(parent, name) for name in names]
    return files


def _warn_of_unlisted(error: OSError) -> None:
    warnings.warn(f"cannot list {error.filename}: {error.strerror}", stacklevel=2)


def is_beside(model: Path, path: Path) -> bool:
    """Whether `path` is in the model's folder or below it, wherever its links lead."""
    if sys.platform == "win32" and path.anchor != model.anchor:  # to resolve a network path, it would log in there
        return False
    real = Path(os.path.realpath(path))
    # In Hugging Face's cache the model and its data are both links into one other folder.
    return real.is_relative_to(os.path.realpath(model.parent)) or real.parent == Path(os.path.realpath(model)).parent

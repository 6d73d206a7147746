"""Reads a model's files."""

import io
import os
import stat
from pathlib import Path

from weebill.support.errors import Error
from weebill.support.files.jobs import note_inputs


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


def is_beside(model: Path, path: Path) -> bool:
    """Whether `path` is in the model's folder or below it, wherever its links lead."""
    real = Path(os.path.realpath(path))
    # In Hugging Face's cache the model and its data are both links into one other folder.
    return real.is_relative_to(os.path.realpath(model.parent)) or real.parent == Path(os.path.realpath(model)).parent

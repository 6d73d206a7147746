"""Reads a model's files, and writes files so that a failure or Ctrl-C never leaves half of one."""

import contextlib
import io
import os
import secrets
import stat
from collections.abc import Mapping
from pathlib import Path

from weebill.errors import Error

Contents = bytes | bytearray | memoryview


def read_file(path: Path, offset: int = 0, length: int = -1) -> bytes:
    """Only a regular one: a device or a pipe may never end."""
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


def write_atomically(path: str | os.PathLike[str], data: Contents) -> None:
    """Afterwards the file holds all of `data`, or else what it held before. A mapping of the old file stays valid."""
    write_together({os.fspath(path): data})


def write_together(files: Mapping[str, Contents]) -> None:
    """No file changes until all are whole."""
    staged: dict[str, tuple[Path, Path]] = {}
    try:
        for path, data in files.items():
            target = Path(os.path.realpath(path))  # a link keeps pointing at the file
            if target.exists() and not target.is_file():
                target.write_bytes(data)  # a device or a pipe must not be replaced
            else:
                partial = target.parent / f".weebill-{secrets.token_hex(8)}.partial"
                staged[path] = partial, target
                partial.write_bytes(data)
        for path in staged:
            os.replace(*staged[path])
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
    finally:
        for partial, _ in staged.values():
            with contextlib.suppress(OSError):
                partial.unlink()


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("WEEBILL_CACHE") or caches / "weebill").absolute()

"""Writes files so that a failure or Ctrl-C never leaves half of one."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ..errors import Error
from .jobs import current_job

Contents = bytes | bytearray | memoryview


def write_atomically(path: str | os.PathLike[str], data: Contents) -> None:
    """To a name that the user gave. Afterwards the file holds all of `data`, or else what it held before."""
    with new_file(Path(path)) as partial:
        partial.write_bytes(data)


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[Path]:
    """The same for a file that is written in parts, to the path that this gives."""
    job = current_job()
    job.check_output(path, is_named=True)
    with staged([path]) as partials, writing(path):
        yield partials[path]
    job.written.append(path)


def write_together(files: Mapping[Path, Contents], programs: Collection[Path] = ()) -> None:
    with staged(files, programs) as partials:
        for path, data in files.items():
            with writing(path):
                partials[path].write_bytes(data)


@contextlib.contextmanager
def staged(paths: Collection[Path], programs: Collection[Path] = ()) -> Iterator[dict[Path, Path]]:
    """Gives the place to write each to. No file changes until all are whole, and then they do in order.

    A mapping of an old file stays valid, or on Windows keeps it from being replaced.
    """
    moves: dict[Path, tuple[Path, Path]] = {}
    try:
        for path in paths:
            with writing(path):
                if path.is_file() or not path.exists():  # a device or a pipe must not be replaced
                    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
                    moves[path] = target.parent / f".weebill-{os.urandom(8).hex()}.partial", target
                    moves[path][0].touch(0o777 if path in programs else 0o666)
        yield {path: moves[path][0] if path in moves else path for path in paths}
        for path, (partial, _) in moves.items():
            with writing(path), partial.open("ab") as file:
                os.fsync(file.fileno())  # or a power cut could leave zeros under the final name
        for path, move in moves.items():
            with writing(path):
                os.replace(*move)
    finally:
        for partial, _ in moves.values():
            with contextlib.suppress(OSError):
                partial.unlink()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        may_be_open = sys.platform == "win32" and isinstance(error, PermissionError) and os.path.isfile(path)
        advice = " (Windows replaces no file that is read-only, or that a program or a session has open)" * may_be_open
        raise Error(f"cannot write {path}: {error.strerror}{advice}") from error


def cache_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("WEEBILL_CACHE") or caches / "weebill").absolute()

"""Writes files so that a failure or Ctrl-C never leaves half of one."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from weebill.support.errors import Error
from weebill.support.files.jobs import current_job

Contents = bytes | bytearray | memoryview


def write_atomically(path: str | os.PathLike[str], data: Contents) -> None:
    """To a name that the user gave. Afterwards the file holds all of `data`, or else what it held before."""
    job = current_job()
    job.check_output(Path(path), is_named=True)
    write_together({Path(path): data})
    job.written.append(Path(path))


def write_together(files: Mapping[Path, Contents], programs: Collection[Path] = ()) -> None:
    """No file changes until all are whole, and then they do in order. A mapping of an old file stays valid."""
    staged: dict[Path, tuple[Path, Path]] = {}
    try:
        for path, data in files.items():
            if path.exists() and not path.is_file():
                path.write_bytes(data)  # a device or a pipe must not be replaced
            else:
                target = Path(os.path.realpath(path))  # a link keeps pointing at the file
                partial = target.parent / f".weebill-{os.urandom(8).hex()}.partial"
                staged[path] = partial, target
                partial.touch(0o777 if path in programs else 0o666)
                with partial.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())  # or a power cut could leave zeros under the final name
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

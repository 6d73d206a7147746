"""Writing files so that a failure never leaves half of one."""

import contextlib
import os
import secrets
from pathlib import Path

from weebill.errors import Error


def write_atomically(path: str | os.PathLike[str], data: bytes | bytearray | memoryview) -> None:
    """Afterwards the file holds all of `data`, or else what it held before. A mapping of the old file stays valid."""
    target = Path(os.path.realpath(path))  # a link keeps pointing at the file
    partial = target.parent / f".weebill-{secrets.token_hex(8)}.partial"
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(data)  # a device or a pipe must not be replaced
            return
        partial.write_bytes(data)
        partial.replace(target)
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()

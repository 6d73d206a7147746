"""The cache of build products. An entry is named by all that it depends on, and appears whole or not at all."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from weebill.support.errors import Error
from weebill.support.files import cache_folder


def made(name: str, depends_on: Iterable[object], make: Callable[[Path], object]) -> Path:
    """The entry's path. If it is new, `make` first writes a file or a folder at the path that it is given."""
    digest = hashlib.sha256(name.encode())
    for part in depends_on:
        digest.update(hashlib.sha256(part if isinstance(part, bytes) else repr(part).encode()).digest())
    entry = cache_folder() / digest.hexdigest()[:32]
    try:
        if not entry.exists():
            entry.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=entry.parent, prefix="partial-") as scratch:
                partial = Path(scratch, "entry")
                partial.mkdir()
                make(partial / name)
                partial.rename(entry)
    except OSError as error:
        if not os.path.exists(entry):  # else a build beside this one has made it first
            raise Error(
                f"cannot write to the cache {cache_folder()}: {error.strerror} (WEEBILL_CACHE moves it)"
            ) from error
    return entry / name

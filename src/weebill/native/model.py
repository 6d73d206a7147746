"""A compiled model."""

import os
from typing import Any

from weebill.support.errors import Error
from weebill.support.files import job, write_atomically


class Model:
    """The contents of a .wb file. `weebill.compile` makes one, and `bytes(model)` gives them."""

    def __init__(self, contents: bytes) -> None:
        if not isinstance(contents, bytes):
            raise Error(f"a Model holds the bytes of a .wb file, not a {type(contents).__name__}")
        self._contents = contents

    def __bytes__(self) -> bytes:
        return self._contents

    def save(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
            raise Error(f"expected a path to save the model to, not {path!r}")
        with job(self):
            write_atomically(os.fsdecode(path), self._contents)


def is_compiled(model: Any) -> bool:
    """Whether it is a Model, or the path of a .wb file."""
    if isinstance(model, str | os.PathLike):
        path = os.fsdecode(model)
        return path.lower().endswith(".wb") and "\0" not in path
    return isinstance(model, Model)


def title_of(model: Any) -> str:
    return os.path.basename(os.fsdecode(model)) if isinstance(model, str | os.PathLike) else "the model"

"""A compiled model."""

import os


class Model:
    """The contents of a .wb file. `weebill.compile` makes one, and `bytes(model)` gives them."""

    def __init__(self, contents: bytes) -> None:
        self._contents = contents

    def __bytes__(self) -> bytes:
        return self._contents

    def save(self, path: str | os.PathLike[str]) -> None:
        from weebill.files import write_atomically  # a session should not wait for its imports

        write_atomically(path, self._contents)

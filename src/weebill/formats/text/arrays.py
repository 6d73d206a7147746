"""Arrays: small ones as text, and the others in a safetensors file beside the text."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from weebill.formats.text.syntax import INTEGER, REAL, Cursor
from weebill.ir.graph import TensorType
from weebill.ir.ops.dtypes import BOOL, limits
from weebill.support.errors import Error
from weebill.support.files import note_inputs

MAX_INLINE = 16  # elements
_CHECKSUM_PREFIX = "sha256:"  # a stamp without it only pairs the two files


def number_text(number: Any) -> str:
    """The shortest text that gives back a NumPy scalar."""
    return str(number).lower()


def parse_number(cursor: Cursor, dtype: np.dtype) -> Any:
    if dtype == BOOL:
        return cursor.accept("true") or (False if cursor.accept("false") else cursor.fail("true or false"))
    if dtype.kind == "f":
        return float(cursor.take(REAL, "a number"))
    number, (low, high) = int(cursor.take(INTEGER, "a whole number")), limits(dtype)
    if not low <= number <= high:
        raise Error(f"expected a number from {low} to {high}, as {dtype} holds, but found {number}")
    return number


def inline_elements(array: np.ndarray) -> list[str] | None:
    """The elements as text if they are few, or only one if all are the same. None if text would lose a bit."""
    flat = np.ascontiguousarray(array).reshape(-1)
    bits = flat.view(f"u{flat.itemsize}")
    if flat.size and (bits == bits[0]).all():
        flat = flat[:1]
    if flat.size > MAX_INLINE:
        return None
    texts = list(map(number_text, flat))
    again = np.array([parse_number(Cursor(text), flat.dtype) for text in texts], flat.dtype)
    return texts if again.tobytes() == flat.tobytes() else None


def _stamp_of(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for key in sorted(arrays):
        digest.update(key.encode())
        digest.update(arrays[key].data)
    return _CHECKSUM_PREFIX + digest.hexdigest()[:16]


class WeightsWriter:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self._keys: dict[int, tuple[str, np.ndarray]] = {}  # by the array's identity, which holding it keeps unique

    def add(self, array: np.ndarray, hint: str) -> str:
        """The array's key."""
        if id(array) not in self._keys:
            key = stem = re.sub(r"[^A-Za-z0-9./#]+", "_", hint)
            while key in self.arrays:
                key = f"{stem}.{len(self.arrays)}" if key == stem else f"{key}.0"
            self.arrays[key] = np.array(array, order="C", copy=None)
            self._keys[id(array)] = key, array
        return self._keys[id(array)][0]

    def finish(self) -> tuple[bytes, str]:
        """The file's bytes, and the stamp that pairs it with its text."""
        import safetensors.numpy  # only a .wbt file needs it

        stamp = _stamp_of(self.arrays)
        return safetensors.numpy.save(self.arrays, {"stamp": stamp}), stamp


class WeightsReader:
    def __init__(self, path: Path, stamp: str | None) -> None:
        """A file with no stamp is accepted, since the tools with which people edit weights drop it."""
        import safetensors

        note_inputs(path)
        self.name = path.name
        try:
            with safetensors.safe_open(path, "np") as file:
                found = (file.metadata() or {}).get("stamp")
                self.arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        except (OSError, safetensors.SafetensorError, TypeError, AttributeError) as error:
            raise Error(f"cannot read the weights, {path}: {error}") from error
        if stamp and found and stamp != found:
            raise Error(f"{path} was written with another text: its stamp is {found}. To use it, delete this stamp")
        if stamp and found and stamp.startswith(_CHECKSUM_PREFIX) and stamp != _stamp_of(self.arrays):
            raise Error(f"{path} is damaged: its arrays do not match its stamp. If you changed them, delete this stamp")

    def get(self, key: str, expected: TensorType) -> np.ndarray:
        if key not in self.arrays:
            raise Error(f"{self.name} has no tensor {key!r}")
        array = self.arrays[key]
        if (array.dtype, array.shape) != expected:
            wanted, found = f"{expected.dtype}{list(expected.shape)}", f"{array.dtype}{list(array.shape)}"
            raise Error(f"expected {key!r} to be {wanted}, but in {self.name} it is {found}")
        return array

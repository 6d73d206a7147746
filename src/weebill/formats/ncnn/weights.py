"""The .bin file: the layers' arrays, one after another, with nothing to say where each ends."""

import math
from functools import cached_property
from pathlib import Path

import numpy as np

from weebill.support.errors import Error
from weebill.support.files import is_beside, note_inputs, read_file

FLOAT32_TAGS = (0, 0x0002C056)
FLOAT16_TAG = 0x01306B47
BFLOAT16_TAG = 0x01348B83
INT8_TAG = 0x000D4B38
TABLE_ENTRIES = 256  # after any other tag come a table of floats and a byte for each weight


class WeightsError(Exception):
    """No Error, so that it stops the import even after an unknown operator."""


class Weights:
    """A layer must take all of its arrays before anything can stop it, or the next one would read them."""

    def __init__(self, param: Path) -> None:
        spellings = [param.with_suffix(suffix) for suffix in (".bin", ".BIN")]
        self.path = next(filter(Path.exists, spellings), spellings[0])
        self.offset = 0
        if not is_beside(param, self.path):
            raise Error(f"{self.path} is a link to a file outside the model's folder")
        note_inputs(self.path)

    def raw(self, *shape: int) -> np.ndarray:
        """Floats with no tag."""
        return self._take("<f4", shape)

    def tagged(self, *shape: int) -> np.ndarray:
        """float32 or int8, however it is stored."""
        tag = self._take("<u4", (1,)).item()
        if tag in FLOAT32_TAGS:
            return self.raw(*shape)
        if tag == FLOAT16_TAG:
            return self._take("<f2", shape).astype(np.float32)
        if tag == BFLOAT16_TAG:
            return (self._take("<u2", shape).astype(np.uint32) << 16).view(np.float32)
        if tag == INT8_TAG:
            return self._take("i1", shape)
        return self.raw(TABLE_ENTRIES)[self._take("u1", shape)]

    def finish(self) -> None:
        if self.path.exists() and self.offset < len(self._data):
            raise WeightsError(
                f"{self.path} is too long: it has {len(self._data)} bytes, and the layers take {self.offset}"
            )

    @cached_property
    def _data(self) -> bytes:
        try:
            return read_file(self.path)
        except Error as error:
            raise WeightsError(f"it needs weights, but {error}") from error

    def _take(self, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
        if min(shape) <= 0:
            raise Error(f"expected positive sizes, but its parameters give its weights the shape {list(shape)}")
        start, count = self.offset, math.prod(shape)
        end = start + count * np.dtype(dtype).itemsize
        if end > len(self._data):
            raise WeightsError(f"{self.path} is too short: it has {len(self._data)} bytes, and this layer needs {end}")
        self.offset = end + -end % 4
        return np.frombuffer(self._data, dtype, count, start).reshape(shape)

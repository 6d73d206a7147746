"""What Ultralytics says of a model, in the zip archive that it appends to the file."""

import ast
import io
import json
import zipfile
from collections.abc import Callable
from typing import Any

from weebill.support.decompression import NUMPY_DAMAGE
from weebill.support.limits import MAX_METADATA_BYTES

# Today's name, the one before 2025, and YOLOv5's.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "metadata.json": json.loads,
    "temp_meta.txt": ast.literal_eval,
    "meta.txt": ast.literal_eval,
}


def read_metadata(content: bytes) -> dict[str, str]:
    """In the text form of their ONNX exports. Others put anything under these names, so what is unlike it is left."""
    try:
        notes = _parsed(content)
        if not isinstance(notes, dict) or notes.keys().isdisjoint({"names", "task"}):
            return {}
        for key in notes.keys() & {"names", "kpt_names"}:
            if isinstance(notes[key], dict):  # JSON has turned the classes' numbers into text
                notes[key] = {int(number): name for number, name in notes[key].items()}
        return {_printable(key): _printable(value) for key, value in notes.items()}
    except (*NUMPY_DAMAGE, OSError, TypeError, OverflowError, MemoryError):
        return {}


def _parsed(content: bytes) -> Any:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            # zipfile bounds what it unpacks at a time only for these two methods.
            is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if member.filename in _PARSERS and is_bounded and member.file_size <= MAX_METADATA_BYTES:
                with archive.open(member) as file:
                    return _PARSERS[member.filename](file.read(MAX_METADATA_BYTES).decode())
    return None


def _printable(value: Any) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return str(value).encode(errors="replace").decode()

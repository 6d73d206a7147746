"""The names of a model's classes."""

import ast
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from weebill.support.errors import Error
from weebill.support.files import read_text

Labels = str | os.PathLike[str] | Iterable[str] | None


def class_names(labels: Labels, metadata: Mapping[str, str]) -> list[str]:
    """From a file, a list, or else the model's metadata. Empty if there are none."""
    if labels is None:
        return _stored(metadata)
    is_file = isinstance(labels, str | os.PathLike)
    names = _listed(_read(Path(labels)) if isinstance(labels, str | os.PathLike) else labels)
    if not names:
        raise Error(f"{labels if is_file else 'labels'} must hold a name for each class, from class 0 on")
    return names


def _read(path: Path) -> Any:
    text = read_text(path)
    if path.suffix.lower() == ".json":
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise Error(f"cannot read the labels in {path}: {error}") from error
    return [line.strip() for line in text.rstrip().splitlines()]


def _stored(metadata: Mapping[str, str]) -> list[str]:
    """Ultralytics writes a Python dict. Other exporters may mean anything by these keys."""
    for key, parse in (("classes", json.loads), ("names", ast.literal_eval)):
        try:
            if names := _listed(parse(metadata[key])):
                return names
        except (KeyError, ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return []


def _listed(names: Any) -> list[str]:
    if isinstance(names, Mapping):
        names = [names.get(index, names.get(str(index))) for index in range(len(names))]
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else []
    return names if all(isinstance(name, str) for name in names) else []

"""The names of a model's classes."""

import ast
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from weebill.support.errors import Error
from weebill.support.files import read_text

Labels = str | os.PathLike[str] | Iterable[str] | None


def class_names(labels: Labels, metadata: Mapping[str, str]) -> list[str]:
    """From a file, a list, or else the model's metadata. Empty if there are none."""
    if labels is None:
        return _stored(metadata)
    return _given(labels, lambda text: [line.strip() for line in text.rstrip().splitlines()])


def characters(labels: Labels, metadata: Mapping[str, str]) -> list[str]:
    """The same for a text recognizer. PP-OCR's exports keep theirs under `character`."""
    if labels is None:
        return _stored(metadata) or _characters_in(metadata.get("character", ""))
    return _given(labels, _characters_in)


def _characters_in(text: str) -> list[str]:
    """One on each line, or all on one line. A space is a character, and so is all else at which Python ends lines."""
    lines = [line for line in re.split(r"\r\n?|\n", text) if line]
    return list(lines[0]) if len(lines) == 1 else [line.strip(" \t") or line[0] for line in lines]


def _given(labels: Any, split: Callable[[str], list[str]]) -> list[str]:
    is_file = isinstance(labels, str | os.PathLike)
    names = _listed(_read(Path(labels), split) if is_file else labels)
    if not names:
        raise Error(f"{labels if is_file else 'labels'} must hold a name for each class, from class 0 on")
    return names


def _read(path: Path, split: Callable[[str], list[str]]) -> Any:
    text, suffix = read_text(path), path.suffix.lower()
    try:
        if suffix in (".yaml", ".yml"):
            return _in_settings(yaml.load(text, yaml.BaseLoader))  # it leaves `no` and `7` as text
        return json.loads(text) if suffix == ".json" else split(text)
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise Error(f"cannot read the labels in {path}: {error}") from error


def _in_settings(settings: Any) -> Any:
    """Ultralytics' data.yaml, or PP-OCR's inference.yml."""
    for key in ("names", "PostProcess", "character_dict"):
        settings = settings.get(key, settings) if isinstance(settings, dict) else settings
    return settings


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

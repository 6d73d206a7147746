"""The metadata.yaml that Ultralytics leaves beside an ncnn export."""

import re
from dataclasses import replace
from pathlib import Path

import yaml

from weebill.formats.ncnn.inputs import INPUT_PARAMETERS
from weebill.formats.ncnn.param import LayerLine
from weebill.support.errors import Error
from weebill.support.files import is_beside, read_text
from weebill.support.limits import MAX_METADATA_BYTES


class _Loader(yaml.SafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Nothing is merged, since merges of merges grow without bound."""


def read_metadata(param: Path) -> dict[str, str]:
    """With the keys and the text of Ultralytics' ONNX exports. A file that is damaged, or another's, gives nothing."""
    path = param.with_name("metadata.yaml")
    if not path.is_file() or not is_beside(param, path) or path.stat().st_size > MAX_METADATA_BYTES:
        return {}
    try:
        notes = yaml.load(read_text(path), _Loader)
        if not isinstance(notes, dict) or "names" not in notes or not _is_small(notes):
            return {}
        return {str(key): str(value) for key, value in notes.items()}
    except (Error, yaml.YAMLError, ValueError, RecursionError):
        return {}


def with_image_size(records: list[LayerLine], metadata: dict[str, str]) -> list[LayerLine]:
    """These exports leave their Input layer empty, and give the size here."""
    size = re.fullmatch(r"\[([0-9]{1,5}), ([0-9]{1,5})\]", metadata.get("imgsz", ""))
    inputs = [record for record in records if record.kind == "Input"]
    if not size or len(inputs) != 1 or inputs[0].parameters:
        return records
    sizes = {"h": size[1], "w": size[2], "c": "1" if metadata.get("channels") == "1" else "3"}
    hints = {INPUT_PARAMETERS[axis][0]: [text] for axis, text in sizes.items()}
    return [replace(record, parameters=hints) if record is inputs[0] else record for record in records]


def _is_small(notes: object) -> bool:
    """Aliases can make a short file stand for an endless text."""
    waiting, room = [notes], MAX_METADATA_BYTES
    while waiting and room > 0:
        item = waiting.pop()
        room -= len(item) if isinstance(item, str | bytes | dict | list | tuple | set) else len(str(item))
        if isinstance(item, dict):
            waiting += [*item, *item.values()]
        elif isinstance(item, list | tuple | set):
            waiting += item
    return room > 0

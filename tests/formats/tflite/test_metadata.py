"""Ultralytics' notes reach the graph in the form that their ONNX exports have."""

import io
import json
import zipfile

import pytest
from support.tflite_models import Op, Tensor, pack, read

NOTES = {"task": "pose", "names": {0: "cat", 1: "it's"}, "kpt_shape": [17, 3], "end2end": False, "args": {"nms": True}}
AS_IN_ONNX = {key: str(value) for key, value in NOTES.items()}


def with_member(name, text):
    file = io.BytesIO(pack(Op("ABS", [Tensor((2,))])))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("labels.txt", "other")
        archive.writestr(name, text)
    return file.getvalue()


@pytest.mark.parametrize(("name", "spell"), [("metadata.json", json.dumps), ("temp_meta.txt", str), ("meta.txt", str)])
def test_each_form(name, spell, tmp_path):
    assert read(with_member(name, spell(NOTES)), tmp_path).metadata == AS_IN_ONNX


@pytest.mark.parametrize(
    "text", ["[1]", "{", '{"owner": 1}', "[" * 99_999, json.dumps(NOTES) + " " * (1 << 20)], ids=lambda text: text[:9]
)
def test_foreign_or_huge_notes_are_left(text, tmp_path):
    assert read(with_member("metadata.json", text), tmp_path).metadata == {}


def test_a_damaged_archive_does_not_stop_the_model(tmp_path):
    content = with_member("metadata.json", json.dumps(NOTES))
    for position in range(content.index(b"PK\3\4"), len(content)):
        damaged = content[:position] + b"\xff" + content[position + 1 :]
        assert read(damaged, tmp_path).metadata in ({}, AS_IN_ONNX)

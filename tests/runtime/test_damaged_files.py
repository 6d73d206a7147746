"""What the runtime says of files that are cut, damaged or newer than itself. tests/fuzz tries many more."""

import struct
import zlib

import numpy as np
import pytest
from fuzz import runtime_seeds
from support import builds

from weebill.backends.cpu import writer
from weebill.program import operations, tables

OK, FORMAT, VERSION = 0, 2, 3


def parsed(file):
    """The records, each a code and a list of words, and the weights."""
    table_bytes, weights_offset = struct.unpack_from("<QQ", file, 16)
    words, records, at = np.frombuffer(file, "<u4", table_bytes // 4, tables.HEADER_BYTES).tolist(), [], 0
    while at < len(words):
        code, length = divmod(words[at], 1 << 24)
        records.append((code, words[at + 1 : at + 1 + length]))
        at += 1 + length
    return records, file[weights_offset:]


def assembled(records, weights):
    """With a checksum that is right, so that the checks behind it are reached."""
    words = [word for code, fields in records for word in (code << 24 | len(fields), *fields)]
    table = np.array(words, np.int64).astype("<u4").tobytes()
    weights_offset = -(-(tables.HEADER_BYTES + len(table)) // tables.ALIGNMENT) * tables.ALIGNMENT
    checked = struct.pack("<QQQ24x", len(table), weights_offset, len(weights)) + table
    checked = checked.ljust(weights_offset - 16, b"\0") + weights
    return tables.MAGIC + struct.pack("<II", tables.VERSION, zlib.crc32(checked)) + checked


def answers_to(jobs):
    return builds.drive([builds.sanitized_driver()], jobs, builds.sanitized_isa())[1]


@pytest.fixture(scope="module")
def sound():
    file = writer.write({"main": runtime_seeds.program_of(runtime_seeds.free_sizes)})
    return builds.Job("free sizes", file, {"x0": np.ones((1, 9, 8, 3), np.float32)})


def test_cut_short(sound):
    lengths = [*range(1, 70), *range(70, len(sound.file), 37), len(sound.file) - 1]
    for answer in answers_to([sound._replace(file=sound.file[:length]) for length in lengths]):
        assert answer.status == FORMAT and "cut short" in answer.message


def test_any_changed_byte_is_found(sound):
    end = len(sound.file)
    places = [*range(tables.HEADER_BYTES), *range(tables.HEADER_BYTES, end, 17), end - 1]
    files = [sound.file[:at] + bytes([sound.file[at] ^ 16]) + sound.file[at + 1 :] for at in places]
    assert {answer.status for answer in answers_to([sound._replace(file=file) for file in files])} == {FORMAT, VERSION}


def with_longer_operations(records, word):
    tuned = [0 for spec in operations.Conv.specs().values() if spec.is_tuned]  # which the writer has left out
    return [(code, [*fields, *tuned, word] if code == operations.Conv.code else fields) for code, fields in records]


def test_what_a_later_release_may_add(sound):
    records, weights = parsed(sound.file)
    assert assembled(records, weights) == sound.file
    harmless = [[*records, (255, [1, 2, 3])], with_longer_operations(records, 0)]
    needed = [[*records, (tables.FIRST_SKIPPABLE - 1, [])], [*records, (31, [])], with_longer_operations(records, 1)]
    files = [assembled(changed, weights) for changed in (records, *harmless, *needed)]
    original, *answers = answers_to([sound._replace(file=file) for file in files])
    for answer in answers[: len(harmless)]:
        assert answer.status == OK
        assert [y.tobytes() for y in answer.outputs.values()] == [y.tobytes() for y in original.outputs.values()]
    for answer in answers[len(harmless) :]:
        assert answer.status == VERSION and "newer runtime" in answer.message


def test_unknown_version(sound):
    (answer,) = answers_to([sound._replace(file=sound.file[:8] + struct.pack("<I", 77) + sound.file[12:])])
    assert answer.status == VERSION and "version 77" in answer.message

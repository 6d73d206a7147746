"""A file is not trusted: whatever it holds, the result is an error or a clean run. Sanitizers watch for more."""

import os
import struct
import zlib

import numpy as np
import pytest
from support import builds
from support.all_cases import FAMILIES, cases_of
from support.cases import Sketch

import weebill
from weebill import ops
from weebill.graph import dims
from weebill.program import operations, tables

OK, FORMAT, VERSION = 0, 2, 3
# For a longer search: WEEBILL_DAMAGE_ROUNDS=20 pytest tests/runtime/test_damaged_files.py
ROUNDS = int(os.environ.get("WEEBILL_DAMAGE_ROUNDS", 1))
EDGE_WORDS = (0, 1, 2, 3, 4, 8, 16, 255, 1 << 16, 1 << 17, 1 << 30, 2**31 - 2, 2**31 - 1, -1, -2, -4, -(2**31))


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
    head = tables.MAGIC + struct.pack("<II", tables.VERSION, zlib.crc32(checked)) + checked
    return head.ljust(weights_offset, b"\0") + weights


def damaged(rng, file):
    records, weights = parsed(file)
    if rng.random() < 0.05:
        return assembled(records, rng.bytes(len(weights)))
    for _ in range(rng.choice([1, 1, 2, 3])):
        is_operation = rng.random() < 0.6
        chosen = [fields for code, fields in records if (code >= tables.FIRST_OPERATION) == is_operation]
        fields = chosen[rng.integers(len(chosen))] if chosen else records[0][1]
        index = rng.integers(len(fields))
        old = fields[index]
        new = int(rng.choice([rng.choice(EDGE_WORDS), old + rng.choice([-2, -1, 1, 2]), 2 * old, rng.integers(12)]))
        # One size is often in several records, which have to agree before a kernel sees it.
        everywhere = old > 2 and rng.random() < 0.3
        for _, others in records if everywhere else ():
            others[:] = [new if word == old else word for word in others]
        fields[index] = new
    return assembled(records, weights)


def free_sizes():
    """A file with a table of sizes, checks, selections and state."""
    s = Sketch(0)
    x = s.data(1, dims.symbol("height"), dims.symbol("width"), 3)
    y = s.pool(s.conv(x, 5, stride=2))
    total = s.state("total", np.zeros((1, 1, 1, 5), np.float32))
    total.next = s.map("add", total.current, s.reduce("mean", y, [1, 2]))
    graph = s.done(s.upsample(y), total.next, s.add(ops.CumulativeSum(2), y))
    return builds.Job("free sizes", bytes(weebill.compile(graph)), {x.name: s.values((1, 9, 8, 3), np.float32)})


def answers_to(jobs):
    return builds.drive([builds.sanitized_driver()], jobs, builds.sanitized_isa())[1]


@pytest.fixture(scope="module")
def sound():
    return free_sizes()


def small_jobs(name):
    jobs = [builds.Job(case.name, file, case.feed) for case in cases_of(name) for file in case.programs]
    return [job for job in jobs if len(job.file) + sum(array.nbytes for array in job.feed.values()) < 20000]


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_changed_words(seed, sound):
    rng, jobs = np.random.default_rng(seed), []
    for choices in filter(None, [*map(small_jobs, FAMILIES), [sound], [sound]]):
        for attempt in range(150):
            job = choices[rng.integers(len(choices))]
            jobs.append(job._replace(name=f"{job.name}, attempt {attempt}", file=damaged(rng, job.file)))
    answers = answers_to(jobs)
    refused = [answer for answer in answers if answer.status != OK]
    assert len(jobs) / 10 < len(refused) < len(jobs) * 9 / 10
    assert not any("checksum" in answer.message for answer in refused)


def test_cut_short(sound):
    lengths = [*range(1, 70), *range(70, len(sound.file), 37), len(sound.file) - 1]
    for answer in answers_to([sound._replace(file=sound.file[:length]) for length in lengths]):
        assert answer.status == FORMAT and "cut short" in answer.message


def test_any_changed_byte_before_the_weights_is_found(sound):
    end = tables.HEADER_BYTES + struct.unpack_from("<Q", sound.file, 16)[0]
    places = [*range(tables.HEADER_BYTES), *range(tables.HEADER_BYTES, end, 17), end - 1]
    files = [sound.file[:at] + bytes([sound.file[at] ^ 16]) + sound.file[at + 1 :] for at in places]
    assert {answer.status for answer in answers_to([sound._replace(file=file) for file in files])} == {FORMAT, VERSION}


def with_longer_operations(records, word):
    return [(code, [*fields, word] if code == operations.Conv.code else fields) for code, fields in records]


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

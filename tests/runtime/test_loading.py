"""A loaded model is safe from changes to its file, and a damaged file does not load."""

import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from support.graph_models import Net

import weebill
from weebill.execution.local import LocalExecutor
from weebill.formats import text

FEED = {"x0": np.random.default_rng(0).uniform(-1, 1, (1, 4, 4, 32)).astype(np.float32)}


def layers(count=4):
    net = Net()
    x = net.data(1, 4, 4, 32)
    for _ in range(count):
        x = net.map("tanh", net.conv(x, 32))
    return net.done(x)


@pytest.fixture(scope="module")
def contents():
    return bytes(weebill.compile(layers()))


@pytest.fixture
def path(tmp_path, contents):
    (tmp_path / "m.wb").write_bytes(contents)
    return tmp_path / "m.wb"


def answer(session):
    (y,) = session.run(FEED).values()
    assert np.isfinite(y).all() and y.any()
    return y.tobytes()


def half_zeros(contents):
    return contents[: len(contents) // 2].ljust(len(contents), b"\0")


def as_format_1(contents):
    (table_bytes,) = struct.unpack_from("<16xQ", contents)
    return contents[:8] + struct.pack("<II", 1, zlib.crc32(contents[16 : 64 + table_bytes])) + contents[16:]


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def test_a_session_outlives_changes_to_its_file(path, contents):
    session = LocalExecutor(path, 1)
    expected = answer(session)
    for changed in (half_zeros(contents), b""):
        path.write_bytes(changed)
        assert answer(session) == expected
        assert session.contents == contents


def test_a_file_is_mapped_only_on_request(path):
    copied = weebill.Session(path, 1)
    assert not is_mapped(path)
    mapped = weebill.Session(path, 1, map=True)
    assert is_mapped(path) and answer(mapped) == answer(copied)
    del mapped
    assert not is_mapped(path)


def test_only_a_compiled_file_can_be_mapped(contents):
    with pytest.raises(weebill.Error, match=r"map=True needs the path of a \.wb file"):
        weebill.Session(weebill.Model(contents), map=True)


@pytest.mark.parametrize("way", ["copy", "map", "memory"])
def test_a_file_whose_second_half_is_zeros_is_refused(path, contents, way):
    path.write_bytes(half_zeros(contents))
    model = weebill.Model(path.read_bytes()) if way == "memory" else path
    with pytest.raises(weebill.Error, match="the file is damaged"):
        weebill.Session(model, **({"map": True} if way == "map" else {}))


def test_any_flipped_bit_or_zeroed_run_is_refused(contents):
    random = np.random.default_rng(0)
    header_bits = [(at, bit) for at in range(64) for bit in range(8)]
    other_bits = [(at, at % 8) for at in (*range(64, len(contents), 997), *range(len(contents) - 40, len(contents)))]
    files = [
        contents[:at] + bytes([contents[at] ^ 1 << bit]) + contents[at + 1 :] for at, bit in header_bits + other_bits
    ]
    runs = [(8, 4), (12, 4), (8, 8), *((at, 512) for at in random.integers(0, len(contents) - 512, 50))]
    files += [contents[:at] + bytes(length) + contents[at + length :] for at, length in runs]
    files.append(contents[:8] + struct.pack("<I", 1) + contents[12:])
    for file in set(files) - {contents}:
        with pytest.raises(weebill.Error):
            weebill.Session(weebill.Model(file), 1)


def test_the_checksum_is_zlibs_at_every_length():
    """The runtime takes 16 bytes at a time once there are more than 4,800, in blocks of 9,600."""
    small = bytes(weebill.compile(layers(0)))
    weights_at, weight_bytes = struct.unpack_from("<24xQQ", small)
    noise = np.random.default_rng(0).bytes(30_000)
    for length in (*range(4790, 4840), *range(14390, 14440), 9600, 24000, 30_000):
        extra = length - (weights_at + weight_bytes - 16)
        checked = small[16:32] + struct.pack("<Q", weight_bytes + extra) + small[40:] + noise[:extra]
        file = small[:12] + struct.pack("<I", zlib.crc32(checked)) + checked
        assert LocalExecutor(weebill.Model(file), 1).contents == file


def test_format_1_opens_unless_its_weights_are_plainly_lost(contents):
    old = as_format_1(contents)
    assert answer(weebill.Session(weebill.Model(old), 1)) == answer(weebill.Session(weebill.Model(contents), 1))
    with pytest.raises(weebill.Error, match="the file is damaged: its end is zeros"):
        weebill.Session(weebill.Model(half_zeros(old)))


def test_format_1_may_end_in_zeros():
    net = Net()
    padded = [net.concat([net.data(4), net.constant(np.zeros(size, np.float32))], 0) for size in (64, 64, 128)]
    old = as_format_1(bytes(weebill.compile(net.done(*padded))))
    assert old.endswith(bytes(4 * (64 + 128)))
    assert len(weebill.Session(weebill.Model(old)).outputs) == 3


def test_a_huge_file_of_another_kind_is_not_read(path):
    path.write_bytes(b"video")
    os.truncate(path, 1 << 39)
    with pytest.raises(weebill.Error, match=r"it is not a \.wb file"):
        weebill.Session(path)


def test_damaged_weights_of_the_text_form_are_refused(tmp_path):
    source, weights = tmp_path / "m.wbt", tmp_path / "m.wbt.safetensors"
    text.write(layers(), source)
    assert answer(weebill.Session(source, 1))
    weights.write_bytes(half_zeros(weights.read_bytes()))
    with pytest.raises(weebill.Error, match=r"m\.wbt\.safetensors is damaged"):
        weebill.compile(source)


def test_a_text_whose_end_is_zeros_is_refused(tmp_path):
    net, source = Net(), tmp_path / "m.wbt"
    x = net.data(4)
    text.write(net.done(net.map("neg", x), net.map("abs", x)), source)
    whole = source.read_bytes()
    for length in range(len(whole)):
        source.write_bytes(whole[:length].ljust(len(whole), b"\0"))
        with pytest.raises(weebill.Error):
            weebill.compile(source)

"""The encoder and the assembler, and each fault that the simulator must catch."""

import contextlib
import dataclasses
import re
import struct
import zlib

import numpy as np
import pytest
from support.npu_models import EDGE, TINY, IntegerNet, bottleneck, compiled, random_hardware, random_network

from weebill.backends.npu import assembly, encoding, stream
from weebill.backends.npu.isa import Wait
from weebill.execution.npu import open_simulator
from weebill.support.errors import Error


@pytest.fixture(scope="module")
def small():
    """Every kind of instruction."""
    s = IntegerNet(3)
    x = s.convolution(s.fed(s.values((1, 4, 4, 8), np.int8)), 8, rounding="float")
    y = s.on_cpu(s.table(s.convolution(s.upsample(x), 8, groups=8)))
    return compiled(s.done(y), s.feed, EDGE), s.feed


def edited(made, pattern, replacement):
    text, count = re.subn(pattern, replacement, "\n".join(made.to_text("")[1:]), count=1)
    assert count
    return dataclasses.replace(made, code=encoding.encode(*assembly.assemble(enumerate(text.splitlines(), 1))))


@pytest.mark.parametrize("seed", range(4))
def test_disassembly_assembles_to_the_same_bytes(small, seed):
    made = compiled(*random_network(seed), TINY) if seed else small[0]
    assert edited(made, "$", "").code == made.code


@pytest.mark.parametrize("seed", range(5))
def test_every_wait_is_needed_and_its_absence_is_caught(seed):
    described = random_hardware(np.random.default_rng(seed)) if seed else TINY.changed({"sram.kib": 2})
    made = compiled(*(random_network(seed) if seed else bottleneck(6)), described)
    loops, instructions = encoding.decode(made.code)
    waits = [index for index, instruction in enumerate(instructions) if isinstance(instruction, Wait)]
    kinds = set()
    for index in waits[:30]:
        code = encoding.encode(loops, instructions[:index] + instructions[index + 1 :])
        with pytest.raises(Error, match="missing wait") as caught:
            open_simulator(dataclasses.replace(made, code=code))
        kinds.add(re.search(r"\w+ after \w+", str(caught.value))[0])
    assert kinds >= ({"read after write"} if seed else {"read after write", "write after read"})


def test_the_bytes_are_what_runs(small):
    made, feed = small
    before = open_simulator(made).run(feed).outputs
    other_weights = dataclasses.replace(made, constants=bytes(64) + made.constants[64:])
    for changed in (edited(made, r"input_zero=-?\d+", "input_zero=55"), other_weights):
        assert any((array != before[name]).any() for name, array in open_simulator(changed).run(feed).outputs.items())


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"count=\d+", "count=999", r"deadlock at cycle \d+:\n  instruction \d+: "),
        (r"\nload", "\nwait engine=load until=vector count=1\nload", "load waits for vector to finish 1"),
        (r"count=\d+", "count=0", "count must be positive"),
        (r"input=sram:i8@\d+", "input=sram:i8@400000", r"uninitialised read: instruction \d+ \(matmul"),
        (r"call .*", "", "nothing has computed it"),
        (r"input=sram:i8@\d+", "input=sram:i8@524280", "access out of range: .* and sram 0 to 524288"),
        (r"sums=acc:i32@\d+", "sums=acc:i32@-4", "access out of range"),
        (r"sources=dram:i8@\d+", "sources=dram:i8@9999999", "access out of range: .* constants"),
        (r"targets=dram:(\w+)@\d+", r"targets=dram:\1@9999999", "access out of range: .* tensors"),
        (r"targets=sram:i8@\d+", "targets=sram:i8@7", "not aligned to 64"),
        (r"input=sram", "input=dram", "not a valid view of sram"),
        (r"bits=8", "bits=4", "its weights must have shape"),
        (r"window=\d+x", "window=0x", "window is not valid"),
        (r"loop=0", "loop=77", "there is no loop 77"),
        (r"block=\d+", "block=257", "from 1 to vector.lanes"),
        (r"layer=0", "layer=99", "there is no layer 99"),
        (r"program=0", "program=1", "there is no program 1"),
        (r"interval=\d+", "interval=1", "unit taken"),
        (r"registers=\d+", "registers=17", "vector.registers is 16"),
        (r"registers=\d+", "registers=1", "beyond the loop's 1"),
        (r"  0: (r\d+ = load s0)", r"  1: \1", "before it is ready"),
        (r"load s0", "load s0 s0", "wrong arguments"),
        (r"load s0", "load s9", "it has no input 9"),
        (r"load s0", "fetch s0", r"line \d+: expected one of load, store"),
        (r"loop 0", "loop 1", "line 1: the next loop is number 0"),
        (r" bits=8", "", r"line \d+: matmul takes layer= strip= input="),
        (r"sums=acc", "sums=", "expected a view"),
        (r"window=", "window=?", "expected an axis"),
        (r"bits=8", "bits=99999999999", "32 bits"),
    ],
)
def test_faults_are_named(small, pattern, replacement, message):
    with pytest.raises(Error, match=message):
        open_simulator(edited(small[0], pattern, replacement)).run(small[1])


def test_an_output_that_is_never_stored_is_caught():
    with pytest.raises(Error, match=r"the stream ends, and its output .* is not all written"):
        open_simulator(edited(compiled(*bottleneck(4), EDGE), r"store layer.*", ""))


def test_a_damaged_file_is_refused(small):
    contents = small[0].to_bytes()
    for at in range(0, len(contents), len(contents) // 100):
        for damaged in (contents[:at], contents[:at] + bytes([contents[at] ^ 16]) + contents[at + 1 :]):
            with pytest.raises(Error, match=r"damaged|not an NPU stream"):
                stream.from_bytes(damaged)
    with pytest.raises(Error, match="it has version 2"):
        stream.from_bytes(contents[:8] + b"\2" + contents[9:])


def test_damage_under_a_right_checksum_is_an_error_or_a_run(small):
    made, feed = small
    rng, words, refused = np.random.default_rng(0), np.frombuffer(made.code, "<i4"), 0
    for _ in range(400):
        changed, at = words.copy(), rng.integers(len(words))
        changed[at] = rng.choice([0, -1, 1, 2, 2**31 - 1, -(2**31), int(words[at]) ^ 1, 1000])
        try:
            open_simulator(dataclasses.replace(made, code=changed.tobytes())).run(feed)
        except Error:
            refused += 1
    assert refused > 200
    contents = made.to_bytes()
    for _ in range(200):
        body = bytearray(contents[24:])
        body[rng.integers(contents.index(made.code) - 24)] = rng.choice(list(b'019-"[x'))
        with contextlib.suppress(Error):
            open_simulator(
                stream.from_bytes(contents[:12] + struct.pack("<IQ", zlib.crc32(body), len(body)) + body)
            ).run(feed)

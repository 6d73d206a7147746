"""The x86 tiles as they are compiled."""

import re
import subprocess

from support import builds


def inner_loops(disassembly):
    """With its function's name, each run of instructions from a prefetch to a branch."""
    for name, body in re.findall(r"^\w+ <(\w+)>:\n(.*?)\n$", disassembly + "\n", re.DOTALL | re.MULTILINE):
        for loop in re.findall(r"\tprefetch.*?\tj", body, re.DOTALL):
            yield name, loop


def test_no_inner_loop_spills_a_vector(tmp_path):
    """A small change to a tile's ending can make GCC do so, and it costs about a tenth."""
    builds.require_x86()
    archive = builds.ROOT / "src/weebill/lib/libweebill.a"
    subprocess.run([builds.tool("ar", "binutils"), "x", archive, "gemm_kernels.c.o"], cwd=tmp_path, check=True)
    command = [builds.tool("objdump", "binutils"), "-d", "--no-show-raw-insn", tmp_path / "gemm_kernels.c.o"]
    loops = list(inner_loops(subprocess.check_output(command, text=True)))
    assert len(loops) > 100
    assert not {name for name, loop in loops if re.search(r"%[yz]mm\d+,\S*\(%r[sb]p\)", loop)}

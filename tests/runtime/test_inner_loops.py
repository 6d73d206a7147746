"""The AArch64 inner loops, on llvm-mca's model of the Neoverse N1, which has the Cortex-A76's pipelines."""

import re
import subprocess

import pytest
from support import builds

from weebill.backends.cpu.kernelgen.gemm import Tile
from weebill.backends.cpu.kernelgen.neon import F32Neon, I8NeonDot

PRODUCTS_A_CYCLE = 2
ITERATIONS = 50


@pytest.mark.parametrize(("family", "product"), [(F32Neon(), "fmla"), (I8NeonDot(), "sdot")])
def test_a_loop_is_near_the_peak_and_spills_nothing(family, product):
    """The loop is assembly, so no compiler can add to it."""
    loop = list(family.inner_loop(Tile(family.rows, family.channels // family.lanes)))
    assert "\n".join(loop) in "\n".join(re.findall(r'"(.*)\\n"', "\n".join(family.source())))
    assert not any(re.match(r"st|.*\bsp\b", line) for line in loop)

    registers = {name: f"x{index}" for index, name in enumerate(dict.fromkeys(re.findall(r"%\[\w+]", "".join(loop))))}
    text = re.sub(r"%\[\w+]", lambda operand: registers[operand[0]], "\n".join(loop)) + "\n"
    text = text.replace("10:", "start:").replace("b.gt 10b", "b.gt start")  # it takes 10b for a binary number
    model = ["-mtriple=aarch64", "-mcpu=neoverse-n1", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output([builds.tool("llvm-mca-19", "llvm-19"), *model], input=text, text=True)
    cycles = int(re.search(r"Total Cycles: +(\d+)", report)[1]) / ITERATIONS
    assert 0.9 <= text.count(product) / PRODUCTS_A_CYCLE / cycles <= 1

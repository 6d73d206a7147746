"""The table of elementwise functions. The kernels', shaders' and firmware's own tests run each of its rows."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.instruction_sets import host_isas, session_of

import weebill
from weebill.backends.firmware import library
from weebill.ir.functions import TABLE
from weebill.ir.ops.builder import Builder


def test_opcodes_have_no_gaps_and_no_repeats():
    assert [function.opcode for function in TABLE] == list(range(len(TABLE)))


def test_each_kind_that_a_function_takes_has_code():
    for function in TABLE:
        assert function.float32 or "f" not in function.kinds, function.name
        assert function.integer or not function.kinds.strip("f"), function.name


def test_the_lists_are_generated_without_numpy():
    code = "from weebill.backends.cpu.kernelgen import functions; print(functions.header())"
    text = subprocess.check_output([sys.executable, "-S", "-B", "-c", code], cwd=Path(weebill.__path__[0]).parent)
    assert b"X(SOFTPLUS, 1, (a > 0 ? a : 0) + log1p(exp(-fabs(a))))" in text


@pytest.mark.parametrize("kernels", ["plain", "dsp", "helium"])
def test_firmware_finds_each_helper_of_the_table(kernels):
    code = " ".join(f"{function.float32} {function.integer}" for function in TABLE)
    for name in {"copy_segment", "scale_small", *re.findall(r"wb_\w+", code)}:
        assert re.search(rf"\w {name}\(", library.needed_by(f"{name}()", kernels)[-1]), name


def test_gelu_of_infinity_is_infinity():
    b = Builder()
    model = weebill.compile(b.finish({"y": b.map("gelu", b.input("x", "float32", (3,)))}))
    x = np.array([np.inf, 3e38, 25], np.float32)
    np.testing.assert_array_equal(weebill.Session(model).run({"x": x})["y"], x)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_close_at_every_size_of_angle(name):
    sizes = np.concatenate(
        [np.geomspace(1e-30, 1e30, 3001), np.arange(30_000) * np.pi / 2, np.linspace(0, 4e4, 50_001)]
    )
    x = np.random.default_rng(0).permutation(np.float32([*sizes, *-sizes, np.inf, -np.inf, np.nan]))
    b = Builder()
    model = bytes(weebill.compile(b.finish({"y": b.map(name, b.input("x", "float32", x.shape))})))
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name)(x.astype(np.float64))
    for isa in host_isas():
        np.testing.assert_allclose(session_of(model, isa, 1).run({"x": x})["y"], expected, rtol=2.5e-7, atol=1e-11)

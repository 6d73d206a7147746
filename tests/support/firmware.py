"""Runs exported C: on this machine, and on emulated processors. Many cases share one build."""

import ctypes
import dataclasses
import subprocess
import tempfile
import zlib
from pathlib import Path

import numpy as np
from support.builds import tool
from support.cases import Case, Sketch
from support.deployment import require_zig
from support.options import CORTEX_M

from weebill.backends.firmware import export
from weebill.execution import emulator
from weebill.ir.graph.evaluate import Evaluator
from weebill.program.lowering import lower
from weebill.program.program import Program

WARNINGS = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wdouble-promotion", "-Werror", "-Wfatal-errors")
GCC = ("arm-none-eabi-gcc", "-O2", *WARNINGS)
CLANG = ("clang-19", "--target=arm-none-eabi", "-isystem", "/usr/include/newlib", "-fshort-enums", "-O2", *WARNINGS)
GUARD = 64


def require_tools():
    tool("arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi")
    tool("qemu-system-arm", "qemu-system-arm")


def require_riscv_tools():
    require_zig()
    tool("qemu-system-riscv32", "qemu-system-misc")


def make_case(name, build, *variant):
    """As `support.cases` makes one, but lowered for a microcontroller."""
    sketch = Sketch(zlib.crc32(name.encode()))
    results = build(sketch, *variant)
    graph = sketch.done(*map(sketch.placed, results if isinstance(results, list) else [results]))
    programs = {name: lower(graph, CORTEX_M)}
    return Case(name, programs, sketch.feed, Evaluator(graph).run(sketch.feed), sketch.tolerance, sketch.relative)


def check_together(cases, run, **options):
    """`run(firmware, feeds)` gives the outputs of each feed."""
    programs = [program for case in cases for program in case.programs.values()]
    parts = {
        name: [item for p in programs for item in getattr(p, name)] for name in ("inputs", "outputs", "operations")
    }
    firmware = export.export(Program(**parts), export.ExportOptions(**options))
    feed = [case.feed[port.name] for case, program in zip(cases, programs, strict=True) for port in program.inputs]
    outputs = iter(run(firmware, [feed])[0])
    for case in cases:
        # The C library's functions and the order of the sums differ from NumPy's in the last bits.
        loose = dataclasses.replace(case, tolerance=max(case.tolerance, 1e-6))
        loose.check({name: next(outputs) for name in case.expected}, options["target"])
    return firmware


def emulated(compiler=GCC):
    def run(firmware, feeds):
        require_tools()
        tool(compiler[0], compiler[0])
        if firmware.planner.kernels != "plain":  # or it would be the plain C that is tested
            source = firmware.files["net.c"]
            firmware.files["net.c"] = source.replace("#else /* plain C */", '#else\n#error "no kernels"')
        return emulator.run(firmware, feeds, compiler).outputs

    return run


def on_this_machine(firmware, feeds, flags=("-O0",)):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in firmware.files.items():
            Path(folder, name).write_text(text)
        subprocess.run(
            ["cc", *WARNINGS, *flags, "-shared", "-fPIC", "net.c", "-lm", "-o", "net.so"], cwd=folder, check=True
        )
        net = ctypes.CDLL(f"{folder}/net.so")
    net.net_input.restype = net.net_output.restype = ctypes.c_void_p
    memory = np.full(firmware.layout.size + 2 * GUARD, 0xA5, np.uint8)
    arena, results = ctypes.c_void_p(memory.ctypes.data + GUARD), []
    net.net_reset(arena)
    for feed in feeds:
        for index, array in enumerate(feed):
            ctypes.memmove(net.net_input(arena, index), array.tobytes(), array.nbytes)
        assert net.net_run(arena) == 0
        results.append([np.empty(port.view.shape, port.view.dtype) for port in firmware.program.outputs])
        for index, array in enumerate(results[-1]):
            ctypes.memmove(array.ctypes.data, net.net_output(arena, index), array.nbytes)
    assert (memory[:GUARD] == 0xA5).all() and (memory[-GUARD:] == 0xA5).all()
    return results

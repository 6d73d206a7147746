"""Other builds of the runtime, kept under build/ by their content, and the driver that runs models in them."""

import hashlib
import io
import os
import platform
import re
import shutil
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from weebill.backends.cpu.kernelgen import registry
from weebill.backends.cpu.kernelgen.__main__ import write_all
from weebill.native import binding

ROOT = Path(__file__).parents[2]
RUNTIME, PROGRAMS, CACHE = ROOT / "runtime", ROOT / "tests/runtime/c", ROOT / "build/tests"
FLAGS = ("-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{RUNTIME}", f"-I{RUNTIME / 'include'}", f"-I{PROGRAMS}")
SANITIZERS = (
    "-DWB_DEBUG",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    # These only shorten the build.
    "-fno-sanitize-address-use-after-scope",
    "-fsanitize-address-outline-instrumentation",
    "-fsanitize-address-use-after-return=never",
    "-Dalways_inline=unused",
    "-D_Pragma(unroll)=",
    "-Wno-builtin-macro-redefined",
)
EMULATED = ("avxvnni", "avx512", "avx512vnni")
ARM_PROCESSORS = {"neon": "cortex-a53", "neonhalf": "cortex-a76", "neondot": "cortex-a76", "neoni8mm": "max"}
ARM_PROCESSORS |= {"neona53": "cortex-a53", "neona55": "cortex-a76"}
TIME_LIMIT = 600


def require(is_present, package, installer="sudo apt install"):
    if not is_present:
        pytest.skip(f"a tool is missing: {installer} {package}")


def require_x86():
    if platform.machine() != "x86_64":
        pytest.skip("it needs an x86-64 host")


def tool(name, package):
    require(shutil.which(name), package)
    return name


def _made(name, command, depends_on):
    """The output of `command`, which runs only if it or what it depends on has changed."""
    digest = hashlib.sha256(repr(command).encode())
    for path in depends_on:
        digest.update(path.read_bytes())
    folder = CACHE / name
    target = folder / digest.hexdigest()[:16]
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            subprocess.run([*command, "-o", f"{scratch}/output"], check=True)
            os.replace(f"{scratch}/output", target)
        for stale in set(folder.iterdir()) - {target}:
            stale.unlink(missing_ok=True)
    return target


def _generated(name, isas):
    """With the kernels of these instruction sets only, because they are most of a build's time."""
    folder = CACHE / name / "generated"
    folder.mkdir(parents=True, exist_ok=True)
    kernels = [kernel for kernel in registry.KERNELS if kernel.isa in isas]
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch, mock.patch.object(registry, "KERNELS", kernels):
        write_all(Path(scratch))
        for path in Path(scratch).iterdir():
            os.replace(path, folder / path.name)  # whole, for the sake of tests that run side by side
    return folder


def _objects(name, compiler, isas, takes=lambda source: True):
    """The runtime's files that `takes` chooses, compiled."""
    generated = _generated(name, isas)
    folders = [*(RUNTIME / part for part in ("core", "ops", "simd", "platform")), generated]
    headers = sorted(header for folder in (RUNTIME, PROGRAMS, generated) for header in folder.rglob("*.h"))
    for source in filter(takes, sorted(source for folder in folders for source in folder.glob("*.c"))):
        command = [*compiler, *FLAGS, f"-I{generated}", source]
        included = subprocess.run([*command, "-MM"], check=True, capture_output=True, text=True).stdout
        depends_on = [source, *(header for header in headers if header.name in included)]
        yield _made(f"{name}/{source.parent.name}_{source.stem}", [*command, "-c"], depends_on)


def _linked(name, compiler, program, *objects, includes=()):
    source = PROGRAMS / f"{program}.c"
    command = [*compiler, *FLAGS, source, *objects, "-lm", "-pthread"]
    return _made(f"{name}/{program}", command, [source, *objects, *includes])


def shared_library(program):
    return _linked("host", [tool("gcc", "gcc"), "-shared", "-fPIC"], program)


def _installed_library():
    """Last in a link, it gives whatever the objects before it do not."""
    return ROOT / "src/weebill/lib/libweebill.a"


def _host_library(name):
    """The library that Python has loaded. Under `make test COVERAGE=1`, a program linked with it counts lines too."""
    library = Path(binding.runtime()._name).with_name("libweebill.a")
    counting = ("--coverage", "-dumpdir", f"{library.parent}/{name}-") if library.parent.name == "coverage" else ()
    return library, [tool("gcc", "gcc"), *counting]


@cache
def with_installed_library(program, *flags):
    library, compiler = _host_library(program)
    return _linked("host", [*compiler, *flags], program, library)


@cache
def release_driver():
    return _linked("release", [tool("gcc", "gcc")], "driver", _installed_library())


def linked_with_installed_library(name, sources):
    library, compiler = _host_library(name)
    return _made(f"host/{name}", [*compiler, *FLAGS, *sources, library, "-lm", "-pthread"], [*sources, library])


def without_a_system(program):
    """With none.c in place of the platform layer of the installed library."""
    library, compiler = _host_library(f"no_os_{program}")
    platform_layer = sorted((RUNTIME / "platform").glob("*.c"))
    first_wins = "-Wl,--allow-multiple-definition"  # its Vulkan part, which is not called, brings posix.c along
    return _linked("no_os", [*compiler, "-DWB_NO_OS", first_wins], program, *platform_layer, library)


def _sanitizing_compiler():
    return [tool("clang-19", "clang-19 libclang-rt-19-dev"), "-O1", "-gline-tables-only", *SANITIZERS]


@cache
def _sanitized_runtime():
    """With the plain kernels, AVX2 and NEON. It counts edges for libFuzzer, and outside the kernels comparisons too."""
    counting = [*_sanitizing_compiler(), "-fsanitize-coverage=inline-8bit-counters,pc-table"]
    comparing, isas = [*counting, "-fsanitize-coverage=trace-cmp"], {"avx2", "neon"}

    def has_checks(source):
        return source.parent.name in ("core", "ops")

    checks = _objects("sanitized", comparing, isas, has_checks)
    others = _objects("sanitized", counting, isas, lambda source: not has_checks(source) and source.name != "avx512.c")
    return *checks, *others, _installed_library()


def _sanitized_program(program, *flags, includes=()):
    compiler = [*_sanitizing_compiler(), f'-DSANITIZED_ISA="{sanitized_isa()}"', *flags]
    return _linked("sanitized", compiler, program, *_sanitized_runtime(), includes=includes)


@cache
def sanitized_driver():
    return _sanitized_program("driver")


@cache
def fuzzer(program):
    includes = sorted((RUNTIME / "runner").iterdir())
    return _sanitized_program(program, "-fsanitize=fuzzer", f"-I{CACHE / 'sanitized/generated'}", includes=includes)


@cache
def race_detecting(program, *flags):
    """With the plain kernels. Even the smallest operation is shared among the threads."""
    compiler = [tool("clang-19", "clang-19 libclang-rt-19-dev"), "-fsanitize=thread", "-DWB_MIN_SHARED_WORK=1"]
    objects = _objects("racing", compiler, (), lambda source: not source.name.startswith("avx"))
    flags = (*flags, "-Wl,--wrap=wb_pool_run")
    return _linked("racing", [*compiler, *flags], program, PROGRAMS / "pausing_pool.c", *objects, _installed_library())


def sanitized_isa():
    return {"avx": "avx2", "neo": "neon"}.get(binding.instruction_set()[:3], "plain")


@cache
def emulated_driver():
    require_x86()
    require(Path("/usr/include/simde/x86/avx512.h").exists(), "libsimde-dev")
    emulation = "-mavx2", "-mfma", "-mf16c", "-Wno-psabi", '-DWB_EMULATED_INTRINSICS="emulated_intrinsics.h"'
    compiler = [tool("gcc", "gcc"), "-Og", "-DWB_DEBUG", *emulation]

    def is_affected(source):
        return source.name == "processor.c" or re.search("WB_TARGET_AVX(512|VNNI)", source.read_text())

    objects = _objects("emulated", compiler, {"avx2", *EMULATED}, is_affected)
    return _linked("emulated", compiler, "driver", *objects, _installed_library())


def _aarch64_compiler():
    return [tool("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"), "-O2", "-static"]


@cache
def aarch64_driver():
    compiler = _aarch64_compiler()
    return _linked("aarch64", compiler, "driver", *_objects("aarch64", compiler, ARM_PROCESSORS))


def unoptimized_for_aarch64(*names):
    compiler = [*_aarch64_compiler(), "-O0", "-DWB_DEBUG"]
    return list(_objects("aarch64_debug", compiler, ARM_PROCESSORS, lambda source: source.name in names))


def with_aarch64_micro_kernels(program):
    compiler = _aarch64_compiler()
    objects = list(_objects("aarch64", compiler, ARM_PROCESSORS, lambda source: source.name == "gemm_kernels.c"))
    return _linked("aarch64", [*compiler, f"-I{CACHE / 'aarch64/generated'}"], program, *objects)


class Job(NamedTuple):
    name: str
    file: bytes
    feed: dict
    threads: int = 1


class Answer(NamedTuple):
    status: int
    message: str
    kernels: list[str]
    outputs: dict


def drive(command, jobs, isa="", environment=os.environ):
    """The instruction set that the driver chose, and an answer for each job. A crash names its job."""
    stream = b"".join(part for job in jobs for part in _encoded(job))
    environment = environment | {"WEEBILL_ISA": isa, "ASAN_OPTIONS": "allocator_may_return_null=1"}
    done = subprocess.run(command, input=stream, capture_output=True, env=environment, timeout=TIME_LIMIT)
    reader, answers = _Reader(done.stdout), []
    chosen = reader.text() if done.stdout else None
    while reader.tell() < len(done.stdout):
        answers.append(reader.answer())
    culprit = jobs[len(answers)].name if len(answers) < len(jobs) else "the end"
    assert (done.returncode, len(answers)) == (0, len(jobs)), f"at {culprit}:\n{done.stderr.decode()[-4000:]}"
    return chosen, answers


def _encoded(job):
    blobs = [part.tobytes() for array in job.feed.values() for part in (np.array(array.shape, np.int64), array)]
    yield struct.pack("<qq", job.threads, len(job.file)) + job.file + struct.pack("<q", len(job.feed))
    yield from (struct.pack("<q", len(blob)) + blob for blob in blobs)


class _Reader(io.BytesIO):
    def number(self):
        return struct.unpack("<q", self.read(8))[0]

    def blob(self):
        return self.read(self.number())

    def text(self):
        return self.blob().decode(errors="replace")

    def answer(self):
        answer = Answer(self.number(), self.text(), [], {})
        while not answer.status and self.number():
            answer.kernels.append(self.text())
        while not answer.status and self.number():
            name, dtype, shape = self.text(), binding.TYPES[self.number()], np.frombuffer(self.blob(), np.int64)
            answer.outputs[name] = np.frombuffer(self.blob(), dtype).reshape(shape)
        return answer

"""The platform layer with no operating system, and under the compilers of systems that cannot run here."""

import subprocess
from pathlib import Path

import pytest
from support import builds, deployment
from support.onnx_models import parse

import weebill
from weebill.deploy import toolchain

PLATFORM_LAYER = sorted((builds.RUNTIME / "platform").glob("*.c"))


@pytest.fixture
def no_os(tmp_path):
    weebill.compile(parse("y = Relu(x)", {"x": (4,)})).save(tmp_path / "m.wb")
    (tmp_path / "empty.wb").touch()

    def run(*arguments, status):
        command = [builds.without_a_system("no_os"), *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout
        return done.stdout

    return run


def test_with_no_system_a_session_has_one_thread(no_os):
    printed = no_os("m.wb", status=0)
    assert "a session of 1 threads" in printed and "1 0 3 0 on 1 processor" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.wb", "none.wb: No such file"),
        (".", "Is a directory"),
        ("empty.wb", "not a .wb file"),
        ("m.wb 0", "cannot keep threads to a list"),
    ],
)
def test_with_no_system_failures_have_their_causes(no_os, arguments, message):
    assert message in no_os(*arguments.split(), status=1)


def test_bare_metal_needs_only_standard_c(tmp_path):
    compiler = builds.tool("arm-none-eabi-gcc", "gcc-arm-none-eabi"), "-mcpu=cortex-m0", "--specs=nosys.specs"
    sources = *PLATFORM_LAYER, builds.RUNTIME / "core/messages.c"
    subprocess.run([*compiler, *builds.FLAGS, "-r", *sources, "-o", tmp_path / "layer.o"], check=True)
    needed = subprocess.check_output(["arm-none-eabi-nm", "-uj", tmp_path / "layer.o"], text=True).split()
    assert "calloc" in needed and not [name for name in needed if name.startswith(("wb_", "pthread", "__atomic"))]
    assert "__aeabi_read_tp" not in needed  # thread-local storage


@pytest.mark.parametrize(
    ("target", "headers"),
    [("arm64-apple-ios14", "any-darwin-any"), ("aarch64-windows-gnu", "any-windows-any")],
)
def test_the_layer_and_the_runner_compile_for_other_arm_systems(target, headers):
    deployment.require_zig()
    runner = sorted((builds.RUNTIME / "runner").glob("*.c"))
    folder = Path(toolchain.zig()).parent / "lib/libc/include" / headers
    compiler = builds.tool("clang-19", "clang-19"), f"--target={target}", "-nostdlibinc", "-isystem", folder
    subprocess.run([*compiler, *builds.FLAGS, "-fsyntax-only", *PLATFORM_LAYER, *runner], check=True)


def macros_for_msvc(*flags):
    compiler = builds.tool("clang-19", "clang-19"), "--target=x86_64-pc-windows-msvc", *flags
    return subprocess.run([*compiler, "-E", "-dM", builds.RUNTIME / "simd/targets.h"], capture_output=True, text=True)


def test_clang_cl_gets_the_vector_kernels_and_msvc_a_message():
    macros = macros_for_msvc().stdout
    assert "#define WB_X86 1" in macros and "#define __GNUC__" not in macros
    refused = macros_for_msvc("-U__clang__")
    assert refused.returncode and "Use clang-cl" in refused.stderr


def checked_for(flags, source="platform/processor.c"):
    """With the C library of no system, since only the macros matter."""
    builds.tool("arm-none-eabi-gcc", "gcc-arm-none-eabi libnewlib-arm-none-eabi")
    compiler = builds.tool("clang-19", "clang-19"), *f"--target={flags}".split(), "-isystem", "/usr/include/newlib"
    command = [
        *compiler,
        *builds.FLAGS,
        "-nostdlibinc",
        "-D__IEEE_LITTLE_ENDIAN",
        "-DNO_ANSI_KEYWORDS",
        "-fsyntax-only",
    ]
    return subprocess.run([*command, builds.RUNTIME / source], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("wasm32", "Add -msimd128"),
        ("wasm32 -msimd128", None),
        ("wasm32 -DWB_ACCEPTS_PLAIN_C", None),
        ("armv7a-none-eabihf -mfpu=vfpv3-d16", "add -march=armv7-a -mfpu=neon"),
        ("armv7a-none-eabihf -mfpu=neon", None),
        ("i686-pc-windows-msvc -msse2", "Build for x86-64"),
        ("aarch64-pc-windows-msvc", None),
        ("riscv32", "Clang 19 or GCC 15"),
        ("powerpc64le", "no vector kernels for this processor"),
    ],
)
def test_no_build_gets_plain_c_in_silence(flags, advice):
    done = checked_for(flags)
    assert done.returncode == 0, done.stderr
    assert "plain C" in done.stderr and advice in done.stderr if advice else not done.stderr


@pytest.mark.parametrize(
    ("flags", "cause"), [("arm64ec-pc-windows-msvc", "ARM64EC"), ("i386 -mno-sse", "-mfpmath=sse")]
)
def test_a_build_that_cannot_work_is_refused(flags, cause):
    done = checked_for(flags, "simd/targets.h")
    assert done.returncode and cause in done.stderr


def test_cmake_gives_32_bit_x86_the_arithmetic_that_it_needs(tmp_path):
    (tmp_path / "a.c").write_text(f'#include "{builds.RUNTIME}/simd/targets.h"\nint a;\n')
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
        project(a C)
        include("{builds.RUNTIME}/32_bit.cmake")
        add_library(a OBJECT a.c)""")
    compiler = f"-DCMAKE_C_COMPILER={builds.tool('clang-19', 'clang-19')}", "-DCMAKE_C_FLAGS=--target=i386 -mno-sse"
    for arguments in (["-GNinja", *compiler, "."], ["--build", "."]):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True)

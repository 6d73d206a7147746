"""The C compilers: zig, or the user's own."""

import importlib.util
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from weebill.deploy import store
from weebill.support.errors import Error
from weebill.support.programs import split_command
from weebill.targets import LINUX, MACOS, WASI, WINDOWS, RuntimeTarget

# A binary runs on the release that it is built for, and on later ones.
OLDEST_GLIBC = "2.17"
OLDEST_MACOS = "11.0"

_SHOWN_LINES = 20
# Linux maps code 64 kB at a time, so the kernels that a run leaves alone take no memory only if they lie together.
_LINKER_SCRIPT = """SECTIONS {
  .text.optional : {
    *simd_plain.o(.text.*winograd*)
    *half*.o(.text .text.*) *(.text.f16_*)
    *avxvnni.o(.text .text.*) *(.text.*avxvnni*)
    *avx512*.o(.text .text.*) *(.text.*avx512*)
  }
  /DISCARD/ : { *(.eh_frame) }
} INSERT AFTER .text;"""
# zig's first link for Windows compiles MinGW, and spends half of that time on headers that it makes no use of.
# This leaves those out. The program is the same, byte for byte.
_QUICKER_MINGW = {"CCC_OVERRIDE_OPTIONS": "#+-D__X86INTRIN_H +-DWIN32_LEAN_AND_MEAN"}
_INSTALL_ZIG = "`pip install ziglang==0.17.1` (weebill's `cross` extra)"


@dataclass(frozen=True)
class Toolchain:
    version: str
    compiler: tuple[str, ...]  # for a static program, and for the files that suit any C library
    library_compiler: tuple[str, ...]  # for the C library of the user's own programs
    dynamic_compiler: tuple[str, ...]  # for a shared library, or a program that opens one
    archiver: tuple[str, ...]
    fallback_flags: tuple[str, ...] = ()  # for the plain kernels
    link_flags: tuple[str, ...] = ()  # for a static program without symbols
    size_flags: tuple[str, ...] = ("-Os",)
    link_environment: Mapping[str, str] | None = None


def zig() -> str:
    package = importlib.util.find_spec("ziglang")
    found = package and package.origin and shutil.which("zig", path=Path(package.origin).parent)
    if not found:
        raise Error(f"there is no cross compiler: run {_INSTALL_ZIG}, or give `weebill build` your own with --cc")
    return found


def choose(target: RuntimeTarget, cc: str | None, libc: str = "glibc") -> Toolchain:
    """`libc` is that of Linux's libraries and dynamic programs: glibc or musl."""
    return _zig_toolchain(target, libc) if cc is None else _users_toolchain(cc)


def _zig_toolchain(target: RuntimeTarget, libc: str) -> Toolchain:
    architecture, abi = target.architecture, target.architecture.zig_abi

    def compiler(system: str, *flags: str) -> tuple[str, ...]:
        return zig(), "cc", "-target", f"{architecture.zig_name}-{system}", *flags

    linking: tuple[str, ...] = ()
    if target.system is LINUX:
        program = library = dynamic = compiler(f"linux-musl{abi}")
        if libc == "glibc":
            # A library that is compiled against glibc 2.34 calls only names that both older and newer releases have.
            library = compiler(f"linux-gnu{abi}.2.34")
            dynamic = compiler(f"linux-gnu{abi}.{'2.27' if architecture.name == 'riscv64' else OLDEST_GLIBC}")
        linking = (
            "-T",
            str(store.made("small.ld", [_LINKER_SCRIPT], lambda path: path.write_bytes(_LINKER_SCRIPT.encode()))),
        )
    else:
        systems = {WINDOWS: ("windows-gnu",), MACOS: (f"macos.{OLDEST_MACOS}",), WASI: ("wasi", "-msimd128")}
        program = library = dynamic = compiler(*systems[target.system])
    scalar = ("-fno-vectorize", "-fno-unroll-loops") if architecture.always_has_vectors else ()
    smallest = "-Os", "-Xclang", "-Oz"  # zig turns its own -Oz into -Os
    version, environment = call([zig(), "version"]), _QUICKER_MINGW if target.system is WINDOWS else None
    return Toolchain(version, program, library, dynamic, (zig(), "ar"), scalar, linking, smallest, environment)


def _users_toolchain(cc: str) -> Toolchain:
    try:
        command = (cc,) if shutil.which(cc) else tuple(split_command(cc))
    except ValueError as error:
        raise Error(f"--cc {cc!r} is not a command: {error}") from error
    if not command or not shutil.which(command[0]):
        raise Error(
            f"there is no compiler named {cc!r}: install it, as in `sudo apt install gcc-aarch64-linux-gnu`, "
            f"or leave --cc out and run {_INSTALL_ZIG}"
        )
    command = (os.path.abspath(command[0]) if os.path.dirname(command[0]) else command[0], *command[1:])
    archiver = call([*command, "-print-prog-name=ar"]).partition("\n")[0]
    return Toolchain(call([*command, "--version"]), command, command, command, (archiver,))


def call(
    command: Sequence[str | Path], folder: Path | None = None, environment: Mapping[str, str] | None = None
) -> str:
    """What it printed, warnings included. `environment` adds to this process's."""
    variables = {**os.environ, **(environment or {})}
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
    except OSError as error:
        raise Error(f"{command[0]} cannot run: {error.strerror}") from error
    if done.returncode:
        lines = (done.stderr or done.stdout).splitlines()[:_SHOWN_LINES]
        raise Error("\n".join([f"{Path(command[0]).name} failed with status {done.returncode}:", *lines]))
    return done.stdout + done.stderr

"""The C compilers: zig, or the user's own."""

import importlib.util
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from weebill.deploy import store
from weebill.support.errors import Error
from weebill.targets import Architecture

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
_INSTALL_ZIG = "`pip install ziglang==0.17.1` (weebill's `cross` extra)"


@dataclass(frozen=True)
class Toolchain:
    version: str
    compiler: tuple[str, ...]
    library_compiler: tuple[str, ...]  # for the C library of the user's own programs
    archiver: tuple[str, ...]
    fallback_flags: tuple[str, ...] = ()  # for the plain kernels
    link_flags: tuple[str, ...] = ()  # for a program without symbols
    size_flags: tuple[str, ...] = ("-Os",)


def zig() -> str:
    package = importlib.util.find_spec("ziglang")
    found = package and package.origin and shutil.which("zig", path=Path(package.origin).parent)
    if not found:
        raise Error(f"there is no cross compiler: run {_INSTALL_ZIG}, or give `weebill build` your own with --cc")
    return found


def choose(architecture: Architecture, cc: str | None, is_dynamic: bool = False) -> Toolchain:
    if cc is None:
        # A dynamic program runs on the release of glibc that it is built for, and on later ones.
        program = zig(), "cc", "-target", f"{architecture.zig_glibc}.2.28" if is_dynamic else architecture.zig_musl
        # A library that is compiled against glibc 2.34 calls only names that both older and newer releases have.
        library = zig(), "cc", "-target", f"{architecture.zig_glibc}.2.34"
        scalar = ("-fno-vectorize", "-fno-unroll-loops") if architecture.always_has_vectors else ()
        script = store.made("small.ld", [_LINKER_SCRIPT], lambda path: path.write_text(_LINKER_SCRIPT))
        linking = () if is_dynamic else ("-T", str(script))
        smallest = "-Os", "-Xclang", "-Oz"  # zig turns its own -Oz into -Os
        return Toolchain(call([zig(), "version"]), program, library, (zig(), "ar"), scalar, linking, smallest)
    try:
        command = (cc,) if shutil.which(cc) else tuple(shlex.split(cc))
    except ValueError as error:
        raise Error(f"--cc {cc!r} is not a command: {error}") from error
    if not command or not shutil.which(command[0]):
        raise Error(
            f"there is no compiler named {cc!r}: install it, as in `sudo apt install gcc-aarch64-linux-gnu`, "
            f"or leave --cc out and run {_INSTALL_ZIG}"
        )
    archiver = call([*command, "-print-prog-name=ar"]).partition("\n")[0]
    return Toolchain(call([*command, "--version"]), command, command, (archiver,))


def call(command: Sequence[str | Path]) -> str:
    """What it printed, warnings included."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Error(f"{command[0]} cannot run: {error.strerror}") from error
    if done.returncode:
        lines = (done.stderr or done.stdout).splitlines()[:_SHOWN_LINES]
        raise Error("\n".join([f"{Path(command[0]).name} failed with status {done.returncode}:", *lines]))
    return done.stdout + done.stderr

"""The Linux machines that the runtime can be built for."""

import struct
from dataclasses import dataclass
from pathlib import Path

from weebill.support.errors import Error


@dataclass(frozen=True)
class Architecture:
    name: str
    zig_musl: str
    zig_glibc: str
    zig_flags: tuple[str, ...]
    elf_machine: int
    unames: tuple[str, ...]  # what `uname -m` prints there
    qemu: str
    qemu_cpu: str

    def __str__(self) -> str:
        return self.name


# A library that is compiled against glibc 2.34 calls only names that both older and newer releases have.
ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture(
            name="aarch64-linux",
            zig_musl="aarch64-linux-musl",
            zig_glibc="aarch64-linux-gnu.2.34",
            zig_flags=(),
            elf_machine=183,
            unames=("aarch64", "arm64"),
            qemu="qemu-aarch64",
            qemu_cpu="cortex-a76",
        ),
        Architecture(
            name="armv7-linux",
            zig_musl="arm-linux-musleabihf",
            zig_glibc="arm-linux-gnueabihf.2.34",
            zig_flags=(),
            elf_machine=40,
            unames=("armv7l", "armv8l"),
            qemu="qemu-arm",
            qemu_cpu="cortex-a7",
        ),
        Architecture(
            name="riscv64-linux",
            zig_musl="riscv64-linux-musl",
            zig_glibc="riscv64-linux-gnu.2.34",
            zig_flags=(),
            elf_machine=243,
            unames=("riscv64",),
            qemu="qemu-riscv64",
            qemu_cpu="rv64,v=true,vlen=128,vext_spec=v1.0",
        ),
        Architecture(
            name="x86_64-linux",
            zig_musl="x86_64-linux-musl",
            zig_glibc="x86_64-linux-gnu.2.34",
            zig_flags=(),
            elf_machine=62,
            unames=("x86_64",),
            qemu="qemu-x86_64",
            qemu_cpu="max",
        ),
    )
}

# Each board's architecture, and the processor that stands in for it under QEMU.
BOARDS = {
    "aarch64-i8mm-linux": ("aarch64-linux", "max"),
    "x86_64-vnni-linux": ("x86_64-linux", "max"),
    "rk3588": ("aarch64-linux", "cortex-a76"),
    "rpi4": ("aarch64-linux", "cortex-a72"),
    "rpi5": ("aarch64-linux", "cortex-a76"),
}


def architecture_of(target: str) -> Architecture:
    name = BOARDS[target][0] if target in BOARDS else target
    if name.startswith("cortex-m"):
        raise Error(f"{target} has no operating system to run wb-run on: use `weebill export`")
    if name not in ARCHITECTURES:
        raise Error(f"wb-run cannot be built for {target!r}; expected {', '.join([*ARCHITECTURES, *BOARDS])}")
    return ARCHITECTURES[name]


def qemu_cpu_of(target: str) -> str:
    return BOARDS[target][1] if target in BOARDS else architecture_of(target).qemu_cpu


def architecture_by_uname(system: str, machine: str) -> Architecture:
    for architecture in ARCHITECTURES.values():
        if system == "Linux" and machine in architecture.unames:
            return architecture
    raise Error(f"wb-run cannot be built for {system} on {machine}; expected {', '.join(ARCHITECTURES)}")


def architecture_of_binary(path: Path) -> Architecture:
    """Of a program or an object file."""
    with path.open("rb") as file:
        magic, machine = struct.unpack("<4s14xH", file.read(20).ljust(20))
    for architecture in ARCHITECTURES.values():
        if (magic, machine) == (b"\x7fELF", architecture.elf_machine):
            return architecture
    raise Error(f"{path} is not a binary for any of {', '.join(ARCHITECTURES)}")

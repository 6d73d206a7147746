"""Every fact about the machines that a model can be compiled for. A new target is one row of `TARGETS`."""

import math
import struct
from dataclasses import dataclass, replace
from pathlib import Path

from weebill.support.errors import Error


@dataclass(frozen=True)
class KernelCosts:
    """What decides how weights are packed. It changes only the speed and the size of a file.

    The rates are multiply-adds in the time of one float32 multiply-add, by the best kernel of each layout."""

    has_byte_products: bool  # any int8 weights are fast, not only non-saturating ones
    int8_rate: float
    int16_rate: float
    weight_byte_time: float = 3.0  # to stream a byte from memory, in float32 multiply-adds
    cache_bytes: int = 8 << 20  # what one core can count on, before it waits for memory
    own_cache_bytes: int = 512 << 10  # of a core's second level
    shared_byte_time: float = 0.1  # to move a byte to or from the next level, less what the arithmetic hides
    transform_time: float = 12.0  # for one float32 of a Winograd tile, in the same multiply-adds
    has_matrix_products: bool = False  # of bytes, eight deep


@dataclass(frozen=True)
class Architecture:
    name: str
    zig_musl: str
    zig_glibc: str  # without a release
    elf_machine: int
    unames: tuple[str, ...]  # what `uname -m` prints there
    qemu: str
    always_has_vectors: bool = False  # so the plain kernels get only rows that are shorter than a vector
    also_runs: tuple[str, ...] = ()  # the architectures whose programs its Linux kernel runs too
    byte_input: str = "int8"  # what its byte products take; the other type needs a pass that flips each sign
    widens_halves: bool = False  # by vectors, so 16-bit weights cost a float32 product nothing

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class LinuxTarget:
    """A machine that runs .wb files with the runtime."""

    name: str
    architecture: Architecture
    costs: KernelCosts
    qemu_cpu: str
    instruction_sets: tuple[str, ...] = ()  # a machine on which the runtime picks one of these is taken for this target
    allows_fp16: bool = True
    # The instruction sets of each kind of core whose matrix kernels a minimal build has. With no kind it has them all.
    cores: tuple[tuple[str, ...], ...] = ()


@dataclass(frozen=True)
class QemuBoard:
    """One of QEMU's. Its memory is larger than a chip's, so that any model can be tried."""

    name: str
    ticks_a_second: int
    constants_at: int = 0  # 0 puts them after the code
    ram_at: int = 0x20000000
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Microcontroller:
    """A core that a model is exported to as C. Sizes are fixed, and the export plans the memory."""

    name: str
    costs: KernelCosts
    kernels: str  # the family: "plain", or a key of NEEDED_MACROS
    flags: tuple[str, ...]  # for GCC
    board: QemuBoard
    allows_fp16: bool = False


Target = LinuxTarget | Microcontroller

AVX2 = KernelCosts(has_byte_products=False, int8_rate=1.75, int16_rate=1.5)
# Fitted to each tiling's time in ResNet-18 and YOLOv8n on a Zen 5.
VNNI = KernelCosts(
    has_byte_products=True,
    int8_rate=3.8,
    int16_rate=1.8,
    weight_byte_time=5.0,
    own_cache_bytes=1 << 20,
    transform_time=16.0,
)
# From the processors' published throughputs, not from timings: Cortex-A72, A76 and A710.
NEON = KernelCosts(
    has_byte_products=True,
    int8_rate=1.4,
    int16_rate=0.9,
    weight_byte_time=2.0,
    cache_bytes=2 << 20,
    shared_byte_time=0.3,
    transform_time=10.0,
)
NEON_DOT = replace(NEON, int8_rate=3.8, int16_rate=0.5)
NEON_I8MM = replace(NEON_DOT, int8_rate=6.5, has_matrix_products=True)
CORTEX_M = replace(NEON, weight_byte_time=math.inf)  # flash is scarce, so the weights stay as small as they came

FP16_INSTRUCTION_SETS = ("neonhalf", "neondot", "neoni8mm")

AARCH64 = Architecture(
    "aarch64-linux",
    "aarch64-linux-musl",
    "aarch64-linux-gnu",
    183,
    ("aarch64", "arm64"),
    "qemu-aarch64",
    always_has_vectors=True,
    also_runs=("armv7-linux",),
    widens_halves=True,
)
ARMV7 = Architecture("armv7-linux", "arm-linux-musleabihf", "arm-linux-gnueabihf", 40, ("armv7l", "armv8l"), "qemu-arm")
RISCV64 = Architecture("riscv64-linux", "riscv64-linux-musl", "riscv64-linux-gnu", 243, ("riscv64",), "qemu-riscv64")
X86_64 = Architecture(
    "x86_64-linux",
    "x86_64-linux-musl",
    "x86_64-linux-gnu",
    62,
    ("x86_64",),
    "qemu-x86_64",
    byte_input="uint8",
    widens_halves=True,
)

# What each family of firmware kernels needs of the compiler. Without it, the file's plain C is compiled instead.
_DSP = "__GNUC__", "__thumb2__", "__ARMEL__", "__ARM_FEATURE_DSP", "__ARM_FEATURE_UNALIGNED"
NEEDED_MACROS = {"dsp": _DSP, "helium": (*_DSP, "__ARM_FEATURE_MVE")}

MEMORY_BYTES = 4 << 20  # of flash, and of RAM, on each QemuBoard
_LARGER_NRF51 = "-global", f"nrf51-soc.flash-size={MEMORY_BYTES}", "-global", f"nrf51-soc.sram-size={MEMORY_BYTES}"
_MICROBIT = QemuBoard("microbit", 16_000_000, options=_LARGER_NRF51)
_AN386 = QemuBoard("mps2-an386", 25_000_000)
_AN500 = QemuBoard("mps2-an500", 25_000_000)
_AN547 = QemuBoard("mps3-an547", 32_000_000, constants_at=0x60000000, ram_at=0x21000000)
_HARD_FLOATS = "-mthumb", "-mfloat-abi=hard"

_A72 = ("neon",)
_A76 = *_A72, "neonhalf", "neondot"
_A710 = *_A76, "neoni8mm"

_ROWS: tuple[Target, ...] = (
    LinuxTarget("x86_64-linux", X86_64, AVX2, "max", ("avx2", "avx512")),
    LinuxTarget("x86_64-vnni-linux", X86_64, VNNI, "max", ("avxvnni", "avx512vnni")),
    LinuxTarget("aarch64-linux", AARCH64, NEON_DOT, "cortex-a76", ("neondot",), cores=(_A72, _A76)),
    LinuxTarget("aarch64-i8mm-linux", AARCH64, NEON_I8MM, "max", ("neoni8mm",), cores=(_A710,)),
    LinuxTarget("armv7-linux", ARMV7, NEON, "cortex-a7", ("neon32",), allows_fp16=False),
    LinuxTarget("riscv64-linux", RISCV64, NEON, "rv64,v=true,vlen=128,vext_spec=v1.0", ("rvv",), allows_fp16=False),
    LinuxTarget("rk3588", AARCH64, NEON_DOT, "cortex-a76", cores=(_A76,)),
    LinuxTarget("rpi4", AARCH64, NEON, "cortex-a72", ("neon", "neonhalf"), allows_fp16=False, cores=(_A72,)),
    LinuxTarget("rpi5", AARCH64, NEON_DOT, "cortex-a76", cores=(_A76,)),
    Microcontroller("cortex-m0", CORTEX_M, "plain", ("-mcpu=cortex-m0", "-mthumb"), _MICROBIT),
    Microcontroller("cortex-m4", CORTEX_M, "dsp", ("-mcpu=cortex-m4", *_HARD_FLOATS, "-mfpu=fpv4-sp-d16"), _AN386),
    Microcontroller("cortex-m7", CORTEX_M, "dsp", ("-mcpu=cortex-m7", *_HARD_FLOATS, "-mfpu=fpv5-d16"), _AN500),
    Microcontroller("cortex-m55", CORTEX_M, "helium", ("-mcpu=cortex-m55", *_HARD_FLOATS), _AN547),
)
TARGETS = {row.name: row for row in _ROWS}
LINUX_TARGETS = {row.name: row for row in _ROWS if isinstance(row, LinuxTarget)}
MICROCONTROLLERS = {row.name: row for row in _ROWS if isinstance(row, Microcontroller)}
ARCHITECTURES = {row.architecture.name: row.architecture for row in LINUX_TARGETS.values()}


def linux_target(name: str) -> LinuxTarget:
    if name in MICROCONTROLLERS:
        raise Error(f"{name} has no operating system to run wb-run on: use `weebill export`")
    if name not in LINUX_TARGETS:
        raise Error(f"wb-run cannot be built for {name!r}; expected {', '.join(LINUX_TARGETS)}")
    return LINUX_TARGETS[name]


def microcontroller(name: str) -> Microcontroller:
    if name not in MICROCONTROLLERS:
        raise Error(f"a model cannot be exported for {name!r}; expected {', '.join(MICROCONTROLLERS)}")
    return MICROCONTROLLERS[name]


def target_for(instruction_set: str) -> LinuxTarget | None:
    """The target that suits the kernels which a runtime has picked. Plain C has none."""
    return next((row for row in LINUX_TARGETS.values() if instruction_set in row.instruction_sets), None)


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

"""Every fact about the machines that a model can be compiled for. A new target is one row of a table."""

import difflib
import math
import platform
import re
import struct
from collections.abc import Iterable, Iterator, Mapping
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
    added_byte_time: float = 0.0  # that Winograd must save in each run for a byte that it adds to the file


@dataclass(frozen=True)
class Architecture:
    name: str
    zig_name: str
    elf_machine: int = 0
    unames: tuple[str, ...] = ()  # what `uname -m` prints there, or Windows says, in lower case
    qemu: str = ""
    zig_abi: str = ""  # what follows the C library's name
    always_has_vectors: bool = False  # so the plain kernels get only rows that are shorter than a vector
    also_runs: tuple[str, ...] = ()  # the architectures whose programs its Linux kernel runs too
    byte_input: str = "int8"  # what its byte products take; the other type needs a pass that flips each sign
    widens_halves: bool = False  # by vectors, so 16-bit weights cost a float32 product nothing

    @property
    def linux(self) -> str:
        """The name of its target for any Linux machine."""
        return f"{self.name}-linux"


@dataclass(frozen=True)
class System:
    """An operating system, or what stands in its place."""

    name: str
    title: str
    package: str  # the module of `deploy` that makes what `weebill build` writes
    shared_library: str = ""
    runner: str = "wb-run"


LINUX = System("linux", "Linux", "native_package", "libweebill.so")
WINDOWS = System("windows", "Windows", "native_package", "weebill.dll", "wb-run.exe")
MACOS = System("macos", "macOS", "native_package", "libweebill.dylib")
ANDROID = System("android", "Android", "android_package")
IOS = System("ios", "iOS", "ios_package")
WASI = System("wasi", "WebAssembly", "web_package")
ANY_SYSTEM = System("any", "any system", "source_package")


@dataclass(frozen=True)
class RuntimeTarget:
    """A machine that runs .wb files with the runtime."""

    name: str
    architecture: Architecture
    costs: KernelCosts
    qemu_cpu: str = ""
    instruction_sets: tuple[str, ...] = ()  # a machine on which the runtime picks one of these is taken for this target
    allows_fp16: bool = True
    # The instruction sets of each kind of core whose matrix kernels a minimal build has. With no kind it has them all.
    cores: tuple[tuple[str, ...], ...] = ()
    system: System = LINUX

    @property
    def platform(self) -> str:
        """What a binary is built for."""
        return f"{self.architecture.name}-{self.system.name}"


@dataclass(frozen=True)
class QemuBoard:
    """One of QEMU's. Its memory is larger than a chip's, so that any model can be tried."""

    name: str
    ticks_a_second: int
    constants_at: int = 0  # 0 puts them after the code
    ram_at: int = 0x20000000
    options: tuple[str, ...] = ()
    code_at: int = 0
    icount_shift: int = 7  # an instruction takes 2**7 ns of the board's time, which is several ticks
    qemu: str = "qemu-system-arm"
    debian_package: str = "qemu-system-arm"


@dataclass(frozen=True)
class Chip:
    """The memory that a program can use, in bytes."""

    family: str
    core: str
    ram: int  # the largest range without a gap, since the arena is one array
    flash: int
    has_external_flash: bool = False  # so another board may have more


@dataclass(frozen=True)
class EthosU:
    """One of Arm's NPUs. The defaults are sections of Vela's own file, and suit the driver's default regions."""

    core: str  # that Arm's reference systems put beside it
    system_config: str
    memory_mode: str


@dataclass(frozen=True)
class Microcontroller:
    """A core that a model is exported to as C. Sizes are fixed, and the export plans the memory."""

    name: str
    costs: KernelCosts
    kernels: str  # the family: "paired", which is C, or a key of NEEDED_MACROS
    flags: tuple[str, ...]  # for the compiler
    board: QemuBoard | None
    compiler: str | None = "gcc"  # that builds it here: "gcc" is Arm's, and the other is "zig"
    chip: Chip | None = None
    allows_fp16: bool = False
    npu: EthosU | None = None

    @property
    def core(self) -> str:
        return whole.core if (whole := self.chip or self.npu) else self.name


Target = RuntimeTarget | Microcontroller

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
# Roughly, from times in V8 on a Zen 3. Products are slow there, so memory is cheap beside them. A file is downloaded,
# so a megabyte of it must save about 1.5 ms in each run.
SIMD128 = KernelCosts(
    has_byte_products=False,
    int8_rate=1.7,
    int16_rate=2.0,
    weight_byte_time=1.0,
    shared_byte_time=0.05,
    transform_time=8.0,
    added_byte_time=30.0,
)
FIRMWARE = replace(NEON, weight_byte_time=math.inf)  # flash is scarce, so the weights stay as small as they came

FP16_INSTRUCTION_SETS = ("neonhalf", "neondot", "neoni8mm")

AARCH64 = Architecture(
    "aarch64",
    "aarch64",
    183,
    ("aarch64", "arm64"),
    "qemu-aarch64",
    always_has_vectors=True,
    also_runs=("armv7",),
    widens_halves=True,
)
ARMV7 = Architecture("armv7", "arm", 40, ("armv7l", "armv8l"), "qemu-arm", zig_abi="eabihf")
RISCV64 = Architecture("riscv64", "riscv64", 243, ("riscv64",), "qemu-riscv64")
X86_64 = Architecture(
    "x86_64", "x86_64", 62, ("x86_64", "amd64"), "qemu-x86_64", byte_input="uint8", widens_halves=True
)
WASM32 = Architecture("wasm32", "wasm32", always_has_vectors=True, byte_input="uint8")

# How the binaries begin that are not ELF files.
_SIGNATURES = {
    "x86_64-windows": (b"\x64\x86", b"MZ"),
    "aarch64-macos": (b"\xcf\xfa\xed\xfe\x0c\0\0\1",),
    "x86_64-macos": (b"\xcf\xfa\xed\xfe\x07\0\0\1",),
    "wasm32-wasi": (b"\0asm",),
}

# What each family of firmware kernels needs of the compiler. Without it, the file's plain C is compiled instead.
_DSP = "__GNUC__", "__thumb2__", "__ARMEL__", "__ARM_FEATURE_DSP", "__ARM_FEATURE_UNALIGNED"
NEEDED_MACROS = {"dsp": _DSP, "helium": (*_DSP, "__ARM_FEATURE_MVE")}

MEMORY_BYTES = 4 << 20  # of flash, and of RAM, on each QemuBoard
_LARGER_NRF51 = "-global", f"nrf51-soc.flash-size={MEMORY_BYTES}", "-global", f"nrf51-soc.sram-size={MEMORY_BYTES}"
_MICROBIT = QemuBoard("microbit", 16_000_000, options=_LARGER_NRF51)
_AN385 = QemuBoard("mps2-an385", 25_000_000)
_AN386 = QemuBoard("mps2-an386", 25_000_000)
_AN500 = QemuBoard("mps2-an500", 25_000_000)
_AN505 = QemuBoard("mps2-an505", 20_000_000, code_at=0x10000000, ram_at=0x38000000)  # the secure addresses
_AN547 = QemuBoard("mps3-an547", 32_000_000, constants_at=0x60000000, ram_at=0x21000000)
_VIRT = QemuBoard(
    "virt",
    1_000_000_000,  # its counter is of instructions
    code_at=0x80000000,
    ram_at=0x84000000,
    options=("-bios", "none", "-cpu", "sifive-e31"),  # an RV32IMAC
    icount_shift=0,
    qemu="qemu-system-riscv32",
    debian_package="qemu-system-misc",
)
_HARD_FLOATS = "-mthumb", "-mfloat-abi=hard"

_A72 = ("neon",)
_A76 = *_A72, "neonhalf", "neondot"
_A710 = *_A76, "neoni8mm"

_ROWS: tuple[Target, ...] = (
    RuntimeTarget("x86_64-linux", X86_64, AVX2, "max", ("avx2", "avx512")),
    RuntimeTarget("x86_64-vnni-linux", X86_64, VNNI, "max", ("avxvnni", "avx512vnni")),
    RuntimeTarget("aarch64-linux", AARCH64, NEON_DOT, "cortex-a76", ("neondot",), cores=(_A72, _A76)),
    RuntimeTarget("aarch64-i8mm-linux", AARCH64, NEON_I8MM, "max", ("neoni8mm",), cores=(_A710,)),
    RuntimeTarget("armv7-linux", ARMV7, NEON, "cortex-a7", ("neon32",), allows_fp16=False),
    RuntimeTarget("riscv64-linux", RISCV64, NEON, "rv64,v=true,vlen=128,vext_spec=v1.0", ("rvv",), allows_fp16=False),
    RuntimeTarget("rk3588", AARCH64, NEON_DOT, "cortex-a76", cores=(_A76,)),
    RuntimeTarget("rpi4", AARCH64, NEON, "cortex-a72", ("neon", "neonhalf"), allows_fp16=False, cores=(_A72,)),
    RuntimeTarget("rpi5", AARCH64, NEON_DOT, "cortex-a76", cores=(_A76,)),
    RuntimeTarget("x86_64-windows", X86_64, AVX2, system=WINDOWS),
    RuntimeTarget("aarch64-macos", AARCH64, NEON_DOT, system=MACOS),
    RuntimeTarget("x86_64-macos", X86_64, AVX2, system=MACOS),
    RuntimeTarget("android", AARCH64, NEON_DOT, system=ANDROID),
    RuntimeTarget("ios", AARCH64, NEON_DOT, system=IOS),
    RuntimeTarget("wasm", WASM32, SIMD128, allows_fp16=False, system=WASI),
    RuntimeTarget("source", X86_64, AVX2, system=ANY_SYSTEM),  # its weights are packed as for the host
    Microcontroller("cortex-m0", FIRMWARE, "paired", ("-mcpu=cortex-m0", "-mthumb"), _MICROBIT),
    Microcontroller("cortex-m0plus", FIRMWARE, "paired", ("-mcpu=cortex-m0plus", "-mthumb"), _MICROBIT),
    Microcontroller("cortex-m3", FIRMWARE, "paired", ("-mcpu=cortex-m3", "-mthumb"), _AN385),
    Microcontroller("cortex-m4", FIRMWARE, "dsp", ("-mcpu=cortex-m4", *_HARD_FLOATS, "-mfpu=fpv4-sp-d16"), _AN386),
    Microcontroller("cortex-m7", FIRMWARE, "dsp", ("-mcpu=cortex-m7", *_HARD_FLOATS, "-mfpu=fpv5-d16"), _AN500),
    Microcontroller("cortex-m33", FIRMWARE, "dsp", ("-mcpu=cortex-m33", *_HARD_FLOATS, "-mfpu=fpv5-sp-d16"), _AN505),
    Microcontroller("cortex-m55", FIRMWARE, "helium", ("-mcpu=cortex-m55", *_HARD_FLOATS), _AN547),
    # QEMU has no M85, and older compilers do not know its name. It has all of the M55's instructions.
    Microcontroller("cortex-m85", FIRMWARE, "helium", ("-mcpu=cortex-m55", *_HARD_FLOATS), _AN547),
    Microcontroller("riscv32", FIRMWARE, "paired", ("-mcpu=generic_rv32+m+a+c",), _VIRT, "zig"),
    Microcontroller("generic", FIRMWARE, "paired", (), None, None),
)
TARGETS = {row.name: row for row in _ROWS}
RUNTIME_TARGETS = {row.name: row for row in _ROWS if isinstance(row, RuntimeTarget)}
LINUX_TARGETS = {name: row for name, row in RUNTIME_TARGETS.items() if row.system is LINUX}
CORES = {row.name: row for row in _ROWS if isinstance(row, Microcontroller)}
_LINUX_ARCHITECTURES = {row.platform: row.architecture for row in LINUX_TARGETS.values()}

# Each family's chips: the name, the core, the KiB of RAM and of flash, and then other names and boards.
# docs/firmware.md gives the sources. The x in an STM32's name stands for the letter of any package.
_CHIP_ROWS: dict[str, tuple[tuple[str, str, int, int, str], ...]] = {
    "Raspberry Pi": (
        ("rp2040", "cortex-m0plus", 256, 2048, "pico pico-w rpi-pico raspberry-pi-pico"),
        ("rp2350", "cortex-m33", 512, 4096, "rp2350a rp2350b pico2 pico2-w rpi-pico2 raspberry-pi-pico2"),
        ("rp2350-riscv", "riscv32", 512, 4096, "pico2-riscv"),
    ),
    "STM32": (
        ("stm32f030x8", "cortex-m0", 8, 64, ""),
        ("stm32f072xb", "cortex-m0", 16, 128, ""),
        ("stm32f091xc", "cortex-m0", 32, 256, ""),
        ("stm32f103x8", "cortex-m3", 20, 64, "bluepill"),
        ("stm32f103xb", "cortex-m3", 20, 128, ""),
        ("stm32f207xg", "cortex-m3", 128, 1024, ""),
        ("stm32f303xc", "cortex-m4", 40, 256, "stm32f3-discovery"),
        ("stm32f303xe", "cortex-m4", 64, 512, ""),
        ("stm32f401xc", "cortex-m4", 64, 256, ""),
        ("stm32f401xe", "cortex-m4", 96, 512, ""),
        ("stm32f405xg", "cortex-m4", 128, 1024, ""),
        ("stm32f407xe", "cortex-m4", 128, 512, ""),
        ("stm32f407xg", "cortex-m4", 128, 1024, "stm32f4-discovery stm32f407g-disc1"),
        ("stm32f411xe", "cortex-m4", 128, 512, "stm32f411e-disco"),
        ("stm32f412xg", "cortex-m4", 256, 1024, "stm32f412g-disco"),
        ("stm32f413xh", "cortex-m4", 320, 1536, "stm32f413h-disco"),
        ("stm32f429xi", "cortex-m4", 192, 2048, "stm32f429i-disc1"),
        ("stm32f446xe", "cortex-m4", 128, 512, ""),
        ("stm32f469xi", "cortex-m4", 320, 2048, "stm32f469i-disco"),
        ("stm32f722xe", "cortex-m7", 256, 512, ""),
        ("stm32f746xg", "cortex-m7", 320, 1024, "stm32f746g-disco"),
        ("stm32f767xi", "cortex-m7", 512, 2048, ""),
        ("stm32f769xi", "cortex-m7", 512, 2048, "stm32f769i-disco"),
        ("stm32g031x8", "cortex-m0plus", 8, 64, ""),
        ("stm32g071xb", "cortex-m0plus", 36, 128, ""),
        ("stm32g0b1xe", "cortex-m0plus", 144, 512, ""),
        ("stm32g431xb", "cortex-m4", 32, 128, ""),
        ("stm32g474xe", "cortex-m4", 128, 512, ""),
        ("stm32h503xb", "cortex-m33", 32, 128, ""),
        ("stm32h563xi", "cortex-m33", 640, 2048, ""),
        ("stm32h573xi", "cortex-m33", 640, 2048, "stm32h573i-dk"),
        ("stm32h723xg", "cortex-m7", 320, 1024, ""),
        ("stm32h735xg", "cortex-m7", 320, 1024, "stm32h735g-dk"),
        ("stm32h743xi", "cortex-m7", 512, 2048, ""),
        ("stm32h747xi", "cortex-m7", 512, 2048, "stm32h747i-disco"),
        ("stm32h750xb", "cortex-m7", 512, 128, ""),
        ("stm32h753xi", "cortex-m7", 512, 2048, ""),
        ("stm32h7a3xi", "cortex-m7", 1024, 2048, ""),
        ("stm32l053x8", "cortex-m0plus", 8, 64, ""),
        ("stm32l073xz", "cortex-m0plus", 20, 192, ""),
        ("stm32l432xc", "cortex-m4", 64, 256, ""),
        ("stm32l452xe", "cortex-m4", 160, 512, ""),
        ("stm32l475xg", "cortex-m4", 96, 1024, "b-l475e-iot01a"),
        ("stm32l476xg", "cortex-m4", 96, 1024, "stm32l476g-disco"),
        ("stm32l496xg", "cortex-m4", 320, 1024, "stm32l496g-disco"),
        ("stm32l4r5xi", "cortex-m4", 640, 2048, ""),
        ("stm32l4s5xi", "cortex-m4", 640, 2048, "b-l4s5i-iot01a"),
        ("stm32l552xe", "cortex-m33", 256, 512, ""),
        ("stm32u575xi", "cortex-m33", 768, 2048, ""),
        ("stm32u585xi", "cortex-m33", 768, 2048, "b-u585i-iot02a"),
        ("stm32u5a5xj", "cortex-m33", 2496, 4096, ""),
        ("stm32wb55xg", "cortex-m4", 192, 1024, ""),  # the rest of its RAM is shared with the radio's core
        ("stm32wl55xc", "cortex-m4", 64, 256, ""),
    ),
    "nRF": (
        ("nrf52832", "cortex-m4", 64, 512, "nrf52-dk"),
        ("nrf52833", "cortex-m4", 128, 512, "microbit-v2"),
        ("nrf52840", "cortex-m4", 256, 1024, "nrf52840-dk"),
        ("arduino-nano-33-ble", "cortex-m4", 256, 960, "arduino-nano-33-ble-sense nano-33-ble nano-33-ble-sense"),
        ("nrf5340", "cortex-m33", 512, 1024, "nrf5340-dk"),
    ),
    "ESP32": (  # the RAM is what ESP-IDF's linker scripts give to static data
        ("esp32", "generic", 176, 4096, "esp32dev"),
        ("esp32-s3", "generic", 333, 8192, "esp32-s3-devkitc-1"),
        ("esp32-c3", "riscv32", 313, 4096, "esp32-c3-devkitm-1"),
        ("esp32-c6", "riscv32", 441, 8192, "esp32-c6-devkitc-1"),
    ),
}
_EXTERNAL_FLASH = "Raspberry Pi", "ESP32"  # their rows have that of the maker's own board
CHIPS = {
    name: replace(CORES[core], name=name, chip=Chip(family, core, ram << 10, flash << 10, family in _EXTERNAL_FLASH))
    for family, rows in _CHIP_ROWS.items()
    for name, core, ram, flash, _ in rows
}
# Each name is Vela's, and ends in the multiply-adds of a cycle.
_NPU_ROWS = (
    ("ethos-u55", (32, 64, 128, 256), EthosU("cortex-m55", "Ethos_U55_High_End_Embedded", "Shared_Sram")),
    ("ethos-u65", (256, 512), EthosU("cortex-m55", "Ethos_U65_High_End", "Dedicated_Sram_384KB")),
    ("ethos-u85", (128, 256), EthosU("cortex-m85", "Ethos_U85_SYS_DRAM_Low", "Shared_Sram")),
    ("ethos-u85", (512, 1024), EthosU("cortex-m85", "Ethos_U85_SYS_DRAM_Mid", "Shared_Sram")),
    ("ethos-u85", (2048,), EthosU("cortex-m85", "Ethos_U85_SYS_DRAM_High", "Shared_Sram")),
)
NPUS = {
    f"{family}-{size}": replace(CORES[npu.core], name=f"{family}-{size}", board=None, npu=npu)
    for family, sizes, npu in _NPU_ROWS
    for size in sizes
}
MICROCONTROLLERS = CORES | CHIPS | NPUS
SOME_CHIPS = "a chip, board or NPU, such as rp2040, pico2, stm32f411re, nucleo-h743zi, esp32-c3 or ethos-u55-128"
# An order code or a board's name holds the line, the package's letter and the flash's letter.
_STM32 = re.compile(r"(?:stm32|nucleo|disco|blackpill|bluepill)([fghluw]\w{3})[a-z](\w)\w{0,4}")


def _key(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower()).replace("+", "plus").replace("discovery", "disco")


def _spellings() -> Iterator[tuple[str, Target]]:
    yield from (TARGETS | MICROCONTROLLERS).items()
    for name, *_, others in (row for rows in _CHIP_ROWS.values() for row in reversed(rows)):
        line = [name[:-2]] if _STM32.fullmatch(name) else []  # it stands for its smallest part, which comes last
        yield from ((other, CHIPS[name]) for other in (*others.split(), *line))


_SPELLINGS = dict(_spellings())
_BY_KEY = {_key(name): target for name, target in _SPELLINGS.items()}


def find(name: str) -> Target | None:
    """Letter case, hyphens, underscores and spaces do not matter."""
    key = _key(name)
    if key not in _BY_KEY and (part := _STM32.fullmatch(key)):
        key = f"stm32{part[1]}x{part[2]}"
    return _BY_KEY.get(key)


def is_microcontroller(name: str | None) -> bool:
    return name is not None and isinstance(find(name), Microcontroller)


def has_npu(name: str | None) -> bool:
    return name is not None and find(name) in NPUS.values()


def _advice(name: str, rows: Mapping[str, Target], others: Iterable[str] = ()) -> str:
    """For a name that is not among these rows: the nearest ones, or else what is expected."""
    known = {_key(spelling): spelling for spelling, row in _SPELLINGS.items() if row.name in rows}
    key = _STM32.sub(r"stm32\1x\2", _key(name)[:64])
    holders = [row for row in rows if len(key) > 1 and key in _key(row)]
    near = holders or [known[spelling] for spelling in difflib.get_close_matches(key, known, 3, 0.7)]
    listed = [*others, *(row for row in rows if row in TARGETS)]
    expected = f"expected {', '.join(listed)}{f', or {SOME_CHIPS}' * any(row in CHIPS for row in rows)}"
    return f"did you mean {'one of ' * (len(near) > 1)}{', '.join(near)}?" if near else expected


def unknown_target(name: object, *also_known: str) -> Error:
    return Error(f"there is no target named {name!r}; {_advice(str(name), TARGETS | MICROCONTROLLERS, also_known)}")


def runtime_target(name: str) -> RuntimeTarget:
    found = host() if name == "host" else find(name)
    if isinstance(found, Microcontroller):
        raise Error(f"{name} has no operating system to run wb-run on: use `weebill export`")
    if found is None:
        raise Error(f"the runtime cannot be built for {name!r}; {_advice(name, RUNTIME_TARGETS, ['host'])}")
    return found


def linux_target(name: str) -> RuntimeTarget:
    """For what runs under QEMU or over ssh."""
    if (found := runtime_target(name)).system is not LINUX:
        raise Error(
            f"--on runs only Linux programs, and {name} is for {found.system.title}: "
            f"use `weebill build --target {found.name}`, and run what it writes there"
        )
    return found


def host() -> RuntimeTarget:
    """The target of this machine's system and architecture, for any processor of it."""
    system, machine = platform.system().lower().replace("darwin", "macos"), platform.machine().lower()
    for row in RUNTIME_TARGETS.values():
        if row.system.name == system and machine in row.architecture.unames:
            return row
    raise Error(f"there is no target for {platform.system()} on {machine}: `source` builds with any C compiler")


def microcontroller(name: str) -> Microcontroller:
    if not isinstance(found := find(name), Microcontroller):
        raise Error(f"a model cannot be exported for {name!r}; {_advice(name, MICROCONTROLLERS)}")
    return found


def target_for(instruction_set: str) -> RuntimeTarget | None:
    """The target that suits the kernels which a runtime has picked. Plain C has none."""
    return next((row for row in LINUX_TARGETS.values() if instruction_set in row.instruction_sets), None)


def architecture_by_uname(system: str, machine: str) -> Architecture:
    """Of a board."""
    for architecture in _LINUX_ARCHITECTURES.values():
        if system == "Linux" and machine in architecture.unames:
            return architecture
    raise Error(f"--on cannot run wb-run on {system} on {machine}; expected {', '.join(_LINUX_ARCHITECTURES)}")


def platform_of_binary(path: Path) -> str:
    """Of a program or an object file."""
    with path.open("rb") as file:
        start = file.read(20).ljust(20)
    for name, architecture in _LINUX_ARCHITECTURES.items():
        if struct.unpack("<4s14xH", start) == (b"\x7fELF", architecture.elf_machine):
            return name
    for name, signatures in _SIGNATURES.items():
        if start.startswith(signatures):
            return name
    raise Error(f"{path} is not a binary for any of {', '.join([*_LINUX_ARCHITECTURES, *_SIGNATURES])}")

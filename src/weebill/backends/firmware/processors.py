"""The microcontrollers that a model can be exported for."""

from dataclasses import dataclass

from weebill.support.errors import Error

# What each family of kernels needs of the compiler. Without it, the file's plain C is compiled instead.
_DSP = "__GNUC__", "__thumb2__", "__ARMEL__", "__ARM_FEATURE_DSP", "__ARM_FEATURE_UNALIGNED"
NEEDED_MACROS = {"dsp": _DSP, "helium": (*_DSP, "__ARM_FEATURE_MVE")}


@dataclass(frozen=True)
class QemuBoard:
    """One of QEMU's. Its memory is larger than a chip's, so that any model can be tried."""

    name: str
    ticks_a_second: int
    constants_at: int = 0  # 0 puts them after the code
    ram_at: int = 0x20000000
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Processor:
    name: str
    kernels: str
    flags: tuple[str, ...]
    board: QemuBoard


MEMORY_BYTES = 4 << 20  # of flash, and of RAM, on each board

_LARGER_NRF51 = "-global", f"nrf51-soc.flash-size={MEMORY_BYTES}", "-global", f"nrf51-soc.sram-size={MEMORY_BYTES}"
_HARD_FLOATS = "-mthumb", "-mfloat-abi=hard"

PROCESSORS = {
    name: Processor(name, kernels, (f"-mcpu={name}", *flags), board)
    for name, kernels, flags, board in (
        ("cortex-m0", "plain", ("-mthumb",), QemuBoard("microbit", 16_000_000, options=_LARGER_NRF51)),
        ("cortex-m4", "dsp", (*_HARD_FLOATS, "-mfpu=fpv4-sp-d16"), QemuBoard("mps2-an386", 25_000_000)),
        ("cortex-m7", "dsp", (*_HARD_FLOATS, "-mfpu=fpv5-d16"), QemuBoard("mps2-an500", 25_000_000)),
        ("cortex-m55", "helium", _HARD_FLOATS, QemuBoard("mps3-an547", 32_000_000, 0x60000000, 0x21000000)),
    )
}


def processor_of(target: str) -> Processor:
    if target not in PROCESSORS:
        raise Error(f"a model cannot be exported for {target!r}; expected {', '.join(PROCESSORS)}")
    return PROCESSORS[target]

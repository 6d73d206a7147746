"""What the Cortex-M kernels share. Each is written for one layer's shape, as the assembly of a naked C function.

They need every register, which a compiler grants to inline assembly only at some optimization levels.
"""

from dataclasses import dataclass

SAVE, RETURN = "push {r4-r11, lr}", "pop {r4-r11, pc}"
SAVED_BYTES = 36
MAX_STACK_BYTES = 112  # of any kernel


@dataclass(frozen=True)
class KernelEpilogue:
    """The `double` rule, to bytes. With `rounds_negatives` false, no result lies below the zero point."""

    zero: int
    low: int
    high: int
    is_unsigned: bool

    @property
    def rounds_negatives(self) -> bool:
        return self.low < self.zero


@dataclass(frozen=True)
class Product:
    """A tile of pixels times all the weights: `(x, output, weights, scales, scratch)`. Strides are in bytes.

    With no epilogue, the output is the int32 sums, as [channels / tile][pixels][tile].
    """

    pixels: int
    depth: int
    channels: int
    input_type: str
    weight_type: str
    input_stride: int
    output_stride: int
    epilogue: KernelEpilogue | None
    shares_products: bool = False
    widens: bool = True  # else one pixel of bytes is read as it lies, with no scratch


@dataclass(frozen=True)
class Taps:
    """A run of depthwise pixels: `(taps, output, pixels, weights, scales)`. `taps` points into the first window."""

    taps: int
    channels: int
    input_type: str
    weight_type: str
    input_stride: int
    output_stride: int
    epilogue: KernelEpilogue


@dataclass(frozen=True)
class Addend:
    """`(x - zero) << left_shift`, scaled by the `double` rule."""

    type: str
    zero: int
    left_shift: int
    multiplier: int
    right_shift: int


@dataclass(frozen=True)
class Addition:
    """Of two runs of bytes: `(a, b, output, count)`."""

    terms: tuple[Addend, Addend]
    subtracts: bool
    multiplier: int
    right_shift: int
    epilogue: KernelEpilogue


def add(result: str, source: str, number: int, spare: str = "") -> list[str]:
    """Any number, through `spare` or the result if it is too large for one instruction."""
    if not number and result == source:
        return []
    operation, size, spare = "add" if number >= 0 else "sub", abs(number), spare or result
    if size < 4096:
        return [f"{operation}w {result}, {source}, #{size}"]
    return [*load(spare, size), f"{operation} {result}, {source}, {spare}"]


def load(register: str, number: int) -> list[str]:
    if -256 <= number < 0:
        return [f"mvn {register}, #{~number}"]
    high, low = divmod(number & 0xFFFFFFFF, 1 << 16)
    return [f"movw {register}, #{low}", *[f"movt {register}, #{high}"] * bool(high)]

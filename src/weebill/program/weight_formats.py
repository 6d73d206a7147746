"""The formats of packed weights, a row for each. Only the standard library: the build generates C from the table.

Weights lie in panels of 16 output channels. A panel holds one step of the depth for each channel, and then the next.
"""

import enum
from dataclasses import dataclass

from weebill.program.fields import Type

PANEL = 16
WORD_BYTES = 4
BLOCK_STEP = 16  # the depth of weights that stay small is padded to a multiple of this


class Layout(enum.IntEnum):
    """A format's code in a file."""

    FLOAT32 = 0
    INT16 = 1
    INT8 = 2
    NONSATURATING_INT8 = 3
    FLOAT16 = 4
    INT8_K8 = 5


@dataclass(frozen=True)
class Packing:
    name: str
    bits: int  # of a weight
    step: int  # elements of the depth; a segment is padded to whole steps

    @property
    def step_bytes(self) -> int:
        return self.step * self.bits // 8

    @property
    def description(self) -> str:
        order = f"[K][{PANEL}]" if self.step == 1 else f"[K/{self.step}][{PANEL}][{self.step}]"
        return f"{self.name} [N/{PANEL}]{order}"


@dataclass(frozen=True)
class WeightFormat(Packing):
    element: Type  # of the packed tensor, and of an input once it is staged
    inputs: tuple[Type, ...]  # that it multiplies
    plain_kernel: str  # in runtime/simd/gemm.c
    max_pair_sum: int | None = None  # of two neighbouring weights, in size

    @property
    def takes_wide_sums(self) -> bool:
        """64-bit sums cut the inputs and the weights alike, at any word."""
        return self.step_bytes == WORD_BYTES and self.bits >= 8


_BYTES = (Type.INT8, Type.UINT8)

FORMATS: dict[int, WeightFormat] = {
    Layout.FLOAT32: WeightFormat("float32", 32, 1, Type.FLOAT32, (Type.FLOAT32,), "f32_gemm_plain"),
    Layout.FLOAT16: WeightFormat("float16", 16, 1, Type.FLOAT16, (Type.FLOAT16,), "f16_gemm_plain"),
    Layout.INT16: WeightFormat("int16", 16, 2, Type.INT16, (*_BYTES, Type.INT16), "i16_gemm_plain"),
    Layout.INT8: WeightFormat("int8", 8, 4, Type.INT8, _BYTES, "i8_gemm_plain"),
    # No pair of weights times two unsigned bytes can overflow int16, where AVX2's byte multiply saturates.
    Layout.NONSATURATING_INT8: WeightFormat("non-saturating int8", 8, 4, Type.INT8, _BYTES, "i8_gemm_plain", 128),
    Layout.INT8_K8: WeightFormat("int8", 8, 8, Type.INT8, _BYTES, "i8k8_gemm_plain"),
}


class Encoding(enum.IntEnum):
    """The code in a file of a format for weights that stay small, which multiply floats."""

    UINT4 = 0
    UINT8 = 1
    FLOAT16 = 2
    BFLOAT16 = 3


ENCODINGS: dict[int, Packing] = {
    # Byte i of a step has the code i in its low half, and the code i + 4 in its high half.
    Encoding.UINT4: Packing("4-bit blocks", 4, 8),
    # Each code is stored less 128, as int8.
    Encoding.UINT8: Packing("8-bit blocks", 8, 4),
    Encoding.FLOAT16: Packing("float16", 16, 1),
    Encoding.BFLOAT16: Packing("bfloat16", 16, 2),
}


def layout_for(type_name: str) -> Layout:
    """The one that holds any weights of this NumPy type. It has the type's name."""
    return Layout[type_name.upper()]

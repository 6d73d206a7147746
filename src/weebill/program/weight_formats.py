"""The formats of packed weights, a row for each. Only the standard library: the build generates C from the table.

Weights lie in panels of 16 output channels. A panel holds one step of the depth for each channel, and then the next.
"""

import enum
from typing import NamedTuple

from weebill.program.fields import Type

PANEL = 16
WORD_BYTES = 4


class Layout(enum.IntEnum):
    """A format's code in a file."""

    FLOAT32 = 0
    INT16 = 1
    INT8 = 2
    NONSATURATING_INT8 = 3
    FLOAT16 = 4
    INT8_K8 = 5


class WeightFormat(NamedTuple):
    name: str
    element: Type  # of the packed tensor, and of an input once it is staged
    bits: int  # of a weight
    step: int  # elements of the depth; a segment is padded to whole steps
    inputs: tuple[Type, ...]  # that it multiplies
    plain_kernel: str  # in runtime/simd/gemm.c
    max_pair_sum: int | None = None  # of two neighbouring weights, in size

    @property
    def step_bytes(self) -> int:
        return self.step * self.bits // 8

    @property
    def takes_wide_sums(self) -> bool:
        """64-bit sums cut the inputs and the weights alike, at any word."""
        return self.step_bytes == WORD_BYTES and self.bits >= 8

    @property
    def description(self) -> str:
        order = f"[K][{PANEL}]" if self.step == 1 else f"[K/{self.step}][{PANEL}][{self.step}]"
        return f"{self.name} [N/{PANEL}]{order}"


_BYTES = (Type.INT8, Type.UINT8)

FORMATS: dict[int, WeightFormat] = {
    Layout.FLOAT32: WeightFormat("float32", Type.FLOAT32, 32, 1, (Type.FLOAT32,), "f32_gemm_plain"),
    Layout.FLOAT16: WeightFormat("float16", Type.FLOAT16, 16, 1, (Type.FLOAT16,), "f16_gemm_plain"),
    Layout.INT16: WeightFormat("int16", Type.INT16, 16, 2, (*_BYTES, Type.INT16), "i16_gemm_plain"),
    Layout.INT8: WeightFormat("int8", Type.INT8, 8, 4, _BYTES, "i8_gemm_plain"),
    # No pair of weights times two unsigned bytes can overflow int16, where AVX2's byte multiply saturates.
    Layout.NONSATURATING_INT8: WeightFormat("non-saturating int8", Type.INT8, 8, 4, _BYTES, "i8_gemm_plain", 128),
    Layout.INT8_K8: WeightFormat("int8", Type.INT8, 8, 8, _BYTES, "i8k8_gemm_plain"),
}


def layout_for(type_name: str) -> Layout:
    """The one that holds any weights of this NumPy type. It has the type's name."""
    return Layout[type_name.upper()]

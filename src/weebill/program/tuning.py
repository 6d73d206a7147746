"""What a program is made for. Except for `uses_halves`, it changes only the speed and the size of a file."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Tuning:
    """The rates are multiply-adds in the time of one float32 multiply-add, by the best kernel of each layout."""

    has_byte_products: bool  # any int8 weights are fast, not only small ones
    int8_rate: float
    int16_rate: float
    weight_byte_time: float = 3.0  # to stream a byte from memory, in float32 multiply-adds
    has_integer_depthwise: bool = False  # else bytes are summed as floats
    has_matrix_products: bool = False  # of bytes, eight deep
    saves_memory: bool = False
    uses_halves: bool = False
    is_firmware: bool = False  # sizes are fixed, and the export plans the memory
    operation_bytes: float = 1000  # the memory that one more operation must save: it takes about as much itself


AVX2 = Tuning(has_byte_products=False, int8_rate=1.75, int16_rate=1.5)
VNNI = Tuning(has_byte_products=True, int8_rate=3.6, int16_rate=1.8)
# From the processors' published throughputs, not from timings: Cortex-A72, A76 and A710.
NEON = Tuning(has_byte_products=True, int8_rate=1.4, int16_rate=0.9, weight_byte_time=1.6, has_integer_depthwise=True)
NEON_DOT = replace(NEON, int8_rate=3.8, int16_rate=0.5)
NEON_I8MM = replace(NEON_DOT, int8_rate=6.5, has_matrix_products=True)
# Flash is scarce, so the weights stay as small as they came.
CORTEX_M = replace(NEON, weight_byte_time=math.inf, is_firmware=True)

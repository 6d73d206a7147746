"""What a program is made for. Except for `uses_halves`, it changes only the speed and the size of a file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """The rates are multiply-adds in the time of one float32 multiply-add, by the best kernel of each layout."""

    has_byte_products: bool  # any int8 weights are fast, not only small ones
    int8_rate: float
    int16_rate: float
    saves_memory: bool = False
    uses_halves: bool = False
    operation_bytes: float = 1000  # the memory that one more operation must save: it takes about as much itself


AVX2 = Tuning(has_byte_products=False, int8_rate=1.75, int16_rate=1.5)
VNNI = Tuning(has_byte_products=True, int8_rate=3.6, int16_rate=1.8)
NEON = Tuning(has_byte_products=True, int8_rate=0.9, int16_rate=0.9)
NEON_DOT = Tuning(has_byte_products=True, int8_rate=3.8, int16_rate=0.9)

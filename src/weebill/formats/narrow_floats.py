"""Rounds to the floats that the runtime has no type for. The results are held in float32, which has them all."""

import math
from typing import NamedTuple

import numpy as np

from weebill.formats.terms import Term
from weebill.ir.ops.dtypes import FLOAT32, FLOAT64


class NarrowFloat(NamedTuple):
    fraction_bits: int
    lowest_exponent: int  # of a normal number
    largest: float
    overflow: float  # what a larger number becomes
    has_negative_zero: bool = True


BFLOAT16 = NarrowFloat(7, -126, 255 * 2.0**120, np.inf)


def rounded(x: Term, kind: NarrowFloat, saturates: bool = False) -> Term:
    """To the nearest, with ties to even."""
    is_wide = x.value.dtype.itemsize > 2 and x.value.dtype != FLOAT32
    x = x.cast(FLOAT64 if is_wide else FLOAT32)
    # The logarithm errs only next to a power of two, which is the result on either side of it.
    exponent = (abs(x).map("log") / math.log(2)).map("floor")
    power = x.like(2).map("pow", exponent.clip(kind.lowest_exponent, math.floor(math.log2(kind.largest))))
    steps = 2**kind.fraction_bits
    y = (x / power * steps).map("round") / steps * power
    y = y.clip(-kind.largest, kind.largest) if saturates else (y * kind.overflow).where(abs(y) > kind.largest, y)
    return (y if kind.has_negative_zero else y.where(~y.map("equal", 0), 0)).cast(FLOAT32)

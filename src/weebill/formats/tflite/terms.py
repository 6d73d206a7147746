"""Terms that also know TFLite's fixed-point arithmetic."""

from typing import Any, Self

import numpy as np

from weebill.errors import Error
from weebill.formats import terms
from weebill.ops.dtypes import INT32
from weebill.ops.requantization import fixed_point


def checked_scale(scale: Any, limit: float = 2.0**30) -> np.ndarray:
    """A real multiplier, in float64."""
    scale = np.asarray(scale, np.float64)
    if not np.all(np.abs(scale) < limit):
        raise Error(f"its scales give the multiplier {scale.max():g}; the limit is {limit:g}")
    return scale


class Term(terms.Term):
    def rescaled(self, scale: Any) -> Self:
        """int32 times a real number, by TFLite's double rounding."""
        return self if scale == 1 else self.times_q31(*fixed_point(checked_scale(scale)))

    def times_q31(self, multiplier: Any, left_shift: Any = 0) -> Self:
        return self.map("multiply_q31", multiplier, left_shift)

    def rounding_shift(self, bits: int) -> Self:
        """`x / 2**bits`, rounded half away from zero."""
        return (self + (self >> 31) + (1 << (bits - 1))) >> bits

    def highest_bit(self) -> Self:
        """`floor(log2(x))` of positive integers, as int32."""
        reached = self.reshape((*self.value.shape, 1)) > 2 ** np.arange(1, 31) - 1
        return reached.cast(INT32).reduce("sum", keep=False)

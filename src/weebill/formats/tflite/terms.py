"""Terms that also know TFLite's fixed-point arithmetic."""

from typing import Any, Self

import numpy as np

from weebill.formats import terms
from weebill.ir.ops.dtypes import INT32
from weebill.ir.ops.requantization import MAX_SCALE, fixed_point, saturation_bound


class IntegerTerm(terms.Term):
    def rescaled(self, scale: Any, reach: float = 2**16) -> Self:
        """int32 of at most `reach` in size times a real number, by TFLite's double rounding.

        A result beyond the range of any code stays so, with room for a zero point, but need not be exact.
        """
        if np.all(scale == 1):
            return self
        multiplier, shift = fixed_point(np.minimum(scale, MAX_SCALE))
        bound = saturation_bound(np.where(shift < 0, 0, shift + 1))
        x = self.map("max", -bound).map("min", bound) if np.any((shift >= 0) & (reach > bound)) else self
        return x.times_q31(multiplier, shift)

    def times_q31(self, multiplier: Any, left_shift: Any = 0) -> Self:
        return self.map("multiply_q31", multiplier, left_shift)

    def rounding_shift(self, bits: int) -> Self:
        """`x / 2**bits`, rounded half away from zero."""
        return (self + (self >> 31) + (1 << (bits - 1))) >> bits

    def highest_bit(self) -> Self:
        """`floor(log2(x))` of positive integers, as int32."""
        reached = self.reshape((*self.value.shape, 1)) > 2 ** np.arange(1, 31) - 1
        return reached.cast(INT32).reduce("sum", keep=False)

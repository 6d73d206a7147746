"""Functions of fixed-point numbers, by linear interpolation in tables."""

from collections.abc import Callable

import numpy as np

from weebill.formats.terms import Term
from weebill.ir.functions import FUNCTIONS
from weebill.ir.ops.dtypes import INT16, INT32
from weebill.quantizer.recurrent.fixed_point import NARROW, WIDE, Fixed, exponent_for

Curve = Callable[[np.ndarray], np.ndarray]

_PIECE_BITS, _MANTISSA_PIECE_BITS = 7, 10  # of the 16 that a table's input has: 512 pieces, and 64
# Functions that are flat outside a domain, whose half width is a power of two.
SATURATING: dict[str, tuple[Curve, int]] = {
    "sigmoid": (FUNCTIONS["sigmoid"].evaluate, 16),
    "tanh": (np.tanh, 8),
    "erf": (FUNCTIONS["erf"].evaluate, 4),
}


def interpolated(x: Fixed, curve: Curve, half_width: float) -> Fixed:
    """Beyond the domain the function keeps its last value."""
    exponent = exponent_for(half_width, NARROW + 1)
    return _in_pieces(x.at(exponent, NARROW).codes, lambda codes: curve(codes * 2.0**exponent), _PIECE_BITS)


def _in_pieces(codes: Term, curve: Curve, bits: int) -> Fixed:
    """Of codes that fit int16. An entry holds a piece's start and its rise, so that one lookup finds both."""
    places = np.arange(-(1 << 15), (1 << 15) + 1, 1 << bits, dtype=np.float64)
    exact, middles = curve(places), curve(places[:-1] + (1 << bits) / 2)
    # A chord misses the curve on one side. Moving the knots by half of that halves the error.
    sags = np.pad(middles - (exact[:-1] + exact[1:]) / 2, 1, "edge")
    moved = (exact + (sags[:-1] + sags[1:]) / 4).clip(exact.min(), exact.max())
    exponent = exponent_for(np.abs(moved).max(), NARROW)
    knots = np.rint(moved * 2.0**-exponent).astype(np.int64)
    table = (knots[:-1] << 16) + (np.diff(knots).clip(-NARROW, NARROW) & 0xFFFF)
    x = codes.cast(INT16)
    entry = ((x.cast(INT32) >> bits) + len(table) // 2).look_up(table.astype(INT32))
    rise = entry.cast(INT16).cast(INT32) * (x.cast(INT32) & (1 << bits) - 1)
    return Fixed((entry >> 16) + ((rise + (1 << bits >> 1)) >> bits), exponent, int(np.abs(knots).max()))


def _of_mantissa(x: Fixed, curve: Curve) -> tuple[Fixed, Term]:
    """The function of m, and n, where `x = m * 2**(x.exponent + 30 - n)` and m is from 1 to 2. For x <= 0, n is 31."""
    codes = x.codes.cast(INT32).map("max", 0)
    zeros = (codes < 1 << 15).cast(INT32) * 16
    for step in (8, 4, 2, 1):
        zeros += ((codes << zeros) < 1 << 31 - step).cast(INT32) * step
    centred = ((codes << zeros).map("max", 1 << 30) >> 14) - (3 << 15)
    return _in_pieces(centred, lambda at: curve(1.5 + at / 65536), _MANTISSA_PIECE_BITS), zeros


def _by_octave(x: Fixed, zeros: Term, curve: Curve, least: float) -> Fixed:
    """The function of the power of two in x. Where x has rounded to 0 it is taken to be `least`, if that could."""
    powers = 2.0 ** (x.exponent + 30 - np.arange(32))
    powers[-1] = min(least, powers[-1])
    table = Fixed.constant(zeros.b, curve(powers), WIDE)
    return Fixed(zeros.look_up(table.codes.value), table.exponent, table.bound)


def power(x: Fixed, degree: float, least: float, reach: float) -> Fixed:
    """Of a wide number that is not negative, with the same relative error in every octave."""
    mantissa, zeros = _of_mantissa(x, lambda m: m**degree)
    least = max(least, 0) if degree > 0 or least > 0 else np.inf
    return mantissa * _by_octave(x, zeros, lambda powers: np.minimum(powers**degree, 2 ** abs(degree) * reach), least)


def logarithm(x: Fixed, least: float) -> Fixed:
    mantissa, zeros = _of_mantissa(x, np.log)
    return mantissa.combined("add", _by_octave(x, zeros, np.log, least if least > 0 else np.inf), mantissa.exponent)

"""Functions of int16 codes, as TFLite interpolates them in small tables. Each takes and gives int32."""

from collections.abc import Callable

import numpy as np

from weebill.formats.terms import Term
from weebill.formats.tflite.fixed_point import round_away

# TFLite's knots are `65536 * logistic(i / 24)`, rounded, and one higher at these places.
_RAISED = (
    4, 8, 12, 14, 15, 16, 17, 19, 20, 21, 22, 25, 27, 28, 29, 30, 31, 33, 34, 35, 37, 39, 40, 41,
    43, 44, 45, 46, 49, 50, 54, 62, 63, 64, 66, 82, 86, 93, 100, 103, 112, 116, 135, 255,
)  # fmt: skip
_KNOTS = np.rint(65536 / (1 + np.exp(-np.arange(256) / 24))).astype(np.int64) + np.isin(np.arange(256), _RAISED)


def _on_lines(x: Term, piece: Term, bits: int, starts: np.ndarray, slopes: np.ndarray) -> Term:
    """Each piece is `2**bits` wide, and the middle one starts at 0. Negative indices count from a table's end."""
    half = len(starts) // 2
    intercepts = starts - slopes * (np.arange(-half, half) << bits)
    slope, intercept = (piece.look_up(np.roll(table, half).astype(np.int32)) for table in (slopes, intercepts))
    return x * slope + intercept


def _mirrored(x: Term, scale: float, bits: int, saturation: int, centre: int, right_shift: int) -> Term:
    """The knots, interpolated, mirrored about one half for negative x, and moved down by `centre`."""
    multiplier, shift = 3 * 4096 * scale, 0
    if multiplier != int(multiplier):
        while multiplier <= 32767 / 2 and shift <= 30:
            multiplier, shift = 2 * multiplier, shift + 1
    multiplier = min(int(multiplier), 0xFFFF)
    x = (x * multiplier + ((1 << shift) >> 1)) >> shift
    needed = min((32768 * multiplier >> (shift + bits)) + 2, 256)
    if needed == 256:
        x = x.clip(-255 << bits, 255 << bits)
    # The logistic function steps where it saturates, so there a negative knot must join the outer piece.
    piece = (x + (x >> 31) if needed == 256 else x) >> bits
    starts = np.append(_KNOTS[:-1], saturation)[:needed] << bits
    slopes = np.append(np.diff(_KNOTS), 0)[:needed]
    lower = (1 << (16 + bits)) - starts - (slopes << bits) - 1
    starts = np.concatenate([lower[::-1], starts]) - (centre << bits) + (1 << (right_shift - 1))
    return _on_lines(x, piece, bits, starts, np.concatenate([slopes[::-1], slopes])) >> right_shift


def logistic(x: Term, scale: float) -> Term:
    """In Q15."""
    return _mirrored(x, scale, bits=9, saturation=0xFFFE, centre=0, right_shift=10)


def tanh(x: Term, scale: float) -> Term:
    """In Q15."""
    return _mirrored(x, scale, bits=8, saturation=0xFFFF, centre=0x8000, right_shift=8)


def sampled(
    x: Term, function: Callable[[np.ndarray], np.ndarray], scale: np.float32, zero: int, output_scale: np.float32
) -> Term:
    """Any function, in steps of the output's scale: 512 pieces, each moved to halve its error at the middle."""
    first, last = scale * np.float32(-32768 - zero), scale * np.float32(32767 - zero)
    step = (last - first) / 512
    gain = 65536 / (output_scale * 32767 + output_scale * 32768)
    places = first + np.arange(513, dtype=np.float32) * step
    exact, middle = (np.nan_to_num(function(at) * gain).clip(-1e9, 1e9) for at in (places, places[:-1] + step / 2))
    knots = round_away(exact)
    knots[:-1] -= round_away((round_away((exact[1:] + knots[:-1]) / 2) - round_away(middle)) / 2)
    table = knots.clip(-32768, 32767).astype(np.int64)
    return _on_lines(x, x >> 7, 7, (table[:-1] << 7) + 64, np.diff(table)) >> 7

"""The rounding rules, as C expressions with no floating point."""

from collections.abc import Iterable

import numpy as np

from weebill.backends.firmware.unit import LayerFunction
from weebill.program.operations import Requantization, Rounding
from weebill.program.weight_formats import PANEL

_BITS_OF_ONE = 0x3F800000


def scales_of(rule: Requantization) -> np.ndarray:
    assert rule.scales is not None
    return rule.scales.array()[:, : 1 - PANEL]


def clamps_negatives(rule: Requantization) -> bool:
    """As a ReLU does: no sum up to 0 gives more than the lowest result."""
    return rule.low >= rule.zero and bool(rule.has_headroom) and bool((scales_of(rule)[0] >= 0).all())


def requantized(
    layer: LayerFunction, rule: Requantization, total: str, channel: str = "0", is_small: bool = False
) -> str:
    """With `is_small`, the rule's promise of headroom holds for this sum."""
    scales = scales_of(rule)
    if rule.rounding == Rounding.FLOAT:
        return _limited(rule, f"scale_as_float({total}, {_float_parts(layer, scales[0], channel)})", is_wide=False)
    multiplier = layer.number("multipliers", scales[0], channel)
    if rule.rounding == Rounding.SINGLE:
        steps = f"wb_scale_single({total}, {multiplier}, {layer.number('shifts', scales[1].astype(np.uint8), channel)})"
    else:
        left = layer.number("left_shifts", scales[1].astype(np.uint8), channel)
        right = layer.number("right_shifts", scales[2].astype(np.uint8), channel)
        steps = scaled_twice(total, (multiplier, left, right), is_small)
    return _limited(rule, steps, is_wide=rule.rounding == Rounding.SINGLE or not is_small)


def scaled_twice(x: str, numbers: Iterable[object], is_small: bool) -> str:
    """The numbers are the multiplier, the left shift and the right shift."""
    return f"{'scale_small' if is_small else 'wb_scale_double'}((int32_t)({x}), {', '.join(map(str, numbers))})"


def real_requantized(layer: LayerFunction, rule: Requantization, real: str) -> str:
    return _limited(rule, f"real_rounded({real_times(layer, real, scales_of(rule)[0])})", is_wide=False)


def real_times(layer: LayerFunction, real: str, bits: np.ndarray) -> str:
    """`bits` are those of one float32."""
    return real if bits[0] == _BITS_OF_ONE else f"real_product({real}, {_float_parts(layer, bits, '0')})"


def _float_parts(layer: LayerFunction, bits: np.ndarray, channel: str) -> str:
    fractions, exponents = np.frexp(np.ascontiguousarray(bits).view(np.float32))
    digits = layer.number("digits", (fractions * 2**24).astype(np.int32), channel)
    return f"{digits}, {layer.number('exponents', (exponents - 24).astype(np.int16), channel)}"


def _limited(rule: Requantization, steps: str, is_wide: bool) -> str:
    shifted = f"{steps} {'+' if rule.zero > 0 else '-'} {abs(rule.zero)}" if rule.zero else steps
    return f"clamp{'_wide' * is_wide}({shifted}, {rule.low}, {rule.high})"

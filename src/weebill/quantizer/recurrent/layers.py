"""Convolutions and dense layers on fixed-point numbers and on bytes."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from weebill.formats.terms import Term
from weebill.ir import ops
from weebill.ir.graph import Node, Value
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT16, INT32, limits, narrowed, reach
from weebill.ir.ops.linear import extreme_sums
from weebill.passes.integer.linear import MAX_SUM
from weebill.passes.match import Clamp, op_of
from weebill.quantizer.ranges import MIN_SCALE, Format
from weebill.quantizer.recurrent.calibration import Observations
from weebill.quantizer.recurrent.fixed_point import NARROW, WIDE, Fixed
from weebill.quantizer.recurrent.structure import is_square
from weebill.quantizer.structure import matrix_of, parameters
from weebill.quantizer.weights import round_weights

_SUM_SHARE = 0.8  # of int32, for the products. The rest is for the bias


class Matrix(NamedTuple):
    codes: np.ndarray
    scales: np.ndarray  # for each output channel
    correction: np.ndarray  # of the bias


class Matrices:
    """Rounds each layer's weights once."""

    def __init__(self, observations: Observations, bits: int) -> None:
        self._moments, self._bits = observations.moments, bits
        self._rounded: dict[Hashable, Matrix] = {}

    def rounded(self, layer: Node, x: Format, is_fine: bool) -> Matrix:
        if (key := (self._moments[layer], x.dtype, is_fine)) not in self._rounded:
            self._rounded[key] = (is_fine and _fine(layer, x)) or self._coarse(layer, x)
        return self._rounded[key]

    def _coarse(self, layer: Node, x: Format) -> Matrix:
        if is_square(layer.inputs[0]):  # making up for the errors on loud energies would swamp the quiet ones
            return _nearest(layer, x, 2 ** (self._bits - 1) - 1)
        # The scale leaves the bias out of account, which is added later if the sum has no room for it.
        farthest = Format(np.float32(np.inf), _farthest_zero(x), x.dtype)
        codes, scales, bias = round_weights(layer, self._moments[layer], farthest, self._bits)
        return Matrix(codes, scales, bias - parameters(layer)[1])


def _fine(layer: Node, x: Format) -> Matrix | None:
    """In int16. None if that gains less than a bit."""
    fine, coarse = (_nearest(layer, x, limit) for limit in (NARROW, 127))
    return fine if 2 * fine.scales.sum() < coarse.scales.sum() else None


def _nearest(layer: Node, x: Format, limit: int) -> Matrix:
    """With codes up to `limit`, as far as a sum in int32 leaves room."""
    weights = parameters(layer)[0]
    rows = np.abs(weights).reshape(len(weights), -1)
    room = max(_SUM_SHARE * MAX_SUM / reach(x.dtype, _farthest_zero(x)) - rows.shape[1] / 2, 1)
    scales = np.maximum(np.maximum(rows.sum(1) / room, rows.max(1) / limit), MIN_SCALE).astype(FLOAT32)
    codes = np.rint(weights / scales.reshape(-1, *[1] * (weights.ndim - 1))).astype(INT16)
    return Matrix(narrowed(codes), scales, np.zeros(len(codes)))


def _farthest_zero(x: Format) -> int:
    """Layers that share a matrix may differ in their zero points."""
    return 0 if x.dtype == INT16 else int(limits(x.dtype)[0])


class Sums:
    """A layer's products with an input in one format. `unit` is what 1 stands for in each channel."""

    def __init__(self, layer: Node, x: Value, given: Format, matrix: Matrix, has_bias: bool = True) -> None:
        self._op, self._x = replace(op_of(layer, ops.Convolution), input_zero=given.zero), x
        self._weights, self._unit = matrix.codes, matrix.scales * np.float64(given.scale)
        bias = (parameters(layer)[1] + matrix.correction) * has_bias
        products = np.abs(extreme_sums(matrix.codes, np.zeros(len(bias), INT32), x.dtype, given.zero)).max(0)
        fits = np.abs(bias) / self._unit < MAX_SUM - 1 - products
        self._bias, self._rest = np.rint(bias / self._unit * fits).astype(INT32), bias * ~fits
        self._bounds = products + np.abs(self._bias)

    def fixed(self, b: Builder, finest: int) -> Fixed:
        """One multiplication for each element brings the channels to one scale."""
        exponent = max(finest, int(np.frexp(self._unit.max())[1]))
        ratios = self._unit * 2.0**-exponent
        codes = Term(b, self._built(b, None)).times_q31(np.minimum(np.rint(ratios * 2**31), MAX_SUM))
        total = Fixed(codes, exponent, min(int((self._bounds * ratios).max()) + 2, MAX_SUM))
        return total.combined("add", Fixed.constant(b, self._rest, WIDE), finest) if self._rest.any() else total

    def as_bytes(self, b: Builder, wanted: Format, clamp: Clamp) -> Value | None:
        """By the rule that the firmware's kernels apply in registers. None if it cannot take the bias."""
        if self._rest.any():
            return None
        ends = np.rint(np.array([clamp.low, clamp.high]) / wanted.scale) + wanted.zero
        low, high = map(int, ends.clip(*limits(wanted.dtype)))
        scale = np.maximum(self._unit / wanted.scale, 2.0**-31)
        return self._built(b, ops.Requantization("double", scale, wanted.zero, low, high, wanted.dtype))

    def _built(self, b: Builder, rule: ops.Requantization | None) -> Value:
        return b.add(replace(self._op, requantization=rule), self._x, b.constant(self._weights), b.constant(self._bias))


def smallest(layers: Collection[Node], share: float) -> set[Node]:
    """The layers with the fewest weights, that together have that share of them."""
    sizes = {matrix_of(layer): parameters(layer)[0].size for layer in layers}
    rising = np.sort(list(sizes.values()))
    least_left_out = rising[np.cumsum(rising) > share * rising.sum()].min(initial=rising[-1] + 1)
    return {layer for layer in layers if parameters(layer)[0].size < least_left_out}

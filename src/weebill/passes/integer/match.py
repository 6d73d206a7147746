"""Finds the integers behind a float value, and the rounding that a Quantize asks for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from weebill.ir.graph import Node, Value
from weebill.ir.ops import Dequantize, Gather, Quantize, Requantization, Reshape, Slice, Transpose
from weebill.ir.ops.dtypes import FLOAT32, INT32, INT64, QUANTIZED, reach
from weebill.passes.match import MAX_DEPTH, Clamp, affine_behind, clamp_behind, made_by, op_of

MAX_RATIO = 2.0**95  # times any int32, it is still a finite float32


class Codes(NamedTuple):
    """A float value is `(x - zero) * scale`."""

    x: Value
    scale: np.float32
    zero: int
    node: Node

    @property
    def reach(self) -> int:
        return reach(self.x.dtype, self.zero)


def one_scale(inputs: Sequence[Value]) -> tuple[np.float32, int] | None:
    """The scale and zero point of a Quantize or Dequantize, if there is one of each for the whole tensor."""
    x, scale, zero = inputs
    if scale.scalar is None or zero.scalar is None or max(scale.rank, zero.rank) > x.rank:
        return None
    return (np.float32(scale.scalar), zero.scalar) if 0 < scale.scalar < np.inf else None


def codes_behind(value: Value) -> Codes | None:
    found = made_by(value, Dequantize)
    numbers = one_scale(found.inputs) if found and found.x.dtype in QUANTIZED else None
    return Codes(found.x, *numbers, found.node) if found and numbers else None


class ConstantCodes(NamedTuple):
    """A float value is `codes * scales`. Both arrays have its shape."""

    codes: np.ndarray
    scales: np.ndarray

    @property
    def real(self) -> np.ndarray:
        return self.codes.astype(FLOAT32) * self.scales


def constant_codes(value: Value, depth: int = MAX_DEPTH) -> ConstantCodes | None:
    """A dequantized constant, which may since have been rearranged or scaled."""
    node = value.producer
    if node is None or depth == 0:
        return None
    arrays = [x.data for x in node.inputs if x.data is not None]
    if isinstance(node.op, Dequantize) and len(arrays) == 3:
        codes, scales, zero = arrays
        centred = codes.astype(INT32 if codes.dtype in QUANTIZED else INT64) - zero
        return ConstantCodes(*np.broadcast_arrays(centred, scales))
    if (step := affine_behind(value)) and not step.offset.any() and (inner := constant_codes(step.x, depth - 1)):
        signs = np.where(step.factor < 0, -1, 1).astype(inner.codes.dtype)
        return ConstantCodes(inner.codes * signs, inner.scales * np.abs(step.factor).astype(FLOAT32))
    moves = isinstance(node.op, Reshape | Transpose | Slice | Gather) and not node.op.free_dims
    if moves and len(arrays) == len(node.inputs) - 1 and (inner := constant_codes(node.inputs[0], depth - 1)):
        return ConstantCodes(*(node.op.evaluate(array, *arrays) for array in inner))
    return None


class QuantizedResult(NamedTuple):
    """What a Quantize does, along with any clamp just before it."""

    clamp: Clamp
    scale: np.float32
    zero: int
    low: int
    high: int
    dtype: np.dtype

    def steps_for(self, unit: np.ndarray | np.float32) -> np.ndarray | None:
        """Output steps for each `unit`, in float32 as ONNX computes them. None if float32 cannot work with them."""
        with np.errstate(over="ignore"):
            ratio = np.asarray(unit.astype(FLOAT32) / self.scale)
        return ratio if ratio.size and ((ratio > 0) & (ratio < MAX_RATIO)).all() else None

    def requantization(self, scale: np.ndarray | np.float32) -> Requantization:
        return Requantization("float", np.asarray(scale, np.float64), self.zero, self.low, self.high, self.dtype)


def target_of(node: Node, inputs: Sequence[Value]) -> QuantizedResult | None:
    op, dtype, numbers = op_of(node, Quantize), node.output.dtype, one_scale(inputs)
    if op.ties != "even" or dtype not in QUANTIZED or not numbers:
        return None
    clamp, (scale, zero) = clamp_behind(inputs[0]), numbers
    with np.errstate(over="ignore"):
        low, high = op.evaluate(np.array([clamp.low, clamp.high], FLOAT32), np.array(scale), np.array(zero, dtype))
    return QuantizedResult(clamp, scale, zero, int(low), int(high), dtype)

"""Algebraic simplification and strength reduction: arithmetic that does nothing, or that has a cheaper form."""

import numpy as np

from weebill.ir.graph import Node, Value, dims
from weebill.ir.ops import Cast, Conv, Map, MatMul
from weebill.ir.ops.dtypes import FLOAT32, FLOAT64, INT16, INT32, INT64, holds_all, limits, narrowed
from weebill.passes.match import with_constant
from weebill.passes.rewrite import Rewriter, Rule

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}
_STEPS = ("floor", "ceil", "round", "equal", "less", "less_equal", "mod", "fmod")
_KEEPS_TIES = ("add", "sub", "mul", "div", "neg", "abs", "min", "max", "where")
_MAX_FOLLOWED = 256  # values; it keeps the pass linear, and past it the division stays


def _neutral_constant(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    if not (found := with_constant(op, inputs)):
        return None
    function, x, constant = found
    lowest, highest = limits(x.dtype)
    neutral = {**_NEUTRAL, "max": lowest, "min": highest}.get(function)
    return x if neutral is not None and (constant == neutral).all() else None


def _same_cast(b: Rewriter, node: Node, op: Cast, x: Value) -> Value | None:
    return x if x.dtype == node.output.dtype else None


def _simple_power(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    if not (found := with_constant(op, inputs)) or found[0] != "pow":
        return None
    _, x, exponent = found
    if (exponent == 2).all():
        return b.map("mul", x, x)
    if (exponent == 3).all():
        return b.map("mul", b.map("mul", x, x), x)
    return b.map("sqrt", x) if (exponent == 0.5).all() else None


def _division_by_constant(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    """A single number gains nothing, and is often a scale that must be exact."""
    x, divisor = inputs[0], inputs[-1].data
    if op.function != "div" or x.dtype != FLOAT32 or divisor is None or _needs_last_bit(b, node.output):
        return None
    return b.map("mul", x, 1 / divisor) if _ordinary(divisor) and dims.product(x.shape) != 1 else None


def _two_factors(b: Rewriter, node: Node, op: Map, *inputs: Value) -> Value | None:
    outer = with_constant(op, inputs)
    if not outer or outer[0] != "mul" or outer[1].dtype != FLOAT32 or not b.sole(outer[1]):
        return None
    first = outer[1].producer
    inner = with_constant(first.op, first.inputs) if first else None
    if not first or not inner or inner[0] != "mul" or 1 not in (inner[2].size, outer[2].size):
        return None
    product = inner[2].astype(np.float64) * outer[2]
    if not _ordinary(product) or _needs_last_bit(b, node.output):
        return None
    return b.redo(node, op, inner[1], b.constant(product, FLOAT32), absorbing=[first])


def _ordinary(numbers: np.ndarray) -> bool:
    """Far from overflow and underflow."""
    return bool(((np.abs(numbers) > 1e-30) & (np.abs(numbers) < 1e30)).all())


def _needs_last_bit(b: Rewriter, old: Value) -> bool:
    """floor(x / 7 - 0.5) can be 1 off if the division turns into a product. Exact arithmetic passes a tie on."""
    waiting, seen = [old], {old}
    while waiting and len(seen) <= _MAX_FOLLOWED:
        for reader in filter(None, b.readers[waiting.pop()]):
            function = reader.op.function if isinstance(reader.op, Map) else None
            if function in _STEPS or (isinstance(reader.op, Cast) and reader.output.dtype.kind != "f"):
                return True
            passes_on = function in _KEEPS_TIES or reader.op.moves_only or isinstance(reader.op, Cast)
            if passes_on and reader.output not in seen:
                seen.add(reader.output)
                waiting.append(reader.output)
    return bool(waiting) or old.symbolic is not None


def _matmul_by_constant(b: Rewriter, node: Node, op: MatMul, x: Value, matrix: Value) -> Value | None:
    """A dense layer has its weights packed offline, and takes an epilogue."""
    if matrix.data is None or dims.product(matrix.shape[:-2]) != 1 or not matrix.data.size or x.dtype == FLOAT64:
        return None
    weights = matrix.data.reshape(matrix.data.shape[-2:]).T
    if x.dtype == FLOAT32:
        return b.add(Conv(), x, b.constant(weights), b.constant(np.zeros(len(weights), FLOAT32)))
    centred = weights.astype(INT64) - op.zeros[1]
    if not holds_all(INT16, centred):
        return None
    dense = Conv(input_zero=op.zeros[0], requantization=op.requantization)
    return b.add(dense, x, b.constant(narrowed(centred)), b.constant(np.zeros(len(weights), INT32)))


RULES: list[Rule] = [
    _neutral_constant,
    _simple_power,
    _division_by_constant,
    _two_factors,
    _same_cast,
    _matmul_by_constant,
]

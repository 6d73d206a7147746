"""The vector unit's operations. A lane holds a 64-bit integer or a float32."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from weebill.backends.npu.hardware import VectorUnit
from weebill.backends.npu.isa import Argument, Loop
from weebill.ir.functions import multiply_double_rounding
from weebill.ir.ops.quantized_softmax import q31_product, reciprocal, rounding_shift

Unit = Literal["load", "store", "alu", "multiplier"]

DIVISION_STEPS = 4  # a division is this many wide multiplications


class LaneOperation(NamedTuple):
    """`takes` has a letter for each argument: i and f are an integer and a float, x either, and c an integer in the
    instruction. The others are input views: e of the output's shape, w under the window, k of weights, t a table."""

    name: str
    unit: Unit
    takes: str
    meaning: Callable[..., Any] | None = None  # none for those that touch memory
    multiplications: int = 0

    @property
    def reduces(self) -> bool:
        """Over all the taps of the window."""
        return self.unit == "multiplier" and not self.meaning


def _saturated(x: np.ndarray) -> np.ndarray:
    return np.clip(x, -(2**31), 2**31 - 1).astype(np.int64)


def _round_away(x: np.ndarray) -> np.ndarray:
    return _saturated(np.trunc(x.astype(np.float64) + np.copysign(0.5, x)))


def _wrap(x: np.ndarray, lowest: np.ndarray, bits: np.ndarray) -> np.ndarray:
    return ((x - lowest) & ((1 << bits) - 1)) + lowest


# An operation's code is its place here, so the list only grows.
OPERATIONS = (
    LaneOperation("load", "load", "e"),
    LaneOperation("store", "store", "x"),
    LaneOperation("lookup", "load", "ti"),
    LaneOperation("tap", "load", "wcc"),  # the padding's value, and which tap
    LaneOperation("dot", "multiplier", "wckcc"),  # the input's zero point, the weights, their zero point and bits
    LaneOperation("sum", "multiplier", "wc"),  # the zero point
    LaneOperation("highest", "multiplier", "wc"),  # the padding's value
    LaneOperation("lowest", "multiplier", "wc"),
    LaneOperation("add", "alu", "ii", np.add),
    LaneOperation("sub", "alu", "ii", np.subtract),
    LaneOperation("min", "alu", "ii", np.minimum),
    LaneOperation("max", "alu", "ii", np.maximum),
    LaneOperation("shift_left", "alu", "ii", np.left_shift),
    LaneOperation("shift_round", "alu", "ii", rounding_shift),
    LaneOperation("top_bit", "alu", "i", lambda x: reciprocal(x)[1]),
    LaneOperation("wrap", "alu", "icc", _wrap),
    LaneOperation("narrow", "alu", "iccc", lambda x, zero, low, high: np.clip(x + zero, low, high)),
    LaneOperation("to_float", "alu", "i", lambda x: x.astype(np.float32)),
    LaneOperation("round_even", "alu", "f", lambda x: _saturated(np.rint(x).astype(np.float64))),
    LaneOperation("round_away", "alu", "f", _round_away),
    LaneOperation("fadd", "alu", "ff", np.add),
    LaneOperation("fsub", "alu", "ff", np.subtract),
    LaneOperation("mul", "multiplier", "ii", np.multiply, 1),
    LaneOperation("mul_q31", "multiplier", "ii", q31_product, 1),
    LaneOperation("scale_twice", "multiplier", "iii", multiply_double_rounding, 1),
    LaneOperation(
        "scale_once", "multiplier", "iii", lambda x, by, bits: _saturated((x * by + (1 << bits >> 1)) >> bits), 1
    ),
    LaneOperation("fmul", "multiplier", "ff", np.multiply, 1),
    LaneOperation("fdiv", "multiplier", "ff", np.divide, DIVISION_STEPS),
    LaneOperation(
        "div_round", "multiplier", "ii", lambda x, y: np.sign(x) * ((np.abs(x) + y // 2) // y), DIVISION_STEPS
    ),
    LaneOperation("reciprocal", "multiplier", "i", lambda x: reciprocal(x)[0], DIVISION_STEPS),
)
CODES = {operation.name: code for code, operation in enumerate(OPERATIONS)}


def float_argument(number: float) -> Argument:
    with np.errstate(over="ignore"):
        return Argument("f", int(np.float32(number).view(np.int32)))


def float_of(argument: Argument) -> np.float32:
    return np.int32(argument.value).view(np.float32)


def copies(unit: Unit, vector: VectorUnit) -> int:
    return {"load": vector.load_ports, "alu": vector.alus}.get(unit, 1)


def occupancy(operation: LaneOperation, vector: VectorUnit, taps: int) -> int:
    """For how many cycles it holds its unit. A reduction takes one for each tap of the window."""
    return operation.multiplications * vector.wide_multiply_cycles or (taps if operation.reduces else 1)


def latency(operation: LaneOperation, vector: VectorUnit, taps: int) -> int:
    """The cycles from its issue until its result can be read."""
    return 1 if operation.unit in ("alu", "store") else occupancy(operation, vector, taps) - 1 + vector.latency


def held_inputs(loop: Loop) -> set[int]:
    return {argument.value for step in loop.steps for argument in step.arguments if argument.kind == "h"}


def length(loop: Loop) -> int:
    """The cycles of one iteration, which ends with its store."""
    return loop.steps[-1].time + 1

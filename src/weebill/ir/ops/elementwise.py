"""Operators that compute each element by itself, with NumPy's broadcasting."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from weebill.ir.graph import Conditions, Op, TensorType, Value
from weebill.ir.ops.dtypes import BOOL, BYTES, every_code
from weebill.ir.ops.requantization import multiply_double_rounding


class Function(NamedTuple):
    arity: int
    kinds: str  # the NumPy kinds that it takes: f, i, u, b
    meaning: Callable[..., Any]
    gives_bool: bool = False


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers round toward zero, and a division by zero gives 0."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), (np.abs(a) == 1) * np.power(a, b & 1))


_FLOAT_UNARY: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,  # ties to even
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "erf": _erf,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "softplus": lambda x: np.logaddexp(x, 0),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}

FUNCTIONS: dict[str, Function] = {
    **{name: Function(1, "f", meaning) for name, meaning in _FLOAT_UNARY.items()},
    "neg": Function(1, "fiu", np.negative),
    "abs": Function(1, "fiu", np.abs),
    "sign": Function(1, "fiu", np.sign),
    "add": Function(2, "fiu", np.add),
    "sub": Function(2, "fiu", np.subtract),
    "mul": Function(2, "fiu", np.multiply),
    "div": Function(2, "fiu", _divide),
    "mod": Function(2, "fiu", np.mod),  # takes the divisor's sign
    "fmod": Function(2, "fiu", np.fmod),  # takes the dividend's sign
    "pow": Function(2, "fiu", _power),
    "min": Function(2, "fiub", np.minimum),
    "max": Function(2, "fiub", np.maximum),
    "atan2": Function(2, "f", np.arctan2),
    "prelu": Function(2, "f", lambda x, slope: np.where(x < 0, x * slope, x)),
    "equal": Function(2, "fiub", np.equal, gives_bool=True),
    "less": Function(2, "fiub", np.less, gives_bool=True),
    "less_equal": Function(2, "fiub", np.less_equal, gives_bool=True),
    "and": Function(2, "iub", np.bitwise_and),
    "or": Function(2, "iub", np.bitwise_or),
    "xor": Function(2, "iub", np.bitwise_xor),
    "shift_left": Function(2, "iu", np.left_shift),
    "shift_right": Function(2, "iu", np.right_shift),
    "where": Function(3, "fiub", np.where),  # the first input is bool
    "multiply_q31": Function(3, "i", multiply_double_rounding),  # x, multiplier, left shift
}


@dataclass(frozen=True, eq=False)
class Elementwise(Op):
    """The base of the family. Inputs have the output's rank, or are scalars of rank 0."""

    def reordered(self, order: tuple[int, ...]) -> Self:
        return self

    def broadcast(self, check: Conditions, dtype: np.dtype, *inputs: Value) -> TensorType:
        check.require(len({x.rank for x in inputs} - {0}) <= 1, "inputs must have the same rank, or be scalars")
        return TensorType(dtype, check.common_shape(*(x.shape for x in inputs)))


@dataclass(frozen=True, eq=False)
class Map(Elementwise):
    """One of FUNCTIONS, on inputs of one element type."""

    function: str

    def infer(self, check: Conditions, *inputs: Value) -> TensorType:
        check.require(self.function in FUNCTIONS, f"there is no function named {self.function}")
        function, dtype = FUNCTIONS[self.function], inputs[-1].dtype
        check.require(len(inputs) == function.arity, f"{self.function} takes {function.arity} inputs")
        expected = [BOOL, dtype, dtype] if self.function == "where" else [dtype] * len(inputs)
        found = [x.dtype for x in inputs]
        if dtype.kind not in function.kinds or found != expected:
            check.require(False, f"{self.function} cannot take {', '.join(map(str, found))}")
        return self.broadcast(check, BOOL if function.gives_bool else dtype, *inputs)

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        return FUNCTIONS[self.function].meaning(*inputs)


@dataclass(frozen=True, eq=False)
class Cast(Elementwise):
    """Floats round toward zero, and integers wrap."""

    dtype: np.dtype

    def infer(self, check: Conditions, *inputs: Value) -> TensorType:
        (x,) = inputs
        return TensorType(self.dtype, x.shape)

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        (x,) = inputs
        return (x.astype(np.int64) if x.dtype.kind == "f" and self.dtype.kind in "iu" else x).astype(self.dtype)


@dataclass(frozen=True, eq=False)
class Table(Elementwise):
    """From 8 bits to 8 bits. The index is the input's byte, so an int8 -1 reads `entries[255]`."""

    entries: np.ndarray

    def infer(self, check: Conditions, *inputs: Value) -> TensorType:
        (x,) = inputs
        holds = x.dtype in BYTES and self.entries.dtype in BYTES and self.entries.shape == (256,)
        check.require(holds, "a table maps an 8-bit input to one of 256 8-bit entries")
        return TensorType(self.entries.dtype, x.shape)

    def evaluate(self, *inputs: np.ndarray) -> np.ndarray:
        return self.entries[inputs[0].view(np.uint8)]

    def never_falls(self, input_type: np.dtype) -> bool:
        in_order = self.entries[np.argsort(every_code(input_type))]
        return bool((in_order[1:] >= in_order[:-1]).all())

"""Operators that compute each element by itself, with NumPy's broadcasting."""

from typing import Self

import numpy as np

from weebill.ir.functions import FUNCTIONS
from weebill.ir.graph import Conditions, Op, TensorType, Value
from weebill.ir.ops.dtypes import BOOL, BYTES, every_code


class Elementwise(Op):
    """The base of the family. Inputs have the output's rank, or are scalars of rank 0."""

    def reordered(self, order: tuple[int, ...]) -> Self:
        return self

    def broadcast(self, check: Conditions, dtype: np.dtype, *inputs: Value) -> TensorType:
        check.require(len({x.rank for x in inputs} - {0}) <= 1, "inputs must have the same rank, or be scalars")
        return TensorType(dtype, check.common_shape(*(x.shape for x in inputs)))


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
        return FUNCTIONS[self.function].evaluate(*inputs)


class Cast(Elementwise):
    """Floats round toward zero, and integers wrap."""

    dtype: np.dtype

    def infer(self, check: Conditions, x: Value) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return (x.astype(np.int64) if x.dtype.kind == "f" and self.dtype.kind in "iu" else x).astype(self.dtype)


class Table(Elementwise):
    """From 8 bits to 8 bits. The index is the input's byte, so an int8 -1 reads `entries[255]`."""

    entries: np.ndarray

    def infer(self, check: Conditions, x: Value) -> TensorType:
        holds = x.dtype in BYTES and self.entries.dtype in BYTES and self.entries.shape == (256,)
        check.require(holds, "a table maps an 8-bit input to one of 256 8-bit entries")
        return TensorType(self.entries.dtype, x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self.entries[x.view(np.uint8)]

    def never_falls(self, input_type: np.dtype) -> bool:
        in_order = self.entries[np.argsort(every_code(input_type))]
        return bool((in_order[1:] >= in_order[:-1]).all())

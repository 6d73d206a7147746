"""Operators that read or change a shape, or make a tensor from one."""

import math
from typing import Any

import numpy as np

from weebill.formats.data_sizes import new_shape, range_by_data
from weebill.formats.movement import as_matrix, with_new_axes
from weebill.formats.onnx.constants import known
from weebill.formats.onnx.files import working_type
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import Term, positions
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT64


@converts("Constant")
def _constant(b: Builder, n: OnnxNode) -> Value:
    ((name, value),) = n.attributes.items()
    return b.constant(value, FLOAT32 if "float" in name else INT64 if "int" in name else None)


@converts("ConstantOfShape")
def _constant_of_shape(b: Builder, n: OnnxNode) -> Value:
    return b.expand(b.constant(n.get("value", np.float32(0)).reshape(())), n.any_sizes(b, "shape", 0))


@converts("Shape")
def _shape(b: Builder, n: OnnxNode) -> Value:
    return b.sizes(n[0].shape[n.get("start", 0) : n.get("end", None)])


@converts("Size")
def _size(b: Builder, n: OnnxNode) -> Value:
    return b.size(dims.product(n[0].shape))


@converts("Reshape")
def _reshape(b: Builder, n: OnnxNode) -> Value:
    sizes = list(n.elements(b, "shape", 1))
    if not n.get("allowzero", 0):
        sizes = [n[0].shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
        for axis, (size, old) in enumerate(zip(sizes, n[0].shape, strict=False)):
            if isinstance(size, Term):
                sizes[axis] = size.where(~size.map("equal", 0), old)
            elif isinstance(size, dims.Expr):
                # A free size that comes to be 0 would stand for the input's too, which no formula of the result says.
                b.check.at_least(dims.minimum(size, 1), dims.minimum(old, 1), "a size")
    return b.reshape(n[0], new_shape(b, n[0], sizes))


@converts("Flatten")
def _flatten(b: Builder, n: OnnxNode) -> Value:
    return as_matrix(b, n[0], n.get("axis"))


@converts("Unsqueeze")
def _unsqueeze(b: Builder, n: OnnxNode) -> Value:
    return with_new_axes(b, n[0], n.ints("axes", 1))


@converts("Expand")
def _expand(b: Builder, n: OnnxNode) -> Value:
    return b.expand(n[0], b.check.broadcast(n[0].shape, tuple(n.any_sizes(b, "shape", 1))))


@converts("Range")
def _range(b: Builder, n: OnnxNode) -> Value:
    b.check.require(n[2].scalar != 0, "delta must not be 0")
    if not n.decided(0, 1) or known(n[2]) is None:
        return range_by_data(*(Term(b, n[index]) for index in range(3))).value
    step = n.number("delta", 2)
    count: Dim
    if n[0].symbolic is None and n[1].symbolic is None:
        count = math.ceil(np.divide(n.array("limit", 1) - n.array("start", 0), n.array("delta", 2)).item())
    else:
        start, limit = (x.symbolic.item() if x.symbolic is not None else _ratio(n, i) for i, x in enumerate(n.all[:2]))
        count = -dims.floor((start - limit) * (1 / dims.fraction(step)))
    steps = positions(b, dims.maximum(count, 0), dtype=n[0].dtype)
    steps = steps if step == 1 else steps * step
    return (steps if n[0].scalar == 0 else steps + b.reshape(n[0], ())).value


def _ratio(n: OnnxNode, index: int) -> Any:
    return dims.fraction(n.number(("start", "limit")[index], index))


@converts("EyeLike")
def _eye_like(b: Builder, n: OnnxNode) -> Value:
    dtype = working_type(n.get("dtype")) if "dtype" in n.attributes else n[0].dtype
    return _diagonals(b, n[0]).map("equal", n.get("k")).cast(dtype).value


@converts("Trilu")
def _trilu(b: Builder, n: OnnxNode) -> Value:
    diagonals = _diagonals(b, n[0])
    offset = b.reshape(n[1], ()) if n.optional(1) else 0
    return Term(b, n[0]).where(diagonals >= offset if n.get("upper") else diagonals <= offset, 0).value


def _diagonals(b: Builder, x: Value) -> Term:
    """The column less the row, for each element of the last two axes."""
    return positions(b, x.shape[-1], 1, 2) - positions(b, x.shape[-2], 0, 2)

"""Matrix products. One with a constant right side is a dense layer, whose weights are packed offline."""

import numpy as np

from weebill.formats.einsum import einsum
from weebill.formats.onnx.constants import as_weights, is_constant
from weebill.formats.onnx.registry import OnnxNode, converts
from weebill.formats.terms import float_type
from weebill.ir.graph import Value, dims
from weebill.ir.ops import Conv, MatMul
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32


def dense(b: Builder, x: Value, weights: Value, bias: Value | None = None) -> Value:
    """`x @ weights.T + bias`, with weights [outputs, inputs] and any bias that broadcasts."""
    outputs = weights.shape[0]
    if x.dtype == FLOAT32 and is_constant(weights) and 0 not in (*weights.shape, *x.shape):
        inner = b.constant(np.zeros(dims.as_int(outputs), FLOAT32))
        if bias and is_constant(bias) and bias.rank <= x.rank and set(bias.shape[:-1]) <= {1}:
            inner, bias = b.expand(b.reshape(bias, [-1]), [outputs]), None
        y = b.add(Conv(), x, as_weights(b, weights), as_weights(b, inner))
    else:
        y = product(b, x, b.transpose(weights, (1, 0)))
    return b.map("add", y, bias) if bias else y


def product(b: Builder, left: Value, right: Value, op: MatMul | None = None) -> Value:
    """NumPy's matmul, by `op` if the inputs are quantized."""
    b.check.require(left.rank and right.rank, "it cannot take scalars")
    rank = max(left.rank, right.rank, 2)
    rows = b.with_rank(left, rank)
    columns = b.with_rank(b.with_new_axis(right, 1) if right.rank == 1 else right, rank)
    rows, columns = b.stretched([rows, columns], rank - 2)
    if op or left.dtype.kind == "f":
        y = b.add(op or MatMul(), rows, columns)
    else:
        b.check.same(rows.shape[-1], columns.shape[-2], "the inner sizes")
        terms = b.map("mul", b.with_new_axis(rows, -1), b.with_new_axis(columns, -3))
        y = b.cast(b.reduce("sum", terms, [-2], keep=False), left.dtype)
    kept = [size for size, x in zip(y.shape[-2:], (left, right), strict=True) if x.rank > 1]
    return b.reshape(y, (*y.shape[:-2], *kept))


def matmul(b: Builder, left: Value, right: Value) -> Value:
    if left.rank and 2 <= right.rank <= max(left.rank, 2) and set(right.shape[:-2]) <= {1} and is_constant(right):
        return dense(b, left, b.transpose(b.reshape(right, right.shape[-2:]), (1, 0)))
    return product(b, left, right)


@converts("MatMul")
def _matmul(b: Builder, n: OnnxNode) -> Value:
    return matmul(b, n[0], n[1])


@converts("Einsum")
def _einsum(b: Builder, n: OnnxNode) -> Value:
    return einsum(b, n.get("equation"), n.all, matmul)


def scaled(b: Builder, x: Value, factor: float) -> Value:
    return x if factor == 1 else b.cast(b.map("mul", b.cast(x, float_type(x)), factor), x.dtype)


@converts("Gemm")
def gemm(b: Builder, n: OnnxNode) -> Value:
    b.check.require(n[0].rank and n[1].rank == 2, "the first input needs an axis, and the second exactly two")
    x = b.move_axis(n[0], -1, -2) if n.get("transA", 0) and n[0].rank > 1 else n[0]
    weights = n[1] if n.get("transB", 0) else b.transpose(n[1], (1, 0))
    alpha, beta = n.get("alpha", 1), n.get("beta", 1)
    bias = scaled(b, n[2], beta) if n.optional(2) and beta else None
    if x.dtype == FLOAT32 and is_constant(weights):
        return dense(b, x, scaled(b, weights, alpha), bias)
    y = scaled(b, product(b, x, b.transpose(n[1], (1, 0)) if n.get("transB", 0) else n[1]), alpha)
    return b.map("add", y, bias) if bias else y

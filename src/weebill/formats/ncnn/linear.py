"""Dense layers, matrix products and embeddings."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from weebill.formats.einsum import einsum
from weebill.formats.importer import DeclaredShape
from weebill.formats.movement import flatten
from weebill.formats.ncnn.activations import FUSED
from weebill.formats.ncnn.convolution import calibration, stored_bias, weighted_sum
from weebill.formats.ncnn.layer import NcnnLayer, operator, quotient
from weebill.formats.ncnn.param import ArrayParameter
from weebill.formats.ncnn.quantization import dynamic_scale, quantize, rounded
from weebill.formats.ncnn.tensors import take_clamped
from weebill.formats.terms import Term
from weebill.ir.graph import Dim, Value, dims
from weebill.ir.ops import Conv, MatMul
from weebill.ir.ops.builder import Builder
from weebill.ir.ops.dtypes import FLOAT32, INT32
from weebill.support.errors import Error, UnsupportedError

BLOCKWISE = 400  # a quantize_term from here on stands for weights with a scale for each block
EARLY_BLOCKWISE = 4, 5, 6


class Matrix(NamedTuple):
    """Weights [outputs, inputs]. With scales they are int8, and their input is quantized as the model runs."""

    data: np.ndarray
    scales: np.ndarray | None = None

    def apply(self, b: Builder, x: Value, bias: np.ndarray | None = None, shared: Sequence[int] = (-1,)) -> Value:
        """The elements of x along the axes `shared` share a scale."""
        offsets = b.constant(np.zeros(len(self.data), FLOAT32) if bias is None else bias)
        if self.scales is None:
            return b.add(Conv(), x, b.constant(self.data), offsets)
        scale = dynamic_scale(b, x, shared)
        weights = quantize(b, b.constant(self.data), b.constant(self.scales[:, None]))
        total = b.add(Conv(), quantize(b, x, scale), weights, b.constant(np.zeros(len(self.data), INT32)))
        return (Term(b, total).cast(FLOAT32) / scale / self.scales + offsets).value


def is_int8(layer: NcnnLayer) -> bool:
    if layer.p.quantize_term >= BLOCKWISE or layer.p.quantize_term in EARLY_BLOCKWISE:
        raise Error("its weights are quantized in blocks, which weebill cannot read: use the float or int8 model")
    return bool(layer.p.quantize_term)


def matmul(b: Builder, left: Value, right: Value) -> Value:
    rank = max(left.rank, right.rank)
    return b.add(MatMul(), b.with_rank(left, rank), b.with_rank(right, rank))


def transposed(b: Builder, x: Value) -> Value:
    return b.move_axis(x, -1, -2)


def _dense_inputs(p: Any) -> int:
    return quotient(p.weight_data_size, p.num_output, "weight_data_size")


@operator(
    "InnerProduct",
    expects=lambda p: [_dense_inputs(p)],
    num_output=(0, 0),
    bias_term=(1, 0),
    weight_data_size=(2, 0),
    int8_scale_term=(8, 0),
    **FUSED,
)
def inner_product(b: Builder, layer: NcnnLayer) -> Value:
    """It flattens its input, unless that is a matrix whose rows fit."""
    count = _dense_inputs(layer.p)
    weights, bias = b.constant(layer.weights.tagged(layer.p.num_output, count)), stored_bias(b, layer)
    scales, x = calibration(layer), layer.x
    if x.rank == 2 and (x.shape[1] == count or not dims.is_static(x.shape[1:])):
        x = b.reshape(x, (x.shape[0], count))
    else:
        x = b.reshape(x, [count])
    return weighted_sum(b, layer, functools.partial(b.add, Conv()), (x, weights, bias), scales)


@operator(
    "Embed",
    expects=lambda p: ["length"],
    num_output=(0, 0),
    input_dim=(1, 0),
    bias_term=(2, 0),
    weight_data_size=(3, 0),
    int8_scale_term=(18, 0),
)
def embed(b: Builder, layer: NcnnLayer) -> Value:
    p = layer.p
    table = layer.weights.tagged(_dense_inputs(p), p.num_output)[: p.input_dim]
    bias = layer.weights.raw(p.num_output) if p.bias_term else None
    scale = layer.weights.raw(1).item() if p.int8_scale_term else 1.0
    if layer.x.dtype != INT32:
        raise UnsupportedError("indices that do not come from an int32 input")
    words = b.slice(flatten(b, layer.x), 0, 0, layer.x.shape[-1])
    y = Term(b, take_clamped(b, b.constant(table), 0, words)).cast(FLOAT32) * (1 / scale)
    return (y if bias is None else y + bias).value


@operator("MatMul", transB=(0, 0))
def matmul_layer(b: Builder, layer: NcnnLayer) -> Value:
    left, right = layer.x, layer.input(1)
    if right.rank == 1:
        y = matmul(b, left, b.reshape(right, (-1, 1)))
        return b.reshape(y, y.shape[:-1])
    y = matmul(b, left, transposed(b, right) if layer.p.transB else right)
    return b.reshape(y, y.shape[:-2] + y.shape[-1:]) if left.rank == 1 else y


@operator("Einsum", equation=(0, ArrayParameter.INTEGERS))
def einsum_layer(b: Builder, layer: NcnnLayer) -> Value:
    """Its equation is stored as character codes."""
    y = einsum(b, "".join(map(chr, layer.p.equation)), layer.inputs, matmul)
    return b.reshape(y, y.shape or (1,))


def _gemm_input(p: Any) -> DeclaredShape:
    across = not p.transB if p.constantA else p.transA
    return [p.constantK or None, "length"][:: 1 if across else -1]


@operator(
    "Gemm",
    expects=_gemm_input,
    alpha=(0, 1.0),
    beta=(1, 1.0),
    transA=(2, 0),
    transB=(3, 0),
    constantA=(4, 0),
    constantB=(5, 0),
    constantC=(6, 0),
    constantM=(7, 0),
    constantN=(8, 0),
    constantK=(9, 0),
    constant_broadcast_type_C=(10, 0),
    output_N1M=(11, 0),
    output_transpose=(14, 0),
    quantize_term=(18, 0),
)
def gemm(b: Builder, layer: NcnnLayer) -> Value:
    """`alpha * (A B + beta * C)`: unlike in BLAS, alpha scales C too."""
    p = layer.p
    stored_left, stored_right, stored_addend = _gemm_weights(layer)
    count = (stored_left is None) + (stored_right is None)
    if stored_left is None:
        left = _rows(b, layer.x, p.transA)
    else:
        left = b.constant(stored_left.data if stored_left.scales is None else stored_left.data / stored_left.scales)
    addend = None if stored_addend is None else b.constant(stored_addend)
    if not p.constantC and len(layer.inputs) > count:
        addend = layer.inputs[count]
    if stored_right is not None:
        is_bias = stored_addend is not None and stored_addend.shape == (1, len(stored_right.data))
        y = stored_right.apply(b, left, stored_addend[0] * p.beta if is_bias and stored_addend is not None else None)
        addend = None if is_bias else addend
    else:
        right = _rows(b, layer.input(count - 1), not p.transB)
        if p.quantize_term:
            left, right = left if p.constantA else rounded(b, left, [1]), rounded(b, right, [0, 1])
        y = matmul(b, left, transposed(b, right))
    if addend is not None:
        y = b.map("add", y, (Term(b, _gemm_addend(b, addend, y.shape[1])) * p.beta).value)
    y = (Term(b, y) * p.alpha).value
    y = transposed(b, y) if p.output_transpose else y
    return b.reshape(y, (y.shape[0], 1, y.shape[1])) if p.output_N1M else y


def _gemm_weights(layer: NcnnLayer) -> tuple[Matrix | None, Matrix | None, np.ndarray | None]:
    """A as [M, K], B as [N, K], and C with rank 2."""
    p, weights = layer.p, layer.weights
    m, n, k = p.constantM, p.constantN, p.constantK
    int8 = is_int8(layer)
    left = right = addend = None
    if p.constantA:
        left = Matrix(weights.tagged(k, m).T if p.transA else weights.tagged(m, k))
    if p.constantB:
        right = Matrix(weights.tagged(n, k) if p.transB else weights.tagged(k, n).T)
    if p.constantC and p.constant_broadcast_type_C != -1:
        addend = weights.tagged(*layer.choice("constant_broadcast_type_C", [(1, 1), (m, 1), (m, 1), (m, n), (1, n)]))
    if int8:
        left = Matrix(left.data, weights.raw(m, 1)) if left else None
        right = Matrix(right.data, weights.raw(1)) if right else None
    return left, right, addend


def _rows(b: Builder, x: Value, transpose: bool) -> Value:
    """An operand may come as [rows, 1, columns]."""
    matrix = b.reshape(x, (x.shape[0] if x.rank > 1 else 1, x.shape[-1]))
    return transposed(b, matrix) if transpose else matrix


def _gemm_addend(b: Builder, addend: Value, columns: Dim) -> Value:
    """A vector runs along the rows if it can, else down the columns."""
    return b.reshape(addend, (-1, 1)) if addend.rank == 1 and addend.shape[0] != columns else addend

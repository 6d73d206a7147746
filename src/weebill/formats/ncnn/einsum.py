"""Einsum, whose equation is stored as character codes."""

from weebill.formats.einsum import einsum
from weebill.formats.ncnn.layer import Layer, operator
from weebill.formats.ncnn.linear import matmul
from weebill.formats.ncnn.param import Array
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder


@operator("Einsum", equation=(0, Array.INTEGERS))
def _einsum(b: Builder, layer: Layer) -> Value:
    y = einsum(b, "".join(map(chr, layer.p.equation)), layer.inputs, matmul)
    return b.reshape(y, y.shape or (1,))

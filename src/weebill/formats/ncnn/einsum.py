"""Einsum, whose equation is stored as character codes."""

from weebill.formats.einsum import einsum
from weebill.formats.ncnn.layer import NcnnLayer, operator
from weebill.formats.ncnn.linear import matmul
from weebill.formats.ncnn.param import ArrayParameter
from weebill.ir.graph import Value
from weebill.ir.ops.builder import Builder


@operator("Einsum", equation=(0, ArrayParameter.INTEGERS))
def _einsum(b: Builder, layer: NcnnLayer) -> Value:
    y = einsum(b, "".join(map(chr, layer.p.equation)), layer.inputs, matmul)
    return b.reshape(y, y.shape or (1,))
